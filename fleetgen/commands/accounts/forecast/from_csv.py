"""Daily series from a CSV file that has a column of days, and a column for each series."""

from __future__ import annotations

import re
import statistics
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from fleetgen.commands.accounts.csv_input import (
    NOT_A_NUMBER,
    CsvRow,
    RowTime,
    Sheet,
    is_blank,
    is_number,
    is_time,
    read_numbers,
    read_sheet,
    read_times,
    refuse_first,
)
from fleetgen.commands.accounts.documents.blocks import counted
from fleetgen.commands.accounts.forecast.history import LEAST_COVERAGE, DailyHistory, DailySeries
from fleetgen.problems import Check, Problem, RefusedError

NOT_SERIES = Check("csv/layout", "The file is not one row of names, and then one row for each day.")
LEFT_OUT = Check("csv/left-out", "A row, column or cell of the file has no figure for a day.", warning=True)

_EXAMPLE = "Start the file with a row like `day,training,inference`, and then rows like `2026-01-31,120,48.5`."
_LARGEST = 1e30  # the method takes fourth powers, which must fit a float


def read_series(path: Path, negatives: bool = False) -> DailyHistory:
    """Reads the file. A day with several times stands as their mean."""
    sheet = read_sheet(path)
    day_column = _day_column(sheet)
    header, rows, warnings = _header_and_rows(sheet, day_column)
    times = read_times(sheet, rows, day_column)
    columns = _series_columns(sheet, header, rows, day_column, warnings)
    numbers, doubts = read_numbers(sheet, rows, columns)
    cells = [(row, column) for row in rows for column in columns]
    if wrong := {text for text, value in numbers.items() if abs(value) > _LARGEST or (value < 0 and not negatives)}:
        fix = "Correct it, or leave the cell empty if the figure is not known."
        places = [(row, column) for row, column in cells if row[column] in wrong][:10]
        refuse_first([NOT_A_NUMBER(sheet.at(r, c), f"`{r[c]}` is negative or too large", fix) for r, c in places])
    if blank := [(row, column) for row, column in cells if row[column] not in numbers]:
        cause = f"{counted(len(blank), 'cell')} without a figure, from this one on, will count as missing"
        warnings.append(LEFT_OUT(sheet.at(*blank[0]), cause, "Write 0 where the figure was zero."))

    days = _rows_by_day(sheet, rows, times, day_column, columns, numbers)
    usual = statistics.median_low(map(len, days.values()))
    series = {}
    for column in columns:
        known = {day: [numbers[row[column]] for row in group if row[column] in numbers] for day, group in days.items()}
        if means := {day: sum(got) / len(got) for day, got in known.items() if len(got) >= LEAST_COVERAGE * usual}:
            series[header[column]] = DailySeries(means)
        else:
            cause = f"`{header[column]}` is left out, since it has no day with {LEAST_COVERAGE:.0%} of its figures"
            warnings.append(LEFT_OUT(sheet.at(header, column), cause, "Fill in its cells, or remove it."))
    if not series:
        raise RefusedError(NOT_SERIES(sheet.at(header), "no column has a figure for a day", _EXAMPLE), *warnings)
    assumptions = ["A day that the file lacks, or leaves empty, is missing and not zero."]
    if len(days) < len(set(times)):
        assumptions.append(
            f"A day's figure is the mean of its rows. A day with under {LEAST_COVERAGE:.0%} of the usual "
            f"{counted(usual, 'row')} is missing."
        )
    return DailyHistory(path.name, series, isinstance(times[0].day, date), tuple(assumptions), (*warnings, *doubts))


def _day_column(sheet: Sheet) -> int:
    """The first column, unless it has no dates and another has a different date in most rows."""
    sample = sheet.rows[-40:]
    for column in range(max(len(row.cells) for row in sample)):
        texts = [row[column] for row in sample if not is_number(row[column]) and is_time(row[column])]
        if len(set(texts) if column else texts) * 2 >= len(sample):
            return column
    return 0


