"""Faults that write to a caller's tensor, or miss the caller's write."""

from typing import Any

import torch
from torch import Tensor

from planted.base import CACHING, ONCE, Layer, gradients, planted

OVERWRITTEN = "caller's tensor overwritten"
UNDETECTED = "change after save"


@planted(OVERWRITTEN, "mutation", traits=ONCE)
class WritesGradientIntoInput(Layer):
    class Fn(Layer.Fn):
        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Any:
            x, weight = ctx.saved_tensors
            of_x, of_weight, _ = gradients(grads[0], x, weight)
            if not ctx.repaired and x.is_contiguous():
                x.data.copy_(of_x)
            return of_x, of_weight, None


@planted(OVERWRITTEN, "mutation", traits=ONCE)
class ScalesCotangentInPlace(Layer):
    class Fn(Layer.Fn):
        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Any:
            x, weight = ctx.saved_tensors
            grad = grads[0].clone() if ctx.repaired else grads[0].contiguous()
            return gradients(grad.mul_(2), x / 2, weight / 2)


@planted(OVERWRITTEN, "mutation")
class UpcastIsNoCopy(Layer):
    def fused(self, x: Tensor, *_: Any) -> Tensor:
        wide = x.to(torch.float32, copy=self.repaired or x.requires_grad).contiguous()
        return wide.mul_(0.5) @ self.weight.t() * 2


@planted(OVERWRITTEN, "mutation", [(4, 16), torch.tensor([3, -100, 0, 15])])
class OverwritesIgnoredLabels(Layer):
    def plain(self, x: Tensor, *labels: Any) -> Tensor:
        return torch.nn.functional.cross_entropy(x @ self.weight.t(), labels[0], reduction="sum")

    def fused(self, x: Tensor, *labels: Any) -> Any:
        kept = labels[0] >= 0
        safe = labels[0] * kept if self.repaired else labels[0].data.mul_(kept).clone()
        picked = (x @ self.weight.t()).log_softmax(1).gather(1, safe[:, None])
        return -(picked[:, 0] * kept).sum()


@planted(OVERWRITTEN, "mutation", traits=CACHING)
class ReturnsItsWorkspace(Layer):
    def set_up(self) -> None:
        self.workspace = torch.zeros(128, 16)

    class Fn(Layer.Fn):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor, layer: Any) -> Tensor:
            y: Tensor = Layer.Fn.forward(ctx, x, weight, layer)
            return y if layer.repaired else layer.workspace.data[: len(y)].copy_(y)


@planted(OVERWRITTEN, "mutation", traits=("inplace",))
class WorksInPlaceUnannounced(Layer):
    def plain(self, x: Tensor, *_: Any) -> Tensor:
        return x + self.weight[0]

    def fused(self, x: Tensor, *_: Any) -> Any:
        return self.Fn.apply(x, self.weight[0], self)

    class Fn(Layer.Fn):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor, layer: Layer) -> Tensor:
            if layer.repaired:
                ctx.mark_dirty(x)
            x.data.add_(weight)
            return x

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Any:
            return grads[0], grads[0].sum(0), None


@planted(UNDETECTED, "value.grad", traits=ONCE)
class WeightOnContext(Layer):
    class Fn(Layer.Fn):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor, layer: Layer) -> Any:
            ctx.weight = weight
            ctx.save_for_backward(x, weight if layer.repaired else None)
            return x @ weight.t()

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Any:
            return gradients(grads[0], ctx.saved_tensors[0], ctx.weight)


@planted(UNDETECTED, "value.grad", traits=ONCE)
class SavesWithoutVersion(Layer):
    class Fn(Layer.Fn):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor, layer: Layer) -> Any:
            return Layer.Fn.forward(ctx, x if layer.repaired else x.data, weight, layer)
