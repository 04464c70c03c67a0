"""Runs `gradsmith fuzz` on a binary, for a budget that does not depend on the machine's load."""

import json
import resource
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from mutation import Failure

# Shorter runs of the same programs go first: fuzz goes on after a finding, and reduces each.
_STAGES = (24, 300)
_HANG_SECONDS = 2
# In seconds on the clock. A short run that is cut off loses nothing, as a longer one follows.
_STAGE_PATIENCE = _HANG_SECONDS + 4
# About ten times what a program takes.
_PATIENCE_A_PROGRAM = 0.025
_PROBE_PROGRAMS = 500
_MEMORY_BYTES = 3 << 30


@dataclass(frozen=True)
class Outcome:
    status: str  # "killed", "survived" or "error"
    programs: int
    detail: str = ""


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _confine() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))


def outcome_of(exit_code: int, stdout: str, stderr: str, programs: int) -> Outcome:
    """Only a reported finding kills. A harness that breaks down has told its user nothing."""
    try:
        report = json.loads(stdout)
    except ValueError:
        report = {}
    if exit_code == 1 and report.get("findings"):
        return Outcome("killed", programs, report["findings"][0]["signature"])
    if exit_code == 0 and report and not report.get("interrupted"):
        return Outcome("survived", programs)
    cause = next(iter(stderr.strip().splitlines()), "it did not finish")
    return Outcome("error", programs, f"exit {exit_code}: {cause}")


def _fuzz(binary: Path, seed: int, programs: int, patience: float | None = None) -> Outcome:
    command = [str(binary), "fuzz", "--json", "--jobs", "1", "--timeout", str(_HANG_SECONDS)]
    with subprocess.Popen(
        [*command, "--seed", str(seed), "--runs", str(programs)],
        cwd=binary.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        preexec_fn=_confine,
    ) as process:
        while True:
            try:
                stdout, stderr = process.communicate(timeout=patience)
                return outcome_of(process.returncode, stdout, stderr, programs)
            except subprocess.TimeoutExpired:
                # The first ends the run with its report, and the second kills it.
                process.send_signal(signal.SIGINT)


def require_clean(binary: Path, seed: int, programs: int) -> float:
    """Returns the processor time that it took."""
    before = cpu_seconds()
    outcome = _fuzz(binary, seed, programs)
    if outcome.status != "survived":
        raise Failure(f"the unchanged library does not pass: {outcome.detail}")
    return cpu_seconds() - before


def calibrate(binary: Path, seed: int, seconds: float) -> int:
    """How many programs the binary passes in that much processor time, start-up included."""
    programs = _PROBE_PROGRAMS
    while (spent := require_clean(binary, seed, programs)) < seconds:
        programs = int(programs * 1.3 * seconds / spent)
    return max(1, int(programs * seconds / spent))


def attack(binary: Path, seed: int, programs: int) -> Outcome:
    for stage in (stage for stage in _STAGES if stage < programs):
        outcome = _fuzz(binary, seed, stage, _STAGE_PATIENCE)
        if outcome.status == "killed":
            return outcome
    return _fuzz(binary, seed, programs, 10 * _STAGE_PATIENCE + programs * _PATIENCE_A_PROGRAM)
