"""The names that fleetgen has taken since its first release. A spec that had one for its own use must still build."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fleetgen.model import Alert, Metric, Pack
from fleetgen.model.evidence import Evidence
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.pack import Declaration, declared_by
from fleetgen.model.rules import VendorSteps
from fleetgen.vendors import EXPORTERS

LATER_ALERTS = frozenset(
    {
        "GPUFabricCounterFull",
        "GPUInventoryMismatch",
        "GPUInventoryStale",
        "GPUNotAllocatable",
        "GPUPageRetirementPending",
        "GPUPowerMismatch",
        "GPUProfilingStuck",
        "GPUUsedWithoutRequest",
        "GPUXidNVLink",
    }
)
LATER_METRICS = frozenset(
    {
        *(name for exporter in EXPORTERS for name in exporter.later_metrics),
        "kube_lease_renew_time",
        "kube_node_spec_taint",
        "kube_pod_init_container_info",
        "kube_pod_init_container_status_running",
        "kube_pod_owner",
        "volcano_queue_real_capacity_scalar_resources",
        "volcano_queue_request_scalar_resources",
    }
)
# Only the records that have series on a healthy cluster, and so count in the budget.
LATER_RECORDS = frozenset(
    {
        "node:gpu_advertised_cards:sum",
        "node:gpu_cards_claimed:max",
        "node:gpu_cards_seen:max",
        "node:gpu_device_share:ratio",
        "node:gpu_replicas_declared:max",
        "node:gpu_units_allocatable:sum",
        "node:gpus_offered:sum",
    }
)


def without_replaced_alerts(packs: Sequence[Pack]) -> list[Pack]:
    """The packs without each later alert whose name the spec gives to its own, and without what refers to it."""
    replaced = LATER_ALERTS & {alert.name for alert in declared_by(packs, Alert) if alert.custom}
    if not replaced:
        return list(packs)

    def others(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name not in replaced)

    def kept(entry: Declaration) -> Declaration | None:
        match entry:
            case Alert(custom=False, name=name) | Evidence(alert=name) if name in replaced:
                return None
            case VendorSteps():
                return replace(entry, alerts=others(entry.alerts))
            case Inhibit():
                sources, targets = others(entry.sources), others(entry.targets)
                return replace(entry, sources=sources, targets=targets) if sources and targets else None
        return entry

    return [replace(pack, declarations=tuple(filter(None, map(kept, pack.declarations)))) for pack in packs]


def by_name(metrics: Sequence[Metric]) -> dict[str, Metric]:
    """The metrics by name. A later metric that the spec also declares is the built-in one, with the spec's labels."""
    found = {metric.name: metric for metric in metrics}
    own = {metric.name: metric for metric in metrics if metric.custom and metric.name in LATER_METRICS}
    for metric in metrics:
        if metric.name in own and not metric.custom:
            found[metric.name] = replace(metric, labels=tuple(dict.fromkeys(metric.labels + own[metric.name].labels)))
    return found
