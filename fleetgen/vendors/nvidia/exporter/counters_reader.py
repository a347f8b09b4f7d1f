"""Reads a user's counters file, as dcgm-exporter takes it or as a spreadsheet saved it.

The exporter takes only `NAME, type, help`. fleetgen writes the rows out again in that form, so it can also read other
separators, quoted comments, headings, and columns that were moved, added or removed.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator

from fleetgen.dataclass import dataclass
from fleetgen.problems import Check, Position, suggest
from fleetgen.spec.value import Value
from fleetgen.vendors.nvidia.exporter.counters import KINDS, Counter

BAD_ROW = Check(
    "exporter/counters", "fleetgen cannot tell from this counters file which fields the exporter publishes."
)
NOT_LOADABLE = Check(
    "exporter/counters-form",
    "dcgm-exporter does not start with this counters file as it is written, so the one that it runs with may differ.",
    warning=True,
)

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs"}
_FIELD_NAME = re.compile(r"DCGM_(?!FIELD\b)\w+", re.IGNORECASE | re.ASCII)  # `DCGM_FIELD` is a heading
_MAX_LINES_IN_A_CELL = 10
_WRITE_A_ROW = "Write `NAME, type, help`, with no comma in the help, or start the line with `#`."


@dataclass(frozen=True)
class _Row:
    number: int
    line: str
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def kind_column(self) -> int | None:
        return next((column for column, cell in enumerate(self.cells) if cell.lower() in KINDS), None)

    @property
    def name_column(self) -> int | None:
        return next((column for column, cell in enumerate(self.cells) if _FIELD_NAME.fullmatch(cell)), None)

    @property
    def names_a_field(self) -> bool:
        """Whether it has both a field's name and a type, in cells of their own."""
        return self.kind_column is not None and self.name_column is not None


@dataclass(frozen=True)
class _Columns:
    name: int = 0
    kind: int = 1
    help: int = 2
    count: int = 3


def read_counters(text: str, named_by: Value, file: str | None = None, *, in_use: bool = False) -> tuple[Counter, ...]:
    """The rows of a counters file, each field once.

    Without a `file`, the text is the value `named_by` itself. `in_use` says that the exporter is meant to load this
    very text, and not a file that fleetgen writes.
    """
    lines = text.split("\n")
    if not any(line.strip() and not line.startswith("#") for line in lines):
        named_by.report(BAD_ROW, "the counters file has no rows", "Leave it out to mean the exporter's default list.")
    separator = next((s for s in _SEPARATORS if any(row.names_a_field for row in _rows(lines, s))), ",")
    all_rows = list(_rows(lines, separator))
    rows, columns = _table(all_rows)

    def at(row: _Row) -> Position:
        return Position(file, row.number, 1, row.line) if file else named_by.at

    counters: dict[str, Counter] = {}
    problems = []
    for row in rows:
        name = row.cell(columns.name)
        if mistake := _mistake(row, columns):
            problems.append(BAD_ROW(at(row), *mistake))
        elif not _FIELD_NAME.fullmatch(name):
            cause = f"`{name}` is not a DCGM field, so row {row.number} of the counters is left out"
            problems.append(NOT_LOADABLE(at(row), cause, "Correct the name, or start the line with `#`."))
        else:
            name = _in_exporters_case(name)
            counters.setdefault(name, Counter(name, row.cell(columns.kind).lower(), row.cell(columns.help)))
    if in_use and not problems and (odd := next((row for row in all_rows if not _loads(row, counters)), None)):
        how = (
            "is not `NAME, type, help`"
            if separator == ","
            else f"is part of a table separated by {_SEPARATORS[separator]}"
        )
        cause = f"fleetgen reads this file, but dcgm-exporter would not: row {odd.number} {how}"
        problems.append(NOT_LOADABLE(at(odd), cause, "Name a copy of the file that the exporter runs with."))
    named_by.problems.extend(problems)
    return tuple(counters.values())


