"""The platform team's dashboard: the ledger, supply and demand, and hardware faults."""

from __future__ import annotations

from functools import partial

from fleetgen.model import Pack
from fleetgen.model.dashboards import CLUSTER, GOOD, INFO, NODE, POOL, WARNING, Dashboard, Panel, Series
from fleetgen.packs.dashboards.common import BUSY_MEANS, CARD_COLUMNS, POD_COLUMNS, SEVERITIES, alert_table, by_use

_NODES = "$cluster, $pool, $node"
_ON_THESE_NODES = f"and on (cluster, node) node:gpus_installed:sum{{{_NODES}}}"
_FREE = f"node:gpus_free:sum{{{_NODES}}}"
_WHOLLY_FREE = f"{_FREE} >= node:gpus_installed:sum{{{_NODES}}} - 0.001"
_OF_CARDS = '$faults, $cluster, $node, UUID!=""'
_OR_ZERO = "or 0 * group(gpu:reporting:info{$cluster, $node})"  # 0, and not "No data", while cards report

_panel = partial(Panel, dashboard="platform")


def _faults(kind: str) -> str:
    return f'sum by (UUID) (sum_over_time(gpu:hardware_faults:sum{{$cluster, $node, fault="{kind}"}}[$__range]))'


def _ledger_table(title: str, columns: dict[str, str], height: int = 6) -> Panel:
    def total(quantity: str) -> str:
        return f"sum by ({', '.join(columns)}) (node:gpus_{quantity}:sum{{{_NODES}}})"

    uses = {name: series.expr for name, series in by_use(total).items()}
    return _panel(
        title,
        kind="table",
        unit="short",
        queries={
            "Stranded": uses.pop("Stranded"),
            **uses,
            "Installed": total("installed"),
            "Reporting": total("reporting"),
        },
        shows="The GPUs in each use now, for the 100 rows with the most stranded. The first five figures add up to "
        f"Installed. {BUSY_MEANS}",
        good="Little is stranded or unavailable, and every installed card reports.",
        when_bad="Click a name to narrow the dashboard to it, and see who strands its GPUs below.",
        columns=columns,
        section="The ledger",
        width=24,
        height=height,
    )


