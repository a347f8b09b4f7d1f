"""A report's charges as one table, for finance to import."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal

from fleetgen.commands.accounts.documents import Cell, DataTable, Number
from fleetgen.commands.accounts.report.answers import Report
from fleetgen.commands.accounts.report.chargeback import Amount, Statement
from fleetgen.commands.accounts.report.money import ZERO

_COLUMNS = (
    *("month", "team", "item", "gpu_hours", "unpriced_gpu_hours", "own_cost", "shared_cost", "cost"),
    *("currency", "coverage", "from", "to"),
)


def charges_table(report: Report) -> DataTable:
    """A row for each month's teams, and for each kind of unheld GPU. `cost` sums to the report's total."""
    rows: list[list[Cell]] = [
        [f"{month.period.start:%Y-%m}", *row, report.currency, Number(month.coverage, 6), *month.period.data().values()]
        for month in report.months
        for row in _rows(month)
    ]
    if not report.reconciliation:
        return DataTable(_COLUMNS, rows)
    # These figures have a column of their own, so that `cost` still sums to the total.
    whole: list[Cell] = [report.currency, Number(report.statement.coverage, 6), *report.period.data().values()]
    steps: list[list[Cell]] = [
        ["", "", item, *[""] * 5, *whole, Number(cost, 2)] for item, cost in report.reconciliation.steps.items()
    ]
    return DataTable((*_COLUMNS, "reconciliation"), [*([*row, ""] for row in rows), *steps])


def _rows(month: Statement) -> Iterator[list[Cell]]:
    if not month.coverage:
        yield ["", "not_recorded", *[Number(None)] * 5]
        return
    for team in month.teams:
        yield [team, "held", *_figures(month.held[team], month.shared.get(team, ZERO))]
    for item, amount in month.unheld.items():
        if amount.gpu_hours or amount.cost or item == "free":
            yield ["", item, *_figures(amount, -amount.cost if month.shared else ZERO)]


def _figures(own: Amount, shared: Decimal) -> list[Cell]:
    costs = (None, None, None) if own.is_unpriced else (own.cost, shared, own.cost + shared)
    return [Number(own.gpu_hours, 4), Number(own.unpriced_gpu_hours, 4), *(Number(cost, 2) for cost in costs)]
