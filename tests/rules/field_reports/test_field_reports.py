"""The rules on situations from public bug reports: one cluster, with a node for each report."""

import pytest

from tests.rules.field_reports.reports import CASES, POOLS
from tests.rules.field_reports.written_series import LAST_MINUTE, Node
from tests.support import ask, compiled, spec

pytestmark = pytest.mark.long(seconds=15)

FIRED = f'max_over_time(ALERTS{{alertstate="firing"}}[{LAST_MINUTE}m])'
TERMS = ("installed", "allocated", "free", "unavailable", "busy", "stranded", "unmeasured")
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.report}-{case.node}")


@pytest.fixture(scope="module")
def answers(promtool3, tmp_path_factory):
    """Each query's series at the last minute."""
    folder = tmp_path_factory.mktemp("reports")
    result = compiled(folder, spec(POOLS, collection={"interval": "1m"}))
    series = {}
    for case in CASES:
        node = Node(case.node)
        case.write(node)
        series |= node.series
    queries = {FIRED, *(f"node:gpus_{term}:sum" for term in TERMS), *(query for case in CASES for query in case.right)}
    found = ask(promtool3, folder, result, series, [(LAST_MINUTE, query) for query in sorted(queries)])
    return {query: answer for (_, query), answer in found.items()}


def figure(answers, query, case):
    values = [value for labels, value in answers[query] if labels["node"] == case.node]
    return sum(values) if values else None


@each_case
def test_a_reports_node_has_its_right_figures_and_alerts(answers, case):
    figures = {query: figure(answers, query, case) for query in case.right}
    fired = {
        labels["alertname"]
        for labels, _ in answers[FIRED]
        if case.node in (labels.get("node"), labels.get("namespace")) and labels["alertname"] != "GPUJobHitByFault"
    }
    assert {**figures, "alerts": fired - case.allowed} == {
        **{query: pytest.approx(value, abs=1e-6) for query, value in case.right.items()},
        "alerts": case.alerts,
    }


@each_case
def test_a_reports_node_adds_up(answers, case):
    gpus = {term: figure(answers, f"node:gpus_{term}:sum", case) for term in TERMS}
    assert gpus["installed"] == pytest.approx(gpus["allocated"] + gpus["free"] + gpus["unavailable"])
    assert gpus["allocated"] == pytest.approx(gpus["busy"] + gpus["stranded"] + gpus["unmeasured"])
