"""AMD as a vendor: its catalogue, and how its software labels a node and names a resource."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import cast

from fleetgen.spec.fleet import Cluster, Pool
from fleetgen.spec.hardware import Model
from fleetgen.spec.schema import Schema
from fleetgen.spec.stack import Stack
from fleetgen.spec.value import Value
from fleetgen.spec.vendor import SpecFiles, Vendor
from fleetgen.vendors.amd.exporter.keys import CLUSTER_KEYS
from fleetgen.vendors.amd.exporter.resolve import resolve_exporter
from fleetgen.vendors.amd.exporter.settings import AmdSettings
from fleetgen.vendors.amd.labels import GPU_RESOURCE, PARTITIONS, PRESENT_LABEL, PRODUCT_LABEL
from fleetgen.vendors.amd.models import BRANDS, CATALOGUE, PRODUCT_VALUES

SPLIT_MODES = "|".join(mode for mode, count in PARTITIONS.items() if count > 1)


class _Amd(Vendor):
    def models(self) -> tuple[Model, ...]:
        return CATALOGUE

    def cluster_keys(self) -> Mapping[str, Schema]:
        return CLUSTER_KEYS

    def resolve(self, cluster: Value, pools: tuple[Pool, ...], stack: Stack, files: SpecFiles) -> AmdSettings:
        return resolve_exporter(cluster, pools, stack, files)

    def product_values(self, pool: Pool) -> tuple[str, ...]:
        return tuple(value for model in pool.models for value in PRODUCT_VALUES.get(model.product, (model.product,)))

    def is_partitioned(self, product_value: str, resources: Collection[str]) -> bool:
        return any(re.match(f"amd_com_({SPLIT_MODES})_", resource) for resource in resources)

    def node_labels(self, pool: Pool, model: Model, cards: int) -> dict[str, str]:
        return {PRESENT_LABEL: "true", PRODUCT_LABEL: model.product}


AMD = _Amd(
    title="AMD",
    brands=BRANDS,
    resource=GPU_RESOURCE,
    # Under the device plugin's `mixed` naming, a resource is called after its compute and memory modes.
    resource_pattern=f"amd_com_(gpu|({'|'.join(PARTITIONS)})_nps[0-9])",
    product_label=PRODUCT_LABEL,
    present_label=PRESENT_LABEL,
    unsupported=("mig", "sharing", "dra", "hami", "kai"),
)


def amd_settings(cluster: Cluster) -> AmdSettings:
    """How AMD's exporter runs in a cluster that has an AMD pool."""
    return cast(AmdSettings, cluster.vendors[AMD])


def amd_pools(cluster: Cluster) -> list[Pool]:
    return [pool for pool in cluster.pools if pool.vendor is AMD]
