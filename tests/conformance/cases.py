"""The conformance cases, whose expected values are worked out here from the pods and cards, and from no rule."""

from tests.conformance.case import Case, alert, any_alert, ledger


def workday(cluster):
    """Starts the pods that most cases begin with. They leave one H100, most of the A100s and most of the L4s free."""
    cluster.start("vision/resnet", "train-0", 4, 0.8)
    cluster.start("speech/asr", "train-1", 2, 0.5)
    cluster.start("sandbox/toy", "train-1", 1, 0.4)
    cluster.start("vision-dev/sweep", "train-2", 4, 0.6)
    cluster.start("vision/embed", "sliced-0", 1, 0.7, profile="3g.40gb")
    cluster.start("speech/tts", "sliced-0", 1, 0.35, profile="1g.10gb")
    cluster.start("speech/notebook", "shared-0", 1, 0.4)
    cluster.start("vision/notebook", "shared-0", 1, 0.4)


GPU_NODES = ("train-0", "train-1", "train-2", "sliced-0", "shared-0")

# The workday's GPUs. A MIG slice is its sevenths of a card, and a replica is a quarter of one.
VISION, SPEECH = 4 + 4 + 3 / 7 + 1 / 4, 2 + 1 / 7 + 1 / 4
VISION_BUSY, SPEECH_BUSY = 3.2 + 2.4 + 0.3 + 0.1, 1.0 + 0.05 + 0.1
ALLOCATED, BUSY = VISION + SPEECH + 1, VISION_BUSY + SPEECH_BUSY + 0.4
# A card draws 10% of its limit, plus 90% times its activity.
WATTS = 700 * (1.2 + 0.9 * (3.2 + 1.0 + 0.4 + 2.4)) + 400 * (0.2 + 0.9 * 0.35) + 72 * (0.2 + 0.9 * 0.4)


def workday_ledger(**changes):
    """Returns the workday's ledger plus the changes, which must read the same at the node, cluster and fleet levels."""
    totals = {
        "installed": 16,
        "reporting": 16,
        "allocated": ALLOCATED,
        "free": 16 - ALLOCATED,
        "unavailable": 0,
        "busy": BUSY,
        "stranded": ALLOCATED - BUSY,
        "unmeasured": 0,
    }
    for name, change in changes.items():
        totals[name] += change
    return ledger("node", **totals) | ledger("cluster", 'cluster="east"', **totals) | ledger("fleet", **totals)


TRAIN_0_UNMEASURED = workday_ledger(reporting=-4, busy=-3.2, stranded=-0.8, unmeasured=4)


# Events that set attributes of the cluster or of its parts


def _setter(find, state):
    def event(cluster):
        for part in find(cluster):
            for name, value in state.items():
                setattr(part, name, value)

    return event


def set_cluster(**state):
    return _setter(lambda cluster: [cluster], state)


def set_nodes(*names, **state):
    return _setter(lambda cluster: [cluster.nodes[name] for name in names], state)


def set_card(node, index, **state):
    return _setter(lambda cluster: [cluster.card(node, index)], state)


def set_pods(*names, **state):
    return _setter(lambda cluster: [cluster.pod(name) for name in names], state)


# Events of single cases


def fill_every_pool(cluster):
    """Brings each pool to its maximum, and puts a pod on every card, slice and replica."""
    for index in range(2):
        cluster.add_node(f"burst-{index}", cluster.pools["burst"])
    for node in cluster.nodes.values():
        for index, unit in enumerate(node.units):
            namespace = "speech" if index % 2 else "vision"
            cluster.start(f"{namespace}/{node.name}-{index}", node.name, 1, 0.5, unit.profile)


def start_elastic_nodes(cluster):
    small = {"model": "NVIDIA-A10G", "gpus_per_node": 1, "selector": {"pool": "small"}}
    large = {"model": "NVIDIA-L40S", "gpus_per_node": 4, "selector": {"pool": "large", "capacity": "spot"}}
    cluster.add_node("small-0", small)
    cluster.add_node("large-0", large)
    cluster.start("vision/forgotten", "small-0", 1, 0.0)
    cluster.start("speech/asr", "large-0", 2, 0.5)


def workday_with_team_labels(cluster):
    workday(cluster)
    teams = {"sandbox": "robotics", "vision-dev": "speech", "vision": "speech"}
    cluster.namespace_labels = {namespace: {"team": team} for namespace, team in teams.items()}


def queue_and_finish(cluster):
    cluster.queue("vision/giant", "nvidia.com/gpu", 64)
    cluster.queue("speech/web", "cpu", 500)
    cluster.finish("sandbox/toy")


