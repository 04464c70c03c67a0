"""Planted faults in plain PyTorch: real faulty layers, each with a repaired twin."""

from planted import caches, data, flags, graphs, memory, overwrites, second_backward
from planted.base import FAULTS, Fault

__all__ = [
    "FAULTS",
    "Fault",
    "caches",
    "data",
    "flags",
    "graphs",
    "memory",
    "overwrites",
    "second_backward",
]
