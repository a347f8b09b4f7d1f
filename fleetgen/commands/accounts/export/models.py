"""Names the model of a node's cards as the catalogue does, so that the exporter's and the spec's spelling are one."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from fleetgen.spec.fleet import Fleet
from fleetgen.spec.hardware import lookup_key, product_label
from fleetgen.vendors import all_vendors


class ModelNames:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._brands = [brand for vendor in all_vendors() for brand in vendor.brands]
        self._products = {
            lookup_key(name, self._brands): model.product
            for model in fleet.models
            for name in (*model.aliases, model.product)
        }
        self._reported: dict[str, str] = {}
        self._of_pools = {
            (cluster.name, pool.name): pool.models[0].product
            for cluster in fleet.clusters
            for pool in cluster.pools
            if len(pool.models) == 1
        }

    def of(self, cluster: str, pool: str, reported: Collection[str] = ()) -> str | None:
        """The model that the cards report or, without telemetry, the pool's if it has only one."""
        if len(reported) != 1:
            return None if reported else self._of_pools.get((cluster, pool))
        (name,) = reported
        if name not in self._reported:
            self._reported[name] = self._products.get(lookup_key(name, self._brands), product_label(name))
        return self._reported[name]

    def catalogue(self) -> Iterator[dict[str, object]]:
        """What is known of each model, in the columns of `accelerators`."""
        vendors = {model.product: vendor.title for vendor in all_vendors() for model in vendor.models()}
        for model in self._fleet.models:
            facts = {"memory_gb": model.memory_gb, "power_watts": model.power_watts}
            yield {"model": model.product, "vendor": vendors.get(model.product), **facts}
