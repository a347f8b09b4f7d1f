"""Every example against upstream's own values, schemas and field lists. The charts ignore a misspelt key."""

import csv
import re

import pytest
from jsonschema import Draft7Validator

from fleetgen.vendors.nvidia.exporter.versions import TESTED_OPERATORS
from tests.support import EXAMPLES, POOL, ROOT, compiled, documents, example, manifests, spec
from tests.support.charts import counters, environment, layered, monitor, values_of
from tests.support.upstream import crd, upstream

SUBCHARTS = ("grafana", "kube-state-metrics", "prometheus-node-exporter")
EXPORTERS = {"v25.3.4": "4.4.0", "v25.10.1": "4.7.0", "v26.3.3": "4.8.2", "v26.7.0": "4.8.3"}
# Read by the charts' templates, and in their values files only as comments.
COMMENTED = {"dcgmExporter.config": {"name", "create", "data"}, "dcgmExporter.imagePullSecrets": set()}
# Copied whole into the Prometheus object, under these names.
PASSED_ON = {"storageSpec": "storage", "remoteWrite": "remoteWrite", "scrapeClasses": "scrapeClasses"}
examples = pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)


def schema_errors(schema, data):
    return [f"{error.json_path}: {error.message[:200]}" for error in Draft7Validator(schema).iter_errors(data)]


def unknown_keys(values, defaults, path=""):
    """A default that is empty takes any keys."""
    for key, value in values.items():
        if path + key in COMMENTED:
            yield from (
                f"{path}{key}.{inner}"
                for inner in value
                if isinstance(value, dict) and inner not in COMMENTED[path + key]
            )
        elif key not in defaults:
            yield path + key
        elif isinstance(value, dict) and defaults[key] and path + key != "alertmanager.config":
            yield from unknown_keys(value, defaults[key], f"{path}{key}.")


def chart_defaults(shared, chart):
    defaults = upstream(shared, f"chart-values/{chart}.yaml")
    subcharts = SUBCHARTS if chart == "kube-prometheus-stack" else ()
    return layered({name: upstream(shared, f"chart-values/{name}.yaml") for name in subcharts}, defaults)


@examples
@pytest.mark.parametrize("chart", ["kube-prometheus-stack", "gpu-operator"])
def test_every_values_key_is_the_charts(shared, path, chart):
    defaults = chart_defaults(shared, chart)
    assert [key for values in values_of(example(path), chart) for key in unknown_keys(values, defaults)] == []


def test_a_misspelt_key_would_be_found(shared):
    wrong = {"prometheus": {"retention": "1d"}, "kubeStateMetrics": {"metricLabelsAllowlist": []}}
    found = unknown_keys(wrong, chart_defaults(shared, "kube-prometheus-stack"))
    assert list(found) == ["prometheus.retention", "kubeStateMetrics.metricLabelsAllowlist"]
    assert schema_errors(
        crd(shared, "ServiceMonitor"), {"spec": {"selector": {}, "endpoints": [{"honourLabels": True}]}}
    )


@examples
def test_manifests_and_what_the_charts_pass_on_fit_the_crds(shared, path):
    result = example(path)
    custom = [item for item in manifests(result) if item["apiVersion"].startswith("monitoring.coreos.com/")]
    if result.plan.kube_prometheus_clusters:
        assert {"ServiceMonitor", "PrometheusRule"} <= {item["kind"] for item in custom}
    assert [error for item in custom for error in schema_errors(crd(shared, item["kind"]), item)] == []
    for values in values_of(result, "kube-prometheus-stack"):
        given = values.get("prometheus", {}).get("prometheusSpec", {})
        passed = {name: given[key] for key, name in PASSED_ON.items() if key in given}
        passed |= {key: given[key] for key in ("retention", "retentionSize", "tolerations") if key in given}
        assert schema_errors(crd(shared, "Prometheus"), {"spec": passed}) == []
    for values in values_of(result, "gpu-operator"):
        exporter = values["dcgmExporter"] | {"config": {"name": values["dcgmExporter"]["config"]["name"]}}
        assert (
            schema_errors(crd(shared, "ClusterPolicy")["properties"]["spec"]["properties"]["dcgmExporter"], exporter)
            == []
        )


@pytest.mark.parametrize("mode", ["managed", "existing"])
@pytest.mark.parametrize("version", [*TESTED_OPERATORS, "v26.3.9", None])
def test_each_operators_exporter_can_load_its_counters(shared, tmp_path, version, mode):
    with (shared / "upstream/dcgm-fields-by-version.csv").open() as file:
        known = {row["name"]: row for row in csv.DictReader(file)}
    cluster = {"gpu_operator": {"version": version}, "stack": {"mode": mode}}
    result = compiled(tmp_path, spec(cluster=cluster))
    rows = counters(values_of(result, "gpu-operator")[0])
    exporters = [EXPORTERS[version]] if version in EXPORTERS else ["4.0.4", "4.6.0", "4.8.0", *EXPORTERS.values()]
    assert all(
        len(row) == 3 and row[1] in ("gauge", "counter", "label") and not set(row[2]) & set(',"') for row in rows
    )
    assert [(name, v) for name, *_ in rows for v in exporters if known[name][v] != "1"] == []
    ids = [known[name]["field_id"] for name, *_ in rows if name.startswith("DCGM_FI_")]
    assert len(set(ids)) == len(ids)
    if mode == "managed":
        rules = [g for path in result.files if "/rules/" in path for g in documents(result, path)[0]["groups"]]
        queries = [rule["expr"] for group in rules for rule in group["rules"]]
        dashboards = "".join(data.decode() for path, data in result.files.items() if path.startswith("dashboards/"))
        queries += re.findall(r'"expr": ?"(?:\\.|[^"\\])*"', dashboards)
        read = set(re.findall(r"\bDCGM_\w+", " ".join(queries)))
        assert {name for name, *_ in rows} == {name for name in read if all(known[name][v] == "1" for v in exporters)}


