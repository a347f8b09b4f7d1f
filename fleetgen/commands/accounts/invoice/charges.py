"""Reads the rows of FOCUS files into the table `charges`, checks them, and says which belong to the period.

A bill repeats a few texts in millions of rows. So `charges` has only each row's figures and times, and a key into
`labels`, which has each combination of texts once.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from fleetgen.commands.accounts.documents.blocks import printable
from fleetgen.commands.accounts.folder import Connection, literal, unglobbed
from fleetgen.commands.accounts.invoice.files import COLUMNS, BillFile, open_bill
from fleetgen.commands.accounts.period import Period
from fleetgen.problems import Check, Position, Problem, RefusedError

BAD_VALUE = Check("invoice/value", "A row of an invoice has a cost or a time that cannot be read.")
OTHER_CURRENCY = Check("invoice/currency", "An invoice is in another currency than the accounts.")
GIVEN_TWICE = Check("invoice/twice", "Two invoice files have the same rows, which would be counted twice.")
NO_ROWS = Check("invoice/empty", "The invoice files have no rows.")

MONEY = "DECIMAL(38, 12)"
_TIMES = ("ChargePeriodStart", "ChargePeriodEnd", "BillingPeriodStart", "BillingPeriodEnd")
_FIGURES = ("BilledCost", "EffectiveCost", "ConsumedQuantity", "PricingQuantity")
_LABELS = [column for column in COLUMNS if column not in (*_TIMES, *_FIGURES, "AllocatedResourceId")]
_LABEL_KEY = f"hash(concat({', chr(31), '.join(_LABELS)}))"


def _figure(column: str) -> str:
    """The cell as a number. NaN and infinity are not below the limit."""
    return f"CASE WHEN abs(try_cast({column} AS DOUBLE)) < 1e15 THEN try_cast({column} AS DOUBLE) END"


def _unless_figure(column: str) -> str:
    """A figure that was passed over in silence would move an amount to another cause."""
    return f"WHEN {_figure(column)} IS NULL AND lower({column}) NOT IN ('n/a', 'na', 'nan', '-') THEN '{column}'"


def _time(text: str) -> str | None:
    try:
        moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    except ValueError:
        return None
    if not 2000 <= moment.year < 2200:
        return None
    return str(moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment)


def _read_times(database: Connection) -> None:
    """Python reads the times, since DuckDB's reading of zones depends on its version and on the machine."""
    found = database.execute(f"SELECT DISTINCT unnest([{', '.join(_TIMES)}]) FROM cells").fetchall()
    times = [{"text": text, "moment": _time(text)} for (text,) in found if text]
    database.execute(
        """CREATE TEMP TABLE times AS
        SELECT unnest(from_json(?, '[{"text": "VARCHAR", "moment": "TIMESTAMP"}]'), recursive := true)""",
        [json.dumps(times)],
    )


_CHARGES = f"""
CREATE TEMP TABLE charges AS
SELECT file, row, {_LABEL_KEY} AS label,
    CASE WHEN {_figure("BilledCost")} IS NOT NULL THEN try_cast(BilledCost AS {MONEY}) END AS billed,
    {_figure("EffectiveCost")} AS effective,
    {_figure("if(ConsumedUnit IS NULL, coalesce(PricingQuantity, ConsumedQuantity), ConsumedQuantity)")} AS quantity,
    AllocatedResourceId IS NOT NULL AS split,
    coalesce(a.moment, c.moment) AS used_from, coalesce(b.moment, d.moment) AS used_to,
    c.moment AS bill_from, d.moment AS bill_to,
    BilledCost IS NULL AS blank,
    CASE
        WHEN billed IS NULL AND NOT blank THEN 'BilledCost'
        {" ".join(map(_unless_figure, _FIGURES[1:]))}
        WHEN a.moment IS NULL AND (ChargePeriodStart IS NOT NULL OR c.moment IS NULL) THEN 'ChargePeriodStart'
        WHEN b.moment IS NULL AND (ChargePeriodEnd IS NOT NULL OR d.moment IS NULL) THEN 'ChargePeriodEnd'
        WHEN c.moment IS NULL AND BillingPeriodStart IS NOT NULL THEN 'BillingPeriodStart'
        WHEN d.moment IS NULL AND BillingPeriodEnd IS NOT NULL THEN 'BillingPeriodEnd'
        WHEN used_to < used_from THEN 'order'
        WHEN upper(BillingCurrency) != upper($currency) OR BillingCurrency IS NULL AND billed != 0
            THEN 'BillingCurrency'
    END AS fault
FROM cells
LEFT JOIN times a ON a.text = ChargePeriodStart LEFT JOIN times b ON b.text = ChargePeriodEnd
LEFT JOIN times c ON c.text = BillingPeriodStart LEFT JOIN times d ON d.text = BillingPeriodEnd
"""


def _problem(fault: str, text: str | None, at: Position, currency: str) -> Problem:
    if fault == "order":
        return BAD_VALUE(at, "ChargePeriodEnd is before ChargePeriodStart", "Give the provider's export unchanged.")
    if text is None:
        return BAD_VALUE(at, f"this row has no {fault}", "Fill it in, or remove the row if it is a total or a note.")
    shown = printable(text[:60])
    if fault == "BillingCurrency":
        fix = f"Give an invoice in {currency}, or keep the spec's prices in the invoice's currency. None is converted."
        return OTHER_CURRENCY(at, f"this row is billed in `{shown}`, and the accounts are in {currency}", fix)
    kind, like = ("a number", "-1234.5") if fault in _FIGURES else ("a time", "2026-01-31T00:00:00Z")
    fix = f"Write it like {like}, or give the provider's export without saving it from a spreadsheet."
    return BAD_VALUE(at, f"{fault} is `{shown}`, which is not {kind} as FOCUS writes it", fix)


