"""AMD's commands for the runbooks of the alerts that apply to every vendor.

Each step is appended to the alert's own text, so it must read well after that text.
"""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.remedies import RemedySteps
from fleetgen.model.rules import VendorSteps
from fleetgen.vendors.amd.runbook_steps import EXPORTER_POD, KERNEL_LOG, RESET, smi
from fleetgen.vendors.amd.vendor import AMD

_READ_EXPORTER_POD = f"Find the node's metrics-exporter pod, and read its events and its log:\n\n{EXPORTER_POD}"
_CLOCKS = smi("amd-smi metric --gpu GPU --temperature --power --clock", "amd-smi static --gpu GPU --limit")

PACK = Pack(
    "amd-runbooks",
    (
        RemedySteps(reset=RESET),
        VendorSteps(
            ("GPUExporterAbsent",),
            confirm=f"{_READ_EXPORTER_POD}\n\nWith AMD's GPU Operator, a DeviceConfig says which nodes run the "
            "exporter:\n\n```sh\nkubectl get deviceconfigs -A -o yaml\n```",
            act="- If the node has no exporter pod, it may have a taint that the exporter does not tolerate, or lack "
            "the label that the DeviceConfig selects: by default `feature.node.kubernetes.io/amd-gpu=true`. A virtual "
            "function's node has `feature.node.kubernetes.io/amd-vgpu` instead.\n"
            "- If the pod is stuck in `Init`, it waits for the `amdgpu` driver.\n"
            "- The spec gives the exporter's namespace in `amd_gpu_operator.namespace`, or else in "
            "`amd_exporter.namespace`.",
        ),
        VendorSteps(
            ("GPUExporterDown",),
            confirm=f"{_READ_EXPORTER_POD}\n\nA time-out can mean that the driver hangs. If the command below hangs "
            f"too, the node needs a reboot.\n\n{smi('amd-smi list')}",
            act="To restart only the exporter, with no drain, run `kubectl delete pod -n GPU_NAMESPACE EXPORTER_POD`.",
        ),
        VendorSteps(
            ("GPUMissing",),
            confirm=smi("amd-smi list", "grep -l 0x1002 /sys/bus/pci/devices/*/vendor")
            + "\n\nThe first command lists each partition as a GPU, and the second lists AMD's graphics devices on "
            f"the bus. {KERNEL_LOG}",
            act="Each die of an MI250 counts as a card in `gpus_per_node`. The exporter also leaves out the cards that "
            "`GPUConfig.Selector` in its configuration does not name.",
        ),
        VendorSteps(
            ("GPUTelemetryStale",),
            confirm=smi("amd-smi metric --power --energy") + "\n\nRepeat the command to see the figures change.",
            act=f"These commands find the exporter's pod and show its state:\n\n{EXPORTER_POD}",
        ),
        VendorSteps(
            ("GPUUsageUnmeasured",),
            confirm='To check by hand, see whether `gpu_used_vram{node="NODE"}` has a `pod` label, and what '
            '`gpu_gfx_activity{node="NODE"}` reads. A partition is measured only by `gpu_gfx_busy_instantaneous`. '
            + _READ_EXPORTER_POD,
            act="If a metric is missing, add it to `GPUConfig.Fields` in the exporter's configuration.",
        ),
        VendorSteps(
            ("GPUNotAllocatable",),
            confirm='The device plugin withdraws each device for which `gpu_health{node="NODE"}` is 0.',
        ),
        VendorSteps(
            ("GPUInventoryMismatch",),
            confirm="The device plugin offers each partition as one `amd.com/gpu`. "
            '`node:gpu_partitions:max{node="NODE"}` gives the partitions of a card that the ledger assumes.',
            act="If the cards are partitioned, give the node's pool `partitions`. An AMD pool cannot have `sharing`.",
        ),
        VendorSteps(
            ("GPUUsedWithoutRequest",),
            confirm="The driver lists the processes on each card. "
            + smi("amd-smi process")
            + "\n\nOn the host, `ls /sys/class/kfd/kfd/proc` lists the same processes by id, and "
            "`cat /proc/PID/cgroup` gives the uid of a process's pod, if it is in one.",
            act="A container gets every card without a request if it is privileged, or mounts `/dev/kfd` and "
            "`/dev/dri` from the host.",
        ),
        VendorSteps(
            ("GPUTelemetryBudgetFastBurn", "GPUTelemetryBudgetSlowBurn"),
            confirm='`bottomk(10, avg_over_time(up{job=~".*amd-exporter"}[6h]))` lists the nodes with the most failed '
            f"scrapes. For each such node:\n\n{EXPORTER_POD}",
        ),
        VendorSteps(
            ("GPUAllocatedButIdle", "GPUMemoryNearlyFull", "GPUUtilizationCollapse"),
            confirm="This shows the cards as the pod sees them:\n\n```sh\n"
            "kubectl exec -n NAMESPACE POD -- amd-smi metric --usage --mem-usage\n```\n\n"
            "It needs ROCm's package `amd-smi-lib` in the pod's image, since nothing adds it to a container.",
        ),
        VendorSteps(("GPUNodeStranded",), confirm=f"{smi('amd-smi metric --usage --power')}\n\n{KERNEL_LOG}"),
        VendorSteps(
            ("GPUUncorrectableMemoryError", "GPUCorrectableMemoryErrors"),
            confirm=smi("amd-smi metric --gpu GPU --ecc --ecc-blocks", "amd-smi bad-pages --gpu GPU")
            + "\n\nThe count covers all of the card's blocks, and the block `UMC` is its memory.",
        ),
        VendorSteps(
            ("GPUThermalThrottle", "GPUHotterThanPeers", "GPUSlowerThanPeers", "GPUJobStraggler"), confirm=_CLOCKS
        ),
        VendorSteps(
            ("GPUThermalThrottle",),
            confirm='`rate(gpu:heat_limited_cycles:total{node="NODE"}[5m])` says which `limit` slows the card. A card '
            "that counts none, such as an MI210, is taken to be throttled while it stays at 100 degrees or more.",
        ),
        VendorSteps(("GPUSlowerThanPeers",), act="`amd-smi reset --gpu GPU --clocks` undoes a clock lock."),
        VendorSteps(("GPUPCIeReplays",), confirm=f"{smi('amd-smi metric --gpu GPU --pcie')}\n\n{KERNEL_LOG}"),
        VendorSteps(
            ("GPURackPowerHigh", "GPUCoolantHot"),
            act="A node's cards can be capped at a lower power. "
            + smi("amd-smi set --gpu all --power-cap WATTS")
            + "\n\nNewer versions also take the kind of cap, `ppt0`: see `amd-smi set --help`.",
        ),
    ),
    vendor=AMD,
)
