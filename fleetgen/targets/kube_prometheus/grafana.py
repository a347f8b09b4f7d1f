"""What the stack's Grafana needs to put each dashboard in its folder."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.model.storage import hub_clusters
from fleetgen.plan.dashboards.layout import FOLDER_ANNOTATION
from fleetgen.plan.model import Plan
from fleetgen.targets.artifacts import Artifact, Note, Values


def artifacts(plan: Plan) -> Iterator[Artifact]:
    folders = {"folderAnnotation": FOLDER_ANNOTATION, "provider": {"foldersFromFilesStructure": True}}
    for cluster in hub_clusters(plan.fleet):
        if cluster.stack.managed:
            yield Values(cluster.name, names.STACK_CHART, {"grafana": {"sidecar": {"dashboards": folders}}})
    if not all(cluster.stack.managed for cluster in hub_clusters(plan.fleet)):
        yield Note(
            "Good to know",
            f"The dashboards get their folders only if your Grafana has `sidecar.dashboards.folderAnnotation: "
            f"{FOLDER_ANNOTATION}` and `sidecar.dashboards.provider.foldersFromFilesStructure: true`. fleetgen sets "
            "neither, since they could move your other dashboards.",
        )
