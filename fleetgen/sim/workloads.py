"""What simulated pods do with their GPUs. A workload's shape is a pure function of a seed and a second."""

from __future__ import annotations

import math
import zlib
from collections import Counter, deque
from collections.abc import Callable, Mapping
from itertools import cycle

from fleetgen.dataclass import dataclass
from fleetgen.durations import DAY, HOUR, MINUTE
from fleetgen.model import ClusterContext, SimCluster, SimNode, SimPod, SimUnit
from fleetgen.sim import build
from fleetgen.spec.fleet import Pool

State = dict[str, float]  # of a pod: `activity`, `memory`, and perhaps `utilization` and `occupancy`, each 0-1
Shape = Callable[[str, float], State]  # second 0 is midday


def _chance(*keys: object) -> float:
    """A pseudo-random number from 0 to 1, the same in every process. The square hides the checksum's linearity."""
    return (zlib.crc32(repr(keys).encode()) ** 2 >> 16) % 2**16 / 2**16


def _jitter(seed: str, second: float, size: float) -> float:
    return size * (2 * _chance(seed, int(second // MINUTE)) - 1)


def training(seed: str, second: float) -> State:
    """A training job: steady and high, but for two minutes early in each hour in which it writes a checkpoint."""
    saving = (second - (3 + 9 * _chance(seed, "checkpoint")) * MINUTE) % HOUR < 2 * MINUTE
    level = 0.05 if saving else 0.68 + 0.17 * _chance(seed, "level") + _jitter(seed, second, 0.03)
    return {"activity": round(level, 3), "memory": 0.9}


def inference(seed: str, second: float) -> State:
    """An inference server: busiest in the afternoon, and a third of that at night."""
    daylight = math.cos(2 * math.pi * (second - (1 + 2 * _chance(seed, "peak")) * HOUR) / DAY)
    return {"activity": round(0.4 + 0.2 * daylight + _jitter(seed, second, 0.04), 3), "memory": 0.85}


def notebook(seed: str, second: float) -> State:
    """A notebook: it holds memory, and computes for five minutes in fifty, which keeps the idle alert quiet."""
    running = (second - (20 + 10 * _chance(seed, "cell")) * MINUTE) % (50 * MINUTE) < 5 * MINUTE
    return {"activity": round(0.2 + _jitter(seed, second, 0.1), 3) if running else 0.0, "memory": 0.3}


def tiny_kernel(seed: str, second: float) -> State:
    """One small kernel always runs, so utilization reads 100% while nearly all of the card waits."""
    activity = round(0.08 + _jitter(seed, second, 0.01), 3)
    return {"activity": activity, "utilization": 1.0, "occupancy": 0.04, "memory": 0.1}


@dataclass(frozen=True)
class Workloads:
    """The simulated pods, each with the shape that its state follows over time."""

    shapes: Mapping[SimPod, Shape]
    seed: int

    def advance(self, second: float) -> None:
        for pod, shape in self.shapes.items():
            pod.state.update(shape(f"{self.seed}/{pod.state['job']}", second))


def populate(sim: SimCluster, context: ClusterContext, seed: int = 0) -> Workloads:
    """Fills the nodes with pods of each shape and leaves a few GPUs free. Teams take turns, within their quotas.

    In a pool of whole cards, three nodes in four are one training job's; the others have a mixture. Smaller pools
    have only the mixture, with one training job across their nodes.
    """
    owners = deque(build.add_namespaces(sim, context).items())
    if label := context.fleet.team_label:
        sim.namespace_labels |= {namespace: {label: team.name} for namespace, team in owners if team}
    held: Counter[object] = Counter()
    shapes: dict[SimPod, Shape] = {}

    def start(shape: Shape, pool: Pool, ranks: list[tuple[SimNode, list[SimUnit]]]) -> None:
        gpus = sum(pool.shares[unit.resource] for _, units in ranks for unit in units)
        for _ in range(len(owners)):
            namespace, team = owners[0]
            owners.rotate(-1)
            quota = team.quota_gpus if team and team.quota_gpus is not None else math.inf
            if held[team and team.name] + math.ceil(gpus) <= quota:
                held[team and team.name] += math.ceil(gpus)
                job = f"sim-{shape.__name__.replace('_', '-')}-{len(shapes)}"
                for rank, (node, units) in enumerate(ranks):
                    pod = build.start_pod(sim, namespace, f"{job}-{rank}" if len(ranks) > 1 else job, node, units, 0)
                    pod.state |= {"workload": shape.__name__, "job": job}
                    shapes[pod] = shape
                return

    for pool in context.pools:
        whole_cards = not pool.mig and pool.partitions == pool.replicas == 1
        turns = cycle([inference, tiny_kernel, notebook, None])
        nodes = [node for node in sim.nodes if node.pool == pool.name]
        for group in (nodes[first : first + 4] for first in range(0, len(nodes), 4)):
            if whole_cards and len(group) == 4:
                start(training, pool, [(node, build.free_units(node)) for node in group[:3]])
                group = group[3:]
            elif whole_cards and (half := len(group[0].cards) // 2):
                start(training, pool, [(node, build.free_units(node)[:half]) for node in group])
            for node in group:
                for unit in build.free_units(node):
                    if shape := next(turns):
                        start(shape, pool, [(node, [unit])])
    if sim.pods:  # a job that waits its turn, which is no fault
        first, waiting = sim.pods[0], {"unschedulable": True, "gated": True}
        sim.pods.append(SimPod(first.namespace, "sim-queued", requests=dict(first.requests), state=waiting))
    workloads = Workloads(shapes, seed)
    workloads.advance(0)
    return workloads
