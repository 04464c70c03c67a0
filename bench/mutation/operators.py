"""The one-line changes. They rely on clang-format's spaces around binary operators."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_BINARY = {
    "relational": {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!=", "!=": "=="},
    "logical": {"&&": "||", "||": "&&"},
    "arithmetic": {"+": "-", "-": "+", "*": "+", "/": "*", "%": "/", "+=": "-=", "-=": "+="},
}
_WORDS = {
    "boolean": {"true": "false", "false": "true"},
    "algorithm": {
        "min": "max",
        "max": "min",
        "any_of": "all_of",
        "all_of": "any_of",
        "none_of": "any_of",
        "front": "back",
        "back": "front",
    },
}
_NOT_CODE = re.compile(
    r"""//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|^ *(?:#|using ).*""", re.MULTILINE
)


class Edit(NamedTuple):
    operator: str
    start: int
    end: int
    text: str


def _swaps(code: str) -> Iterator[Edit]:
    for operator, table in _BINARY.items():
        for match in re.finditer(r"(?<= )\S+", code):
            if match[0] in table:
                yield Edit(operator, *match.span(), table[match[0]])
    for operator, table in _WORDS.items():
        for match in re.finditer(r"\w+", code):
            if match[0] in table:
                yield Edit(operator, *match.span(), table[match[0]])
    for match in re.finditer(r"\+\+|--", code):
        yield Edit("arithmetic", *match.span(), "--" if match[0] == "++" else "++")


def _constants(code: str) -> Iterator[Edit]:
    for match in re.finditer(r"(?<![\w.])\d+(?![\w.])", code):
        value = int(match[0])
        yield Edit("constant", *match.span(), str(value + 1))
        if value > 0:
            yield Edit("constant", *match.span(), str(value - 1))


def _negations(code: str) -> Iterator[Edit]:
    for match in re.finditer(r"!(?!=)", code):
        yield Edit("negation", *match.span(), "")
    for match in re.finditer(r"\b(?:if|while) \(", code):
        depth = 1
        for end in range(match.end(), len(code)):
            depth += {"(": 1, ")": -1}.get(code[end], 0)
            if depth == 0:
                condition = code[match.end() : end]
                # Of a lone term, that would repeat a swap or a dropped `!`.
                if re.search(r"&&|\|\|", condition) or not re.search(r"!|==", condition):
                    yield Edit("negation", match.end(), end, f"!({condition})")
                break


def _deletions(code: str, previous: str) -> Iterator[Edit]:
    statement = code.strip()
    is_whole = all(statement.count(a) == statement.count(b) for a, b in ("()", "{}"))
    if is_whole and statement.endswith(";") and previous.endswith((";", "{", "}")):
        yield Edit("deletion", code.index(statement), len(code), ";")


def changes(source: str) -> Iterator[tuple[int, str, str]]:
    """Every change to C++ source, as the line's index, the operator and the new line."""
    masked = _NOT_CODE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), source)
    previous = ""
    for index, (line, code) in enumerate(zip(source.split("\n"), masked.split("\n"), strict=True)):
        for edit in (
            *_swaps(code),
            *_constants(code),
            *_negations(code),
            *_deletions(code, previous),
        ):
            yield index, edit.operator, line[: edit.start] + edit.text + line[edit.end :]
        previous = code.strip() or previous
