"""InfiniBand and RoCE ports, as their hosts see them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from fleetgen.durations import MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    Metric,
    Pack,
    Record,
    Runbook,
    Sample,
    SimTarget,
    TestContext,
    Threshold,
)
from fleetgen.model.dashboards import AlertLimit, Panel
from fleetgen.model.evidence import Category, CoverageQuery, Evidence
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.metrics import Kind
from fleetgen.packs.allocation.common import runs_rank
from fleetgen.packs.sources import common as src
from fleetgen.promql.text import combined, first_of, labelled, one_of, substitute
from fleetgen.spec import schema as s


@dataclass(frozen=True)
class Fabric:
    ports: int
    bytes_per_second: float
    devices: tuple[str, ...]
    pools: src.Pools


SECTION = src.section(
    "fabric",
    s.record(
        "InfiniBand or RoCE ports, from node-exporter.",
        {
            "ports_per_node": s.integer("How many ports of a node must be active.", minimum=1, maximum=64),
            "gbps": s.integer("The speed of each port, in gigabits a second.", minimum=1, maximum=10_000),
            "devices": s.one_or_more("The devices that count, such as `mlx5_0`. The default is all.", s.name()),
            "pools": src.POOLS,
        },
        required=("ports_per_node", "gbps"),
    ),
    lambda value: Fabric(
        value["ports_per_node"].scalar,
        value["gbps"].scalar * 1e9 / 8,
        tuple(device.scalar for device in value["devices"]),
        src.pools_of(value),
    ),
)
CATEGORY = Category(
    40,
    "InfiniBand and RoCE ports",
    lambda context: "node-exporter" if SECTION.of(context.cluster) else None,
    SECTION.key,
)
_NEEDS = "node-exporter; 1.11 or later for RoCE's congestion and sequence counters."
PORTS = src.source(
    "fabric", lambda context: src.node_exporter(context, "infiniband", prerequisites=_NEEDS), per_node=True
)
_PORT = ("node", "device", "port")
_ERRORS = ("symbol_error", "port_errors_received", "port_discards_transmitted", "packet_sequence_errors")

CONGESTED = Fault(
    "fabric-congested", "node", {"wait_ticks": 5e7, "ceiling": 0.25}, "A port waits to send.", suits=runs_rank
)
PORT_DOWN = Fault("fabric-port-down", "node", {"port_state": 1}, "One of the node's ports goes down.")
SLOW = Fault("fabric-port-slow", "node", {"port_speed": 0.5}, "A port comes up at half its speed.")
FLAPPING = Fault("fabric-port-flapping", "node", {"flaps_per_hour": 30}, "A port keeps losing its link.")
LOSSY = Fault("fabric-port-lossy", "node", {"port_errors_per_minute": 600}, "A port loses packets.")
DOWN = src.outage(PORTS)


def _fabric(context: ClusterContext) -> Fabric:
    return src.settings(SECTION, context)


def _nodes(context: ClusterContext) -> int:
    return src.node_count(_fabric(context).pools, context)


def _ports(context: ClusterContext) -> int:
    return _nodes(context) * _fabric(context).ports


def _simulated_ports(fabric: Fabric) -> list[dict[str, str]]:
    devices = fabric.devices or [f"mlx5_{index}" for index in range(fabric.ports)]
    count = len(devices)
    return [{"device": devices[index % count], "port": str(1 + index // count)} for index in range(fabric.ports)]


def _metric(name: str, setting: str = "", healthy: float = 0, scale: float = 1, *, of_speed: bool = False) -> Metric:
    """A fault strikes a node's first port."""

    def simulate(target: SimTarget) -> Iterator[Sample]:
        fabric = _fabric(target.context)
        for index, port in enumerate(_simulated_ports(fabric) if src.covers(fabric.pools, target.node) else ()):
            value = healthy if index else target.node.state.get(setting, healthy)
            yield port, value * (fabric.bytes_per_second if of_speed else scale)

    kind: Kind = "counter" if name.endswith("_total") else "gauge"
    return Metric(f"node_infiniband_{name}", PORTS, ("device", "port"), _ports, simulate, kind)


def _record(name: str, doc: str, template: str, series: Callable[[ClusterContext], int] = _ports) -> Record:
    def expr(context: ClusterContext) -> str:
        fabric = _fabric(context)
        ours = ", ".join([src.job("fabric"), *([one_of("device", fabric.devices)] if fabric.devices else [])])
        nodes, port = src.in_pools(fabric.pools), ", ".join(_PORT)
        return substitute(
            template, ours=ours, nodes=nodes, port=port, ports=fabric.ports, speed=fabric.bytes_per_second
        )

    return Record(name, doc, expr, series, basis="estimate")


