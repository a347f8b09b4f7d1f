"""The finance dashboard, some of whose panels are also on each team's. It reads the tier with the longest retention."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from fleetgen.durations import DAY, HOUR, format_duration
from fleetgen.model import Declaration, Pack
from fleetgen.model.dashboards import Dashboard, Panel, Series
from fleetgen.model.storage import stores
from fleetgen.packs.accounting.gpu_hours import Accounts
from fleetgen.packs.dashboards.common import (
    ANY_IS_BAD,
    COVERED,
    HELD,
    IDLE_COLOUR,
    OVER_QUOTA,
    USE_COLOURS,
    by_use,
    coverage_stat,
    money_note,
)
from fleetgen.promql.text import bracket
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.accounts import ACCOUNTS

_FINANCE_AND_TEAM = ("finance", "team")
_TEAMS, _POOLS = "$cluster, $pool, $team", "$cluster, $pool"
_TERMS = (
    "Busy is the part of the held GPUs that did work, and stranded is the rest, which even a well-fed job has. "
    "Idle is the part of stranded whose pod had done next to nothing for 30 minutes. "
    "Unmeasured GPUs were held while nothing recorded their use, and are billed all the same."
)
_RECLAIM = "Ask the owners of the most idle GPUs to release them, and those of the most stranded to ask for fewer."
_UNUSED = {"GPU-hours": "pool:gpus_commitment_unused:sum", "Cost": "pool:gpu_commitment_unused_cost_per_hour:sum"}
_UNUSED_MEANS = (
    "GPUs that a commitment paid for, and that no node had. They are in no other figure, and the team filter does not "
    "apply."
)
_USE_OR_END = "Move work to the nodes that the commitment covers, or commit to less when it ends."
# The currencies for which Grafana has a unit.
_SYMBOLS = """
    USD GBP EUR JPY RUB UAH BRL DKK ISK NOK SEK CZK CHF PLN ZAR INR KRW IDR PHP VND TRY MYR XPF BGN PYG UYU ILS
