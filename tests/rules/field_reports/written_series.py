"""Writes a GPU node's series as Prometheus stores them from dcgm-exporter and kube-state-metrics, a sample a minute.

Nothing here comes from fleetgen's simulator or packs, so a wrong assumption of theirs is not repeated in the input.
"""

import re

LAST_MINUTE = 80
ALWAYS = range(LAST_MINUTE + 1)
EXPORTER = "nvidia-dcgm-exporter"
GPU = "nvidia.com/gpu"
H100, A100, L4 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB", "NVIDIA-L4"
# Idle watts, the power limit, and MiB of memory.
MODELS = {H100: (70, 700, 81000), A100: (60, 400, 81000), L4: (16, 72, 22500)}
PROFILING = ("PROF_SM_ACTIVE", "PROF_SM_OCCUPANCY", "PROF_GR_ENGINE_ACTIVE", "PROF_PIPE_TENSOR_ACTIVE")
NOT_ON_MIG = ("DEV_GPU_UTIL", "DEV_ENC_UTIL", "DEV_DEC_UTIL", "DEV_ROW_REMAP_FAILURE", "DEV_ROW_REMAP_PENDING")


def since(minute):
    return range(minute, LAST_MINUTE + 1)


def during(minutes, value, otherwise):
    """A reading that is `value` in these minutes. None stands for no sample."""
    return lambda minute: value if minute in minutes else otherwise


def wobbling(value):
    """A live reading: `value` in even minutes, and a little less in odd ones."""
    return lambda minute: value * (1 - 0.01 * (minute % 2))


def _sanitized(name):
    return re.sub(r"\W", "_", name)


def _readings(model, activity, watts):
    idle_watts, limit, memory = MODELS[model]
    watts = watts or idle_watts + (limit - idle_watts) * activity
    used = memory // 2 if activity else 0
    return {
        "DEV_POWER_USAGE": wobbling(watts),
        "DEV_ENFORCED_POWER_LIMIT": limit,
        "DEV_TOTAL_ENERGY_CONSUMPTION": lambda minute: 5e9 + watts * 60_000 * minute,
        "DEV_GPU_TEMP": lambda minute: 32 + round(35 * activity) + minute % 2,
        "DEV_SM_CLOCK": 1410 if activity else 345,
        "DEV_CLOCKS_EVENT_REASONS": 0 if activity else 1,
        "DEV_FB_USED": used,
        "DEV_FB_FREE": memory - used,
        "DEV_GPU_UTIL": wobbling(100 if activity else 0),
        "DEV_ENC_UTIL": 0,
        "DEV_DEC_UTIL": 0,
        "DEV_THERMAL_VIOLATION": 0,
        "DEV_ECC_DBE_VOL_TOTAL": 0,
        "DEV_ROW_REMAP_FAILURE": 0,
        "DEV_ROW_REMAP_PENDING": 0,
        "PROF_SM_ACTIVE": wobbling(activity),
        "PROF_SM_OCCUPANCY": wobbling(activity / 2),
        "PROF_GR_ENGINE_ACTIVE": wobbling(activity),
        "PROF_PIPE_TENSOR_ACTIVE": wobbling(activity / 2),
    }


FIELDS = tuple(_readings(H100, 0, None))


