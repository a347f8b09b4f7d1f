"""A Helm value that defeats the output gets a warning at its place, in each spelling. A harmless one gets none."""

import json
import re
from dataclasses import replace
from functools import reduce

import pytest
import yaml

from fleetgen.checks.values import kube_prometheus, nvidia
from fleetgen.load.read import parse_yaml
from fleetgen.load.validate import untyped
from fleetgen.spec.raw import NO_VALUES
from fleetgen.vendors.nvidia.vendor import NVIDIA
from tests.support import compiled, documents, spec
from tests.support.charts import STACK, layered, nested

P, STATE, NODE = "prometheus.prometheusSpec", "kube-state-metrics", "prometheus-node-exporter"
MONITOR, SIDECAR = f"{STATE}.prometheus.monitor", "grafana.sidecar"
CLAIM = "volumeClaimTemplate.spec.resources.requests.storage"
TERMS = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"
TRAIN = {"model": "h100", "nodes": 200, "gpus_per_node": 8, "selector": {"pool": "train"}}
POOLS = {
    "train": TRAIN,
    "sliced": TRAIN
    | {"nodes": 2, "selector": {"pool": "mig"}, "mig": {"strategy": "mixed", "profiles": {"1g.10gb": 7}}},
    "shared": {
        "model": "l4",
        "nodes": 2,
        "gpus_per_node": 2,
        "sharing": {"replicas": 4, "resource": "nvidia.com/gpu.shared"},
    },
}
FLEET = {
    "teams": {"vision": {"namespaces": ["vision-*"]}},
    "retention": {"backend": "prometheus"},
    "receivers": {"ops": {"webhook": {"url": {"secret": "hook", "key": "url"}}}},
    "notify": {"critical": "ops", "warning": "ops"},
}
CLUSTERS = {
    "managed": {},
    "existing": {"stack": {"mode": "existing"}},
    "operator": {},
    "chart": {"gpu_operator": None, "exporter": {"install": "chart"}},
}


@pytest.fixture(scope="module")
def warnings_of(tmp_path_factory):
    """Checks values against a plan that is compiled once, since they change nothing that the checks read of it."""
    plans = {}

    def check(kind, values):
        key = str(CLUSTERS[kind])
        if key not in plans:
            data = spec(POOLS, CLUSTERS[kind] | {"sources": {"host": True}}, **FLEET)
            plans[key] = compiled(tmp_path_factory.mktemp(kind), data).plan
        text = values if isinstance(values, str) else yaml.safe_dump(nested(values))
        root = parse_yaml(text, "v.yaml", [])
        raw = replace(NO_VALUES, from_files=untyped(root, root.at, []))
        (planned,) = plans[key].clusters
        cluster = planned.context.cluster
        if kind in ("managed", "existing"):
            cluster = replace(cluster, stack=replace(cluster.stack, raw=raw))
        else:
            cluster = replace(cluster, vendors={NVIDIA: replace(cluster.vendors[NVIDIA], raw=raw)})
        plan = replace(plans[key], clusters=(replace(planned, context=replace(planned.context, cluster=cluster)),))
        return [*kube_prometheus.problems(plan), *nvidia.problems(plan)]

    return check


def arg(name, value):
    return {f"{P}.additionalArgs": [{"name": name, "value": value}]}


def patch(**fields):
    return {f"{P}.containers": [{"name": "prometheus", **fields}]}


def step(action, regex, *sources, **more):
    return [{"action": action, "regex": regex, **({"sourceLabels": list(sources)} if sources else {}), **more}]


def env(name, value, key="dcgmExporter.env"):
    return {key: [{"name": name, "value": value}]}


def term(operator, *values):
    return {"matchExpressions": [{"key": "pool", "operator": operator, "values": list(values)}]}


def sharing(replicas):
    text = yaml.safe_dump({"sharing": {"timeSlicing": {"resources": [{"replicas": replicas}]}}})
    return {"devicePlugin.config": {"name": "plugin", "default": "any", "data": {"any": text}}}


