"""kube-prometheus-stack's values."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from fleetgen.budget.sizing import GIB, Sizing, cluster_sizing
from fleetgen.checks.values.quantities import amount
from fleetgen.durations import format_duration
from fleetgen.model.scrapes import Relabel
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.spec.sections.deploy import Deploy, deploy_settings
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.artifacts import Artifact, Data, Step, Values
from fleetgen.targets.kube_prometheus.helm.charts import stack_release
from fleetgen.targets.kube_prometheus.helm.drops import drop_values
from fleetgen.targets.kube_prometheus.monitors import relabelings
from fleetgen.targets.kube_prometheus.storage.common import retention_size_mib
from fleetgen.targets.kubernetes import volume_claim
from fleetgen.targets.placement import chart_globals, scheduling

# Our list of arguments replaces the chart's, whose two filters keep each pod's mounts out of the stack's own scrape.
NODE_EXPORTER_ARGUMENTS = (
    "--collector.filesystem.mount-points-exclude="
    "^/(dev|proc|sys|run/containerd/.+|var/lib/docker/.+|var/lib/kubelet/.+)($|/)",
    "--collector.filesystem.fs-types-exclude=^(autofs|binfmt_misc|bpf|cgroup2?|configfs|debugfs|devpts|"
    "devtmpfs|fusectl|hugetlbfs|iso9660|mqueue|nsfs|overlay|proc|procfs|pstore|rpc_pipefs|securityfs|"
    "selinuxfs|squashfs|sysfs|tracefs|erofs)$",
)
_OWN_CLAIM = "prometheus.prometheusSpec.storageSpec.volumeClaimTemplate.spec.resources.requests.storage"
# The parts of the chart that run on any node. node-exporter runs on all of them, whatever their taints.
_COMPONENTS = (
    *("prometheus.prometheusSpec", "alertmanager.alertmanagerSpec", "grafana", "kube-state-metrics"),
    *("prometheusOperator", "prometheusOperator.admissionWebhooks.patch"),
)


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.kube_prometheus_clusters:
        release, deploy = stack_release(cluster.context), deploy_settings(plan.fleet, cluster.context.cluster)
        yield Values(cluster.name, STACK_CHART, {"kube-state-metrics": allow_lists(cluster)})
        if release.existing:
            title, text = "Patch your monitoring stack", f"The generated file goes last. {release.advice}"
        else:
            sizing = cluster_sizing(cluster)
            prometheus = {"prometheus": {"prometheusSpec": _prometheus(cluster, sizing)}}
            for values in (prometheus, *_placement(deploy), _node_exporter(cluster), *drop_values(cluster.context)):
                yield Values(cluster.name, STACK_CHART, values)
            storage = f"storage class `{deploy.storage_class}`" if deploy.storage_class else "default storage class"
            title = "Install the monitoring stack"
            text = (
                "The stack goes first because it brings the CRDs. "
                f"Prometheus claims a volume of {sizing.claim_gib} GiB from the {storage}."
            )
        yield Step(cluster.name, 20, title, text, release.install(), (release,))


def allow_lists(cluster: ClusterPlan) -> Data:
    labels = [f"{resource}=[{','.join(keys)}]" for resource, keys in cluster.allowlist.items()]
    values = {"metricLabelsAllowlist": labels}
    if annotations := cluster.context.pod_annotations:
        values["metricAnnotationsAllowList"] = [f"pods=[{','.join(annotations)}]"]
    return values


def _node_exporter(cluster: ClusterPlan) -> Data:
    """Switches on the collectors that our scrapes need, and keeps their metrics out of the stack's own scrape."""
    collectors = sorted({name for scrape in cluster.scrapes for name in scrape.declared.node_exporter_collectors})
    if not collectors:
        return {}
    drops = relabelings(Relabel("drop", ("__name__",), regex=f"node_{name}_.+") for name in collectors)
    arguments = [*NODE_EXPORTER_ARGUMENTS, *(f"--collector.{name}" for name in collectors)]
    return {
        "prometheus-node-exporter": {"extraArgs": arguments, "prometheus": {"monitor": {"metricRelabelings": drops}}}
    }


def _placement(deploy: Deploy) -> Iterator[Data]:
    yield chart_globals(deploy)
    if placement := scheduling(deploy):
        for component in _COMPONENTS:
            yield reduce(lambda inner, key: {key: inner}, reversed(component.split(".")), placement)


def _retention_size(cluster: ClusterPlan, sizing: Sizing) -> str:
    """In whole GiB, unless rounding down to those would cut the history short, or give 0, which means no limit."""
    own = cluster.context.cluster.stack.raw.last(_OWN_CLAIM)
    claimed = int(amount(own.scalar) / GIB) if own else 0  # a smaller claim of the user's must not fill up
    mib = retention_size_mib(min(sizing.volume_gib, claimed or sizing.volume_gib))
    gib = mib // 1024
    return f"{gib}GiB" if gib and gib * GIB >= sizing.disk_bytes else f"{mib}MiB"


def _prometheus(cluster: ClusterPlan, sizing: Sizing) -> Data:
    return {
        # External labels exist only on what leaves Prometheus, so the scrape class sets the same label inside it.
        "externalLabels": {"cluster": cluster.name},
        "scrapeClasses": [
            {
                "name": "fleetgen",
                "default": True,
                "relabelings": [{"targetLabel": "cluster", "replacement": cluster.name}],
            }
        ],
        "retention": format_duration(RETENTION.of(cluster.context.fleet).raw),
        "retentionSize": _retention_size(cluster, sizing),
        "storageSpec": {"volumeClaimTemplate": volume_claim(sizing.claim_gib)},
    }
