"""The `alloy` stack: its spec keys, k8s-monitoring's values, the user's own values, and the hosted bill."""

import json
import re
from urllib.parse import parse_qs

import pytest
import yaml

from fleetgen.model.scrapes import Pods, Services
from fleetgen.promql.tree import RATES
from fleetgen.sim.relabel import relabeled
from fleetgen.targets.alloy.syntax import literal
from tests.support import compiled, refusal, spec
from tests.support.charts import layered, nested
from tests.support.specs import ROOT, example

PUSH, LOKI = "https://metrics.example.com/api/prom/push", "https://logs.example.com/loki/api/v1/push"
LOGIN = {"username": {"secret": "cloud", "key": "user"}, "password": {"secret": "cloud", "key": "token"}}
LOG = {"url": LOKI, "auth": LOGIN}
STACK = {"mode": "alloy", "destination": {"url": PUSH, "auth": LOGIN}}
OTLP = {"destination": {"url": "https://otlp.example.com/otlp", "protocol": "otlp"}}


def alloy(stack=None, cluster=None, **top):
    return spec(cluster={"stack": layered(STACK, stack or {}), **(cluster or {})}, **top)


def values(result):
    return result.deployment.values[result.plan.clusters[0].name, "k8s-monitoring"]


def rule_names(result):
    return {rule.name for rule in result.plan.clusters[0].rules}


def rules_in(text):
    """The `rule` blocks of Alloy configuration, whose values are all JSON, as Prometheus' relabeling."""
    blocks = re.findall(r"rule \{\n(.*?)\n *\}$", text, re.DOTALL | re.MULTILINE)
    return [{key: json.loads(value) for key, value in re.findall(r"(\w+) = (.*)", block)} for block in blocks]


def component(configuration, name, label):
    return re.search(rf'^{name} "{label}" \{{\n(.*?)^\}}', configuration, re.DOTALL | re.MULTILINE)[1]


@pytest.fixture(scope="module")
def studio():
    return example(ROOT / "specs/alloy.yaml")


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    """One collector, with no gateway."""
    return compiled(tmp_path_factory.mktemp("single"), alloy({"kernel_log": LOG}))


@pytest.fixture(scope="module")
def factory(tmp_path_factory):
    """Every source, by OTLP, through a gateway, from a mirror."""
    data = yaml.safe_load((ROOT / "specs/ai-factory.yaml").read_text())
    data["clusters"]["dc1"]["stack"] = layered(STACK, OTLP) | {"gateway": {"replicas": 3}, "kernel_log": LOG}
    data["deploy"] = {"registry": "mirror.example.com", "pull_secrets": "login", "node_selector": {"role": "infra"}}
    return compiled(tmp_path_factory.mktemp("factory"), data)


