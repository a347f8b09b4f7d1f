"""Reads CSV files as people and spreadsheets save them: their text, rows, numbers and dates.

A form that has two readings, such as 01/02/2024 or 1.234, is settled by the file's other cells, or reported.
"""

from __future__ import annotations

import csv
import io
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache
from pathlib import Path

from fleetgen.problems import Check, Position, Problem, RefusedError

UNREADABLE = Check("csv/unreadable", "The file cannot be read as CSV text.")
NOT_A_NUMBER = Check("csv/number", "A cell is not a number, or could be either of two numbers.")
NOT_A_DAY = Check("csv/day", "A cell is not a day, or could be either of two days.")
POINT_ASSUMED = Check(
    "csv/decimal-point", "Nothing in the file shows its decimal mark, so it is taken to be a point.", warning=True
)

# A comma comes last, since the files that use another delimiter may have commas in all their numbers.
_DELIMITERS = "\t;|,"
_MOST_PROBLEMS = 10


@dataclass(frozen=True)
class CsvRow:
    line: int
    cells: tuple[str, ...]  # without the spaces around each, and without the empty ones at the end
    source_line: str

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    """The rows of a file that have anything in them."""

    file: str
    delimiter: str
    rows: tuple[CsvRow, ...]

    def at(self, row: CsvRow, column: int = 0) -> Position:
        """Where a cell starts in the file."""
        unquoted = re.sub('"[^"]*"', lambda match: "_" * len(match[0]), row.source_line)
        start = sum(len(cell) + 1 for cell in unquoted.split(self.delimiter)[:column])
        return Position(self.file, row.line, min(start, len(row.source_line)) + 1, row.source_line)


def decode(data: bytes, file: str) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        lines = re.split(rb"\r\n?|\n", data[: error.start])
        at = Position(file, len(lines), len(lines[-1]) + 1)
        raise RefusedError(UNREADABLE(at, "the file is not UTF-8 text", "Save it as CSV in UTF-8.")) from None


def delimiter_of(lines: Sequence[str]) -> str:
    """The delimiter that splits the most of these lines, or the one that a first line such as `sep=;` names."""
    if lines and (named := re.fullmatch(r"sep=(.)\s*", lines[0])):
        return named[1]
    unquoted = [re.sub('"[^"]*"', "", line) for line in lines]
    return max(_DELIMITERS, key=lambda delimiter: sum(delimiter in line for line in unquoted))


def read_sheet(path: Path) -> Sheet:
    file = str(path)
    try:
        text = decode(path.read_bytes(), file)
    except OSError as error:
        cause = f"cannot read {file}: {error.strerror}"
        raise RefusedError(UNREADABLE(None, cause, "Give the path of a CSV file.")) from None
    lines = list(io.StringIO(text, newline=None))
    delimiter = delimiter_of(lines[:200])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith("```"):
                rows.append(CsvRow(line, tuple(cells), lines[line - 1].rstrip("\n")))
            line = reader.line_num + 1
    except csv.Error as error:
        fix = "Close the quotes in this row, or save the file as CSV again."
        raise RefusedError(UNREADABLE(Position(file, line), f"this is not CSV: {error}", fix)) from None
    if not rows:
        raise RefusedError(UNREADABLE(Position(file), "the file is empty", "Export it again."))
    return Sheet(file, delimiter, tuple(rows))


def refuse_first(problems: Sequence[Problem]) -> None:
    """Raises with the first few problems, if there are any. One mistake in a file is often in every row."""
    if problems:
        raise RefusedError(*problems[:_MOST_PROBLEMS])


def is_blank(text: str) -> bool:
    """Whether a cell says that it has no value. A dash does not, since accountants write it for zero."""
    return text.casefold() in {"", "na", "n/a", "#n/a", "nan", "null", "none"}


