"""`sources.storage`, and what its three systems have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fleetgen.durations import MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    Metric,
    Record,
    Runbook,
    Sample,
    SimTarget,
    Source,
    TestContext,
    Threshold,
)
from fleetgen.model.dashboards import Panel
from fleetgen.model.evidence import Category
from fleetgen.model.scrapes import Addresses, Pods, ScrapeJob
from fleetgen.packs.sources import common as src
from fleetgen.problems import Check
from fleetgen.promql.text import bracket, first_of, labelled
from fleetgen.spec import schema as s
from fleetgen.spec.auth import SecretKey
from fleetgen.spec.value import Value

NO_SYSTEM = Check("sources/no-storage-system", "A storage source that names no system would collect nothing.")


@dataclass(frozen=True)
class Storage:
    nfs: bool
    exports: int
    lustre: Pods | None
    vast: ScrapeJob | None
    pools: src.Pools


def _secret(value: Value) -> SecretKey:
    return SecretKey(value["secret"].scalar, value["key"].scalar)


def _vast(value: Value) -> ScrapeJob:
    return ScrapeJob(
        Addresses({value["address"].scalar: {}}),
        path="/api/prometheusmetrics/",
        min_interval=MINUTE,
        https=True,
        ca=_secret(value["ca"]) if value["ca"] else None,
        login=(_secret(value["username"]), _secret(value["password"])),
        prerequisites="VAST 4.7 or later, and a read-only user in the Secrets that the spec names.",
    )


def _resolve(value: Value) -> Storage:
    lustre = value["lustre"]
    if not (value["nfs"].scalar or lustre or value["vast"]):
        value.report(NO_SYSTEM, "`storage` names no system", "Add `nfs: true`, `lustre` or `vast`.")
    return Storage(
        value["nfs"].scalar,
        value["mounts_per_node"].scalar,
        Pods(src.selector_of(lustre["selector"]), lustre["port"].scalar) if lustre else None,
        _vast(value["vast"]) if value["vast"] else None,
        src.pools_of(value),
    )


SECTION = src.section(
    "storage",
    s.record(
        "Shared storage.",
        {
            "nfs": s.boolean("NFS latency and throughput, from node-exporter's `mountstats`.", False),
            "lustre": s.record(
                "Lustre throughput and health, from lustre_exporter on each node.",
                {"selector": src.pod_selector("The labels of its pods."), "port": src.port_name("metrics")},
                required=("selector",),
            ),
            "vast": s.record(
                "A VAST array's own latency.",
                {
                    "address": src.address("Its management address."),
                    "username": s.secret("A read-only user."),
                    "password": s.secret("That user's password."),
                    "ca": s.secret("The certificate that signed the array's, if it is not a public one."),
                },
                required=("address", "username", "password"),
            ),
            "mounts_per_node": s.integer("The exports or file systems that a node mounts.", 2, minimum=1, maximum=1000),
            "pools": src.POOLS,
        },
    ),
    _resolve,
)


def of(context: ClusterContext) -> Storage:
    return src.settings(SECTION, context)


def _described(context: ClusterContext) -> str | None:
    storage = SECTION.of(context.cluster)
    on = storage and {"node-exporter (NFS)": storage.nfs, "lustre_exporter": storage.lustre, "VAST": storage.vast}
    return ", ".join(name for name, given in on.items() if given) if on else None


CATEGORY = Category(50, "Shared storage", _described, SECTION.key)

SLOW = Fault(
    "storage-slow",
    "cluster",
    {"storage_seconds": 0.4, "ceiling": 0.25},
    "Reads and writes take a hundred times longer.",
)
OPERATIONS = ("read", "write")
REQUESTS = 200  # each second, in the simulator
AFFECTS = "Slow reads starve data loaders. Slow writes stop a whole job at each checkpoint."


def has(system: str) -> Callable[[ClusterContext], bool]:
    return lambda context: bool(getattr(SECTION.of(context.cluster), system, None))


def pools(context: ClusterContext) -> src.Pools:
    return of(context).pools


def nodes(context: ClusterContext) -> int:
    return src.node_count(pools(context), context)


def simulated_seconds(target: SimTarget) -> float:
    """Spent on requests each second."""
    return REQUESTS * float(target.sim.control.state.get("storage_seconds", 0.004))


def simulated_bytes(target: SimTarget) -> float:
    return REQUESTS * 2**20 * float(target.sim.control.state.get("ceiling", 1))


def per_mount(
    name: str, source: Source, label: str, value: Callable[[SimTarget], float], *variants: dict[str, str]
) -> Metric:
    """A counter for each mount, which `label` names, and for each variant of its other labels."""
    variants = variants or ({},)

    def simulate(target: SimTarget) -> Iterator[Sample]:
        for mount in range(of(target.context).exports if src.covers(pools(target.context), target.node) else 0):
            yield from (({label: f"data{mount}", **settings}, value(target)) for settings in variants)

    def count(context: ClusterContext) -> int:
        return nodes(context) * of(context).exports * len(variants)

    return Metric(name, source, (label, *variants[0]), count, simulate, "counter")


def by_operation(query: Callable[[str], str]) -> str:
    return first_of([labelled(query(operation), "operation", operation) for operation in OPERATIONS])


def of_clients(name: str, doc: str, query: Callable[[str], str]) -> Record:
    """For reads and for writes, on each node that mounts something."""
    return Record(
        name,
        doc,
        lambda context: f"{bracket(by_operation(query))}\nand on (node) {src.in_pools(pools(context))}",
        lambda context: 2 * nodes(context),
        basis="upper bound",
    )


def silent(name: str, sign: str) -> Record:
    return Record(
        f"node:{name}_silent:info",
        "1 for each node that should report on this file system, and does not.",
        lambda context: f"node:gpu_watched:info and on (node) {src.in_pools(pools(context))} unless on (node) {sign}",
        lambda context: 0,
    )


def slow_cases(test: TestContext) -> tuple[AlertTest, ...]:
    limits = test["read_seconds"], test["write_seconds"]
    slow, fast = SLOW.at(2 * max(limits)), SLOW.at(min(limits) / 2)
    return AlertTest("it is slow", True, (slow,)), AlertTest("it is within its limits", False, (fast,))


def slow(name: str, record: str, subject: str, labels: tuple[str, ...], runbook: Runbook) -> Alert:
    """One alert for a subject, whose value is that of the slower operation."""
    return Alert(
        name,
        f"Reads or writes are slow {'on a node' if labels else 'in the storage array'}.",
        "warning",
        15 * MINUTE,
        f'max by ({", ".join(labels)}) (\n  {record}{{operation="read"}} > $read_seconds\n  or\n'
        f'  {record}{{operation="write"}} > $write_seconds\n)',
        thresholds={
            "read_seconds": Threshold(0.05, "The mean time of a read.", 0.005, 60),
            "write_seconds": Threshold(0.2, "The mean time of a write.", 0.005, 60),
        },
        labels=labels,
        summary=f"Storage is slow {subject}.",
        description="A request takes {{ $value | humanizeDuration }} on average.",
        runbook=runbook,
        cases=src.only_in(pools, slow_cases) if labels else slow_cases,
        dashboard="investigate",
    )


def latency_panel(title: str, legend: str, query: str, shows: str) -> Panel:
    when_bad = "Slow nodes with a fast server point to the network or the client."
    return Panel(
        title,
        "investigate",
        "timeseries",
        "s",
        {legend: query},
        shows,
        "A few milliseconds.",
        when_bad,
        section="Storage",
    )


def traffic_panel(title: str, record: str) -> Panel:
    return Panel(
        title,
        "investigate",
        "timeseries",
        "Bps",
        {"{{operation}}": f"sum by (operation) ({src.chosen(f'{record}{{$cluster}}')})"},
        shows="What the chosen nodes read and write.",
        good="Steady reads, and short bursts of writes.",
        when_bad="Long plateaus of writes while the GPUs rest are slow checkpoints.",
        section="Storage",
    )
