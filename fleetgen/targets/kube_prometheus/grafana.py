"""The dashboards as ConfigMaps, and what the stack's Grafana needs to put each in its folder."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.model.storage import hub_clusters, hub_namespace
from fleetgen.plan.dashboards.layout import layouts
from fleetgen.plan.model import Plan
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.artifacts import GOOD_TO_KNOW, Artifact, Manifest, Note, OutputFile, Values
from fleetgen.targets.kubernetes import kube_object

FOLDER_ANNOTATION = "grafana_folder"


def artifacts(plan: Plan) -> Iterator[Artifact]:
    yield from _config_maps(plan)
    folders = {"folderAnnotation": FOLDER_ANNOTATION, "provider": {"foldersFromFilesStructure": True}}
    for cluster in hub_clusters(plan.fleet):
        if cluster.stack.managed:
            yield Values(cluster.name, STACK_CHART, {"grafana": {"sidecar": {"dashboards": folders}}})
    if not all(cluster.stack.managed for cluster in hub_clusters(plan.fleet)):
        yield Note(
            GOOD_TO_KNOW,
            "The dashboards get their folders only if your Grafana has `sidecar.dashboards.folderAnnotation: "
            f"{FOLDER_ANNOTATION}` and `sidecar.dashboards.provider.foldersFromFilesStructure: true`. fleetgen sets "
            "neither, since they could move your other dashboards.",
        )


def _config_maps(plan: Plan) -> Iterator[Manifest]:
    """A ConfigMap for each dashboard, since one for all would outgrow an object's size limit."""
    namespace = hub_namespace(plan.fleet)
    for file in (file for layout in layouts(plan) for file in layout.files):
        name, data = config_map_name(file.uid), {f"{file.uid}.json": OutputFile(file.path)}
        config_map = kube_object("v1", "ConfigMap", name, namespace, {"grafana_dashboard": "1"}, data=data)
        config_map["metadata"]["annotations"] = {FOLDER_ANNOTATION: file.folder}
        yield Manifest(None, f"dashboard-{file.uid}.yaml", (config_map,))


def config_map_name(uid: str) -> str:
    return names.object_name("dashboard", uid)
