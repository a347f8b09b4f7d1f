"""A lean fleet keeps the ledger and every alert, records less, and is told which panels it gives up."""

import json
import re

import pytest

from fleetgen.promql.inline import inlined
from tests.support import compiled, spec

POOLS = {"train": {"model": "h100", "nodes": 200, "gpus_per_node": 8, "cost_per_gpu_hour": 2}}


@pytest.fixture(scope="module")
def fleets(tmp_path_factory):
    return {
        detail: compiled(tmp_path_factory.mktemp(detail), spec(POOLS, collection={"detail": detail}))
        for detail in ("standard", "lean")
    }


def test_it_keeps_every_alert_and_the_ledger(fleets):
    def kept(result):
        names = {rule.name for rule_set in result.plan.rule_sets.values() for rule in rule_set.rules}
        terms = "installed|allocated|free|unavailable|busy|stranded|unmeasured|idle|pending|reporting"
        return {name for name in names if re.fullmatch(rf"GPU\w+|\w+:gpus_({terms}):sum|.+cost_per_hour:sum", name)}

    assert len(kept(fleets["standard"])) > 100
    assert kept(fleets["lean"]) == kept(fleets["standard"])


def test_it_records_no_more_series_than_the_exporter_has(fleets):
    sources = json.loads(fleets["lean"].files["budget.json"])["clusters"]["east"]["sources"]
    recorded = sum(line["series"] for name, line in sources.items() if name.startswith("recorded"))
    assert recorded <= sources["exporter"]["series"]


def test_the_warning_names_each_panel_that_is_gone(fleets):
    def panels(result):
        return {(b.declared.name, panel.declared.title) for b in result.plan.dashboards for panel in b.panels}

    (warning,) = (problem for problem in fleets["lean"].warnings if problem.id == "collection/lean")
    lists = re.findall(r"(?:: |; )(.+?) on (\w+)(?=;|$)", warning.cause)
    named = {(board, title) for titles, board in lists for title in re.findall(r'(?:^|, )"([^"]+)"', titles)}
    assert ("gpu", "Temperature") in named
    assert named == panels(fleets["standard"]) - panels(fleets["lean"])
    assert "collection/lean" not in {problem.id for problem in fleets["standard"].warnings}


def test_a_panel_that_stays_says_nothing_false(fleets):
    def panel(detail, board, title):
        (found,) = (b for b in fleets[detail].plan.dashboards if b.declared.name == board)
        return next(panel for panel in found.panels if panel.declared.title == title)

    jobs = panel("lean", "researcher", "Jobs, the most urgent first")
    assert [series.name for series in jobs.series] == ["What to do", "GPUs held"]
    assert [text for text, _ in jobs.series[0].states.values() if "not measured" in text] == []
    assert jobs.description.endswith("Left out: SM activity, Any kernel, Memory.")
    assert panel("lean", "overview", "Cards with errors").description.endswith("Blank in place of 0: XIDs.")
    assert "lean" not in panel("standard", "overview", "Cards with errors").description
    assert "Hardware XIDs" in [s.name for s in panel("lean", "platform", "Hardware to replace or service").series]


def test_a_runbook_says_when_a_record_that_it_names_is_not_there(fleets):
    said = {
        name: b"does not record" in result.files["runbooks/GPUThermalThrottle.md"] for name, result in fleets.items()
    }
    assert said == {"standard": False, "lean": True}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("a:b * 2", "(x + 1) * 2"),
        ("rate(a:b[5m])", "rate((x + 1)[5m:1m])"),
        ("max_over_time(a:b[2h:5m] offset 1h)", "max_over_time((x + 1)[2h:5m] offset 1h)"),
        ("a:b offset 5m", "last_over_time((x + 1)[1m:1m] offset 5m)"),
        ('a:b:c + za:b + y{name="a:b"}', 'a:b:c + za:b + y{name="a:b"}'),
    ],
)
def test_a_records_query_takes_its_place(query, expected):
    assert re.sub(r"\n *", "", inlined(query, {"a:b": "x + 1"}, "1m")) == expected
