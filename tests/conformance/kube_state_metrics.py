"""A model of what kube-state-metrics publishes for a cluster, given its allow-list of labels."""

import re
from collections import Counter
from functools import cache

PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")
STATUSES = ("true", "false", "unknown")


def scrape(cluster, allowlist):
    """Yields the labels and the value of each sample that kube-state-metrics publishes."""
    allowed = {kind: keys.split(",") for kind, keys in re.findall(r"(\w+)=\[([^\]]*)\]", ",".join(allowlist))}
    for node in cluster.nodes.values():
        yield from _node(node, allowed)
        # A node that is down renews its lease no more. The model does not know since when, and says since it joined.
        renewed = cluster.minute if node.ready else node.created
        yield _sample("kube_lease_renew_time", renewed * 60, namespace="kube-node-lease", lease=node.name)
    for pod in cluster.pods:
        yield from _pod(pod, allowed)
    for namespace in sorted({"kube-system", *(pod.namespace for pod in cluster.pods)}):
        yield from _namespace(namespace, cluster.namespace_labels.get(namespace, {}), allowed)


@cache
def sanitize(name):
    """Turns the name of a Kubernetes label or resource into one that Prometheus accepts."""
    return re.sub(r"[^a-zA-Z0-9_]", "_", name)


def _node(node, allowed):
    yield _sample("kube_node_info", 1, node=node.name)
    yield _sample("kube_node_created", node.created * 60, node=node.name)
    yield _sample("kube_node_spec_unschedulable", node.cordoned, node=node.name)
    if node.cordoned:
        taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
        yield _sample("kube_node_spec_taint", 1, node=node.name, **taint)
    if node.cards:
        yield _sample("kube_node_spec_taint", 1, node=node.name, key="nvidia.com/gpu", effect="NoSchedule")
    ready = "true" if node.ready else "unknown"
    for status in STATUSES:
        yield _sample("kube_node_status_condition", status == ready, node=node.name, condition="Ready", status=status)
    if "nodes" in allowed:
        yield _sample("kube_node_labels", 1, node=node.name, **_labels(node.labels, allowed["nodes"]))
    healthy = [card for card in node.cards if not card.lost and not card.withdrawn]
    listed = {
        "capacity": node.cards if node.device_plugin != "absent" else [],
        "allocatable": healthy if node.device_plugin == "up" else [],
    }
    for kind, cards in listed.items():
        counts = Counter(unit.resource for card in cards for unit in card.units)
        for resource, count in {"cpu": 64, **{unit.resource: counts[unit.resource] for unit in node.units}}.items():
            yield _sample(f"kube_node_status_{kind}", count, node=node.name, **_resource(resource))


def _pod(pod, allowed):
    key = {"namespace": pod.namespace, "pod": pod.name, "uid": pod.uid}
    yield _sample("kube_pod_info", 1, **key, node=pod.node, created_by_kind="Job", created_by_name=pod.name)
    yield _sample("kube_pod_owner", 1, **key, owner_kind="Job", owner_name=pod.name, owner_is_controller="true")
    yield _sample("kube_pod_created", pod.created * 60, **key)
    if pod.node:
        yield _sample("kube_pod_start_time", pod.created * 60, **key)
    else:
        yield _sample("kube_pod_status_unschedulable", 1, **key)
    if pod.gated or not pod.node:  # v2.19 also lists the reasons that do not apply
        yield _sample("kube_pod_status_reason", bool(pod.gated), **key, reason="SchedulingGated")
    if "pods" in allowed:
        yield _sample("kube_pod_labels", 1, **key)
    for phase in PHASES:
        yield _sample("kube_pod_status_phase", phase == pod.phase, **key, phase=phase)
    scheduled = "true" if pod.node else "false"
    for condition in STATUSES:
        yield _sample("kube_pod_status_scheduled", condition == scheduled, **key, condition=condition)
    for resource, count in {"cpu": 4, pod.resource: pod.count - pod.sidecar_count}.items():
        labels = {**key, **_resource(resource), "container": pod.container, "node": pod.node}
        for kind in "requests", "limits":
            yield _sample(f"kube_pod_container_resource_{kind}", count, **labels)
    if pod.sidecar_count:
        yield from _sidecar(pod, key)


def _sidecar(pod, key):
    """A native sidecar is an init container to kube-state-metrics, which has its status once the pod has a node."""
    key = {**key, "container": "sidecar"}
    for kind in "requests", "limits":
        name = f"kube_pod_init_container_resource_{kind}"
        yield _sample(name, pod.sidecar_count, **key, **_resource(pod.resource), node=pod.node)
    if pod.node:
        yield _sample("kube_pod_init_container_info", 1, **key, restart_policy="Always")
        yield _sample("kube_pod_init_container_status_running", pod.phase == "Running", **key)


def _namespace(name, labels, allowed):
    yield _sample("kube_namespace_created", -600_000, namespace=name)
    for phase in "Active", "Terminating":
        yield _sample("kube_namespace_status_phase", phase == "Active", namespace=name, phase=phase)
    if "namespaces" in allowed:
        yield _sample("kube_namespace_labels", 1, namespace=name, **_labels(labels, allowed["namespaces"]))


def _labels(labels, allowed):
    return {_label_name(key): value for key, value in labels.items() if key in allowed or allowed == ["*"]}


@cache
def _label_name(key):
    return "label_" + re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", sanitize(key)).lower()


def _resource(name):
    return {"resource": sanitize(name), "unit": "core" if name == "cpu" else "integer"}


def _sample(name, value, /, **labels):
    return {"__name__": name, **labels}, float(value)
