"""What queries on Kubernetes' labels and annotations lose to kube-state-metrics' generated allow-lists."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from fleetgen import names
from fleetgen.commands.against.losses import LOST_LABEL, LOST_METRIC, Loss, SpecLine
from fleetgen.commands.against.uses import Use
from fleetgen.plan.model import ClusterPlan
from fleetgen.spec.sections.alloy import ALLOY_CHART
from fleetgen.spec.sections.plain import PLAIN
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.artifacts import Deployment
from fleetgen.targets.kube_prometheus.helm.stack import allow_lists
from fleetgen.targets.merge import value_at

_CHART, _SERVICES = "kube-state-metrics", "telemetryServices"
_OWN_COPY = "Run a kube-state-metrics whose flags allow it, and name that in `stack.plain.kube_state_metrics`."
_METRIC = re.compile(r"kube_([a-z]+)_(label|annotation)s")
_REGULAR = """
    certificatesigningrequest configmap cronjob daemonset deployment horizontalpodautoscaler job namespace node
    persistentvolume persistentvolumeclaim pod poddisruptionbudget replicaset resourcequota secret service statefulset
    volumeattachment
"""
# By a metric's word for each. An unknown resource is never suggested: old dashboards still read `kube_hpa_labels`.
_RESOURCES = {word: f"{word}s" for word in _REGULAR.split()}
_RESOURCES |= {"ingress": "ingresses", "networkpolicy": "networkpolicies", "storageclass": "storageclasses"}
_LISTS = {"label": "metricLabelsAllowlist", "annotation": "metricAnnotationsAllowList"}
_WELL_KNOWN = (
    *(f"app.kubernetes.io/{key}" for key in ("name", "instance", "version", "component", "part-of", "managed-by")),
    *(f"kubernetes.io/{key}" for key in ("hostname", "arch", "os")),
    *("topology.kubernetes.io/zone", "topology.kubernetes.io/region", "node.kubernetes.io/instance-type"),
)


def losses(cluster: ClusterPlan, deployment: Deployment, uses: Sequence[Use]) -> Iterator[tuple[Use, Loss]]:
    stack = cluster.context.cluster.stack
    patched = stack.kube_prometheus and not stack.managed
    if patched and stack.raw.paths:
        return  # the patch has every entry of the lists that the stack runs with
    key_path: tuple[str, ...] = ()  # where the chart's values have the lists; `plain` has no chart
    if stack.mode == "plain":
        if PLAIN.of(cluster.context.cluster).kube_state_metrics:
            return  # the README merges the generated flags with the user's
        values = allow_lists(cluster)
    else:
        chart, key_path = (STACK_CHART, (_CHART,)) if stack.kube_prometheus else (ALLOY_CHART, (_SERVICES, _CHART))
        values = value_at(deployment.values[cluster.name, chart], ".".join(key_path)) or {}

    def line(kind: str, entry: str) -> SpecLine | None:
        path = ("clusters", cluster.name, "stack", "values", *key_path, _LISTS[kind])
        return SpecLine(path, (entry,)) if key_path else None

    with_labels = {(use.query, use.select) for use in uses if use.label.startswith(("label_", "annotation_"))}
    for use in uses:
        if not (metric := _METRIC.fullmatch(use.select.metric)) or metric[1] not in _RESOURCES:
            continue
        resource, kind = _RESOURCES[metric[1]], metric[2]
        entries = values.get(_LISTS[kind])
        if entries is None and patched:
            continue  # the patch leaves this list alone
        lists = dict(re.findall(r"([^\s,=\[\]'\"]+)\s*=\s*\[([^\]]*)\]", str(entries)))
        allowed = [key.strip() for key in lists.get("*", lists.get(resource, "")).split(",") if key.strip()]
        files = " Or name the stack's values in `stack.values_files`, to keep its whole list." if patched else ""
        if use.label.startswith(f"{kind}_"):
            if "*" in allowed or _suffix(use.label) in (_suffix(names.state_label(key)) for key in allowed):
                continue
            key = _key_of(use.label, cluster)
            advice = "" if key else f"To store less, write the {kind}'s Kubernetes key in place of `*`."
            cause = f"uses `{use.label}` of {metric[0]}, which is not on kube-state-metrics' generated allow-list"
            advice = (advice + files).strip() if key_path else _OWN_COPY
            yield use, Loss(LOST_LABEL, use.label, cause, advice, line(kind, f"{resource}=[{key or '*'}]"))
        elif not use.label and not allowed and (use.query, use.select) not in with_labels:
            cause = f"reads {metric[0]}, which has no series while kube-state-metrics' allow-list has no `{resource}`"
            advice = f"To store less, write the keys that you need in place of `*`.{files}" if key_path else _OWN_COPY
            yield use, Loss(LOST_METRIC, metric[0], cause, advice, line(kind, f"{resource}=[*]"))


def _suffix(label: str) -> str:
    return label.partition("_")[2]


def _key_of(label: str, cluster: ClusterPlan) -> str | None:
    """The Kubernetes key behind a Prometheus label, if that is certain. An `_` may stand for `.`, `/`, `-` or `_`."""
    if re.fullmatch(r"[a-z0-9]+", _suffix(label)):
        return _suffix(label)
    vendors = cluster.context.cluster.vendors
    of_vendors = (key for v in vendors for key in (v.product_label, v.present_label, v.count_label, v.memory_label))
    known = (*_WELL_KNOWN, *of_vendors, *(key for keys in cluster.allowlist.values() for key in keys))
    return next((key for key in known if key and _suffix(names.state_label(key)) == _suffix(label)), None)
