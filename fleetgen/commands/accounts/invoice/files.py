"""Copies the columns that a reconciliation needs out of a FOCUS file, which may be CSV, gzip or Parquet.

DuckDB reads a well-formed CSV file by itself. Any other goes through Python's reader first, which is slower, but takes
what spreadsheets save, and knows the line of each row.
"""

from __future__ import annotations

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import duckdb

from fleetgen.commands.accounts.csv_input import delimiter_of
from fleetgen.commands.accounts.folder import Connection, literal, unglobbed
from fleetgen.problems import Check, Position, Problem, RefusedError

UNREADABLE = Check("invoice/unreadable", "An invoice is damaged, or is not CSV, gzip or Parquet.")
NOT_FOCUS = Check("invoice/not-focus", "An invoice is a provider's own export, or lacks a column of FOCUS.")

REQUIRED = ("BilledCost", "BillingCurrency", "ChargeCategory", "ChargePeriodStart", "ChargePeriodEnd")
COLUMNS = (
    *REQUIRED,
    *("BillingPeriodStart", "BillingPeriodEnd", "EffectiveCost", "ChargeClass", "ChargeDescription"),
    *("ResourceId", "ResourceName", "ResourceType", "SubAccountId", "ServiceCategory", "SkuId", "SkuPriceDetails"),
    *("ConsumedQuantity", "ConsumedUnit", "PricingQuantity", "PricingUnit", "PricingCategory", "AllocatedResourceId"),
    *("CommitmentDiscountId", "CommitmentDiscountStatus", "CapacityReservationId", "CapacityReservationStatus"),
    "x_SkuDetails",
)
# A column that only a provider's own export has, and how to get FOCUS from that provider.
_NATIVE = {
    "lineitemunblendedcost|lineitemusagestartdate": (
        "an AWS Cost and Usage Report",
        "In AWS Data Exports, create an export of the FOCUS table, such as FOCUS_1_2_AWS.",
    ),
    "costinbillingcurrency|metercategory": (
        "Azure's own cost export",
        "In Cost Management, create an export of the FocusCost dataset.",
    ),
    "usagestarttime|costatlist": (
        "Google Cloud's own billing export",
        "Turn on the FOCUS export to BigQuery, and save the table gcp_billing_export_focus_<account>.",
    ),
}
_HEADER_LINES = 50  # a title or an export's details may come before the header
_DOWNLOAD_AGAIN = "Download the file again, and give it unchanged."
_LONGEST_CELL = 2**21


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def _places(header: Sequence[str], at: Position) -> dict[str, int]:
    """The index of each needed column that the header has."""
    names = [_plain(name) for name in header]
    places = {column: names.index(_plain(column)) for column in COLUMNS if _plain(column) in names}
    if twice := [column for column in places if names.count(_plain(column)) > 1]:
        raise RefusedError(NOT_FOCUS(at, f"there are two columns named {twice[0]}", "Remove one of them."))
    if missing := [column for column in REQUIRED if column not in places]:
        for pattern, (export, fix) in _NATIVE.items():
            if any(re.fullmatch(pattern, name) for name in names):
                raise RefusedError(NOT_FOCUS(at, f"this is {export}, and not a FOCUS file", fix))
        fix = "Give the provider's FOCUS export, with its header and all its columns."
        raise RefusedError(NOT_FOCUS(at, f"the file lacks FOCUS's mandatory {', '.join(missing)}", fix))
    return places


def _copy(database: Connection, source: str, cells: Mapping[str, str], target: Path) -> None:
    """Writes every needed column as text, with NULL for each way of writing that there is no value."""
    texts = {column: f"{cells.get(column, 'NULL')}::VARCHAR" for column in COLUMNS}
    columns = ", ".join(
        f"CASE WHEN trim({text}) NOT IN ('', 'NULL', 'null', 'Null', 'None') THEN trim({text}) END AS {column}"
        for column, text in texts.items()
    )
    # A row's place in the copy gives its line in the file.
    options = "FORMAT parquet, PRESERVE_ORDER true"
    database.execute(f"COPY (SELECT {columns} FROM {source}) TO {literal(str(target))} ({options})")


@dataclass(frozen=True)
class ParquetBill:
    path: Path

    def copy(self, database: Connection, target: Path) -> None:
        source = f"read_parquet({literal(unglobbed(self.path))}, hive_partitioning = false)"
        try:
            header = [row[0] for row in database.execute(f"DESCRIBE FROM {source}").fetchall()]
            places = _places(header, Position(str(self.path)))
            _copy(database, source, {column: f"#{index + 1}" for column, index in places.items()}, target)
        except duckdb.Error as error:
            cause = f"the Parquet file is damaged or cut short: {str(error).splitlines()[0]}"
            raise RefusedError(UNREADABLE(Position(str(self.path)), cause, _DOWNLOAD_AGAIN)) from None

    def position(self, row: int) -> Position:
        """Parquet has no lines, so a row's number stands for its line."""
        return Position(str(self.path), row + 1)


