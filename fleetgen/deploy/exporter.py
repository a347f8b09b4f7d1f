"""dcgm-exporter: its counters file and settings, and the ServiceMonitor that scrapes it."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.deploy._parts import Data, Manifest, Part, Step, Values, kube_object, values_path
from fleetgen.durations import spell
from fleetgen.plan.model import ClusterPlan, Plan

_APP = "nvidia-dcgm-exporter"


def parts(plan: Plan) -> Iterator[Part]:
    for cluster in plan.clusters:
        yield Values(cluster.name, names.OPERATOR_CHART, {"dcgmExporter": _operator_values(cluster)})
        yield Manifest(cluster.name, "dcgm-exporter-monitor.yaml", (_monitor(cluster),))
        yield _install(cluster)


def counters(cluster: ClusterPlan) -> str:
    """A comma or a quote in a help text would make the exporter crash-loop."""
    plain = str.maketrans({",": ";", '"': "'"})
    return "".join(f"{field.name}, {field.kind}, {field.help.translate(plain)}\n" for field in cluster.fields)


def _environment(cluster: ClusterPlan) -> dict[str, str]:
    site, exporter = cluster.site, cluster.site.exporter
    environment = {"DCGM_EXPORTER_INTERVAL": str(site.fleet.interval * 1000)}
    if not exporter.surely("4.0.0"):  # these charts keep their defaults in the list that ours replaces
        environment |= {"DCGM_EXPORTER_LISTEN": ":9400", "DCGM_EXPORTER_KUBERNETES": "true"}
    if exporter.virtual_gpus:
        environment["KUBERNETES_VIRTUAL_GPUS"] = "true"
    if renamed := sorted({pool.shared_resource for pool in site.pools} - {names.GPU_RESOURCE}):
        environment["NVIDIA_RESOURCE_NAMES"] = ",".join(renamed)
    if exporter.sliced_cards:
        environment["DCGM_EXPORTER_DEVICES_STR"] = "g+i"
    return environment


def _operator_values(cluster: ClusterPlan) -> Data:
    data = counters(cluster)
    return {
        "enabled": True,
        # The file is a subPath mount, so only a new name makes the pods restart and read it.
        "config": {"name": names.object_name("dcgm-counters", names.digest(data)), "create": True, "data": data},
        "env": [{"name": name, "value": value} for name, value in _environment(cluster).items()],
        "serviceMonitor": {"enabled": False},
    }


def _monitor(cluster: ClusterPlan) -> Data:
    site = cluster.site
    node = ["__meta_kubernetes_pod_node_name"]
    endpoint = {
        "port": "gpu-metrics",
        "interval": spell(site.fleet.interval),
        "scrapeTimeout": spell(min(site.fleet.interval, 30)),
        "honorLabels": True,
        "relabelings": [
            {"action": "replace", "sourceLabels": node, "targetLabel": "node"},
            {"action": "replace", "sourceLabels": node, "targetLabel": "instance"},
            {"action": "replace", "targetLabel": "job", "replacement": site.exporter.job},
            {"action": "replace", "targetLabel": "cluster", "replacement": cluster.name},
            # Otherwise a free card would seem to be held by the exporter's own pod.
            {"action": "labeldrop", "regex": "namespace|pod|container|service|endpoint"},
        ],
        "metricRelabelings": [
            {"action": "keep", "sourceLabels": ["__name__"], "regex": "|".join(field.name for field in cluster.fields)}
        ],
    }
    spec = {
        "namespaceSelector": {"matchNames": [site.exporter.namespace]},
        "selector": {"matchLabels": {"app": _APP}},
        "sampleLimit": cluster.sample_limit,
        "endpoints": [endpoint],
    }
    stack = site.cluster.stack
    name = names.object_name("dcgm-exporter")
    return kube_object("monitoring.coreos.com/v1", "ServiceMonitor", name, stack.namespace, stack.labels, spec=spec)


def _install(cluster: ClusterPlan) -> Step:
    exporter = cluster.site.exporter
    text = (
        "These values touch only the exporter. If the operator is installed already, use its release's name and put "
        "`-f` with your own values first, or Helm resets your driver, MIG and sharing settings."
    )
    if not exporter.operator_version:
        text += " The spec names no version, and these values need v25.3 or later: add `--version` to pin one."
    version = f" --version {exporter.operator_version}" if exporter.operator_version else ""
    commands = (
        "helm repo add nvidia https://helm.ngc.nvidia.com/nvidia",
        f"helm upgrade --install gpu-operator nvidia/{names.OPERATOR_CHART}{version} \\\n"
        f"  --namespace {exporter.namespace} --create-namespace -f {values_path(cluster.name, names.OPERATOR_CHART)}",
    )
    return Step(cluster.name, 30, "Install the GPU Operator", text, commands)
