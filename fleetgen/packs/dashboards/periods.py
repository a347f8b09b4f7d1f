"""Compares a total over the time range with that of the period before, which is as long."""

from __future__ import annotations

from fleetgen.model.dashboards import GOOD, WARNING, Limit, Series
from fleetgen.packs.accounting.gpu_hours import Accounts
from fleetgen.promql.text import bracket

_SHOWN, _COMPARED = 0.9, 0.99  # the least coverage of a period that is shown, and of two whose change is
BEFORE_MEANS = (
    f"The period before is as long as the chosen range, and is left out unless {_SHOWN:.0%} of it was recorded in "
    "every chosen cluster."
)
CHANGE_MEANS = f"The change needs {_COMPARED:.0%} of both periods."


def _before(expr: str) -> str:
    """The query as it was at the start of the time range. The subquery has a single step."""
    return f"last_over_time({bracket(expr)}[1s:1s] offset $__range)"


def _coverage(accounts: Accounts, of_team: bool) -> str:
    return f"min{bracket(accounts.coverage(of_team))}"


def period_before(accounts: Accounts, total: str, of_team: bool = False, coverage: float = _SHOWN) -> str:
    return _before(f"{bracket(total)}\nand on () {_coverage(accounts, of_team)} >= {coverage}")


def against_before(accounts: Accounts, total: str, of_team: bool = False) -> dict[str, Series]:
    """A stat's figures: the total in each period, the change, and how much of the period before was recorded."""
    coverage, earlier = _coverage(accounts, of_team), period_before(accounts, total, of_team, _COMPARED)
    change = f"{bracket(total)}\n/ ({earlier} > 0) - 1\nand on () {coverage} >= {_COMPARED}"
    # It is marked only while the period before is shown, and is too low.
    limits = (Limit(_SHOWN, WARNING), Limit(_COMPARED, GOOD))
    return {
        "This period": Series(total),
        "Period before": Series(period_before(accounts, total, of_team)),
        "Change": Series(change, "percentunit", decimals=1),
        "Coverage before": Series(f"{_before(coverage)}\nand on () {bracket(total)}", "percentunit", limits=limits),
    }
