"""The ledger's records for given nodes and pods, written without the rules. Times are Unix seconds."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from fleetgen.commands.simulate import backfill
from fleetgen.process import servers

Series = tuple[dict[str, str], list[tuple[float, float]]]


@dataclass(frozen=True)
class Node:
    name: str
    gpus: int = 8
    price: float | None = 2
    provider_id: str = ""
    pool: str = "train"
    start: float = 0
    end: float = math.inf


@dataclass(frozen=True)
class Pod:
    name: str
    node: str
    gpus: int
    activity: float = 0.75
    team: str = "vision"
    namespace: str = "vision"
    job: str = ""
    start: float = 0
    end: float = math.inf


@contextmanager
def receiver(program: str = "prometheus") -> Iterator[servers.Server]:
    """An empty Prometheus that takes two days of samples, in any order of series."""
    with servers.prometheus({}, *backfill.FLAGS, "--web.enable-remote-write-receiver", program=program) as server:
        yield server


def ledger(times: Sequence[float], nodes: Iterable[Node], pods: Iterable[Pod], **labels: str) -> Iterator[Series]:
    """The records that `export` reads, as evaluations at these times would leave them, each with the labels."""

    def steady(name: str, value: float, during: Sequence[float], **own: str) -> Series:
        return {"__name__": name, **labels, **own}, [(time, value) for time in during]

    def life(of: Node | Pod) -> Sequence[float]:
        return times[bisect_left(times, of.start) : bisect_left(times, of.end)]

    held: dict[str, dict[float, float]] = defaultdict(lambda: defaultdict(float))
    teams: dict[tuple[str, str], set[float]] = defaultdict(set)
    for pod in pods:
        during, own = life(pod), {"node": pod.node, "namespace": pod.namespace, "pod": pod.name}
        busy, idle = pod.gpus * pod.activity, 0 if pod.activity else pod.gpus
        terms = {"allocated": pod.gpus, "busy": busy, "stranded": pod.gpus - busy, "unmeasured": 0, "idle": idle}
        yield from (steady(f"pod:gpus_{term}:sum", gpus, during, **own) for term, gpus in terms.items())
        yield steady("pod:gpu_activity:ratio", pod.activity, during, **own)
        workload = {"workload": pod.job or pod.name, "kind": "job" if pod.job else "pod"}
        yield steady("pod:gpu_workload:info", 1, during, **own, **workload)
        for gpu in range(pod.gpus):
            yield steady("holder:gpu_memory_used:ratio", 0.5, during, **own, gpu=str(gpu))
        teams[pod.namespace, pod.team].update(during)
        for time in during:
            held[pod.node][time] += pod.gpus
    for (namespace, team), seen in teams.items():
        yield steady("namespace:gpu_team:info", 1, sorted(seen), namespace=namespace, team=team)

    installed: dict[float, float] = dict.fromkeys(times, 0)
    for node in nodes:
        during, own = life(node), {"node": node.name, "pool": node.pool}
        yield steady("node:gpus_installed:sum", node.gpus, during, **own)
        yield steady("node:gpus_unavailable:sum", 0, during, **own)
        free = [(time, node.gpus - held[node.name][time]) for time in during]
        yield {"__name__": "node:gpus_free:sum", **labels, **own}, free
        yield steady("node:gpu_machine:info", 1, during, node=node.name, provider_id=node.provider_id)
        yield steady("node:gpu_created_seconds:max", node.start, during, node=node.name)
        if node.price is not None:
            yield steady("node:gpu_hourly_price:max", node.price, during, node=node.name)
        for gpu in range(node.gpus):
            yield steady(
                "gpu:reporting:info", 1, during, node=node.name, gpu=str(gpu), modelName="NVIDIA H100 80GB HBM3"
            )
        for time in during:
            installed[time] += node.gpus
    yield {"__name__": "cluster:gpus_installed:sum", **labels}, list(installed.items())
    yield steady("cluster:gpus_idle:sum", 0, times)  # only its presence is read
    yield steady("cluster:gpu_coverage:sum", 1, times)
    yield steady("cluster:gpu_inventory:info", 1, times)