def _header_and_rows(sheet: Sheet, day_column: int) -> tuple[CsvRow, list[CsvRow], list[Problem]]:
    """The row of names and the rows of figures, without any titles above them or totals below."""
    start = next((index for index, row in enumerate(sheet.rows) if len(row.cells) > 1 and is_time(row[day_column])), -1)
    if start < 0:
        row = sheet.rows[min(1, len(sheet.rows) - 1)]
        raise RefusedError(NOT_SERIES(sheet.at(row), "no row has a day, and a figure beside it", _EXAMPLE))
    above, rows = sheet.rows[:start], list(sheet.rows[start:])
    if not above or len(above[-1].cells) < 2:
        raise RefusedError(NOT_SERIES(sheet.at(rows[0]), "no row above this one names the columns", _EXAMPLE))
    header = above[-1]
    if len(above) > 1 and above[-2].line == header.line - 1 and _could_be_names(above[-2], header):
        cause = f"both this row and line {above[-2].line} could be the names of the columns"
        fix = f"Keep one row of names. If this is a row of figures, write its day like 2026-01-31. {_EXAMPLE}"
        raise RefusedError(NOT_SERIES(sheet.at(header), cause, fix))
    warnings = []
    if re.fullmatch(r"(grand )?(totals?|sum|average|mean):?", rows[-1][day_column], re.IGNORECASE):
        warnings.append(LEFT_OUT(sheet.at(rows.pop(), day_column), "this row is no day, and is left out", "Remove it."))
    fix = "Name every column, and put a number that has a comma in quotes."
    width = max(len(header.cells), day_column + 1)
    too_long = [row for row in rows if len(row.cells) > width]
    refuse_first([NOT_SERIES(sheet.at(row, width), "this cell is beyond the last name", fix) for row in too_long])
    return header, rows, warnings


def _could_be_names(row: CsvRow, below: CsvRow) -> bool:
    """Whether a row is too full to be a title, as the names are above a row of units or of unreadable days."""
    return sum(map(bool, row.cells)) >= max(2, sum(map(bool, below.cells)))


def _series_columns(
    sheet: Sheet, header: CsvRow, rows: Sequence[CsvRow], day_column: int, warnings: list[Problem]
) -> list[int]:
    columns: dict[str, int] = {}
    for column, name in enumerate(header.cells):
        if column == day_column or (not name and all(is_blank(row[column]) for row in rows)):
            continue
        at = sheet.at(header, column)
        if not any(is_number(row[column]) for row in rows):
            cause = f"the column `{name}` has no numbers, and is left out"
            warnings.append(LEFT_OUT(at, cause, "Write its figures as plain numbers, or remove it."))
        elif not name or name in columns:
            cause = f"two columns are named `{name}`" if name else "this column has no name"
            raise RefusedError(NOT_SERIES(at, cause, "Give each column a name of its own."))
        else:
            columns[name] = column
    return list(columns.values())


def _rows_by_day(
    sheet: Sheet,
    rows: Sequence[CsvRow],
    times: Sequence[RowTime],
    day_column: int,
    columns: Sequence[int],
    numbers: dict[str, float],
) -> dict[int, list[CsvRow]]:
    """The rows of each day, in the order of the days. A row that repeats another counts once."""
    seen: dict[RowTime, CsvRow] = {}
    days: dict[int, list[CsvRow]] = {}
    for row, time in zip(rows, times, strict=True):
        earlier = seen.setdefault(time, row)
        if earlier is row:
            days.setdefault(time.day.toordinal() if isinstance(time.day, date) else time.day, []).append(row)
        elif any(numbers.get(row[column]) != numbers.get(earlier[column]) for column in columns):
            cause = f"`{row[day_column]}` is also on line {earlier.line}, with other figures"
            fix = "Keep one row for each day, and give each series a column of its own."
            raise RefusedError(NOT_SERIES(sheet.at(row, day_column), cause, fix))
    return dict(sorted(days.items()))
