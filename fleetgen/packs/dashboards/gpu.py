"""The dashboard of one card. It selects by UUID alone, so a card's history follows it from node to node."""

from __future__ import annotations

from functools import partial

from fleetgen.model import Pack
from fleetgen.model.dashboards import (
    CLUSTER,
    CRITICAL,
    GOOD,
    HIDDEN,
    INFO,
    NODE,
    UUID,
    WARNING,
    AlertLimit,
    Dashboard,
    Panel,
    Series,
)
from fleetgen.packs.dashboards.common import SEVERITIES, highest_of_slow
from fleetgen.packs.dashboards.health import STATES, alerts_from, card_health, with_quiet_faults

# The bits of `gpu:clock_event_reasons:bits`, each with its colour while it is set.
_REASONS = {
    "Power cap": (4, INFO),
    "Hardware slowdown": (8, WARNING),
    "Heat (software)": (32, WARNING),
    "Heat (hardware)": (64, WARNING),
    "Power brake": (128, WARNING),
}

_chart = partial(Panel, dashboard="gpu", kind="timeseries", width=8, height=7)


def _now(record: str) -> str:
    return f"max({record}{{$uuid}} unless on (UUID) gpu:frozen:info{{$uuid}})"


def _per_minute(counter: str) -> str:
    return f"60 * sum(rate({counter}{{$uuid}}[$__rate_interval]))"


# An alert about its whole node, such as GPUMissing, concerns the card too.
_ITS_NODE = """(
  last_over_time(gpu:reporting:info{$uuid}[30m]) or gpu:missing:info{$uuid} or gpu:awaits_reset:info{$uuid}
)"""
_OF_NODES = with_quiet_faults('$faults, node!="", UUID=""', 'node:gpu_fault:info{UUID=""}')
_OF_CARD = with_quiet_faults("$firing, $uuid", "node:gpu_fault:info{$uuid}")
_ALERTS = f"{_OF_CARD}\nor\n({_OF_NODES})\nand on (cluster, node) {_ITS_NODE}"
_POD = "cluster, node, namespace, pod"
_HOLDERS = f"""
sum by ({_POD}, team) (holder:gpu_share:ratio{{$uuid}})
* on ({_POD}) group_left (workload) topk by ({_POD}) (1, pod:gpu_workload:info)
"""

