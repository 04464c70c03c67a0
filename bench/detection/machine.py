"""The peer's rules: the statements that gradsmith tries on a user's layer."""

import gc
import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from torch import Tensor

from detection.checks import Pair
from detection.sides import Sides
from planted import Fault

MODES = {"grad": torch.enable_grad, "no_grad": torch.no_grad, "inference": torch.inference_mode}
Operations = dict[str, Callable[..., Tensor]]
UNARY: Operations = {"sin": torch.sin, "relu": torch.relu, "clone": torch.clone, "sum": torch.sum}
BINARY: Operations = {"mul": torch.mul, "add": torch.add}


class Input(NamedTuple):
    batch: int = 4
    fill: str = "normal"
    layout: str = "dense"
    requires_grad: bool = True


# Repeated entries are weights, and the first is what shrinking aims for.
layouts = st.sampled_from(["dense"] * 3 + ["transposed", "sliced", "expanded"])
inputs = st.builds(
    Input,
    st.sampled_from([4, 4, 4, 2, 1, 0, 8, 33]),
    st.sampled_from(["normal"] * 5 + ["zeros", "ones", "outliers"]),
    layouts,
    st.sampled_from([True, True, False]),
)
modes = st.sampled_from(["grad"] * 4 + ["no_grad", "inference"])
rarely = st.sampled_from([False] * 3 + [True])
# A tensor is named by its age among those that fit the rule. Unlike a filtered bundle, this
# rejects no draw, and it favours the recent tensors, which have the longest histories.
ages = st.sampled_from([0, 0, 0, 1, 1, 2, 3, 5])


def pick(pairs: list[Pair], age: int) -> Pair:
    return pairs[-1 - age % len(pairs)]


def laid_out(x: Tensor, layout: str) -> Tensor:
    if layout == "transposed" and x.dim() > 1:
        return x.mT.contiguous().mT.detach()
    if layout == "sliced":
        return torch.stack([x, -x], -1)[..., 0].detach()
    if layout == "expanded" and x.dim():
        return x[:1].clone().expand(x.shape).detach()
    return x.clone()


def halve(x: Pair) -> None:
    with torch.no_grad():
        x.actual.mul_(0.5)
        x.expected.mul_(0.5)


def has(candidates: Callable[["Machine"], list[Pair]]) -> Callable[["Machine"], bool]:
    return lambda machine: bool(candidates(machine))


