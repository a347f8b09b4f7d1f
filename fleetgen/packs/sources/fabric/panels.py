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
        shows="Bytes over each node's ports.",
        good="Alike on all the nodes of a job.",
        when_bad="Traffic that stops while the GPUs read busy is a hang.",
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
        when_bad="Follow GPUFabricPortCongested.",
    ),
    _chart(
        "Port errors",
        unit="ops",
        queries={"{{node}} {{device}}": _top("port:fabric_errors:rate")},
        shows="Damaged, dropped and out-of-sequence packets.",
        good="Zero.",
        when_bad="Follow GPUFabricPortLossy.",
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
        shows="How far each kind of port trouble has spread in the cluster.",
        good="No rows.",
        when_bad="One port is a cable, several on one node are its adapter, and many nodes are a switch.",
        section="Network",
        width=24,
        height=5,
        columns={"cluster": "Cluster", "alertname": "Trouble"},
        no_data="No alert about a port fires",
    ),
)
