"""Installs AMD's device-metrics-exporter through AMD's charts, whichever stack scrapes it."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.targets.amd import steps
from fleetgen.targets.amd.charts import exporter_release
from fleetgen.targets.amd.config_map import config_manifest
from fleetgen.targets.amd.left_out import left_out_note
from fleetgen.targets.amd.reader_changes import series_changes
from fleetgen.targets.amd.values import exporter_values
from fleetgen.targets.artifacts import Artifact, Deployment, ReaderChange
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER
from fleetgen.vendors.amd.vendor import AMD


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.clusters_with(AMD):
        if release := exporter_release(cluster.context):
            yield from exporter_values(release)
            yield config_manifest(cluster)
            yield from steps.install(release)
        if AMD_EXPORTER.pools_of(cluster.context):
            yield left_out_note(cluster)
        if AMD_EXPORTER.pools_of(cluster.context) and not cluster.context.cluster.stack.installed:
            yield from (ReaderChange(cluster.name, text) for text in series_changes(cluster))


def review(plan: Plan, deployment: Deployment) -> Iterator[Artifact]:
    """The steps that quote the finished values, with placement and the user's own in them."""
    for cluster in plan.clusters_with(AMD):
        if release := exporter_release(cluster.context):
            yield from steps.patch(release, deployment.values[cluster.name, release.values])
            yield steps.uninstall(release)
