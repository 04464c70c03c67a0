"""A layer and its reference, run in lockstep and compared after each statement."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from detection.checks import (
    Mismatch,
    Pair,
    Values,
    check_metadata,
    check_unchanged,
    is_same,
    on_both_sides,
)
from detection.contract import Contract
from detection.memory import Storages
from planted import Fault

Mode = Callable[[], AbstractContextManager[Any]]


def actual(pairs: list[Pair]) -> list[Tensor]:
    return [pair.actual for pair in pairs]


def expected(pairs: list[Pair]) -> list[Tensor]:
    return [pair.expected for pair in pairs]


class Sides:
    def __init__(self, fault: Fault, repaired: bool) -> None:
        self.fault = fault
        torch.default_generator.manual_seed(0)
        self.layer = fault.layer(repaired=repaired)
        torch.default_generator.manual_seed(0)
        self.reference = fault.layer(is_reference=True)
        self.parameters = list(map(Pair, self.layer.parameters(), self.reference.parameters()))
        self.tensors: list[Pair] = []
        self.contract = Contract()
        self.storages = Storages(self.layer)
        self.values = Values()
        self.calls = 0
        self.has_second_graph = False
        self.has_failed_pass = False

    def call(self, inputs: list[Pair], mode: Mode) -> None:
        self.calls += 1
        for x in actual(inputs):
            self.storages.watch(x)

        def watched() -> list[Tensor]:
            with self.storages:
                return self._forward(self.layer, actual(inputs), mode)

        results = on_both_sides(
            watched,
            lambda: self._forward(self.reference, expected(inputs), mode),
            may_raise=any(x.is_inference() for x in expected(inputs)),
        )
        if results:
            self._adopt(*results, inputs + self.parameters)
        self._check_bystanders(inputs, was_refused=not results)

    def apply(self, op: Callable[..., Tensor], operands: list[Pair]) -> None:
        if results := on_both_sides(
            lambda: [op(*actual(operands))], lambda: [op(*expected(operands))]
        ):
            self._adopt(*results, operands)

    def backward(
        self,
        roots: list[Pair],
        cotangents: list[Pair],
        inputs: list[Pair],
        retain_graph: bool,
        create_graph: bool,
        accumulates: bool,
    ) -> None:
        path = self.contract.path(expected(roots))
        must_succeed = self.contract.must_succeed(path)
        create_graph &= "once_differentiable" not in self.fault.traits
        create_graph = create_graph and must_succeed and self.contract.has_same_flags(path)
        retain_graph |= create_graph
        self.has_second_graph |= create_graph

        def run(side: Callable[[list[Pair]], list[Tensor]], retain: bool) -> list[Tensor | None]:
            outputs, grads, wrt = side(roots), side(cotangents), side(inputs)
            if accumulates:
                torch.autograd.backward(outputs, grads, retain, create_graph, inputs=wrt or None)
                return []
            return list(
                torch.autograd.grad(outputs, wrt, grads, retain, create_graph, allow_unused=True)
            )

        # The reference always retains, to answer as if nothing had been freed.
        results = on_both_sides(
            lambda: run(actual, retain_graph), lambda: run(expected, True), not must_succeed
        )
        if not retain_graph or not results:
            self.contract.consumed |= path
        if results and not retain_graph and not inputs:
            self.contract.released |= path
        self._check_bystanders(cotangents, was_refused=not results)
        if not results:
            # A failed pass rolls nothing back.
            self._clear_grads()
            self.has_failed_pass = True
            return
        self._check_grads()
        for got, wanted in zip(*results, strict=True):
            # It may be a view of a cotangent, on either side.
            wanted = None if wanted is None else wanted.clone()
            self.values.check_gradient(got, wanted, self.has_second_graph)
            if got is not None and wanted is not None:
                self.contract.note_gradient(wanted, path)
                got = got if wanted.requires_grad else got.detach()
                self.tensors.append(Pair(got, wanted, is_writable=False))

    def check_memory(self, new_inputs: Callable[[], list[Pair]]) -> None:
        """Drops every tensor, so it comes last."""
        self._clear_grads()
        if self.has_second_graph:  # It may share what was saved, and form cycles through `.grad`.
            return
        consumed = actual([x for x in self.tensors if x.expected.grad_fn in self.contract.released])
        self.tensors.clear()
        # The engine's queue keeps the tasks that a failed pass did not get to.
        may_keep = self.has_failed_pass or "persistent_state" in self.fault.traits
        self.storages.check_release(consumed, may_keep)
        # Repeats are slow, so they wait for a sign: something left by each of several calls.
        if len(self.storages.sizes) >= self.calls > 1:
            inputs = actual(new_inputs())
            self.storages.check_growth(lambda: self._forward(self.layer, inputs, torch.enable_grad))

    def _forward(self, layer: nn.Module, inputs: list[Tensor], mode: Mode) -> list[Tensor]:
        torch.default_generator.manual_seed(self.calls)
        with mode():
            result = (
                self._on_copies(layer, inputs) if "inplace" in self.fault.traits else layer(*inputs)
            )
        return [result] if isinstance(result, Tensor) else list(result)

    @staticmethod
    def _on_copies(layer: nn.Module, inputs: list[Tensor]) -> Any:
        """The reference need not work in place, so the program's own tensors stay out of it."""
        copies = [x.clone() for x in inputs]
        result = layer(*copies)
        for x, copy in zip(inputs, copies, strict=True):
            if not copy.is_inference() and copy._version == 0 and not is_same(x, copy):
                raise Mismatch("mutation: an input was written with no version bump")
        return result

    def _adopt(self, got: list[Tensor], wanted: list[Tensor], operands: list[Pair]) -> None:
        if len(got) != len(wanted):
            raise Mismatch(f"metadata: {len(got)} outputs")
        self.contract.note_call(expected(operands), wanted)
        for pair in map(Pair, got, wanted):
            check_metadata(pair.actual, pair.expected)
            self.values.check("value.output", pair.actual, pair.expected)
            if all(pair.actual is not operand.actual for operand in operands):
                self.tensors.append(pair)

    def _check_bystanders(self, operands: list[Pair], was_refused: bool) -> None:
        self.storages.check_none_emptied()
        check_unchanged({*operands, *self.tensors, *self.parameters})
        for got, wanted in zip(self.layer.buffers(), self.reference.buffers(), strict=True):
            if was_refused:
                wanted.copy_(got)
            self.values.check("state", got, wanted)

    def _leaves(self) -> list[Pair]:
        return [pair for pair in self.parameters + self.tensors if pair.expected.is_leaf]

    def _check_grads(self) -> None:
        for leaf in self._leaves():
            got, wanted = leaf.actual.grad, leaf.expected.grad
            self.values.check_gradient(got, wanted, self.has_second_graph)
            if (got is None) != (wanted is None):
                leaf.actual.grad = leaf.expected.grad = None

    def _clear_grads(self) -> None:
        for leaf in self._leaves():
            leaf.actual.grad = leaf.expected.grad = None
