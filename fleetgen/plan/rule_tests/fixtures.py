"""The pools, teams and one-node scenes that the emitted tests are about."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from fleetgen import names
from fleetgen.model import ClusterContext, SimCluster
from fleetgen.sim import build
from fleetgen.spec import globs
from fleetgen.spec.fleet import Pool, Range, Team
from fleetgen.spec.hardware import Model

NODE, POD = "gpu-node-0", "job-0"
_BUSY, _NOBODYS = 0.7, "no-team"
_USUAL_CARDS = (2, 3)  # what cases ask for, which a pool may select by


@dataclass(frozen=True)
class Fixture:
    """A node whose cards are all held by one busy pod."""

    pool: Pool | None  # None: it is in no pool
    team: Team | None = None
    namespace: str = _NOBODYS
    node: str = NODE

    @property
    def labels(self) -> dict[str, str]:
        """Those of an alert about its first card."""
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
        """Its cards report every field, since these tests are of the rules and not of the hardware."""
        like = self.pool or replace(
            context.pools[0], models=(Model("Sample-GPU"),), own_selector={}, mig=None, replicas=1,
            shared_resource=context.pools[0].vendor.resource, gpus_per_node=Range(cards, cards),
        )  # fmt: skip
        if any(pool.vendor.count_label in pool.selector for pool in context.pools):
            cards = max(cards, like.gpus_per_node.max)
        sim, model = SimCluster(), replace(like.models[0], profiling=True, nvlink=True, row_remap=True)
        node = build.add_node(sim, self.node, like, cards, model)
        build.start_pod(sim, self.namespace, POD, node, build.free_units(node), _BUSY)
        if self.team and context.fleet.team_label:
            sim.namespace_labels[self.namespace] = {context.fleet.team_label: self.team.name}
        return sim


def sample_pools(context: ClusterContext) -> list[Pool | None]:
    """The pools whose sample node is theirs and no earlier pool's, the simplest first, and then no pool."""

    def taken_by(sim: SimCluster) -> Pool | None:
        labels = sim.nodes[0].labels
        return next((p for p in context.pools if all(labels.get(k) in v for k, v in p.selector.items())), None)

    def reachable(pool: Pool | None) -> bool:
        return all(taken_by(Fixture(pool).sim(context, cards)) is pool for cards in _USUAL_CARDS)

    def units_on_a_card(pool: Pool | None) -> float:
        return (pool.mig.instances if pool.mig else 1) * pool.replicas if pool else math.inf

    return sorted(filter(reachable, (*context.pools, None)), key=units_on_a_card)


def sample_teams(context: ClusterContext) -> Iterator[tuple[Team | None, str]]:
    """Each team with a namespace that is surely its own, and then a namespace of no team."""
    claimed = {pattern for team in context.fleet.teams for pattern in team.patterns(context.name)}
    for team in context.fleet.teams:
        own = team.patterns(context.name)
        examples = [pattern for pattern in own if not globs.is_glob(pattern)]
        examples += [name for p in own if (name := p.replace("*", "sample").replace("?", "x")) not in claimed]
        if examples or context.fleet.team_label:
            yield team, examples[0] if examples else "labelled-sample"
    if not any(_NOBODYS.startswith(globs.fixed_start(p)) and fnmatchcase(_NOBODYS, p) for p in claimed):
        yield None, _NOBODYS
