"""Reads a counters file as dcgm-exporter does."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator

from fleetgen.problems import Check, Position, suggest
from fleetgen.spec.value import Value
from fleetgen.vendors.nvidia.exporter.counters import KINDS, Counter

BAD_ROW = Check("exporter/counters", "The exporter would not start with this counters file, so it is not the real one.")


def read_counters(text: str, named_by: Value, file: str | None = None) -> tuple[Counter, ...]:
    """Without a file, the text is `named_by` itself."""
    rows: dict[str, Counter] = {}
    for row in _rows(text, named_by, file):
        rows.setdefault(row.name, row)
    if not any(line.strip() and not line.startswith("#") for line in text.split("\n")):
        named_by.report(BAD_ROW, "the counters file has no rows", "Leave it out to mean the exporter's default list.")
    return tuple(rows.values())


def _rows(text: str, named_by: Value, file: str | None) -> Iterator[Counter]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        at = Position(file, number, 1, line) if file else named_by.at
        try:
            cells = [cell.strip(" ") for cell in next(csv.reader([line]))]
        except csv.Error:
            cells = []
        if len(cells) != 3 or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", cells[0]):
            fix = "Write `NAME, type, help`, with no comma in the help."
            named_by.problems.append(BAD_ROW(at, f"row {number} of the counters is not a name, a type and a help", fix))
        elif cells[1] not in KINDS:
            named_by.problems.append(BAD_ROW(at, f"{cells[0]} has the type `{cells[1]}`", suggest(cells[1], KINDS)))
        else:
            yield Counter(*cells)
