"""Plan -> {path: bytes}. Renderers decide nothing."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.budget.json_data import budget_json
from fleetgen.plan.model import Plan
from fleetgen.plan.rule_format import group_data
from fleetgen.plan.rule_tests.builder import test_files
from fleetgen.render.dashboards import dashboard_files
from fleetgen.render.prose import readme, runbook
from fleetgen.render.unit_tests import test_data
from fleetgen.render.yaml_text import to_yaml
from fleetgen.targets.artifacts import Deployment, Manifest, values_path


def render(plan: Plan, deployment: Deployment) -> dict[str, bytes]:
    return dict(sorted((path, text.encode()) for path, text in _texts(plan, deployment)))


def _texts(plan: Plan, deployment: Deployment) -> Iterator[tuple[str, str]]:
    """One at a time, so that a large output is not held both as text and as bytes."""
    yield "README.md", readme(plan, deployment)
    yield "budget.json", budget_json(plan)
    yield from ((values_path(*key), to_yaml(data)) for key, data in deployment.values.items())
    yield from _rules(plan)
    yield from ((names.runbook_path(alert.name), runbook(alert)) for alert in plan.alerts)
    dashboards, config_maps = dashboard_files(plan)
    yield from dashboards.items()
    yield from _manifests([*deployment.manifests, *config_maps])


def _manifests(manifests: list[Manifest]) -> Iterator[tuple[str, str]]:
    listed: dict[str, list[str]] = {}
    for manifest in manifests:
        folder = f"{names.folder(manifest.cluster)}/manifests"
        listed.setdefault(folder, []).append(manifest.file)
        yield f"{folder}/{manifest.file}", to_yaml(*manifest.objects)
    for folder, files in listed.items():
        kustomization = {
            "apiVersion": "kustomize.config.k8s.io/v1beta1",
            "kind": "Kustomization",
            "resources": sorted(files),
        }
        yield f"{folder}/kustomization.yaml", to_yaml(kustomization)


def _rules(plan: Plan) -> Iterator[tuple[str, str]]:
    for name, rule_set in (*((cluster.name, cluster) for cluster in plan.clusters), (None, plan.hub)):
        for group in rule_set.groups:
            yield f"{names.folder(name)}/rules/{group.file}", to_yaml({"groups": [group_data(group)]})
        for file in test_files(rule_set):
            yield f"{names.folder(name)}/tests/{file.alert}.yaml", to_yaml(test_data(file))
