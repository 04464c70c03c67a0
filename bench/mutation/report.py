"""The score, as text and as JSON."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from mutation.fuzzer import Outcome
from mutation.labels import CATEGORIES, Label
from mutation.mutants import Mutant

UNTRIED = ("invalid", "identical")


@dataclass(frozen=True)
class Result:
    mutant: Mutant
    outcome: Outcome
    label: Label | None = None

    @property
    def status(self) -> str:
        if self.label and self.outcome.status == "survived":
            return self.label.category
        return self.outcome.status

    @property
    def detail(self) -> str:
        return self.label.reason if self.label and not self.outcome.detail else self.outcome.detail

    def headline(self) -> str:
        mutant = self.mutant
        return f"{mutant.name} {self.status:13} {mutant.file}:{mutant.line} {self.detail}".strip()


def _scores(results: list[Result]) -> dict[str, dict[str, int]]:
    count = Counter(result.status for result in results)
    tried = sum(result.status not in UNTRIED for result in results)
    totals = {
        "raw": tried,
        "without_equivalent": tried - count["equivalent"],
        "without_equivalent_or_inexpressible": tried - count["equivalent"] - count["inexpressible"],
    }
    return {name: {"killed": count["killed"], "of": total} for name, total in totals.items()}


def _counts(results: list[Result]) -> dict[str, int]:
    statuses = ("killed", "survived", "error", *CATEGORIES, *UNTRIED)
    return {status: sum(result.status == status for result in results) for status in statuses}


def _warnings(results: list[Result]) -> list[str]:
    return [
        f"{result.mutant.name} is labelled {result.label.category}, but was killed"
        for result in results
        if result.label and result.status == "killed"
    ]


def to_json(results: list[Result]) -> dict[str, Any]:
    return {
        "counts": _counts(results),
        "scores": _scores(results),
        "warnings": _warnings(results),
        "mutants": [
            {
                "name": result.mutant.name,
                **{key: value for key, value in vars(result.mutant).items() if key != "original"},
                "status": result.status,
                "programs": result.outcome.programs,
                "detail": result.detail,
            }
            for result in results
        ],
    }


def to_text(results: list[Result]) -> str:
    lines = []
    for result in sorted(results, key=lambda result: result.status):
        if result.status not in ("killed", *UNTRIED):
            lines += [
                result.headline(),
                f"  - {result.mutant.before}",
                f"  + {result.mutant.after}",
            ]
    lines += [f"warning: {warning}" for warning in _warnings(results)]
    lines.append(", ".join(f"{count} {status}" for status, count in _counts(results).items()))
    for name, score in _scores(results).items():
        share = f" ({score['killed'] / score['of']:.1%})" if score["of"] else ""
        lines.append(f"{name.replace('_', ' ')}: killed {score['killed']} of {score['of']}{share}")
    return "\n".join(lines)
