"""Which backward passes must succeed, read off the reference's graph."""

from collections.abc import Iterable, Mapping

from torch import Tensor
from torch.autograd.graph import Node


def reachable(roots: Iterable[Tensor], extra_edges: Mapping[Node, set[Node]]) -> set[Node]:
    nodes: set[Node] = set()
    pending = [root.grad_fn for root in roots]
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending += [following for following, _ in node.next_functions]
            pending += extra_edges.get(node, ())
    return nodes


class Contract:
    """Holds only the reference's tensors, so it keeps none of the layer's memory alive."""

    def __init__(self) -> None:
        self.may_be_saved: dict[Node, list[tuple[Tensor, int, bool]]] = {}
        self.first_passes: dict[Node, set[Node]] = {}
        self.consumed: set[Node] = set()
        self.released: set[Node] = set()
        """The consumed nodes that certainly ran."""

    def note_call(self, operands: list[Tensor], outputs: list[Tensor]) -> None:
        tensors = [x for x in operands + outputs if not x.is_inference()]
        states = [(x, x._version, x.requires_grad) for x in tensors]
        for output in outputs:
            if output.grad_fn is not None:
                self.may_be_saved[output.grad_fn] = states

    def note_gradient(self, gradient: Tensor, path: set[Node]) -> None:
        """A layer's second derivative may need any node of the first pass."""
        if gradient.grad_fn is not None:
            self.first_passes[gradient.grad_fn] = path

    def path(self, roots: list[Tensor]) -> set[Node]:
        # A leaf's accumulator is never consumed.
        nodes = reachable(roots, self.first_passes)
        return {node for node in nodes if not hasattr(node, "variable")}

    def must_succeed(self, path: set[Node]) -> bool:
        return self.consumed.isdisjoint(path) and all(
            x._version == version for x, version, _ in self._states(path)
        )

    def has_same_flags(self, path: set[Node]) -> bool:
        return all(x.requires_grad == flag for x, _, flag in self._states(path))

    def _states(self, path: set[Node]) -> Iterable[tuple[Tensor, int, bool]]:
        return (state for node in path for state in self.may_be_saved.get(node, ()))
