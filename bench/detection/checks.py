"""The peer's comparisons between the layer's side and the reference's."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

# Ten times gradsmith's, since a difference is not confirmed on new data here.
TOLERANCE = 1e-3
LARGEST_JUDGED = 1e4


class Mismatch(AssertionError):
    """The layer broke the contract. The message starts with the kind of finding."""


@dataclass(eq=False)
class Pair:
    """One tensor of the program, on both sides."""

    actual: Tensor
    expected: Tensor
    is_writable: bool = True


def on_both_sides(
    actual: Callable[[], T], expected: Callable[[], T], may_raise: bool = False
) -> tuple[T, T] | None:
    """Both results, or None if the statement was refused within the contract."""
    try:
        # With copies saved, the reference answers as if nothing had been overwritten.
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
            wanted = expected()
    except RuntimeError as refusal:
        try:
            actual()
        except Exception:
            return None
        if may_raise:
            return None
        raise Mismatch(f"error.missing: {refusal}") from None
    try:
        return actual(), wanted
    except Mismatch:
        raise
    except Exception as error:
        if may_raise:
            return None
        raise Mismatch(f"error.unexpected: {error!r}") from None


def check_metadata(actual: Tensor, expected: Tensor, with_flags: bool = True) -> None:
    for name in ("shape", "dtype", "requires_grad", "is_leaf")[: 4 if with_flags else 2]:
        if getattr(actual, name) != getattr(expected, name):
            raise Mismatch(f"metadata: {name} is {getattr(actual, name)}")


def is_same(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a, b) or (a.shape == b.shape and torch.allclose(a, b, 0, 0, equal_nan=True))


def check_unchanged(pairs: Iterable[Pair]) -> None:
    """Exact, as `Values` has made the two sides equal."""
    for pair in pairs:
        if not is_same(pair.actual, pair.expected):
            raise Mismatch("mutation: a tensor changed behind its owner's back")


class Values:
    """Compares, then gives the reference the layer's numbers, so that rounding never adds up."""

    def __init__(self) -> None:
        self.has_diverged = False

    def check(self, kind: str, actual: Tensor, expected: Tensor) -> None:
        if not expected.numel():
            return
        actual, expected = actual.data, expected.data
        largest = float(expected.abs().max())
        self.has_diverged |= not largest <= LARGEST_JUDGED
        if torch.equal(actual, expected):
            return
        difference = float((actual - expected).abs().max())
        if not self.has_diverged and not difference <= TOLERANCE * max(1, largest):
            raise Mismatch(f"{kind}: off by {difference:.3g} in values up to {largest:.3g}")
        with torch.inference_mode(expected.is_inference()):
            expected.copy_(actual)

    def check_gradient(
        self, actual: Tensor | None, expected: Tensor | None, zeros_are_none: bool
    ) -> None:
        if actual is not None and expected is not None:
            check_metadata(actual, expected, with_flags=False)
            self.check("value.grad", actual, expected)
        elif (present := expected if actual is None else actual) is not None and (
            not zeros_are_none or (present.any() and not self.has_diverged)
        ):
            raise Mismatch("grad.presence: only one side has a gradient")
