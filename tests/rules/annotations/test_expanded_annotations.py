"""No alert's summary, description or link has a hole once Prometheus has expanded it."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from fleetgen.commands.test.verify import verify
from fleetgen.compiler import all_packs
from fleetgen.model import Alert
from fleetgen.process import programs, servers
from scripts.emitted_tests import cases_of, is_test_file, run
from tests.support import EXAMPLES, POOL, compiled, example, spec

pytestmark = pytest.mark.long(seconds=20)

# What Go prints for a missing or mistyped value, a number that says nothing, and the gaps that an empty string leaves.
HOLE = re.compile(r"<no value>|<nil>|error expanding|%!|\{\{|\bNaN|\bInf\b|^\W?\s|\s$|\S  \S| [.,:;](\s|$)|=(&|$)|^$")
PAIR = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*")')


def expand(cases):
    """Yields the labels and the annotations of each alert that fires. promtool prints those only on a failure."""
    asking = []
    for case in cases:
        (second,) = (entry["eval_time"] for entry in case.test["promql_expr_test"] if entry["exp_samples"])
        expect_none = {"promql_expr_test": [], "alert_rule_test": [{"alertname": case.alert, "eval_time": second}]}
        asking.append(replace(case.narrowed_to(case.alerting_rules), test=case.test | expect_none))
    result = run(asking)
    for printed in re.findall(r"Labels:(.*)\n\s*Annotations:(.*)", result.stdout + result.stderr):
        labels, annotations = ({name: json.loads(text) for name, text in PAIR.findall(part)} for part in printed)
        yield labels, annotations


def holes(cases):
    alerts = list(expand(cases))
    assert [labels["alertname"] for labels, _ in alerts] == [case.alert for case in cases]
    found = []
    for case, (labels, annotations) in zip(cases, alerts, strict=True):
        templates = case.alerting_rules[0].data["annotations"]
        assert annotations.keys() == templates.keys() >= {"summary", "description"}
        for name, text in annotations.items():
            outside_blocks = re.sub(r"\{\{ (if|with) .*\{\{ end \}\}", "", templates[name])
            empty = set(re.findall(r"\$labels\.(\w+)", outside_blocks)) - labels.keys()
            if empty or HOLE.search(text):
                found.append((case.alert, name, text))
    return found


def firing_cases(files, path):
    return [case for case in cases_of(files, path) if case.test["name"].startswith("fires")]


def test_every_built_in_alert_expands_without_a_hole(program):
    """The firing cases that give their exact text are left to the examples' own tests."""
    program("promtool")
    declared = {item.name for pack in all_packs() for item in pack.declarations if isinstance(item, Alert)}
    tested = {}
    for files in (example(path).files for path in EXAMPLES):
        for path in filter(is_test_file, files):
            if (alert := Path(path).stem) in declared and not tested.get(alert):
                tested[alert] = firing_cases(files, path)
    assert {alert for alert, cases in tested.items() if cases} == declared
    cases = [case for cases in tested.values() for case in cases]
    stated = [
        (case.alert, text)
        for case in cases
        for entry in case.test.get("alert_rule_test", ())
        for text in entry["exp_alerts"][0]["exp_annotations"].values()
    ]
    assert [(alert, text) for alert, text in stated if HOLE.search(text)] == []
    assert holes([case for case in cases if "alert_rule_test" not in case.test]) == []


def custom(summary, series, expr="disk_errors > 5"):
    examples = {"firing": {series: 9}, "quiet": {series: 1}}
    return {"expr": expr, "summary": summary, "examples": examples}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    both = "{{ $labels.disk }} of {{ $labels.node }} has {{ $value }} errors."
    alerts = {
        "Whole": custom(both, 'disk_errors{node="a", disk="b"}'),
        # The real series have `disk`, so the page is whole.
        "ShortExample": custom(both, 'disk_errors{node="a"}'),
        "Renamed": custom(
            both, 'disk_errors{node="a", disk="b"}', 'label_replace(disk_errors, "disk", "$1", "wwn", "(.*)") > 5'
        ),
        # The compiler sees that the second branch can have `disk`. The first one fires, and never has it.
        "Holed": custom(both, 'disk_errors{node="a", disk="b"}', "max by (node) (disk_errors) > 5 or disk_errors > 50"),
    }
    metrics = {"disk_errors": {"labels": ["node", "disk", "wwn"], "series": 1}}
    pools = {"train": POOL | {"alerts": {"GPUExporterDown": {"labels": {"desk": "{{ a }} & b"}}}}}
    fleet = spec(pools, custom={"alerts": alerts, "metrics": metrics})
    return dict(compiled(tmp_path_factory.mktemp("spec"), fleet).files)


def failure(promtool, files, alert, folder):
    """Returns what promtool has against an alert's emitted test."""
    servers.unpack(files, folder)
    result = programs.run(str(promtool), "test", "rules", f"clusters/east/tests/{alert}.yaml", cwd=folder)
    return result.stdout + result.stderr if result.returncode else ""


def damaged(files, old, new):
    (path,) = (path for path, data in files.items() if "/rules/" in path and old.encode() in data)
    return files | {path: files[path].replace(old.encode(), new.encode())}


@pytest.mark.parametrize("alert", ["Whole", "ShortExample", "Renamed", "GPUExporterDown"])
def test_a_whole_page_passes(promtool, files, alert, tmp_path):
    assert failure(promtool, files, alert, tmp_path) == ""


def test_a_custom_alert_that_loses_a_label_which_it_quotes_fails(promtool, files, tmp_path):
    assert 'disk=\\"\\"' in failure(promtool, files, "Holed", tmp_path)


def test_the_command_reports_it(program, files):
    program("promtool")
    chosen = {path: data for path, data in files.items() if not is_test_file(path) or "Holed" in path}
    (problem,) = (outcome.problem for outcome in verify(chosen) if outcome.problem)
    assert "Holed.yaml" in problem.cause
    assert "each label which its summary and description quote" in problem.fix


HOLES = {
    "{{ $labels.nod }}": "on  does not",
    "{{ $labels.severity }}": "on  does not",  # the rule adds this label after its templates are expanded
    "{{ $labels.node | humanize }}": "error expanding template",
}


@pytest.mark.parametrize(("hole", "printed"), HOLES.items())
def test_a_hole_in_a_template_fails_the_emitted_test(promtool, files, hole, printed, tmp_path):
    broken = damaged(files, "exporter on {{ $labels.node }} does not", f"exporter on {hole} does not")
    assert printed in failure(promtool, broken, "GPUExporterDown", tmp_path)


@pytest.mark.parametrize("hole", [*HOLES, "{{ if false }}x{{ end }}"])
def test_a_hole_beside_a_value_is_found_in_the_expanded_text(program, files, hole):
    program("promtool")
    broken = damaged(files, "GPUs report on {{ $labels.node }}", f"GPUs report on {hole}")
    cases = firing_cases(broken, "clusters/east/tests/GPUMissing.yaml")[:1]
    assert [(alert, name) for alert, name, _ in holes(cases)] == [("GPUMissing", "summary")]
