"""The eager column of docs/memory.md."""

import re
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

PAGE = Path(__file__).parents[2] / "docs" / "memory.md"
ROWS = re.findall(r"^\| (L[^|]+) \| (\w+) \| (\d+) \|", PAGE.read_text(), re.MULTILINE)
ACTIVATIONS = {
    "GELU": F.gelu,
    "ReLU": F.relu,
    "SwiGLU": lambda x: F.silu(x[:, :1024]) * x[:, 1024:],
}


def saved_bytes(layer, frozen):
    parameters = set()
    saved = {}

    def parameter(*shape):
        tensor = torch.ones(shape, dtype=torch.bfloat16, requires_grad=frozen != "parameters")
        parameters.add(tensor)
        return tensor

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    activation = layer.partition(", ")[2]
    wide = 2048 if activation == "SwiGLU" else 1024
    x = torch.ones(512, 256, dtype=torch.bfloat16, requires_grad=frozen != "input")
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        if layer != "Linear":
            x = F.layer_norm(x, [256], parameter(256), parameter(256))
        x = F.linear(x, parameter(wide, 256), parameter(wide))
        if activation:
            F.linear(ACTIVATIONS[activation](x), parameter(256, 1024), parameter(256))
    for each in parameters:
        saved.pop(each.data_ptr(), None)
    return sum(storage.nbytes() for storage in saved.values())


def test_eager_saves_what_the_table_says():
    assert len(ROWS) == 15
    for layer, frozen, kibibytes in ROWS:
        assert saved_bytes(layer, frozen) / 1024 == pytest.approx(int(kibibytes), rel=0.05), layer
