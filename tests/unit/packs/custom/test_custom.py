"""The spec's own metrics, records and alerts, and the checks that every query passes."""

import json

import pytest

from fleetgen.compiler import all_packs
from fleetgen.model import Pack, Record
from tests.support import compiled, documents, refusal, spec
from tests.support.fleets import CUSTOM


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("custom"), spec(custom=CUSTOM))


def test_reading_a_field_collects_and_counts_it(result):
    counters = documents(result, "clusters/east/values/gpu-operator.yaml")[0]["dcgmExporter"]["config"]["data"]
    assert "DCGM_FI_DEV_FAN_SPEED, gauge," in counters
    assert "DCGM_FI_DEV_POWER_VIOLATION, counter," in counters
    counted = json.loads(result.files["budget.json"])["clusters"]["east"]["metrics"]
    names = ("DCGM_FI_DEV_FAN_SPEED", "gpu:fan_speed:max", "namespace:steps:rate", "trainer_steps_total")
    assert [counted[name] for name in names] == [8, 8, 40, 16]


def test_their_words_stay_text(result):
    rule = next(rule for rule in result.plan.clusters[0].rules if rule.name == "GPUFanStopped")
    assert rule.annotations["summary"] == 'Fan of {{ $labels.node }} at {{ $value }}; {{ "{" }}{ query "up" }}'
    assert b"Replace the fan. {{ not a template }}" in result.files["runbooks/GPUFanStopped.md"]


def test_a_record_counts_against_the_budget(tmp_path):
    custom = {"records": {"node:big:sum": {"expr": "vector(1)", "series": "5M"}}}
    (problem,) = refusal(tmp_path, spec(custom=custom, budgets={"series": "1M"}))
    assert problem.id == "budget/series"
    assert "node:big:sum" in problem.cause + problem.fix


@pytest.mark.parametrize(
    ("expr", "problem", "words"),
    [
        ("sum(DCGM_FI_DEV_FAN_SPED)", "query/unknown-metric", "Did you mean `DCGM_FI_DEV_FAN_SPEED`?"),
        ("sum(nobody_collects_this)", "query/unknown-metric", "custom.metrics"),
        ('DCGM_FI_DEV_GPU_TEMP{Hostname="a"}', "query/unknown-label", "Hostname"),
        ("sum by (pod) (gpu:sm_active:ratio)", "query/unknown-label", "`pod`"),
        ('kube_node_labels{label_not_allowed="a"}', "query/unknown-label", "label_not_allowed"),
        ("gpu:sm_active:ratio / node:gpus_busy:sum", "query/unknown-label", "one side of /"),
        ("gpu:sm_active:ratio * on (node) group_left (team) node:gpu_pool:info", "query/unknown-label", "group_left"),
        ("rate(DCGM_FI_PROF_PCIE_TX_BYTES[5m])", "query/rate-of-gauge", "gauge"),
        ("rate(gpu:sm_active:ratio[5m])", "query/rate-of-gauge", "gauge"),
        ("rate(gpu:energy_joules:total[1m])", "query/short-window", "$window"),
        ("max_over_time(gpu:sm_active:ratio[10d] offset 6d)", "query/long-window", "16d"),
        ("max_over_time(sum(gpu:sm_active:ratio)[30d:1h])", "query/long-window", "30d"),
        ("sum(gpu:sm_active:ratio", "query/syntax", "parenthesis"),
        ("max_over_time(gpu:sm_active:ratio[300])", "query/syntax", "unit"),
        ("limitk(2, gpu:sm_active:ratio)", "query/syntax", "limitk"),
        ("gpu:sm_active:ratio[5m]", "query/syntax", "range"),
        ('{__name__=~"DCGM.*"}', "query/syntax", "name"),
        ("gpu:sm_active:ratio > $limit", "query/syntax", "$limit"),
        ("(" * 5000 + "1" + ")" * 5000, "query/syntax", "nested"),
        ("node:mine:sum + 1", "rule/order", "itself"),
        ("DCGM_FI_DEV_GPU_TEMP_CELSIUS", "exporter/two-names", "Read DCGM_FI_DEV_GPU_TEMP."),
    ],
    ids=lambda value: value[:40],
)
def test_a_query_that_could_not_be_right_is_refused_at_its_line(tmp_path, expr, problem, words):
    found = refusal(tmp_path, spec(custom={"records": {"node:mine:sum": {"expr": expr, "series": 1}}}))
    assert {entry.id for entry in found} == {problem}
    assert words in found[0].cause + found[0].fix
    assert "expr:" in found[0].at.source_line


