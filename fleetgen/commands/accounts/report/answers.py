"""Works out all that a report says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from fleetgen.commands.accounts.folder import AccountsFolder, Connection
from fleetgen.commands.accounts.invoice.reconciler import reconcile
from fleetgen.commands.accounts.invoice.result import Reconciliation
from fleetgen.commands.accounts.period import Period, current_hour
from fleetgen.commands.accounts.report.baselines import HISTORY, Baseline, learn_baselines, propose_thresholds
from fleetgen.commands.accounts.report.chargeback import Statement, find_other_charges, monthly_statements, summed
from fleetgen.commands.accounts.report.coverage import Recording
from fleetgen.commands.accounts.report.reading import SummaryReader, opened
from fleetgen.commands.accounts.report.tokens import ApiPrice, TokenCost, token_costs
from fleetgen.commands.accounts.report.utilization import Utilization, utilization
from fleetgen.commands.accounts.report.waste import Waste, find_waste
from fleetgen.compiler import all_sections
from fleetgen.load import load
from fleetgen.problems import Check, Problem, RefusedError, refuse_errors
from fleetgen.spec.sections.accounts import ACCOUNTS

NO_HOURS = Check(
    "report/no-hours", "Without `--month`, or both `--from` and `--to`, the recorded hours set the period."
)
CURRENCIES = Check("report/currencies", "Costs in different currencies cannot be added, and nothing is converted.")
INCOMPLETE = Check("report/coverage", "Hours that were not recorded are missing from every total.", warning=True)
UNPRICED = Check("report/unpriced", "GPU-hours without a price are missing from every cost.", warning=True)

COMPARABLE = 0.98  # the coverage that both periods need for a change to be stated


@dataclass(frozen=True)
class Report:
    fleet: str
    currency: str
    teams_pay_unheld: bool
    statement: Statement
    months: Sequence[Statement]
    previous: Statement
    previous_currency: str | None  # None where it has several
    coverage_so_far: float | None  # of the finished hours, for a period that is not over
    recorded: Mapping[str, Period]  # for each cluster of the folder, from its first recorded hour to its last
    removed: Sequence[str]  # the clusters that the spec no longer has
    utilization: Utilization
    history: Period  # that the baselines were learnt from
    baselines: Sequence[Baseline]
    thresholds: Mapping[str, Mapping[str, float]]
    waste: Waste
    tokens: Sequence[TokenCost]
    api_price: ApiPrice | None
    reconciliation: Reconciliation | None

    @property
    def period(self) -> Period:
        return self.statement.period

    @property
    def same_currency(self) -> bool:
        return self.previous_currency == self.currency

    def change(self, now: float, before: float) -> float | None:
        """The growth since the period before, unless gaps in either period could explain it."""
        comparable = min(self.statement.coverage, self.previous.coverage) >= COMPARABLE
        return now / before - 1 if comparable and before > 0 else None

    @property
    def warnings(self) -> list[Problem]:
        problems = []
        if self.statement.coverage < 1:
            cause = f"Only {shown_coverage(self.statement.coverage):.1%} of {self.period} was recorded."
            fix = "`fleetgen export` adds the missing hours that a Prometheus still has."
            problems.append(INCOMPLETE(None, cause, fix))
        if unpriced := self.statement.total.unpriced_gpu_hours:
            cause = f"{unpriced:,.1f} GPU-hours of {self.period} had no price."
            fix = "Give each pool a `cost_per_gpu_hour`. It applies from when its rules are installed."
            problems.append(UNPRICED(None, cause, fix))
        return problems


def shown_coverage(share: float) -> float:
    """The share to a tenth of a percent, which is 100% only if nothing is missing."""
    return min(round(share, 3), 0.999) if share < 1 else 1


def make_report(
    spec: Path,
    data: Path,
    start: datetime | None = None,
    end: datetime | None = None,
    invoices: Sequence[Path] = (),
    api_price: ApiPrice | None = None,
) -> Report:
    """The spec gives only the fleet's name, its clusters and who pays for unheld GPUs. All figures are the folder's."""
    fleet, problems = load(spec, all_sections())
    refuse_errors(problems)
    policy, folder = ACCOUNTS.of(fleet), AccountsFolder.open(data, fleet.name)
    in_spec = [cluster.name for cluster in fleet.clusters]
    with opened(folder) as database:
        recording = Recording.of(database, folder, in_spec)
        period = _period(list(recording.spans.values()), start, end, data)
        currency, before = _currency(database, period, policy.currency), period.before()
        latest = max((span.end for span in recording.spans.values()), default=period.end)
        learnt_until = max(period.start, min(period.end, latest))
        history = Period(learnt_until - HISTORY, learnt_until)
        reader = SummaryReader(database, folder)
        usage, earlier, learnt_from = map(reader.usage, (period, before, history))
        find_other_charges(database, reader.node_lives())

        months = monthly_statements(recording, usage, policy.teams_pay_unheld)
        earlier_currencies = _currencies(database, before) or [currency]
        finished = period.within(Period(datetime.min, max(current_hour(), latest if recording.spans else datetime.min)))
        baselines = learn_baselines(learnt_from)
        return Report(
            fleet=fleet.name,
            currency=currency,
            teams_pay_unheld=policy.teams_pay_unheld,
            statement=summed(recording, period, months),
            months=months,
            previous=summed(recording, before, monthly_statements(recording, earlier, policy.teams_pay_unheld)),
            previous_currency=earlier_currencies[0] if len(earlier_currencies) == 1 else None,
            coverage_so_far=recording.during(finished).share if 0 < finished.seconds < period.seconds else None,
            recorded=recording.spans,
            removed=[name for name in recording.spans if name not in in_spec],
            utilization=utilization(usage, recording.lives),
            history=history,
            baselines=baselines,
            thresholds=propose_thresholds(learnt_from, baselines),
            waste=find_waste(usage, baselines),
            tokens=token_costs(usage, api_price),
            api_price=api_price,
            reconciliation=reconcile(database, invoices, months, currency, start, end) if invoices else None,
        )


def _period(spans: Sequence[Period], start: datetime | None, end: datetime | None, data: Path) -> Period:
    if start and end:
        return Period(start, end)
    if not spans:
        raise RefusedError(NO_HOURS(None, f"{data} has no recorded hour.", "Run `fleetgen export` first."))
    whole = Period(min(span.start for span in spans), max(span.end for span in spans))
    if not (period := Period(start or whole.start, end or whole.end)).seconds:
        cause = f"{data} has no hour {'from' if start else 'before'} {start or end:%Y-%m-%d %H:%M}."
        raise RefusedError(NO_HOURS(None, cause, f"Choose a time within {whole}."))
    return period


def _currencies(database: Connection, period: Period) -> list[str]:
    query = "SELECT DISTINCT currency FROM recorded WHERE hour >= ? AND hour < ? AND currency IS NOT NULL ORDER BY 1"
    return [currency for (currency,) in database.execute(query, [period.start, period.end]).fetchall()]


def _currency(database: Connection, period: Period, default: str) -> str:
    found = _currencies(database, period) or [default]
    if len(found) > 1:
        query = "SELECT currency, min(hour), max(hour) + INTERVAL 1 HOUR FROM recorded WHERE currency IN ? GROUP BY 1"
        spans = sorted(database.execute(query, [found]).fetchall())
        listed = "; ".join(f"{code} in {Period(first, end)}" for code, first, end in spans)
        fix = "Report on each currency's time apart, with `--from` and `--to`."
        raise RefusedError(CURRENCIES(None, f"The period has costs in several currencies: {listed}.", fix))
    return found[0]