_CAPACITY = (
    _panel(
        "Free GPUs, and how scattered they are",
        kind="timeseries",
        unit="short",
        queries={
            "On wholly free nodes": Series(f"sum({_WHOLLY_FREE}) or 0 * sum({_FREE})", colour=GOOD),
            "Scattered": Series(f"sum({_FREE} unless {_WHOLLY_FREE}) or 0 * sum({_FREE})", colour=WARNING),
        },
        shows="Free GPUs. The scattered ones are on partly used nodes, and no job that needs a whole node "
        "can have them.",
        good="Few free GPUs are scattered, or no large job waits.",
        when_bad="Pack small jobs together with the scheduler's `MostAllocated` scoring, or give them a "
        "pool of their own.",
        stacked=True,
        section="Supply and demand",
    ),
    _panel(
        "The queue",
        kind="timeseries",
        unit="short",
        queries={
            "All": "sum(cluster:gpus_pending:sum{$cluster})",
            "{{state}}": 'sum by (state) (pod:gpus_requested:sum{$cluster, state!="placed"})',
        },
        shows="GPUs that pods in the chosen clusters wait for, by reason. A waiting pod has no pool or node yet.",
        good="Short, and empty now and then.",
        when_bad="If too few GPUs are free, reclaim stranded ones before buying more. If the free ones are scattered, "
        "pack jobs tighter.",
        section="Supply and demand",
    ),
    _panel(
        "Teams that strand the most",
        kind="table",
        unit="short",
        queries={
            "Stranded": "sum by (team) (team:gpus_stranded:sum{$cluster, $pool})",
            "Held": "sum by (team) (team:gpus_allocated:sum{$cluster, $pool})",
            "Unmeasured": "sum by (team) (team:gpus_unmeasured:sum{$cluster, $pool})",
            "Waiting for": "sum by (team) (team:gpus_pending:sum{$cluster})",
        },
        shows="GPUs that each team holds in the chosen pools and does not use, now.",
        good="Stranded is a small part of Held.",
        when_bad="Send the team a link to its dashboard, above all if it also waits for more GPUs.",
        columns={"team": "Team"},
        no_data="-",
        section="Supply and demand",
        width=10,
    ),
    _panel(
        "Pods that strand the most",
        kind="table",
        unit="short",
        queries={
            "Stranded": f"pod:team_gpus_stranded:sum{{$cluster}} {_ON_THESE_NODES}",
            "Held": "pod:gpus_requested:sum{$cluster}",
        },
        shows="The pods on the chosen nodes that have the most stranded GPUs, now.",
        good="No pod strands more than a card or two.",
        when_bad="Click the pod to see how long it has been idle, then ask its team to stop or shrink it.",
        columns={**POD_COLUMNS, "team": "Team"},
        rows=50,
        section="Supply and demand",
        width=14,
    ),
)
_HARDWARE = (
    _panel(
        "Hardware to replace or service",
        kind="table",
        unit="short",
        queries={
            "Worst alert": Series(
                "\nor on (UUID)\n".join(
                    f"{level} * group by ({', '.join(CARD_COLUMNS)}) "
                    f'(present_over_time(ALERTS{{{_OF_CARDS}, severity="{name}"}}[$__range]))'
                    for level, (name, _) in reversed(SEVERITIES.items())
                )
                + f"\nor on (UUID)\n0 * group by ({', '.join(CARD_COLUMNS)}) "
                '(present_over_time(node:gpu_fault:info{$cluster, $node, UUID!=""}[$__range]))',
                states={0: ("kept quiet", INFO), **SEVERITIES},
            ),
            "Hardware XIDs": _faults("xid"),
            "Uncorrectable errors": _faults("memory"),
            "Remap failed": Series("gpu:row_remap_failed:bool{$cluster, $node}", "bool_yes_no"),
            "Remap pending": Series("gpu:row_remap_pending:bool{$cluster, $node}", "bool_yes_no"),
        },
        shows="The cards that raised a hardware alert at any time in the live data, or would have in service. "
        "An alert that has cleared does not "
        "mean that the card was repaired.",
        good="Empty.",
        when_bad="Replace a card whose remap failed or whose faults repeat, and reset one whose remap is pending.",
        columns=CARD_COLUMNS,
        key=("UUID",),
        no_data="-",
        section="Hardware",
        width=24,
        whole_retention=True,
    ),
    _panel(
        "Cards with a hardware alert",
        kind="timeseries",
        unit="short",
        queries={
            "Any": f"count(group by (UUID) (ALERTS{{{_OF_CARDS}}})) {_OR_ZERO}",
            "{{alertname}}": f"count by (alertname) (group by (alertname, UUID) (ALERTS{{{_OF_CARDS}}}))",
        },
        shows="How many cards each alert fires for.",
        good="Zero, or a few cards that are repaired within days.",
        when_bad="If many cards alert at once, look for a common cause: a driver, a firmware, or a rack's "
        "cooling or power.",
        section="Hardware",
    ),
    _panel(
        "XIDs",
        kind="timeseries",
        unit="short",
        queries={
            "All": "sum(max_over_time(gpu:all_xids:count{$cluster, $node}[$__rate_interval]))",
            "XID {{xid}}": "sum by (xid) (max_over_time(gpu:recent_xids:count{$cluster, $node}[$__rate_interval]))",
        },
        shows="The errors that drivers logged in the five minutes before each point, by code.",
        good="Few, and of the kinds that jobs cause, such as 13 and 31.",
        when_bad="A code that appears on many nodes after an upgrade is a reason to roll the driver back.",
        section="Hardware",
    ),
)

PACK = Pack(
    "platform-dashboard",
    (
        Dashboard(
            "platform",
            "GPU platform",
            "Where does capacity go?",
            variables=(CLUSTER, POOL, NODE),
            sections=("Out of service", "The ledger", "Supply and demand", "Hardware", "Versions"),
            time_range="24h",
            explains=("cluster", "pool", "node"),
        ),
        _panel(
            "Where the GPUs are",
            kind="timeseries",
            unit="short",
            queries=by_use(lambda use: f"sum(node:gpus_{use}:sum{{{_NODES}}})"),
            shows=f"The installed cards, by use. {BUSY_MEANS} Stranded is held and not busy; unmeasured is held "
            "without telemetry; unavailable is not held, and no pod could have it.",
            good="Mostly busy, with nothing unmeasured or unavailable.",
            when_bad="For stranded GPUs see who holds them below, and for unmeasured ones open the pipeline dashboard.",
            stacked=True,
            width=24,
        ),
        alert_table("platform", "$faults, $cluster, $node", {"cluster": "Cluster", "node": "Node", "UUID": "UUID"}),
        _ledger_table("By cluster", {"cluster": "Cluster"}),
        _ledger_table("By pool", {"cluster": "Cluster", "pool": "Pool"}),
        _ledger_table("By node", {"cluster": "Cluster", "pool": "Pool", "node": "Node"}, height=8),
        *(*_CAPACITY, *_HARDWARE),
    ),
)
