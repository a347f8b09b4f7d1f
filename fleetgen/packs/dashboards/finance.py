"""The finance dashboard, some of whose panels are also on each team's. It reads the tier with the longest retention."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from fleetgen.durations import DAY, HOUR, format_duration
from fleetgen.model import Declaration, Pack
from fleetgen.model.dashboards import ALL_ROWS, MONEY, Dashboard, Panel, Series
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
    has_prices,
    money_note,
)
from fleetgen.packs.dashboards.periods import BEFORE_MEANS, CHANGE_MEANS, against_before, period_before
from fleetgen.promql.text import bracket, combined
from fleetgen.spec.fleet import Fleet

_FINANCE_AND_TEAM = ("finance", "team")
_TEAMS, _POOLS = "$cluster, $pool, $team", "$cluster, $pool"
_TERMS = (
    "Busy is the part of the held GPUs that did work, and stranded is the rest, which even a well-fed job has. "
    "Idle is the part of stranded whose pod had done next to nothing for 30 minutes. "
    "Unmeasured GPUs were held while nothing recorded their use, and are billed all the same."
)
_RECLAIM = "Ask the owners of the most idle GPUs to release them, and those of the most stranded to ask for fewer."
_UNUSED = {"GPU-hours": "pool:gpus_commitment_unused:sum", "Cost": "pool:gpu_commitment_unused_cost_per_hour:sum"}
_NOTHING_HELD = "No GPU is known to have been held"
# The parts of the whole bill, each with the record of its hourly cost.
_BILL = {
    "Held by teams": "pool:gpu_cost_per_hour:sum",
    "Free": "pool:gpu_free_cost_per_hour:sum",
    "Unavailable": "pool:gpu_unavailable_cost_per_hour:sum",
    "Unused commitments": _UNUSED["Cost"],
}
_BARS = 10


def _with_idle(expr: Callable[[str], str], uses: tuple[str, ...]) -> dict[str, Series]:
    """A series for each use, and one for idle right after stranded."""
    series = by_use(expr, uses[: uses.index("stranded") + 1]) | {"Idle": Series(expr("idle"), colour=IDLE_COLOUR)}
    return series | by_use(expr, uses)


def _bill(accounts: Accounts) -> Iterator[Panel]:
    stat = partial(Panel, dashboard="finance", kind="stat", unit=MONEY, tier=accounts.tier, height=3)
    parts = {name: accounts.hours(record, _POOLS) for name, record in _BILL.items()}
    yield stat(
        "The whole bill",
        queries=against_before(accounts, combined("sum", "", list(parts.values()))),
        shows="What the priced GPUs of the chosen pools cost in the chosen range, held or not, with the commitments "
        f"that no node used. {BEFORE_MEANS} {CHANGE_MEANS}",
        good="Within the plan.",
        when_bad="See below which part of the bill it is, and which team's.",
        no_data="No cost was recorded",
        width=16,
    )
    yield coverage_stat(accounts, "finance", width=8)
    yield stat(
        "The parts of the bill",
        queries=parts,
        shows="Teams pay for what they hold. Free GPUs are those that no pod asked for, and unavailable ones those "
        "that no pod could have. Unused commitments are GPUs that were paid for, and that no node had.",
        good="Teams hold most of it.",
        when_bad="Shrink a pool that stays free, and ask the platform team about one that stays unavailable.",
        no_data="No cost was recorded",
        width=16,
    )
    yield stat(
        "GPUs without a price",
        unit="locale",
        queries={"": f"sum{bracket(accounts.latest('pool:gpus_unpriced:sum', _POOLS))}"},
        shows="The GPUs, at the end of the range, that have no price and so are in no cost figure.",
        good="Zero.",
        when_bad="Ask the platform team to set `cost_per_gpu_hour` for their pool.",
        limits=ANY_IS_BAD,
        width=8,
    )


def _teams(accounts: Accounts) -> Iterator[Panel]:
    def by_team(quantity: str) -> str:
        return accounts.hours(f"team:{quantity}:sum", _TEAMS, "team")

    panel = partial(Panel, dashboard="finance", tier=accounts.tier, good="Within each team's plan.", when_bad=_RECLAIM)
    cost, hours = by_team("gpu_cost_per_hour"), by_team("gpus_allocated")
    what, unit, query = ("Cost", MONEY, cost) if has_prices(accounts.fleet) else ("GPU-hours", "locale", hours)
    yield panel(
        f"{what} by team, the top {_BARS}",
        kind="bars",
        unit=unit,
        queries={"{{team}}": query},
        shows=f"The {what.lower()} of what each team held in the chosen range.",
        no_data=_NOTHING_HELD,
        rows=_BARS,
        width=9,
        height=9,
    )
    yield panel(
        "Teams, against the period before",
        kind="table",
        unit=unit,
        queries={
            what: query,
            "Period before": period_before(accounts, query),
            "Idle cost": Series(by_team("gpu_idle_cost_per_hour"), MONEY),
            "GPU-hours": Series(hours, "locale"),  # without prices, this is the first column
        },
        shows="What each team held in the chosen range. Idle is the part whose pod had done next to nothing for 30 "
        f"minutes. {BEFORE_MEANS}",
        columns={"team": "Team"},
        no_data=_NOTHING_HELD,
        rows=ALL_ROWS,
        width=15,
        height=9,
    )


def _totals(accounts: Accounts) -> Iterator[Panel]:
    stat = partial(Panel, kind="stat", unit="locale", tier=accounts.tier, section="Totals", height=4)
    yield stat(
        "Cost of what was held",
        _FINANCE_AND_TEAM,
        unit=MONEY,
        queries={
            "Held": accounts.hours("team:gpu_cost_per_hour:sum", _TEAMS),
            **_with_idle(lambda use: accounts.hours(f"team:gpu_{use}_cost_per_hour:sum", _TEAMS), HELD[1:]),
        },
        shows="The cost of the held GPUs in the chosen range, with its stranded, idle and unmeasured parts. " + _TERMS,
        good="Stranded is a small part of what was held, and next to nothing is idle.",
        when_bad=_RECLAIM,
        no_data="No cost was recorded",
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
        "Energy",
        _FINANCE_AND_TEAM,
        unit="kwatth",
        queries={"": f"{accounts.hours('team:gpu_power_watts:sum', _TEAMS)} / 1000"},
        shows="The electricity that the held GPUs used. Servers, cooling and unmeasured GPUs are not included.",
        good="Energy rises and falls with the busy GPU-hours.",
        when_bad=_RECLAIM,
    )
    yield stat(
        "Energy, held or not",
        "finance",
        unit="kwatth",
        queries={"": f"{accounts.hours('pool:gpu_power_watts:sum', _POOLS)} / 1000"},
        shows="The electricity that all the GPUs of these pools used. Servers, cooling and unmeasured GPUs are not "
        "included.",
        good="Little more than that of the held GPUs.",
        when_bad="Free GPUs draw power too: switch off servers that stay free.",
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
        "Cost": Series(hours("gpu_cost_per_hour"), MONEY),
        **_coverage_column(accounts, hours("gpus_allocated"), dashboard, by_cluster="cluster" in by),
        **{use.capitalize(): hours(f"gpus_{use}") for use in ("busy", "stranded", "idle", "unmeasured")},
        "Without a price": hours("gpus_unpriced"),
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
        no_data=_NOTHING_HELD,
        rows=ALL_ROWS,
        section="Who and where",
        width=24,
    )
    yield table(
        "By team",
        "finance",
        queries=_usage_columns(accounts, "team", "finance"),
        shows=f"Each team's GPU-hours and cost in the chosen range. {_TERMS} Coverage is the lowest of the "
        "chosen clusters'.",
        columns={"team": "Team"},
    )
    yield table(
        "Cost by team and use",
        "finance",
        unit=MONEY,
        queries={
            name: accounts.hours(f"team:gpu_{infix}cost_per_hour:sum", _TEAMS, "team")
            for name, infix in (
                ("Held", ""),
                ("Stranded", "stranded_"),
                ("Idle", "idle_"),
                ("Unmeasured", "unmeasured_"),
            )
        },
        shows=f"The cost of what each team held, with its stranded, idle and unmeasured parts. {_TERMS}",
        columns={"team": "Team"},
        width=16,
    )
    yield table(
        "Quotas",
        "finance",
        unit="percentunit",
        queries={"Quota used": Series(accounts.quota_used(), limits=OVER_QUOTA)},
        shows="The GPU-hours that each team held in the chosen range, as a share of those that its quota allows.",
        good="At most 100%.",
        when_bad="Follow the runbook of GPUTeamOverQuota.",
        columns={"team": "Team"},
        no_data="No team with a quota is known to have held a GPU",
        width=8,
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
            f"{use.capitalize()}{what}": Series(accounts.hours(record.format(use), _POOLS, "cluster, pool"), unit)
            for what, record, unit in (
                (" GPU-hours", "pool:gpus_{}:sum", ""),
                (": cost", "pool:gpu_{}_cost_per_hour:sum", MONEY),
            )
            for use in ("free", "unavailable")
        }
        | _coverage_column(accounts, accounts.hours("pool:gpus_free:sum", _POOLS, "cluster, pool"), "finance"),
        shows="Each pool's free GPUs, which no pod asked for, and unavailable GPUs, which no pod could have.",
        good="The costly pools have few free or unavailable GPU-hours.",
        when_bad="Shrink a pool that stays free, and ask the platform team about one that stays unavailable.",
        no_data="No GPU is known",
        columns={"cluster": "Cluster", "pool": "Pool"},
        height=6,
    )
    unused = {what: accounts.hours(record, _POOLS, "cluster, pool") for what, record in _UNUSED.items()}
    yield table(
        "Unused commitments, by pool",
        "finance",
        queries={
            **unused,
            "Cost": Series(unused["Cost"], MONEY),
            **_coverage_column(accounts, unused["GPU-hours"], "finance"),
        },
        shows="GPUs that a commitment paid for, and that no node had. They are in no team's figures.",
        good="Zero.",
        when_bad="Move work to the nodes that the commitment covers, or commit to less when it ends.",
        no_data="No commitment is known",
        columns={"cluster": "Cluster", "pool": "Pool"},
        height=6,
    )


def _trends(accounts: Accounts) -> Iterator[Panel]:
    chart = partial(Panel, kind="timeseries", unit="locale", tier=accounts.tier, step=HOUR, section="Trend")
    for dashboard, level, matchers, uses in (("finance", "pool", _POOLS, USE_COLOURS), ("team", "team", _TEAMS, HELD)):
        yield chart(
            "GPUs over time",
            dashboard,
            queries=by_use(lambda use: accounts.mean(f"{level}:gpus_{use}:sum", matchers), uses),  # noqa: B023
            shows=f"The mean number of GPUs in each use. {_TERMS}",
            good="Busy grows at least as fast as the total.",
            when_bad="If stranded grows instead, more GPUs will not get more work done: reclaim before buying.",
            stacked=True,
        )
    yield chart(
        "Cost a day",
        _FINANCE_AND_TEAM,
        unit=MONEY,
        decimals=0,
        queries={
            "Held": f"24 * {accounts.mean('team:gpu_cost_per_hour:sum', _TEAMS)}",
            **_with_idle(lambda use: f"24 * {accounts.mean(f'team:gpu_{use}_cost_per_hour:sum', _TEAMS)}", HELD[1:2]),
        },
        shows="The daily cost of the GPUs that were held, at the prices of the time.",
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
        open_sections=(),
        audience="Finance",
        # The store must hold the period before too.
        time_range=format_duration(min(30 * DAY, kept // 2 // DAY * DAY or kept // 2)),
        refresh="",
        explains=("team",),
    )
    yield from (*_bill(accounts), *_teams(accounts), *_totals(accounts), *_tables(accounts), *_trends(accounts))


PACK = Pack("finance-dashboard", (), from_spec=_declarations)