class Node:
    """One node's series. Its pods are in a namespace that has the node's name."""

    def __init__(self, name):
        self.name = name
        self.model = H100
        self.versions = {}  # the labels that the counters file puts on every series
        self.series = {}

    def _write(self, metric, labels, reading, minutes=ALWAYS):
        values = []
        for minute in ALWAYS:
            value = (reading(minute) if callable(reading) else reading) if minute in minutes else None
            gap = "stale" if values and values[-1] not in ("stale", "_") else "_"
            values.append(gap if value is None else repr(float(value)))
        if set(values) != {"_"}:
            pairs = ",".join(f'{name}="{value}"' for name, value in {"cluster": "east", **labels}.items())
            steady = len(set(values)) == 1
            self.series[f"{metric}{{{pairs}}}"] = f"{values[0]}x{LAST_MINUTE}" if steady else " ".join(values)

    def _state(self, metric, labels, reading, minutes=ALWAYS):
        self._write(metric, {"job": "kube-state-metrics", "instance": "10.0.0.9:8080", **labels}, reading, minutes)

    def listed(self, pool, capacity, *, model=H100, allocatable=None, labels=None, ready=True, minutes=ALWAYS):
        """The Node object. `labels` change what feature discovery writes for two cards, and None removes a label."""
        self.model = model
        node = {"node": self.name}
        found = {"gpu.present": "true", "gpu.deploy.dcgm-exporter": "true"}
        found |= {"gpu.product": model, "gpu.count": 2, "gpu.replicas": 1, **(labels or {})}
        written = {f"label_nvidia_com_{_sanitized(key)}": value for key, value in found.items() if value is not None}
        self._state("kube_node_labels", {**node, **written, "label_pool": pool}, 1, minutes)
        for metric, counts in (("capacity", capacity), ("allocatable", capacity | (allocatable or {}))):
            self._state(f"kube_node_status_{metric}", {**node, "resource": "cpu", "unit": "core"}, 64)
            for resource, count in counts.items():
                of_resource = {**node, "resource": _sanitized(resource), "unit": "integer"}
                self._state(f"kube_node_status_{metric}", of_resource, count)
        for status, current in (("true", ready), ("false", False), ("unknown", not ready)):
            self._state("kube_node_status_condition", {**node, "condition": "Ready", "status": status}, current)
        self._state("kube_node_spec_unschedulable", node, 0)
        self._state("kube_node_created", node, -86400)

    def machine(self, provider_id):
        self._state("kube_node_info", {"node": self.name, "provider_id": provider_id}, 1)

    def pod(self, name, count=1, *, resource=GPU, phase="Running", reason=None, init=None, deleted=False, at=ALWAYS):
        """A pod that is bound to the node. `init` is what its init container requests."""
        pod = {"namespace": self.name, "pod": name, "uid": f"{self.name}-{name}"}
        request = {**pod, "node": self.name, "resource": _sanitized(resource), "unit": "integer"}
        self._state("kube_pod_container_resource_requests", {**request, "container": "main"}, count, at)
        if init:
            self._state("kube_pod_init_container_resource_requests", {**request, "container": "setup"}, init)
            self._state("kube_pod_init_container_info", {**pod, "container": "setup"}, 1)
        for each in ("Pending", "Running", "Succeeded", "Failed", "Unknown"):
            self._state("kube_pod_status_phase", {**pod, "phase": each}, each == phase, at)
        if reason:
            self._state("kube_pod_status_reason", {**pod, "reason": reason}, 1)
        if deleted:
            self._state("kube_pod_deletion_timestamp", pod, -600)
        self._state("kube_pod_labels", pod, 1)
        self._state("kube_pod_created", pod, -7200)

    def xid(self, index, code, minute):
        """The exporter counts an XID for five minutes."""
        labels = {"job": EXPORTER, "node": self.name, "gpu": index, "UUID": f"GPU-{self.name}-{index}", "xid": code}
        self._write("DCGM_EXP_XID_ERRORS_COUNT", labels, 1, range(minute, minute + 5))

    def port(self, device, state):
        """An InfiniBand port's state: 4 is active, and 1 is down."""
        labels = {"job": "fleetgen-fabric", "node": self.name, "device": device, "port": 1}
        self._write("node_infiniband_state_id", labels, state)

    def card(self, index, activity=0, *, pod=None, uuid=None, mig=None, watts=None, fields=None, minutes=ALWAYS):
        """What the exporter says of a card, or of its MIG instance `(id, profile)`. `fields` replace its readings."""
        target = {"job": EXPORTER, "instance": self.name, "node": self.name}
        self._write("up", target, 1)
        labels = {**target, "gpu": index, "device": f"nvidia{index}", "UUID": f"GPU-{self.name}-{uuid or index}"}
        labels |= {"modelName": self.model.replace("-", " "), "hostname": self.name, **self.versions}
        if mig:
            labels |= {"GPU_I_ID": mig[0], "GPU_I_PROFILE": mig[1]}
        if pod:
            labels |= {"namespace": self.name, "pod": pod, "container": "main"}
        readings = _readings(self.model, activity, watts) | dict.fromkeys(NOT_ON_MIG if mig else ()) | (fields or {})
        for field, reading in readings.items():
            self._write(f"DCGM_FI_{field}", labels, reading, minutes)
        self._write("DCGM_EXP_XID_ERRORS_COUNT", {**labels, "window_size_in_ms": 300000}, 0, minutes)
