"""Writes a dashboard's JSON once, and then each of its files by substituting the few strings in which they differ."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import groupby

from fleetgen.dataclass import dataclass
from fleetgen.plan.dashboards.layout import DashboardFile

Piece = str | Callable[[DashboardFile], str]

_DEEPEST = 8  # the indentation of a panel's queries; anything deeper stays on its parent's line
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


@dataclass(frozen=True)
class PerFile:
    """A JSON string made of fixed pieces, and of pieces that are read from the file."""

    pieces: tuple[Piece, ...]


class JsonTemplate:
    """JSON text with a line for each query and setting, which diffs well. `json`'s own indenting is much slower."""

    def __init__(self, data: Callable[[], object]) -> None:
        self._data = data

    @cached_property
    def _pieces(self) -> list[Piece]:
        parts: list[Piece] = []
        _write(self._data(), "", parts)
        joined: list[Piece] = []
        for kind, run in groupby([*parts, "\n"], key=type):
            pieces = list(run)
            joined += ["".join(map(str, pieces))] if kind is str else pieces
        return joined

    @cached_property
    def _varying(self) -> set[Callable[[DashboardFile], str]]:
        return {piece for piece in self._pieces if not isinstance(piece, str)}

    def text(self, file: DashboardFile) -> str:
        varying = {piece: _encode(piece(file))[1:-1] for piece in self._varying}
        return "".join([piece if isinstance(piece, str) else varying[piece] for piece in self._pieces])


@lru_cache(maxsize=2048, typed=True)
def _scalar(value: object) -> str:
    return _encode(value)


def _write(value: object, indent: str | None, parts: list[Piece]) -> None:
    """Adds the value to `parts`, as pieces of JSON text. Without an indent, it goes on one line."""
    if isinstance(value, PerFile):
        parts += '"', *(_encode(piece)[1:-1] if isinstance(piece, str) else piece for piece in value.pieces), '"'
        return
    if not value or not isinstance(value, dict | list):
        parts.append(_encode(value) if isinstance(value, dict | list | tuple) else _scalar(value))
        return
    if indent is None or len(indent) == _DEEPEST:
        try:
            parts.append(_encode(value))
            return
        except TypeError:  # it holds a PerFile
            inner, first, between, last = None, "", ", ", ""
    else:
        inner = f"{indent}  "
        first, between, last = f"\n{inner}", f",\n{inner}", f"\n{indent}"
    entries = (
        [(f"{_scalar(key)}: ", child) for key, child in value.items()]
        if isinstance(value, dict)
        else [("", child) for child in value]
    )
    brackets = "{}" if isinstance(value, dict) else "[]"
    for index, (key, child) in enumerate(entries):
        parts.append((between if index else brackets[0] + first) + key)
        _write(child, inner, parts)
    parts.append(last + brackets[1])
