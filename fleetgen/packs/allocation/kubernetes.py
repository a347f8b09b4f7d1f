"""kube-state-metrics' metrics of nodes, pods and namespaces, with their simulation.

While kube-state-metrics has two pods, each series exists twice, so every rule that reads one aggregates it first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from fleetgen import names
from fleetgen.durations import DAY, HOUR
from fleetgen.model import Fault, Metric, Pack, Sample, SimNode, SimPod, SimTarget
from fleetgen.model.queries import KUBE_STATE

_PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")
_POD = ("namespace", "pod", "uid")
_REQUEST = (*_POD, "container", "node", "resource", "unit")


def _nodes(target: SimTarget) -> list[SimNode]:
    return [*target.sim.nodes, target.sim.control]


@lru_cache(maxsize=1)  # each scrape has a target object of its own, and asks once for each metric
def _pods(target: SimTarget) -> list[SimPod]:
    """The pods as Kubernetes lists them, which depends on how their nodes hand out GPUs."""
    nodes, providers = {node.name: node for node in target.sim.nodes}, target.context.providers
    listed: list[SimPod] = []
    for pod in target.sim.pods:
        node = nodes.get(pod.node)
        listed += providers[node.allocation].simulation.listed(pod, node) if node else [pod]
    return listed


def _pod(pod: SimPod, **more: str) -> dict[str, str]:
    return {"namespace": pod.namespace, "pod": pod.name, "uid": f"uid-{pod.name}", **more}


def _state_labels(labels: dict[str, str]) -> dict[str, str]:
    return {names.state_label(key): value for key, value in labels.items()}


def _node_labels(target: SimTarget) -> Iterator[Sample]:
    for node in _nodes(target):
        labels = {} if node.state.get("unlabelled") else node.labels | node.state.get("labels", {})
        yield {"node": node.name, **_state_labels(labels)}, 1


def _resources(target: SimTarget, allocatable: bool) -> Iterator[Sample]:
    """Each node's capacity, or what of it is allocatable.

    A node's `device_plugin` is `restarting` while the kubelet still lists its devices, and `absent` once it does not.
    `units_per_device` multiplies what the node advertises. A card that is `unhealthy` or `lost` is not allocatable.
    """
    for node in _nodes(target):
        plugin, counts = node.state.get("device_plugin", "up"), Counter({"cpu": 64})
        served = plugin == "up" or (plugin == "restarting" and not allocatable)
        simulation = target.context.providers[node.allocation].simulation
        for card in node.cards:
            withdrawn = allocatable and (card.state.get("lost") or card.state.get("unhealthy"))
            for resource in filter(None, (simulation.resource(node, unit) for unit in card.units)):
                counts[resource] += node.state.get("units_per_device", 1) if served and not withdrawn else 0
        yield from (({"node": node.name, "resource": names.sanitized(name)}, count) for name, count in counts.items())


def _conditions(target: SimTarget) -> Iterator[Sample]:
    for node in _nodes(target)[0 if target.node.state.get("conditions", True) else 1 :]:
        for status, is_current in (("true", node.ready), ("false", False), ("unknown", not node.ready)):
            yield {"node": node.name, "condition": "Ready", "status": status}, is_current


def _taints(target: SimTarget) -> Iterator[Sample]:
    for node in _nodes(target):
        if node.state.get("cordoned"):
            yield {"node": node.name, "key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}, 1


def _leases(target: SimTarget) -> Iterator[Sample]:
    renewed = target.now - target.node.state.get("lease_age", 0)
    return (({"namespace": "kube-node-lease", "lease": node.name}, renewed) for node in _nodes(target) if node.ready)


def _requests(target: SimTarget, of_sidecar: bool) -> Iterator[Sample]:
    """The requests of each pod's main container, or of its native sidecar, which makes `sidecar` of each request."""
    for pod in _pods(target):
        for resource, held in pod.requests.items():
            count = min(held, pod.state.get("listed_units", held))
            sidecar = min(count, pod.state.get("sidecar", 0))
            container, units = ("sidecar", sidecar) if of_sidecar else ("main", count - sidecar)
            if units:
                node = pod.node if pod.bound else ""
                yield _pod(pod, container=container, node=node, resource=names.sanitized(resource)), units


def _sidecars(target: SimTarget, **more: str) -> Iterator[Sample]:
    pods = (pod for pod in _pods(target) if pod.state.get("sidecar") and pod.phase == "Running")
    return ((_pod(pod, container="sidecar", **more), 1) for pod in pods)


def _reasons(target: SimTarget) -> Iterator[Sample]:
    """Before v2.20.0, a reason that does not apply has a series too, at 0. It matters for the pods that wait."""
    for pod in _pods(target):
        if (gated := bool(pod.state.get("gated"))) or not pod.bound:
            yield _pod(pod, reason="SchedulingGated"), gated


def _pod_labels(target: SimTarget) -> Iterator[Sample]:
    if target.node.state.get("pod_labels", True):
        for pod in _pods(target):
            yield _pod(pod, **_state_labels(pod.all_labels)), 1