"""


def _money(accounts: Accounts) -> str:
    """The unit of a cost. It rounds to thousands, so tables do without it, and the heading names the currency."""
    currency = ACCOUNTS.of(accounts.fleet).currency
    return f"currency{currency}" if currency in _SYMBOLS.split() else "locale"


def _with_idle(expr: Callable[[str], str], uses: tuple[str, ...]) -> dict[str, Series]:
    """A series for each use, and one for idle right after stranded."""
    series = by_use(expr, uses[: uses.index("stranded") + 1]) | {"Idle": Series(expr("idle"), colour=IDLE_COLOUR)}
    return series | by_use(expr, uses)


def _totals(accounts: Accounts) -> Iterator[Panel]:
    stat = partial(Panel, kind="stat", unit="locale", tier=accounts.tier, section="Totals", height=4)
    money = _money(accounts)
    yield from (coverage_stat(accounts, dashboard, "Totals") for dashboard in _FINANCE_AND_TEAM)
    yield stat(
        "Cost",
        _FINANCE_AND_TEAM,
        unit=money,
        queries={
            "Total": accounts.hours("team:gpu_cost_per_hour:sum", _TEAMS),
            **_with_idle(lambda use: accounts.hours(f"team:gpu_{use}_cost_per_hour:sum", _TEAMS), HELD[1:]),
        },
        shows="The cost of the held GPUs in the chosen range, with its stranded, idle and unmeasured parts. " + _TERMS,
        good="Stranded is a small part of the total, and next to nothing is idle.",
        when_bad=_RECLAIM,
        no_data="No priced GPU is known to have been held",
        width=10,
    )
    yield stat(
        "GPU-hours",
        _FINANCE_AND_TEAM,
        queries={
            "Held": accounts.hours("team:gpus_allocated:sum", _TEAMS),
            **_with_idle(lambda use: accounts.hours(f"team:gpus_{use}:sum", _TEAMS), HELD),
            "Without a price": Series(accounts.hours("team:gpus_unpriced:sum", _TEAMS), limits=ANY_IS_BAD),
        },
        shows=f"One GPU held for one hour is one GPU-hour; a part of a GPU counts as that part. {_TERMS}",
        good="Mostly busy, and none without a price.",
        when_bad="Hours without a price are missing from the cost: ask the platform team to set `cost_per_gpu_hour`.",
        width=14,
    )
    yield stat(
        "Held by nobody",
        "finance",
        queries={
            f"{use.capitalize()}: {what}": Series(
                accounts.hours(record.format(use), _POOLS), unit, colour=USE_COLOURS[use]
            )
            for use in ("free", "unavailable")
            for what, record, unit in (
                ("GPU-hours", "pool:gpus_{}:sum", ""),
                ("cost", "pool:gpu_{}_cost_per_hour:sum", money),
            )
        },
        shows="Free GPUs, which no pod asked for, and unavailable GPUs, which no pod could have. "
        "They are in no team's figures here, and the team filter does not apply.",
        good="Just enough GPUs are free that work does not wait.",
        when_bad="If many stay free, shrink the pool or put off the next purchase.",
        width=14,
    )
    yield stat(
        "Energy",
        "finance",
        unit="kwatth",
        queries={"": f"{accounts.hours('pool:gpu_power_watts:sum', _POOLS)} / 1000"},
        shows="The electricity that the GPUs of these pools used, held or not. Servers, cooling and unmeasured GPUs "
        "are not included.",
        good="Energy rises and falls with the busy GPU-hours.",
        when_bad="Idle GPUs draw power too: switch off servers that stay free.",
        width=5,
    )
    yield stat(
        "GPUs without a price",
        "finance",
        queries={"": f"sum{bracket(accounts.latest('pool:gpus_unpriced:sum', _POOLS))}"},
        shows="The GPUs, at the end of the range, that have no price and so are in no cost figure.",
        good="Zero.",
        when_bad="Ask the platform team to set `cost_per_gpu_hour` for their pool.",
        limits=ANY_IS_BAD,
        width=5,
    )
    yield stat(
        "Unused commitments",
        "finance",
        queries={
            what: Series(accounts.hours(record, _POOLS), money if what == "Cost" else "", limits=ANY_IS_BAD)
            for what, record in _UNUSED.items()
        },
        shows=_UNUSED_MEANS,
        good="Zero.",
        when_bad=_USE_OR_END,
        width=24,
        height=4,
    )


def _coverage_column(accounts: Accounts, rows: str, dashboard: str, by_cluster: bool = True) -> dict[str, Series]:
    """Each row's coverage: that of its cluster, or the lowest of the chosen clusters."""
    coverage = bracket(accounts.coverage(of_team=dashboard == "team"))
    join = f"on (cluster) group_left () {coverage}" if by_cluster else f"on () group_left () min{coverage}"
    return {"Coverage": Series(f"0 * {rows}\n+ {join}", "percentunit", limits=COVERED)}


def _usage_columns(accounts: Accounts, by: str, dashboard: str) -> dict[str, str | Series]:
    def hours(quantity: str) -> str:
        return accounts.hours(f"team:{quantity}:sum", _TEAMS, by)

    return {
        "GPU-hours": hours("gpus_allocated"),
        "Cost": hours("gpu_cost_per_hour"),
        **_coverage_column(accounts, hours("gpus_allocated"), dashboard, by_cluster="cluster" in by),
        **{use.capitalize(): hours(f"gpus_{use}") for use in ("busy", "stranded", "idle", "unmeasured")},
        "Without a price": hours("gpus_unpriced"),
        **{f"Cost, {use}": hours(f"gpu_{use}_cost_per_hour") for use in ("stranded", "idle", "unmeasured")},
        "Energy": Series(f"{hours('gpu_power_watts')} / 1000", "kwatth"),
    }


