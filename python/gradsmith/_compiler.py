"""The subject `torch.compile[:BACKEND]`."""

import gc
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from gradsmith import _host
from gradsmith._report import UsageError

NAME = "torch.compile"
DEFAULT_BACKEND = "aot_eager"
_WARM_UP = "def warm_up(x):\n    return [x.sin()]"


def _graphs_so_far() -> int:
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


class Regions:
    """One program's compiled regions. Nothing that an earlier program compiled is left."""

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._functions: dict[str, Callable[..., list[torch.Tensor]]] = {}
        self._first = self._at_reset = _graphs_so_far()
        torch._dynamo.reset()

    def call(self, source: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        # At its limit Dynamo would run the function eagerly, without a word.
        if _graphs_so_far() - self._at_reset >= torch._dynamo.config.recompile_limit - 1:
            torch._dynamo.reset()
            self._at_reset = _graphs_so_far()
        if source not in self._functions:
            defined: dict[str, Any] = {}
            exec(source, {"torch": torch, "__name__": "region"}, defined)
            [function] = defined.values()
            self._functions[source] = torch.compile(function, backend=self._backend)
        return self._functions[source](*inputs)

    def graphs_compiled(self) -> int:
        return _graphs_so_far() - self._first


class Compiler:
    def __init__(self, backend: str) -> None:
        known = torch.compiler.list_backends(exclude_tags=())
        if backend not in known:
            raise UsageError(f"there is no backend {backend!r}; there are {', '.join(known)}")
        self._backend = backend
        # Workers are forked. Pools would not survive that, and each would warm up for seconds.
        torch.set_num_threads(1)
        torch._inductor.config.compile_threads = 1
        try:
            with warnings.catch_warnings(action="ignore"):
                self.new_regions().call(_WARM_UP, [torch.ones(2, requires_grad=True)])
        except Exception as error:
            raise UsageError(f"it cannot compile here: {_host.describe(error, None)}") from None
        gc.freeze()

    def new_regions(self) -> Regions:
        return Regions(self._backend)

    def preamble(self, _examples: Sequence[int]) -> str:
        return f"import torch\n\ncompiled = torch.compile(backend={self._backend!r})\n"
