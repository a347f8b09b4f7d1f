"""Turns a plan and its deployment into the bytes of each output file. What is in them has been decided already."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from fleetgen import names
from fleetgen.budget.cost import CostEstimate
from fleetgen.budget.json_data import budget_data
from fleetgen.plan.dashboards.layout import layouts
from fleetgen.plan.model import Plan, RuleGroup
from fleetgen.plan.rule_format import group_data
from fleetgen.plan.rule_tests.builder import TestFile
from fleetgen.render.grafana import dashboard_data
from fleetgen.render.json_template import JsonTemplate
from fleetgen.render.prose import readme, runbook
from fleetgen.render.unit_tests import test_data
from fleetgen.render.yaml_text import NOTICE, to_yaml
from fleetgen.targets.artifacts import Data, DataFile, Deployment, OutputFile, Script


class OutputFiles(Mapping[str, bytes]):
    """The files of an output, sorted by path. Each is rendered when it is first read, and then kept."""

    def __init__(self, renderers: Iterable[tuple[str, Callable[[], str]]]) -> None:
        self._files: dict[str, bytes | Callable[[], str]] = dict(sorted(renderers, key=lambda entry: entry[0]))

    def __getitem__(self, path: str) -> bytes:
        if not isinstance(file := self._files[path], bytes):
            file = self._files[path] = file().encode()
        return file

    def __contains__(self, path: object) -> bool:
        return path in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def render(
    plan: Plan, cost: CostEstimate, deployment: Deployment, tests: Iterable[tuple[str | None, TestFile]]
) -> OutputFiles:
    def yaml_file(documents: Iterable[Data]) -> str:
        return to_yaml(*(_with_contents(document, files) for document in documents))

    files = OutputFiles(
        [
            ("README.md", partial(readme, plan, deployment)),
            ("budget.json", lambda: json.dumps(budget_data(plan.fleet, cost), indent=2) + "\n"),
            *_plan_files(plan),
            *(
                (f"{names.folder(cluster)}/tests/{file.alert}.yaml", partial(_test_file, file))
                for cluster, file in tests
            ),
            *((path, partial(yaml_file, documents)) for path, documents in deployment.documents()),
            *((script.path, partial(_script_file, script)) for script in deployment.scripts),
            *((file.path, partial(_data_file, file)) for file in deployment.data_files),
        ]
    )
    return files


def _plan_files(plan: Plan) -> Iterator[tuple[str, Callable[[], str]]]:
    for cluster, rule_set in plan.emitted.items():
        for group in rule_set.groups:
            yield f"{names.folder(cluster)}/rules/{group.file}", partial(_rule_file, group)
    for alert in plan.alerts:
        yield names.runbook_path(alert.name), partial(runbook, alert, plan.runbooks[alert.name])
    for layout in layouts(plan):
        template = JsonTemplate(partial(dashboard_data, layout))
        yield from ((file.path, partial(template.text, file)) for file in layout.files)


def _rule_file(group: RuleGroup) -> str:
    return to_yaml({"groups": [group_data(group)]})


def _test_file(file: TestFile) -> str:
    return to_yaml(test_data(file))


def _script_file(script: Script) -> str:
    return f"# {NOTICE}\n{script.text}"


def _data_file(file: DataFile) -> str:
    return json.dumps(file.data, indent=2) + "\n" if file.path.endswith(".json") else to_yaml(file.data)


def _with_contents(document: Data, files: Mapping[str, bytes]) -> Data:
    """A ConfigMap with the text of each output file that it names. Any other document is returned as it is."""
    if document.get("kind") != "ConfigMap" or not isinstance(data := document.get("data"), dict):
        return document
    texts = {key: files[value.path].decode() for key, value in data.items() if isinstance(value, OutputFile)}
    return document | {"data": data | texts}
