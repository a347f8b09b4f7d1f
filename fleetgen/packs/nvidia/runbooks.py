"""NVIDIA's commands for the runbooks of alerts that hold for every vendor."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.rules import VendorSteps
from fleetgen.vendors.nvidia.runbook_steps import DIAGNOSE, EXPORTER_POD, smi
from fleetgen.vendors.nvidia.vendor import NVIDIA

PACK = Pack(
    "nvidia-runbooks",
    (
        VendorSteps(
            ("GPUExporterAbsent",),
            confirm=f"{EXPORTER_POD}\n\n```sh\nkubectl get node NODE --show-labels | tr , '\\n' | grep gpu.deploy\n```",
            act="- No pod: the node needs the label `nvidia.com/gpu.deploy.dcgm-exporter=true` and no taint that the "
            "exporter does not tolerate. A value of `paused-*` means that a driver upgrade or MIG change is stuck.\n"
            "- A pod stuck in `Init`: it waits for the driver or toolkit; read the `nvidia-operator-validator` pod's "
            "logs.\n- The exporter's namespace is `gpu_operator.namespace` in the spec, or else `exporter.namespace`.",
        ),
        VendorSteps(
            ("GPUExporterDown",),
            confirm=EXPORTER_POD,
            act="- A crash loop that names a field: `gpu_operator.version` in the spec is not the one that runs.\n"
            "- A time-out: a hung driver blocks DCGM. If `nvidia-smi` hangs too, the node needs the reboot.\n"
            "- To restart the exporter: `kubectl delete pod -n GPU_NAMESPACE EXPORTER_POD`.",
        ),
        VendorSteps(
            ("GPUMissing",), confirm=smi("nvidia-smi -L", "lspci -d 10de:", "dmesg -T | grep -i xid"), act=DIAGNOSE
        ),
        VendorSteps(
            ("GPUTelemetryStale",),
            confirm=smi("nvidia-smi --query-gpu=index,power.draw --format=csv -l 1"),
            act=f"Also delete the node's `nvidia-dcgm` pod, if it has one.\n\n{EXPORTER_POD}",
        ),
        VendorSteps(
            ("GPUUsageUnmeasured",),
            confirm='By hand, see whether `DCGM_FI_DEV_POWER_USAGE{node="NODE"}` has a `pod` label, '
            f'and what `DCGM_FI_PROF_SM_ACTIVE{{node="NODE"}}` reads.\n\n{EXPORTER_POD}',
        ),
        VendorSteps(
            ("GPUTelemetryBudgetFastBurn", "GPUTelemetryBudgetSlowBurn"),
            confirm='`bottomk(10, avg_over_time(up{job=~".*dcgm-exporter"}[6h]))` gives the nodes with gaps.\n\n'
            f"{EXPORTER_POD}",
        ),
        VendorSteps(
            ("GPUAllocatedButIdle", "GPUMemoryNearlyFull", "GPUUtilizationCollapse"),
            confirm=(
                "This shows the cards as the pod sees them:\n\n```sh\nkubectl exec -n NAMESPACE POD -- nvidia-smi\n```"
            ),
        ),
        VendorSteps(("GPUNodeStranded",), confirm=smi("nvidia-smi", "dmesg -T | tail -n 50")),
        VendorSteps(("GPUJobStraggler",), confirm=smi("nvidia-smi -q -i UUID -d PERFORMANCE,POWER,CLOCK")),
        VendorSteps(
            ("GPURackPowerHigh", "GPUCoolantHot"), act="On a node, `nvidia-smi -pl WATTS` caps each card's power."
        ),
    ),
    vendor=NVIDIA,
)
