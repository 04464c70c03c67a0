"""Stock modules of torch.nn, as `check` takes them."""

from functools import partial
from typing import Any

import torch
from torch import nn

_IDS = torch.tensor([[1, 4, 0], [9, 2, 2], [5, 7, 3], [0, 8, 6]])
_PROBABILITIES = torch.linspace(0.05, 0.95, 32).reshape(4, 8)
_PADDING = torch.tensor([[False, False, True]] * 2 + [[False] * 3] * 2)
_SEQUENCE = (4, 3, 8)


def _stock(module: Any, inputs: list[Any], *arguments: Any, **keywords: Any) -> dict[str, Any]:
    return {"make_layer": partial(module, *arguments, **keywords), "inputs": inputs}


def _parametrised() -> Any:
    return nn.utils.parametrizations.weight_norm(nn.Linear(16, 8))


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 16))


STOCK: dict[str, dict[str, Any]] = {
    "Linear": _stock(nn.Linear, [(4, 16)], 16, 8),
    "Linear_bf16": _stock(nn.Linear, [(4, 16)], 16, 16, dtype=torch.bfloat16),
    "Linear_f16": _stock(nn.Linear, [(4, 16)], 16, 16, dtype=torch.float16),
    "Linear_f64": _stock(nn.Linear, [(4, 16)], 16, 16, dtype=torch.float64),
    "LazyLinear": _stock(nn.LazyLinear, [(4, 16)], 8),
    "Bilinear": _stock(nn.Bilinear, [(4, 6), (4, 5)], 6, 5, 4),
    "Identity": _stock(nn.Identity, [(4, 16)]),
    "Flatten": _stock(nn.Flatten, [(4, 2, 8)]),
    "Conv1d": _stock(nn.Conv1d, [(2, 4, 8)], 4, 4, 3, padding=1),
    "Conv2d": _stock(nn.Conv2d, [(2, 3, 6, 6)], 3, 4, 3),
    "ConvTranspose2d": _stock(nn.ConvTranspose2d, [(2, 3, 4, 4)], 3, 2, 2, stride=2),
    "MaxPool2d": _stock(nn.MaxPool2d, [(2, 3, 4, 4)], 2, return_indices=True),
    "AdaptiveAvgPool2d": _stock(nn.AdaptiveAvgPool2d, [(2, 3, 5, 5)], 2),
    "Upsample": _stock(nn.Upsample, [(2, 2, 3, 3)], scale_factor=2, mode="bilinear"),
    "BatchNorm1d": _stock(nn.BatchNorm1d, [(4, 16)], 16),
    "BatchNorm2d": _stock(nn.BatchNorm2d, [(4, 3, 2, 2)], 3),
    "InstanceNorm1d": _stock(nn.InstanceNorm1d, [(4, 3, 8)], 3, affine=True),
    "GroupNorm": _stock(nn.GroupNorm, [(4, 4, 6)], 2, 4),
    "LayerNorm": _stock(nn.LayerNorm, [(4, 16)], 16),
    "RMSNorm": _stock(nn.RMSNorm, [(4, 16)], 16),
    "Dropout": _stock(nn.Dropout, [(4, 16)]),
    "AlphaDropout": _stock(nn.AlphaDropout, [(4, 16)]),
    "RReLU": _stock(nn.RReLU, [(4, 16)]),
    "ReLU_inplace": _stock(nn.ReLU, [(4, 16)], inplace=True) | {"traits": ["inplace"]},
    "PReLU": _stock(nn.PReLU, [(4, 16)], 16),
    "GELU": _stock(nn.GELU, [(4, 16)]),
    "SiLU": _stock(nn.SiLU, [(4, 16)]),
    "GLU": _stock(nn.GLU, [(4, 16)]),
    "Softmax": _stock(nn.Softmax, [(4, 16)], 1),
    "Embedding": _stock(nn.Embedding, [_IDS], 10, 8, padding_idx=0),
    "Embedding_sparse": _stock(nn.Embedding, [_IDS], 10, 8, sparse=True),
    "EmbeddingBag": _stock(nn.EmbeddingBag, [_IDS], 10, 8),
    "RNN": _stock(nn.RNN, [_SEQUENCE], 8, 8, batch_first=True),
    "GRU": _stock(nn.GRU, [_SEQUENCE], 8, 8, batch_first=True),
    "LSTM": _stock(nn.LSTM, [_SEQUENCE], 8, 8, batch_first=True),
    "LSTM_with_state": _stock(nn.LSTM, [_SEQUENCE, ((2, 3, 8), (2, 3, 8))], 8, 8, 2),
    "LSTMCell": _stock(nn.LSTMCell, [(4, 8)], 8, 8),
    "MultiheadAttention": _stock(nn.MultiheadAttention, [_SEQUENCE] * 3, 8, 2, batch_first=True),
    "MultiheadAttention_masked": _stock(
        nn.MultiheadAttention, [_SEQUENCE] * 3, 8, 2, 0.1, batch_first=True
    )
    | {"kwargs": {"key_padding_mask": _PADDING, "need_weights": False}},
    "TransformerEncoderLayer": _stock(
        nn.TransformerEncoderLayer, [_SEQUENCE], 8, 2, 16, batch_first=True
    ),
    "CosineSimilarity": _stock(nn.CosineSimilarity, [(4, 16), (4, 16)]),
    "MSELoss": _stock(nn.MSELoss, [(4, 16), (4, 16)]),
    "BCELoss": _stock(nn.BCELoss, [_PROBABILITIES, _PROBABILITIES.round()]),
    "CrossEntropyLoss": _stock(nn.CrossEntropyLoss, [(4, 10), _IDS[:, 0]]),
    "weight_norm": _stock(_parametrised, [(4, 16)]),
    "Sequential": _stock(_mlp, [(4, 16)]),
}