@pytest.mark.parametrize(
    ("custom", "problem"),
    [
        ({"records": {"node:gpus_busy:sum": {"expr": "vector(1)", "series": 1}}}, "rule/duplicate"),
        ({"alerts": {"GPUMissing": {"expr": "up == 0", "summary": "x"}}}, "rule/duplicate"),
        ({"records": {"node:a:sum": {"expr": "vector(1)"}}}, "spec/missing-key"),
        ({"metrics": {"mine": {"type": "gauge"}}}, "custom/series"),
        ({"metrics": {"DCGM_FI_DEV_NONSENSE": {"type": "gauge"}}}, "custom/unknown-field"),
        ({"alerts": {"A": {"expr": "up == 0", "summary": "x", "owner": "team"}}}, "query/unknown-label"),
        ({"alerts": {"A": {"expr": "sum(up) == 0", "summary": "{{ $labels.node }}"}}}, "query/unknown-label"),
        (
            {
                "alerts": {
                    "A": {"expr": "up == 0", "summary": "x", "examples": {"firing": {"sum(up)": 0}, "quiet": {"up": 1}}}
                }
            },
            "custom/example",
        ),
    ],
)
def test_a_declaration_that_clashes_or_lacks_something_is_refused(tmp_path, custom, problem):
    assert problem in {entry.id for entry in refusal(tmp_path, spec(custom=custom))}


@pytest.mark.parametrize(
    ("expr", "warning"),
    [("up > bool 0", "rule/no-condition"), ("topk(1, up) > 0", "rule/fragile"), ("up == 0", "custom/untested")],
)
def test_a_doubtful_alert_is_a_warning(tmp_path, expr, warning):
    result = compiled(tmp_path, spec(custom={"alerts": {"Mine": {"expr": expr, "summary": "x"}}}))
    assert {problem.id for problem in result.warnings} == {warning, "custom/untested"}


def test_a_field_that_the_exporter_lacks_is_stated_and_its_readers_left_out(tmp_path):
    custom = {"records": {"node:xids:sum": {"expr": "sum by (node) (DCGM_EXP_XID_ERRORS_TOTAL)", "series": 1}}}
    result = compiled(tmp_path, spec(cluster={"gpu_operator": {"version": "v25.10.1"}}, custom=custom))
    (warning,) = result.warnings
    assert (warning.id, "node:xids:sum" in warning.cause) == ("exporter/missing-field", True)
    assert not any(b"XID_ERRORS_TOTAL" in data for path, data in result.files.items() if path.endswith(".yaml"))


def test_a_pack_is_held_to_the_same_checks(tmp_path):
    careless = Pack("careless", (Record("node:x:sum", "", "sum(nobody_collects_this)", lambda context: 1),))
    assert [problem.id for problem in refusal(tmp_path, spec(), [*all_packs(), careless])] == ["query/unknown-metric"]


@pytest.mark.parametrize("metric", ["fleet:gpus_free:sum", "team:gpus_quota:max"])
def test_an_alert_is_never_left_out_without_a_word(tmp_path, metric):
    data = spec(custom={"alerts": {"Mine": {"expr": f"{metric} < 8", "summary": "x"}}})
    assert {problem.id for problem in compiled(tmp_path, data).warnings} == {"rule/no-input", "custom/untested"}


def test_what_reads_a_record_of_an_unknown_metric_adds_no_problems(tmp_path):
    cluster = {"topology": {"rack_label": "rack"}, "sources": {"cooling": {"return_celsius": "undeclared_metric"}}}
    (problem,) = refusal(tmp_path, spec(cluster=cluster))
    assert (problem.id, "undeclared_metric" in problem.at.source_line) == ("query/unknown-metric", True)
