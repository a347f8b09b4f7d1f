"""The fabric's records and alerts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from fleetgen.durations import MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    Pack,
    Record,
    Remedy,
    Runbook,
    TestContext,
    Threshold,
)
from fleetgen.model.evidence import CoverageQuery, Evidence
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.pages import asked, listing
from fleetgen.packs.sources.absence import (
    Extra,
    Needed,
    absence_alert,
    absence_cases,
    any_of,
    lacking,
    waiver,
)
from fleetgen.packs.sources.commands import NODE_EXPORTER_POD, PODS_ON_NODE, on_host
from fleetgen.packs.sources.common import (
    AlertCases,
    PoolFilter,
    is_on,
    job_matcher,
    nodes_in_pools,
    only_in_pools,
    pool_problems,
    threshold_cases,
    with_state,
)
from fleetgen.packs.sources.fabric.keys import FABRIC, Shape, fabric_node_count, fabric_settings, port_count
from fleetgen.packs.sources.fabric.metrics import (
    CONGESTED,
    COUNTER_BITS,
    DOWN,
    ERROR_COUNTERS,
    FLAPPING,
    FULL,
    INCOMPLETE,
    LOSSY,
    METRICS,
    PORT_DOWN,
    SLOW,
    simulated_ports,
)
from fleetgen.packs.sources.fabric.panels import PANELS
from fleetgen.promql.text import bracket, combined, first_of, labelled, one_of, substitute

_PORT = ("node", "device", "port")


def _for_cluster(template: str) -> Callable[[ClusterContext], str]:
    """The query with the placeholders that depend on `sources.fabric` filled in. Its result must have `node`.

    Where the pools' shapes make it differ, there is a branch for the nodes of each.
    """

    def expr(context: ClusterContext) -> str:
        fabric = fabric_settings(context)

        def filled(shape: Shape) -> str:
            ours = ", ".join([job_matcher("fabric"), *([one_of("device", shape.devices)] if shape.devices else [])])
            nodes, port = nodes_in_pools(fabric.pools), ", ".join(_PORT)
            return substitute(
                template, ours=ours, nodes=nodes, port=port, ports=shape.ports, speed=shape.bytes_per_second
            )

        usual, others = filled(fabric.usual), dict[str, PoolFilter]()
        for pool, shape in fabric.by_pool.items():
            if (query := filled(shape)) != usual:
                others.setdefault(query, {})[pool] = fabric.named[pool]
        if not others:
            return usual
        apart = {pool: at for pools in others.values() for pool, at in pools.items()}
        branches = [f"{bracket(query)}\nand on (node) {nodes_in_pools(pools)}" for query, pools in others.items()]
        return first_of([*branches, f"{bracket(usual)}\nunless on (node) {nodes_in_pools(apart)}"])

    return expr


def _first_port(test: TestContext) -> dict[str, str]:
    return simulated_ports(fabric_settings(test.context).shape_of(test.pool.name if test.pool else None))[0]


def _record(name: str, doc: str, template: str, series: Callable[[ClusterContext], int] = port_count) -> Record:
    return Record(name, doc, _for_cluster(template), series, basis="estimate")


def _counter(name: str) -> str:
    return f"node_infiniband_{name}_total{{$ours}}"


def _rate(counter: str) -> str:
    return f"max by ($port) (rate({_counter(counter)}[$window]))"


def _unless_stopped(rate: str, counters: Iterable[str]) -> str:
    """A rate of the fabric's ports, without the zeros that only mean that one of these counters is full."""
    full = f"port:fabric_counter_full:info{{{one_of('counter', (name for name in counters if name in COUNTER_BITS))}}}"
    return f"{rate}\n> on ($port) (0 * max by ($port) ({full}) or on ($port) 0 * port:fabric_active:bool - 1)"


