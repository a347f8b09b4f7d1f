"""Installs dcgm-exporter through NVIDIA's charts, whichever stack scrapes it."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.spec.fleet import Cluster
from fleetgen.targets.artifacts import Artifact, ReaderChange
from fleetgen.targets.nvidia.left_out import left_out_notes
from fleetgen.targets.nvidia.reader_changes import series_changes
from fleetgen.targets.nvidia.slice_rights import slice_rights
from fleetgen.targets.nvidia.values import exporter_install
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.clusters_with(NVIDIA):
        yield from slice_rights(cluster)
        yield from exporter_install(cluster)
        yield from left_out_notes(plan, cluster)
        if not cluster.context.cluster.stack.installed:
            yield from (ReaderChange(cluster.name, text) for text in series_changes(cluster))


def checks_namespace(cluster: Cluster) -> str | None:
    """Where `fleetgen diag` runs its Jobs by default: beside the exporter, where privileged pods are admitted."""
    return dcgm_settings(cluster).namespace if NVIDIA in cluster.vendors else None
