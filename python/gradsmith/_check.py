"""`check` and `assert_ok`."""

import numbers
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from os import PathLike
from typing import Any, TypedDict, Unpack

import torch

from gradsmith import _core, _host
from gradsmith._layer import Layer, require
from gradsmith._report import CheckFailed, Interrupted, Report, UsageError, read_report

Path = str | PathLike[str]


def check(
    make_layer: Callable[..., Any],
    inputs: Sequence[Any],
    reference: Callable[..., Any] | None = None,
    *,
    seconds: float | None = None,
    seed: int | None = None,
    runs: int | None = None,
    traits: Iterable[str] = (),
    kwargs: Mapping[str, Any] | None = None,
    context: Callable[[], AbstractContextManager[Any]] | None = None,
    batch_multiple: int | None = None,
    tolerance: float | None = None,
    device: str | torch.device | None = None,
    known_issues: Path | None = None,
    corpus: Path | None = None,
) -> Report:
    """Runs generated histories on a layer, and reports where they go wrong.

    Args:
        make_layer: Returns a new module or function. Or it is itself a function of tensors.
        inputs: The positional arguments: shapes, example tensors, lists and tuples of those, and
            other values, which are passed as they are. An input's first size is the batch.
        reference: The same for a plain version. Without one, the layer is compared with fresh
            instances of itself.
        seconds: How long to search: 1, unless pytest was told otherwise. With reduction, a check
            takes up to twice that.
        seed: Chooses the histories: 0, unless pytest was told otherwise.
        runs: A number of histories, in place of the time. The report then depends on the seed only.
        traits: What the layer does on purpose: `inplace`, `once_differentiable`, `one_node`,
            `persistent_state`.
        kwargs: Keyword arguments. Tensors among them are examples.
        context: Returns a context manager to put around each call.
        batch_multiple: Batches are multiples of this. Found by trial if the layer raises on others.
        tolerance: The difference allowed, relative to a tensor's largest magnitude.
        device: Where the layer and its inputs go.
        known_issues: A TOML file of findings to silence.
        corpus: A folder whose programs are replayed first, and which gets each new finding.

    Raises:
        UsageError: The layer could not be checked.
        Interrupted: On Ctrl-C, with the report so far.
    """
    layer = Layer(
        make_layer, inputs, reference, traits, kwargs, context, batch_multiple, tolerance, device
    )
    plugin = sys.modules.get("pytest_gradsmith")
    defaults = plugin.defaults_for_next_check() if plugin else {}
    seconds = defaults.get("seconds", 1.0) if seconds is None else seconds
    seed = defaults.get("seed", 0) if seed is None else seed
    corpus = defaults.get("corpus") if corpus is None else corpus
    require(isinstance(seconds, numbers.Real), "seconds", "a number", seconds)
    for name, whole in (("seed", seed), ("runs", runs or 0)):
        is_valid = isinstance(whole, numbers.Integral) and abs(int(whole)) < 2**63
        require(is_valid, name, "a whole number below 2**63", whole)
    for name, path in (("known_issues", known_issues), ("corpus", corpus)):
        require(path is None or isinstance(path, str | PathLike), name, "a path", path)

    try:
        with _host.ONE_AT_A_TIME, _host.isolation():
            report = read_report(*_core.check(layer, seconds, runs, seed, known_issues, corpus))
    except _core.InputError as error:
        raise UsageError(str(error)) from None
    if report.interrupted:
        raise Interrupted(report)
    for warning in report.warnings:
        warnings.warn(warning, stacklevel=2)
    return report


class _Options(TypedDict, total=False):
    seconds: float | None
    seed: int | None
    runs: int | None
    traits: Iterable[str]
    kwargs: Mapping[str, Any] | None
    context: Callable[[], AbstractContextManager[Any]] | None
    batch_multiple: int | None
    tolerance: float | None
    device: str | torch.device | None
    known_issues: Path | None
    corpus: Path | None


def assert_ok(
    make_layer: Callable[..., Any],
    inputs: Sequence[Any],
    reference: Callable[..., Any] | None = None,
    **options: Unpack[_Options],
) -> Report:
    """`check`, which raises `CheckFailed` if there is a finding."""
    __tracebackhide__ = True
    report = check(make_layer, inputs, reference, **options)
    if report.findings:
        raise CheckFailed(report)
    return report