_TOP = (
    Panel(
        "Health",
        "gpu",
        "stat",
        "none",
        {"": f"max({card_health('$uuid')})"},
        shows="The worst alert about this card, or else that it awaits a reset or that its node is out of service.",
        good="Healthy.",
        when_bad="Follow the runbooks of the alerts below. History shows what came before.",
        states=STATES,
        no_data="Not reporting",
        width=6,
        height=4,
    ),
    Panel(
        "Where it is",
        "gpu",
        "table",
        "s",
        {"Reported for": "count_over_time(gpu:reporting:info{$uuid}[$__range:30s] offset 1s) * 30"},
        shows="Each node and slot in which the card reported during the time range, and for how long.",
        good="One row, for the whole range.",
        when_bad="A shorter time means that the card or its exporter was missing: see the alerts, "
        "and the pipeline dashboard.",
        columns={"modelName": "Model", "cluster": "Cluster", "node": "Node", "gpu": "GPU"},
        no_data="The card has not reported in this time range",
        width=18,
        height=4,
    ),
    alerts_from(
        "gpu",
        _ALERTS,
        {"xid": "XID"},
        "The alerts about this card, or about its whole node. While the node is out of service, its faults are listed "
        "as quiet.",
        width=9,
        height=5,
    ),
    Panel(
        "Who holds it",
        "gpu",
        "table",
        "percentunit",
        {"Share": _HOLDERS},
        shows="The pods that hold the card, or a part of it, now.",
        good="The card is held, or free to be.",
        when_bad="Tell these teams before a reset. Click a job to see whether the card holds it back.",
        columns={"cluster": HIDDEN, "team": "Team", "namespace": "Namespace", "workload": "Job", "pod": "Pod"},
        no_data="No pod is known to hold it",
        width=15,
        height=5,
    ),
)
_LOAD = (
    _chart(
        "Utilization",
        unit="percentunit",
        queries={
            "Any kernel running": _now("gpu:utilization:ratio"),
            "SM activity": _now("gpu:sm_active:ratio"),
            "SM occupancy": _now("gpu:sm_occupancy:ratio"),
            "Tensor cores": "max(holder:gpu_tensor_active:ratio{$uuid})",
            "Power, of its limit": _now("gpu:power_of_limit:ratio"),
        },
        shows="How hard the card works. A card without profiling has no SM figures. Tensor activity is that of a held "
        "card, or of its busiest MIG instance.",
        good="SM activity is close to the share of time with a kernel running.",
        when_bad="A wide gap means that the job runs small kernels: tell its owner.",
        section="Load",
    ),
    _chart(
        "Memory",
        unit="bytes",
        queries={
            "Used": Series(_now("gpu:memory_used_bytes:sum"), colour=INFO),
            "Free": Series(_now("gpu:memory_free_bytes:sum"), colour="gray"),
        },
        shows="The card's memory, over all its MIG instances.",
        good="Some memory is free, and all of it is once no pod holds the card.",
        when_bad="If memory is in use while no pod holds the card, look for a stray process on the node.",
        stacked=True,
        section="Load",
    ),
    _chart(
        "Power",
        unit="watt",
        queries={"Draw": _now("gpu:power_watts:max")},
        shows="The card's power draw.",
        good="The draw follows the load.",
        when_bad="If the draw is low under load, look at the throttle reasons.",
        section="Load",
    ),
)
_CLOCKS = (
    _chart(
        "Temperature",
        unit="celsius",
        queries={"GPU": _now("gpu:temperature_celsius:max"), "Memory": _now("gpu:memory_celsius:max")},
        shows="The temperature of the GPU and, where the card reports it, of its memory. Limits differ by model, so "
        "alerts go by throttling and by the node's other cards.",
        good="The temperature follows the load, and heat does not slow the card.",
        when_bad="Compare the card with its node's others on the node's dashboard, then follow the runbook of "
        "GPUHotterThanPeers.",
        section="Heat and clocks",
    ),
    _chart(
        "SM clock",
        unit="hertz",
        queries={"Clock": _now("gpu:sm_clock_hertz:max")},
        shows="The clock of the card's SMs, which is low while the card is idle.",
        good="High and steady under load.",
        when_bad="Look at the throttle reasons. If there is none, follow the runbook of GPUSlowerThanPeers.",
        section="Heat and clocks",
    ),
    _chart(
        "Slowed by heat",
        unit="percentunit",
        queries={
            "Share of the time": "sum(rate(gpu:thermal_throttle_seconds:total{$uuid}[$__rate_interval]))",
            "Share of the last minutes": "max(gpu:thermal_throttle:ratio{$uuid})",
        },
        shows="The share of the time for which heat lowered the clocks.",
        good="Zero.",
        when_bad="Follow the runbook of GPUThermalThrottle.",
        limits=AlertLimit("GPUThermalThrottle", "share"),
        section="Heat and clocks",
    ),
    Panel(
        "Throttle reasons",
        "gpu",
        "timeline",
        "none",
        {
            name: Series(
                f"floor({_now('gpu:clock_event_reasons:bits')} / {bit}) % 2",
                states={0: ("No", GOOD), 1: ("Yes", colour)},
            )
            for name, (bit, colour) in _REASONS.items()
        },
        shows="Why the card lowered its clocks.",
        good="No reason is set, or only the power cap, which a fully loaded card reaches by design.",
        when_bad="For heat follow the runbook of GPUThermalThrottle, and for the brake GPUPowerBrake.",
        section="Throttle reasons",
        width=24,
        height=6,
    ),
)
_ERRORS = (
    _chart(
        "XIDs",
        unit="short",
        queries={
            "XID {{xid}}": "max by (xid) (max_over_time(gpu:recent_xids:count{$uuid}[$__rate_interval]))",
            "All": f"max({highest_of_slow('gpu:all_xids:count{$uuid}')})",
        },
        shows="The errors that the driver logged in the five minutes before each point, by code.",
        good="Zero.",
        when_bad="The runbooks of GPUXidHardware and GPUXidApplication say what each code means and who must act.",
        section="Errors",
        width=12,
    ),
    _chart(
        "Memory errors a minute",
        unit="short",
        queries={
            "Corrected": Series(_per_minute("gpu:single_bit_errors:total"), colour=WARNING),
            "Uncorrectable": Series(_per_minute("gpu:double_bit_errors:total"), colour=CRITICAL),
        },
        shows="The card's ECC errors. The threshold line is for corrected errors; a single uncorrectable one "
        "raises an alert.",
        good="Zero, or a corrected error now and then.",
        when_bad="Follow the runbook of GPUUncorrectableMemoryError or GPUCorrectableMemoryErrors.",
        limits=AlertLimit("GPUCorrectableMemoryErrors", "per_minute"),
        section="Errors",
        width=12,
    ),
    _chart(
        "PCIe replays a minute",
        unit="short",
        queries={"Replays": _per_minute("gpu:pcie_replays:total")},
        shows="PCIe packets that had to be sent again between the card and its host.",
        good="Zero.",
        when_bad="Follow the runbook of GPUPCIeReplays.",
        limits=AlertLimit("GPUPCIeReplays", "per_minute"),
        section="Errors",
    ),
    _chart(
        "PCIe lanes",
        unit="short",
        queries={"Lanes": _now("gpu:pcie_lanes:max")},
        shows="The width of the card's PCIe link to its host.",
        good="The width does not change under load.",
        when_bad="Follow the runbook of GPUPCIeLinkNarrowed.",
        section="Errors",
    ),
    _chart(
        "NVLink errors a minute",
        unit="short",
        queries={"Errors": _per_minute("gpu:nvlink_errors:total")},
        shows="The card's NVLink replays, recoveries and damaged packets. A card without NVLink has no data.",
        good="Zero.",
        when_bad="Follow the runbook of GPUNVLinkDegraded.",
        limits=AlertLimit("GPUNVLinkDegraded", "per_minute"),
        section="Errors",
    ),
)
_HISTORY = (
    Panel(
        "Holders",
        "gpu",
        "timeline",
        "none",
        {
            "{{namespace}}/{{pod}}": "group by (namespace, pod) "
            f"({highest_of_slow('holder:gpu_share:ratio{$uuid}', '$__interval')})"
        },
        shows="The pods that held the card, or a part of it.",
        good="Pods end when their work does.",
        when_bad=(
            "If unrelated pods die on this card one after the other, drain its node and run the vendor's diagnostics."
        ),
        states={1: ("Held", INFO)},
        no_data="No holder is known",
        section="History",
    ),
    Panel(
        "Alerts",
        "gpu",
        "timeline",
        "none",
        {"{{alertname}}": f"max by (alertname) ({_ALERTS}) > 0"},
        shows="When each alert about this card, or about its whole node, fired.",
        good="Empty.",
        when_bad="If an alert keeps coming back, replace the card, even if the alert clears each time.",
        states=SEVERITIES,
        no_data="No alert is known",
        section="History",
    ),
)

PACK = Pack(
    "gpu-dashboard",
    (
        Dashboard(
            "gpu",
            "GPU card",
            "What happened to this card?",
            variables=(CLUSTER, NODE, UUID),
            sections=("Load", "Heat and clocks", "Throttle reasons", "Errors", "History"),
            open_sections=("Load", "Heat and clocks"),
            annotations="ALERTS{$firing, $uuid}",
            explains=("UUID",),
        ),
        *(*_TOP, *_LOAD, *_CLOCKS, *_ERRORS, *_HISTORY),
    ),
)
