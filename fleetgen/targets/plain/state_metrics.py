"""kube-state-metrics: the flags that the rules need, and a copy that runs with them unless the user has one."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from fleetgen.model.kube_state import resource_of
from fleetgen.model.plain import STATE_METRICS
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.stack_metrics import state_metrics_read
from fleetgen.spec.sections.plain import PLAIN
from fleetgen.targets.artifacts import Artifact, Data, Manifest, ReaderChange, Step, listed
from fleetgen.targets.kubernetes import cluster_rights, kube_object

PORT_NAME = "http-metrics"
_IMAGE = "registry.k8s.io/kube-state-metrics/kube-state-metrics:v2.19.1"
_NOBODY = 65534
_BASE_MIB, _OBJECTS_PER_MIB, _OTHER_PODS_PER_NODE = 64, 30, 20  # estimates


def artifacts(plan: Plan, cluster: ClusterPlan) -> Iterator[Artifact]:
    if PLAIN.of(cluster.context.cluster).kube_state_metrics:
        yield _own_step(cluster)
        return
    namespace, by_group = cluster.context.cluster.stack.namespace, dict[str, list[str]]()
    for resource, group in _resources(cluster).items():
        by_group.setdefault(group, []).append(resource)
    rules = [{"apiGroups": [group], "resources": own, "verbs": ["list", "watch"]} for group, own in by_group.items()]
    account = kube_object("v1", "ServiceAccount", STATE_METRICS, namespace, {})
    rights = cluster_rights(STATE_METRICS, rules, STATE_METRICS, namespace)
    yield Manifest(cluster.name, "kube-state-metrics.yaml", (account, *rights, _deployment(cluster)))
    yield ReaderChange(
        cluster.name,
        f'The manifests run a kube-state-metrics, `{STATE_METRICS}`, which is scraped as `job="kube-state-metrics"`. '
        "**If a job of yours scrapes another, your sums of `kube_*` series would double**: name that one in "
        "`stack.plain.kube_state_metrics`, and remove your job.",
    )


def _resources(cluster: ClusterPlan) -> dict[str, str]:
    """The API group of each resource whose metrics are read."""
    return dict(sorted(filter(None, map(resource_of, state_metrics_read(cluster)))))


def _allow_lists(cluster: ClusterPlan) -> Iterator[str]:
    labels = ",".join(f"{resource}=[{','.join(keys)}]" for resource, keys in cluster.allowlist.items())
    yield f"--metric-labels-allowlist={labels}"
    if annotations := cluster.context.pod_annotations:
        yield f"--metric-annotations-allowlist=pods=[{','.join(annotations)}]"


def _own_step(cluster: ClusterPlan) -> Step:
    text = (
        "Your kube-state-metrics must be v2.19.0 or later, and have these flags. Where it has one already, merge the "
        "two lists into one flag. If it has `--resources` or `--metric-allowlist`, those must admit "
        f"{listed(list(_resources(cluster)))}, and the metrics that its job in `prometheus.yml` keeps."
    )
    flags = "\n".join(map(shlex.quote, _allow_lists(cluster)))
    return Step(cluster.name, 20, "Give kube-state-metrics its flags", f"{text}\n\n```text\n{flags}\n```")


def _deployment(cluster: ClusterPlan) -> Data:
    context, labels = cluster.context, {"app.kubernetes.io/name": STATE_METRICS}
    objects = context.pods + (1 + _OTHER_PODS_PER_NODE) * context.nodes
    container = {
        "name": "kube-state-metrics",
        "image": _IMAGE,
        "args": [
            f"--resources={','.join(_resources(cluster))}",
            f"--metric-allowlist={','.join(state_metrics_read(cluster))}",
            *_allow_lists(cluster),
        ],
        "ports": [{"name": PORT_NAME, "containerPort": 8080}, {"name": "telemetry", "containerPort": 8081}],
        "livenessProbe": {"httpGet": {"path": "/livez", "port": PORT_NAME}, "timeoutSeconds": 5},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "telemetry"}, "timeoutSeconds": 5},
        "resources": {
            "requests": {"cpu": "50m", "memory": f"{_BASE_MIB * (1 + objects // _OBJECTS_PER_MIB // _BASE_MIB)}Mi"}
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    security = {"runAsNonRoot": True, "runAsUser": _NOBODY, "seccompProfile": {"type": "RuntimeDefault"}}
    pod = {"serviceAccountName": STATE_METRICS, "securityContext": security, "containers": [container]}
    spec = {
        "replicas": 1,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return kube_object("apps/v1", "Deployment", STATE_METRICS, context.cluster.stack.namespace, labels, spec=spec)
