"""The steps of a reconciliation, and the rounding that makes its figures add up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from fleetgen.commands.accounts.folder import Connection
from fleetgen.commands.accounts.invoice.causes import CAUSES
from fleetgen.commands.accounts.invoice.charges import read_charges
from fleetgen.commands.accounts.invoice.evidence import describe_labels
from fleetgen.commands.accounts.invoice.matching import match_nodes
from fleetgen.commands.accounts.invoice.result import DifferenceItem, Reconciliation
from fleetgen.commands.accounts.invoice.running import compare_running_time
from fleetgen.commands.accounts.invoice.sorting import sort_rows
from fleetgen.commands.accounts.period import Period, month_start
from fleetgen.commands.accounts.report.chargeback import Statement, total_of
from fleetgen.commands.accounts.report.money import ZERO, cents
from fleetgen.commands.accounts.tables import HELD_STATES, UNHELD_STATES
from fleetgen.problems import Check, RefusedError

TOO_LARGE = Check("invoice/too-large", "A reconciliation has a limited amount of memory.")

_CENT = Decimal("0.01")
_NOISE = Decimal("0.001")  # of a cent: what a sum of floats may be off by
# The causes that may be rounded the other way. Those that a reader can add up from the invoice come last.
_GIVE_WAY = (
    *("price", "boot_time", "gap_in_monitoring", "not_a_gpu", "prepaid_in_another_period", "unused_commitment"),
    *("node_never_monitored", "unexplained", "credits_and_tax"),
)
_LISTED_ITEMS = 10
_EARLIEST, _LATEST = datetime(1000, 1, 1), datetime(9000, 1, 1)

# `entries` has every part of the difference. It starts with what is recorded and not in the ledger, and with what is
# in the ledger and in no node's hours.
_LEDGER = f"""
CREATE TEMP MACRO is_shared(hour) AS date_trunc('month', hour) IN (FROM shared_months);

CREATE TEMP TABLE costs AS
WITH parts AS (
    SELECT hour, state AS reason, concat_ws('/', cluster, coalesce(node, pool)) AS item, cost FROM gpu_seconds
    UNION ALL SELECT hour, 'shared unused', concat_ws('/', cluster, pool), cost FROM unused_commitments
    UNION ALL SELECT hour, 'shared minimum', '', cost FROM minimum_charges
)
SELECT reason, item, reason IN {HELD_STATES} OR is_shared(hour) AS in_ledger, fsum(cost) AS cost
FROM parts, period WHERE hour >= period_from AND hour < period_to AND cost != 0 GROUP BY ALL;