# By the kind of cluster: the values, the text at the warning's line and column, and words of its cause.
HARMFUL = {
    "managed": [
        ({f"{P}.storageSpec.emptyDir": {}}, "emptyDir", "node's disk"),
        ({f"{P}.storageSpec.emptyDir.medium": "Memory"}, "emptyDir", "node's memory"),
        ({f"{P}.storageSpec.ephemeral.{CLAIM}": "20Gi"}, "ephemeral", "has 20Gi"),
        ({f"{P}.storageSpec.{CLAIM}": "5e9"}, "5e9", "too small"),
        ({f"{P}.volumeMounts": [{"name": "a", "mountPath": "/prometheus"}]}, "/prometheus", "not to its claim"),
        ({f"{P}.retentionSize": "90TB"}, "90TB", "is full"),
        ({f"{P}.retentionSize": "0"}, "'0'", "is full"),
        ({f"{P}.additionalConfig.retention": "1d"}, "1d", "replaces the generated"),
        ({f"{P}.additionalConfigString": "externalLabels: {a: b}"}, "'externalLabels", "replaces the generated"),
        ({f"{P}.additionalConfig.remoteWrite": [{"url": "a"}]}, "remoteWrite", "replaces the generated"),
        ({f"{P}.additionalConfigString": "ruleSelector: {matchLabels: {a: b}}"}, "'ruleSelector", "turn away"),
        ({f"{P}.additionalConfig.shards": 2}, "2", "one Prometheus"),
        (arg("storage.tsdb.retention.time", "1d"), "name", "stops creating"),
        (arg("query.lookback-delta", "30s"), "30s", "vanish"),
        ({f"{P}.query.lookbackDelta": "30s"}, "30s", "vanish"),
        ({f"{P}.query.maxSamples": 1000}, "1000", "rules fail"),
        ({f"{P}.ruleQueryOffset": "5m"}, "5m", "late"),
        ({f"{P}.resources.requests.memory": "1Gi"}, "1Gi", "evicted"),
        (patch(resources={"limits": {"memory": "2Gi"}}), "2Gi", "killed"),
        (patch(env=[{"name": "GOMEMLIMIT", "value": "1GiB"}]), "1GiB", "garbage"),
        (patch(args=["--storage.tsdb.retention.time=1d"]), "args", "operator's flags"),
        ({f"{P}.replicas": 0}, "0", "no Prometheus"),
        ({f"{P}.image.tag": "v2.37.0"}, "v2.37", "2.42"),
        ({"prometheus.service.port": 80}, "80", ":9090"),
        ({f"{P}.sampleLimit": 20000}, "20000", STATE),
        ({f"{P}.enforcedSampleLimit": 20000}, "20000", STATE),
        ({f"{MONITOR}.sampleLimit": 20000}, "20000", STATE),
        ({f"{P}.enforcedTargetLimit": 100}, "100", "204 targets"),
        ({f"{P}.labelLimit": 10}, "10", "labels on a series"),
        ({f"{P}.enforcedLabelNameLengthLimit": 30}, "30", "label names"),
        ({f"{P}.enforcedLabelValueLengthLimit": 32}, "32", "label values"),
        ({f"{P}.enforcedBodySizeLimit": "1MB"}, "1MB", "bytes"),
        ({f"{P}.scrapeInterval": "2m"}, "2m", "ledger"),
        ({f"{MONITOR}.interval": "30s", f"{MONITOR}.http.interval": "10m"}, "10m", "ledger"),
        ({f"{MONITOR}.scrapeTimeout": "45s"}, "45s", "rejects"),
        ({f"{MONITOR}.enabled": False}, "false", "does not scrape"),
        ({f"{MONITOR}.metricRelabelings": step("labeldrop", "label_.*")}, "action", "removes `label_"),
        ({f"{MONITOR}.metricRelabelings": step("drop", "nvidia.*", "resource")}, "action", "kube_node_status_capacity"),
        ({f"{MONITOR}.metricRelabelings": step("drop", "vision-.*", "namespace")}, "action", "drops series"),
        ({f"{MONITOR}.metricRelabelings": step("drop", ".*;Succeeded", "__name__", "phase")}, "action", "status_phase"),
        (
            {f"{MONITOR}.metricRelabelings": step("replace", ".*", targetLabel="node", replacement="a")},
            "action",
            "`node`",
        ),
        (
            {f"{P}.scrapeClasses": [{"name": "fleetgen", "metricRelabelings": step("drop", "DCGM.*", "__name__")}]},
            "action",
            "DCGM_",
        ),
        ({"kubelet.serviceMonitor.cAdvisor": False}, "false", "container_cpu"),
        ({"kubelet.serviceMonitor.interval": "5m"}, "5m", "gaps"),
        ({"kubelet.serviceMonitor.cAdvisorMetricRelabelings": step("drop", ".*_cfs_.*", "__name__")}, "action", "cfs"),
        ({"prometheus.serviceMonitor.selfMonitor": False}, "false", "prometheus_"),
        ({f"{STATE}.namespacesDenylist": "kube-system,ml"}, "kube-system,ml", "ledger"),
        ({f"{STATE}.extraArgs": ["--namespaces", "ml"]}, "--namespaces", "other namespace"),
        ({f"{STATE}.extraArgs": ["--total-shards=2"]}, "--total", "too few"),
        ({f"{STATE}.extraArgs": ["--metric-denylist=kube_node_labels"]}, "--metric", "lose kube_node_labels"),
        ({f"{STATE}.extraArgs": ["--metric-allowlist=kube_node_.*"]}, "--metric", "kube_pod_status_phase"),
        ({f"{STATE}.metricDenylist": ["_created"]}, "_created", "kube_node_created"),
        ({f"{STATE}.metricDenylist": ["a_b"], f"{STATE}.metricAllowlist": ["c"]}, "a_b", "does not start"),
        ({f"{STATE}.rbac.useClusterRole": False}, "false", "no nodes"),
        ({f"{STATE}.kubeRBACProxy.enabled": True}, "true", "no token"),
        ({"prometheusOperator.denyNamespaces": ["monitoring"]}, "deny", "ignores `monitoring`"),
        ({"prometheusOperator.namespaces.additional": ["apps"]}, "additional", "ignores `monitoring`"),
        ({"nodeExporter.enabled": False}, "false", "`host`"),
        ({f"{NODE}.namespaceOverride": "kube-system"}, "kube-system", "`host`"),
        ({f"{NODE}.extraArgs": ["--no-collector.pressure"]}, "--no", "`pressure`"),
        ({f"{NODE}.extraArgs": ["--collector.disable-defaults", "--collector.meminfo"]}, "--collector.d", "`pressure`"),
        ({f"{NODE}.nodeSelector.pool": "train"}, "nodeSelector", "nodes of `sliced` get"),
        ({f"{NODE}.tolerations": [{"key": "a", "operator": "Exists"}]}, "tolerations", "tainted"),
        ({f"{SIDECAR}.dashboards.SCProvider": False}, "false", "no provider"),
        ({f"{SIDECAR}.dashboards.resourceName": "mine"}, "mine", "unless it names"),
        ({"grafana.rbac.namespaced": True}, "true", "may not search"),
        ({f"{P}.scrapeTimeout": "45s"}, "45s", "no configuration"),
        ({f"{P}.resources.limits.memory": ".5Gi"}, ".5Gi", "killed"),
        ({f"{MONITOR}.namespaceSelector": ["apps"]}, "namespaceSelector", "misses kube-state-metrics"),
        ({f"{MONITOR}.http.scheme": "https"}, "https", "plain HTTP"),
        ({"prometheusOperator.extraArgs": ["--prometheus-instance-namespaces=apps"]}, "--prom", "ignores"),
        ({f"{SIDECAR}.dashboards.label": "mine"}, "mine", "dashboards"),
        ({f"{SIDECAR}.dashboards.searchNamespace": ["apps"]}, "search", "`monitoring`"),
        ({f"{SIDECAR}.datasources.enabled": False}, "false", "datasources"),
        ({"grafana.namespaceOverride": "ui"}, "ui", "datasources"),
        ({"alertmanager.alertmanagerSpec.useExistingSecret": True}, "true", "`receivers`"),
        ({"alertmanager.tplConfig": True, "alertmanager.stringConfig": "a: {{ b }}"}, "stringConfig", "`receivers`"),
        ({f"{P}.alertingEndpoints": [{"name": "central"}]}, "alerting", "`receivers`"),
        ({f"{P}.additionalAlertRelabelConfigs": step("labeldrop", "cluster")}, "action", "removes `cluster`"),
    ],
    "existing": [
        ({f"{P}.storageSpec.emptyDir.sizeLimit": "10Gi"}, "emptyDir", "has 10Gi"),
        ({f"{P}.storageSpec.{CLAIM}": "10Gi"}, "10Gi", "too small"),
        ({f"{P}.additionalConfig.storage.{CLAIM}": "10Gi"}, "10Gi", "too small"),
        ({f"{P}.retentionSize": "5GB"}, "5GB", "cut short"),
        (arg("storage.tsdb.retention.size", "5GB"), "5GB", "cut short"),
        ({f"{P}.retention": "2d"}, "2d", "less than the 7d"),
        ({f"{P}.resources.limits.memory": "2Gi"}, "2Gi", "killed"),
    ],
    "operator": [
        ({"dcgmExporter.args": ["-c", "120000"]}, "-c", "every 30s"),
        ({"dcgmExporter.args": ["--kubernetes=false"]}, "--kub", "each card's pod"),
        ({"dcgmExporter.args": ["-m", "ns:mine"]}, "-m", "counters"),
        ({"dcgmExporter.args": ["-collectors=/my.csv"]}, "-coll", "counters"),
        ({"dcgmExporter.args": ["-o", "-k"]}, "-o", "`UUID`"),
        ({"dcgmExporter.args": ["--kubernetes-virtual-gpus=false"]}, "--kub", "one pod"),
        ({"dcgmExporter.args": ["--nvidia-resource-names", "a/b"]}, "--nvidia", "nvidia.com/gpu.shared"),
        ({"dcgmExporter.args": ["-d", "f"]}, "-d", "XIDs"),
        (env("DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE", "device-name"), "device-name", "names no pod"),
        (env("DCGM_EXPORTER_LISTEN", ":9500"), ":9500", "cannot scrape"),
        (env("DCGM_EXPORTER_XID_COUNT_WINDOW_SIZE", "10000"), "'10000", "unseen"),
        (env("DCGM_POD_RESOURCES_KUBELET_SOCKET", "/var/snap/k.sock"), "/var/snap", "names no pod"),
        ({"dcgmExporter.resources.limits.memory": "128Mi"}, "128Mi", "killed"),
        ({"gfd.enabled": False}, "false", "nodes of `shared` are"),
        ({"mig.strategy": "single"}, "single", "`sliced`"),
        ({"clusterPolicy.deployCR": False}, "false", "no ClusterPolicy"),
        ({"gpuCluster.deployCR": True}, "true", "renames"),
        ({"sandboxWorkloads": {"enabled": True, "defaultWorkload": "vm-vgpu"}}, "vm-vgpu", "no exporter"),
        (sharing(8), '"sharing', "no pool declares"),
    ],
    "chart": [
        ({"arguments": ["--collect-interval=60000"]}, "--collect", "every 30s"),
        (env("DCGM_EXPORTER_DEVICES_STR", "g:0,1", "extraEnv"), "g:0", "only those"),
        ({"arguments": ["-d=g+i"]}, "-d", "does not start"),
        ({"arguments": ["-d", "g"]}, "-d", "no MIG instance"),
        ({"extraEnv": [{"name": "DCGM_EXPORTER_COLLECTORS", "valueFrom": {"a": "b"}}]}, "valueFrom", "cannot check"),
        ({"service.address": "localhost:9400"}, "localhost", "cannot scrape"),
        ({"service.port": 9500}, "9500", "cannot scrape"),
        ({TERMS: [term("NotIn", "train")]}, "nodeSelectorTerms", "nodes of `train` get"),
        ({"securityContext.capabilities.add": []}, "add", "profiling"),
    ],
}
HARMLESS = {
    "managed": [
        {f"{P}.storageSpec.emptyDir": None, f"{P}.storageSpec.{CLAIM}": "2Ti", f"{P}.retentionSize": "1TB"},
        {f"{P}.resources": {"limits": {"memory": "64Gi", "cpu": 8}, "requests": {"memory": "64Gi"}}},
        arg("query.timeout", "5m") | patch(readinessProbe={"failureThreshold": 9}),
        {f"{P}.additionalConfig.logLevel": "debug", f"{P}.additionalConfigString": "{{ a }}: ["},
        {f"{P}.scrapeInterval": "5m", f"{MONITOR}.interval": "1m", "prometheus.serviceMonitor.interval": "1m"},
        {f"{P}.sampleLimit": 20000, f"{MONITOR}.sampleLimit": 900000, f"{P}.labelLimit": 60},
        {f"{MONITOR}.metricRelabelings": [*step("labeldrop", "uid"), *step("drop", "kube-system", "namespace")]},
        {f"{MONITOR}.metricRelabelings": [*step("keep", "kube_.*", "__name__"), *step("drop", "(", "pod")]},
        {f"{MONITOR}.relabelings": step("replace", "(.*)", "__meta_kubernetes_pod_node_name", targetLabel="node")},
        {"kubelet.serviceMonitor.cAdvisorMetricRelabelings": [*step("drop", "^$", "image"), *step("keep", ".+", "id")]},
        {f"{STATE}.extraArgs": ["--resources=secrets"], f"{STATE}.namespacesDenylist": ["kube-system"]},
        {f"{STATE}.metricDenylist": ["^kube_secret_.*$"], f"{STATE}.replicas": 2},
        {f"{NODE}.nodeSelector": {"kubernetes.io/os": "linux"}, f"{NODE}.tolerations": [{"operator": "Exists"}]},
        {f"{SIDECAR}.dashboards": {"labelValue": "", "searchNamespace": "apps,monitoring"}},
        {"grafana.rbac.namespaced": True, f"{SIDECAR}.dashboards.searchNamespace": "monitoring"},
        {f"{P}.scrapeTimeout": "45s", f"{P}.scrapeInterval": "1m", "prometheus.serviceMonitor.scrapeTimeout": "5m"},
        {f"{STATE}.metricDenylist": ["[[z]z"], f"{MONITOR}.metricRelabelings": step("drop", "[z&&y]", "__name__")},
        {"prometheusOperator.namespaces": {"releaseNamespace": True, "additional": ["apps"]}},
    ],
    "existing": [{f"{P}.retention": "30d", f"{P}.resources.requests.memory": "1Gi", "grafana.enabled": False}],
    "operator": [
        {"dcgmExporter.args": ["-k", "-c", 10000, "--address=0.0.0.0:9400", "-d", "g+i"], "mig.strategy": "mixed"},
        sharing(4),
    ],
    "chart": [
        {"service": {"port": 9500, "address": ":9500"}, TERMS: [term("In", "train"), term("In", "mig")]},
        {"securityContext": {"privileged": True, "capabilities": {"add": []}}},
        {"nodeSelector": {"nvidia.com/gpu.present": "true"}},
    ],
}


