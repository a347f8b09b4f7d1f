"""Each dashboard as a JSON file, and in a ConfigMap of its own: one for all would outgrow an object's size limit."""

from __future__ import annotations

import json

from fleetgen import names
from fleetgen.deploy._fleet import fleet_namespace
from fleetgen.deploy._parts import Manifest, kube_object
from fleetgen.plan.model import Plan
from fleetgen.render.grafana import dashboard_data


def dashboard_files(plan: Plan) -> tuple[dict[str, str], list[Manifest]]:
    files, manifests = {}, []
    for dashboard in plan.dashboards:
        text = json.dumps(dashboard_data(dashboard), indent=2, ensure_ascii=False) + "\n"
        files[f"dashboards/{dashboard.declared.name}.json"] = text
        name = names.object_name("dashboard", dashboard.uid)
        data = {f"{dashboard.uid}.json": text}
        config_map = kube_object("v1", "ConfigMap", name, fleet_namespace(plan), {"grafana_dashboard": "1"}, data=data)
        manifests.append(Manifest(None, f"dashboard-{dashboard.uid}.yaml", (config_map,)))
    return files, manifests
