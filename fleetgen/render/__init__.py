"""Turns a plan and its deployment into the bytes of each output file. What is in them has been decided already."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from fleetgen import names
from fleetgen.budget.cost import CostEstimate
from fleetgen.budget.json_data import budget_data
from fleetgen.plan.dashboards.layout import DashboardLayout, layouts
from fleetgen.plan.model import Plan, RuleGroup
from fleetgen.plan.rule_format import group_data
from fleetgen.plan.rule_tests.builder import TestFile
from fleetgen.render.grafana import dashboard_data
from fleetgen.render.json_template import JsonTemplate
from fleetgen.render.prose import readme, runbook
from fleetgen.render.unit_tests import test_data
from fleetgen.render.yaml_text import NOTICE, to_yaml
from fleetgen.targets.artifacts import Data, DataFile, Deployment, OutputFile, Script

Renderers = Iterable[tuple[str, Callable[[], str]]]  # by path


class OutputFiles(Mapping[str, bytes]):
    """The files of an output, sorted by path. Each is rendered when it is first read, and then kept.

    The `copies` are put together from other files' text whenever they are read. That is fast, and they are nearly all
    of a large fleet's output: with 5,000 teams, over a gigabyte.
    """

    def __init__(self, renderers: Renderers, copies: Renderers = ()) -> None:
        self._copies = dict(copies)
        self._files: dict[str, bytes | Callable[[], str]] = dict(
            sorted([*renderers, *self._copies.items()], key=lambda entry: entry[0])
        )

    def rendered(self) -> OutputFiles:
        """These files, with all the slow work done, so that writing them holds the folder's lock only briefly."""
        for path in self._files:
            if path not in self._copies:
                self[path]
        return self

    def __getitem__(self, path: str) -> bytes:
        if not isinstance(file := self._files[path], bytes):
            file = file().encode()
            if path not in self._copies:
                self._files[path] = file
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

    dashboards = [list(_dashboard_files(layout)) for layout in layouts(plan)]
    copies = [file for of_one in dashboards for file in of_one[1:]]
    manifests: list[tuple[str, Callable[[], str]]] = []
    for path, documents in deployment.documents():
        (copies if any(map(_named_files, documents)) else manifests).append((path, partial(yaml_file, documents)))
    files = OutputFiles(
        [
            ("README.md", partial(readme, plan, deployment)),
            ("budget.json", lambda: json.dumps(budget_data(plan.fleet, cost), indent=2) + "\n"),
            *_plan_files(plan),
            *(
                (f"{names.folder(cluster)}/tests/{file.alert}.yaml", partial(_test_file, file))
                for cluster, file in tests
            ),
            *(file for of_one in dashboards for file in of_one[:1]),
            *manifests,
            *((script.path, partial(_script_file, script)) for script in deployment.scripts),
            *((file.path, partial(_data_file, file)) for file in deployment.data_files),
        ],
        copies,
    )
    return files


def _plan_files(plan: Plan) -> Renderers:
    for cluster, rule_set in plan.emitted.items():
        for group in rule_set.groups:
            yield f"{names.folder(cluster)}/rules/{group.file}", partial(_rule_file, group)
    for alert in plan.alerts:
        yield names.runbook_path(alert.name), partial(runbook, alert, plan.runbooks[alert.name])


def _dashboard_files(layout: DashboardLayout) -> Renderers:
    template = JsonTemplate(partial(dashboard_data, layout))
    return ((file.path, partial(template.text, file)) for file in layout.files)


def _rule_file(group: RuleGroup) -> str:
    return to_yaml({"groups": [group_data(group)]})


def _test_file(file: TestFile) -> str:
    return to_yaml(test_data(file))


def _script_file(script: Script) -> str:
    return f"# {NOTICE}\n{script.text}"


def _data_file(file: DataFile) -> str:
    return json.dumps(file.data, indent=2) + "\n" if file.path.endswith(".json") else to_yaml(file.data)


def _named_files(document: Data) -> dict[str, str]:
    """The paths of the output files that a ConfigMap holds, by their keys in it. Any other document has none."""
    if document.get("kind") != "ConfigMap" or not isinstance(data := document.get("data"), dict):
        return {}
    return {key: value.path for key, value in data.items() if isinstance(value, OutputFile)}


def _with_contents(document: Data, files: Mapping[str, bytes]) -> Data:
    """The document with the text of each output file that it names."""
    texts = {key: files[path].decode() for key, path in _named_files(document).items()}
    return document | {"data": document["data"] | texts} if texts else document