@dataclass(frozen=True)
class CsvBill:
    path: Path
    gzipped: bool

    def copy(self, database: Connection, target: Path) -> None:
        if self.gzipped:
            # DuckDB takes the end of a gzip file that was cut short for the end of its rows.
            with self._bytes() as stream:
                while stream.read(2**20):
                    pass
        delimiter, line, header = self._header()
        places = _places(header, Position(str(self.path), line))
        # DuckDB would keep the quotes of a cell that has spaces before it.
        if line == 1 and not any(name.startswith(" ") for name in header):
            try:
                source = _read_csv(self.path, len(header), delimiter, self.gzipped)
                return _copy(database, source, {column: f"c{index}" for column, index in places.items()}, target)
            except duckdb.Error:
                pass
        tidy = target.with_suffix(".csv")
        with tidy.open("w", encoding="utf-8", newline="") as stream:
            writer = csv.writer(stream, quoting=csv.QUOTE_ALL)
            writer.writerow(places)
            writer.writerows([cells[index] for index in places.values()] for _, cells in self._rows())
        cells = {column: f"c{index}" for index, column in enumerate(places)}
        _copy(database, _read_csv(tidy, len(places), ",", gzipped=False), cells, target)
        return tidy.unlink()

    def position(self, row: int) -> Position:
        """Where a row starts, counting the rows that have anything in them from 0."""
        line, _ = next(islice(self._rows(), row, None), (1, None))
        return Position(str(self.path), line)

    def _problem(self, line: int, cause: str, fix: str = _DOWNLOAD_AGAIN) -> Problem:
        return UNREADABLE(Position(str(self.path), line), cause, fix)

    @contextmanager
    def _bytes(self) -> Iterator[gzip.GzipFile | io.BufferedReader]:
        try:
            with gzip.GzipFile(self.path) if self.gzipped else self.path.open("rb") as stream:
                yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise RefusedError(self._problem(1, "the gzip file is damaged or cut short")) from None

    def _lines(self) -> Iterator[str]:
        with self._bytes() as stream:
            encoding = json.detect_encoding(stream.read(4))
            stream.seek(0)
            with io.TextIOWrapper(stream, encoding, errors="surrogateescape") as text:
                try:
                    for number, line in enumerate(text, 1):
                        if not line.isascii() and re.search("[\udc80-\udcff]", line):
                            cause = "the file is not UTF-8 text, gzip or Parquet"
                            raise RefusedError(self._problem(number, cause, "Save it as CSV in UTF-8."))
                        yield line
                except UnicodeError:
                    raise RefusedError(self._problem(1, f"the file's {encoding} text is damaged")) from None

    def _header(self) -> tuple[str, int, list[str]]:
        """The delimiter, the header's line, and its names with the spaces around them."""
        lines = list(islice(self._lines(), _HEADER_LINES))
        if not any(line.strip() for line in lines):
            raise RefusedError(self._problem(1, "the file is empty"))
        known = re.compile("|".join((*map(_plain, REQUIRED), *_NATIVE)))
        index = max(range(len(lines)), key=lambda index: len(known.findall(_plain(lines[index]))))
        delimiter = delimiter_of(lines[index : index + 1])
        return delimiter, index + 1, lines[index].split(delimiter)

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        delimiter, header_line, header = self._header()
        width = max(index for index, name in enumerate(header, 1) if _plain(name))
        csv.field_size_limit(_LONGEST_CELL)
        lines = islice(self._lines(), header_line, None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        line = header_line + 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells) and not (len(cells) == 1 and cells[0].startswith("```")):
                    if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                        cause = f"this row has {len(cells)} cells, and the header has {width}"
                        raise RefusedError(self._problem(line, cause))
                    yield line, cells
                line = header_line + reader.line_num + 1
        except csv.Error as error:
            raise RefusedError(self._problem(line, f"this row is cut short, or is not CSV: {error}")) from None


def _read_csv(path: Path, width: int, delimiter: str, gzipped: bool) -> str:
    """A file's rows that have anything in them, in the columns c0, c1 and so on."""
    names = [f"c{index}" for index in range(width)]
    filled = ", ".join(f"nullif(trim({name}), '')" for name in names)
    return f"""read_csv(
        {literal(unglobbed(path))}, auto_detect = false, header = true, delim = {literal(delimiter)},
        quote = '"', escape = '"', columns = {dict.fromkeys(names, "VARCHAR")},
        compression = '{"gzip" if gzipped else "none"}', hive_partitioning = false
    ) WHERE coalesce({filled}) IS NOT NULL"""


BillFile = CsvBill | ParquetBill


def open_bill(path: Path) -> BillFile:
    """Tells the kind of file by its content, since downloads are often renamed or unpacked."""
    if path.exists() and not path.is_file():
        raise RefusedError(UNREADABLE(None, f"{path} is not a plain file", "Give each file with its own --invoice."))
    try:
        with path.open("rb") as stream:
            start = stream.read(4)
    except OSError as error:
        cause = f"cannot read {path}: {error.strerror}"
        raise RefusedError(UNREADABLE(None, cause, "Give the path of a FOCUS file.")) from None
    if start == b"PK\x03\x04":
        fix = "Unpack it, or give the provider's export as CSV, gzip or Parquet."
        raise RefusedError(UNREADABLE(Position(str(path)), "this is a zip archive or a workbook", fix))
    return ParquetBill(path) if start == b"PAR1" else CsvBill(path, gzipped=start.startswith(b"\x1f\x8b"))
