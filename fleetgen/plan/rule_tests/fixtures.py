"""The pools, teams and one-node simulated clusters that the emitted tests are about."""

from __future__ import annotations

import math
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.memo import once_for_each
from fleetgen.model import ClusterContext, SimCluster
from fleetgen.model.teams import of_teams_alone
from fleetgen.sim import build
from fleetgen.spec import globs
from fleetgen.spec.allocation import DEVICE_PLUGIN
from fleetgen.spec.fleet import Fleet, Pool, Range, Team
from fleetgen.spec.hardware import Model

NODE, POD = "gpu-node-0", "job-0"
_BUSY = 0.7  # the pod's SM activity
_TEAMLESS_NAMESPACE = "no-team"
_USUAL_CARDS = (2, 3)  # the card counts that test cases use; a pool may select its nodes by that count


@dataclass(frozen=True)
class Fixture:
    """A node whose cards are all held by one busy pod."""

    pool: Pool | None  # None: it is in no pool
    team: Team | None = None
    namespace: str = _TEAMLESS_NAMESPACE
    node: str = NODE

    @cached_property
    def labels(self) -> dict[str, str]:
        """The labels of an alert about the node's first card."""
        return {
            "node": self.node,
            "gpu": "0",
            "UUID": f"GPU-{self.node}-0",
            "pool": self.pool.name if self.pool else names.NO_POOL,
            "namespace": self.namespace,
            "pod": POD,
            "team": self.team.name if self.team else names.NO_TEAM,
        }

    def sim(self, context: ClusterContext, cards: int) -> SimCluster:
        """A simulated cluster of this node. Its cards report every field, as the tests are of rules, not hardware."""
        pool = self.pool or _undeclared(context, cards)
        if any(other.vendor.count_label in other.selector for other in context.pools):
            cards = max(cards, pool.gpus_per_node.max)
        sim = SimCluster()
        node = build.add_node(sim, self.node, pool, cards, _with_every_field(pool.models[0]))
        build.start_pod(sim, self.namespace, POD, node, build.free_units(node), _BUSY)
        if self.team and context.fleet.team_label:
            sim.namespace_labels[self.namespace] = {context.fleet.team_label: self.team.name}
        return sim


@once_for_each
def _with_every_field(model: Model) -> Model:
    return replace(model, profiling=True, nvlink=True, row_remap=True, lacks=frozenset())


def _undeclared(context: ClusterContext, cards: int) -> Pool:
    """A pool that stands for a node in none: whole cards of the first pool's vendor, with an exporter."""
    first = context.pools[0]
    return replace(
        first,
        name=first.name if first.allocation.has_exporter else names.NO_POOL,
        models=(Model("Sample-GPU"),),
        gpus_per_node=Range(cards, cards),
        own_selector={},
        allocation=DEVICE_PLUGIN,
        mig=None,
        partitions=1,
        replicas=1,
        shared_resource=first.vendor.resource,
    )


def sample_pools(context: ClusterContext) -> list[Pool | None]:
    """The pools that a sample node can be in, the least shared first, and then None for a node in no pool.

    Among equals the spec's order counts, so that a pool that is added to its end changes no test.
    Nearly every case needs telemetry, so a pool without an exporter is not among them.
    """

    def taken_by(sim: SimCluster) -> Pool | None:
        labels = sim.nodes[0].labels
        return next((p for p in context.pools if all(labels.get(k) in v for k, v in p.selector.items())), None)

    def reachable(pool: Pool | None) -> bool:
        return all(taken_by(Fixture(pool).sim(context, cards)) is pool for cards in _USUAL_CARDS)

    def units_on_a_card(pool: Pool | None) -> float:
        return pool.devices_per_card * pool.replicas if pool else math.inf

    written = sorted((pool for pool in context.pools if pool.allocation.has_exporter), key=lambda pool: pool.at)
    return sorted(filter(reachable, (*written, None)), key=units_on_a_card)


@once_for_each
def in_stable_order(fleet: Fleet) -> list[Team]:
    return sorted(fleet.teams, key=lambda team: names.digest(team.name))


@of_teams_alone
def sample_teams(context: ClusterContext) -> list[tuple[Team | None, str]]:
    """Each team with a namespace that is surely its own, and then a namespace of no team.

    The teams are in the order of their names' digests, so a new team seldom comes first, whatever it is called.
    """
    found: list[tuple[Team | None, str]] = []
    all_patterns = {pattern for team in context.fleet.teams for pattern in team.patterns(context.name)}
    for team in in_stable_order(context.fleet):
        patterns = team.patterns(context.name)
        examples = [pattern for pattern in patterns if not globs.is_glob(pattern)]
        examples += [name for p in patterns if (name := p.replace("*", "sample").replace("?", "x")) not in all_patterns]
        if examples or context.fleet.team_label:
            found.append((team, examples[0] if examples else "labelled-sample"))
    if not any(
        _TEAMLESS_NAMESPACE.startswith(globs.fixed_start(p)) and fnmatchcase(_TEAMLESS_NAMESPACE, p)
        for p in all_patterns
    ):
        found.append((None, _TEAMLESS_NAMESPACE))
    return found