def _tables(accounts: Accounts) -> Iterator[Panel]:
    table = partial(
        Panel,
        kind="table",
        unit="locale",
        good="Busy is most of the GPU-hours.",
        when_bad=_RECLAIM,
        tier=accounts.tier,
        no_data="-",
        rows=1000,
        section="Who and where",
        width=24,
    )
    quota = Series(accounts.quota_used(), "percentunit", limits=OVER_QUOTA)
    yield table(
        "By team",
        "finance",
        queries=_usage_columns(accounts, "team", "finance") | {"Quota used": quota},
        shows=f"Each team's GPU-hours and cost in the chosen range. {_TERMS} Quota used is the mean over the range, "
        "in the whole fleet. Coverage is the lowest of the chosen clusters'.",
        columns={"team": "Team"},
        height=12,
    )
    for dashboard in _FINANCE_AND_TEAM:
        yield table(
            "By pool",
            dashboard,
            queries=_usage_columns(accounts, "cluster, pool", dashboard),
            shows=f"The chosen teams' GPU-hours and cost in each pool, which is a group of similar servers. {_TERMS}",
            columns={"cluster": "Cluster", "pool": "Pool"},
            height=6,
        )
    yield table(
        "Held by nobody, by pool",
        "finance",
        queries={
            f"{use.capitalize()}{what}": accounts.hours(record.format(use), _POOLS, "cluster, pool")
            for what, record in ((" GPU-hours", "pool:gpus_{}:sum"), (": cost", "pool:gpu_{}_cost_per_hour:sum"))
            for use in ("free", "unavailable")
        }
        | _coverage_column(accounts, accounts.hours("pool:gpus_free:sum", _POOLS, "cluster, pool"), "finance"),
        shows="Each pool's free GPUs, which no pod asked for, and unavailable GPUs, which no pod could have.",
        good="The costly pools have few free or unavailable GPU-hours.",
        when_bad="Shrink a pool that stays free, and ask the platform team about one that stays unavailable.",
        columns={"cluster": "Cluster", "pool": "Pool"},
        height=6,
    )
    unused = {what: accounts.hours(record, _POOLS, "cluster, pool") for what, record in _UNUSED.items()}
    yield table(
        "Unused commitments, by pool",
        "finance",
        queries={**unused, **_coverage_column(accounts, unused["GPU-hours"], "finance")},
        shows=_UNUSED_MEANS,
        good="Zero.",
        when_bad=_USE_OR_END,
        columns={"cluster": "Cluster", "pool": "Pool"},
        height=6,
    )


def _trends(accounts: Accounts) -> Iterator[Panel]:
    chart = partial(
        Panel, kind="timeseries", unit="locale", tier=accounts.tier, step=HOUR, section="Trend", whole_retention=True
    )
    for dashboard, level, matchers, uses in (("finance", "pool", _POOLS, USE_COLOURS), ("team", "team", _TEAMS, HELD)):
        yield chart(
            "GPUs over time",
            dashboard,
            queries=by_use(lambda use: accounts.mean(f"{level}:gpus_{use}:sum", matchers), uses),  # noqa: B023
            shows="The mean number of GPUs in each use. The chart goes back as far as figures are kept, "
            f"unless the range has fixed dates. {_TERMS}",
            good="Busy grows at least as fast as the total.",
            when_bad="If stranded grows instead, more GPUs will not get more work done: reclaim before buying.",
            stacked=True,
        )
    yield chart(
        "Cost a day",
        _FINANCE_AND_TEAM,
        unit=_money(accounts),
        queries={
            "Total": f"24 * {accounts.mean('team:gpu_cost_per_hour:sum', _TEAMS)}",
            **_with_idle(lambda use: f"24 * {accounts.mean(f'team:gpu_{use}_cost_per_hour:sum', _TEAMS)}", HELD[1:2]),
        },
        shows="The daily cost of the GPUs that were held, at the prices of the time and as far back as figures are "
        "kept.",
        good="Within the plan, with stranded falling.",
        when_bad="Set the time range to when the cost rose, and see in the table which team's cost it was.",
    )
    for dashboard in _FINANCE_AND_TEAM:
        yield chart(
            "Coverage over time",
            dashboard,
            unit="percentunit",
            queries={"{{cluster}}": accounts.coverage_by_step(of_team=dashboard == "team")},
            shows="The share of each step that was recorded in each cluster. A line breaks where nothing was.",
            good="An unbroken line at 100%.",
            when_bad="A dip at the same time in the charts above is missing data, and not less use.",
            width=24,
            height=5,
        )


def _declarations(fleet: Fleet) -> Iterator[Declaration]:
    accounts = Accounts.of(fleet, "1h")
    kept = (stores(fleet).accounting or stores(fleet).live).retention
    yield Dashboard(
        "finance",
        "GPU finance",
        "What did it cost, and who used it?",
        note=money_note(fleet),
        variables=accounts.variables,
        sections=("Totals", "Who and where", "Trend"),
        audience="Finance",
        time_range=format_duration(min(30 * DAY, kept)),
        refresh="",
        explains=("team",),
    )
    yield from (*_totals(accounts), *_tables(accounts), *_trends(accounts))


PACK = Pack("finance-dashboard", (), from_spec=_declarations)
