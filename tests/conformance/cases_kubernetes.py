"""Conformance cases in which what Kubernetes says of a node's GPUs is not the whole truth."""

from tests.conformance.case import Case, alert, any_alert, ledger
from tests.conformance.cases import ALLOCATED, set_card, set_nodes, workday


def misleading_nodes(cluster):
    """The workday, with a misleading source on most nodes. None of them changes what the workday's pods hold."""
    workday(cluster)
    cluster.pod("vision/resnet").sidecar_count = 1
    cluster.nodes["train-0"].labels["nvidia.com/gpu.count"] = "28"
    cluster.nodes["shared-0"].labels["nvidia.com/gpu.replicas"] = "1"

    cluster.add_node("vms-0", cluster.pools["train"])
    vms = cluster.nodes["vms-0"]
    vms.labels = {"pool": "train", "nvidia.com/gpu.present": "true", "nvidia.com/gpu.workload.config": "vm-passthrough"}
    vms.exporter = vms.device_plugin = "absent"

    # Its card is split in ten, and neither its labels nor its pool say so.
    cluster.add_node("burst-0", cluster.pools["burst"] | {"sharing": {"replicas": 10}})
    cluster.nodes["burst-0"].labels |= {"nvidia.com/gpu.replicas": "1", "nvidia.com/gpu.product": "NVIDIA-L40S"}
    cluster.start("speech/tenths", "burst-0", 3, 0.5)

    cluster.queue("vision/next", "nvidia.com/gpu", 4)
    cluster.pod("vision/next").gated = True


CASES = [
    Case(
        "kubernetes-disagrees",
        minutes=42,
        events={
            0: misleading_nodes,
            2: set_card("train-1", 3, withdrawn=True),
            10: set_nodes("sliced-0", device_plugin="restarting"),
            15: set_nodes("sliced-0", device_plugin="absent"),
            20: set_nodes("sliced-0", device_plugin="up"),
            21: set_nodes("train-2", cordoned=True),
        },
        values={
            **ledger("cluster", installed=21, allocated=ALLOCATED + 0.3, unavailable=5, pending=4),
            **ledger("cluster", free=21 - 5 - ALLOCATED - 0.3),
            **ledger("node", 'node="train-0"', installed=4, allocated=4, unmeasured=0),
            **ledger("node", 'node="train-1"', installed=4, allocated=3, free=0, unavailable=1),
            **ledger("node", 'node="shared-0"', installed=2, allocated=0.5, free=1.5, busy=0.2),
            **ledger("node", 'node="vms-0"', installed=4, free=0, unavailable=4),
            **ledger("node", 'node="burst-0"', installed=1, allocated=0.3, free=0.7),
            "min(min_over_time(cluster:gpu_telemetry_good:ratio[1h]))": 1,
        },
        firing=[alert(42, "GPUNotAllocatable", node="train-1"), alert(42, "GPUInventoryMismatch", node="burst-0")],
        quiet=[
            any_alert(minute, node=node)
            for minute in (20, 42)
            for node in ("train-0", "train-2", "sliced-0", "shared-0", "vms-0")
        ],
    ),
]
