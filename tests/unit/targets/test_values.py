"""A user's own Helm values: nothing of theirs or ours is lost, and what would break the rules is refused."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fleetgen.targets.merge import merged, minimal_patch, value_at
from tests.support import POOL, compiled, documents, refusal, spec
from tests.support.charts import STACK, counters, environment, layered, nested

OPERATOR = "clusters/east/values/gpu-operator.yaml"
SPEC = "prometheus.prometheusSpec"
ALLOWLIST = "kube-state-metrics.metricLabelsAllowlist"


def env(**variables):
    return {"dcgmExporter.env": [{"name": name, "value": value} for name, value in variables.items()]}


@pytest.mark.parametrize("mode", ["managed", "existing"])
@pytest.mark.parametrize("inline", [True, False])
def test_no_entry_is_lost(tmp_path, mode, inline):
    stack = nested(
        {
            ALLOWLIST: ["nodes=[zone],pods=[app]"],
            f"{SPEC}.remoteWrite": [{"url": "https://theirs.example.com"}],
            "grafana.additionalDataSources": [{"name": "Loki", "url": "{{ .Release.Name }}"}],
        }
    )
    operator = nested(env(THEIRS="1", NVIDIA_RESOURCE_NAMES="example.com/gpu", DCGM_EXPORTER_INTERVAL="10000"))
    cluster = {"stack": {"mode": mode}, "gpu_operator": {}}
    for key, values in (("stack", stack), ("gpu_operator", operator)):
        (tmp_path / f"{key}.yaml").write_text(yaml.safe_dump(values))
        cluster[key] |= {"values": values} if inline else {"values_files": f"{key}.yaml"}
    pools = {"a": POOL | {"selector": {"pool": "a"}, "sharing": {"replicas": 2, "resource": "nvidia.com/gpu.shared"}}}
    result = compiled(tmp_path, spec(pools, cluster, retention={"backend": "prometheus"}))
    plain = compiled(
        tmp_path, spec(pools, {"stack": {"mode": mode}, "gpu_operator": {}}, retention={"backend": "prometheus"})
    )
    patch = mode == "existing" and not inline
    installed = layered(stack if patch else {}, documents(result, STACK)[0])

    nodes, pods = value_at(installed, ALLOWLIST)
    assert {"zone", "pool", "nvidia.com/gpu.product"} <= set(nodes.removeprefix("nodes=[").removesuffix("]").split(","))
    assert pods == "pods=[app]"
    for path in (f"{SPEC}.remoteWrite", "grafana.additionalDataSources"):
        assert value_at(installed, path) == value_at(stack, path) + (value_at(documents(plain, STACK)[0], path) or [])
    assert environment(documents(result, OPERATOR)[0]) == {
        "THEIRS": "1",
        "NVIDIA_RESOURCE_NAMES": "example.com/gpu,nvidia.com/gpu.shared",
        "DCGM_EXPORTER_INTERVAL": "10000",
        "KUBERNETES_VIRTUAL_GPUS": "true",
    }


def test_the_patch_for_an_existing_stack_is_only_the_allow_list(tmp_path):
    (tmp_path / "v.yaml").write_text("grafana: {adminPassword: hunter2}\nprometheus: {prometheusSpec: {retention: 9d}}")
    result = compiled(tmp_path, spec(cluster={"stack": {"mode": "existing", "values_files": "v.yaml"}}))
    assert {key: list(value) for key, value in documents(result, STACK)[0].items()} == {
        "kube-state-metrics": ["metricLabelsAllowlist"]
    }
    assert not any(b"hunter2" in data for data in result.files.values())


def test_files_are_layered_and_typed_as_helm_does_it(tmp_path):
    (tmp_path / "a.yaml").write_text("grafana: {enabled: no, plugins: [a], replicas: 2}\nkube-state-metrics:\n")
    (tmp_path / "b.yaml").write_text("grafana: {plugins: [b]}")
    (tmp_path / "empty.yaml").write_text("# nothing yet\n")
    stack = {
        "values_files": ["a.yaml", "b.yaml", "empty.yaml"],
        "values": {"grafana": {"plugins": ["c"], "replicas": 3}},
    }
    values = documents(compiled(tmp_path, spec(cluster={"stack": stack})), STACK)[0]
    assert values["grafana"].items() >= {"enabled": False, "replicas": 3}.items()
    assert values["grafana"]["plugins"] == ["b", "c"]
    assert value_at(values, ALLOWLIST)


@pytest.mark.parametrize(
    ("theirs", "both"),
    [
        (["nodes=[*]"], ["nodes=[*]"]),
        (["nodes=[b", "c]", "pods=[]"], ["nodes=[b,c,a]", "pods=[]"]),
        (["*=[b]"], ["*=[b,a]"]),
        (["nodes=[a]"], ["nodes=[a]"]),
    ],
)
def test_allow_lists_merge_as_kube_state_metrics_reads_them(theirs, both):
    assert value_at(merged(nested({ALLOWLIST: theirs}), nested({ALLOWLIST: ["nodes=[a]"]})), ALLOWLIST) == both


TREES = st.recursive(
    st.integers(0, 2) | st.lists(st.integers(0, 3), max_size=3),
    lambda inner: st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
    max_leaves=8,
)
VALUES = st.dictionaries(st.sampled_from("abc"), TREES)


@given(VALUES, VALUES)
def test_helm_makes_the_whole_of_their_values_and_the_patch(theirs, ours):
    whole = merged(theirs, ours)
    assert layered(theirs, minimal_patch(whole, theirs)) == whole
    assert minimal_patch(whole, whole) == {}


def test_their_list_of_allowed_metrics_gains_what_the_rules_read(tmp_path):
    stack = {"values": nested({"kube-state-metrics.metricAllowlist": ["kube_job_info"]})}
    values = documents(compiled(tmp_path, spec(cluster={"stack": stack})), STACK)[0]
    assert {"kube_job_info", "kube_node_labels", "kube_pod_status_phase"} <= {
        *value_at(values, "kube-state-metrics.metricAllowlist")
    }


def test_their_counters_stay_and_ours_are_added(tmp_path):
    config = {
        "name": "theirs",
        "create": True,
        "data": "DCGM_FI_DEV_FAN_SPEED, gauge, Fans.\nDCGM_FI_DEV_SERIAL, label,",
    }
    result = compiled(tmp_path, spec(cluster={"gpu_operator": {"values": {"dcgmExporter": {"config": config}}}}))
    values = documents(result, OPERATOR)[0]
    assert [row[0] for row in counters(values)[:2]] == ["DCGM_FI_DEV_FAN_SPEED", "DCGM_FI_DEV_SERIAL"]
    assert "DCGM_FI_PROF_SM_ACTIVE" in [row[0] for row in counters(values)]
    assert values["dcgmExporter"]["config"]["name"].startswith("fleetgen-")


CLASH, BREAKS, UNSELECTED = "values/clash", "values/breaks-rules", "values/unselected"
SMALL, VOLUME = "values/too-small", "storageSpec.volumeClaimTemplate.spec.resources.requests.storage"
DROP = [{"action": "drop", "sourceLabels": ["__name__"], "regex": "kube_node_.*"}]
ELSEWHERE = {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["apps"]}]}


@pytest.mark.parametrize(
    ("key", "values", "check", "words"),
    [
        ("stack", {f"{SPEC}.externalLabels.cluster": "prod"}, CLASH, ('"prod"', '"east"')),
        ("stack", {f"{SPEC}.retention": "1d"}, CLASH, ('"1d"', '"15d"')),
        ("stack", {ALLOWLIST: "nodes=[a]"}, CLASH, ("nodes=[a]", "a list")),
        ("stack", {f"{SPEC}.scrapeClasses": [{"name": "tls", "default": True}]}, BREAKS, ("tls", "fleetgen")),
        ("stack", {f"{SPEC}.enforcedNamespaceLabel": "namespace"}, BREAKS, ("enforcedNamespaceLabel", "every")),
        ("stack", {f"{SPEC}.shards": 2}, BREAKS, ("shards", "one Prometheus")),
        ("stack", {f"{SPEC}.{VOLUME}": "10G"}, SMALL, ("10G,", "Gi")),
        ("stack", {f"{SPEC}.retentionSize": "500MB"}, SMALL, ("500MB", "GiB")),
        ("stack", {f"{SPEC}.resources.limits.memory": "256Mi"}, SMALL, ("256Mi", "needs")),
        ("stack", {f"{SPEC}.resources.limits.cpu": 0.05}, SMALL, ("0.05", "needs")),
        ("stack", {f"{SPEC}.enforcedSampleLimit": 10}, BREAKS, ("enforcedSampleLimit", "samples")),
        ("stack", {"kubeStateMetrics.enabled": False}, BREAKS, ("kubeStateMetrics.enabled", "ledger")),
        ("stack", {"kube-state-metrics.collectors": ["nodes"]}, BREAKS, ("collectors", "pods")),
        ("stack", {"kube-state-metrics.collectorsExclude": ["nodes"]}, BREAKS, ("collectorsExclude", "nodes")),
        ("stack", {"kube-state-metrics.metricDenylist": ["kube_.+_labels", "("]}, BREAKS, ("kube_node_labels",)),
        ("stack", {"kube-state-metrics.prometheus.monitor.metricRelabelings": DROP}, BREAKS, ("kube_node_labels",)),
        ("stack", {"kube-state-metrics.extraArgs": ["--metric-labels-allowlist=a=[b]"]}, BREAKS, ("same flag",)),
        (
            "stack",
            {f"{SPEC}.ruleSelector.matchExpressions": [{"key": "a", "operator": "Exists"}]},
            UNSELECTED,
            ("`a`", "kps"),
        ),
        ("stack", {f"{SPEC}.serviceMonitorNamespaceSelector": ELSEWHERE}, UNSELECTED, ("monitoring",)),
        ("gpu_operator", {"dcgmExporter.enabled": False}, CLASH, ("false", "true")),
        ("gpu_operator", {"dcgmExporter.serviceMonitor.enabled": True}, CLASH, ("true", "false")),
        ("gpu_operator", env(DCGM_EXPORTER_INTERVAL="60000"), CLASH, ("60000", "30000")),
        (
            "gpu_operator",
            {"dcgmExporter.env": [{"name": "DCGM_EXPORTER_INTERVAL", "valueFrom": {"configMapKeyRef": {"key": "a"}}}]},
            CLASH,
            ("valueFrom", "30000"),
        ),
        ("gpu_operator", env(DCGM_EXPORTER_KUBERNETES="false"), BREAKS, ("DCGM_EXPORTER_KUBERNETES", "pod")),
        ("gpu_operator", env(DCGM_EXPORTER_COLLECTORS="/my.csv"), BREAKS, ("COLLECTORS", "counters")),
        ("gpu_operator", {"dcgmExporter.config.name": "mine"}, "values/unseen-counters", ("mine",)),
        ("exporter", {"arguments": ["-f", "/my.csv"]}, BREAKS, ("arguments", "counters")),
        ("exporter", {"service.enable": False}, BREAKS, ("service.enable", "Service")),
    ],
)
def test_a_value_that_would_break_the_rules_is_refused_at_its_line(tmp_path, key, values, check, words):
    (tmp_path / "v.yaml").write_text("# theirs\n" + yaml.safe_dump(nested(values)))
    cluster = {
        "gpu_operator": None,
        key: {"values_files": "v.yaml"} | ({"install": "chart"} if key == "exporter" else {}),
    }
    (problem,) = refusal(tmp_path, spec(cluster=cluster))
    assert (problem.id, problem.at.file, problem.at.line > 2) == (check, str(tmp_path / "v.yaml"), True)
    assert all(word in problem.cause for word in words), problem.cause


def test_labels_that_their_stack_does_not_select_are_refused(tmp_path):
    (tmp_path / "v.yaml").write_text("{}")
    stack = {"mode": "existing", "labels": {"team": "gpu"}, "values_files": "v.yaml"}
    assert {problem.id for problem in refusal(tmp_path, spec(cluster={"stack": stack}))} == {UNSELECTED}


@pytest.mark.parametrize(
    ("name", "text", "check"),
    [
        ("v.yaml", "[a]", "values/not-values"),
        ("v.yaml", "kube-prometheus-stack: {grafana: {}}", "values/not-values"),
        ("v.yaml", "apiVersion: argoproj.io/v1alpha1", "values/not-values"),
        ("v.yaml", "a: [", "yaml/syntax"),
        ("missing.yaml", "", "file/unreadable"),
        ("../v.yaml", "", "include/outside"),
    ],
)
def test_a_file_that_is_not_values_is_refused(tmp_path, name, text, check):
    (tmp_path / "v.yaml").write_text(text)
    assert [problem.id for problem in refusal(tmp_path, spec(cluster={"stack": {"values_files": name}}))] == [check]


def test_a_renamed_stack_is_found_under_its_new_name_and_path(tmp_path):
    values = nested({"fullnameOverride": "obs", f"{SPEC}.routePrefix": "/metrics/"})
    (cluster,) = compiled(tmp_path, spec(cluster={"stack": {"values": values}})).plan.fleet.clusters
    assert cluster.stack.prometheus_url == "http://obs-prometheus.monitoring.svc:9090/metrics"


def test_a_patch_whose_lists_may_replace_unseen_ones_is_warned_of(tmp_path):
    result = compiled(tmp_path, spec(cluster={"stack": {"mode": "existing"}}, retention={"backend": "prometheus"}))
    said = " ".join(warning.cause for warning in result.warnings if warning.id == "values/unseen-lists")
    assert all(path in said for path in (ALLOWLIST, f"{SPEC}.remoteWrite", "dcgmExporter.env"))


def test_the_exporters_pod_labels_pass_unless_a_store_limits_labels(tmp_path):
    cluster = {"gpu_operator": {"values": {"dcgmExporter": {"enablePodLabels": True}}}}
    assert value_at(documents(compiled(tmp_path, spec(cluster=cluster)), OPERATOR)[0], "dcgmExporter.enablePodLabels")
    remote = {"backend": "remote_write", "remote_write": {"url": "https://m.example.com/push"}, "datasource": "m"}
    assert [problem.id for problem in refusal(tmp_path, spec(cluster=cluster, retention=remote))] == [BREAKS]
    limited = spec(cluster=cluster, budgets={"labels_per_series": 30})
    assert [problem.id for problem in refusal(tmp_path, limited)] == [BREAKS]


def test_their_matcher_strategy_stays_unless_it_would_leave_our_alerts_unrouted(tmp_path):
    path = "alertmanager.alertmanagerSpec.alertmanagerConfigMatcherStrategy.type"

    def with_strategy(strategy):
        receivers = {"ours": {"webhook": {"url": {"secret": "hook", "key": "url"}}}}
        stack = {"mode": "existing", "values": nested({path: strategy})}
        return spec(cluster={"stack": stack}, receivers=receivers, notify={"critical": "ours", "warning": "ours"})

    assert value_at(documents(compiled(tmp_path, with_strategy("None")), STACK)[0], path) == "None"
    assert [problem.id for problem in refusal(tmp_path, with_strategy("OnNamespace"))] == [CLASH]


@pytest.mark.parametrize(
    ("tag", "knows"),
    [("4.6.0-4.8.3-distroless", True), ("4.3.1-4.4.0-ubuntu22.04", False), ("sha256:0a1b", False), (4.4, False)],
)
def test_the_counters_suit_the_image_that_their_values_pin(tmp_path, tag, knows):
    """Only exporter 4.8.3 has this field, and the others crash-loop on it."""
    operator = {"version": "v26.7.0", "values": {"dcgmExporter": {"version": tag}}}
    custom = {"records": {"cluster:xids:sum": {"expr": "sum(rate(DCGM_EXP_XID_ERRORS_TOTAL[5m]))", "series": 1}}}
    values = documents(compiled(tmp_path, spec(cluster={"gpu_operator": operator}, custom=custom)), OPERATOR)[0]
    assert ("DCGM_EXP_XID_ERRORS_TOTAL" in [row[0] for row in counters(values)]) == knows


def test_sizes_that_are_large_enough_stay_theirs(tmp_path):
    sizes = {VOLUME: "1Ti", "retentionSize": "900GB", "shards": 1, "resources.limits.memory": "8G"}
    sizes |= {"resources.limits.cpu": "50m", "resources.requests.cpu": "50m"}
    stack = {"values": nested({f"{SPEC}.{key}": size for key, size in sizes.items()})}
    values = documents(compiled(tmp_path, spec(cluster={"stack": stack})), STACK)[0]
    assert {key: value_at(values, f"{SPEC}.{key}") for key in sizes} == sizes
