"""How many series dcgm-exporter makes of a field, which follows from the pools' hardware, MIG and sharing."""

from __future__ import annotations

from fleetgen.model.context import ClusterContext
from fleetgen.spec.fleet import Cluster, Pool
from fleetgen.vendors.nvidia.exporter.fields import FieldFacts, fields
from fleetgen.vendors.nvidia.vendor import dcgm_settings, nvidia_pools


def measured_pools(cluster: Cluster) -> list[Pool]:
    """The pools whose nodes run the exporter."""
    return [pool for pool in nvidia_pools(cluster) if pool.allocation.has_exporter]


def has_admin_claim(cluster: Cluster) -> bool:
    """Whether the GPU Operator may be in DRA mode, where the exporter's pod claims each whole card, adding a series."""
    return dcgm_settings(cluster).dra_mode is not False


def pools_with(cluster: Cluster, name: str) -> list[Pool]:
    """The pools that have a model which reports this field."""
    return [pool for pool in measured_pools(cluster) if any(map(fields()[name].supported_by, pool.models))]


def series_on_card(context: ClusterContext, pool: Pool, field: FieldFacts) -> int:
    """How many series of a field one card of the pool has."""
    exporter = dcgm_settings(context.cluster)
    if not any(map(field.supported_by, pool.models)):
        return 0
    if field.fanout > 1:
        return field.fanout
    per_device = pool.plugin_replicas
    if not pool.mig and has_admin_claim(context.cluster):
        per_device += 1
    if field.per_process and exporter.reports_per_process:
        per_device += 1  # the device's own value, besides each pod's
    if not pool.mig:
        return per_device
    of_instances = pool.mig.instances * per_device if field.on_instances else 0
    of_card = 1 if exporter.reports_partitioned_cards and field.on_partitioned_card else 0
    return of_instances + of_card


def field_series(context: ClusterContext, name: str) -> int:
    """How many series of a field the cluster has."""
    return sum(pool.cards * series_on_card(context, pool, fields()[name]) for pool in measured_pools(context.cluster))


def cards_with(context: ClusterContext, *field_names: str) -> int:
    """How many cards report any of these fields."""
    reported = [fields()[name] for name in field_names if dcgm_settings(context.cluster).reports(fields()[name])]
    pools = measured_pools(context.cluster)
    return sum(pool.cards for pool in pools if any(series_on_card(context, pool, field) for field in reported))


def card_count(context: ClusterContext) -> int:
    return sum(pool.cards for pool in measured_pools(context.cluster))


def instance_count(context: ClusterContext) -> int:
    return sum(pool.mig_instances for pool in measured_pools(context.cluster))


def device_count(context: ClusterContext, field: str = "") -> int:
    """How many cards and MIG instances the exporter reports on, in the pools that have `field` if that is given."""
    with_partitioned = dcgm_settings(context.cluster).reports_partitioned_cards
    pools = pools_with(context.cluster, field) if field else measured_pools(context.cluster)
    return sum(pool.mig_instances + (pool.cards if with_partitioned or not pool.mig else 0) for pool in pools)


def holder_count(context: ClusterContext) -> int:
    """How many pods can hold NVIDIA's cards, instances and replicas at once."""
    return sum(pool.units for pool in measured_pools(context.cluster))
