"""Planted faults in plain PyTorch: real faulty layers, each with a repaired twin."""

from planted import caches, compound, data, deep, flags, graphs, memory, overwrites, second_backward
from planted.base import DEEP_FAULTS, FAULTS, Fault

__all__ = [
    "DEEP_FAULTS",
    "FAULTS",
    "Fault",
    "caches",
    "compound",
    "data",
    "deep",
    "flags",
    "graphs",
    "memory",
    "overwrites",
    "second_backward",
]
