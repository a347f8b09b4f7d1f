"""NVIDIA's commands for the runbooks of the alerts that apply to every vendor.

Each step is appended to the alert's own text, so it must read well after that text.
"""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.remedies import RemedySteps
from fleetgen.model.rules import VendorSteps
from fleetgen.vendors.nvidia.runbook_steps import AFTER_XID_119, DIAGNOSE, EXPORTER_POD, RESET, smi
from fleetgen.vendors.nvidia.vendor import NVIDIA

_READ_EXPORTER_POD = f"Find the node's dcgm-exporter pod, and read its events and its log:\n\n{EXPORTER_POD}"

PACK = Pack(
    "nvidia-runbooks",
    (
        RemedySteps(reset=RESET, checks=DIAGNOSE),
        VendorSteps(
            ("GPUExporterAbsent",),
            confirm=f"{_READ_EXPORTER_POD}\n\nWith the GPU Operator, these node labels say which of its pods the "
            "node should run:\n\n```sh\nkubectl get node NODE --show-labels | tr , '\\n' | grep gpu.deploy\n```",
            act="- If the node has no dcgm-exporter pod, it may have a taint that the exporter does not tolerate. With "
            "the GPU Operator, it also needs the label `nvidia.com/gpu.deploy.dcgm-exporter=true`. "
            "A label value of `paused-*` means that a driver upgrade, a MIG change or a reset was not finished.\n"
            "- If the pod is stuck in `Init`, it waits for the driver or the toolkit. Find the node's "
            "`nvidia-operator-validator` pod, and run `kubectl logs -n GPU_NAMESPACE VALIDATOR_POD -c "
            "driver-validation`, or `-c toolkit-validation` if that one has passed.\n"
            "- The spec gives dcgm-exporter's namespace in `gpu_operator.namespace`, or else in `exporter.namespace`.",
        ),
        VendorSteps(
            ("GPUExporterDown",),
            confirm=f"{_READ_EXPORTER_POD}\n\n- A crash loop whose log names a field means that `gpu_operator.version` "
            "in the spec is not the version that runs.\n"
            "- A time-out means that a hung driver blocks DCGM. If the command below hangs too, the node needs a "
            f"reboot.\n\n{smi('nvidia-smi -L')}",
            act="To restart only dcgm-exporter, with no drain, run `kubectl delete pod -n GPU_NAMESPACE EXPORTER_POD`.",
        ),
        VendorSteps(
            ("GPUMissing",),
            confirm=smi("nvidia-smi -L", "grep -l 0x10de /sys/bus/pci/devices/*/vendor", "dmesg -T | grep -i xid")
            + "\n\nThe second command lists all of NVIDIA's devices on the bus, NVSwitches too. If the driver lists "
            "every card, the bus is not at fault: DCGM has stopped reading them.",
            act=AFTER_XID_119,
        ),
        VendorSteps(
            ("GPUTelemetryStale",),
            confirm=smi("nvidia-smi --query-gpu=index,power.draw --format=csv", "dmesg -T | grep -i xid")
            + "\n\nRepeat the first command to see the power change.",
            act=f"{AFTER_XID_119}\n\nOtherwise it is DCGM that has stopped sampling, so also delete the "
            "node's `nvidia-dcgm` pod if it has one. These commands find the exporter's pod and show its state:\n\n"
            f"{EXPORTER_POD}",
        ),
        VendorSteps(
            ("GPUUsageUnmeasured",),
            confirm='To check by hand, see whether `DCGM_FI_DEV_POWER_USAGE{node="NODE"}` has a `pod` label, '
            f'and what `DCGM_FI_PROF_SM_ACTIVE{{node="NODE"}}` reads. {_READ_EXPORTER_POD}',
            act="On GKE, a missing `pod` label can mean that `exporter.device_plugin` in the spec is wrong.",
        ),
        VendorSteps(
            ("GPUTelemetryBudgetFastBurn", "GPUTelemetryBudgetSlowBurn"),
            confirm='`bottomk(10, avg_over_time(up{job=~".*dcgm-exporter"}[6h]))` lists the nodes with the most failed '
            f"scrapes. For each such node:\n\n{EXPORTER_POD}",
        ),
        VendorSteps(
            ("GPUAllocatedButIdle", "GPUMemoryNearlyFull", "GPUUtilizationCollapse"),
            confirm=(
                "This shows the cards as the pod sees them:\n\n```sh\nkubectl exec -n NAMESPACE POD -- nvidia-smi\n```"
                "\n\nNVIDIA's runtime adds that program to the container. On GKE it is in `/usr/local/nvidia/bin`."
            ),
        ),
        VendorSteps(("GPUAllocatedButIdle",), act="On NVIDIA's cards, a partition is a MIG slice."),
        VendorSteps(
            ("GPUScrapeNearLimit",),
            confirm='`count by (__name__) ({job=~".*dcgm-exporter", node="NODE"})` counts the series of '
            "dcgm-exporter alone.",
        ),
        VendorSteps(("GPUNodeStranded",), confirm=smi("nvidia-smi", "dmesg -T | tail -n 50")),
        VendorSteps(("GPUJobStraggler",), confirm=smi("nvidia-smi -q -i UUID -d PERFORMANCE,POWER,CLOCK")),
        VendorSteps(
            ("GPURackPowerHigh", "GPUCoolantHot"),
            act=f"A node's cards can be capped at a lower power. {smi('nvidia-smi -pl WATTS')}",
        ),
    ),
    vendor=NVIDIA,
)
