"""One cluster of a fleet, with the counts that size its series."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from fleetgen.spec import globs
from fleetgen.spec.fleet import Cluster, Exporter, Fleet, Pool, Team
from fleetgen.spec.sections.budgets import BUDGETS
from fleetgen.vendors.nvidia.exporter.versions import FieldFacts, fields


@dataclass(frozen=True, eq=False)
class ClusterContext:
    """Counts are for a healthy cluster, its pools at their maximum and a pod on every card, slice and replica."""

    fleet: Fleet
    cluster: Cluster

    @property
    def name(self) -> str:
        return self.cluster.name

    @property
    def pools(self) -> tuple[Pool, ...]:
        return self.cluster.pools

    @property
    def exporter(self) -> Exporter:
        return self.cluster.exporter

    @property
    def nodes(self) -> int:
        return sum(pool.nodes.max for pool in self.pools)

    @property
    def cards(self) -> int:
        return sum(pool.cards for pool in self.pools)

    @property
    def slices(self) -> int:
        return sum(pool.slices for pool in self.pools)

    @property
    def devices(self) -> int:
        """The cards and MIG instances that the exporter reports on."""
        return self.slices + sum(pool.cards for pool in self.pools if self.exporter.sliced_cards or not pool.mig)

    @property
    def pods(self) -> int:
        return sum(pool.units for pool in self.pools)

    @cached_property
    def namespaces(self) -> int:
        """An estimate: no spec says how many namespaces exist."""
        return BUDGETS.of(self.fleet).assume.other_namespaces + sum(map(self.namespaces_of, self.fleet.teams))

    def namespaces_of(self, team: Team) -> int:
        patterns = team.patterns(self.name) or ["*"] * bool(self.fleet.team_label)
        return sum(BUDGETS.of(self.fleet).assume.namespaces_per_glob if globs.is_glob(p) else 1 for p in patterns)

    @cached_property
    def teams(self) -> int:
        """Those that can hold GPUs here, with `unassigned`."""
        return 1 + sum(bool(self.fleet.team_label or team.patterns(self.name)) for team in self.fleet.teams)

    def copies(self, pool: Pool, field: FieldFacts) -> int:
        """How many series of a field one card of the pool has."""
        if not any(map(field.supported_by, pool.models)):
            return 0
        if field.fanout > 1:
            return field.fanout
        per_device = pool.replicas + (field.per_process and self.exporter.reports_per_process)
        if not pool.mig:
            return per_device
        return pool.mig.instances * per_device * field.on_slices + (self.exporter.sliced_cards and field.on_sliced_card)

    def field_series(self, name: str) -> int:
        return sum(pool.cards * self.copies(pool, fields()[name]) for pool in self.pools)

    def cards_with(self, *field_names: str) -> int:
        """How many cards report any of these fields."""
        facts = [fields()[name] for name in field_names if self.exporter.reports(fields()[name])]
        return sum(pool.cards for pool in self.pools if any(self.copies(pool, field) for field in facts))
