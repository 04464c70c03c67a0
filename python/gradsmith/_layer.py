"""A user's layer and its arguments, in the flat form that the harness takes."""

import dataclasses
import functools
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from gradsmith._report import UsageError
from gradsmith._source import Script


def require(condition: bool, name: str, wanted: str, given: object) -> None:
    if not condition:
        raise UsageError(f"{name} must be {wanted}, not {given!r}")


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


_TENSORS_IN = """
def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if hasattr(value, "values"):
        value = list(value.values())
    elif hasattr(value, "__dataclass_fields__"):
        value = [getattr(value, name) for name in value.__dataclass_fields__]
    items = value if isinstance(value, (list, tuple)) else []
    return [tensor for item in items for tensor in tensors_in(item)]
"""


@dataclasses.dataclass(frozen=True)
class Slot:
    """Where an input tensor goes among the arguments."""

    position: int
    shape: tuple[int, ...]
    example: torch.Tensor | None


def _fill(value: Any, tensors: Sequence[Any]) -> Any:
    if isinstance(value, Slot):
        return tensors[value.position]
    if type(value) in (list, tuple):
        return type(value)(_fill(item, tensors) for item in value)
    if type(value) is dict:
        return {key: _fill(item, tensors) for key, item in value.items()}
    return value


def _as_factory(given: Any, name: str) -> Callable[[], Any] | None:
    """None if it is the layer itself: a function of tensors."""
    if isinstance(given, torch.nn.Module):
        raise UsageError(f"{name} must make a new layer each time, as in `lambda: MyLayer(...)`")
    require(callable(given), name, "a factory or a function", given)
    if isinstance(given, type) and issubclass(given, torch.autograd.Function):
        raise UsageError(f"{name} is an autograd.Function; pass its `apply`")
    target = given.func if isinstance(given, functools.partial) else given
    if isinstance(target, type):
        return given  # type: ignore[no-any-return]
    try:
        signature = inspect.signature(given)
        signature.bind()
    except (TypeError, ValueError):
        return None
    takes_any = any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values())
    return None if takes_any else given


class Instance:
    def __init__(self, owner: "Layer", given: Any, factory: Any, device: str) -> None:
        self.layer = layer = factory() if factory else given
        if not callable(layer):
            raise TypeError(f"it must return a module or a function, not {layer!r}")
        self._owner = owner
        self._module = layer if isinstance(layer, torch.nn.Module) else None
        if self._module is None:
            return
        if device != "cpu":
            layer.to(device)
        if owner.may_be_lazy:
            self._materialise(device)

    def _materialise(self, device: str) -> None:
        members = self.parameters() + self.buffers()
        if any(torch.nn.parameter.is_lazy(tensor) for _, tensor in members):
            self._owner.is_lazy = True
            with torch.no_grad():
                self.forward([x.to(device) for x in self._owner.warm_up_inputs()])

    def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        owner = self._owner
        arguments, keywords = (tensors, {}) if owner.is_plain else _fill(owner.arguments, tensors)
        if owner.context is None:
            return tensors_in(self.layer(*arguments, **keywords))
        with owner.context():
            return tensors_in(self.layer(*arguments, **keywords))

    def parameters(self) -> list[tuple[str, torch.Tensor]]:
        return [] if self._module is None else list(self._module.named_parameters())

    def buffers(self) -> list[tuple[str, torch.Tensor]]:
        if self._module is None:
            return []
        return list(self._module.named_buffers(remove_duplicate=False))

    def unset_buffers(self) -> list[str]:
        return [
            f"{path}.{name}" if path else name
            for path, module in ([] if self._module is None else self._module.named_modules())
            for name, value in module._buffers.items()
            if value is None
        ]

    def set_buffer(self, name: str, value: torch.Tensor | None) -> None:
        path, _, last = name.rpartition(".")
        setattr(self.layer.get_submodule(path), last, value)

    def train(self, flag: bool) -> None:
        if self._module is not None:
            self._module.train(flag)

    def type_name(self) -> str:
        layer = getattr(self.layer, "_orig_mod", self.layer)
        while isinstance(layer, functools.partial):
            layer = layer.func
        if isinstance(owner := getattr(layer, "__self__", None), type):
            layer = owner
        return str(getattr(layer, "__name__", type(layer).__name__)).strip("<>")


