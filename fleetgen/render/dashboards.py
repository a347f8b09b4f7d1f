"""Each dashboard as a JSON file, and in a ConfigMap of its own: one for all would outgrow an object's size limit."""

from __future__ import annotations

import json
from collections.abc import Mapping

from fleetgen.model.storage import hub_namespace
from fleetgen.plan.dashboards.layout import FOLDER_ANNOTATION, config_map_name, layouts
from fleetgen.plan.model import Plan
from fleetgen.render.grafana import dashboard_data
from fleetgen.targets.artifacts import Manifest, kube_object

_DEEPEST = 8  # the indentation of a panel's queries
_encode = json.JSONEncoder(ensure_ascii=False).encode


def dashboard_files(plan: Plan) -> tuple[dict[str, str], list[Manifest]]:
    files, manifests, namespace = {}, [], hub_namespace(plan.fleet)
    for page in layouts(plan):
        template = _json(dashboard_data(page)) + "\n"
        for blanks in page.copies:
            text = _filled(template, {_encode(blank)[1:-1]: _encode(words)[1:-1] for blank, words in blanks.items()})
            files[_filled(page.path, blanks)] = text
            uid = _filled(page.dashboard.uid, blanks)
            content = {f"{uid}.json": text}
            name = config_map_name(uid)
            config_map = kube_object("v1", "ConfigMap", name, namespace, {"grafana_dashboard": "1"}, data=content)
            config_map["metadata"]["annotations"] = {FOLDER_ANNOTATION: _filled(page.folder, blanks)}
            manifests.append(Manifest(None, f"dashboard-{uid}.yaml", (config_map,)))
    return files, manifests


def _json(value: object, indent: str = "") -> str:
    """A line for each query and setting, which reads well in a diff. `json`'s own indenting is several times slower."""
    if not value or not isinstance(value, dict | list) or len(indent) == _DEEPEST:
        return _encode(value)
    inner = indent + "  "
    if isinstance(value, dict):
        entries, ends = [f"{_encode(key)}: {_json(child, inner)}" for key, child in value.items()], "{}"
    else:
        entries, ends = [_json(child, inner) for child in value], "[]"
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(entries) + f"\n{indent}{ends[1]}"


def _filled(template: str, blanks: Mapping[str, str]) -> str:
    for blank, text in blanks.items():
        template = template.replace(blank, text)
    return template
