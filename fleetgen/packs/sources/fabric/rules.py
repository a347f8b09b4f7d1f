"""The fabric's records and alerts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Fault, Pack, Record, Runbook, TestContext, Threshold
from fleetgen.model.evidence import CoverageQuery, Evidence
from fleetgen.model.inhibitions import Inhibit
from fleetgen.packs.sources.common import (
    NODE_EXPORTER_POD,
    PODS_ON_NODE,
    AlertCases,
    absence_alert,
    is_on,
    job_matcher,
    nodes_in_pools,
    only_in_pools,
    outage_cases,
    pool_problems,
    threshold_cases,
    with_state,
)
from fleetgen.packs.sources.fabric.keys import FABRIC, fabric_node_count, fabric_settings, port_count
from fleetgen.packs.sources.fabric.metrics import (
    CONGESTED,
    DOWN,
    ERROR_COUNTERS,
    FLAPPING,
    LOSSY,
    METRICS,
    PORT_DOWN,
    SLOW,
    simulated_ports,
)
from fleetgen.packs.sources.fabric.panels import PANELS
from fleetgen.promql.text import combined, first_of, labelled, one_of, substitute

_PORT = ("node", "device", "port")


def _record(name: str, doc: str, template: str, series: Callable[[ClusterContext], int] = port_count) -> Record:
    def expr(context: ClusterContext) -> str:
        fabric = fabric_settings(context)
        ours = ", ".join([job_matcher("fabric"), *([one_of("device", fabric.devices)] if fabric.devices else [])])
        nodes, port = nodes_in_pools(fabric.pools), ", ".join(_PORT)
        return substitute(
            template, ours=ours, nodes=nodes, port=port, ports=fabric.ports, speed=fabric.bytes_per_second
        )

    return Record(name, doc, expr, series, basis="estimate")


def _rate(counter: str, by: str = "max by ($port)") -> str:
    return f"{by} (rate(node_infiniband_{counter}_total{{$ours}}[$window]))"


_on_fabric_pools = partial(only_in_pools, lambda context: fabric_settings(context).pools)


def _port_cases(fault: Fault, name: str, threshold: str, firing: float = 2, quiet: float = 0.5) -> AlertCases:
    def cases(test: TestContext) -> Iterable[AlertTest]:
        first = simulated_ports(fabric_settings(test.context))[0]
        return threshold_cases(fault, name, firing * test[threshold], quiet * test[threshold], **first)

    return _on_fabric_pools(cases)


def _congested_cases(test: TestContext) -> Iterator[AlertTest]:
    yield from _port_cases(CONGESTED, "it waits to send", "wait_ticks")(test)
    yield AlertTest("RoCE slows it", True, (with_state(CONGESTED, congestion_notices=2 * test["notices"]),))


def _widespread_cases(test: TestContext) -> Iterator[AlertTest]:
    count = math.ceil(test["nodes"])
    for name, affected in (("many nodes lose a port", count), ("one node fewer does", count - 1)):
        given = {f'node:fabric_ports_missing:count{{node="node-{i}"}}': (0, float(i < affected)) for i in range(count)}
        yield AlertTest(name, affected == count, given=given)


_CONFIRM = f"On the host:\n\n```sh\nibstat DEVICE\nmlxlink -d DEVICE -c -e -m\n```\n\n{PODS_ON_NODE}"
_AFFECTS = "Every distributed job with a rank on this node."
_CABLE = (
    "Stop new work with `kubectl cordon NODE`. Reseat and clean the cable at both ends; then replace it or its optics."
)


def _port_alert(
    name: str,
    verb: str,
    expr: str,
    description: str,
    means: str,
    act: str,
    cases: AlertCases,
    **thresholds: Threshold,
) -> Alert:
    return Alert(
        name,
        f"A fabric port {verb}.",
        "warning",
        10 * MINUTE,
        expr,
        thresholds=thresholds,
        labels=_PORT,
        summary=f"{{{{ $labels.device }}}} of {{{{ $labels.node }}}} {verb}.",
        description=description,
        runbook=Runbook(means=means, affects=_AFFECTS, confirm=_CONFIRM, act=act),
        cases=cases,
        dashboard="investigate",
    )


PACK = Pack(
    "fabric",
    (
        *(CONGESTED, PORT_DOWN, SLOW, FLAPPING, LOSSY, DOWN),
        *METRICS,
        _record(
            "port:fabric_active:bool",
            "1 while the port is active. One without a cable reads 0 for ever.",
            "max by ($port) (node_infiniband_state_id{$ours} == bool 4) and on (node) $nodes",
        ),
        _record(
            "node:fabric_ports_missing:count",
            "How many fewer ports are active than the spec says.",
            "clamp_min($ports - sum by (node) (port:fabric_active:bool), 0)",
            fabric_node_count,
        ),
        _record(
            "node:fabric_expected:info",
            "1 for each node that should report ports.",
            "node:gpu_watched:info and on (node) $nodes",
            fabric_node_count,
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
            combined("sum", "$port", [_rate(counter) for counter in ERROR_COUNTERS]) + "\nand on (node) $nodes",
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
                    labelled(_rate(f"port_data_{direction}_bytes", "sum by (node)"), "direction", direction)
                    for direction in ("transmitted", "received")
                ]
            )
            + "\n) and on (node) $nodes",
            lambda context: 2 * fabric_node_count(context),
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
            cases=_on_fabric_pools(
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
                confirm="`count by (device) (port:fabric_active:bool == 0)` shows whether it is one rail. "
                "On a host that still has its links:\n\n```sh\nsminfo\niblinkinfo --down\n```",
                act="Find the switch that the ports share, and call whoever runs the fabric. Do not drain the nodes; "
                "`kubectl cordon NODE` keeps new jobs off them meanwhile.",
            ),
            cases=_widespread_cases,
            dashboard="investigate",
        ),
        _port_alert(
            "GPUFabricPortSlow",
            "runs below its speed",
            expr="port:fabric_speed:ratio < $share",
            description="It runs at {{ $value | humanizePercentage }} of the speed in the spec.",
            means="The link has trained to fewer lanes or a lower rate. If this is a storage or management adapter, "
            "list the others under `sources.fabric.devices`.",
            act=_CABLE,
            cases=_port_cases(SLOW, "it is slow", "share", 0.5, 1.01),
            share=Threshold(0.99, "Its share of the speed in the spec.", 0.01, 1),
        ),
        _port_alert(
            "GPUFabricPortFlapping",
            "keeps losing its link",
            expr="port:fabric_flaps:increase1h >= $per_hour",
            description="Its link went down {{ $value | humanize }} times in the last hour.",
            means="The link drops and comes back. Each drop can end a collective with a time-out.",
            act=_CABLE,
            cases=_port_cases(FLAPPING, "it flaps", "per_hour", 15, 0.5),
            per_hour=Threshold(3, "Drops in an hour.", 1, 1e6),
        ),
        _port_alert(
            "GPUFabricPortLossy",
            "loses packets",
            expr="60 * port:fabric_errors:rate > $per_minute",
            description="It has {{ $value | humanize }} errors a minute.",
            means="Packets arrive damaged or out of order, or are dropped, and must be sent again.",
            act="For drops without symbol errors, check that the switches keep this traffic lossless. "
            f"Otherwise: {_CABLE}",
            cases=_port_cases(LOSSY, "errors keep rising", "per_minute"),
            per_minute=Threshold(60, "Errors a minute.", 0.01, 1e9),
        ),
        _port_alert(
            "GPUFabricPortCongested",
            "is held back by congestion",
            expr="port:fabric_wait_ticks:rate > $wait_ticks\nor\nport:fabric_congestion_notices:rate > $notices",
            description="It counts {{ $value | humanize }} wait ticks or congestion notices a second.",
            means="The port has data, and the fabric will not take it. A tick's length depends on the adapter, "
            "so compare with healthy ports under load and set the thresholds from those.",
            act="For one node, look for a slow link on its path with `ibdiagnet`. For many, look for a failed uplink, "
            "and for jobs that are spread over more switches than they need.",
            cases=_on_fabric_pools(_congested_cases),
            wait_ticks=Threshold(1e7, "InfiniBand: ticks a second spent waiting to send.", 1),
            notices=Threshold(5000, "RoCE: congestion notices a second.", 1),
        ),
        absence_alert(
            "GPUFabricTelemetryAbsent",
            "A Ready GPU node that should have fabric ports reports none.",
            "Fabric telemetry",
            "node:fabric_expected:info unless on (node) node:fabric_ports_missing:count",
            ("node",),
            Runbook(
                means="node-exporter is down, or finds no RDMA device on the node.",
                affects="The network reads as not observed for the node's jobs. Without a driver, they have no fabric.",
                confirm=f"{NODE_EXPORTER_POD}\n\nOn the host, `ls /sys/class/infiniband` lists the devices.",
                act="Load the adapters' driver. If the node has none, leave its pool out of `sources.fabric.pools`.",
            ),
            _on_fabric_pools(lambda test: outage_cases(DOWN)),
        ),
        Inhibit(("GPUFabricOutage",), ("GPUFabricPortDown",)),
        Evidence("GPUFabricPortDown", "network", "node", 78, "Move the job off the node, and repair its port."),
        Evidence("GPUFabricPortFlapping", "network", "node", 76, "Move the job off the node, and replace the cable."),
        Evidence("GPUFabricPortSlow", "network", "node", 74, "Reseat or replace the slow port's cable."),
        Evidence("GPUFabricPortLossy", "network", "node", 72, "Check the port's cable and its switch."),
        Evidence("GPUFabricPortCongested", "network", "node", 55, "Look for a slow uplink, or pack the job closer."),
        CoverageQuery("network", "node:fabric_ports_missing:count"),
        *PANELS,
    ),
    enabled=is_on(FABRIC),
    problems=lambda context: pool_problems(fabric_settings(context).pools, context),
)