class Layer:
    def __init__(
        self,
        make_layer: Callable[..., Any],
        inputs: Sequence[Any],
        reference: Callable[..., Any] | None = None,
        traits: Iterable[str] = (),
        kwargs: Mapping[str, Any] | None = None,
        context: Callable[[], AbstractContextManager[Any]] | None = None,
        batch_multiple: int | None = None,
        tolerance: float | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        is_list = isinstance(inputs, list | tuple) and not self._is_shape(inputs)
        require(is_list, "inputs", "a list such as [(4, 16)]", inputs)
        require(kwargs is None or isinstance(kwargs, Mapping), "kwargs", "a dict", kwargs)
        is_maker = callable(context) and not isinstance(context, AbstractContextManager)
        require(context is None or is_maker, "context", "like `lambda: autocast(...)`", context)
        is_whole = isinstance(batch_multiple, numbers.Integral | None)
        require(is_whole, "batch_multiple", "a whole number", batch_multiple)
        require(isinstance(tolerance, numbers.Real | None), "tolerance", "a number", tolerance)
        require(isinstance(traits, Iterable), "traits", "a list of names", traits)

        self.slots: list[Slot] = []
        positional = [self._with_slots(item, shapes=True) for item in inputs]
        self.arguments = (positional, self._with_slots(dict(kwargs or {}), shapes=False))
        self.is_plain = not kwargs and all(isinstance(item, Slot) for item in positional)
        self.traits = [traits] if isinstance(traits, str) else [str(trait) for trait in traits]
        self.context = context
        self.batch_multiple = batch_multiple
        self.tolerance = tolerance
        examples = [slot.example for slot in self.slots if slot.example is not None]
        try:
            self.device = str(torch.device(device or (examples[0].device if examples else "cpu")))
        except (RuntimeError, TypeError) as error:
            raise UsageError(f"device: {error}") from None
        require(self.device.startswith(("cpu", "cuda")), "device", "cpu or cuda", self.device)
        self.is_lazy = False
        self._made = 0
        self._sources = {"make_layer": (make_layer, _as_factory(make_layer, "make_layer"))}
        self.make = functools.partial(Instance, self, *self._sources["make_layer"])
        self.make_reference = None
        if reference is not None:
            self._sources["make_reference"] = (reference, _as_factory(reference, "reference"))
            self.make_reference = functools.partial(
                Instance, self, *self._sources["make_reference"]
            )

    @property
    def may_be_lazy(self) -> bool:
        """Looking costs as much as a call, so only the first few instances are looked at."""
        self._made += 1
        return self.is_lazy or self._made <= 8

    @staticmethod
    def _is_shape(value: Any) -> bool:
        is_sequence = isinstance(value, list | tuple)
        return is_sequence and all(
            type(size) is not bool and isinstance(size, numbers.Integral) for size in value
        )

    def _with_slots(self, value: Any, shapes: bool) -> Any:
        if isinstance(value, torch.Tensor):
            is_dense = value.layout is torch.strided and not value.is_nested
            require(is_dense and not value.is_complex(), "an example", "dense and real", value)
            self.slots.append(Slot(len(self.slots), tuple(value.shape), value))
        elif shapes and self._is_shape(value):
            require(all(abs(size) < 2**63 for size in value), "a shape", "smaller", value)
            self.slots.append(Slot(len(self.slots), tuple(map(int, value)), None))
        elif type(value) in (list, tuple):
            return type(value)(self._with_slots(item, shapes) for item in value)
        elif type(value) is dict:
            return {key: self._with_slots(item, shapes) for key, item in value.items()}
        else:
            return value
        return self.slots[-1]

    def warm_up_inputs(self) -> list[torch.Tensor]:
        return [torch.ones(s.shape) if s.example is None else s.example.clone() for s in self.slots]

    def preamble(self, examples: list[int]) -> str:
        """What a repro needs of the layer: see harness/repro/repro.h."""
        script = Script()
        lines = []
        for name, (given, factory) in self._sources.items():
            source = script.expression(given)
            if factory is None:
                source = (
                    f"lambda: {source}"
                    if not source.startswith("lambda")
                    else f"lambda: ({source})"
                )
            elif self.device != "cpu":
                source = f"lambda make={source}: make().to({self.device!r})"
            if self.is_lazy:
                source = f"lambda make={source}: warmed_up(make())"
            if source != name:
                lines.append(f"{name} = {source}")
        lines += [f"example_{i} = {script.expression(self.slots[i].example)}" for i in examples]

        places = [Script.Code(f"inputs[{slot.position}]") for slot in self.slots]
        positional, keywords = _fill(self.arguments, places)
        arguments = [script.expression(item) for item in positional]
        arguments += [f"{key}={script.expression(item)}" for key, item in keywords.items()]
        body = f"return tensors_in(layer({', '.join(arguments)}))"
        if self.context is not None:
            body = f"with ({script.expression(self.context)})():\n        {body}"
        lines += ["", _TENSORS_IN, f"\ndef call_layer(layer, inputs):\n    {body}"]
        if self.is_lazy:
            lines.append(
                "\n\n@torch.no_grad()\ndef warmed_up(layer):\n"
                f"    call_layer(layer, {script.expression(self.warm_up_inputs())})\n"
                "    return layer"
            )
        return script.text() + "\n".join(lines) + "\n"
