"""Series for doctor's tests, written from what kube-state-metrics and dcgm-exporter publish and not by the simulator.

A series is its labels and a value. The value may be a function of the minutes before the end, which gives None while
the series is absent.
"""

from fleetgen.commands.doctor import examine
from fleetgen.promapi import remote_write
from fleetgen.promapi.client import Client

JOB = "nvidia-dcgm-exporter"
H100, T4 = "NVIDIA-H100-80GB-HBM3", "Tesla-T4"
MINUTES = 20
_STATE = {"job": "kube-state-metrics", "instance": "10.0.0.9:8080"}
_STATE_POD = {"namespace": "monitoring", "pod": "kps-kube-state-metrics-0"}  # on the series that have none of their own
_IDLE = {"DEV_GPU_UTIL": 0, "PROF_SM_ACTIVE": 0, "PROF_GR_ENGINE_ACTIVE": 0, "DEV_POWER_USAGE": 70}
BUSY = {"DEV_GPU_UTIL": 100, "PROF_SM_ACTIVE": 0.9, "PROF_GR_ENGINE_ACTIVE": 0.98, "DEV_POWER_USAGE": 574}


def series(metric, value=1, **labels):
    return {"__name__": metric, **labels}, value


def state(metric, value=1, **labels):
    """A series of kube-state-metrics."""
    return series(f"kube_{metric}", value, **(_STATE | _STATE_POD | labels))


def lately(minutes, now, before):
    """A value that changed so many minutes before the end."""
    return lambda ago: now if ago < minutes else before


def node(name, capacity=2, allocatable=None, pool="train", resource="gpu", **labels):
    """A Ready node with two H100s. `labels` replace those under `nvidia.com/gpu.`, and an empty one is left out."""
    labels = {"present": "true", "product": H100, "count": "2", "replicas": "1"} | labels
    exported = {f"label_nvidia_com_gpu_{key}": value for key, value in labels.items() if value}
    found = [
        state("node_labels", node=name, **exported, **({"label_pool": pool} if pool else {})),
        state("node_status_condition", node=name, condition="Ready", status="true"),
        state("node_created", 1_600_000_000, node=name),
        state("node_spec_unschedulable", 0, node=name),
    ]
    for kind, count in (("capacity", capacity), ("allocatable", capacity if allocatable is None else allocatable)):
        found.append(state(f"node_status_{kind}", 64, node=name, resource="cpu", unit="core"))
        if capacity is not None:
            found.append(
                state(f"node_status_{kind}", count, node=name, resource=f"nvidia_com_{resource}", unit="integer")
            )
    return found


def pod(node, name, namespace="ml", container="main", sidecar=0, phase="Running", **requests):
    """A pod, with its requests of the resources under `nvidia.com/`."""
    own = {"namespace": namespace, "pod": name, "uid": f"uid-{name}"}
    asked = {"cpu": 1} | {f"nvidia_com_{resource}": count for resource, count in requests.items()}
    found = [
        state("pod_info", node=node, **own),
        state("pod_created", 1_600_000_000, **own),
        state("pod_status_phase", phase=phase, **own),
        *(
            state("pod_container_resource_requests", count, node=node, container=container, resource=resource, **own)
            for resource, count in asked.items()
        ),
    ]
    if sidecar:
        own["container"] = "side"
        found.append(state("pod_init_container_info", restart_policy="Always", **own))
        found.append(
            state("pod_init_container_resource_requests", sidecar, node=node, resource="nvidia_com_gpu", **own)
        )
    return found


def card(node, index, holder="", readings=(), **labels):
    """The series of one card or MIG instance. `readings` replace an idle card's, and None leaves a field out."""
    own = {"job": JOB, "instance": node, "node": node, "gpu": str(index), "UUID": f"GPU-{node}-{index}"}
    own |= {"namespace": "ml", "pod": holder, "container": "main"} if holder else {}
    values = _IDLE | {"DEV_ENFORCED_POWER_LIMIT": 700, "DEV_TOTAL_ENERGY_CONSUMPTION": lambda ago: 1e9 - 4e6 * ago}
    values |= dict(readings)
    return [series(f"DCGM_FI_{name}", value, **own | labels) for name, value in values.items() if value is not None]


def exporter(node, *cards, up=1):
    """A target with these cards, by default two idle ones."""
    found = [entry for one in cards or (card(node, 0), card(node, 1)) for entry in one]
    return [series("up", up, job=JOB, instance=node, node=node), *found]


def examined(server, result, entries, end):
    """Stores the series' last MINUTES before the Unix time `end`, and returns doctor's layers at that time."""

    def points(value):
        return [(end - 60 * ago, value(ago) if callable(value) else value) for ago in range(MINUTES, -1, -1)]

    class ClientAtTheEnd(Client):
        def query(self, expr, at=None):
            return super().query(expr, end)

    remote_write.write(server.client, ((labels, points(value)) for labels, value in entries))
    layers = {layer.name: layer for layer in examine(result, result.plan.clusters[0], ClientAtTheEnd(server.url))}
    assert [layer.bug for layer in layers.values() if layer.bug] == []
    return layers