@pytest.mark.parametrize(
    ("kind", "values", "text", "words"), [(k, *row) for k, rows in HARMFUL.items() for row in rows]
)
def test_a_harmful_value_gets_one_warning_at_its_place(warnings_of, kind, values, text, words):
    (warning,) = warnings_of(kind, values)
    assert warning.warning
    assert warning.at.source_line[warning.at.column - 1 :].startswith(text), warning.at
    assert words in warning.cause


@pytest.mark.parametrize(("kind", "values"), [(kind, row) for kind, rows in HARMLESS.items() for row in rows])
def test_a_harmless_value_gets_none(warnings_of, kind, values):
    assert warnings_of(kind, values) == []


@pytest.mark.parametrize("odd", [7, "text", [None, [1]], {"name": {"a": 1}}, [{"name": ["a"], "regex": {}}]], ids=str)
def test_a_value_of_the_wrong_shape_gives_no_traceback_and_no_refusal(warnings_of, odd):
    for kind, rows in HARMFUL.items():
        values = dict.fromkeys(sorted(path for row in rows for path in row[0]), odd)
        assert all(warning.warning for warning in warnings_of(kind, values))


def test_the_charts_own_defaults_get_only_the_warnings_that_are_true(shared, warnings_of):
    def defaults(chart):
        return yaml.load((shared / f"upstream/chart-values/{chart}.yaml").read_bytes(), yaml.CSafeLoader)

    subcharts = {name: defaults(name) for name in (STATE, NODE, "grafana")}
    stack = yaml.dump(reduce(layered, (subcharts, defaults("kube-prometheus-stack"))), Dumper=yaml.CSafeDumper)
    assert warnings_of("existing", stack) == []
    (folders,) = warnings_of("managed", stack)
    assert "foldersFromFilesStructure" in folders.cause
    (strategy,) = warnings_of("operator", yaml.safe_dump(defaults("gpu-operator")))
    assert "`mig.strategy` to `single`" in strategy.cause  # the pool `sliced` is mixed


