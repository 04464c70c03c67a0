from collections.abc import Callable
from os import PathLike

from gradsmith._compiler import Compiler
from gradsmith._layer import Layer

class InputError(Exception): ...

def check(
    layer: Layer,
    seconds: float,
    runs: int | None,
    seed: int,
    known_issues: str | PathLike[str] | None,
    corpus: str | PathLike[str] | None,
    /,
) -> tuple[str, bytes]: ...
def race(
    layer: Layer, seconds: float, seed: int, kind: str, is_guided: bool, /
) -> list[tuple[str, float, int]]: ...
def run_command(
    arguments: list[bytes],
    load: Callable[[bytes], Layer | Compiler | str | None],
    interpreter: bytes,
    /,
) -> int: ...
