"""Where each dashboard has its answer, and what it asks for as it opens."""

import pytest

from benchmarks._grafana import Answer, Opening
from benchmarks.dashboards import misses
from tests.support import EXAMPLES, compiled, example, spec
from tests.support.backends import HUB, two_clusters
from tests.support.dashboards import column_titles, dashboards, panel, settings, title_of

ANSWERS = {
    "researcher": {"Jobs, the most urgent first", "GPUs now", "Firing alerts"},
    "platform": {
        *("Shares of the installed GPUs, now", "Where the GPUs are"),
        *("What can be reclaimed now", "Nodes out of service"),
    },
    "finance": {"The whole bill", "Coverage", "Cost by team, the top 10", "Teams, against the period before"},
    "teams/language": {"Cost", "Waste", "GPUs now", "Coverage", "Firing alerts", "Jobs, the most urgent first"},
    "investigate": {"Suspect and action", "Domains"},
    "training": {"Jobs, the worst first"},
    "inference": {"Models now, the slowest first"},
    "facility": {"The worst rack, now", "The servers, now", "Firing alerts"},
    "pipeline": {"What is unseen now", "Objectives", "Firing alerts"},
}


@pytest.fixture(scope="module")
def boards():
    return dashboards(example(next(path for path in EXAMPLES if path.stem == "ai-factory")))


@pytest.mark.parametrize("name", ANSWERS)
def test_the_answer_ends_on_a_screen_of_768_pixels(boards, name):
    """The menus take about 110 pixels, and a line of the grid 38."""
    seen = [p for p in boards[name]["panels"] if 110 + 38 * (p["gridPos"]["y"] + p["gridPos"]["h"]) <= 768]
    assert ANSWERS[name] <= {title_of(p) for p in seen if p["type"] != "row"}


def test_cost_is_a_teams_first_figure_and_without_prices_gpu_hours_are(boards, tmp_path):
    unpriced = dashboards(compiled(tmp_path, spec()))["finance"]
    first = [panel(each, "Teams, against the period before")["targets"][0] for each in (boards["finance"], unpriced)]
    assert [target["legendFormat"] for target in first] == ["Cost", "GPU-hours"]
    assert panel(unpriced, "GPU-hours by team, the top 10")["type"] == "bargauge"


def test_an_alert_about_a_rack_names_it(boards):
    for name in ("platform", "facility"):
        table = panel(boards[name], "Firing alerts")
        assert column_titles(table)["rack"] == "Rack"
        assert not settings(table, "Rack").get("custom.hideFrom.viz")


def test_a_rack_and_a_model_lead_to_their_dashboards(boards):
    rack, model = (
        settings(panel(boards[name], title), column)["links"][0]["url"]
        for name, title, column in (
            ("overview", "Firing alerts", "Rack"),
            ("inference", "Models now, the slowest first", "Model"),
        )
    )
    assert rack.startswith("/d/ai-factory-facility?")
    assert "&var-rack=${__data.fields.rack:percentencode}" in rack
    assert "&var-model=${__data.fields.model_name:percentencode}" in model


def test_a_latency_chart_has_a_line_at_the_specs_target(boards):
    charts = (panel(boards["inference"], f"Time {what}, p95") for what in ("to first token", "between tokens"))
    assert [chart["fieldConfig"]["defaults"]["thresholds"]["steps"][-1]["value"] for chart in charts] == [0.5, 0.05]


def test_tokens_are_not_operations(boards):
    assert panel(boards["inference"], "Output tokens a second")["fieldConfig"]["defaults"]["unit"] == "short"


def test_a_line_names_its_cluster_only_where_there_are_several(boards, tmp_path):
    several = dashboards(compiled(tmp_path, two_clusters(hub=HUB)))
    legends = [panel(each["investigate"], "Activity")["targets"][0]["legendFormat"] for each in (boards, several)]
    assert legends == ["{{pod}}", "{{pod}} {{cluster}}"]


def test_the_benchmark_asks_as_grafana_does(boards):
    """Two hours in 60 points are steps of two minutes, and a day in 512 pixels is nearest to those too."""
    opening = Opening.of(boards["investigate"])
    assert [variable.label for variable in opening.variables] == ["cluster", "namespace", "workload", "node"]
    steps = {query.name.partition(":")[0]: None if query.instant else query.step for query in opening.queries}
    assert steps == {"annotations": 30, "Suspect and action": None, "Domains": 120, "Activity": 120}
    assert {query.step for query in Opening.of(boards["platform"]).queries if not query.instant} == {120}


def test_the_benchmark_misses_what_is_slow_or_wrongly_empty(boards):
    request = Opening.of(boards["platform"]).queries[0]
    full, empty = Answer(request, 0.1, 1, 10), Answer(request, 0.1, 0, 0)
    assert list(misses(2.9, [full] * 29 + [empty], [full] * 29 + [empty])) == []
    assert len(list(misses(3, [full], [full]))) == 1
    assert len(list(misses(1, [full] * 31, [full] * 31))) == 1
    assert list(misses(1, [full, empty], [full, full])) == [f"`{request.name}` is empty"]
