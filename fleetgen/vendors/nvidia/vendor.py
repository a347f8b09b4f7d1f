"""NVIDIA as a vendor: its catalogue, and how its software labels a node and names a resource."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import cast

from fleetgen.spec.allocation import DRA, PASSTHROUGH
from fleetgen.spec.fleet import Cluster, Pool
from fleetgen.spec.hardware import Model
from fleetgen.spec.schema import Schema
from fleetgen.spec.stack import Stack
from fleetgen.spec.value import Value
from fleetgen.spec.vendor import SpecFiles, Vendor
from fleetgen.vendors.nvidia.exporter.keys import CLUSTER_KEYS
from fleetgen.vendors.nvidia.exporter.resolve import resolve_exporter
from fleetgen.vendors.nvidia.exporter.settings import DcgmSettings
from fleetgen.vendors.nvidia.hardware.models import BRANDS, catalogue
from fleetgen.vendors.nvidia.labels import (
    COUNT_LABEL,
    DEPLOY_DRA_EXPORTER_LABEL,
    DEPLOY_EXPORTER_LABEL,
    GPU_RESOURCE,
    PRESENT_LABEL,
    PRODUCT_LABEL,
    REPLICAS_LABEL,
    VM_WORKLOADS,
    WORKLOAD_LABEL,
)


class _Nvidia(Vendor):
    def models(self) -> tuple[Model, ...]:
        return catalogue()

    def cluster_keys(self) -> Mapping[str, Schema]:
        return CLUSTER_KEYS

    def resolve(self, cluster: Value, pools: tuple[Pool, ...], stack: Stack, files: SpecFiles) -> DcgmSettings:
        return resolve_exporter(cluster, pools, stack, files)

    def product_values(self, pool: Pool) -> tuple[str, ...]:
        suffix = ""
        if pool.mig and pool.mig.single:
            suffix = f"-MIG-{next(iter(pool.mig.profiles))}".replace("+", ".")
        if pool.plugin_replicas > 1 and pool.shared_resource == GPU_RESOURCE:
            suffix += "-SHARED"
        return tuple(model.product + suffix for model in pool.models)

    def product_in(self, value: str) -> str:
        return value.removesuffix("-SHARED").partition("-MIG-")[0]

    def instance_resource(self, pool: Pool, profile: str) -> str:
        if not pool.mig or pool.mig.single:
            return pool.shared_resource
        renamed = ".shared" if pool.shared_resource.endswith(".shared") else ""
        return f"nvidia.com/mig-{profile.replace('+', '.')}{renamed}"

    def is_partitioned(self, product_value: str, resources: Collection[str]) -> bool:
        return "-MIG-" in product_value or any("_mig_" in resource for resource in resources)

    def node_labels(self, pool: Pool, model: Model, cards: int) -> dict[str, str]:
        """Under MIG `single` the count label counts instances, and under `mixed` the replicas label reads 0.

        Feature discovery, which gives the product and the count, may not run where the device plugin does not.
        """
        if pool.allocation in (DRA, PASSTHROUGH) and pool.own_selector:
            return {PRESENT_LABEL: "true"}
        instances = pool.mig.instances if pool.mig and pool.mig.single else 0
        return {
            PRESENT_LABEL: "true",
            DEPLOY_EXPORTER_LABEL: "true",
            **super().node_labels(pool, model, cards),
            COUNT_LABEL: str(cards * (instances or 1)),
            REPLICAS_LABEL: "0" if pool.mig and not instances else str(pool.plugin_replicas),
        }


NVIDIA = _Nvidia(
    title="NVIDIA",
    brands=BRANDS,
    resource=GPU_RESOURCE,
    resource_pattern="nvidia_com_(gpu|gpu_shared|mig_.+)",
    product_label=PRODUCT_LABEL,
    present_label=PRESENT_LABEL,
    count_label=COUNT_LABEL,
    memory_label="nvidia.com/gpu.memory",
    pause_label=DEPLOY_EXPORTER_LABEL,
    dra_pause_label=DEPLOY_DRA_EXPORTER_LABEL,
    passthrough_label=(WORKLOAD_LABEL, VM_WORKLOADS[0]),
    # The sandbox device plugin names a resource after the device, in capitals, as in `nvidia.com/GA102GL_A10`.
    vm_resource_pattern="nvidia_com_([A-Z].*|pgpu)",
    dra_driver="gpu.nvidia.com",
    dra_classes={"gpu.nvidia.com": "whole", "vfio.gpu.nvidia.com": "whole", "mig.nvidia.com": "partitions"},
    unsupported=("partitions",),
)


def dcgm_settings(cluster: Cluster) -> DcgmSettings:
    """How dcgm-exporter runs in a cluster that has an NVIDIA pool."""
    return cast(DcgmSettings, cluster.vendors[NVIDIA])


def nvidia_pools(cluster: Cluster) -> list[Pool]:
    return [pool for pool in cluster.pools if pool.vendor is NVIDIA]
