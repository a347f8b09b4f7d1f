"""Which devices AMD's exporter reports a metric on, and so how many series the metric has."""

from __future__ import annotations

from typing import Literal

from fleetgen.dataclass import dataclass
from fleetgen.model.context import ClusterContext
from fleetgen.spec.fleet import Pool
from fleetgen.spec.hardware import Model
from fleetgen.vendors.amd.models import MI3XX
from fleetgen.vendors.amd.vendor import amd_pools

_COMPUTE_DIES = 8


@dataclass(frozen=True)
class Reach:
    """What has a series of a metric. Those of a `card` and of its `clock`s are on the card's first partition."""

    each: Literal["card", "clock", "device", "compute die"]
    generation: str = ""  # the only one that reports the metric

    def includes(self, model: Model) -> bool:
        return self.generation not in model.lacks

    def on_device(self, model: Model, partitions: int, is_first: bool) -> int:
        """How many series one device has, of a card that is split into so many."""
        if not self.includes(model):
            return 0
        dies = 1 if MI3XX in model.lacks else _COMPUTE_DIES
        if self.each == "compute die":
            return max(1, dies // partitions)
        if self.each == "device":
            return 1
        return 0 if not is_first else dies if self.each == "clock" else 1

    def series(self, context: ClusterContext) -> int:
        return sum(pool.cards * self._on_card(pool) for pool in reporting_pools(context))

    def _on_card(self, pool: Pool) -> int:
        parts = range(pool.partitions)
        return max(sum(self.on_device(model, len(parts), part == 0) for part in parts) for model in pool.models)


def reporting_pools(context: ClusterContext) -> list[Pool]:
    """The pools whose nodes run AMD's exporter."""
    return [pool for pool in amd_pools(context.cluster) if pool.allocation.has_exporter]


card_count = Reach("card").series
device_count = Reach("device").series


def partition_count(context: ClusterContext) -> int:
    return sum(pool.units for pool in reporting_pools(context) if pool.partitions > 1)
