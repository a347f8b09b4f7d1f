"""The model of kube-prometheus-stack's own series, and `stack.drop_unread_metrics`."""

import json
import re

import pytest

from fleetgen.budget import base_stack
from fleetgen.budget.unread_metrics import UNREAD
from fleetgen.cli import main
from fleetgen.targets.merge import value_at
from tests.support import compiled, documents, refusal, spec, write_spec
from tests.support.charts import STACK, nested
from tests.support.specs import ROOT, example, hosted
from tests.support.upstream import upstream

LISTED = {name for groups in UNREAD.values() for group in groups for name in group.names}
DROPPING = {"drop_unread_metrics": True}
NODE_EXPORTER = "prometheus-node-exporter.prometheus.monitor.metricRelabelings"
STATE = "kube-state-metrics.prometheus.monitor"
CADVISOR = "kubelet.serviceMonitor.cAdvisorMetricRelabelings"
OWN_STEP = {"action": "labeldrop", "regex": "id"}


def base_of(result):
    return json.loads(result.files["budget.json"])["clusters"]["east"]["sources"]["base stack"]


def drops(result, key, metric):
    steps = value_at(documents(result, STACK)[0], key)
    return any(step.get("sourceLabels") == ["__name__"] and re.fullmatch(step["regex"], metric) for step in steps)


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("usual"), spec())


@pytest.fixture(scope="module")
def dropping(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("dropping"), spec(cluster={"stack": DROPPING}))


def test_a_node_follows_its_cards_and_the_cluster_has_three_more(usual):
    assert base_stack.counts(usual.plan.clusters[0].context) == {
        "clusters": 1,
        "api_servers": 3,
        "nodes": 5,
        "cpus": 2 * 96 + 3 * 16,
        "nics": 2 * 6 + 3 * 2,
        "pods": 8 + 5 * 12 + 30,
        "containers": 147,
    }


def test_a_measured_total_wins_over_the_nodes_and_the_drop(tmp_path):
    assume = {"base_series": {"east": 77_000}, "cpus_per_node": 500}
    assert (
        base_of(compiled(tmp_path, spec(cluster={"stack": DROPPING}, budgets={"assume": assume})))["series"] == 77_000
    )


def test_the_budget_counts_the_saving(usual, dropping):
    saved = base_stack.unread_series(usual.plan.clusters[0].context)
    # 22.5 for each of 240 CPUs, 25 for each of 5 loopbacks, 18 NICs and 98 veths, and 47 for each of 5 nodes
    assert saved["node-exporter"] == 5400 + 25 * 121 + 235
    assert base_of(usual)["series"] - base_of(dropping)["series"] == sum(saved.values())
    assert base_of(dropping)["churn_per_day"] < base_of(usual)["churn_per_day"]
    left = base_stack.formulas(dropping.plan.clusters[0].context)
    assert min(series for each in left.values() for series in each.values()) >= 0


def test_nothing_is_dropped_by_default(usual):
    assert "elabelings" not in str({k: v for k, v in documents(usual, STACK)[0].items() if k != "prometheus"})


def test_the_drops_are_at_the_charts_keys_and_after_its_own(dropping, shared):
    values, chart = documents(dropping, STACK)[0], upstream(shared, "chart-values/kube-prometheus-stack.yaml")
    for key, metric in {
        "kubelet.serviceMonitor.metricRelabelings": "kubernetes_feature_enabled",
        "kubelet.serviceMonitor.probesMetricRelabelings": "prober_probe_duration_seconds_bucket",
        CADVISOR: "container_sockets",
        "kubeProxy.serviceMonitor.metricRelabelings": "rest_client_request_size_bytes_bucket",
        "kubeApiServer.serviceMonitor.metricRelabelings": "etcd_request_duration_seconds_bucket",
        NODE_EXPORTER: "node_softnet_dropped_total",
    }.items():
        default = value_at(chart, key)
        assert value_at(values, key)[: len(default)] == default
        assert drops(dropping, key, metric)
    assert not drops(dropping, NODE_EXPORTER, "node_network_carrier_changes_total")  # `node_network_carrier` goes


def test_the_users_own_steps_and_what_the_spec_reads_are_kept(tmp_path):
    rules = {"groups": [{"name": "own", "rules": [{"alert": "Sockets", "expr": "container_sockets > 9"}]}]}
    own = {CADVISOR: [OWN_STEP], f"{STATE}.http.metricRelabelings": [OWN_STEP], "additionalPrometheusRulesMap.a": rules}
    data = spec(
        cluster={"stack": DROPPING | {"values": nested(own)}, "sources": {"storage": {"nfs": True}}},
        custom={"metrics": {"node_network_mtu_bytes": {"series": 0}}},
    )
    result = compiled(tmp_path, data)
    steps = value_at(documents(result, STACK)[0], CADVISOR)
    assert steps[0] == OWN_STEP
    assert "container_spec" not in str(steps)  # the user's list has replaced the chart's
    assert drops(result, CADVISOR, "container_threads")
    assert not drops(result, CADVISOR, "container_sockets")
    assert drops(result, f"{STATE}.http.metricRelabelings", "kube_pod_ips")
    assert drops(result, NODE_EXPORTER, "node_network_flags")
    assert drops(result, NODE_EXPORTER, "node_mountstats_nfs_age_seconds_total")
    assert not drops(result, NODE_EXPORTER, "node_network_mtu_bytes")


def test_no_rule_command_or_runbook_of_fleetgen_names_a_listed_metric():
    files = (path for path in (ROOT / "fleetgen").rglob("*.*") if path.suffix != ".pyc")
    text = " ".join(p.read_text(encoding="utf-8") for p in files if p.name not in ("unread_metrics.py", "drops.py"))
    assert LISTED & set(re.findall(r"\w+", text)) == set()


@pytest.mark.parametrize("mode", ["existing", "plain", "alloy"])
def test_only_a_managed_stack_takes_the_key(tmp_path, mode):
    data = hosted() if mode == "alloy" else spec(cluster={"stack": {"mode": mode}})
    data["clusters"]["east"]["stack"] |= DROPPING
    assert [problem.id for problem in refusal(tmp_path, data)] == ["stack/drop-unread"]


def test_against_names_a_query_that_loses_a_metric_and_the_line_that_keeps_it(tmp_path, capsys):
    queries = ("container_threads", 'kubernetes_feature_enabled{job="apiserver"}', "node_load1")
    rules = tmp_path / "rules.yaml"
    rules.write_text(json.dumps({"groups": [{"name": "a", "rules": [{"alert": "A", "expr": q} for q in queries]}]}))
    data = spec(cluster={"stack": DROPPING})
    assert main(["check", str(write_spec(tmp_path, data)), "--against", str(rules)]) == 1
    said = "".join(capsys.readouterr())
    assert said.count("[against/lost-metric]") == 1
    assert "Under `custom.metrics.container_threads`, set `series: 0`." in said
    data["custom"] = {"metrics": {"container_threads": {"series": 0}}}
    assert main(["check", str(write_spec(tmp_path, data)), "--against", str(rules)]) == 0


def test_no_record_of_fleetgen_counts_as_one_of_the_charts():
    patterns = [part.matchers.split('"')[1] for part in base_stack.PARTS if not part.job]
    plan = example(ROOT / "specs/ai-factory.yaml").plan
    names = [*plan.clusters[0].records, *plan.hub.records, "instance:node_cpu:ratio"]
    assert [name for name in names if re.fullmatch("|".join(patterns), name)] == ["instance:node_cpu:ratio"]