CREATE TEMP TABLE entries (reason VARCHAR, item VARCHAR, amount DOUBLE);
INSERT INTO entries SELECT reason, item, cost FROM costs WHERE NOT in_ledger AND reason IN {UNHELD_STATES};
INSERT INTO entries SELECT reason, item, -cost FROM costs WHERE in_ledger AND reason LIKE 'shared %';
"""


def reconcile(
    database: Connection,
    files: Sequence[Path],
    months: Sequence[Statement],
    currency: str,
    start: datetime | None,
    end: datetime | None,
) -> Reconciliation:
    """Reconciles the files with the statements that were made from the report's database.

    `start` and `end` are those that the user gave. Without them, every row of the files counts.
    """
    period = Period(start or _EARLIEST, end or _LATEST)
    # A cursor has temporary tables of its own, which go when it closes.
    with TemporaryDirectory(prefix="fleetgen-invoice-") as scratch, database.cursor() as work:
        try:
            cautions = read_charges(work, files, period, currency, Path(scratch))
            shared = [month_start(month.period.start) for month in months if month.shared]
            work.execute("CREATE TEMP TABLE shared_months AS SELECT unnest(?::TIMESTAMP[])", [shared])
            work.execute(_LEDGER)
            describe_labels(work)
            match_nodes(work)
            sort_rows(work)
            compare_running_time(work)
            return _result(work, months, currency, cautions)
        except duckdb.OutOfMemoryException:
            fix = "Give one month at a time, with `--month`, or only the rows of the accounts that have GPUs."
            raise RefusedError(TOO_LARGE(None, "The invoices do not fit in the report's memory.", fix)) from None


def _result(
    database: Connection, months: Sequence[Statement], currency: str, cautions: Sequence[str]
) -> Reconciliation:
    sides = "SELECT counted, (count(*), coalesce(sum(billed), 0)) FROM posted GROUP BY counted"
    totals = {True: (0, ZERO), False: (0, ZERO)} | dict(database.execute(sides).fetchall())
    (rows, billed), (rows_left_out, cost_left_out) = totals[True], totals[False]
    # Each cause is worked out by itself, so this is only the error of floating point. It is shown if it ever matters.
    database.execute(
        """INSERT INTO entries SELECT 'remainder', '', ?
            - (SELECT coalesce(fsum(cost), 0) FROM costs WHERE in_ledger) - coalesce(fsum(amount), 0) FROM entries""",
        [float(billed)],
    )
    database.execute("CREATE TEMP TABLE items AS SELECT reason, item, fsum(amount) AS amount FROM entries GROUP BY ALL")
    sums = dict(database.execute("SELECT reason, fsum(amount) FROM items GROUP BY reason").fetchall())
    exact = {cause.key: Decimal(f"{sum(sums.get(reason, 0) for reason in cause.reasons):.6f}") for cause in CAUSES}
    # These two are the report's own figures, which are rounded month by month.
    ledger = total_of(amount for month in months for amount in month.teams.values()).cost
    unheld = total_of(month.unheld[state] for month in months if not month.shared for state in UNHELD_STATES).cost
    invoice = _cents(billed)
    return Reconciliation(
        currency,
        invoice,
        ledger,
        _rounded_to_total(exact | {"nobody_held_it": unheld}, invoice - ledger),
        {cause.key: _largest(database, cause.reasons) for cause in CAUSES},
        rows,
        rows_left_out,
        _cents(cost_left_out),
        [*cautions, *_doubts(database, rows)],
    )


def _cents(amount: Decimal) -> Decimal:
    return amount.quantize(_CENT, ROUND_HALF_UP) + 0  # adding 0 drops the sign of -0.00


def _rounded_to_total(exact: Mapping[str, Decimal], total: Decimal) -> dict[str, Decimal]:
    """Rounds each amount up or down so that they add up. A cent that is left from the ledger's rounding is `price`."""
    rounded = {key: _cents(amount) for key, amount in exact.items()}
    for key in _GIVE_WAY:
        step = _CENT.copy_sign(short := total - sum(rounded.values()))
        if short and (exact[key] - rounded[key]) / step > _NOISE:
            rounded[key] += step
    rounded["price"] += total - sum(rounded.values())
    return rounded


def _largest(database: Connection, reasons: Mapping[str, str]) -> list[DifferenceItem]:
    found = database.execute(
        f"""SELECT item, reason, amount FROM items WHERE reason IN ? AND abs(amount) >= 0.005
        ORDER BY round(abs(amount), 6) DESC, item, reason LIMIT {_LISTED_ITEMS}""",
        [list(reasons)],
    ).fetchall()
    return [DifferenceItem(item, reasons[reason], cents(amount)) for item, reason, amount in found]


def _doubts(database: Connection, rows: int) -> list[str]:
    """What the reader should know before trusting the causes."""
    [(doubted, named, described, unknown, unmatched, without_id, above, below, lost)] = database.execute(
        f"""SELECT
            EXISTS (FROM doubted_files),
            EXISTS (FROM kinds WHERE named IS NOT NULL),
            EXISTS (FROM kinds WHERE description IS NOT NULL),
            EXISTS (FROM items WHERE reason = 'unknown machine'),
            nodes.*, unexplained.*, (SELECT amount FROM items WHERE reason = 'remainder')
        FROM (
            SELECT count(DISTINCT identity), count(DISTINCT identity) FILTER (provider_id IS NULL)
            FROM lives SEMI JOIN recorded_spans USING (machine) ANTI JOIN matches USING (machine)
        ) nodes, (
            SELECT coalesce(sum(amount) FILTER (amount > 0), 0), coalesce(-sum(amount) FILTER (amount < 0), 0)
            FROM items WHERE reason IN {tuple(CAUSES[-1].reasons)}
        ) unexplained"""
    ).fetchall()
    doubts = {
        "No row of the invoice files belongs to this period.": not rows,
        "No row has a ResourceId or a ResourceName, so none can be matched to a node.": not named,
        "No row has a ChargeDescription, so a GPU machine that matches no node may count as not a GPU.": not described,
        "EffectiveCost was ignored in a file where it mostly differs from BilledCost without any commitment.": doubted,
        f"Nodes that are on no invoice: {unmatched:,}. A provider's file may be missing, or they may be your own.": (
            unmatched
        ),
        f"Nodes without a provider id, which may be the machines that seem never monitored: {without_id:,}.": (
            without_id and unknown
        ),
        f"The unexplained amount is the net of {above:,.2f} and -{below:,.2f}.": min(above, below) >= 0.005,
        f"Through a fault in fleetgen, no cause accounts for {lost:,.2f}. It is unexplained.": abs(lost) > 0.005,
    }
    return [text for text, applies in doubts.items() if applies]
