"""kube-prometheus-stack's values."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from fleetgen import names
from fleetgen.budget.sizing import cluster_sizing
from fleetgen.durations import format_duration
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.spec.sections.deploy import Deploy, deploy_settings
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.targets.artifacts import Artifact, Data, Step, Values
from fleetgen.targets.kube_prometheus.helm.releases import stack_release
from fleetgen.targets.placement import chart_globals, scheduling

# The parts of the chart that run on any node. node-exporter runs on all of them, whatever their taints.
_COMPONENTS = (
    *("prometheus.prometheusSpec", "alertmanager.alertmanagerSpec", "grafana", "kube-state-metrics"),
    *("prometheusOperator", "prometheusOperator.admissionWebhooks.patch"),
)


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.clusters:
        release, settings = stack_release(cluster.context), deploy_settings(plan.fleet, cluster.context.cluster)
        allowlist = [f"{resource}=[{','.join(keys)}]" for resource, keys in cluster.allowlist.items()]
        yield Values(cluster.name, names.STACK_CHART, {"kube-state-metrics": {"metricLabelsAllowlist": allowlist}})
        if release.theirs:
            title, text = "Patch your monitoring stack", f"The generated file goes last. {release.advice}"
        else:
            for values in ({"prometheus": {"prometheusSpec": _prometheus(cluster)}}, *_placement(settings)):
                yield Values(cluster.name, names.STACK_CHART, values)
            storage = (
                f"the storage class `{settings.storage_class}`"
                if settings.storage_class
                else "the default storage class"
            )
            title, text = (
                "Install the monitoring stack",
                (
                    "It goes first because it brings the CRDs. Prometheus claims a volume of "
                    f"{cluster_sizing(cluster).volume_gib} GiB from {storage}."
                ),
            )
        yield Step(cluster.name, 20, title, text, release.install(), (release,))


def _placement(settings: Deploy) -> Iterator[Data]:
    yield chart_globals(settings)
    for component in _COMPONENTS if scheduling(settings) else ():
        yield reduce(lambda inner, key: {key: inner}, reversed(component.split(".")), scheduling(settings))


def _prometheus(cluster: ClusterPlan) -> dict[str, object]:
    volume = cluster_sizing(cluster).volume_gib
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{volume}Gi"}}}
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
        "retentionSize": f"{volume * 85 // 100}GiB",
        "storageSpec": {"volumeClaimTemplate": {"spec": claim}},
    }