def pause_exporter(cluster):
    cluster.nodes["sliced-0"].labels["nvidia.com/gpu.deploy.dcgm-exporter"] = "paused-for-mig-change"
    cluster.nodes["sliced-0"].exporter = "absent"


def xid_kills_pod(cluster):
    cluster.raise_xid("train-1", 0, 31)
    cluster.finish("speech/asr", "Failed")


def double_bit_error_kills_pod(cluster):
    cluster.card("train-1", 2).double_bit_errors = 1
    cluster.finish("sandbox/toy", "Failed")


def heat_and_link_errors(present):
    def event(cluster):
        cluster.card("train-0", 3).nvlink_faulty = present
        cluster.card("train-2", 2).overheated = present

    return event


def jobs_end(cluster):
    for name in "vision/resnet", "vision-dev/sweep", "vision/embed":
        cluster.finish(name)
    for name in "speech/asr", "sandbox/toy":
        cluster.pod(name).activity = 0.2


# Changes to the spec


def use_other_release_and_namespace(spec):
    spec["clusters"]["east"]["gpu_operator"]["namespace"] = "nvidia"
    spec["clusters"]["east"]["stack"] = {"release": "obs"}


def use_elastic_pool(spec):
    spec["clusters"]["east"]["pools"] = {
        "auto": {
            "model": ["NVIDIA-A10G", "NVIDIA-L40S"],
            "nodes": {"min": 0, "max": 4},
            "gpus_per_node": {"max": 8},
            "selector": {"pool": ["small", "large"]},
            "cost_per_gpu_hour": [{"selector": {"capacity": "spot"}, "cost": 0.6}, {"cost": 1.8}],
        }
    }


def use_team_label(spec):
    spec["team_label"] = "team"