def _pod_annotations(target: SimTarget) -> Iterator[Sample]:
    for pod in _pods(target):
        yield _pod(pod, **{names.state_annotation(key): value for key, value in pod.annotations.items()}), 1


def _namespaces(target: SimTarget) -> Iterator[Sample]:
    labels = target.sim.namespace_labels
    listed = {*labels, *(pod.namespace for pod in _pods(target))}
    for name in sorted(listed) if target.node.state.get("namespaces", True) else ["kube-system"]:
        yield {"namespace": name, **_state_labels(labels.get(name, {}))}, 1


PACK = Pack(
    "kubernetes",
    (
        Fault("sidecar-request", "pod", {"sidecar": 1}, "A native sidecar requests one of the pod's GPUs."),
        Metric("kube_node_labels", KUBE_STATE, ("node",), lambda context: context.nodes, _node_labels),
        Metric(
            "kube_node_status_capacity",
            KUBE_STATE,
            ("node", "resource", "unit"),
            lambda context: 7 * context.nodes,
            lambda target: _resources(target, allocatable=False),
        ),
        Metric(
            "kube_node_status_allocatable",
            KUBE_STATE,
            ("node", "resource", "unit"),
            lambda context: 7 * context.nodes,
            lambda target: _resources(target, allocatable=True),
        ),
        Metric(
            "kube_node_status_condition",
            KUBE_STATE,
            ("node", "condition", "status"),
            lambda context: 15 * context.nodes,
            _conditions,
        ),
        Metric(
            "kube_node_spec_unschedulable",
            KUBE_STATE,
            ("node",),
            lambda context: context.nodes,
            lambda target: (({"node": node.name}, node.state.get("cordoned", 0)) for node in _nodes(target)),
        ),
        Metric("kube_node_spec_taint", KUBE_STATE, ("node", "key", "value", "effect"), lambda context: 0, _taints),
        Metric(
            "kube_lease_renew_time",
            KUBE_STATE,
            ("namespace", "lease"),
            lambda context: context.nodes,
            _leases,
            clock=True,
        ),
        Metric(
            "kube_node_created",
            KUBE_STATE,
            ("node",),
            lambda context: context.nodes,
            lambda target: (({"node": node.name}, node.state.get("created", -DAY)) for node in _nodes(target)),
        ),
        Metric(
            "kube_pod_container_resource_requests",
            KUBE_STATE,
            _REQUEST,
            lambda context: 3 * context.pods,
            lambda target: _requests(target, of_sidecar=False),
        ),
        Metric(
            "kube_pod_init_container_resource_requests",
            KUBE_STATE,
            _REQUEST,
            lambda context: 0,
            lambda target: _requests(target, of_sidecar=True),
        ),
        Metric(
            "kube_pod_init_container_info",
            KUBE_STATE,
            (*_POD, "container", "restart_policy"),
            lambda context: 0,
            lambda target: _sidecars(target, restart_policy="Always"),
        ),
        Metric(
            "kube_pod_init_container_status_running", KUBE_STATE, (*_POD, "container"), lambda context: 0, _sidecars
        ),
        Metric(
            "kube_pod_status_phase",
            KUBE_STATE,
            (*_POD, "phase"),
            lambda context: len(_PHASES) * context.pods,
            lambda target: ((_pod(pod, phase=phase), pod.phase == phase) for pod in _pods(target) for phase in _PHASES),
        ),
        Metric(
            "kube_pod_status_unschedulable",
            KUBE_STATE,
            _POD,
            lambda context: 0,
            lambda target: ((_pod(pod), 1) for pod in _pods(target) if not pod.bound),
        ),
        Metric(
            "kube_pod_status_reason",
            KUBE_STATE,
            (*_POD, "reason"),
            lambda context: 0,
            _reasons,
        ),
        Metric(
            "kube_pod_labels",
            KUBE_STATE,
            _POD,
            lambda context: context.pods,
            _pod_labels,
        ),
        Metric(names.POD_ANNOTATIONS_METRIC, KUBE_STATE, _POD, lambda context: context.pods, _pod_annotations),
        Metric(
            "kube_pod_info",
            KUBE_STATE,
            (*_POD, "node"),
            lambda context: context.pods,
            lambda target: ((_pod(pod, node=pod.node if pod.bound else ""), 1) for pod in _pods(target)),
        ),
        Metric(
            "kube_pod_resourceclaim_info",
            KUBE_STATE,
            (*_POD, "claim_name", "resourceclaim_name", "resourceclaim_template_name"),
            lambda context: 0,
            lambda target: (),
        ),
        Metric(
            "kube_pod_created",
            KUBE_STATE,
            _POD,
            lambda context: context.pods,
            lambda target: ((_pod(pod), pod.state.get("created", target.now - HOUR)) for pod in _pods(target)),
        ),
        Metric("kube_namespace_labels", KUBE_STATE, ("namespace",), lambda context: context.namespaces, _namespaces),
    ),
)
