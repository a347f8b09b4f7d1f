"""Builds a simulated cluster from the spec's pools, and starts pods in it."""

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle

from fleetgen import names
from fleetgen.model import ClusterContext, SimCard, SimCluster, SimNode, SimPod, SimUnit
from fleetgen.spec.fleet import Pool, Team
from fleetgen.spec.hardware import Model


def add_node(sim: SimCluster, name: str, pool: Pool, cards: int | None = None, model: Model | None = None) -> SimNode:
    """Adds a node of the pool, with the labels that its vendor and the pool's selector call for."""
    count, model = cards or pool.gpus_per_node.max, model or pool.models[0]
    labels = pool.vendor.node_labels(pool, model, count)
    labels |= {key: values[0] for key, values in pool.selector.items() if labels.get(key) not in values}
    installed = [SimCard(index, f"GPU-{name}-{index}", model, _units(pool)) for index in range(count)]
    node = SimNode(name, labels, installed, pool.name, pool.allocation.name)
    sim.nodes.append(node)
    return node


def _units(pool: Pool) -> list[SimUnit]:
    counts = pool.mig.profiles if pool.mig else {"": pool.partitions}
    profiles = [profile for profile, count in counts.items() for _ in range(count)]
    replicas = range(pool.replicas) if pool.replicas > 1 else [None]
    return [
        SimUnit(pool.resource(profile), profile, index + 1 if profile or pool.partitions > 1 else 0, replica)
        for index, profile in enumerate(profiles)
        for replica in replicas
    ]


def free_units(node: SimNode, resource: str | None = None) -> list[SimUnit]:
    return [u for card in node.cards for u in card.units if not u.holder and resource in (None, u.resource)]


def start_pod(
    sim: SimCluster, namespace: str, name: str, node: SimNode, units: list[SimUnit], activity: float
) -> SimPod:
    pod = SimPod(namespace, name, node.name, state={"activity": activity})
    for unit in units:
        unit.pod = pod
        pod.requests[unit.resource] = pod.requests.get(unit.resource, 0) + 1
    sim.pods.append(pod)
    return pod


def remove_pod(sim: SimCluster, pod: SimPod) -> None:
    pod.state["phase"] = "Succeeded"
    sim.pods.remove(pod)


def empty_cluster(context: ClusterContext, nodes: Callable[[Pool], int] = lambda pool: pool.nodes.max) -> SimCluster:
    """A simulated cluster with every pool's nodes and no pods. They alternate among models, prices and commitments."""
    sim = SimCluster()
    for pool in context.pools:
        for index in range(nodes(pool)):
            name = f"sim-{names.slug(pool.name)}-{index}"
            node = add_node(sim, name, pool, model=pool.models[index % len(pool.models)])
            for selectors in ([p.selector for p in pool.prices], [c.selector for c in pool.commitments]):
                chosen = selectors[index % len(selectors)] if selectors else {}
                node.labels |= {key: values[0] for key, values in chosen.items() if key not in node.labels}
    return sim


def add_namespaces(sim: SimCluster, context: ClusterContext) -> dict[str, Team | None]:
    """Makes up a namespace for each pattern of each team here, or one without a team, and returns their teams."""
    found: dict[str, Team | None] = {}
    label = context.fleet.team_label
    for team in context.fleet.teams:
        patterns = team.patterns(context.name)
        found |= {pattern.replace("*", "sim").replace("?", "x"): team for pattern in patterns}
        if label and not patterns:
            found[namespace := names.slug(f"sim-{team.name}")] = team
            sim.namespace_labels[namespace] = {label: team.name}
    if label and not found:
        sim.namespace_labels["sim"] = {label: "sim"}
    return found or {"sim": None}


def full_cluster(context: ClusterContext, activity: float = 0.7) -> SimCluster:
    """The cluster that budgets count: pools at their maximum, and a pod on every card, MIG instance and replica."""
    sim = empty_cluster(context)
    namespaces = cycle(add_namespaces(sim, context))
    for node in sim.nodes:
        for unit in free_units(node):
            start_pod(sim, next(namespaces), f"sim-job-{len(sim.pods)}", node, [unit], activity)
    return sim
