"""Each dashboard as a JSON file, and in a ConfigMap of its own: one for all would outgrow an object's size limit."""

from __future__ import annotations

import json
from collections.abc import Mapping

from fleetgen.deploy._fleet import fleet_namespace
from fleetgen.deploy._parts import Manifest, kube_object
from fleetgen.plan.model import Plan
from fleetgen.plan.pages import FOLDER_ANNOTATION, config_map_name, pages
from fleetgen.render.grafana import dashboard_data


def dashboard_files(plan: Plan) -> tuple[dict[str, str], list[Manifest]]:
    files, manifests, namespace = {}, [], fleet_namespace(plan)
    for page in pages(plan):
        data = dashboard_data(page)
        readable = json.dumps(data, indent=2, ensure_ascii=False) + "\n"
        compact = json.dumps(data, separators=(",", ":"), ensure_ascii=False)
        for blanks in page.copies:
            in_json = {_escaped(blank): _escaped(text) for blank, text in blanks.items()}
            files[_filled(page.path, blanks)] = _filled(readable, in_json)
            uid = _filled(page.dashboard.uid, blanks)
            content = {f"{uid}.json": _filled(compact, in_json)}
            name = config_map_name(uid)
            config_map = kube_object("v1", "ConfigMap", name, namespace, {"grafana_dashboard": "1"}, data=content)
            config_map["metadata"]["annotations"] = {FOLDER_ANNOTATION: _filled(page.folder, blanks)}
            manifests.append(Manifest(None, f"dashboard-{uid}.yaml", (config_map,)))
    return files, manifests


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _filled(template: str, blanks: Mapping[str, str]) -> str:
    for blank, text in blanks.items():
        template = template.replace(blank, text)
    return template
