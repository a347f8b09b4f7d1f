"""kube-prometheus-stack's values."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.deploy._parts import Part, Step, Values, values_path
from fleetgen.durations import spell
from fleetgen.plan.capacity import capacity
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.spec.sections.retention import RETENTION


def parts(plan: Plan) -> Iterator[Part]:
    for cluster in plan.clusters:
        stack = cluster.site.cluster.stack
        allowlist = [f"{resource}=[{','.join(keys)}]" for resource, keys in cluster.allowlist.items()]
        yield Values(cluster.name, names.STACK_CHART, {"kube-state-metrics": {"metricLabelsAllowlist": allowlist}})
        if not stack.managed:
            continue
        yield Values(cluster.name, names.STACK_CHART, {"prometheus": {"prometheusSpec": _prometheus(cluster)}})
        yield Step(
            cluster.name,
            20,
            "Install the monitoring stack",
            "It goes first because it brings the CRDs. Prometheus claims a volume of "
            f"{capacity(cluster).volume_gib} GiB from the default storage class.",
            (
                "helm repo add prometheus-community https://prometheus-community.github.io/helm-charts",
                f"helm upgrade --install {stack.release} prometheus-community/{names.STACK_CHART} "
                f"--version {names.STACK_CHART_VERSION} \\\n  --namespace {stack.namespace} --create-namespace "
                f"-f {values_path(cluster.name, names.STACK_CHART)}",
            ),
        )


def _prometheus(cluster: ClusterPlan) -> dict[str, object]:
    volume = capacity(cluster).volume_gib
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
        "retention": spell(RETENTION.of(cluster.site.fleet).raw),
        "retentionSize": f"{volume * 85 // 100}GiB",
        "storageSpec": {"volumeClaimTemplate": {"spec": claim}},
    }
