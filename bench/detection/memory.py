"""The peer's view of memory: weak references to the storages that a forward touches."""

import gc
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage, nn
from torch.overrides import TorchFunctionMode

from detection.checks import Mismatch
from detection.contract import reachable

IGNORED_BYTES = 64
REPEATS = 32


class Storages(TorchFunctionMode):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.own = {x.untyped_storage() for x in (*layer.parameters(), *layer.buffers())}
        self.sizes: WeakKeyDictionary[UntypedStorage, int] = WeakKeyDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.watch(result)
        return result

    def watch(self, x: Tensor) -> None:
        if (storage := x.untyped_storage()) not in self.own:
            self.sizes.setdefault(storage, storage.nbytes())

    def check_none_emptied(self) -> None:
        if any(storage.nbytes() < size for storage, size in self.sizes.items()):
            raise Mismatch("memory.freed_early: a storage that is still owned was emptied")

    def check_release(self, consumed: list[Tensor], may_keep: bool) -> None:
        """Empties `consumed`, the program's last handles, whose graphs have all been freed."""
        held = self._live() - {id(storage) for storage in _owned_by(consumed)}
        consumed.clear()
        left = self._live()
        if held - left:
            raise Mismatch("memory.retained: a consumed graph holds a storage")
        if left:
            # The collector is off during an example, so all of its objects are young.
            gc.collect(0)
            if self._live() != left:
                raise Mismatch("memory.cycle: only the collector frees a storage")
            if not may_keep:
                raise Mismatch("memory.leaked: the layer holds a storage")

    def check_growth(self, call: Callable[[], object]) -> None:
        counts = []
        for _ in range(2):
            with self:
                for _ in range(REPEATS):
                    call()
            counts.append(len(self.sizes))
        if counts[1] - counts[0] >= REPEATS:
            raise Mismatch("memory.growth: the layer holds more after each call")

    def _live(self) -> set[int]:
        return {id(storage) for storage, size in self.sizes.items() if size > IGNORED_BYTES}


def _owned_by(tensors: list[Tensor]) -> list[UntypedStorage]:
    """A freed graph still owns its leaves."""
    leaves = [node.variable for node in reachable(tensors, {}) if hasattr(node, "variable")]
    return [x.untyped_storage() for x in tensors + leaves]
