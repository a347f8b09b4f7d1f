"""A report as JSON."""

from __future__ import annotations

import json
from dataclasses import asdict, is_dataclass
from decimal import Decimal
from typing import Any

from fleetgen.commands.accounts.report.answers import Report
from fleetgen.commands.accounts.report.baselines import spec_lines
from fleetgen.commands.accounts.report.chargeback import Amount, Statement
from fleetgen.commands.accounts.report.money import ZERO
from fleetgen.commands.accounts.report.prose import utilization_paragraph


def as_json(report: Report) -> str:
    use, waste = report.utilization.hours, report.waste
    states = ("installed", "held", "busy", "stranded", "idle", "unmeasured", "free", "unavailable")
    data = {
        "fleet": report.fleet,
        "currency": report.currency,
        "unheld_paid_by": "teams" if report.teams_pay_unheld else "platform",
        **_statement(report.statement),
        **({} if report.coverage_so_far is None else {"coverage_so_far": report.coverage_so_far}),
        "months": {f"{month.period.start:%Y-%m}": _statement(month) for month in report.months},
        "previous": {
            "currency": report.previous_currency,
            **_statement(report.previous, bool(report.previous_currency)),
        },
        "utilization": {
            "gpu_hours": {state: getattr(use, state) for state in states} if report.statement.coverage else {},
            "summary": utilization_paragraph(report),
        },
        "waste": {"teams": waste.teams, "worst": waste.worst},
        "rightsizing": {"workloads": waste.oversized, "saving": waste.saving},
        "baselines": {b.kind: {k: v for k, v in asdict(b).items() if k != "kind"} for b in report.baselines},
        "proposed_alerts": spec_lines(report.thresholds),
        "inference": report.tokens,
        **({"reconciliation": report.reconciliation.data()} if report.reconciliation else {}),
    }
    return json.dumps(_plain(data), indent=2, allow_nan=False) + "\n"


def _statement(statement: Statement, summable: bool = True) -> dict[str, Any]:
    data: dict[str, Any] = {
        "period": statement.period.data(),
        "coverage": statement.coverage,
        "cluster_coverage": statement.recorded.shares,
        "teams": {},
    }
    if statement.coverage and summable:  # or else the totals are unknown, and zeros would be wrong
        for team, amount in statement.teams.items():
            data["teams"][team] = _plain(amount) | {"shared_cost": statement.shared.get(team, ZERO)}
        data |= {"unheld": statement.unheld, "platform": statement.platform, "total": statement.total}
    return data


def _plain(value: Any) -> Any:
    if isinstance(value, Amount) and value.is_unpriced:
        value = vars(value) | {"cost": None}  # a script would charge a zero without a second look
    elif is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    # The rounding keeps the order in which threads added the rows out of the output.
    return round(float(value), 6) + 0 if isinstance(value, float | Decimal) else value
