"""Faults that hold memory for too long."""

from typing import Any

from torch import Tensor

from planted.base import CACHING, ONCE, Layer, gradients, planted, rounded, scale_of, to_fp8

FAMILY = "memory retained"


class Fp8Tensor:
    def __init__(self, x: Tensor) -> None:
        self.scale = scale_of(x)
        self.codes: Tensor | None = to_fp8(x, self.scale)


@planted(FAMILY, "memory.retained", [(8, 16)], ONCE)
class KeepsFp8Wrappers(Layer):
    def plain(self, x: Tensor, *_: Any) -> Tensor:
        return rounded(x) @ self.weight.t()

    class Fn(Layer.Fn):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor, layer: Layer) -> Tensor:
            wrapper = Fp8Tensor(x)
            ctx.save_for_backward(wrapper.codes, weight)
            ctx.tensor_objects = [wrapper]
            if layer.repaired:
                wrapper.codes = None
            return rounded(x) @ weight.t()

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Any:
            codes, weight = ctx.saved_tensors
            return gradients(grads[0], codes.float() * ctx.tensor_objects[0].scale, weight)


@planted(FAMILY, "memory.retained")
class KeepsInputOnContext(Layer):
    class Fn(Layer.Fn):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor, layer: Layer) -> Any:
            ctx.like = x.shape if layer.repaired else x
            return Layer.Fn.forward(ctx, x, weight, layer)


@planted(FAMILY, "memory.cycle")
class OutputOnContext(Layer):
    class Fn(Layer.Fn):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor, layer: Layer) -> Any:
            y = Layer.Fn.forward(ctx, x, weight, layer)
            ctx.output = None if layer.repaired else y
            return y


@planted(FAMILY, "memory.cycle")
class TiesAScratchRecord(Layer):
    def fused(self, x: Tensor, *_: Any) -> Any:
        record: dict[str, Any] = {"input": x * 1}
        record["parent"] = None if self.repaired else record
        return self.plain(record["input"])


@planted(FAMILY, "memory.leaked")
class KeepsLastInput(Layer):
    def fused(self, x: Tensor, *_: Any) -> Any:
        self.last_input = x.shape if self.repaired else x
        return self.plain(x)


@planted(FAMILY, "memory.leaked", traits=ONCE)
class StashesUntilBackward(Layer):
    """A forward that never gets its backward stays in the stash."""

    def set_up(self) -> None:
        self.stash: dict[object, Tensor] = {}

    class Fn(Layer.Fn):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor, layer: Any) -> Any:
            ctx.stash, ctx.key = {} if layer.repaired else layer.stash, object()
            if not layer.repaired:
                ctx.stash[ctx.key] = x.t().contiguous()
            return Layer.Fn.forward(ctx, x, weight, layer)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Any:
            ctx.stash.pop(ctx.key, None)
            return gradients(grads[0], *ctx.saved_tensors)


@planted(FAMILY, "memory.growth", traits=CACHING)
class LogsEveryAmax(Layer):
    def set_up(self) -> None:
        self.log: list[Tensor] = []

    def fused(self, x: Tensor, *_: Any) -> Any:
        self.log.append(scale_of(x))
        if self.repaired:
            del self.log[:-16]
        return self.plain(x)