def _rows(lines: list[str], separator: str) -> Iterator[_Row]:
    """The rows that are not blank, and not comments to the exporter."""
    end = 0
    for index, line in enumerate(lines):
        if index >= end and line.strip() and not line.lstrip().startswith("#"):
            end = index + _line_count(lines[index : index + _MAX_LINES_IN_A_CELL], separator)
            yield _Row(index + 1, line, _cells(lines[index:end], separator))


def _line_count(lines: list[str], separator: str) -> int:
    """How many of the lines the first row takes: more than one if a quoted cell has a line break."""
    reader = csv.reader(lines, delimiter=separator, strict=True)
    try:
        next(reader)
    except csv.Error:
        return 1
    # A quote that was left open must not swallow the fields below it.
    return 1 if any(map(_FIELD_NAME.search, lines[1 : reader.line_num])) else reader.line_num


def _cells(lines: list[str], separator: str) -> list[str]:
    try:
        cells = next(csv.reader((f"{line}\n" for line in lines), delimiter=separator))
        # A spreadsheet that expects semicolons keeps each line in one cell, which it may then put in quotes.
        if separator == "," and len(cells) == 1 and "," in cells[0]:
            cells = next(csv.reader([cells[0]]))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _table(all_rows: list[_Row]) -> tuple[list[_Row], _Columns]:
    """The rows that should each be a field, and their columns as the first field has them."""
    first = next((row for row in all_rows if row.names_a_field), None)
    if first is None or first.name_column is None or first.kind_column is None:
        return all_rows, _Columns()
    name, kind = first.name_column, first.kind_column
    rows, headings = [], []
    for row in all_rows:
        text = " ".join(row.cells).strip()
        if row.number < first.number and row.kind_column is None and not _FIELD_NAME.search(row.line):
            headings.append(row)
        elif not row.cells or (text and not text.startswith("#")):
            rows.append(row)
    # A spreadsheet gives every row as many cells as the widest. A comma in a help adds a cell to one row only.
    widths = [len(row.cells) for row in (*headings[-1:], *rows)]
    count = max(3, widths[-1]) if widths.count(widths[-1]) >= max(2, len(rows)) else 3
    others = [column for column in range(max(count, name + 1, kind + 1)) if column not in (name, kind)]
    titled = (c for row in headings[-1:] for c in others if re.search(r"(?i)help|descri", row.cell(c)))
    return rows, _Columns(name, kind, next(titled, kind + 1 if kind + 1 in others else others[0]), len(others) + 2)


def _mistake(row: _Row, columns: _Columns) -> tuple[str, str] | None:
    """The cause and the fix, if the row is not a field."""
    name, kind = row.cell(columns.name), row.cell(columns.kind)
    where = f"row {row.number} of the counters"
    if row.line.startswith("```"):
        return f"{where} is a Markdown fence", "Remove the line."
    if len(row.cells) < 2:
        return f"{where} is not a name, a type and a help", _WRITE_A_ROW
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        found = f"`{name}`" if name else "nothing"
        return f"{where} has {found} where a field's name belongs", _WRITE_A_ROW
    if kind.lower() not in KINDS:
        return f"{name} has the type `{kind}`" if kind else f"{name} has no type", suggest(kind, KINDS)
    if any(row.cells[columns.count :]):
        return f"{where} has more than {columns.count} cells, as if its help had a separator in it", _WRITE_A_ROW
    return None


def _in_exporters_case(name: str) -> str:
    """The exporter's names are upper-case, except for old ones such as `dcgm_sm_clock` and `dcgm_fi_prof_sm_active`."""
    is_current = name.upper().startswith(("DCGM_FI_", "DCGM_EXP_")) and not name.startswith("dcgm_fi_prof_")
    return name.upper() if is_current else name


def _loads(row: _Row, counters: dict[str, Counter]) -> bool:
    """Whether the exporter would take the row as it is written."""
    try:
        cells = [cell.strip(" ") for cell in next(csv.reader([row.line]))]
    except csv.Error:
        return False
    return len(cells) == 3 and cells[0] in counters and cells[1] in KINDS
