"""The finance dashboard, some of whose panels are also on each team's. It reads the tier with the longest retention."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fleetgen.durations import HOUR
from fleetgen.model import Declaration, Pack
from fleetgen.model.dashboards import Dashboard, Panel, Series
from fleetgen.packs.accounting.gpu_hours import Accounts
from fleetgen.packs.dashboards.common import ANY_IS_BAD, HELD, OVER_QUOTA, USE_COLOURS, by_use
from fleetgen.spec.fleet import Fleet

_FINANCE_AND_TEAM = ("finance", "team")
_TEAMS, _POOLS = "$cluster, $pool, $team", "$cluster, $pool"
_TERMS = (
    "Busy is the part of the held GPUs that did work, and stranded is the part that sat idle. "
    "Unmeasured GPUs were held while nothing recorded their use, and are billed all the same."
)
_MONEY = "Money is in the currency of the spec's prices."


def _totals(accounts: Accounts) -> Iterator[Panel]:
    stat = partial(Panel, kind="stat", unit="locale", tier=accounts.tier, section="Totals", height=4)
    yield stat(
        "Cost",
        _FINANCE_AND_TEAM,
        queries={
            "Total": accounts.hours("team:gpu_cost_per_hour:sum", _TEAMS),
            **by_use(lambda use: accounts.hours(f"team:gpu_{use}_cost_per_hour:sum", _TEAMS), HELD[1:]),
        },
        shows="The cost of the held GPUs in the chosen range, with its stranded and unmeasured parts. "
        f"{_TERMS} {_MONEY}",
        good="Stranded is a small part of the total.",
        when_bad="Ask the owners of the most stranded GPUs to release what they do not use.",
        no_data="No priced GPU is known to have been held",
        width=10,
    )
    yield stat(
        "GPU-hours",
        _FINANCE_AND_TEAM,
        queries={
            "Held": accounts.hours("team:gpus_allocated:sum", _TEAMS),
            **by_use(lambda use: accounts.hours(f"team:gpus_{use}:sum", _TEAMS), HELD),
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
            f"{use.capitalize()}: {what}": Series(accounts.hours(record.format(use), _POOLS), colour=USE_COLOURS[use])
            for use in ("free", "unavailable")
            for what, record in (("GPU-hours", "pool:gpus_{}:sum"), ("cost", "pool:gpu_{}_cost_per_hour:sum"))
        },
        shows="Free GPUs, which no pod asked for, and unavailable GPUs, which no pod could have. "
        f"No team pays for them, and the team filter does not apply. {_MONEY}",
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
        queries={"": f"sum(last_over_time({accounts.stored_name('pool:gpus_unpriced:sum')}{{{_POOLS}}}[15m]))"},
        shows="The GPUs, at the end of the range, that have no price and so are in no cost figure.",
        good="Zero.",
        when_bad="Ask the platform team to set `cost_per_gpu_hour` for their pool.",
        limits=ANY_IS_BAD,
        width=5,
    )


def _usage_columns(accounts: Accounts, by: str) -> dict[str, str | Series]:
    def hours(quantity: str) -> str:
        return accounts.hours(f"team:{quantity}:sum", _TEAMS, by)

    return {
        "GPU-hours": hours("gpus_allocated"),
        **{use.capitalize(): hours(f"gpus_{use}") for use in HELD},
        "Without a price": hours("gpus_unpriced"),
        "Cost": hours("gpu_cost_per_hour"),
        **{f"Cost, {use}": hours(f"gpu_{use}_cost_per_hour") for use in HELD[1:]},
        "Energy": Series(f"{hours('gpu_power_watts')} / 1000", "kwatth"),
    }


def _tables(accounts: Accounts) -> Iterator[Panel]:
    table = partial(
        Panel,
        kind="table",
        unit="locale",
        good="Busy is most of the GPU-hours.",
        when_bad="Ask the owners of the most stranded GPUs to release what they do not use.",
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
        queries=_usage_columns(accounts, "team") | {"Quota used": quota},
        shows=f"Each team's GPU-hours and cost in the chosen range. {_TERMS} Quota used is the mean over the range, "
        f"in the whole fleet. {_MONEY}",
        columns={"team": "Team"},
        height=12,
    )
    yield table(
        "By pool",
        _FINANCE_AND_TEAM,
        queries=_usage_columns(accounts, "cluster, pool"),
        shows="The chosen teams' GPU-hours and cost in each pool, which is a group of similar servers. "
        f"{_TERMS} {_MONEY}",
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
        },
        shows=f"Each pool's free GPUs, which no pod asked for, and unavailable GPUs, which no pod could have. {_MONEY}",
        good="The costly pools have few free or unavailable GPU-hours.",
        when_bad="Shrink a pool that stays free, and ask the platform team about one that stays unavailable.",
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
        queries={
            "Total": f"24 * {accounts.mean('team:gpu_cost_per_hour:sum', _TEAMS)}",
            **by_use(lambda use: f"24 * {accounts.mean(f'team:gpu_{use}_cost_per_hour:sum', _TEAMS)}", ["stranded"]),
        },
        shows="The daily cost of the GPUs that were held, at the prices of the time and as far back as figures are "
        f"kept. {_MONEY}",
        good="Within the plan, with stranded falling.",
        when_bad="Set the time range to when the cost rose, and see in the table which team's cost it was.",
    )


def _declarations(fleet: Fleet) -> Iterator[Declaration]:
    accounts = Accounts.of(fleet, "1h")
    yield Dashboard(
        "finance",
        "GPU finance",
        "What did it cost, and who used it?",
        variables=accounts.variables,
        sections=("Totals", "Who and where", "Trend"),
        audience="Finance",
        time_range="30d",
        refresh="",
        explains=("team",),
    )
    yield from (*_totals(accounts), *_tables(accounts), *_trends(accounts))


PACK = Pack("finance-dashboard", (), from_spec=_declarations)