CASES = [
    Case(
        "workday",
        minutes=90,
        events={0: workday},
        values={
            **workday_ledger(),
            **ledger("team", 'team="vision"', allocated=VISION, busy=VISION_BUSY, stranded=VISION - VISION_BUSY),
            **ledger("team", 'team="speech"', allocated=SPEECH, busy=SPEECH_BUSY),
            **ledger("team", 'team="unassigned"', allocated=1, busy=0.4),
            **ledger("namespace", 'namespace="vision-dev",team="vision"', allocated=4, busy=2.4),
            **ledger("namespace", allocated=ALLOCATED, busy=BUSY),
            **ledger("node", 'node="sliced-0",pool="sliced"', installed=2, allocated=4 / 7, busy=0.35),
            **ledger("node", 'node="shared-0",pool="shared"', installed=2, allocated=0.5, busy=0.2),
            "sum(cluster:gpu_power_watts:sum)": WATTS,
            'sum(node:gpu_power_watts:sum{node="sliced-0"})': 400 * (0.2 + 0.9 * 0.35),
            'sum(team:gpu_power_watts:sum{team="unassigned"})': 700 * 0.46,
            'sum(team:gpu_power_watts:sum{team="speech"})': 2 * 700 * 0.55 + 400 * 0.415 / 7 + 72 * 0.46 / 4,
            'count({__name__=~"DCGM_.+",namespace="gpu-operator"})': None,
            'count(gpu:sm_active:ratio{cluster="east",pod=""})': 16,
            "count(gpu:utilization:ratio)": 16,
            'gpu:sm_active:ratio{node="sliced-0",gpu="0"}': 0.35,
            'gpu:utilization:ratio{UUID="GPU-east-train-0-0"}': 1.0,
            'gpu:sm_active:ratio{UUID="GPU-east-train-0-0"}': 0.8,
            'gpu:sm_occupancy:ratio{UUID="GPU-east-train-0-0"}': 0.4,
            'gpu:power_of_limit:ratio{UUID="GPU-east-train-0-0"}': 0.82,
        },
    ),
    Case(
        "series-count",
        minutes=20,
        events={0: fill_every_pool},
        values=ledger("cluster", installed=18, allocated=18, busy=9),
        checks_budget=True,
    ),
    Case(
        "other-release-and-namespace",
        minutes=5,
        events={0: workday},
        values=workday_ledger(),
        edit_spec=use_other_release_and_namespace,
    ),
    Case(
        "elastic-pool",
        minutes=80,
        events={0: start_elastic_nodes},
        values={
            **ledger("node", 'pool="auto"', installed=5, allocated=3, free=2, busy=1),
            'sum(team:gpu_cost_per_hour:sum{team="vision"})': 1.8,
            "sum(fleet:gpu_cost_per_hour:sum)": 1.8 + 2 * 0.6,
        },
        firing=[alert(80, "GPUAllocatedButIdle", pod="forgotten")],
        edit_spec=use_elastic_pool,
    ),
    Case(
        "team-label",
        minutes=10,
        events={0: workday_with_team_labels},
        values={
            **ledger("team", 'team="robotics"', allocated=1),
            **ledger("team", 'team="speech"', allocated=SPEECH + 4),
            **ledger("team", 'team="vision"', allocated=VISION - 4),
        },
        edit_spec=use_team_label,
    ),
    Case(
        "queued-slices",
        minutes=15,
        events={0: workday, 10: lambda cluster: cluster.queue("speech/later", "nvidia.com/mig-3g.40gb", 2)},
        values=ledger("team", 'team="speech"', pending=6 / 7) | ledger("fleet", pending=6 / 7),
        tolerated=["GPUPodUnschedulable"],
    ),
    Case(
        "node-not-ready",
        minutes=30,
        events={0: workday, 10: set_nodes("train-1", ready=False)},
        values=workday_ledger(reporting=-4, free=-1, unavailable=1, busy=-1.4, stranded=-1.6, unmeasured=3),
        firing=[alert(30, "GPUNodeNotReady", node="train-1", severity="warning")],
    ),
    Case(
        "queued-and-finished-pods",
        minutes=30,
        events={0: workday, 10: queue_and_finish},
        values={
            **workday_ledger(allocated=-1, free=1, busy=-0.4, stranded=-0.6),
            **ledger("team", 'team="vision"', pending=64),
            **ledger("cluster", pending=64),
        },
        firing=[alert(30, "GPUPodUnschedulable", namespace="vision", pod="giant", team="vision")],
        quiet=[alert(30, "GPUPodUnschedulable", pod="web")],
    ),
    Case(
        "two-kube-state-metrics",
        minutes=25,
        events={0: workday, 10: set_cluster(kube_state_metrics_replicas=2)},
        values=workday_ledger(),
    ),
    Case(
        "impossible-samples",
        minutes=25,
        events={0: workday, 10: set_card("train-0", 0, impossible_readings=True)},
        values=ledger("cluster", allocated=ALLOCATED, busy=BUSY - 0.8, stranded=ALLOCATED - BUSY - 0.2, unmeasured=1),
    ),
    Case(
        "exporter-absent",
        minutes=90,
        events={0: workday, 10: set_nodes("train-0", exporter="absent")},
        values=TRAIN_0_UNMEASURED,
        firing=[
            alert(minute, "GPUExporterAbsent", node="train-0", cluster="east", severity="critical")
            for minute in (25, 90)
        ],
        quiet=[alert(90, "GPUExporterAbsent", node=node) for node in ("train-1", "cpu-0")],
    ),
    Case(
        "exporter-down",
        minutes=25,
        events={0: workday, 10: set_nodes("train-0", exporter="down")},
        values=TRAIN_0_UNMEASURED,
        firing=[alert(25, "GPUExporterDown", node="train-0", cluster="east", severity="critical")],
    ),
    Case(
        "exporter-blip",
        minutes=25,
        events={0: workday, 10: set_nodes("train-0", exporter="down"), 12: set_nodes("train-0", exporter="up")},
        values=workday_ledger(),
    ),
    Case(
        "exporter-paused",
        minutes=85,
        events={0: workday, 10: pause_exporter},
        firing=[alert(85, "GPUExporterAbsent", node="sliced-0")],
        quiet=[alert(minute, "GPUExporterAbsent") for minute in (30, 65)],
    ),
    Case(
        "every-exporter-absent",
        minutes=100,
        events={0: workday, 65: set_nodes(*GPU_NODES, exporter="absent")},
        values=ledger("cluster", installed=16, allocated=ALLOCATED, busy=0, stranded=0, unmeasured=ALLOCATED),
        firing=[alert(80, "GPUExporterAbsent", node=node) for node in GPU_NODES],
    ),
    Case(
        "card-lost",
        minutes=25,
        events={0: workday, 10: set_card("train-2", 3, lost=True)},
        values=workday_ledger(reporting=-1, busy=-0.6, stranded=-0.4, unmeasured=1),
        firing=[alert(25, "GPUMissing", node="train-2", severity="critical")],
    ),
    Case(
        "exporter-frozen",
        minutes=40,
        events={0: workday, 10: set_nodes("train-2", exporter="frozen")},
        values=ledger("cluster", busy=BUSY - 2.4, unmeasured=4),
        firing=[alert(40, "GPUTelemetryStale", node="train-2")],
        quiet=[alert(40, "GPUTelemetryStale", node="train-0")],
    ),
    Case(
        "inventory-gone",
        minutes=45,
        events={0: workday, 10: set_cluster(kube_state_metrics_replicas=0)},
        firing=[alert(25, "GPUInventoryAbsent", cluster="east", severity="critical")],
    ),
    Case(
        "pool-shrank",
        minutes=40,
        events={0: workday, 10: lambda cluster: cluster.remove_node("train-2")},
        values=ledger("cluster", installed=12),
        firing=[alert(40, "GPUPoolBelowMinimum", pool="train")],
        quiet=[alert(40, "GPUPoolBelowMinimum", pool="burst")],
    ),
    Case(
        "hardware-xid",
        minutes=41,
        events={0: workday, 10: lambda cluster: cluster.raise_xid("train-0", 1, 119)},
        firing=[alert(14, "GPUXidHardware", node="train-0", UUID="GPU-east-train-0-1", severity="critical")],
        quiet=[alert(41, "GPUXidHardware")],
    ),
    Case(
        "application-xid",
        minutes=20,
        events={0: workday, 10: lambda cluster: cluster.raise_xid("train-1", 0, 31)},
        firing=[alert(14, "GPUXidApplication", namespace="speech", team="speech", severity="info")],
        quiet=[any_alert(14, severity="critical")],
    ),
    Case(
        "xid-kills-its-pod",
        minutes=14,
        events={0: workday, 10: xid_kills_pod},
        firing=[alert(14, "GPUXidApplication", namespace="speech", team="speech")],
        quiet=[alert(14, "GPUXidApplication", namespace="sandbox")],
    ),
    Case(
        "double-bit-error",
        minutes=20,
        events={0: workday, 15: double_bit_error_kills_pod},
        firing=[
            alert(20, "GPUUncorrectableMemoryError", node="train-1", UUID="GPU-east-train-1-2", severity="critical")
        ],
    ),
    Case(
        "row-remap-failure",
        minutes=20,
        events={0: workday, 10: set_card("train-2", 0, remap_failed=True)},
        firing=[alert(20, "GPURowRemapFailure", UUID="GPU-east-train-2-0", severity="critical")],
    ),
    Case(
        "thermal-throttle",
        minutes=30,
        events={0: workday, 10: set_card("train-2", 2, overheated=True)},
        firing=[alert(30, "GPUThermalThrottle", node="train-2", UUID="GPU-east-train-2-2", severity="warning")],
        quiet=[alert(30, "GPUThermalThrottle", node="train-0")],
    ),
    Case(
        "nvlink-errors",
        minutes=30,
        events={0: workday, 10: set_card("train-0", 3, nvlink_faulty=True)},
        firing=[alert(30, "GPUNVLinkDegraded", UUID="GPU-east-train-0-3")],
    ),
    Case(
        "faults-pass",
        minutes=60,
        events={0: workday, 5: heat_and_link_errors(True), 25: heat_and_link_errors(False)},
        firing=[alert(25, "GPUNVLinkDegraded"), alert(25, "GPUThermalThrottle")],
        quiet=[alert(60, "GPUNVLinkDegraded"), alert(60, "GPUThermalThrottle")],
    ),
    Case(
        "idle-pod",
        minutes=85,
        events={0: workday, 10: set_pods("speech/asr", activity=0.0)},
        values=workday_ledger(busy=-1, stranded=1),
        firing=[alert(85, "GPUAllocatedButIdle", namespace="speech", pod="asr", team="speech", severity="info")],
        quiet=[alert(85, "GPUAllocatedButIdle", team="vision")],
    ),
    Case(
        "stranded-node",
        minutes=85,
        events={0: workday, 10: set_pods("vision-dev/sweep", activity=0.0)},
        firing=[alert(85, "GPUNodeStranded", node="train-2")],
        quiet=[alert(85, "GPUNodeStranded", node="shared-0")],
        tolerated=["GPUAllocatedButIdle"],
    ),
    Case(
        "jobs-end",
        minutes=125,
        events={0: workday, 95: jobs_end},
        values=ledger("cluster", allocated=ALLOCATED - 8 - 3 / 7),
    ),
    Case(
        "utilization-collapse",
        minutes=125,
        events={0: workday, 95: set_pods("vision/resnet", "vision-dev/sweep", "speech/asr", activity=0.08)},
        firing=[alert(125, "GPUUtilizationCollapse", cluster="east", severity="critical")],
        tolerated=["GPUAllocatedButIdle", "GPUNodeStranded"],
    ),
]
