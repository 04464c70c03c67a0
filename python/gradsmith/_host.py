"""The interpreter's part in a run: generators, the collector, exceptions and forks."""

import gc
import os
import random
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

import torch

_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
# The collector, the generators and the warning filters are the whole process's.
ONE_AT_A_TIME = threading.Lock()


def seed(value: int) -> None:
    random.seed(value)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(value)


def describe(error: BaseException, trace: TracebackType | None) -> str:
    """The error, and the last line of the user's own code that it passed through."""
    text = f"{type(error).__name__}: {error}"
    places = [
        f" ({os.path.basename(frame.f_code.co_filename)}:{line})"
        for frame, line in traceback.walk_tb(trace)
        if not frame.f_code.co_filename.startswith(_NOT_THE_USERS)
    ]
    return (text + "".join(places[-1:])).encode(errors="replace").decode()


def _quieten() -> None:
    # A cycle shows only while the collector runs at the harness's word alone.
    gc.disable()
    gc.collect(1)
    # Programs do on purpose what PyTorch warns of.
    warnings.simplefilter("ignore")


@contextmanager
def isolation() -> Iterator[None]:
    collecting = gc.isenabled()
    state = random.getstate()
    numpy = sys.modules.get("numpy")
    numpy_state = numpy.random.get_state() if numpy else None
    try:
        with warnings.catch_warnings():
            _quieten()
            yield
    finally:
        random.setstate(state)
        if numpy:
            numpy.random.set_state(numpy_state)
        if collecting:
            gc.enable()


def fork() -> int:
    sys.stdout.flush()
    sys.stderr.flush()
    # The threads that Python warns of are idle pools of libraries.
    with warnings.catch_warnings(action="ignore"):
        pid = os.fork()
    if pid == 0:
        sys.stdout = sys.stderr
        _quieten()
    return pid
