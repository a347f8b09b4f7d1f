"""Reads one cluster's part of fleetgen's output, and refuses what would not work once it was installed."""

import json
import re

import yaml

from tests.conformance.dcgm_exporter import OPERATOR_VERSION, DcgmExporter
from tests.conformance.errors import OutputError

EXPORTER_APP = "nvidia-dcgm-exporter"
EXPORTER_PORT = "gpu-metrics"


class Output:
    """An output holds what the files in `folder` tell the first cluster of `spec` to collect and evaluate."""

    def __init__(self, folder, spec):
        self.folder = folder
        self.cluster_name, settings = next(iter(spec["clusters"].items()))
        if settings["gpu_operator"]["version"] != OPERATOR_VERSION:
            raise OutputError(f"The conformance suite models only the exporter of gpu-operator {OPERATOR_VERSION}.")
        self.exporter_namespace = settings["gpu_operator"].get("namespace", "gpu-operator")
        release = _dig(settings, "stack", "release") or "kps"
        cluster = folder / "clusters" / self.cluster_name

        self.exporter = _exporter(_load(cluster / "values/gpu-operator.yaml")[0]["dcgmExporter"])
        self.exporter_monitor = _exporter_monitor(cluster, self.exporter_namespace, release)

        stack = _load(cluster / "values/kube-prometheus-stack.yaml")[0]
        classes = _dig(stack, "prometheus", "prometheusSpec", "scrapeClasses") or []
        self.scrape_class = next((item for item in classes if item.get("default")), {})
        self.label_allowlist = _dig(stack, "kube-state-metrics", "metricLabelsAllowlist") or []
        monitor = _dig(stack, "kube-state-metrics", "prometheus", "monitor") or {}
        self.kube_state_endpoint = {"honorLabels": True, **monitor, **monitor.get("http", {})}

        cluster_files, fleet_files = sorted(cluster.glob("rules/*.yaml")), sorted(folder.glob("fleet/rules/*.yaml"))
        cluster_groups, fleet_groups = _groups(cluster_files), _groups(fleet_files)
        _check_groups(cluster_groups, [cluster, folder / "fleet"], release)
        # No case has a hub, so fleet/ is installed in the cluster, whose Prometheus must select its rules too.
        _check_groups(fleet_groups, [folder / "fleet"], release)
        self.rule_files = cluster_files + fleet_files
        self.groups = cluster_groups + fleet_groups

    def budget(self):
        return json.loads((self.folder / "budget.json").read_text(encoding="utf-8"))["clusters"][self.cluster_name]


def _exporter(values):
    if not (_dig(values, "config", "name") and _dig(values, "config", "create")):
        raise OutputError("dcgmExporter.config needs `name` and `create`, or the counters file is never mounted.")
    if (values.get("serviceMonitor") or {}).get("enabled", True):
        raise OutputError("gpu-operator's own ServiceMonitor must be switched off, or every series is collected twice.")
    env = {item["name"]: item["value"] for item in values.get("env", [])}
    sees_processes = bool(values.get("hostPID") and values.get("enablePodUID"))
    return DcgmExporter(values["config"]["data"], env, sees_processes)


def _exporter_monitor(cluster, namespace, release):
    """Returns the spec of the one ServiceMonitor that scrapes the exporter."""
    monitors = [item for item in _manifests(cluster, "ServiceMonitor") if _selects_exporter(item["spec"]["selector"])]
    if len(monitors) != 1:
        raise OutputError(f"{len(monitors)} ServiceMonitors in manifests/ select app={EXPORTER_APP}, and one must.")
    metadata, spec = monitors[0]["metadata"], monitors[0]["spec"]
    namespaces = _dig(spec, "namespaceSelector", "matchNames") or [metadata.get("namespace")]
    if namespace not in namespaces and not _dig(spec, "namespaceSelector", "any"):
        raise OutputError(f"The exporter's ServiceMonitor does not look in the namespace {namespace}.")
    endpoint = spec["endpoints"][0]
    if _dig(metadata, "labels", "release") != release or endpoint.get("port") != EXPORTER_PORT:
        raise OutputError(f"The exporter's ServiceMonitor needs the label release={release} and port {EXPORTER_PORT}.")
    if _seconds(endpoint.get("scrapeTimeout", "0s")) > _seconds(endpoint.get("interval", "1m")):
        raise OutputError("The exporter's ServiceMonitor has a timeout above its interval, so the operator drops it.")
    return spec


def _selects_exporter(selector):
    values = [value for expression in selector.get("matchExpressions", []) for value in expression.get("values", [])]
    return EXPORTER_APP in [_dig(selector, "matchLabels", "app"), *values]


def _check_groups(groups, folders, release):
    """Checks what promtool cannot: that each rule group is installed, runs often enough and suits Prometheus 2.42."""
    installed = [
        group
        for folder in folders
        for manifest in _manifests(folder, "PrometheusRule")
        if _dig(manifest, "metadata", "labels", "release") == release
        for group in manifest["spec"]["groups"]
    ]
    for group in groups:
        name = group["name"]
        if group not in installed:
            raise OutputError(f"No PrometheusRule with the label release={release} holds {name} as rules/ has it.")
        for key in "labels", "query_offset":
            if key in group:
                raise OutputError(f"The group {name} has `{key}`, which Prometheus 2.42 refuses.")
        rules = [rule.get("record") or rule["alert"] for rule in group["rules"]]
        urgent = any(re.fullmatch(r"\w+:gpus_[a-z]+:sum|GPUXid\w+", rule) for rule in rules)
        if urgent and _seconds(group.get("interval", "1m")) > 60:
            raise OutputError(f"The group {name} runs less often than the spec's collection interval.")


def _groups(files):
    return [group for path in files for document in _load(path) for group in document.get("groups") or []]


def _manifests(folder, kind):
    paths = sorted((folder / "manifests").rglob("*.yaml"))
    candidates = [path for path in paths if kind in path.read_text(encoding="utf-8")]
    return [document for path in candidates for document in _load(path) if document.get("kind") == kind]


def _load(path):
    return [document for document in yaml.load_all(path.read_text(encoding="utf-8"), yaml.CSafeLoader) if document]


def _seconds(duration):
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
    return sum(int(count) * units[unit] for count, unit in re.findall(r"(\d+)(ms|[smhd])", duration))


def _dig(data, *keys):
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data
