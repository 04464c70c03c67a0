"""Faults of PyTorch itself. docs/findings.md lists them; a failure may mean one is fixed."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradsmith
from support import script_error


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x, z):
        return self.left(x), self.right(z)


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.block, self.reentrant = nn.Sequential(nn.Linear(16, 16), nn.Tanh()), reentrant

    def forward(self, x):
        return checkpoint(self.block, x, use_reentrant=self.reentrant)


def the_one(report, start):
    return next(finding for finding in report.findings if finding.signature.startswith(start))


def test_compile_ties_independent_branches():
    report = gradsmith.check(
        lambda: torch.compile(Towers(), backend="aot_eager"), [(4, 16)] * 2, runs=60
    )
    assert "a second time" in script_error(the_one(report, "graph.coarse").repro)
    assert "made-up zeros" in script_error(
        the_one(report, "grad.presence:Towers:backward:parameter").repro
    )


def test_checkpoint_misses_a_changed_weight():
    report = gradsmith.check(lambda: Checkpointed(False), [(4, 16)], runs=100)
    finding = the_one(report, "value.grad")
    assert finding.signature.endswith("+stale")
    assert "not close" in script_error(finding.repro)


def test_reentrant_checkpoint_loses_the_weights():
    report = gradsmith.check(lambda: Checkpointed(True), [(4, 16)], runs=100)
    finding = the_one(report, "metadata")
    assert "requires_grad=true" not in finding.program
    assert "wrong requires_grad" in script_error(finding.repro)