def _number_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping} '\u2019][0-9]{{3}})+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?")


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def number(text: str, mark: str) -> float | None:
    """The cell's number if `mark` is the decimal mark, or None. A currency's sign or a percent sign is left out."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip("$€£¥% ")
    if not _NUMBERS[mark].fullmatch(text):
        return None
    value = float(re.sub(f"[^-+0-9eE{mark}]", "", text).replace(",", "."))
    return value if math.isfinite(value) else None


def is_number(text: str) -> bool:
    return any(number(text, mark) is not None for mark in _NUMBERS)


def read_numbers(
    sheet: Sheet, rows: Sequence[CsvRow], columns: Sequence[int]
) -> tuple[dict[str, float], list[Problem]]:
    """The number that each text in these cells stands for, and any warning. Blank cells are left out."""
    places: dict[str, tuple[CsvRow, int]] = {}
    for row in rows:
        for column in columns:
            places.setdefault(row[column], (row, column))
    texts = [text for text in places if not is_blank(text)]
    readings = {mark: {text: number(text, mark) for text in texts} for mark in _NUMBERS}
    unread = {mark: [text for text in texts if readings[mark][text] is None] for mark in _NUMBERS}
    mark = min(_NUMBERS, key=lambda mark: len(unread[mark]))
    fix = f"Write it like 1234{mark}5, or leave the cell empty if the figure is not known."
    refuse_first([NOT_A_NUMBER(sheet.at(*places[text]), f"`{text}` is not a number", fix) for text in unread[mark]])
    warnings = []
    if not any(unread.values()) and (text := next((t for t in texts if readings["."][t] != readings[","][t]), "")):
        at, point, comma = sheet.at(*places[text]), readings["."][text], readings[","][text]
        fix = "Save the numbers without thousands separators, and with more or fewer than three decimals."
        if sheet.delimiter != ",":
            raise RefusedError(NOT_A_NUMBER(at, f"`{text}` could be {point:g} or {comma:g}", fix))
        cause = f"`{text}` is read as {point:g} and not as {comma:g}, since commas separate the file's cells"
        warnings.append(POINT_ASSUMED(at, cause, f"If that is right, do nothing. {fix}"))
    return {text: value for text, value in readings[mark].items() if value is not None}, warnings


@dataclass(frozen=True)
class RowTime:
    """The time that a row is for. A week or a month stands as its first day."""

    day: date | int  # a number where the file counts its days
    time: str = ""  # the time of day as it was written; its zone does not move the day


_TIME = re.compile(r"(?:T|,? +)([0-9]{1,2}:[0-9]{2}[0-9:.]*(?: ?[AaPp][Mm])?(?: ?(?:Z|UTC|[-+][0-9:]{2,5}))?)$")
# Each run of punctuation and spaces in a date is one space by the time that these are tried.
_DATE_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
    *("%Y %m", "%m %Y", "%b %Y", "%B %Y"),
)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_UNIX_EPOCH = datetime(1970, 1, 1)
_COUNTED = "count"


def _numeric_times(text: str) -> dict[str, RowTime]:
    value = float(text)
    if 20_000 <= value < 80_000:
        form, moment = "serial", _SPREADSHEET_EPOCH + timedelta(days=value)
    elif 1e9 <= value < 4e9 or 1e12 <= value < 4e12:
        form, moment = "unix", _UNIX_EPOCH + timedelta(seconds=value if value < 1e12 else value / 1000)
    else:
        return {_COUNTED: RowTime(int(value))} if value.is_integer() and abs(value) < 20_000 else {}
    return {form: RowTime(moment.date(), moment.time().isoformat())}


@lru_cache(maxsize=4096)
def _dates(text: str) -> dict[str, date]:
    try:
        return {"%Y %m %d": date.fromisoformat(text)}  # also 20260131 and 2026-W05
    except ValueError:
        words = re.sub(r"[-/., ]+", " ", text).strip()
    found = {}
    for form in _DATE_FORMATS:
        try:
            found[form.replace("%B", "%b")] = datetime.strptime(words, form).date()
        except ValueError:
            continue
    return found


def _times(text: str) -> dict[str, RowTime]:
    """Each reading of a cell as a time, by the form that gives it."""
    text = unicodedata.normalize("NFKC", text)
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text) and not re.fullmatch("[0-9]{8}", text):
        return _numeric_times(text)
    time = _TIME.search(text)
    days = _dates(text[: time.start()] if time else text)
    return {form: RowTime(day, time[1] if time else "") for form, day in days.items() if 1900 < day.year < 3000}


def is_time(text: str) -> bool:
    return bool(_times(text))


def read_times(sheet: Sheet, rows: Iterable[CsvRow], column: int) -> list[RowTime]:
    """The time of each row. All must be written in one form, and only one reading may fit them all."""
    readings = [(row, _times(row[column])) for row in rows]
    counts = Counter(form for _, times in readings for form in times).most_common()
    forms = [form for form, count in counts if count == counts[0][1]] or [""]
    fix = "Write every day like 2026-01-31."
    refuse_first(
        [
            NOT_A_DAY(sheet.at(row, column), _why_not_a_day(row[column], bool(times)), fix)
            for row, times in readings
            if forms[0] not in times
        ]
    )
    for row, times in readings:
        if len(days := sorted({str(times[form].day) for form in forms if form in times})) > 1:
            raise RefusedError(NOT_A_DAY(sheet.at(row, column), f"`{row[column]}` could be {' or '.join(days)}", fix))
    return [times[forms[0]] for _, times in readings]


def _why_not_a_day(text: str, is_a_day: bool) -> str:
    if not text:
        return "this row has no day"
    return f"`{text}` is not written like the other days" if is_a_day else f"`{text}` is not a day"
