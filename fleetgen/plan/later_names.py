"""The names that fleetgen has taken since its first release. A spec that had one for its own use must still build."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from fleetgen.model import Alert, AlertTest, ClusterContext, Metric, Pack, Record, TestContext
from fleetgen.model.evidence import Evidence
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.pack import Declaration, declared_by
from fleetgen.model.rules import VendorSteps, query_template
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
        "kube_pod_annotations",
        "kube_pod_info",
        "kube_pod_init_container_info",
        "kube_pod_init_container_status_running",
        "kube_pod_owner",
        "kube_pod_resourceclaim_info",
        "volcano_queue_real_capacity_scalar_resources",
        "volcano_queue_request_scalar_resources",
    }
)
LATER_RECORDS = frozenset(
    {
        *(f"{level}:gpus_idle:sum" for level in ("pod", "node", "pool", "namespace", "team", "cluster", "fleet")),
        "cluster:gpu_coverage:sum",
        "gpu:activity_contradicted:info",
        "gpu:activity_stuck:info",
        "gpu:page_retirement_pending:info",
        "gpu:video_busy:info",
        "node:gpu_advertised_cards:sum",
        "node:gpu_cards_before_loss:max",
        "node:gpu_cards_claimed:max",
        "node:gpu_cards_seen:max",
        "node:gpu_device_share:ratio",
        "node:gpu_exporter_disabled:info",
        "node:gpu_overcommit:ratio",
        "node:gpu_passthrough:info",
        "node:gpu_replicas_declared:max",
        "node:gpu_units_allocatable:sum",
        "node:gpus_offered:sum",
        "node:gpus_unclaimed:sum",
        "node:gpus_unrequested:sum",
        "pod:gpu_quiet:info",
        "pod:gpu_quiet_ended:info",
        "pod:gpu_sidecar_units:max",
        "port:fabric_counter_full:info",
        "team:gpu_idle_cost_per_hour:sum",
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


def with_records_renamed(packs: Sequence[Pack]) -> list[Pack]:
    """The packs, with `_builtin` appended to each later record whose name the spec uses for one of its own."""
    own: list[Record | Metric] = [*declared_by(packs, Record), *declared_by(packs, Metric)]
    if not (taken := LATER_RECORDS & {entry.name for entry in own if entry.custom}):
        return list(packs)
    pattern = re.compile(rf"(?<![\w:])({'|'.join(sorted(taken))})(?![\w:])")

    def renamed(text: str) -> str:
        return pattern.sub(r"\1_builtin", text)

    def expr(rule: Record | Alert, context: ClusterContext) -> str:
        return renamed(query_template(rule, context) or "")

    def cases(alert: Alert, test: TestContext) -> Iterator[AlertTest]:
        for case in alert.cases(test):
            yield replace(case, given={renamed(series): values for series, values in case.given.items()})

    def adapted(entry: Declaration) -> Declaration:
        match entry:
            case Record(custom=False):
                return replace(entry, name=renamed(entry.name), expr=partial(expr, entry))
            case Alert(custom=False):
                return replace(entry, expr=partial(expr, entry), cases=partial(cases, entry))
        return entry

    return [replace(pack, declarations=tuple(map(adapted, pack.declarations))) for pack in packs]


def by_name(metrics: Sequence[Metric]) -> dict[str, Metric]:
    """The metrics by name. A later metric that the spec also declares is the built-in one, with the spec's labels."""
    found = {metric.name: metric for metric in metrics}
    own = {metric.name: metric for metric in metrics if metric.custom and metric.name in LATER_METRICS}
    for metric in metrics:
        if metric.name in own and not metric.custom:
            found[metric.name] = replace(metric, labels=tuple(dict.fromkeys(metric.labels + own[metric.name].labels)))
    return found