@pytest.mark.parametrize(
    ("stack", "problem"),
    [
        ({"mode": "alloy"}, "stack/alloy-keys"),
        ({"gateway": {}}, "stack/alloy-keys"),
        ({"mode": "existing", "kernel_log": LOG}, "stack/alloy-keys"),
        ({"mode": "alloy", "destination": {"url": PUSH}}, "stack/no-login"),
        (STACK | {"kernel_log": {"url": LOKI}}, "stack/no-login"),
        (layered(STACK, nested({"destination.auth.password.secret": "other"})), "stack/one-secret"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(tmp_path, stack, problem):
    assert [found.id for found in refusal(tmp_path, spec(cluster={"stack": stack}))] == [problem]


def test_clusters_that_send_to_different_tenants_are_refused(tmp_path):
    data = alloy()
    data["clusters"]["west"] = layered(data["clusters"]["east"], nested({"stack.destination.tenant": "other"}))
    assert [problem.id for problem in refusal(tmp_path, data)] == ["stack/mixed"]


def test_one_point_a_minute_is_sent_and_every_range_holds_enough_of_them(factory):
    assert values(factory)["global"]["scrapeInterval"] == "60s"
    assert {scrape.interval for scrape in factory.plan.clusters[0].scrapes} == {60}
    queries = [rule.query for rule_set in factory.plan.rule_sets.values() for rule in rule_set.rules]
    queries += [query for dashboard in factory.plan.dashboards for query in dashboard.parsed]
    ranges = [selector for query in queries for selector in query.selectors if selector.window]
    assert min(selector.window for selector in ranges if selector.function in RATES) >= 240
    assert min(selector.window for selector in ranges) >= 120


def test_kubernetes_series_are_sent_only_if_they_are_read(studio):
    feature = values(studio)["clusterMetrics"]
    assert [feature[part] for part in ("kubelet", "kubeletResource", "cadvisor")] == [{"enabled": False}] * 3
    tuning = feature["kube-state-metrics"]["metricsTuning"]
    read = {name for rule in studio.plan.clusters[0].rules for name in rule.query.metrics if name.startswith("kube_")}
    assert read <= set(tuning["includeMetrics"])
    assert "kube_pod_status_unschedulable" in read  # which the chart's default list drops
    assert {"kube_pod_info", "kube_pod_resourceclaim_info", "kube_pod_created"} <= set(tuning["includeMetrics"]) - read
    assert tuning["useDefaultAllowList"] is False
    rules = rules_in(feature["kube-state-metrics"]["extraMetricProcessingRules"])
    for series, sent in (
        ({"__name__": "kube_pod_status_reason", "reason": "SchedulingGated"}, True),
        ({"__name__": "kube_pod_status_reason", "reason": "Evicted"}, False),
        ({"__name__": "kube_node_status_condition", "condition": "Ready"}, True),
        ({"__name__": "kube_node_status_condition", "condition": "DiskPressure"}, False),
        ({"__name__": "kube_pod_status_phase", "phase": "Failed"}, True),
    ):
        assert relabeled(series, rules) == (series if sent else None)


def test_a_spec_s_own_queries_widen_what_is_sent(tmp_path):
    metrics = {name: {"labels": ["node"], "series": 2} for name in ("kube_node_role", "fan_rpm")}
    expr = 'max by (node) (kube_node_status_condition{status="true"} or kube_node_role or fan_rpm)'
    result = compiled(
        tmp_path, alloy(custom={"metrics": metrics, "records": {"node:own:max": {"expr": expr, "series": 2}}})
    )
    state = values(result)["clusterMetrics"]["kube-state-metrics"]
    assert "kube_node_role" in state["metricsTuning"]["includeMetrics"]
    series = {"__name__": "kube_node_status_condition", "condition": "DiskPressure"}
    assert relabeled(series, rules_in(state["extraMetricProcessingRules"])) == series
    (warning,) = (problem for problem in result.warnings if problem.id == "stack/unscraped-metric")
    assert "fan_rpm" in warning.cause


def test_otlp_is_refused_where_it_would_change_a_name_that_is_read(tmp_path):
    pools = {"train": {"model": "h100", "nodes": 1, "gpus_per_node": 8, "selector": {"example.com/a--b": "yes"}}}
    (problem,) = refusal(tmp_path, alloy(OTLP, {"pools": pools}))
    assert problem.id == "stack/otlp-name"
    assert "`label_example_com_a__b` of kube_node_labels" in problem.cause


def test_each_scrape_is_a_monitor_or_a_component_and_never_both(factory):
    monitors = {entry["metadata"]["name"] for manifest in factory.deployment.manifests for entry in manifest.objects}
    configuration = values(factory)["collectors"]["fleetgen-collector"]["extraConfig"]
    devices = set(re.findall(r'^prometheus.scrape "fleetgen_(\w+)"', configuration, re.MULTILINE))
    assert devices == {"bmc", "cooling", "pdu", "vast"}
    others = {scrape.object_name for scrape in factory.plan.clusters[0].scrapes if scrape.name not in devices}
    assert monitors == others
    assert values(factory)["telemetryServices"]["node-exporter"]["extraArgs"][-1] == "--collector.mountstats"


def test_a_device_keeps_its_labels_and_its_up_series(factory):
    configuration = values(factory)["collectors"]["fleetgen-collector"]["extraConfig"]
    discovery = component(configuration, "discovery.relabel", "fleetgen_pdu")
    assert '{ "__address__" = "r2-pdu-b.example.com", "rack" = "r2" },' in discovery
    assert relabeled({"__address__": "r2-pdu-b.example.com", "rack": "r2"}, rules_in(discovery)) == {
        "__address__": "snmp-exporter.monitoring:9116",
        "__param_target": "r2-pdu-b.example.com",
        "instance": "r2-pdu-b.example.com",
        "job": "fleetgen-pdu",
        "cluster": "dc1",
        "rack": "r2",
    }
    relabel = component(configuration, "prometheus.relabel", "fleetgen_pdu")
    assert "forward_to = [otelcol.receiver.prometheus.fleetgen.receiver]" in relabel
    names = ("up", "rPDU2DeviceStatusPower", "sysUpTime")
    assert [name for name in names if relabeled({"__name__": name}, rules_in(relabel))] == list(names[:2])


def test_no_monitor_empties_a_label_in_a_way_that_alloy_takes_for_a_copy():
    """Alloy reads a monitor's empty `replacement` as `$1`, which is empty too only if the regex has no group."""
    scrapes = [scrape for cluster in example(ROOT / "specs/dra.yaml").plan.clusters for scrape in cluster.scrapes]
    monitors = [scrape for scrape in scrapes if isinstance(scrape.declared.discovery, Services | Pods)]
    emptying = [step for s in monitors for step in (*s.relabelings, *s.metric_relabelings) if step.replacement == ""]
    assert emptying
    assert not any(re.compile(step.regex or "(.*)").groups for step in emptying)


def test_text_in_alloy_s_configuration_is_no_template_of_the_chart():
    assert literal('{{{ .Values }} "\\') == r'"\x7b\x7b{ .Values }} \"\\"'


def test_only_the_gateway_has_credentials_for_the_kernel_log(single, factory):
    assert values(single)["destinations"]["fleetgen-logs"]["auth"]["usernameKey"] == "user"
    assert values(factory)["destinations"]["fleetgen-logs"] == {
        "type": "loki",
        "url": "http://fleetgen-collector.monitoring.svc:3100/loki/api/v1/push",
        "clusterLabels": ["cluster"],
    }
    gateway = values(factory)["collectors"]["fleetgen-collector"]
    assert (gateway["controller"]["replicas"], gateway["alloy"]["extraPorts"][0]["port"]) == (3, 3100)
    assert "listen_port = 3100" in component(gateway["extraConfig"], "loki.source.api", "fleetgen_relay")
    assert f'url = "{LOKI}"' in component(gateway["extraConfig"], "loki.write", "fleetgen_relay")


def test_the_kernel_log_is_all_that_leaves_the_journal_and_the_readme_says_so(studio):
    rules = rules_in(values(studio)["nodeLogs"]["extraDiscoveryRules"])
    assert [way for way in ("kernel", "syslog", "stdout") if relabeled({"__journal__transport": way}, rules)] == [
        "kernel"
    ]
    assert any("| Logs | Yes | Only the GPU nodes' kernel log" in note.text for note in studio.deployment.notes)


def test_the_node_s_dashboard_links_to_the_stream_that_the_chart_sends(studio):
    panels = json.loads(studio.files["dashboards/node.json"])["panels"]
    (text,) = (panel["options"]["content"] for panel in panels if panel["title"] == "Kernel log")
    query = re.search(r"\]\(/explore\?([^ ()]+)\)", text)[1]
    for variable, value in (("${node:percentencode}", "gpu-7"), ("${__from}", "1000"), ("${__to}", "2000")):
        query = query.replace(variable, value)
    (pane,) = json.loads(parse_qs(query)["panes"][0]).values()
    assert (pane["datasource"], pane["range"]) == ("grafanacloud-logs", {"from": "1000", "to": "2000"})
    job = values(studio)["nodeLogs"]["journal"]["jobLabel"]
    assert pane["queries"][0]["expr"] == f'{{job="{job}", cluster="main", instance="gpu-7"}}'


def test_a_password_under_the_key_of_a_client_certificate_is_not_taken_for_one(tmp_path):
    auth = {"password": {"key": "key"}, "ca": {"secret": "cloud", "key": "ca.crt"}}
    result = compiled(tmp_path, alloy({"destination": {"store": "mimir", "tenant": "gpus", "auth": auth}}))
    destination = values(result)["destinations"]["fleetgen"]
    assert (destination["tenantIdFrom"], destination["tls"]) == ('"gpus"', {"keyFrom": '""', "caKey": "ca.crt"})
    assert "nodeLogs" not in values(result)


def test_the_mirror_and_the_nodes_reach_every_pod_but_those_of_daemon_sets(factory):
    given = values(factory)
    assert given["global"]["imageRegistry"] == given["global"]["image"]["registry"] == "mirror.example.com"
    assert given["global"]["imagePullSecrets"] == given["global"]["image"]["pullSecrets"] == [{"name": "login"}]
    services, collectors = given["telemetryServices"], given["collectors"]
    placed = (services["kube-state-metrics"], collectors["fleetgen-collector"]["controller"], given["alloy-operator"])
    assert [part["nodeSelector"] for part in placed] == [{"role": "infra"}] * 3
    assert "nodeSelector" not in services["node-exporter"] | collectors["fleetgen-kernel-log"]["controller"]


def test_the_readme_does_not_ask_for_a_second_node_exporter(factory):
    assert values(factory)["telemetryServices"]["node-exporter"]["deploy"] is True
    assert "scrapes these sources and installs only node-exporter" in factory.files["README.md"].decode()


def test_the_collectors_alerts_replace_those_on_prometheus(single, factory):
    always = {"GPUCollectorSilent", "GPUCollectorDown", "GPUCollectorUnhealthy", "GPUCollectorLosesSamples"}

    def of_pipeline(result):
        return {name for name in rule_names(result) if name.startswith(("GPUCollector", "GPURule", "GPUSeries"))}

    assert of_pipeline(single) == {*always, "GPUCollectorBehind"}
    assert of_pipeline(factory) == {*always, "GPUCollectorsSplit", "GPUCollectorNearBudget"}
    assert not any(name.startswith(("prometheus_rule", "prometheus_tsdb")) for name in single.plan.clusters[0].metrics)


def test_features_that_the_user_has_on_lose_nothing(tmp_path):
    theirs = {
        "clusterMetrics.enabled": True,
        "prometheusOperatorObjects.enabled": True,
        "prometheusOperatorObjects.serviceMonitors.labelSelectors": {"scrape": "yes"},
        "prometheusOperatorObjects.serviceMonitors.metricsTuning.includeMetrics": ["http_.*"],
        "telemetryServices.kube-state-metrics.metricLabelsAllowlist": ["nodes=[zone]"],
        "global.scrapeInterval": "1m",
    }
    result = compiled(tmp_path, alloy({"values": nested(theirs)}))
    given = values(result)
    assert set(given["clusterMetrics"]) == {"enabled", "collector", "kube-state-metrics"}
    assert set(given["clusterMetrics"]["kube-state-metrics"]) == {"enabled", "metricsTuning"}
    assert set(given["clusterMetrics"]["kube-state-metrics"]["metricsTuning"]) == {"includeMetrics"}
    monitors = given["prometheusOperatorObjects"]["serviceMonitors"]
    assert monitors["labelSelectors"] == {"scrape": "yes"}
    assert {"http_.*", "DCGM_FI_DEV_GPU_UTIL"} <= set(monitors["metricsTuning"]["includeMetrics"])
    assert {m.objects[0]["metadata"]["labels"]["scrape"] for m in result.deployment.manifests} == {"yes"}
    (labels,) = given["telemetryServices"]["kube-state-metrics"]["metricLabelsAllowlist"]
    assert re.fullmatch(r"nodes=\[zone,.*nvidia.com/gpu.product.*", labels)
    assert [problem.id for problem in result.warnings] == ["values/unbudgeted"]
    assert "prometheus-operator-crds" not in [release.name for release in result.deployment.releases("east")]


def test_values_that_would_break_the_rules_are_each_refused(tmp_path):
    harmful = {
        "cluster.name": ("other", "values/clash"),
        "global.scrapeInterval": ("15s", "values/clash"),
        "destinations.fleetgen.url": ("https://elsewhere.example.com/push", "values/clash"),
        "clusterMetrics.collector": ("alloy-metrics", "values/clash"),
        "destinations.mine.url": (PUSH, "values/sent-twice"),
        "clusterEvents.enabled": (True, "values/no-collector"),
        "nodeLogs.enabled": (True, "values/breaks-rules"),
        "clusterMetrics.kube-state-metrics.scrapeInterval": ("5m", "values/breaks-rules"),
        "clusterMetrics.kube-state-metrics.metricsTuning.excludeMetrics": (["kube_pod_.*"], "values/breaks-rules"),
        "telemetryServices.kube-state-metrics.namespaces": ("default", "values/breaks-rules"),
        "telemetryServices.kube-state-metrics.collectors": (["nodes"], "values/breaks-rules"),
        "prometheusOperatorObjects.podMonitors.enabled": (False, "values/breaks-rules"),
        "prometheusOperatorObjects.podMonitors.namespaces": (["apps"], "values/breaks-rules"),
        "prometheusOperatorObjects.serviceMonitors.labelExpressions": (
            [{"key": "team", "operator": "Exists"}],
            "values/breaks-rules",
        ),
    }
    theirs = nested({path: value for path, (value, _) in harmful.items()})
    found = refusal(tmp_path, alloy({"kernel_log": LOG, "values": theirs}))
    assert sorted(problem.id for problem in found) == sorted(problem for _, problem in harmful.values())
    assert len({problem.at for problem in found}) == len(harmful)


def test_the_budget_is_the_hosted_bill(studio):
    (cluster,) = studio.cost.clusters
    sources = {load.source: load.series for load in cluster.raw.loads}
    assert (cluster.tiers, cluster.raw.memory_mib, cluster.raw.disk_bytes) == ({}, 0, 0)
    assert "base stack" not in sources
    # 3 + 3 nodes with 22 series each, and 12 + 30 + 12 * 6 pods with 14.5 each.
    assert sources["Kubernetes"] == pytest.approx(6 * 22 + 114 * 14.5, abs=1)
    assert cluster.dollars == pytest.approx(sum(sources.values()) / 1000 * 8)


def test_more_points_a_minute_are_billed_as_series_at_the_spec_s_price(tmp_path):
    budgets = {"prices": {"thousand_series": 5}, "assume": {"base_series": {"east": 100_000}}}
    result = compiled(tmp_path, alloy(collection={"interval": "15s"}, budgets=budgets))
    assert result.cost.dollars == pytest.approx(4 * 100 * 5, rel=0.02)
    assert [problem.id for problem in result.warnings] == ["budget/points-a-minute"]


def test_the_tenant_s_limits_hold_for_all_clusters_together(tmp_path):
    limits = {"samples_per_second": 2000, "labels_per_series": 12}
    data = alloy({"destination": limits}, budgets={"assume": {"base_series": {"east": 80_000, "west": 80_000}}})
    data["clusters"]["west"] = data["clusters"]["east"] | {"stack": STACK}
    found = refusal(tmp_path, json.loads(json.dumps(data)))
    assert sorted(problem.id for problem in found) == [*["budget/hosted-limit"] * 2, "budget/labels-per-series"]
    fixes = " ".join(problem.fix for problem in found)
    assert re.search(r"`series: 16[1-5]000`", fixes)
    assert "`samples_per_second: 3000`" in fixes
