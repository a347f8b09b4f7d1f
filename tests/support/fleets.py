"""Specs and parts of specs that tests in more than one folder use."""

from fleetgen.model import SimCluster
from fleetgen.sim.build import free_units, start_pod
from tests.support import POOL, ROOT, example, spec

# The `custom` section of a spec, with one of each thing that it can declare.
FAN = 'gpu:fan_speed:max{node="n", gpu="0", UUID="u"}'
CUSTOM = {
    "metrics": {"trainer_steps_total": {"type": "counter", "labels": ["namespace", "pod"], "series": {"per_pod": 2}}},
    "records": {
        "gpu:fan_speed:max": {"expr": "max by ($card) (DCGM_FI_DEV_FAN_SPEED)", "series": {"per_gpu": 1}},
        "namespace:steps:rate": {"expr": "sum by (namespace) (rate(trainer_steps_total[$window]))", "series": 40},
        "cluster:power_capped:rate": {"expr": "sum(rate(DCGM_FI_DEV_POWER_VIOLATION[$window]))", "series": 1},
    },
    "alerts": {
        "GPUFanStopped": {
            "expr": "gpu:fan_speed:max < $percent",
            "thresholds": {"percent": 5},
            "subject": ["node", "UUID"],
            "summary": 'Fan of {{ $labels.node }} at {{ $value }}; {{ query "up" }}',
            "runbook": {"act": "Replace the fan. {{ not a template }}"},
            "examples": {"firing": {FAN: 0}, "quiet": {FAN: 40}},
        },
        "TrainingStalled": {
            "expr": "rate(trainer_steps_total[30m]) < 0.01",
            "summary": "No steps.",
            "examples": {"firing": {'trainer_steps_total{pod="p"}': 0}, "quiet": {'trainer_steps_total{pod="p"}': 2}},
        },
    },
}


# A fault, its own alert, and the layer at which doctor must name its node.
NODE_FAULTS = {
    "exporter-absent": ("GPUExporterAbsent", "targets"),
    "exporter-paused": ("GPUExporterAbsent", "targets"),
    "exporter-down": ("GPUExporterDown", "up"),
    "node-not-ready": ("GPUNodeNotReady", "up"),
    "card-lost": ("GPUMissing", "cards"),
    "exporter-frozen": ("GPUTelemetryStale", "values"),
    "exporter-zeroed": ("GPUTelemetryStale", "values"),
    "impossible-values": ("GPUUsageUnmeasured", "values"),
    "pods-unattributed": ("GPUUsageUnmeasured", "attribution"),
    "node-unlabelled": ("GPUNodeInNoPool", "spec"),
    "exporter-disabled": (None, "targets"),
    "vm-passthrough": (None, "spec"),
    "profiling-gone": ("GPUProfilingStuck", "fields"),
    "profiling-stuck": ("GPUProfilingStuck", "agreement"),
    "profiling-frozen": ("GPUProfilingStuck", "agreement"),
    "utilization-stuck": (None, "agreement"),
    "card-unhealthy": ("GPUNotAllocatable", "agreement"),
    "device-plugin-absent": ("GPUNotAllocatable", "agreement"),
    "capacity-inflated": ("GPUInventoryMismatch", "agreement"),
    "count-label-stale": (None, "agreement"),
    "replicas-label-stale": (None, "agreement"),
    "used-without-request": ("GPUUsedWithoutRequest", "agreement"),
    "xid-hardware": ("GPUXidHardware", None),
    "xid-application": ("GPUXidApplication", None),
    "thermal-throttle": ("GPUThermalThrottle", None),
    "nvlink-degraded": ("GPUNVLinkDegraded", None),
    "idle-pod": ("GPUAllocatedButIdle", None),
    "unschedulable-pod": ("GPUPodUnschedulable", None),
}


def empty_example(name):
    """Returns an example, compiled, with a simulated cluster that has no nodes yet, and its pools by name."""
    result = example(ROOT / f"specs/{name}.yaml")
    return result, SimCluster(), {pool.name: pool for pool in result.plan.fleet.clusters[0].pools}


def start_job(sim, node, name, count, activity):
    """Starts a pod whose utilization, which is all that some exporters report, is 0.2 above its SM activity."""
    pod = start_pod(sim, *name.split("/"), node, free_units(node)[:count], activity)
    pod.state["utilization"] = activity + 0.2
    return pod


HEAT, IDLE = "GPUThermalThrottle", "GPUAllocatedButIdle"
ODD_NAME = 'a "b" {{ .c }} $1 {'


def overridden():
    """A spec that overrides alerts at every level: fleet, cluster, pool and team."""

    def pool(name, **alerts):
        return POOL | {"gpus_per_node": 1, "nodes": 1, "selector": {"pool": name}, "alerts": alerts}

    return spec(
        {
            "plain": pool("plain"),
            "strict": pool(
                "strict", **{HEAT: {"severity": "critical", "thresholds": {"share": 0.01}}, IDLE: {"for": "3m"}}
            ),
            "lax": pool("lax", **{HEAT: {"enabled": False}, "GPUPoolBelowMinimum": {"enabled": False}}),
        },
        {"alerts": {HEAT: {"for": "2m"}}},
        alerts={
            HEAT: {"for": "1h", "labels": {"note": ODD_NAME}},
            "GPUNodeStranded": {"enabled": False},
            IDLE: {"for": "5m"},
        },
        teams={
            ODD_NAME: {"namespaces": "odd", "alerts": {IDLE: {"severity": "warning"}}},
            "exempt": {"namespaces": "exempt", "alerts": {IDLE: {"enabled": False}}},
        },
        links={"runbooks": "https://example.com/books/", "grafana": "https://example.com/grafana"},
    )