class Machine(RuleBasedStateMachine):
    def __init__(self, fault: Fault, repaired: bool) -> None:
        super().__init__()
        # A collection in mid-example would hide a cycle.
        gc.disable()
        self.fault = fault
        self.sides = Sides(fault, repaired)
        self.generator = torch.Generator().manual_seed(1)

    def teardown(self) -> None:
        try:
            if sys.exception() is None:
                self.sides.check_memory(lambda: self.arguments([], Input()))
        finally:
            gc.enable()

    def tensors(self) -> list[Pair]:
        return self.sides.tensors

    def feedable(self) -> list[Pair]:
        shape = self.fault.inputs[0]
        return [x for x in self.tensors() if x.expected.shape[1:] == shape[1:]]

    def roots(self) -> list[Pair]:
        return [x for x in self.tensors() if x.expected.grad_fn is not None]

    def trainable(self) -> list[Pair]:
        return [x for x in self.sides.parameters + self.tensors() if x.expected.requires_grad]

    def writable(self) -> list[Pair]:
        return [x for x in self.tensors() if x.is_writable and not x.expected.is_inference()]

    def data(self, shape: tuple[int, ...], fill: str, layout: str) -> Pair:
        x = torch.randn(shape, generator=self.generator)
        if fill == "outliers":
            x.view(-1)[::13] *= 30
        elif fill != "normal":
            x.fill_(fill == "ones")
        return Pair(laid_out(x, layout), laid_out(x, layout), layout != "expanded")

    def arguments(self, given: list[Pair], new: Input) -> list[Pair]:
        """The layer's arguments: `given`, and new tensors for the rest."""
        arguments = list(given)
        for example in self.fault.inputs[len(given) :]:
            if isinstance(example, Tensor):
                rows = example[torch.randint(len(example), [new.batch], generator=self.generator)]
                arguments.append(Pair(rows, rows.clone()))
                continue
            x = self.data((new.batch, *example[1:]), new.fill, new.layout)
            x.actual.requires_grad = x.expected.requires_grad = new.requires_grad
            arguments.append(x)
            self.tensors().append(x)
        return arguments

    def differentiate(
        self, age: int, second: bool, layout: str, wrt: list[Pair], **options: bool
    ) -> None:
        roots = [pick(self.roots(), age + i) for i in range(min(1 + second, len(self.roots())))]
        cotangents = [self.data(root.expected.shape, "normal", layout) for root in roots]
        self.sides.backward(roots, cotangents, wrt, **options)

    # Hypothesis turns rules off at random, and an example with no call would be wasted.
    @initialize(new=inputs, mode=modes)
    def first_call(self, new: Input, mode: str) -> None:
        self.sides.call(self.arguments([], new), MODES[mode])

    @rule(new=inputs, mode=modes)
    def call_on_new(self, new: Input, mode: str) -> None:
        self.sides.call(self.arguments([], new), MODES[mode])

    # Rules have no weights, so the commonest pair of statements gets a rule of its own.
    @rule(new=inputs, retain_graph=rarely)
    def call_and_backward(self, new: Input, retain_graph: bool) -> None:
        self.call_on_new(new, "grad")
        if self.roots():
            self.backward(0, False, "dense", retain_graph)

    @precondition(has(feedable))
    @rule(age=ages, mode=modes)
    def call(self, age: int, mode: str) -> None:
        x = pick(self.feedable(), age)
        self.sides.call(self.arguments([x], Input(len(x.expected))), MODES[mode])

    @precondition(has(roots))
    @rule(age=ages, second=rarely, layout=layouts, retain_graph=st.booleans())
    def backward(self, age: int, second: bool, layout: str, retain_graph: bool) -> None:
        self.differentiate(
            age, second, layout, [], retain_graph=retain_graph, create_graph=False, accumulates=True
        )

    @precondition(lambda self: bool(self.roots() and self.trainable()))
    @rule(age=ages, layout=layouts, wrt=ages, retain_graph=st.booleans(), create_graph=rarely)
    def backward_to_leaf(
        self, age: int, layout: str, wrt: int, retain_graph: bool, create_graph: bool
    ) -> None:
        leaves = [x for x in self.trainable() if x.expected.is_leaf]
        self.differentiate(
            age,
            False,
            layout,
            [pick(leaves, wrt)] if leaves else [],
            retain_graph=retain_graph,
            create_graph=create_graph,
            accumulates=True,
        )

    @precondition(has(roots))
    @rule(age=ages, layout=layouts, retain_graph=st.booleans(), create_graph=st.booleans())
    def grad(self, age: int, layout: str, retain_graph: bool, create_graph: bool) -> None:
        """With respect to the parameters and the root's neighbours: its inputs and siblings."""
        tensors = self.trainable()
        root = tensors.index(pick(self.roots(), age))
        parameters = [x for x in self.sides.parameters if x.expected.requires_grad]
        others = [x for x in tensors[max(root - 2, 0) : root + 2] if x not in parameters]
        others.remove(tensors[root])
        self.differentiate(
            age,
            False,
            layout,
            parameters + others or [tensors[root]],
            retain_graph=retain_graph,
            create_graph=create_graph,
            accumulates=False,
        )

    @precondition(has(tensors))
    @rule(op=st.sampled_from([*UNARY, *BINARY]), age=ages, other=ages)
    def plain_op(self, op: str, age: int, other: int) -> None:
        x = pick(self.tensors(), age)
        if op in UNARY:
            self.sides.apply(UNARY[op], [x])
        else:
            alike = [y for y in self.tensors() if y.expected.shape == x.expected.shape]
            self.sides.apply(BINARY[op], [x, pick(alike, other)])

    @precondition(has(tensors))
    @rule(age=ages)
    def detach(self, age: int) -> None:
        x = pick(self.tensors(), age)
        self.tensors().append(Pair(x.actual.detach(), x.expected.detach(), x.is_writable))

    @precondition(has(tensors))
    @rule(age=ages)
    def delete(self, age: int) -> None:
        self.tensors().remove(pick(self.tensors(), age))

    @precondition(has(writable))
    @rule(age=st.sampled_from([1, 1, 0, 2, 3]), is_recorded=rarely)
    def write(self, age: int, is_recorded: bool) -> None:
        """Most often to the input of the last call."""
        x = pick(self.writable(), age)
        if is_recorded:
            self.sides.apply(torch.relu_, [x])
        else:
            halve(x)

    @rule(age=ages)
    def write_parameter(self, age: int) -> None:
        halve(pick(self.sides.parameters, age))

    @rule()
    def step(self) -> None:
        with torch.no_grad():
            for parameter in (*self.sides.layer.parameters(), *self.sides.reference.parameters()):
                if parameter.grad is not None:
                    parameter.sub_(parameter.grad, alpha=0.1)

    @rule()
    def zero_grad(self) -> None:
        self.sides.layer.zero_grad()
        self.sides.reference.zero_grad()

    @rule(of_input=rarely, age=st.integers(0, 3))
    def flip_requires_grad(self, of_input: bool, age: int) -> None:
        leaves = [x for x in self.writable() if x.expected.is_leaf] if of_input else []
        x = pick(leaves or self.sides.parameters, age)
        x.actual.requires_grad = x.expected.requires_grad = not x.expected.requires_grad

    @rule()
    def flip_training(self) -> None:
        for layer in (self.sides.layer, self.sides.reference):
            layer.train(not layer.training)

    @precondition(has(trainable))
    @rule(age=ages)
    def hook(self, age: int) -> None:
        x = pick(self.trainable(), age)
        for side in (x.actual, x.expected):
            if side.requires_grad:
                side.register_hook(lambda grad: None if grad is None else grad * 2)  # type: ignore[no-untyped-call]
