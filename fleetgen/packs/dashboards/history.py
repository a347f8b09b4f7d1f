"""The history dashboard, which reads the 5m tier for times before the live data. A fleet without tiers has none."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fleetgen.durations import DAY, HOUR, format_duration
from fleetgen.model import Declaration, Pack
from fleetgen.model.dashboards import MONEY, Dashboard, Panel, Series
from fleetgen.model.rollups import ROLLUP_STEP, rollup_name
from fleetgen.packs.accounting.gpu_hours import Accounts
from fleetgen.packs.dashboards.common import BUSY_MEANS, CARD_COLUMNS, XIDS, by_use, coverage_stat, money_note
from fleetgen.promql.text import bracket, first_of
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.retention import RETENTION

_FAULTS, _INTERVAL = "gpu:hardware_faults:sum", "cluster:rule_interval_seconds:max"
_panel = partial(Panel, dashboard="history", tier="5m", step=HOUR)


def _peak(quantity: str) -> str:
    peaks = rollup_name(f"cluster:gpus_{quantity}:sum", "max", "5m")
    return f"max by (cluster) (max_over_time({peaks}{{$cluster}}[$__interval]))"


def _declarations(fleet: Fleet) -> Iterator[Declaration]:
    accounts = Accounts(fleet, "5m")

    def of_teams(quantity: str) -> str:
        return accounts.hours(f"team:{quantity}:sum", "$cluster, $pool, $team")

    def by_namespace(quantity: str) -> str:
        return accounts.hours(f"namespace:{quantity}:sum", "$cluster, $pool, $team", "cluster, team, namespace")

    def faults(record: str, by: str, time_range: str, matchers: str = "$cluster") -> str:
        """Counts faults from their rollup. A fault is in one live sample, which the five-minute mean scales down.

        It is scaled back by the interval of its own time or, from before that was recorded, by the present one.
        """
        means = accounts.of_each_series(record, matchers, "5m")
        then = f"max by (cluster) (last_over_time({accounts.stored_name(_INTERVAL)}{{$cluster}}[15m]))"
        scaled = first_of([f"{bracket(means)}\n/ on (cluster) group_left () {then}", f"{bracket(means)} / $interval_s"])
        return f"round(sum by ({by}) (sum_over_time({bracket(scaled)}[{time_range}:5m])) * {ROLLUP_STEP})"

    yield Dashboard(
        "history",
        "GPU history",
        "What happened before the live data begins?",
        note=money_note(fleet),
        variables=accounts.variables,
        time_range=format_duration(min(30 * DAY, RETENTION.of(fleet).kept["5m"])),
        sections=("Namespaces", "Faults"),
        open_sections=(),
        refresh="",
    )
    yield Panel(
        "What the teams held",
        "history",
        "stat",
        "locale",
        {
            "GPU-hours": of_teams("gpus_allocated"),
            "Busy": of_teams("gpus_busy"),
            "Idle": of_teams("gpus_idle"),
            "Cost": Series(of_teams("gpu_cost_per_hour"), MONEY),
        },
        shows=f"The chosen teams' GPU-hours in the chosen range, the busy and idle ones, and their cost. {BUSY_MEANS}",
        good="Busy is most of the GPU-hours.",
        when_bad="The row Namespaces says whose they were.",
        no_data="No use was recorded",
        tier="5m",
        width=16,
        height=3,
    )
    yield coverage_stat(accounts, "history", width=8)
    cards = ", ".join(CARD_COLUMNS)
    yield _panel(
        "Where the GPUs were",
        kind="timeseries",
        unit="short",
        queries=by_use(lambda use: accounts.mean(f"pool:gpus_{use}:sum", "$cluster, $pool")),
        shows=f"The chosen pools' GPUs in each use, as a mean over each step. {BUSY_MEANS}",
        good="Mostly busy.",
        when_bad="Set the time range to the bad days, and see which namespaces stranded GPUs then.",
        stacked=True,
        height=7,
    )
    yield _panel(
        "Peak demand",
        kind="timeseries",
        unit="short",
        queries={
            f"{{{{cluster}}}}: {word}": _peak(quantity)
            for quantity, word in (("installed", "installed"), ("allocated", "held"), ("pending", "waited for"))
        },
        shows="The most GPUs that were installed, held and waited for in each cluster, within each step.",
        good="Held reaches installed only now and then, and few GPUs are waited for.",
        when_bad="If the queue is long while the held GPUs are busy, the cluster needs more GPUs.",
        height=7,
    )
    yield _panel(
        "By namespace",
        kind="table",
        unit="locale",
        queries={
            "GPU-hours": by_namespace("gpus_allocated"),
            **{use.capitalize(): by_namespace(f"gpus_{use}") for use in ("busy", "stranded", "idle", "unmeasured")},
            "Cost": Series(by_namespace("gpu_cost_per_hour"), MONEY),
            "Energy": Series(f"{by_namespace('gpu_power_watts')} / 1000", "kwatth"),
        },
        shows="The 500 largest namespaces in the chosen range, each under the team that owned it at the time.",
        good="Busy is most of the GPU-hours.",
        when_bad="Ask the teams with the most idle GPU-hours to release what they do not use.",
        columns={"cluster": "Cluster", "team": "Team", "namespace": "Namespace"},
        no_data="No GPU is known to have been held",
        section="Namespaces",
        rows=500,
        width=24,
        height=10,
    )
    yield _panel(
        "Hardware faults",
        kind="timeseries",
        unit="short",
        queries={"{{cluster}}": faults("cluster:gpu_hardware_faults:sum", "cluster", "$__interval")},
        shows="Hardware XIDs and uncorrectable memory errors in each step, in the chosen clusters.",
        good="Rare, and not rising.",
        when_bad="If the faults come from a few cards, replace those. If they come from many, suspect the driver.",
        decimals=0,
        width=24,
        height=5,
    )
    yield _panel(
        "Cards with the most faults",
        kind="table",
        unit="short",
        queries={
            "Faults": faults(_FAULTS, cards, "$__range"),
            "Hardware XIDs": Series(faults(_FAULTS, cards, "$__range", '$cluster, fault="xid"'), needs=XIDS),
            "Uncorrectable errors": faults(_FAULTS, cards, "$__range", '$cluster, fault="memory"'),
        },
        shows="Each card's hardware faults in the chosen range. One uncorrectable error often logs an XID as well.",
        good="Empty, or no card has more than one fault.",
        when_bad="Replace a card whose faults came back after a reset.",
        columns=CARD_COLUMNS,
        no_data="No card is known to have had a fault",
        section="Faults",
        width=24,
    )


PACK = Pack("history-dashboard", (), from_spec=_declarations)