def test_a_comma_or_quote_in_a_help_never_reaches_the_exporter(tmp_path):
    (tmp_path / "c.csv").write_text('DCGM_FI_DEV_FAN_SPEED,gauge,"Fans, in ""percent"""\n')
    result = compiled(tmp_path, spec(cluster={"exporter": {"counters": "c.csv"}}))
    assert counters(values_of(result, "gpu-operator")[0])[0] == ["DCGM_FI_DEV_FAN_SPEED", "gauge", "Fans; in 'percent'"]


def test_the_timeout_and_the_sampling_follow_a_short_interval(tmp_path):
    result = compiled(tmp_path, spec(collection={"interval": "5s"}))
    (endpoint,) = monitor(result)["spec"]["endpoints"]
    assert (endpoint["interval"], endpoint["scrapeTimeout"]) == ("5s", "5s")
    assert environment(values_of(result, "gpu-operator")[0])["DCGM_EXPORTER_INTERVAL"] == "5000"


GKE = {"cloud.google.com/gke-nodepool": "a"}


@pytest.mark.parametrize(
    ("selector", "exporter", "id_type"),
    [
        (GKE, {"install": "chart"}, "device-name"),
        (GKE, {"device_plugin": "gke"}, "device-name"),
        (GKE, {"device_plugin": "nvidia"}, None),
        (GKE | {"gke-no-default-nvidia-gpu-device-plugin": "true"}, {}, None),
        ({"pool": "a"}, {"install": "chart", "device_plugin": "gke"}, "device-name"),
        ({"kubernetes.azure.com/agentpool": "a"}, {"install": "chart"}, None),
    ],
)
def test_gkes_device_plugin_gets_the_device_name_id_type(tmp_path, selector, exporter, id_type):
    result = compiled(
        tmp_path, spec({"a": POOL | {"selector": selector}}, {"exporter": exporter, "gpu_operator": None})
    )
    (values,) = values_of(result, "dcgm-exporter") + values_of(result, "gpu-operator")
    assert ("extraEnv" in values) == (exporter.get("install") == "chart")
    assert environment(values).get("DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE") == id_type


@pytest.mark.parametrize(
    ("stack", "labels"),
    [
        ({"release": "own"}, {"release": "own"}),
        ({"mode": "existing", "release": "obs"}, {"release": "obs"}),
        ({"mode": "existing", "labels": {"prometheus": "main"}}, {"prometheus": "main"}),
        (
            {"values": {"prometheus": {"prometheusSpec": {"ruleSelector": {"matchLabels": {"role": "rules"}}}}}},
            {"release": "kps", "role": "rules"},
        ),
    ],
)
def test_monitors_and_rules_have_the_labels_that_the_stack_selects(tmp_path, stack, labels):
    objects = [item for item in manifests(compiled(tmp_path, spec(cluster={"stack": stack}))) if "spec" in item]
    assert len(objects) > 5
    assert all(item["metadata"]["labels"] == {"app.kubernetes.io/managed-by": "fleetgen", **labels} for item in objects)


def allow_lists(result, cluster):
    """The allow-lists of labels, from wherever the cluster's stack gives them to kube-state-metrics."""
    folder, mode = f"clusters/{cluster.name}", cluster.context.cluster.stack.mode
    if mode == "plain":
        pod = documents(result, f"{folder}/manifests/kube-state-metrics.yaml")[-1]["spec"]["template"]["spec"]
        return [flag for flag in pod["containers"][0]["args"] if flag.startswith("--metric-labels-allowlist=")]
    if mode == "alloy":
        values = documents(result, f"{folder}/values/k8s-monitoring.yaml")[0]["telemetryServices"]
    else:
        values = documents(result, f"{folder}/values/kube-prometheus-stack.yaml")[0]
    return values["kube-state-metrics"]["metricLabelsAllowlist"]


@examples
def test_each_kubernetes_label_that_a_rule_reads_is_on_the_allow_list(path):
    result = example(path)
    for cluster in result.plan.clusters:
        keys = re.findall(r"[^\[\],]+(?=[^\[]*\])", " ".join(allow_lists(result, cluster)))
        allowed = {re.sub(r"[\W_]", "", key).lower() for key in keys}
        read = set(re.findall(r"\blabel_(?!replace\b|join\b)(\w+)", " ".join(rule.expr for rule in cluster.rules)))
        assert read
        assert {label.replace("_", "") for label in read} <= allowed


def test_the_mirror_list_has_the_tags_of_the_charts_values(shared):
    readme = example(ROOT / "specs/air-gapped.yaml").files["README.md"].decode()
    stack = upstream(shared, "chart-values/kube-prometheus-stack.yaml")
    operator = stack["prometheusOperator"]
    pinned = [stack["prometheus"]["prometheusSpec"]["image"], stack["alertmanager"]["alertmanagerSpec"]["image"]]
    for image in (*pinned, operator["thanosImage"], operator["admissionWebhooks"]["patch"]["image"]):
        name = f"{image['repository']}:{image['tag']}"
        assert f"| `{image['registry']}/{name}` | `registry.example.com/mirror/{name}` |" in readme
