"""Runs the steps of the example workflow that call gradsmith, as GitHub would run them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from support import write

WORKFLOW = yaml.safe_load((Path(__file__).parents[2] / "examples/ci/gradsmith.yml").read_text())
JOB = WORKFLOW["jobs"]["check"]
SCRIPTS = {step.get("id", step["name"]): step["run"] for step in JOB["steps"] if "run" in step}

LAYERS = """
import torch

class Leaky(torch.nn.Module):
    def forward(self, x):
        self.last = x.detach()
        return x.sin()

good = dict(make_layer=lambda: torch.nn.Linear(16, 16), inputs=[(4, 16)])
leaky = dict(make_layer=Leaky, inputs=[(4, 16)])
"""


@pytest.fixture
def step(tmp_path):
    write(tmp_path / WORKFLOW["env"]["LAYERS_FILE"], LAYERS)
    tools = tmp_path / "bin"
    tools.mkdir()
    for name, line in [
        ("gradsmith", f'exec "{sys.executable}" -P -m gradsmith "$@"'),
        ("nproc", "echo 2"),
    ]:
        write(tools / name, f"#!/bin/sh\n{line}\n").chmod(0o755)

    def run(name, layer, *, nightly, seed=2**35, status=0):
        of_job = {"LAYER": layer, "NIGHTLY": json.dumps(nightly), "SEED": seed}
        assert of_job.keys() == JOB["env"].keys()
        # The other budget is one that the command refuses.
        budgets = {"NIGHTLY_SECONDS": int(nightly), "PULL_REQUEST_SECONDS": int(not nightly)}
        path = {"PATH": f"{tools}:{os.environ['PATH']}"}
        variables = {**os.environ, **WORKFLOW["env"], **of_job, **budgets, **path}
        result = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", SCRIPTS[name]],
            cwd=tmp_path,
            env={key: str(value) for key, value in variables.items()},
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    return run


def failures(folder, name):
    assert (folder / f"gradsmith-reports/{name}.html").stat().st_size > 0
    return ElementTree.parse(folder / f"gradsmith-reports/{name}.xml").findall(".//failure")


def test_no_expression_reaches_a_shell():
    assert not [name for name, script in SCRIPTS.items() if "${{" in script]


def test_a_pull_request_builds_on_the_first_night(step, tmp_path):
    corpus = tmp_path / "gradsmith-campaign/corpus"
    assert "nothing to replay" in step("replay", "good", nightly=True)
    step("fuzz", "good", nightly=True, seed=1)
    step("minimise", "good", nightly=True)
    kept = set(corpus.iterdir())
    assert kept

    step("replay", "good", nightly=False)
    step("fuzz", "good", nightly=False)
    assert not failures(tmp_path, "replay") and not failures(tmp_path, "fuzz")
    assert kept <= set(corpus.iterdir())


def test_a_finding_fails_each_run_until_it_is_known(step, tmp_path):
    campaign = tmp_path / "gradsmith-campaign"
    checked_in = tmp_path / WORKFLOW["env"]["CHECKED_IN"] / "leaky"
    checked_in.mkdir(parents=True)
    assert "nothing to replay" in step("replay", "leaky", nightly=True)
    step("fuzz", "leaky", nightly=True, seed=1, status=1)
    assert failures(tmp_path, "fuzz")
    step("minimise", "leaky", nightly=True)
    assert "module.last" in step("replay", "leaky", nightly=False, status=1)
    assert failures(tmp_path, "replay")

    # The cache has expired, but a finding was checked in.
    shutil.copy(min(campaign.glob("*.grad")), checked_in)
    shutil.rmtree(campaign)
    write(
        checked_in / "known.toml",
        '[[issue]]\nsignature = "memory.leaked:Leaky:*:*:-"\nreason = "On purpose."',
    )
    assert "On purpose." in step("replay", "leaky", nightly=False)
    step("fuzz", "leaky", nightly=False)
