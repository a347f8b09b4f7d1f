"""The conformance suite reports rules that were damaged on purpose, so a pass means something.

The suite reads its answers from promtool's messages, and an answer that it fails to read looks like an empty one. These
tests therefore run on both versions of promtool.
"""

import json
import shutil

import pytest
import yaml

from tests.conformance.cases import CASES

SHORT_CASE = next(case for case in CASES if case.name == "other-release-and-namespace")
BUDGET_CASE = next(case for case in CASES if case.checks_budget)


@pytest.fixture
def output(runner, tmp_path):
    return shutil.copytree(runner.build(SHORT_CASE), tmp_path / "out")


def change_rule(output, name, change):
    """Updates a record or an alert with `change(rule)`, in both its rule file and its PrometheusRule."""
    for path in [*output.glob("**/rules/*.yaml"), *output.glob("**/manifests/**/*.yaml")]:
        text = path.read_text(encoding="utf-8")
        if name not in text:
            continue
        documents = [document for document in yaml.load_all(text, yaml.CSafeLoader) if document]
        for document in documents:
            for group in document.get("spec", document).get("groups", []):
                for rule in group["rules"]:
                    if name in (rule.get("record"), rule.get("alert")):
                        rule.update(change(rule))
        path.write_text(yaml.dump_all(documents, Dumper=yaml.CSafeDumper), encoding="utf-8")


def test_a_wrong_ledger_term_is_reported(runner, promtool, output):
    change_rule(output, "fleet:gpus_installed:sum", lambda rule: {"expr": f"({rule['expr']}) + 0.01"})
    assert runner.problems(SHORT_CASE, promtool, output) == [
        "sum(fleet:gpus_installed:sum{}) is 16.01, and should be 16."
    ]


def test_an_alert_that_always_fires_is_reported(runner, promtool, output):
    change_rule(output, "GPUMissing", lambda rule: {"expr": "vector(1)", "for": "0s"})
    assert runner.problems(SHORT_CASE, promtool, output) == [
        "These alerts fired, and nothing in the case calls for them: GPUMissing."
    ]


def test_a_ledger_term_that_is_missing_where_it_should_be_zero_is_reported(runner, promtool, output):
    change_rule(output, "fleet:gpus_unmeasured:sum", lambda rule: {"expr": f"({rule['expr']}) > 0"})
    assert runner.problems(SHORT_CASE, promtool, output) == [
        "sum(fleet:gpus_unmeasured:sum{}) is empty, and should be 0."
    ]


def test_a_rule_of_the_fleet_that_is_not_installed_as_it_was_tested_is_reported(runner, program, output):
    (path,) = (path for path in output.glob("fleet/manifests/*") if "record: fleet:gpus_free:sum" in path.read_text())
    path.write_text(path.read_text().replace("record: fleet:gpus_free:sum", "record: fleet:gpus_spare:sum"))
    (problem,) = runner.problems(SHORT_CASE, program("promtool"), output)
    assert problem.startswith("No PrometheusRule with the label release=obs holds ")


def test_a_budget_that_undercounts_the_records_of_pods_is_reported(runner, program, tmp_path):
    output = shutil.copytree(runner.build(BUDGET_CASE), tmp_path / "out")
    budget = json.loads((output / "budget.json").read_text(encoding="utf-8"))
    counts = budget["clusters"]["east"]["metrics"]
    counts.update({name: 0 for name in counts if name.startswith("pod:")})
    (output / "budget.json").write_text(json.dumps(budget), encoding="utf-8")
    (problem,) = runner.problems(BUDGET_CASE, program("promtool"), output)
    assert "recorded series, which is not within -5% and +10%" in problem
    assert "The furthest off is pod:" in problem
