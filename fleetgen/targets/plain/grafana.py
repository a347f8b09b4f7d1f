"""Grafana's provisioning files for the data sources and the dashboards, and the README's step that installs them."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.model.storage import hub_clusters, stores
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.spec.sections.plain import PLAIN
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.targets.artifacts import Artifact, DataFile, Step
from fleetgen.targets.stores import data_source


def artifacts(plan: Plan, cluster: ClusterPlan) -> Iterator[Artifact]:
    fleet, own = plan.fleet, cluster.context.cluster
    if own not in hub_clusters(fleet):
        return
    folder, dashboards = f"{names.folder(cluster.name)}/grafana", PLAIN.of(own).dashboards_folder
    title = f"GPUs of {fleet.name}"
    provider = {"name": names.object_name(), "folder": title, "type": "file", "options": {"path": dashboards}}
    yield DataFile(f"{folder}/dashboards/fleetgen.yaml", {"apiVersion": 1, "providers": [provider]})
    text = f"The dashboards go into the folder `{title}`. Restart Grafana once. It picks up later dashboards by itself."
    if new := {store.uid: store for store in stores(fleet, own) if store.uid != RETENTION.of(fleet).datasource}:
        sources = [data_source(fleet, store) for store in new.values()]
        for source in (source for source in sources if source["uid"] == "prometheus"):
            source["name"] = names.object_name("prometheus")  # or it would overwrite the user's of that name
            text += (
                f" Grafana reads Prometheus at `{source['url']}`, which `stack.prometheus_url` changes. If it has a "
                "data source with the uid `prometheus` already, leave `datasources/` out."
            )
        yield DataFile(f"{folder}/datasources/fleetgen.yaml", {"apiVersion": 1, "datasources": sources})
    commands = (
        f"cp -R {folder}/. /etc/grafana/provisioning/",
        f"mkdir -p {dashboards} && cp -R dashboards/. {dashboards}/",
    )
    yield Step(cluster.name, 60, "Provision Grafana", text, commands)
