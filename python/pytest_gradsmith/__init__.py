"""The pytest plugin: a budget, a seed and a corpus for the checks that name none.

It stands apart from the package, so that a pytest run that checks nothing does not import torch.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pytest

_OPTIONS = {
    "seconds": (float, "how long each check searches (default: 1)"),
    "seed": (int, "chooses the histories (default: 0)"),
    "corpus": (str, "folder that keeps each test's findings, to be replayed first"),
}
_SETTINGS = pytest.StashKey[dict[str, Any]]()


@dataclass
class _Running:
    item: pytest.Item
    checks: int = 0


_running: list[_Running] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    for name, (kind, text) in _OPTIONS.items():
        parser.getgroup("gradsmith").addoption(f"--gradsmith-{name}", type=kind, help=text)
        parser.addini(f"gradsmith_{name}", text)


def pytest_configure(config: pytest.Config) -> None:
    settings = config.stash[_SETTINGS] = {}
    for name, (kind, _) in _OPTIONS.items():
        value, base = config.getoption(f"gradsmith_{name}"), config.invocation_params.dir
        if value is None and (text := config.getini(f"gradsmith_{name}")):
            try:
                value, base = kind(text), config.rootpath
            except ValueError as error:
                raise pytest.UsageError(f"gradsmith_{name}: {error}") from None
        if value is not None:
            settings[name] = base / value if name == "corpus" else value


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Iterator[None]:
    _running.append(_Running(item))
    try:
        return (yield)
    finally:
        _running.pop()


def defaults_for_next_check() -> dict[str, Any]:
    if not _running:
        return {}
    test = _running[-1]
    test.checks += 1
    defaults = test.item.config.stash[_SETTINGS].copy()
    if "corpus" in defaults:
        # A program fits one layer, so each check has a folder of its own.
        digest = hashlib.sha256(f"{test.item.nodeid} {test.checks}".encode()).hexdigest()[:8]
        defaults["corpus"] /= (
            re.sub(r"\W+", "_", test.item.name, flags=re.ASCII)[:80] + f"-{digest}"
        )
    return defaults
