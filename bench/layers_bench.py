"""`check` on the planted Python layers: its speed, how soon it finds faults, and false alarms."""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gradsmith
from planted import DEEP_FAULTS, FAULTS
from planted.base import Layer
from planted.correct import CORRECT
from planted.stock import STOCK

SEEDS = 10


def speed(seconds: float) -> dict[str, Any]:
    def rate(reference: Any) -> int:
        report = gradsmith.check(Layer, [(4, 16)], reference, seconds=3 * seconds)
        return round(report.statements / report.seconds)

    return {
        "statements_per_second": {
            "self": rate(None),
            "reference": rate(partial(Layer, is_reference=True)),
        }
    }


def detection(seconds: float) -> dict[str, Any]:
    missed, durations, steady = [], [], 0
    for name, fault in FAULTS.items():
        signatures = set()
        for seed in range(SEEDS):
            start = time.perf_counter()
            arguments = fault.arguments(repaired=False, with_reference=fault.needs_reference)
            report = gradsmith.check(**arguments, seconds=seconds, seed=seed)
            durations.append((time.perf_counter() - start) / seconds)
            signatures.add(frozenset(finding.signature for finding in report.findings))
            if fault.kind not in {finding.kind for finding in report.findings}:
                missed.append(f"{name}, seed {seed}")
        steady += len(signatures) == 1
    return {
        "faults": len(FAULTS),
        "without_reference": sum(not fault.needs_reference for fault in FAULTS.values()),
        "missed": missed,
        "same_signatures_on_all_seeds": steady,
        "time_over_budget": {"median": statistics.median(durations), "most": max(durations)},
    }


def correct_layers() -> Iterator[tuple[str, dict[str, Any]]]:
    yield from STOCK.items()
    twins = {
        name: fault.arguments(repaired=True, with_reference=True)
        for name, fault in (FAULTS | DEEP_FAULTS).items()
    }
    for name, arguments in (twins | CORRECT).items():
        yield f"{name}, with a reference", arguments
        yield f"{name}, alone", arguments | {"reference": None}


def alarms(seconds: float) -> dict[str, Any]:
    reports = {
        name: gradsmith.check(**arguments, seconds=seconds) for name, arguments in correct_layers()
    }
    return {
        "checks": len(reports),
        "programs": sum(report.programs for report in reports.values()),
        "findings": {
            name: [f.signature for f in r.findings] for name, r in reports.items() if r.findings
        },
    }


def main() -> None:
    parts: dict[str, Callable[[float], dict[str, Any]]] = {
        "speed": speed,
        "detection": detection,
        "alarms": alarms,
    }
    parser = argparse.ArgumentParser(prog="scripts/bench layers", description=__doc__)
    parser.add_argument("part", choices=parts, nargs="?", default="speed")
    parser.add_argument("--seconds", type=float, default=1, help="the budget of each check")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    figures = parts[options.part](options.seconds)
    lines = "\n".join(f"{name}: {value}" for name, value in figures.items())
    print(json.dumps(figures, indent=2) if options.json else lines)


if __name__ == "__main__":
    main()
