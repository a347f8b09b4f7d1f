"""The dashboard of one node: its cards side by side, who holds them, and its alerts."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from fleetgen.model import Pack
from fleetgen.model.dashboards import CLUSTER, HIDDEN, INFO, NEUTRAL, NODE, AlertLimit, Dashboard, Panel, Series
from fleetgen.packs.dashboards.common import ANY_IS_BAD, ANY_IS_CRITICAL, SEVERITIES, highest_of_slow, severity_of
from fleetgen.packs.dashboards.health import (
    FRESH,
    HERE,
    MEASURED,
    STATES,
    alerts_from,
    card_health,
    node_health,
    verdict,
    with_quiet_faults,
)

_CARD = "cluster, node, gpu, UUID"
_POD = "cluster, node, namespace, pod"
_HIDDEN_NODE = {"cluster": HIDDEN, "node": HIDDEN}
_IN_ITS_CLUSTER = {"cluster": "Cluster", "node": HIDDEN}  # two clusters may have nodes of one name

_chart = partial(Panel, dashboard="node", kind="timeseries", key=("cluster", "node", "UUID"), width=8, height=7)


def _now(record: str) -> str:
    return f"{record}{{{HERE}}} {FRESH}"


def _lines(expr: str) -> dict[str, str]:
    return {"GPU {{gpu}}": f"max by ({_CARD}) ({expr})"}


def _per_minute(counter: str) -> dict[str, str]:
    return _lines(f"60 * rate({counter}{{{HERE}}}[$__rate_interval])")


def _in_range(counter: str) -> str:
    return f"round(increase({counter}{{{HERE}}}[$__range]))"


_OF_ITS_RACK = f"""
({severity_of('$faults, $cluster, rack!="", node=""')})
and on (cluster, rack) node:gpu_rack:info{{{HERE}}}
""".strip()
_XIDS = f"""
sum by ({_CARD}) (sum_over_time(device:gpu_new_xids:count{{{HERE}}}[$__range]))
or 0 * group by ({_CARD}) (gpu:all_xids:count{{{HERE}}})
"""
_TOP = (
    verdict("node", "this node", "The alerts and the cards' table say why.", width=5, height=5),
    alerts_from(
        "node",
        f"{with_quiet_faults(f'$firing, {HERE}', f'node:gpu_fault:info{{{HERE}}}')}\nor\n{_OF_ITS_RACK}",
        {**_HIDDEN_NODE, "gpu": "GPU", "UUID": HIDDEN},
        "The alerts about this node, its cards, its pods and its rack. While the node is out of service, its faults "
        "are listed as quiet.",
        width=10,
        height=5,
    ),
    Panel(
        "Now",
        "node",
        "stat",
        "short",
        {
            "Cards": f"sum(node:gpus_installed:sum{{{HERE}}})",
            "Held": f"sum(node:gpus_allocated:sum{{{HERE}}})",
            "Mean temp.": Series(f"avg({_now('gpu:temperature_celsius:max')})", "celsius"),
            "Power": Series(f"sum({_now('gpu:power_watts:max')}) {MEASURED}", "watt"),
        },
        shows="The node's cards, how many of them pods hold, their mean temperature, and their total power draw. "
        "The last two are of the cards that report.",
        good="Heat and power follow the load.",
        when_bad="Compare the cards in the table below.",
        width=9,
        height=5,
    ),
    Panel(
        "Cards",
        "node",
        "table",
        "percentunit",
        {
            "Health": Series(card_health(), "none", states=STATES | {1: ("Out of service", NEUTRAL)}),
            "Utilization": _now("gpu:utilization:ratio"),
            "SM activity": _now("gpu:sm_active:ratio"),
            "Temperature": Series(_now("gpu:temperature_celsius:max"), "celsius"),
            "Memory temp.": Series(_now("gpu:memory_celsius:max"), "celsius"),
            "Power": Series(_now("gpu:power_watts:max"), "watt"),
            "Clock": Series(_now("gpu:sm_clock_hertz:max"), "hertz"),
            "Memory used": Series(_now("gpu:memory_used_bytes:sum"), "bytes"),
            "XIDs": Series(_XIDS, "short", limits=ANY_IS_BAD),
            "Uncorrectable": Series(_in_range("gpu:double_bit_errors:total"), "short", limits=ANY_IS_CRITICAL),
            "Corrected": Series(_in_range("gpu:single_bit_errors:total"), "short"),
        },
        shows="Each card now, the worst first, with its XIDs and memory errors in the time range. Utilization is the "
        "share of time in which any kernel ran. A dash is a figure that the card does not report.",
        good="Every card is healthy, and the cards of one job are alike.",
        when_bad="Click the card's number to see what happened to it.",
        columns={**_IN_ITS_CLUSTER, "gpu": "GPU", "UUID": HIDDEN},
        width=24,
        height=10,
    ),
    Panel(
        "Who holds them",
        "node",
        "table",
        "short",
        {
            "GPUs held": f"pod:gpus_allocated:sum{{{HERE}}}\n* on ({_POD}) "
            f"group_left (team, workload)\ntopk by ({_POD}) (1, pod:gpu_workload:info{{{HERE}}})",
            "Busy": f"pod:gpus_busy:sum{{{HERE}}}",
        },
        shows="The pods that hold this node's GPUs now, which a drain would end.",
        good="Busy is most of what each pod holds.",
        when_bad="Click a job to see what holds it back, or a team to see its dashboard.",
        columns={**_IN_ITS_CLUSTER, "team": "Team", "namespace": "Namespace", "workload": "Job", "pod": "Pod"},
        key=("cluster", "node", "namespace", "pod"),
        no_data="No pod is known to hold a GPU here",
        width=24,
        height=6,
    ),
)
_ALIKE = "The cards of one job are alike."
_CHARTS = tuple(
    _chart(title, unit=unit, queries=_lines(expr), shows=shows, good=good, when_bad=when_bad, section="Cards over time")
    for title, unit, expr, shows, good, when_bad in (
        (
            "Temperature",
            "celsius",
            _now("gpu:temperature_celsius:max"),
            "Each card's GPU temperature.",
            _ALIKE,
            "For one hot card follow the runbook of GPUHotterThanPeers. If all are hot, check the fans and the inlet.",
        ),
        (
            "Power",
            "watt",
            _now("gpu:power_watts:max"),
            "Each card's power draw.",
            _ALIKE,
            "Click a card that draws less under the same load, and look at its throttle reasons.",
        ),
        (
            "SM clock",
            "hertz",
            _now("gpu:sm_clock_hertz:max"),
            "Each card's clock, which is low while the card is idle.",
            "High and steady under load.",
            "Follow the runbook of GPUSlowerThanPeers.",
        ),
        (
            "Utilization",
            "percentunit",
            _now("gpu:utilization:ratio"),
            "The share of time in which any kernel ran on each card.",
            _ALIKE,
            "One card below the others of its job gets less work, or waits for it.",
        ),
        (
            "Tensor activity",
            "percentunit",
            f"holder:gpu_tensor_active:ratio{{{HERE}}}",
            "The share of time in which the tensor cores worked, on each held card or on its busiest MIG instance.",
            "Well above zero for deep learning.",
            "Tell the job's owner to switch on mixed precision.",
        ),
        (
            "Memory used",
            "bytes",
            _now("gpu:memory_used_bytes:sum"),
            "The memory in use on each card.",
            "Steady, and none on a card that no pod holds.",
            "A steady climb is a leak. On a card that no pod holds, look for a stray process.",
        ),
    )
)
_ERRORS = (
    _chart(
        "XIDs",
        unit="short",
        queries=_lines(highest_of_slow(f"gpu:all_xids:count{{{HERE}}}")),
        shows="The errors that the driver logged for each card in the five minutes before each point.",
        good="Zero.",
        when_bad="Click the card for the codes. The same XID on every card points to the node, its driver or its job.",
        section="Errors",
        width=12,
    ),
    *(
        _chart(
            f"{title} a minute",
            unit="short",
            queries=_per_minute(counter),
            shows=f"Each card's {errors}.",
            good="Zero, or one now and then.",
            when_bad=f"Follow the runbook of {alert}.",
            limits=AlertLimit(alert, "per_minute"),
            section="Errors",
            width=12,
        )
        for title, counter, errors, alert in (
            ("Corrected errors", "gpu:single_bit_errors:total", "corrected ECC errors", "GPUCorrectableMemoryErrors"),
            ("PCIe replays", "gpu:pcie_replays:total", "PCIe packets that had to be sent again", "GPUPCIeReplays"),
            ("NVLink errors", "gpu:nvlink_errors:total", "NVLink replays and damaged packets", "GPUNVLinkDegraded"),
        )
    ),
)
_timeline = partial(Panel, dashboard="node", kind="timeline", unit="none", section="History", width=24)
_HISTORY = (
    _timeline(
        "Health over time",
        queries={"Node": f"max({node_health()})"},
        shows="The node's worst state at each time.",
        good="Healthy throughout.",
        when_bad="The alerts below say why.",
        states=STATES,
        height=3,
    ),
    _timeline(
        "Alerts",
        queries={"{{alertname}} {{gpu}}": f"max by (alertname, gpu) ({severity_of(f'$firing, {HERE}')})"},
        shows="When each alert about this node fired, with the number of its card.",
        good="Empty.",
        when_bad="If an alert keeps coming back, have the hardware inspected, even if the alert clears each time.",
        states=SEVERITIES,
        no_data="No alert is known",
        height=6,
    ),
    _timeline(
        "Holders",
        queries={
            "{{namespace}}/{{pod}}": "group by (cluster, namespace, pod) "
            f"(max_over_time(pod:gpus_allocated:sum{{{HERE}}}[$__interval]))"
        },
        shows="The pods that held the node's GPUs.",
        good="Pods end when their work does.",
        when_bad="If unrelated pods die here one after the other, drain the node and run `fleetgen diag`.",
        states={1: ("Held", INFO)},
        no_data="No holder is known",
        key=("cluster",),
        height=6,
    ),
)

PACK = Pack(
    "node-dashboard",
    (
        Dashboard(
            "node",
            "GPU node",
            "Is this node all right, and which of its cards is unlike the others?",
            variables=(CLUSTER, replace(NODE, many=False)),
            sections=("Cards over time", "Errors", "History"),
            open_sections=("Cards over time",),
            refresh="1m",
            annotations=f"ALERTS{{$faults, {HERE}}}",
            explains=("node",),
        ),
        *(*_TOP, *_CHARTS, *_ERRORS, *_HISTORY),
    ),
)