def _rate(counter: str, by: str = "max by ($port)") -> str:
    return f"{by} (rate(node_infiniband_{counter}_total{{$ours}}[$window]))"


_cases = partial(src.only_in, lambda context: _fabric(context).pools)


def _on_port(fault: Fault, name: str, threshold: str, over: float = 2, under: float = 0.5) -> src.Cases:
    def cases(test: TestContext) -> Iterable[AlertTest]:
        first = _simulated_ports(_fabric(test.context))[0]
        return src.either_side(fault, name, over * test[threshold], under * test[threshold], **first)

    return _cases(cases)


def _congested_cases(test: TestContext) -> Iterator[AlertTest]:
    yield from _on_port(CONGESTED, "it waits to send", "wait_ticks")(test)
    yield AlertTest("RoCE slows it", True, (src.with_state(CONGESTED, congestion_notices=2 * test["notices"]),))


def _widespread_cases(test: TestContext) -> Iterator[AlertTest]:
    count = math.ceil(test["nodes"])
    for name, struck in (("many nodes lose a port", count), ("one node fewer does", count - 1)):
        given = {f'node:fabric_ports_missing:count{{node="node-{i}"}}': (0, float(i < struck)) for i in range(count)}
        yield AlertTest(name, struck == count, given=given)


_CONFIRM = f"On the host:\n\n```sh\nibstat DEVICE\nmlxlink -d DEVICE -c -e -m\n```\n\n{src.PODS_ON_NODE}"
_AFFECTS = "Every distributed job with a rank on this node."
_CABLE = (
    "Stop new work with `kubectl cordon NODE`. Reseat and clean the cable at both ends; then replace it or its optics."
)


def _port_alert(
    name: str,
    verb: str,
    expr: str,
    value: str,
    means: str,
    act: str,
    cases: src.Cases,
    **limits: Threshold,
) -> Alert:
    return Alert(
        name,
        f"A fabric port {verb}.",
        "warning",
        10 * MINUTE,
        expr,
        thresholds=limits,
        labels=_PORT,
        summary=f"{{{{ $labels.device }}}} of {{{{ $labels.node }}}} {verb}.",
        description=value,
        runbook=Runbook(means=means, affects=_AFFECTS, confirm=_CONFIRM, act=act),
        cases=cases,
        dashboard="investigate",
    )


def _panel(title: str, unit: str, queries: dict[str, str], *reading: str, limit: AlertLimit | None = None) -> Panel:
    shows, good, when_bad = reading
    top = {legend: f"topk(20, {src.chosen(f'{record}{{$cluster}}')})" for legend, record in queries.items()}
    return Panel(
        title,
        "investigate",
        "timeseries",
        unit,
        top,
        shows,
        good,
        when_bad,
        section="Network",
        width=8,
        limits=limit or (),
    )


_TROUBLED = 'ALERTS{$firing, $cluster, alertname=~"GPUFabricPort.+"}'