_FULL_COUNTERS = first_of(
    [labelled(f"{_counter(name)} == {2**bits - 1}", "counter", name) for name, bits in COUNTER_BITS.items()]
)
_COUNTERS = Extra("counters", "the ports' counters", "check the adapters' driver; some virtual adapters have none")
# A driver leaves out the counters that its adapter lacks, so errors and congestion each need only one of theirs.
_NEEDED = (
    Needed("node_infiniband_state_id{$ours}"),
    Needed("node_infiniband_rate_bytes_per_second{$ours}"),
    Needed(_counter("link_downed"), extra=_COUNTERS),
    Needed(any_of(*map(_counter, ERROR_COUNTERS)), extra=_COUNTERS),
    Needed(any_of(_counter("port_transmit_wait"), _counter("rp_cnp_packets_handled")), extra=_COUNTERS),
    Needed(_counter("port_data_transmitted_bytes"), extra=_COUNTERS),
    Needed(_counter("port_data_received_bytes"), extra=_COUNTERS),
)


_on_fabric_pools = partial(only_in_pools, lambda context: fabric_settings(context).pools)


def _port_cases(fault: Fault, name: str, threshold: str, firing: float = 2, quiet: float = 0.5) -> AlertCases:
    def cases(test: TestContext) -> Iterable[AlertTest]:
        first = _first_port(test)
        return threshold_cases(fault, name, firing * test[threshold], quiet * test[threshold], **first)

    return _on_fabric_pools(cases)


def _congested_cases(test: TestContext) -> Iterator[AlertTest]:
    yield from _port_cases(CONGESTED, "the port waits to send", "wait_ticks")(test)
    yield AlertTest("RoCE slows the port down", True, (with_state(CONGESTED, congestion_notices=2 * test["notices"]),))


def _full_cases(test: TestContext) -> Iterator[AlertTest]:
    labels = {**_first_port(test), "counter": "symbol_error"}
    yield AlertTest("a counter fills up", True, (FULL,), labels=labels)
    yield AlertTest("a counter rises, and is not full", False, (LOSSY,))


def _widespread_cases(test: TestContext) -> Iterator[AlertTest]:
    count = math.ceil(test["nodes"])
    for name, affected in (("many nodes lose a port", count), ("too few nodes lose a port", count - 1)):
        given = {f'node:fabric_ports_missing:count{{node="node-{i}"}}': (0, float(i < affected)) for i in range(count)}
        yield AlertTest(name, affected == count, given=given)


_DIAGS = "`infiniband-diags`, which has "
_CONFIRM = (
    on_host(
        "ibstat DEVICE\nmlxlink -d DEVICE -c -e -m",
        f"{_DIAGS}`ibstat` and `sminfo`, and the adapter maker's firmware tools (MFT), which have `mlxlink`",
    )
    + f"\n\n{PODS_ON_NODE}"
)
_AFFECTS = "Every distributed job with a rank on this node."
_CABLE = (
    "Stop new work with `kubectl cordon NODE`. Reseat and clean the cable at both ends. If that does not help, "
    "replace the cable or its optics."
)
_BAD_CABLE = Remedy("inspect", drain="when-free", checks=("nccl",), otherwise="replace")
_MAYBE_CABLE = replace(_BAD_CABLE, drain="if-confirmed")


_PORTS = listing("port {{ .Labels.port }} of {{ .Labels.device }}")
_ACTIVE = "port:fabric_active:bool{node=%[1]q}"
# A port without a cable is never active, so those that were are named first. Their adapter may have vanished.
_WENT_DOWN = asked(f"max_over_time({_ACTIVE}[1d]) == 1 unless {_ACTIVE} == 1", "node", order=("device", "port"))
_INACTIVE = asked(f"{_ACTIVE} == 0", "node", order=("device", "port"))
_DOWN_PORTS = (
    f"{{{{ with {_WENT_DOWN} }}}} Went down: {_PORTS}.{{{{ else }}}}"
    f"{{{{ with {_INACTIVE} }}}} Down or without a cable: {_PORTS}.{{{{ end }}}}{{{{ end }}}}"
)


def _port_alert(
    name: str,
    verb: str,
    expr: str,
    description: str,
    means: str,
    act: str,
    remedy: Remedy,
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
        summary=f"Port {{{{ $labels.port }}}} of {{{{ $labels.device }}}} on {{{{ $labels.node }}}} {verb}.",
        description=description,
        runbook=Runbook(means=means, affects=_AFFECTS, confirm=_CONFIRM, act=act),
        remedy=remedy,
        cases=cases,
        dashboard="investigate",
    )


