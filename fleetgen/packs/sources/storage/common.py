"""The simulation, records, alerts and panels that the storage systems share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    Metric,
    Record,
    Remedy,
    Runbook,
    Sample,
    SimTarget,
    Source,
    TestContext,
    Threshold,
)
from fleetgen.model.dashboards import Panel
from fleetgen.packs.dashboards.common import on_chosen_nodes
from fleetgen.packs.sources.absence import Needed, lacking
from fleetgen.packs.sources.common import AlertCases, covers, nodes_in_pools
from fleetgen.packs.sources.storage.keys import client_count, storage_pools, storage_settings
from fleetgen.promql.text import bracket, first_of, labelled

SLOW = Fault(
    "storage-slow",
    "cluster",
    {"storage_seconds": 0.4, "ceiling": 0.25},
    "Reads and writes take a hundred times longer.",
)
OPERATIONS = ("read", "write")
REQUESTS = 200  # each second, in the simulator
AFFECTS = "Slow reads starve data loaders. Slow writes stop a whole job at each checkpoint."


def simulated_seconds(target: SimTarget) -> float:
    """The seconds that simulated requests take in all, each second."""
    return REQUESTS * float(target.sim.control.state.get("storage_seconds", 0.004))


def simulated_bytes(target: SimTarget) -> float:
    return REQUESTS * 2**20 * float(target.sim.control.state.get("ceiling", 1))


def mount_counter(
    name: str, source: Source, label: str, value: Callable[[SimTarget], float], *variants: dict[str, str]
) -> Metric:
    """A counter for each mount, which `label` names, and for each variant of its other labels."""
    variants = variants or ({},)

    def simulate(target: SimTarget) -> Iterator[Sample]:
        if covers(storage_pools(target.context), target.node):
            for mount in range(storage_settings(target.context).mounts_per_node):
                yield from (({label: f"data{mount}", **variant}, value(target)) for variant in variants)

    def count(context: ClusterContext) -> int:
        return client_count(context) * storage_settings(context).mounts_per_node * len(variants)

    return Metric(name, source, (label, *variants[0]), count, simulate, "counter")


def by_operation(query: Callable[[str], str]) -> str:
    return first_of([labelled(query(operation), "operation", operation) for operation in OPERATIONS])


def client_record(name: str, doc: str, query: Callable[[str], str]) -> Record:
    """A record with a series for reads and one for writes, on each node that mounts the storage."""
    return Record(
        name,
        doc,
        lambda context: f"{bracket(by_operation(query))}\nand on (node) {nodes_in_pools(storage_pools(context))}",
        lambda context: 2 * client_count(context),
        basis="upper bound",
    )


def silent_record(name: str, title: str, needs: Callable[[ClusterContext], Iterable[Needed]]) -> Record:
    """A record of the nodes that should report on a file system, and lack series that its rules read."""

    def expr(context: ClusterContext) -> str:
        silent = lacking("node:gpu_watched:info", "node", needs(context))
        return f"{bracket(silent)}\nand on (node) {nodes_in_pools(storage_pools(context))}"

    return Record(
        f"node:{name}_silent:info",
        f"1 for each GPU node that should report {title} telemetry and lacks some, with the first that is `missing`.",
        expr,
        lambda context: 0,
    )


def slow_cases(test: TestContext) -> tuple[AlertTest, ...]:
    limits = test["read_seconds"], test["write_seconds"]
    slow, fast = SLOW.with_value(2 * max(limits)), SLOW.with_value(min(limits) / 2)
    return AlertTest("storage is slow", True, (slow,)), AlertTest("storage is within its thresholds", False, (fast,))


def latency_alert(
    name: str, doc: str, record: str, *, labels: tuple[str, ...], summary: str, runbook: Runbook, cases: AlertCases
) -> Alert:
    """One alert for both reads and writes. Its value is the highest latency that is over its threshold."""
    return Alert(
        name,
        doc,
        "warning",
        15 * MINUTE,
        f'max by ({", ".join(labels)}) (\n  {record}{{operation="read"}} > $read_seconds\n  or\n'
        f'  {record}{{operation="write"}} > $write_seconds\n)',
        thresholds={
            "read_seconds": Threshold(0.05, "The mean time of a read, in seconds.", 0.005, 60),
            "write_seconds": Threshold(0.2, "The mean time of a write, in seconds.", 0.005, 60),
        },
        labels=labels,
        summary=summary,
        description="A storage request takes {{ $value | humanizeDuration }} on average.",
        runbook=runbook,
        remedy=Remedy("investigate") if "node" in labels else None,
        cases=cases,
        dashboard="investigate",
    )


def latency_panel(title: str, legend: str, query: str, shows: str) -> Panel:
    return Panel(
        title,
        "investigate",
        "timeseries",
        "s",
        {legend: query},
        shows=shows,
        good="A few milliseconds.",
        when_bad="If nodes see slow requests while the server is fast, look at the network or the client.",
        section="Storage",
    )


def traffic_panel(title: str, record: str) -> Panel:
    return Panel(
        title,
        "investigate",
        "timeseries",
        "Bps",
        {"{{operation}}": f"sum by (operation) ({on_chosen_nodes(f'{record}{{$cluster}}')})"},
        shows="The bytes that the chosen nodes read and write each second.",
        good="Steady reads, and short bursts of writes.",
        when_bad="Long stretches of writes while the GPUs are idle mean that checkpoints are slow.",
        section="Storage",
    )
