"""A table as CSV."""

from __future__ import annotations

import csv
import io

from fleetgen.commands.accounts.documents.blocks import Cell, DataTable, Number, printable


def as_csv(table: DataTable) -> str:
    """The header and the rows. The total is left out, so that a column can be summed."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_field, row) for row in (table.columns, *table.rows))
    return text.getvalue()


def _field(cell: Cell) -> str:
    if isinstance(cell, Number):
        return "" if cell.value is None else f"{cell.value:z.{cell.decimals + (2 if cell.percent else 0)}f}"
    text = printable(cell)
    # A spreadsheet would run such a cell as a formula. After an apostrophe it stays text.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
