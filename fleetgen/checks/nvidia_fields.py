"""Warns of what is left out because the exporter lacks a field, and refuses a counters file that it cannot load."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model import Alert, Record
from fleetgen.plan.left_out import losses
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.problems import Check, Problem
from fleetgen.vendors.nvidia.exporter.counters_file import accepts, counters_file, rows_for
from fleetgen.vendors.nvidia.exporter.fields import MAX_FIELDS, fields
from fleetgen.vendors.nvidia.exporter.source import DCGM_EXPORTER, dcgm_fields
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

LEFT_OUT = Check(
    "exporter/missing-field", "A rule or panel that needs a field which the exporter lacks is left out.", warning=True
)
TOO_MANY = Check("exporter/too-many-fields", f"DCGM watches at most {MAX_FIELDS} fields in a group.")
TWO_NAMES = Check("exporter/two-names", "Where two names stand for one field, the exporter publishes only the first.")
RENAMED = Check("exporter/renamed", "One scrape can store a field under only one of its names.", warning=True)
REJECTED = Check("exporter/rejected-field", "An exporter crash-loops on a field name that it does not know.")
PER_POD = Check(
    "exporter/per-pod-series",
    "Naming every pod on a shared card changes the sums, and from exporter 4.8.2 the values, that others read.",
    warning=True,
)


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.clusters_with(NVIDIA):
        if DCGM_EXPORTER.pools_of(cluster.context):
            yield from _left_out(plan, cluster)
        yield from _counters_file(cluster)
        yield from _existing_queries(cluster)


def _left_out(plan: Plan, cluster: ClusterPlan) -> Iterator[Problem]:
    exporter = dcgm_settings(cluster.context.cluster)
    positions = {rule.name: rule.at for rule in cluster.context.declarations if isinstance(rule, Record | Alert)}
    for metrics, lost in losses(plan, cluster).items():
        if not (rows := rows_for(metrics)):
            continue
        lacks = "does not publish" if exporter.install == "existing" else "may not know"
        wanted = ", ".join(row.name for row in rows)
        key = "gpu_operator" if exporter.install == "operator" else "exporter"
        cause = f"the exporter in {cluster.name} {lacks} {wanted}, so these are left out: {', '.join(lost)}"
        fix = f"Set `{key}.version` to a release whose exporter has it."
        if exporter.install == "existing" and accepts(cluster.context, rows):
            fix = f"Have its owner add to its counters file: {' and '.join(f'`{row.line}`' for row in rows)}"
        yield LEFT_OUT(next(filter(None, map(positions.get, lost)), exporter.at), cause, fix)


def _counters_file(cluster: ClusterPlan) -> Iterator[Problem]:
    exporter = dcgm_settings(cluster.context.cluster)
    read = dcgm_fields(cluster.scraped)
    if exporter.install != "existing" and len(rows := counters_file(cluster.context, read)) > MAX_FIELDS:
        yield TOO_MANY(
            exporter.at, f"{cluster.name} would collect {len(rows)} DCGM fields", "Read or keep fewer fields."
        )
    for row in exporter.kept_rows:
        if row.name in fields() and fields()[row.name].rejected_by.issuperset(exporter.versions):
            cause = f"the counters have {row.name}, which exporter {', '.join(exporter.versions)} does not know"
            yield REJECTED(exporter.at, cause, "Correct the version, or remove the row.")
    by_id = {fields()[f.name].id: f for f in read if f in cluster.context.declarations and not f.custom}
    for field in (field for field in read if fields()[field.name].id):
        if (first := by_id.setdefault(fields()[field.name].id, field)) is not field:
            readers = (rule.declared.at for rule in cluster.rules if field.name in rule.query.metrics)
            at = field.at or next(filter(None, readers), exporter.at)
            yield TWO_NAMES(at, f"{field.name} is another name of {first.name}", f"Read {first.name}.")


def _existing_queries(cluster: ClusterPlan) -> Iterator[Problem]:
    exporter = dcgm_settings(cluster.context.cluster)
    if (exporter.keeps_fields or exporter.extra_rows) and not exporter.scraped_elsewhere:
        for published, stored in cluster.scrape_of(DCGM_EXPORTER).renamed.items():
            yield RENAMED(
                exporter.at, f"{published} is stored as {stored}, which the rules read", "Change your queries to it."
            )
    if exporter.needs_host_pids:
        cause = (
            f"in {cluster.name}, GPU_UTIL and FB_USED become each pod's own use, for which the exporter gets hostPID"
        )
        yield PER_POD(exporter.at, cause, "Check your autoscalers' thresholds, or set `exporter.virtual_gpus: false`.")
