"""The fabric's panels on the investigate dashboard."""

from __future__ import annotations

from functools import partial

from fleetgen.model.dashboards import AlertLimit, Panel
from fleetgen.packs.dashboards.common import on_chosen_nodes

_PORT_ALERTS = 'ALERTS{$firing, $cluster, alertname=~"GPUFabricPort.+"}'


_chart = partial(Panel, dashboard="investigate", kind="timeseries", section="Network", width=8)


def _top(record: str) -> str:
    return f"topk(20, {on_chosen_nodes(f'{record}{{$cluster}}')})"


PANELS = (
    _chart(
        "Fabric traffic",
        unit="Bps",
        queries={"{{node}} {{direction}}": _top("node:fabric_bytes:rate")},
        shows="The bytes that cross each node's fabric ports each second.",
        good="Alike on all the nodes of a job.",
        when_bad="If traffic stops while the GPUs read busy, the job hangs.",
    ),
    _chart(
        "Congestion",
        unit="short",
        queries={
            "{{node}} {{device}} wait ticks": _top("port:fabric_wait_ticks:rate"),
            "{{node}} {{device}} notices": _top("port:fabric_congestion_notices:rate"),
        },
        shows="Ticks spent waiting to send, and RoCE congestion notices, each second.",
        good="Low, and alike on all ports.",
        when_bad="Follow the runbook of GPUFabricPortCongested.",
    ),
    _chart(
        "Port errors a second",
        unit="short",
        queries={"{{node}} {{device}}": _top("port:fabric_errors:rate")},
        shows="Each port's damaged, dropped and out-of-sequence packets, each second.",
        good="Zero.",
        when_bad="Follow the runbook of GPUFabricPortLossy.",
        limits=AlertLimit("GPUFabricPortLossy", "per_minute", scale=1 / 60),
    ),
    Panel(
        "One port, one node, or many?",
        "investigate",
        "table",
        "short",
        {
            "Nodes": f"count by (cluster, alertname) (group by (cluster, alertname, node) ({_PORT_ALERTS}))",
            "Alerts": f"count by (cluster, alertname) ({_PORT_ALERTS})",
        },
        shows="How many nodes and ports each fabric alert fires for.",
        good="No rows.",
        when_bad="For one port, suspect its cable. For several on one node, suspect the adapter. "
        "For many nodes, suspect a switch.",
        section="Network",
        width=24,
        height=5,
        columns={"cluster": "Cluster", "alertname": "Trouble"},
        no_data="No alert about a port fires",
    ),
)
