"""Each query of a spec that builds, but that some Prometheus cannot parse, gets a warning at its line."""

import pytest

from tests.support import compiled, documents, refusal, spec

AGE = "time() - kube_node_created > 30d"
TEXTS = {"shows": "Age.", "good": "Low.", "when_bad": "Replace the node."}


def alert(expr):
    return spec(custom={"alerts": {"NodeOld": {"expr": expr, "summary": "The node is old."}}})


def panel(expr, **more):
    return spec(custom={"panels": {"Age": {"queries": {"age": expr}, **TEXTS, **more}}})


def cooling(expr):
    source = {"supply_celsius": expr, "racks": {"r1": "cdu-1:9100"}}
    return spec(cluster={"topology": {"rack_label": "rack"}, "sources": {"cooling": source}})


def query_warnings(result):
    return [problem for problem in result.warnings if problem.id.startswith("query/")]


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (alert(AGE), "expr:"),
        (spec(custom={"records": {"node:old:info": {"expr": AGE, "series": 1}}}), "expr:"),
        (panel(AGE), "Age:"),
        (panel(AGE, kind="table", columns="node", dashboard=["overview", "platform"]), "Age:"),
        (cooling("cdu_supply_celsius and cdu_sample_age < 30d"), "supply_celsius:"),
    ],
    ids=["alert", "record", "panel", "table", "cooling"],
)
def test_a_duration_used_as_a_number_needs_prometheus_3(tmp_path, data, line):
    (warning,) = query_warnings(compiled(tmp_path, data))
    assert warning.id == "query/needs-prometheus-3"
    assert "Prometheus 3" in warning.cause
    assert "`30d` is 2592000" in warning.fix
    assert line in warning.at.source_line


def test_the_query_is_emitted_as_it_was_written(tmp_path):
    (group,) = documents(compiled(tmp_path, alert(AGE)), "clusters/east/rules/70-custom.yaml")[0]["groups"]
    assert [rule["expr"] for rule in group["rules"]] == [AGE]


def test_a_placeholder_counts_as_the_duration_that_it_stands_for(tmp_path):
    for data in (alert("time() - kube_node_created > $window"), panel("cluster:gpus_busy:sum * $__range")):
        assert [warning.id for warning in query_warnings(compiled(tmp_path, data))] == ["query/needs-prometheus-3"]


def test_several_clusters_give_one_warning(tmp_path):
    data = alert(AGE)
    data["clusters"]["west"] = spec()["clusters"]["east"]
    assert len(query_warnings(compiled(tmp_path, data))) == 1


def test_a_duration_in_a_string_comment_range_or_offset_is_no_problem(tmp_path):
    expr = 'max_over_time(kube_node_created{node="30d"}[1h:5m] offset 2h) > 2592000  # > 30d'
    assert query_warnings(compiled(tmp_path, alert(expr))) == []


def test_what_no_prometheus_parses_is_a_warning_too(tmp_path):
    (warning,) = query_warnings(compiled(tmp_path, alert('up{job=~"a++"} == 0')))
    assert (warning.id, "`++`" in warning.cause) == ("query/rejected-syntax", True)


@pytest.mark.parametrize("expr", ["up offset inf", "up offset -NaN", "rate(up[1e30])", "max_over_time(up[5m:1e400])"])
def test_a_duration_on_which_the_parser_would_panic_is_refused(tmp_path, expr):
    (problem,) = refusal(tmp_path, alert(f"{expr} > 0"))
    assert (problem.id, "cannot be a duration" in problem.cause) == ("query/syntax", True)