def test_an_empty_dir_that_outranks_the_claim_is_warned_of_with_both_sizes(tmp_path):
    """As in the values that NVIDIA/aicr ships for the stack."""
    (tmp_path / "v.yaml").write_text(
        "prometheus:\n  prometheusSpec:\n    storageSpec:\n      emptyDir: {sizeLimit: 10Gi}"
    )
    result = compiled(tmp_path, spec({"train": TRAIN}, {"stack": {"values_files": "v.yaml"}}))
    (warning,) = result.warnings
    needed = json.loads(result.files["budget.json"])["clusters"]["east"]["volume_gib"]
    assert (warning.id, str(warning.at)) == ("values/undersized", f"{tmp_path}/v.yaml:4:7")
    assert re.findall(r"\d+Gi", warning.cause) == ["10Gi", f"{needed}Gi"]


def test_inline_values_outrank_the_files_and_a_blank_default_keeps_the_generated_value(tmp_path):
    (tmp_path / "v.yaml").write_text(yaml.safe_dump(nested({f"{P}.replicas": 0, f"{P}.retentionSize": ""})))
    result = compiled(
        tmp_path, spec(cluster={"stack": {"values_files": "v.yaml", "values": nested({f"{P}.replicas": 2})}})
    )
    assert result.warnings == ()
    assert documents(result, STACK)[0]["prometheus"]["prometheusSpec"]["retentionSize"].endswith("iB")


