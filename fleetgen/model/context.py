"""One cluster of a fleet as packs see it: its pools, the packs that are on, and the counts that size its series."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from fleetgen.dataclass import dataclass
from fleetgen.durations import MINUTE
from fleetgen.spec import globs
from fleetgen.spec.allocation import DEVICE_PLUGIN, Allocation
from fleetgen.spec.fleet import FULL, LEAN, Cluster, Fleet, Pool, Team
from fleetgen.spec.sections.budgets import BUDGETS

if TYPE_CHECKING:
    from fleetgen.model.allocation import AllocationProvider
    from fleetgen.model.exporters import GpuExporter
    from fleetgen.model.pack import Declaration, Pack

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class ClusterContext:
    """One cluster and its fleet. The counts assume full pools, and a pod on every card, MIG instance and replica."""

    fleet: Fleet
    cluster: Cluster
    all_packs: Sequence[Pack] = ()  # every pack, on or off here, with its declarations for this fleet

    @cached_property
    def packs(self) -> tuple[Pack, ...]:
        """The packs that are on in this cluster. A pack's `enabled` cannot use this."""
        return tuple(pack for pack in self.all_packs if pack.is_on(self))

    @cached_property
    def declarations(self) -> tuple[Declaration, ...]:
        return tuple(entry for pack in self.packs for entry in pack.declarations)

    def declared(self, kind: type[T]) -> list[T]:
        """The declarations of one type in the packs that are on here."""
        if kind not in self._by_kind:
            self._by_kind[kind] = [entry for entry in self.declarations if isinstance(entry, kind)]
        return list(self._by_kind[kind])

    @cached_property
    def _by_kind(self) -> dict[type, list[Any]]:
        return {}

    @cached_property
    def exporters(self) -> list[GpuExporter]:
        """The exporter of each vendor that has a pool here."""
        from fleetgen.model.exporters import GpuExporter  # which imports this module

        return self.declared(GpuExporter)

    @cached_property
    def providers(self) -> dict[str, AllocationProvider]:
        """The allocation providers in use, by name. The device plugin is last, and has the nodes of no pool too."""
        from fleetgen.model.allocation import AllocationProvider  # which imports this module

        declared = {provider.name: provider for provider in self.declared(AllocationProvider)}
        others = sorted({pool.allocation.name for pool in self.pools} - {DEVICE_PLUGIN.name})
        return {name: declared[name] for name in (*others, DEVICE_PLUGIN.name)}

    @cached_property
    def pod_annotations(self) -> list[str]:
        """The keys of the pods' annotations that kube-state-metrics must publish."""
        from fleetgen.model.metrics import PodAnnotations  # which imports this module

        return sorted({key for entry in self.declared(PodAnnotations) for key in entry.keys})

    @cached_property
    def slow_interval(self) -> int:
        """The seconds between evaluations of the `slow` rules: as many whole intervals as fit in two minutes.

        A query looks back five minutes, so a record then survives a missed evaluation. A lean fleet gives that up for
        four minutes. A hosted ruler's delay leaves no room for either, and its CPU is not the user's.
        """
        interval = self.fleet.interval
        if self.fleet.detail == FULL or self.cluster.stack.mode == "alloy":
            return interval
        return (4 if self.fleet.detail == LEAN else 2) * MINUTE // interval * interval

    def pools_by(self, *allocations: Allocation) -> list[Pool]:
        """The pools whose GPUs are handed out in one of these ways."""
        return [pool for pool in self.pools if pool.allocation in allocations]

    @cached_property
    def sample_limit(self) -> int:
        """The most samples that one scrape of a GPU exporter may have."""
        return max(exporter.sample_limit(self) for exporter in self.exporters)

    @property
    def name(self) -> str:
        return self.cluster.name

    @property
    def pools(self) -> tuple[Pool, ...]:
        return self.cluster.pools

    @property
    def nodes(self) -> int:
        return sum(pool.nodes.max for pool in self.pools)

    @property
    def cards(self) -> int:
        return sum(pool.cards for pool in self.pools)

    @property
    def pods(self) -> int:
        return sum(pool.units for pool in self.pools)

    @property
    def measured_nodes(self) -> int:
        """The nodes that have a GPU exporter."""
        return sum(pool.nodes.max for pool in self.pools if pool.allocation.has_exporter)

    @property
    def measured_pods(self) -> int:
        """The pods on nodes that have a GPU exporter."""
        return sum(pool.units for pool in self.pools if pool.allocation.has_exporter)

    @cached_property
    def namespaces(self) -> int:
        """An estimate of the namespaces that hold GPUs, since no spec says how many exist."""
        return BUDGETS.of(self.fleet).assume.other_namespaces + sum(map(self.namespaces_of, self.fleet.teams))

    def namespaces_of(self, team: Team) -> int:
        """An estimate of one team's namespaces in this cluster."""
        patterns = team.patterns(self.name) or (["*"] if self.fleet.team_label else [])
        return sum(BUDGETS.of(self.fleet).assume.namespaces_per_glob if globs.is_glob(p) else 1 for p in patterns)

    @cached_property
    def teams(self) -> int:
        """How many teams can hold GPUs here, counting `unassigned`."""
        return 1 + sum(bool(self.fleet.team_label or team.patterns(self.name)) for team in self.fleet.teams)