def _refuse_faults(database: Connection, bills: Sequence[BillFile], currency: str) -> None:
    """Names the first row with each kind of fault, since one mistake is often in every row."""
    first = "SELECT fault, min((file, row)) FROM charges WHERE fault IS NOT NULL GROUP BY fault"
    problems = []
    for fault, (file, row) in database.execute(first).fetchall():
        cell = f"SELECT {fault if fault in COLUMNS else 'NULL'} FROM cells WHERE file = ? AND row = ?"
        [(text,)] = database.execute(cell, [file, row]).fetchall()
        problems.append(_problem(fault, text, bills[file].position(row), currency))
    if problems:
        raise RefusedError(*problems)


_ROW_KEY = "hash(concat_ws(' ', label, billed, epoch(used_from), epoch(used_to), epoch(bill_from)))"


def _refuse_copies(database: Connection, bills: Sequence[BillFile]) -> None:
    """Compares rows and not bytes, so that a file is also found beside its own gzip or Parquet form."""
    copies = f"""
        SELECT min(file), max(file) FROM (SELECT file, sum({_ROW_KEY}) AS content FROM charges GROUP BY file)
        GROUP BY content HAVING count(*) > 1 ORDER BY ALL"""
    for first, second in database.execute(copies).fetchall():
        cause = f"this file has the same rows as {bills[first].path}"
        raise RefusedError(GIVEN_TWICE(Position(str(bills[second].path)), cause, "Give each invoice once."))


# A file that was cut by the day of use has a few late rows of the next billing period, which the next file lacks. They
# count with the rest of their file. Any other row is posted within its own billing period: in its middle for a report
# of whole months, since some providers' months start at a local midnight, and otherwise at the nearest time to its use.
_IN_PERIOD = """
CREATE TEMP TABLE bills AS
SELECT file, bill_from, bill_to, bill_from + (bill_to - bill_from) / 2 AS middle,
    bool_or(used_from >= bill_from AND used_from < bill_to) AS has_use
FROM charges WHERE bill_from < bill_to GROUP BY file, bill_from, bill_to;

CREATE TEMP VIEW posted AS
SELECT charges.*,
    CASE
        WHEN middle IS NULL THEN coalesce(bill_from, used_from)
        WHEN NOT has_use AND ChargeClass IS NULL AND used_from < bill_from AND used_from >= first_use THEN used_from
        WHEN whole_months AND bill_to <= bill_from + INTERVAL 32 DAY THEN middle
        ELSE least(greatest(used_from, bill_from), bill_to - INTERVAL 1 SECOND)
    END AS posted_at,
    posted_at >= period_from AND posted_at < period_to AS counted
FROM charges JOIN labels USING (label) LEFT JOIN bills USING (file, bill_from, bill_to)
LEFT JOIN (SELECT file, min(bill_from) AS first_use FROM bills WHERE has_use GROUP BY file) USING (file)
CROSS JOIN period
"""


def _cautions(database: Connection, bills: Sequence[BillFile]) -> list[str]:
    cautions = []
    [(blank, first)] = database.execute("SELECT count(*), min((file, row)) FROM charges WHERE blank").fetchall()
    if blank:
        at = bills[first[0]].position(first[1])
        cautions.append(f"Rows without a BilledCost count as 0: {blank:,}, the first at {at.file}:{at.line}.")
    if len(bills) > 1:
        [(repeated,)] = database.execute(
            f"""SELECT count(*) FROM (
                SELECT 1 FROM charges WHERE billed != 0 GROUP BY {_ROW_KEY} HAVING min(file) < max(file))"""
        ).fetchall()
        if repeated:
            cautions.append(
                f"Rows that are in more than one file count each time: {repeated:,}. "
                "If one file is an earlier export of the same month, leave it out."
            )
    return cautions


def read_charges(
    database: Connection, paths: Sequence[Path], period: Period, currency: str, scratch: Path
) -> list[str]:
    """Makes `period`, `labels`, `bills` and the view `posted`, or refuses the files. Returns any cautions."""
    bills = [open_bill(path) for path in paths]
    parts = []
    for number, bill in enumerate(bills):
        copy = scratch / f"{number}.parquet"
        bill.copy(database, copy)
        source = f"read_parquet({literal(unglobbed(copy))}, file_row_number = true, hive_partitioning = false)"
        parts.append(f"SELECT {number} AS file, file_row_number AS row, {', '.join(COLUMNS)} FROM {source}")
    database.execute(f"CREATE TEMP VIEW cells AS {' UNION ALL '.join(parts)}")
    if not database.execute("SELECT 1 FROM cells LIMIT 1").fetchall():
        raise RefusedError(NO_ROWS(Position(str(paths[0])), "the file has a header and no rows", "Export it again."))
    _read_times(database)
    database.execute(_CHARGES, {"currency": currency})
    _refuse_faults(database, bills, currency)
    if len(bills) > 1:
        _refuse_copies(database, bills)
    database.execute(
        f"""CREATE TEMP TABLE labels AS
        SELECT DISTINCT ON (label) {_LABEL_KEY} AS label, * FROM (SELECT DISTINCT {", ".join(_LABELS)} FROM cells)"""
    )
    database.execute(
        "CREATE TEMP TABLE period AS SELECT ? AS period_from, ? AS period_to, ? AS whole_months",
        [period.start, period.end, period.is_whole_months],
    )
    database.execute(_IN_PERIOD)
    return _cautions(database, bills)