@pytest.mark.parametrize(("devices", "warned"), [("g:4-7,0,1,2,3", False), ("g:0-2,4-7", True)])
def test_a_list_of_devices_is_warned_of_only_if_it_leaves_a_card_out(tmp_path, devices, warned):
    operator = {"version": "v26.7.0", "values": nested(env("DCGM_EXPORTER_DEVICES_STR", devices))}
    pools = {"train": TRAIN | {"nodes": 2}}
    assert bool(compiled(tmp_path, spec(pools, {"gpu_operator": operator})).warnings) == warned


def test_a_grafana_without_the_default_data_source_is_warned_of_unless_another_has_its_uid(tmp_path):
    off = {f"{SIDECAR}.datasources.defaultDatasourceEnabled": False}
    own = {"grafana.additionalDataSources": [{"name": "Thanos", "uid": "prometheus"}]}
    (warning,) = compiled(tmp_path, spec(cluster={"stack": {"values": nested(off)}})).warnings
    assert "another data source" in warning.cause
    assert compiled(tmp_path, spec(cluster={"stack": {"values": nested(off | own)}})).warnings == ()


def test_selectors_that_may_miss_what_the_output_needs_are_warned_of(tmp_path):
    values = {
        f"{P}.serviceMonitorSelector.matchLabels.team": "gpu",
        f"{P}.ruleSelector.matchLabels.team": "gpu",
        f"{P}.ruleNamespaceSelector.matchLabels.watched": "always",
        f"{P}.additionalConfig.serviceMonitorSelector.matchLabels.tier": "gold",
    }
    result = compiled(tmp_path, spec(cluster={"stack": {"values": nested(values)}}))
    assert {warning.id for warning in result.warnings} == {"values/may-not-select"}
    assert [warning.at.source_line.strip() for warning in result.warnings] == [
        "team: gpu",
        "watched: always",
        "tier: gold",
    ]
    assert "kube-state-metrics" in result.warnings[0].cause
