"""The counters file that dcgm-exporter runs with, from the metrics that a plan reads."""

from __future__ import annotations

from collections.abc import Iterable

from fleetgen.model.context import ClusterContext
from fleetgen.model.metrics import Metric
from fleetgen.vendors.nvidia.exporter.counters import DRIVER, VBIOS, Counter
from fleetgen.vendors.nvidia.exporter.fields import MAX_FIELDS, fields
from fleetgen.vendors.nvidia.exporter.source import dcgm_fields
from fleetgen.vendors.nvidia.vendor import dcgm_settings


def rows_for(metrics: Iterable[Metric]) -> list[Counter]:
    """The row that publishes each DCGM field among the metrics."""
    return [Counter(field.name, field.kind, field.doc) for field in dcgm_fields(metrics)]


def counters_file(context: ClusterContext, read: Iterable[Metric]) -> list[Counter]:
    """The rows kept for the cluster's existing queries, and a row for each other field that the output reads.

    The labels with the versions come last, if the file has room for them.
    """
    exporter = dcgm_settings(context.cluster)
    rows = [*exporter.kept_rows, *(row for row in rows_for(read) if not exporter.row(fields()[row.name]))]
    listed = {row.name for row in rows}
    labels = [row for row in (DRIVER, VBIOS) if exporter.has_label(row) and row.name not in listed]
    return rows + labels[: max(0, MAX_FIELDS - len(rows))]


def accepts(context: ClusterContext, rows: Iterable[Counter]) -> bool:
    """Whether the cluster's exporter is sure to start with these rows in its counters file."""
    return all(dcgm_settings(context.cluster).accepts(fields()[row.name]) for row in rows)
