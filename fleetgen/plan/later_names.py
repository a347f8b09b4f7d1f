"""The names that fleetgen has taken since its first release. A spec that had one for its own use must still build."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from fleetgen import names
from fleetgen.model import Alert, AlertTest, ClusterContext, Metric, Pack, Record, TestContext
from fleetgen.model.dashboards import Panel, Series
from fleetgen.model.evidence import Evidence
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.pack import Declaration, declared_by
from fleetgen.model.rollups import LONG_TIERS, rollups_in
from fleetgen.model.rules import VendorSteps, query_template
from fleetgen.vendors import EXPORTERS

LATER_ALERTS = frozenset(
    {
        "GPUAlertmanagerAbsent",
        "GPUCollectorBehind",
        "GPUCollectorDown",
        "GPUCollectorLosesSamples",
        "GPUCollectorNearBudget",
        "GPUCollectorSilent",
        "GPUCollectorUnhealthy",
        "GPUCollectorsSplit",
        "GPUFabricCounterFull",
        "GPUInventoryMismatch",
        "GPUInventoryStale",
        "GPUJobHitByFault",
        "GPUKernelLogDropped",
        "GPUKernelLogMissing",
        "GPUNodeDrift",
        "GPUNodeOutOfService",
        "GPUNotAllocatable",
        "GPUPageRetirementPending",
        "GPUPowerMismatch",
        "GPUProfilingStuck",
        "GPUResetOverdue",
        "GPUTeamProxyDown",
        "GPUThanosCompactorFailing",
        "GPUThanosStoreFailing",
        "GPUUsedWithoutRequest",
        "GPUXidNVLink",
    }
)
LATER_METRICS = frozenset(
    {
        *(name for exporter in EXPORTERS for name in exporter.later_metrics),
        "alloy_component_controller_running_components",
        "alloy_config_last_load_successful",
        "cluster_node_peers",
        "kube_deployment_status_replicas_available",
        "kube_lease_renew_time",
        "kube_node_info",
        "kube_node_spec_taint",
        "kube_pod_annotations",
        "kube_pod_info",
        "kube_pod_init_container_info",
        "kube_pod_init_container_status_running",
        "kube_pod_owner",
        "kube_pod_resourceclaim_info",
        "loki_source_journal_target_lines_total",
        "loki_write_dropped_entries_total",
        "otelcol_exporter_enqueue_failed_metric_points_total",
        "otelcol_exporter_send_failed_metric_points_total",
        "otelcol_exporter_sent_metric_points_total",
        "prometheus_notifications_alertmanagers_discovered",
        "prometheus_remote_storage_samples_total",
        "thanos_blocks_meta_sync_failures_total",
        "thanos_compact_retries_total",
        "thanos_shipper_dir_sync_failures_total",
        "thanos_status",
        "vllm:prompt_tokens_total",
        "volcano_queue_real_capacity_scalar_resources",
        "volcano_queue_request_scalar_resources",
    }
)
# Records of the first release that it did not send to a hub.
LATER_SENT_LIVE = frozenset(
    {
        "node:bmc_reporting:info",
        "node:gpu_hourly_price:max",
        "node:gpu_pool:info",
        "node:gpus_allocated:sum",
        "node:gpus_expected:sum",
        "pod:gpus_busy:sum",
    }
)
LATER_RECORDS = frozenset(
    {
        *(f"{level}:gpus_idle:sum" for level in ("pod", "node", "pool", "namespace", "team", "cluster", "fleet")),
        "alert:gpu_quiet:info",
        "cluster:gpu_coverage:sum",
        "cluster:gpu_faults_counted:info",
        "cluster:points_sent_per_minute:sum",
        "cluster:rule_interval_seconds:max",
        "container:gpu_fraction:ratio",
        "device:gpu_identity:info",
        "device:gpu_listed:info",
        "device:gpu_placed:info",
        "gpu:activity_contradicted:info",
        "gpu:activity_stuck:info",
        "gpu:awaits_reset:info",
        "gpu:counted_watts:max",
        "gpu:firmware_cycles:total",
        "gpu:gone:info",
        "gpu:healthy:bool",
        "gpu:heat_limited_cycles:total",
        "gpu:memory_celsius:max",
        "gpu:missing:info",
        "gpu:needs_reset:info",
        "gpu:page_retirement_pending:info",
        "gpu:reset_readings:max",
        "gpu:reset_watch:max",
        "gpu:thermal_throttle:ratio",
        "gpu:unlike_peers:info",
        "gpu:vanished_seconds:max",
        "gpu:video_busy:info",
        "node:gpu_advertised_cards:sum",
        "node:gpu_allocation:info",
        "node:gpu_card_memory_mib:max",
        "node:gpu_cards_before_loss:max",
        "node:gpu_cards_claimed:max",
        "node:gpu_cards_seen:max",
        "node:gpu_check:info",
        "node:gpu_check_time_seconds:max",
        "node:gpu_check_verdict:max",
        "node:gpu_compute_dies:max",
        "node:gpu_created_seconds:max",
        "node:gpu_device_share:ratio",
        "node:gpu_drift:ratio",
        "node:gpu_exporter_disabled:info",
        "node:gpu_fault:info",
        "node:gpu_fault_due_seconds:max",
        "node:gpu_machine:info",
        "node:gpu_maintenance_left_seconds:max",
        "node:gpu_out_of_service:info",
        "node:gpu_out_of_service_seconds:max",
        "node:gpu_out_of_service_since:max",
        "node:gpu_overcommit:ratio",
        "node:gpu_partitions:max",
        "node:gpu_passthrough:info",
        "node:gpu_pricing:info",
        "node:gpu_remediation:info",
        "node:gpu_replicas_declared:max",
        "node:gpu_set_aside:info",
        "node:gpu_setting:info",
        "node:gpu_shared_capacity:max",
        "node:gpu_slots:count",
        "node:gpu_unclaimed_use:sum",
        "node:gpu_units_allocatable:sum",
        "node:gpu_uuids:count",
        "node:gpus_coverable:sum",
        "node:gpus_covered:sum",
        "node:gpus_loaded:count",
        "node:gpus_offered:sum",
        "node:gpus_unrequested:sum",
        "pod:gpu_hami_cards:sum",
        "pod:gpu_hami_request:sum",
        "pod:gpu_hami_share:ratio",
        "pod:gpu_hit:info",
        "pod:gpu_kai_request:sum",
        "pod:gpu_kai_sharer:info",
        "pod:gpu_named_share:ratio",
        "pod:gpu_near_fault:info",
        "pod:gpu_quiet:info",
        "pod:gpu_quiet_ended:info",
        "pod:gpu_sidecar_units:max",
        "pod:gpu_untraced:info",
        "pod:gpu_xid_holder:info",
        "pod:input_tokens:total",
        "pod:output_tokens:total",
        "pod:team_gpus_idle:sum",
        "pool:gpu_commitment_cost_per_hour:sum",
        "pool:gpu_commitment_unused_cost_per_hour:sum",
        "pool:gpus_commitment_unused:sum",
        "pool:gpus_committed:sum",
        "port:fabric_counter_full:info",
        "team:gpu_coverage:sum",
        "team:gpu_idle_cost_per_hour:sum",
    }
)


def without_replaced_alerts(packs: Sequence[Pack]) -> list[Pack]:
    """The packs without each later alert whose name the spec gives to its own, and without what refers to it."""
    replaced = LATER_ALERTS & {alert.name for alert in declared_by(packs, Alert) if alert.custom}
    if not replaced:
        return list(packs)

    def others(alerts: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in alerts if name not in replaced)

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


def _with_rollups(record: str) -> list[str]:
    return [record, *(rollup for tier in LONG_TIERS for rollup in rollups_in(tier, record))]


def renamed_records(packs: Sequence[Pack]) -> dict[str, str]:
    """The new names of each later record and its rollups, where the spec uses one of their old names itself."""
    declared: list[Record | Metric] = [*declared_by(packs, Record), *declared_by(packs, Metric)]
    own = {entry.name for entry in declared if entry.custom}
    conditions = (names.condition_record(alert.name) for alert in declared_by(packs, Alert) if alert.remedy)
    return {
        old: new
        for record in (*LATER_RECORDS, names.CONDITIONS, *conditions)
        if own.intersection(_with_rollups(record))
        for old, new in zip(_with_rollups(record), _with_rollups(f"{record}_builtin"), strict=True)
    }


def with_records_renamed(packs: Sequence[Pack]) -> list[Pack]:
    """The packs, with `_builtin` appended to each later record whose name, or rollup's name, the spec uses itself."""
    if not (new_names := renamed_records(packs)):
        return list(packs)
    pattern = re.compile(rf"(?<![\w:])({'|'.join(sorted(new_names))})(?![\w:])")

    def renamed(text: str) -> str:
        return pattern.sub(lambda name: new_names[name[0]], text)

    def panel_query(query: str | Series) -> str | Series:
        return renamed(query) if isinstance(query, str) else replace(query, expr=renamed(query.expr))

    def expr(rule: Record | Alert, context: ClusterContext) -> str:
        return renamed(query_template(rule, context) or "")

    def cases(alert: Alert, test: TestContext) -> Iterator[AlertTest]:
        for case in alert.cases(test):
            yield replace(case, given={renamed(series): values for series, values in case.given.items()})

    def adapted(entry: Declaration) -> Declaration:
        match entry:
            case Record(custom=False):
                return replace(entry, name=renamed(entry.name), expr=partial(expr, entry), feeds=renamed(entry.feeds))
            case Alert(custom=False):
                described = replace(entry, description=renamed(entry.description))
                return replace(described, expr=partial(expr, entry), cases=partial(cases, entry))
            case Panel(custom=False):
                return replace(entry, queries={name: panel_query(query) for name, query in entry.queries.items()})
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
