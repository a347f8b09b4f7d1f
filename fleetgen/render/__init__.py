"""Turns a plan and its deployment into the bytes of each output file. What is in them has been decided already."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping

from fleetgen import names
from fleetgen.budget.cost import CostEstimate
from fleetgen.budget.json_data import budget_data
from fleetgen.plan.dashboards.layout import layouts
from fleetgen.plan.model import Plan
from fleetgen.plan.rule_format import group_data
from fleetgen.plan.rule_tests.builder import TestFile
from fleetgen.render.grafana import dashboard_data
from fleetgen.render.json_template import JsonTemplate
from fleetgen.render.prose import readme, runbook
from fleetgen.render.unit_tests import test_data
from fleetgen.render.yaml_text import to_yaml
from fleetgen.targets.artifacts import Data, Deployment, OutputFile


def render(
    plan: Plan, cost: CostEstimate, deployment: Deployment, tests: Iterable[tuple[str | None, TestFile]]
) -> dict[str, bytes]:
    """Each file by its path. They are encoded one at a time, so that a large output is not also held as text."""
    files = {path: text.encode() for path, text in _plan_files(plan, cost, tests)}
    files["README.md"] = readme(plan, deployment).encode()
    for path, documents in deployment.documents():
        files[path] = to_yaml(*(_with_contents(document, files) for document in documents)).encode()
    return dict(sorted(files.items()))


def _plan_files(
    plan: Plan, cost: CostEstimate, tests: Iterable[tuple[str | None, TestFile]]
) -> Iterator[tuple[str, str]]:
    yield "budget.json", json.dumps(budget_data(plan.fleet, cost), indent=2) + "\n"
    for cluster, rule_set in plan.rule_sets.items():
        for group in rule_set.groups:
            yield f"{names.folder(cluster)}/rules/{group.file}", to_yaml({"groups": [group_data(group)]})
    for cluster, test_file in tests:
        yield f"{names.folder(cluster)}/tests/{test_file.alert}.yaml", to_yaml(test_data(test_file))
    for alert in plan.alerts:
        yield names.runbook_path(alert.name), runbook(alert, plan.runbooks[alert.name])
    for layout in layouts(plan):
        template = JsonTemplate(dashboard_data(layout))
        yield from ((file.path, template.text(file)) for file in layout.files)


def _with_contents(document: Data, files: Mapping[str, bytes]) -> Data:
    """A ConfigMap with the text of each output file that it names. Any other document is returned as it is."""
    if document.get("kind") != "ConfigMap" or not isinstance(data := document.get("data"), dict):
        return document
    texts = {key: files[value.path].decode() for key, value in data.items() if isinstance(value, OutputFile)}
    return document | {"data": data | texts}
