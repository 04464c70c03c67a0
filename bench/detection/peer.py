"""The peer: a Hypothesis state machine in plain PyTorch, timed on one planted fault."""

import gc
import math
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import hypothesis
import torch
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import FlakyFailure
from hypothesis.stateful import invariant, run_state_machine_as_test

from detection.checks import Mismatch
from detection.machine import Machine
from planted import Fault

STEPS = 20
WARM_UP_EXAMPLES = 10


@dataclass(frozen=True)
class Timing:
    find: float | None
    """CPU seconds until the first failure of any kind; None for a miss."""
    reduce: float | None
    """CPU seconds from then until shrinking ends."""
    is_reduced: bool
    steps: int
    """Rules in the final example."""
    message: str = ""


class OutOfTime(KeyboardInterrupt):
    """Hypothesis would take any other exception for a failure, and shrink it."""


class Stopwatch:
    def __init__(self, find_limit: float, reduce_limit: float) -> None:
        self.find_limit = find_limit
        self.reduce_limit = reduce_limit
        self.start: float | None = None
        self.last_example = 0.0
        self.found: float | None = None
        self.failures: list[tuple[int, str]] = []

    def elapsed(self) -> float:
        # From the first example, which leaves out the time that Hypothesis takes to set up.
        if self.start is None:
            self.start = time.process_time()
        return time.process_time() - self.start

    def check(self) -> float:
        now = self.elapsed()
        if now > (self.find_limit if self.found is None else self.found + self.reduce_limit):
            raise OutOfTime
        return now

    def note_failure(self, steps: int, failure: Mismatch) -> None:
        if self.found is None:
            self.found = self.check()
        self.failures.append((steps, str(failure)))

    def timing(self, is_reduced: bool) -> Timing:
        if self.found is None:
            return Timing(None, None, False, 0)
        if not is_reduced:
            return Timing(self.found, self.elapsed() - self.found, False, *min(self.failures))
        # The last example only replays the result, for the report.
        return Timing(self.found, self.last_example - self.found, True, *self.failures[-1])


class TimedMachine(Machine):
    def __init__(self, fault: Fault, repaired: bool, stopwatch: Stopwatch) -> None:
        stopwatch.last_example = stopwatch.check()
        super().__init__(fault, repaired)
        self.stopwatch = stopwatch
        self.steps = 0

    @invariant()
    def is_in_time(self) -> None:
        self.steps += 1
        self.stopwatch.check()

    def teardown(self) -> None:
        try:
            super().teardown()
        except Mismatch as failure:
            self.stopwatch.note_failure(self.steps, failure)
            raise
        if isinstance(in_rule := sys.exception(), Mismatch):
            self.stopwatch.note_failure(self.steps + 1, in_rule)


@contextmanager
def _conditions() -> Iterator[None]:
    threads, debug_mode = torch.get_num_threads(), torch.get_deterministic_debug_mode()
    torch.set_num_threads(1)
    # This fills new memory with NaN, so that reading it fails every time.
    torch.set_deterministic_debug_mode("error")
    try:
        with torch.random.fork_rng([]), warnings.catch_warnings(), TemporaryDirectory() as home:
            warnings.simplefilter("ignore")
            set_hypothesis_home_dir(home)
            yield
    finally:
        set_hypothesis_home_dir(None)
        gc.unfreeze()
        torch.set_deterministic_debug_mode(debug_mode)
        torch.set_num_threads(threads)


def _search(fault: Fault, repaired: bool, seed: int, stopwatch: Stopwatch, examples: int) -> Timing:
    @hypothesis.seed(seed)
    def new_machine() -> TimedMachine:
        return TimedMachine(fault, repaired, stopwatch)

    settings = hypothesis.settings(
        max_examples=examples,
        stateful_step_count=STEPS,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink],
        # Shrinking starts at the first failure, and may move on to any simpler one.
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    gc.freeze()
    try:
        run_state_machine_as_test(new_machine, settings=settings)  # type: ignore[no-untyped-call]
    except Mismatch:
        return stopwatch.timing(is_reduced=True)
    except (OutOfTime, FlakyFailure):
        # A failure that does not recur still counts as found.
        pass
    return stopwatch.timing(is_reduced=False)


_warm: set[type] = set()


def measure(
    fault: Fault, seed: int, find_limit: float, reduce_limit: float, repaired: bool = False
) -> Timing:
    """The limits are in CPU seconds, and are checked after every rule."""
    with _conditions():
        if fault.layer not in _warm:
            _warm.add(fault.layer)
            for is_repaired in {True, repaired}:
                _search(fault, is_repaired, 0, Stopwatch(math.inf, 0.05), WARM_UP_EXAMPLES)
        return _search(fault, repaired, seed, Stopwatch(find_limit, reduce_limit), 10**9)