PACK = Pack(
    "fabric",
    (
        *(CONGESTED, PORT_DOWN, SLOW, FLAPPING, LOSSY, DOWN),
        _metric("state_id", "port_state", 4),
        _metric("rate_bytes_per_second", "port_speed", 1, of_speed=True),
        _metric("link_downed_total", "flaps_per_hour", scale=1 / 3600),
        _metric(f"{_ERRORS[0]}_total", "port_errors_per_minute", scale=1 / 60),
        *(_metric(f"{counter}_total") for counter in _ERRORS[1:]),
        _metric("port_transmit_wait_total", "wait_ticks"),
        _metric("rp_cnp_packets_handled_total", "congestion_notices"),
        _metric("port_data_transmitted_bytes_total", healthy=0.3, of_speed=True),
        _metric("port_data_received_bytes_total", healthy=0.3, of_speed=True),
        _record(
            "port:fabric_active:bool",
            "1 while the port is active. One without a cable reads 0 for ever.",
            "max by ($port) (node_infiniband_state_id{$ours} == bool 4) and on (node) $nodes",
        ),
        _record(
            "node:fabric_ports_missing:count",
            "How many fewer ports are active than the spec says.",
            "clamp_min($ports - sum by (node) (port:fabric_active:bool), 0)",
            _nodes,
        ),
        _record(
            "node:fabric_expected:info",
            "1 for each node that should report ports.",
            "node:gpu_watched:info and on (node) $nodes",
            _nodes,
        ),
        _record(
            "port:fabric_speed:ratio",
            "An active port's speed, as a share of the spec's.",
            "max by ($port) (node_infiniband_rate_bytes_per_second{$ours}) / $speed\n"
            "and on ($port) port:fabric_active:bool == 1",
        ),
        _record(
            "port:fabric_flaps:increase1h",
            "How often the link went down in the last hour, for a port that did so in the last 15 minutes too.",
            """
            max by ($port) (increase(node_infiniband_link_downed_total{$ours}[1h]))
            and max by ($port) (increase(node_infiniband_link_downed_total{$ours}[15m])) > 0
            and on (node) $nodes
            """,
            lambda context: 0,
        ),
        _record(
            "port:fabric_errors:rate",
            "Symbol errors, and damaged, dropped and out-of-sequence packets, each second.",
            combined("sum", "$port", [_rate(counter) for counter in _ERRORS]) + "\nand on (node) $nodes",
        ),
        _record(
            "port:fabric_wait_ticks:rate",
            "Hardware ticks each second in which the port had data and could not send.",
            _rate("port_transmit_wait") + " and on (node) $nodes",
        ),
        _record(
            "port:fabric_congestion_notices:rate",
            "RoCE congestion notices each second that made this sender slow down.",
            _rate("rp_cnp_packets_handled") + " and on (node) $nodes",
        ),
        _record(
            "node:fabric_bytes:rate",
            "Bytes each second over all the node's ports, by `direction`.",
            "(\n"
            + first_of(
                [
                    labelled(_rate(f"port_data_{way}_bytes", "sum by (node)"), "direction", way)
                    for way in ("transmitted", "received")
                ]
            )
            + "\n) and on (node) $nodes",
            lambda context: 2 * _nodes(context),
        ),
        Alert(
            "GPUFabricPortDown",
            "A node has fewer active fabric ports than the spec says.",
            "warning",
            5 * MINUTE,
            "node:fabric_ports_missing:count > 0",
            labels=("node",),
            summary="{{ $labels.node }} has lost fabric ports.",
            description="{{ $value }} of its ports are not active.",
            runbook=Runbook(
                means="A cable, optic, adapter or switch port has failed, or the subnet manager has not set it up.",
                affects=_AFFECTS,
                confirm=f'`port:fabric_active:bool{{node="NODE"}} == 0` names the device. {_CONFIRM}',
                act=f"If its state is Initializing, check the subnet manager with `sminfo`. Otherwise: {_CABLE}",
            ),
            cases=_cases(
                lambda test: (
                    AlertTest("a port goes down", True, (PORT_DOWN,)),
                    AlertTest("one is slow", False, (SLOW,)),
                )
            ),
            dashboard="investigate",
        ),
        Alert(
            "GPUFabricOutage",
            "Many nodes lose fabric ports within an hour.",
            "critical",
            5 * MINUTE,
            # The second range outlasts a `for` of an hour or more.
            """
            count(
              node:fabric_ports_missing:count > min_over_time(node:fabric_ports_missing:count[1h])
              or node:fabric_ports_missing:count > min_over_time(node:fabric_ports_missing:count[$lasting])
            ) >= $nodes
            """,
            thresholds={"nodes": Threshold(4, "How many nodes.", 2, 200)},
            labels=(),
            summary="Many nodes have lost fabric ports.",
            description="{{ $value }} nodes have fewer active ports than they recently had.",
            runbook=Runbook(
                means="Cables do not fail together. A switch, its power or the subnet manager has.",
                affects="Most distributed jobs.",
                confirm="`count by (device) (port:fabric_active:bool == 0)` shows whether it is one rail. On a host "
                "that still has its links:\n\n```sh\nsminfo\niblinkinfo --down\n```",
                act="Find the switch that the ports share, and call whoever runs the fabric. Do not drain the nodes; "
                "`kubectl cordon NODE` keeps new jobs off them meanwhile.",
            ),
            cases=_widespread_cases,
            dashboard="investigate",
        ),
        _port_alert(
            "GPUFabricPortSlow",
            "runs below its speed",
            "port:fabric_speed:ratio < $share",
            "It runs at {{ $value | humanizePercentage }} of the speed in the spec.",
            "The link has trained to fewer lanes or a lower rate. If this is a storage or management adapter, list "
            "the others under `sources.fabric.devices`.",
            _CABLE,
            _on_port(SLOW, "it is slow", "share", 0.5, 1.01),
            share=Threshold(0.99, "Its share of the speed in the spec.", 0.01, 1),
        ),
        _port_alert(
            "GPUFabricPortFlapping",
            "keeps losing its link",
            "port:fabric_flaps:increase1h >= $per_hour",
            "Its link went down {{ $value | humanize }} times in the last hour.",
            "The link drops and comes back. Each drop can end a collective with a time-out.",
            _CABLE,
            _on_port(FLAPPING, "it flaps", "per_hour", 15, 0.5),
            per_hour=Threshold(3, "Drops in an hour.", 1, 1e6),
        ),
        _port_alert(
            "GPUFabricPortLossy",
            "loses packets",
            "60 * port:fabric_errors:rate > $per_minute",
            "It has {{ $value | humanize }} errors a minute.",
            "Packets arrive damaged or out of order, or are dropped, and must be sent again.",
            f"For drops without symbol errors, check that the switches keep this traffic lossless. Otherwise: {_CABLE}",
            _on_port(LOSSY, "errors keep rising", "per_minute"),
            per_minute=Threshold(60, "Errors a minute.", 0.01, 1e9),
        ),
        _port_alert(
            "GPUFabricPortCongested",
            "is held back by congestion",
            "port:fabric_wait_ticks:rate > $wait_ticks\nor\nport:fabric_congestion_notices:rate > $notices",
            "It counts {{ $value | humanize }} wait ticks or congestion notices a second.",
            "The port has data, and the fabric will not take it. A tick's length depends on the adapter, so compare "
            "with healthy ports under load and set the thresholds from those.",
            "For one node, look for a slow link on its path with `ibdiagnet`. For many, look for a failed uplink, and "
            "for jobs that are spread over more switches than they need.",
            _cases(_congested_cases),
            wait_ticks=Threshold(1e7, "InfiniBand: ticks a second spent waiting to send.", 1),
            notices=Threshold(5000, "RoCE: congestion notices a second.", 1),
        ),
        src.absence(
            "GPUFabricTelemetryAbsent",
            "Fabric telemetry",
            "node:fabric_expected:info unless on (node) node:fabric_ports_missing:count",
            ("node",),
            Runbook(
                means="node-exporter is down, or finds no RDMA device on the node.",
                affects="The network reads as not observed for the node's jobs. Without a driver, they have no fabric.",
                confirm=f"{src.NODE_EXPORTER}\n\nOn the host, `ls /sys/class/infiniband` lists the devices.",
                act="Load the adapters' driver. If the node has none, leave its pool out of `sources.fabric.pools`.",
            ),
            _cases(lambda test: src.silent_or_not(DOWN)),
        ),
        Inhibit(("GPUFabricOutage",), ("GPUFabricPortDown",)),
        Evidence("GPUFabricPortDown", "network", "node", 78, "Move the job off the node, and repair its port."),
        Evidence("GPUFabricPortFlapping", "network", "node", 76, "Move the job off the node, and replace the cable."),
        Evidence("GPUFabricPortSlow", "network", "node", 74, "Reseat or replace the slow port's cable."),
        Evidence("GPUFabricPortLossy", "network", "node", 72, "Check the port's cable and its switch."),
        Evidence("GPUFabricPortCongested", "network", "node", 55, "Look for a slow uplink, or pack the job closer."),
        CoverageQuery("network", "node:fabric_ports_missing:count"),
        _panel(
            "Fabric traffic",
            "Bps",
            {"{{node}} {{direction}}": "node:fabric_bytes:rate"},
            "Bytes over each node's ports.",
            "Alike on all the nodes of a job.",
            "Traffic that stops while the GPUs read busy is a hang.",
        ),
        _panel(
            "Congestion",
            "short",
            {
                "{{node}} {{device}} wait ticks": "port:fabric_wait_ticks:rate",
                "{{node}} {{device}} notices": "port:fabric_congestion_notices:rate",
            },
            "Ticks spent waiting to send, and RoCE congestion notices, each second.",
            "Low, and alike on all ports.",
            "Follow GPUFabricPortCongested.",
        ),
        _panel(
            "Port errors",
            "ops",
            {"{{node}} {{device}}": "port:fabric_errors:rate"},
            "Damaged, dropped and out-of-sequence packets.",
            "Zero.",
            "Follow GPUFabricPortLossy.",
            limit=AlertLimit("GPUFabricPortLossy", "per_minute", scale=1 / 60),
        ),
        Panel(
            "One port, one node, or many?",
            "investigate",
            "table",
            "short",
            {
                "Nodes": f"count by (cluster, alertname) (group by (cluster, alertname, node) ({_TROUBLED}))",
                "Alerts": f"count by (cluster, alertname) ({_TROUBLED})",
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
    ),
    enabled=src.is_on(SECTION),
    problems=lambda context: src.pool_problems(_fabric(context).pools, context),
)