PACK = Pack(
    "fabric",
    (
        *(CONGESTED, PORT_DOWN, SLOW, FLAPPING, LOSSY, FULL, DOWN, INCOMPLETE),
        *METRICS,
        _record(
            "port:fabric_active:bool",
            "1 while the fabric port is active, and otherwise 0. A port without a cable always reads 0.",
            "max by ($port) (node_infiniband_state_id{$ours} == bool 4) and on (node) $nodes",
        ),
        _record(
            "node:fabric_ports_missing:count",
            "How many fewer of the node's fabric ports are active than `sources.fabric.ports_per_node`.",
            "clamp_min($ports - sum by (node) (port:fabric_active:bool), 0)",
            fabric_node_count,
        ),
        _record(
            "node:fabric_expected:info",
            "1 for each GPU node that should report fabric ports.",
            "node:gpu_watched:info and on (node) $nodes",
            fabric_node_count,
        ),
        _record(
            "port:fabric_speed:ratio",
            "An active fabric port's speed, as a share of `sources.fabric.gbps`.",
            "max by ($port) (node_infiniband_rate_bytes_per_second{$ours}) / $speed\n"
            "and on ($port) port:fabric_active:bool == 1",
        ),
        _record(
            "port:fabric_flaps:increase1h",
            "How often a fabric port's link went down in the last hour. Only a port whose link went down in the last "
            "15 minutes has a series.",
            """
            max by ($port) (increase(node_infiniband_link_downed_total{$ours}[1h]))
            and max by ($port) (increase(node_infiniband_link_downed_total{$ours}[15m])) > 0
            and on (node) $nodes
            """,
            lambda context: 0,
        ),
        _record(
            "port:fabric_counter_full:info",
            "1 for each `counter` of a fabric port that has reached its highest value, and so counts no more.",
            f"group by ($port, counter) {bracket(_FULL_COUNTERS)}\nand on (node) $nodes",
            lambda context: 0,
        ),
        _record(
            "port:fabric_errors:rate",
            "A fabric port's symbol errors and damaged, dropped and out-of-sequence packets, each second. "
            "A port that seems to have none, and has a full error counter, has no series.",
            _unless_stopped(combined("sum", "$port", [_rate(counter) for counter in ERROR_COUNTERS]), ERROR_COUNTERS),
        ),
        _record(
            "port:fabric_wait_ticks:rate",
            "The hardware ticks, each second, in which a fabric port had data and could not send it. "
            "A port whose counter is full has no series.",
            _unless_stopped(_rate("port_transmit_wait"), ["port_transmit_wait"]),
        ),
        _record(
            "port:fabric_congestion_notices:rate",
            "The RoCE congestion notices, each second, that made a fabric port slow down.",
            _rate("rp_cnp_packets_handled") + " and on (node) $nodes",
        ),
        _record(
            "node:fabric_bytes:rate",
            "The bytes that cross all of the node's fabric ports each second, by `direction`.",
            "(\n"
            + first_of(
                [
                    labelled(f"sum by (node) ({_rate(f'port_data_{direction}_bytes')})", "direction", direction)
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
            description="{{ $value }} of the node's fabric ports are not active." + _DOWN_PORTS,
            runbook=Runbook(
                means="A cable, optic, adapter or switch port has failed, or the subnet manager has not "
                "set the port up.",
                affects=_AFFECTS,
                confirm=f'`port:fabric_active:bool{{node="NODE"}} == 0` names the device. {_CONFIRM}',
                act="If the port's state is Initializing, check the subnet manager with `sminfo`. "
                f"Otherwise, suspect the cable. {_CABLE}",
            ),
            remedy=_MAYBE_CABLE,
            cases=_on_fabric_pools(
                lambda test: (
                    AlertTest("a port goes down", True, (PORT_DOWN,)),
                    AlertTest("a port is only slow", False, (SLOW,)),
                )
            ),
            dashboard="investigate",
        ),
        Alert(
            "GPUFabricOutage",
            "Many nodes that are in service lose fabric ports within an hour.",
            "critical",
            5 * MINUTE,
            # The second range outlasts a `for` of an hour or more.
            """
            count(
              (
                node:fabric_ports_missing:count > min_over_time(node:fabric_ports_missing:count[1h])
                or node:fabric_ports_missing:count > min_over_time(node:fabric_ports_missing:count[$lasting])
              )
              unless on (node) node:gpu_out_of_service:info
            ) >= $nodes
            """,
            thresholds={"nodes": Threshold(4, "How many nodes must have lost a port.", 2, 200)},
            labels=(),
            summary="Many nodes have lost fabric ports.",
            description="{{ $value }} nodes have fewer active ports than they recently had.",
            runbook=Runbook(
                means="Many cables do not fail at once, so a switch, a switch's power or the subnet manager has "
                "probably failed.",
                affects="Most distributed jobs.",
                confirm="`count by (device) (port:fabric_active:bool == 0)` shows whether the lost ports are all on "
                "one rail. For the next step, choose as NODE one that still has its links. "
                + on_host("sminfo\niblinkinfo --down", f"{_DIAGS}`sminfo` and `iblinkinfo`"),
                act="Find the switch that the ports share, and call whoever runs the fabric. Do not drain the nodes; "
                "`kubectl cordon NODE` keeps new jobs off them meanwhile.",
            ),
            cases=_widespread_cases,
            dashboard="investigate",
        ),
        _port_alert(
            "GPUFabricPortSlow",
            "runs below the speed in the spec",
            expr="port:fabric_speed:ratio < $share",
            description="The port runs at {{ $value | humanizePercentage }} of the speed in the spec.",
            means="The link has trained to fewer lanes or a lower rate. If this is a storage or management adapter, "
            "list the others under `sources.fabric.devices`.",
            act=_CABLE,
            remedy=_MAYBE_CABLE,
            cases=_port_cases(SLOW, "the port is slow", "share", 0.5, 1.01),
            share=Threshold(0.99, "The port's speed, as a share of the speed in the spec.", 0.01, 1),
        ),
        _port_alert(
            "GPUFabricPortFlapping",
            "keeps losing its link",
            expr="port:fabric_flaps:increase1h >= $per_hour",
            description="The port's link went down {{ $value | humanize }} times in the last hour.",
            means="The link drops and comes back. Each drop can end a collective with a time-out.",
            act=_CABLE,
            remedy=_BAD_CABLE,
            cases=_port_cases(FLAPPING, "the port flaps", "per_hour", 15, 0.5),
            per_hour=Threshold(3, "How often the port's link goes down in an hour.", 1, 1e6),
        ),
        _port_alert(
            "GPUFabricPortLossy",
            "loses packets",
            expr="60 * port:fabric_errors:rate > $per_minute",
            description="The port has {{ $value | humanize }} errors a minute.",
            means="Packets arrive damaged or out of order, or are dropped, and must be sent again.",
            act="For drops without symbol errors, check that the switches keep this traffic lossless. "
            f"Otherwise, suspect the cable. {_CABLE}",
            remedy=_MAYBE_CABLE,
            cases=_port_cases(LOSSY, "errors keep rising", "per_minute"),
            per_minute=Threshold(60, "The port's errors a minute.", 0.01, 1e9),
        ),
        _port_alert(
            "GPUFabricPortCongested",
            "is held back by congestion",
            expr="port:fabric_wait_ticks:rate > $wait_ticks\nor\nport:fabric_congestion_notices:rate > $notices",
            description="The port counts {{ $value | humanize }} wait ticks or congestion notices a second.",
            means="The port has data, and the fabric will not take it. A tick's length depends on the adapter, "
            "so compare with healthy ports under load and set the thresholds from those.",
            act="For one node, look for a slow link on its path: install `ibutils2` on the host, and run `ibdiagnet`. "
            "For many, look for a failed uplink, and for jobs that are spread over more switches than they need.",
            remedy=Remedy("investigate"),
            cases=_on_fabric_pools(_congested_cases),
            wait_ticks=Threshold(1e7, "For InfiniBand, the ticks a second that the port spends waiting to send.", 1),
            notices=Threshold(5000, "For RoCE, the congestion notices a second that the port receives.", 1),
        ),
        Alert(
            "GPUFabricCounterFull",
            "An InfiniBand port's counter of errors, lost links or waiting has reached its highest value.",
            "warning",
            10 * MINUTE,
            """
            port:fabric_counter_full:info > 0
            unless (port:fabric_counter_full:info{counter="port_transmit_wait"} and on () vector($wait_counter) == 0)
            """,
            thresholds={"wait_counter": Threshold(1, "1 to alert on a full wait counter, and 0 not to.", 0, 1)},
            labels=(*_PORT, "counter"),
            summary="A counter of port {{ $labels.port }} of {{ $labels.device }} on {{ $labels.node }} is full.",
            description="{{ $labels.counter }} has stopped at its highest value. Until it is reset, the port seems "
            "healthy however bad it is.",
            runbook=Runbook(
                means="InfiniBand's counters stop at their width: 65,535 errors, 255 lost links, or 2^32 - 1 wait "
                "ticks. A bad cable can fill an error counter in minutes. A busy, healthy port fills its wait counter "
                "too, in time.",
                affects=f"{_AFFECTS} The port's other alerts cannot see what this counter counts, and the diagnosis "
                "reports the network as not observed.",
                confirm="A graph of `node_infiniband_COUNTER_total` shows how fast the counter filled. "
                + on_host("perfquery -C DEVICE -P PORT", f"{_DIAGS}`perfquery`"),
                act="Reset the port's counters on the host, which disturbs no job:\n\n"
                "```sh\nperfquery -R -C DEVICE -P PORT\n```\n\nIf the wait counter keeps filling, reset it on a "
                f"schedule. If another counter fills again, suspect the cable. {_CABLE}"
                + waiver("GPUFabricCounterFull", "wait_counter", "To leave wait counters full, and congestion unseen"),
            ),
            remedy=Remedy("investigate"),
            cases=_on_fabric_pools(_full_cases),
            dashboard="investigate",
        ),
        absence_alert(
            "GPUFabricTelemetryAbsent",
            "A Ready GPU node that should have fabric ports reports none, or lacks counters that the rules read.",
            "Fabric telemetry",
            _for_cluster(lacking("node:fabric_expected:info", "node", _NEEDED)),
            ("node",),
            Runbook(
                means="node-exporter is down, or finds no RDMA device on the node. If `missing` is a counter, the "
                "adapters' driver does not publish it.",
                affects="The diagnosis reports the network as not observed for the node's jobs. "
                "If the adapters' driver is missing, those jobs have no fabric.",
                confirm=f"{NODE_EXPORTER_POD}\n\n{on_host('ls /sys/class/infiniband/*/ports/*/counters')}",
                act="Load the adapters' driver. If the node has no such adapters, leave its pool out of "
                "`sources.fabric.pools`.",
            ),
            _on_fabric_pools(lambda test: absence_cases(DOWN, INCOMPLETE, waived=not test["counters"])),
            extras=[_COUNTERS],
        ),
        Inhibit(("GPUFabricOutage",), ("GPUFabricPortDown",)),
        Evidence("GPUFabricPortDown", "network", "node", 78, "Move the job off the node, and repair its port."),
        Evidence(
            "GPUFabricPortFlapping", "network", "node", 76, "Move the job off the node, and have its link checked."
        ),
        Evidence("GPUFabricPortSlow", "network", "node", 74, "Move the job off the node, and have its link checked."),
        Evidence("GPUFabricPortLossy", "network", "node", 72, "Check the port's cable and its switch."),
        Evidence("GPUFabricPortCongested", "network", "node", 55, "Look for a slow uplink, or pack the job closer."),
        CoverageQuery(
            "network",
            "(node:fabric_ports_missing:count and on (node) port:fabric_errors:rate\n"
            "unless on (node) port:fabric_counter_full:info)",
        ),
        *PANELS,
    ),
    enabled=is_on(FABRIC),
    problems=lambda context: pool_problems(fabric_settings(context).named, context),
)
