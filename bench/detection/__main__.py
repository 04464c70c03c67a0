"""How soon planted faults are found and reduced, in seconds of processor time."""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from detection import peer, race
from detection.peer import Timing
from planted import DEEP_FAULTS, FAULTS, Fault

Timings = dict[tuple[str, int], Timing]


def run(faults: dict[str, Fault], seeds: int, **sides: Callable[..., Timing]) -> dict[str, Timings]:
    """The sides take turns, so that a change in the machine's load meets all of them."""
    timings: dict[str, Timings] = {side: {} for side in sides}
    for done, (name, fault) in enumerate(faults.items()):
        print(f"[{done + 1}/{len(faults)}] {name}", file=sys.stderr)
        for seed in range(seeds):
            for side, measure in sides.items():
                timings[side][name, seed] = measure(fault, seed)
    return timings


def median_to_find(timings: Iterable[Timing]) -> float | None:
    """A miss counts as endless, so there is no median if half of them are."""
    median = statistics.median(math.inf if each.find is None else each.find for each in timings)
    return None if median == math.inf else median


def summary(timings: Timings, limit: float) -> dict[str, Any]:
    found = [each for each in timings.values() if each.find is not None]
    reductions = [each.reduce for each in found if each.reduce is not None]
    names = dict.fromkeys(name for name, _ in timings)
    return {
        "runs": len(timings),
        "missed": [f"{n}, seed {seed}" for (n, seed), each in timings.items() if each.find is None],
        "median_to_find": median_to_find(timings.values()),
        "mean_to_find": statistics.mean(each.find or limit for each in timings.values()),
        "longest_to_find": max((each.find or 0 for each in found), default=None),
        "median_to_reduce": statistics.median(reductions) if reductions else None,
        "reductions_cut_off": sum(not each.is_reduced for each in found),
        "median_to_find_by_fault": {
            name: median_to_find(each for (of, _), each in timings.items() if of == name)
            for name in names
        },
    }


def ratio(theirs: float | None, ours: float | None) -> float | None:
    return theirs / ours if theirs and ours else None


def against_peer(faults: dict[str, Fault], seeds: int, seconds: float) -> dict[str, Any]:
    for fault in faults.values():
        race.warm_up(fault)
    timings = run(
        faults,
        seeds,
        gradsmith=partial(race.measure, seconds=seconds),
        hypothesis=partial(peer.measure, find_limit=seconds, reduce_limit=seconds),
    )
    ours, theirs = (summary(timings[side], seconds) for side in ("gradsmith", "hypothesis"))
    return {
        "find_ratio": ratio(theirs["median_to_find"], ours["median_to_find"]),
        "reduce_ratio": ratio(theirs["median_to_reduce"], ours["median_to_reduce"]),
        "gradsmith": ours,
        "hypothesis": theirs,
    }


def against_unguided(faults: dict[str, Fault], seeds: int, seconds: float) -> dict[str, Any]:
    def measure(is_guided: bool, fault: Fault, seed: int) -> Timing:
        return race.measure(fault, seed, seconds, fault.needs_reference, fault.kind, is_guided)

    timings = run(faults, seeds, guided=partial(measure, True), unguided=partial(measure, False))
    return {side: summary(each, seconds) for side, each in timings.items()}


def main() -> None:
    parts = {"peer": (against_peer, FAULTS), "deep": (against_unguided, DEEP_FAULTS)}
    parser = argparse.ArgumentParser(prog="scripts/bench detection", description=__doc__)
    add = parser.add_argument
    add("part", choices=parts, nargs="?", default="peer", help="against Hypothesis, or unguided")
    add("--seeds", type=int, default=10, help="for each fault (10)")
    add("--seconds", type=float, default=5, help="the limit of each search or shrinking (5)")
    add("--only", nargs="+", metavar="FAULT", help="these faults, in place of all")
    add("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    compare, faults = parts[options.part]
    if options.seeds < 1 or not 0 < options.seconds < math.inf:
        parser.error("--seeds and --seconds must be positive")
    if unknown := [name for name in options.only or () if name not in faults]:
        parser.error(f"there is no fault {', '.join(unknown)}")
    chosen = {name: faults[name] for name in options.only or faults}
    figures = compare(chosen, options.seeds, options.seconds)
    if options.json:
        print(json.dumps(figures, indent=2))
        return
    for name, value in figures.items():
        for key, each in value.items() if isinstance(value, dict) else [("", value)]:
            if not isinstance(each, dict):
                print(f"{name} {key}".strip() + f": {each}")


if __name__ == "__main__":
    main()
