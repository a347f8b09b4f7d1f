"""Who pays for what. Each month is rounded on its own, so a longer period is the sum of its months' reports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from fleetgen.commands.accounts.folder import Connection
from fleetgen.commands.accounts.period import Period, month_start
from fleetgen.commands.accounts.report.coverage import RecordedTime, Recording
from fleetgen.commands.accounts.report.money import ZERO, apportion, cents
from fleetgen.commands.accounts.report.reading import Usage, rows

UNHELD = {
    "free": "Free GPUs",
    "unavailable": "Unavailable GPUs",
    "unused_commitments": "Unused commitments",
    "minimum_charges": "Minimum charges of short-lived nodes",
}

_DAYS = """
SELECT date_trunc('month', day)::TIMESTAMP AS month, team, sum(COLUMNS('^(held|free|unavailable)(_cost|_unpriced)?$'))
FROM {teams} GROUP BY ALL
"""
_CHARGES = """
SELECT date_trunc('month', hour)::TIMESTAMP AS month, coalesce(sum(gpu_seconds), 0) AS seconds,
  coalesce(sum(cost), 0) AS cost, coalesce(sum(gpu_seconds) FILTER (cost IS NULL), 0) AS unpriced
FROM {table} WHERE hour >= $start AND hour < $end GROUP BY ALL
"""
# A node is known to have been short-lived only if its cluster was recorded from before it came until after it went.
_MINIMUMS = """
CREATE TABLE minimum_charges AS
WITH nodes AS (
  SELECT cluster, min(first_hour) AS first_hour, max(last_hour) AS last_hour, sum(lived) AS lived, sum(cost) AS cost,
    max(gpus) AS gpus, max(minimum) AS minimum, created
  FROM {lives} GROUP BY cluster, node, provider_id, created
), short AS (
  FROM nodes WHERE lived > 0 AND lived < minimum AND (created IS NULL OR epoch(last_hour) < epoch(created) + minimum)
), watched AS (
  SELECT *, date_trunc('hour', least(created, if(created IS NULL, first_hour - INTERVAL 1 HOUR, first_hour))) AS since
  FROM short
), whole AS (
  SELECT cluster, hour, row_number() OVER (PARTITION BY cluster ORDER BY hour) AS position
  FROM recorded WHERE recorded_seconds >= 3500 AND tier = 'live'
)
SELECT last_hour AS hour, gpus * (minimum - lived) AS gpu_seconds, cost / lived * (minimum - lived) AS cost
FROM watched
JOIN whole AS earlier ON earlier.cluster = watched.cluster AND earlier.hour = since
JOIN whole AS later ON later.cluster = watched.cluster AND later.hour = last_hour + INTERVAL 1 HOUR
WHERE later.position - earlier.position = date_diff('hour', earlier.hour, later.hour)
"""


@dataclass(frozen=True)
class Amount:
    gpu_hours: float = 0
    cost: Decimal = ZERO
    unpriced_gpu_hours: float = 0  # the part of `gpu_hours` that `cost` leaves out

    def __add__(self, other: Amount) -> Amount:
        return Amount(
            self.gpu_hours + other.gpu_hours,
            self.cost + other.cost,
            self.unpriced_gpu_hours + other.unpriced_gpu_hours,
        )

    @property
    def is_unpriced(self) -> bool:
        """Whether none of the hours had a price, so that the cost is unknown, and not zero."""
        return not self.cost and self.unpriced_gpu_hours > self.gpu_hours * 0.999999


def total_of(amounts: Iterable[Amount]) -> Amount:
    return sum(amounts, Amount())


@dataclass(frozen=True)
class Statement:
    """The charges of a month, or of any period."""

    period: Period
    recorded: RecordedTime
    held: Mapping[str, Amount]  # by team
    unheld: Mapping[str, Amount]  # by the keys of UNHELD
    shared: Mapping[str, Decimal]  # by team: its part of the cost of `unheld`

    @property
    def coverage(self) -> float:
        return self.recorded.share

    @property
    def teams(self) -> dict[str, Amount]:
        """What each team held and what it pays, the costliest first."""
        teams = {team: held + Amount(cost=self.shared.get(team, ZERO)) for team, held in self.held.items()}
        return dict(sorted(teams.items(), key=lambda item: (-item[1].cost, -round(item[1].gpu_hours, 6), item[0])))

    @property
    def shared_cost(self) -> Decimal:
        return sum(self.shared.values(), ZERO)

    @property
    def platform(self) -> Amount:
        """The hours that nobody held, and the part of their cost that no team pays."""
        return total_of(self.unheld.values()) + Amount(cost=-self.shared_cost)

    @property
    def total(self) -> Amount:
        return total_of([*self.held.values(), *self.unheld.values()])


def find_other_charges(database: Connection, node_lives: str) -> None:
    """Makes the tables `unused_hours` and `minimum_charges`, which has what nodes were charged beyond their lives."""
    database.execute("CREATE TABLE unused_hours AS SELECT hour, gpu_seconds, cost FROM unused_commitments")
    database.execute(_MINIMUMS.format(lives=node_lives))


def monthly_statements(recording: Recording, usage: Usage, teams_pay_unheld: bool) -> list[Statement]:
    found: dict[tuple[str, object], list[Mapping[str, float]]] = defaultdict(list)
    database, period = usage.database, usage.period
    for row in rows(database, _DAYS.format(teams=usage.teams)):
        found["days", row["month"]].append(row)
    for name, table in (("unused_commitments", "unused_hours"), ("minimum_charges", "minimum_charges")):
        for row in rows(database, _CHARGES.format(table=table), start=period.start, end=period.end):
            found[name, row["month"]].append(row)

    statements = []
    for part in period.months():
        month = month_start(part.start)
        days = found["days", month]
        unheld = {
            state: _amount(*(sum(row[f"{state}{suffix}"] for row in days) for suffix in ("", "_cost", "_unpriced")))
            for state in ("free", "unavailable")
        }
        for name in ("unused_commitments", "minimum_charges"):
            unheld[name] = total_of(_amount(row["seconds"], row["cost"], row["unpriced"]) for row in found[name, month])

        teams = {str(row["team"]): row for row in days if row["held"] > 0}
        weights = {team: row["held_cost"] for team, row in teams.items()}
        costs = apportion(cents(sum(weights.values())), weights)
        held = {t: Amount(row["held"] / 3600, costs[t], row["held_unpriced"] / 3600) for t, row in teams.items()}
        sharing = teams_pay_unheld and any(costs.values())
        shared = apportion(total_of(unheld.values()).cost, weights) if sharing else {}
        statements.append(Statement(part, recording.during(part), held, unheld, shared))
    return statements


def _amount(seconds: float, cost: float, unpriced_seconds: float) -> Amount:
    return Amount(seconds / 3600, cents(cost), unpriced_seconds / 3600)


def summed(recording: Recording, period: Period, months: Sequence[Statement]) -> Statement:
    held: dict[str, Amount] = defaultdict(Amount)
    shared: dict[str, Decimal] = defaultdict(lambda: ZERO)
    for month in months:
        for team, amount in month.held.items():
            held[team] += amount
        for team, cost in month.shared.items():
            shared[team] += cost
    unheld = {name: total_of(month.unheld[name] for month in months) for name in UNHELD}
    return Statement(period, recording.during(period), dict(held), unheld, dict(shared))
