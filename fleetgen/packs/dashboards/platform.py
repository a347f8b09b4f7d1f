"""The platform team's dashboard: the ledger, supply and demand, and hardware faults."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from fleetgen.model import Pack
from fleetgen.model.dashboards import CLUSTER, GOOD, INFO, MONEY, NODE, POOL, WARNING, Dashboard, Panel, Series
from fleetgen.packs.dashboards.common import (
    ANY_IS_BAD,
    BUSY_MEANS,
    CARD_COLUMNS,
    SEVERITIES,
    USES,
    XIDS,
    alert_table,
    by_use,
    highest_of_slow,
    severity_of,
)
from fleetgen.promql.text import bracket

_NODES = "$cluster, $pool, $node"
_ON_THESE_NODES = f"and on (cluster, node) node:gpus_installed:sum{{{_NODES}}}"
_FREE = f"node:gpus_free:sum{{{_NODES}}}"
_WHOLLY_FREE = f"{_FREE} >= node:gpus_installed:sum{{{_NODES}}} - 0.001"
_AMISS = ("idle", "unmeasured", "unavailable")
_OF_CARDS = '$faults, $cluster, $node, UUID!=""'
_OR_ZERO = "or 0 * group(gpu:reporting:info{$cluster, $node})"  # 0, and not "No data", while cards report

_panel = partial(Panel, dashboard="platform")


def _faults(kind: str) -> str:
    return f'sum by (UUID) (sum_over_time(gpu:hardware_faults:sum{{$cluster, $node, fault="{kind}"}}[$__range]))'


def _total(quantity: str, by: str = "") -> str:
    return f"sum{f' by ({by}) ' if by else ''}(node:gpus_{quantity}:sum{{{_NODES}}})"


def _share(quantity: str) -> str:
    return f"{_total(quantity)} / ({_total('installed')} > 0)"


_IDLE_PODS = f"pod:team_gpus_idle:sum{{$cluster, $node}} {_ON_THESE_NODES}"
_FIRST_SCREEN = (
    _panel(
        "Shares of the installed GPUs, now",
        kind="stat",
        unit="percentunit",
        queries={
            "GPUs installed": Series(_total("installed"), "short"),
            "Held": _share("allocated"),
            "Busy": _share("busy"),
            "Idle": _share("idle"),
            "Unmeasured": Series(_share("unmeasured"), limits=ANY_IS_BAD),
            "Free": _share("free"),
            "Unavailable": Series(_share("unavailable"), limits=ANY_IS_BAD),
        },
        shows="Held, free and unavailable add up to 100%. Busy, idle and unmeasured are parts of held, and its rest is "
        f"what working jobs leave unused. {BUSY_MEANS} Idle GPUs have done next to nothing for 30 minutes.",
        good="Most are busy, and none is idle, unmeasured or unavailable.",
        when_bad="Reclaim the idle ones below. For unmeasured ones, open the pipeline dashboard.",
        decimals=1,
        no_data="Nothing is known of the GPUs. Run fleetgen doctor",
        width=24,
        height=3,
    ),
    _panel(
        "Where the GPUs are",
        kind="timeseries",
        unit="short",
        queries=by_use(_total),
        shows=f"The installed cards, by use. {BUSY_MEANS} Stranded is held and not busy; unmeasured is held "
        "without telemetry; unavailable is not held, and no pod could have it. The last point is up to one step old, "
        "so it can differ from the figures for now, as during a large job's checkpoint.",
        good="Mostly busy, with nothing unmeasured or unavailable.",
        when_bad="Even a well-fed job strands a quarter of its GPUs, so reclaim only the idle ones.",
        stacked=True,
        width=9,
        height=7,
    ),
    _panel(
        "What can be reclaimed now",
        kind="table",
        unit="short",
        queries={
            "Idle GPUs": _IDLE_PODS,
            "Cost an hour": Series(
                f"({_IDLE_PODS})\n* on (cluster, node) group_left () "
                "max by (cluster, node) (node:gpu_hourly_price:max{$cluster, $node})",
                MONEY,
                width=105,
            ),
        },
        shows="The pods that have done next to nothing for 30 minutes, by their idle GPUs.",
        good="Empty.",
        when_bad="Ask the pod's team to stop it.",
        columns={"cluster": "Cluster", "team": "Team", "namespace": "Namespace", "pod": "Pod"},
        no_data="No measured pod is idle",
        width=15,
        height=7,
    ),
)
_FAULTS = "$faults, $cluster, $node"
# A node that is in no pool keeps its alerts, and so does what is larger than a node.
_IN_OTHER_POOLS = f"node:gpus_installed:sum{{$cluster, $node}} unless node:gpus_installed:sum{{{_NODES}}}"
_ALERTS = replace(
    alert_table("platform", _FAULTS, {"cluster": "Cluster", "rack": "Rack", "node": "Node", "UUID": "UUID"}, "Alerts"),
    queries={
        "Severity": Series(
            f"{bracket(severity_of(_FAULTS))}\nunless on (cluster, node) ({_IN_OTHER_POOLS})", states=SEVERITIES
        )
    },
)
_LEDGER = (
    _panel(
        "By pool, now",
        kind="table",
        unit="short",
        queries={
            quantity.capitalize(): _total(quantity, "cluster, pool")
            for quantity in ("installed", *USES, "idle", "reporting")
        },
        shows="The GPUs in each use. Busy, stranded, unmeasured, free and unavailable add up to Installed, and idle is "
        f"a part of stranded. {BUSY_MEANS}",
        good="Little is idle or unavailable, and every installed card reports.",
        when_bad="Click a pool to narrow the dashboard to it.",
        columns={"cluster": "Cluster", "pool": "Pool"},
        section="The ledger",
        width=24,
        height=6,
    ),
    _panel(
        "Nodes with idle, unmeasured or unavailable GPUs, now",
        kind="table",
        unit="short",
        queries={
            "Together": " + ".join(_total(use, "cluster, pool, node") for use in _AMISS) + " > 0",
            **{quantity.capitalize(): _total(quantity, "cluster, pool, node") for quantity in (*_AMISS, "installed")},
        },
        shows="The 100 nodes with the most GPUs that are neither free nor known to be in use.",
        good="Empty.",
        when_bad="Click a node to see its cards and who holds them.",
        columns={"cluster": "Cluster", "pool": "Pool", "node": "Node"},
        no_data="No such node is known",
        section="The ledger",
        width=24,
    ),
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
        when_bad="If too few GPUs are free, reclaim idle ones before buying more. If the free ones are scattered, "
        "pack jobs tighter.",
        section="Supply and demand",
    ),
    _panel(
        "Teams, by their idle GPUs now",
        kind="table",
        unit="short",
        queries={
            name: f"sum by (team) (team:gpus_{quantity}:sum{{$cluster, $pool}})"
            for name, quantity in (
                ("Idle", "idle"),
                ("Held", "allocated"),
                ("Busy", "busy"),
                ("Unmeasured", "unmeasured"),
            )
        }
        | {"Awaited in any pool": "sum by (team) (team:gpus_pending:sum{$cluster})"},
        shows="The GPUs that each team holds in the chosen pools, and those that it waits for.",
        good="None is idle.",
        when_bad="Send the team a link to its dashboard, above all if it also waits for more GPUs.",
        columns={"team": "Team"},
        no_data="No GPU is known to be held",
        section="Supply and demand",
        width=24,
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
            "Hardware XIDs": Series(_faults("xid"), needs=XIDS),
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
        no_data="No card is known to have had a hardware alert",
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
            "All": f"sum({highest_of_slow('gpu:all_xids:count{$cluster, $node}')})",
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
            sections=("Alerts", "Out of service", "The ledger", "Supply and demand", "Hardware", "Versions"),
            open_sections=("Alerts",),
            time_range="24h",
            explains=("cluster", "pool"),
        ),
        *_FIRST_SCREEN,
        _ALERTS,
        *(*_LEDGER, *_CAPACITY, *_HARDWARE),
    ),
)
