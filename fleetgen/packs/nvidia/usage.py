"""Each pod's use of its NVIDIA cards, where that needs DCGM's own fields and not only the per-card records."""

from __future__ import annotations

from collections.abc import Callable

from fleetgen.model import Metric, Pack, Record, SimDevice
from fleetgen.packs.common import holder_record
from fleetgen.promql.text import first_of
from fleetgen.spec.fleet import Pool
from fleetgen.vendors.nvidia.exporter.series import device_count
from fleetgen.vendors.nvidia.exporter.source import dcgm_field
from fleetgen.vendors.nvidia.vendor import NVIDIA, nvidia_pools

_UNLESS_UNTRUSTED = 'unless on ($card) (gpu:frozen:info or gpu:activity_stuck:info{field="profiling"})'


def _traffic(field: str, what: str, peak: float, has_link: Callable[[SimDevice], bool] = lambda device: True) -> Metric:
    """A field for a link's throughput. A simulated card reaches `peak` at full activity."""
    return dcgm_field(
        field, f"{what} (in bytes/s).", lambda device: round(peak * device.load()) if has_link(device) else 0
    )


def _has_nvlink(device: SimDevice) -> bool:
    return device.card.model.nvlink


TENSOR = dcgm_field(
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
    "Share of time in which the tensor cores were active (0-1).",
    lambda device: round(0.6 * device.load(), 6),
)
PCIE = (
    _traffic("DCGM_FI_PROF_PCIE_TX_BYTES", "Data sent over PCIe", 1e9),
    _traffic("DCGM_FI_PROF_PCIE_RX_BYTES", "Data received over PCIe", 4e9),
)
NVLINK = (
    _traffic("DCGM_FI_PROF_NVLINK_TX_BYTES", "Data sent over NVLink", 5e10, _has_nvlink),
    _traffic("DCGM_FI_PROF_NVLINK_RX_BYTES", "Data received over NVLink", 5e10, _has_nvlink),
)


def _profiled(pool: Pool) -> bool:
    return pool.vendor is NVIDIA and any(model.profiling for model in pool.models)


def _whole_and_profiled(pool: Pool) -> bool:
    return _profiled(pool) and not pool.mig


def _ratio(field: str, matcher: str = "") -> str:
    plausible = f"clamp_max(max by ($device) ({field}{{$exporter{matcher}}}) >= 0 <= 1.01, 1)"
    return f"{plausible}\n{_UNLESS_UNTRUSTED}"


def _of_instance_or_card(field: str, of_card: str) -> str:
    """A MIG instance's own ratio, since its card's would include the neighbours' work. Otherwise, the card's."""
    return first_of([_ratio(field, ', GPU_I_ID!=""'), of_card])


def _both_ways(fields: tuple[Metric, Metric]) -> str:
    sent, received = (f'max by ($device) ({field.name}{{$exporter, GPU_I_ID=""}})' for field in fields)
    return f"{sent}\n+ {received}\n{_UNLESS_UNTRUSTED}"


PACK = Pack(
    "nvidia-usage",
    (
        *(TENSOR, *PCIE),
        Record(
            "device:gpu_memory_used:ratio",
            "The share of a card's or MIG instance's memory that is in use.",
            """
            max by ($device) (DCGM_FI_DEV_FB_USED{$exporter})
            / (
              max by ($device) (DCGM_FI_DEV_FB_USED{$exporter}) + max by ($device) (DCGM_FI_DEV_FB_FREE{$exporter}) > 0
            )
            unless on ($card) gpu:frozen:info
            """,
            lambda context: device_count(context, "DCGM_FI_DEV_FB_USED"),
            group="workloads",
            slow=True,
            optional=True,
        ),
        holder_record(
            "gpu_utilization:ratio",
            "The share of time in which any kernel ran, on each card or MIG instance that a pod is on.",
            _of_instance_or_card("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "gpu:utilization:ratio"),
            "usage-activity",
            lambda pool: pool.vendor is NVIDIA,
        ),
        holder_record(
            "gpu_sm_active:ratio",
            "The SM activity of each card or MIG instance that a pod is on.",
            _of_instance_or_card("DCGM_FI_PROF_SM_ACTIVE", "gpu:sm_active:ratio"),
            "usage-activity",
            _profiled,
        ),
        holder_record(
            "gpu_sm_occupancy:ratio",
            "The SM occupancy of each card or MIG instance that a pod is on.",
            _of_instance_or_card("DCGM_FI_PROF_SM_OCCUPANCY", "gpu:sm_occupancy:ratio"),
            "usage-activity",
            _profiled,
        ),
        holder_record(
            "gpu_tensor_active:ratio",
            "The share of time in which the tensor cores worked, on each card or MIG instance that a pod is on.",
            _ratio(TENSOR.name),
            "usage-data",
            _profiled,
        ),
        holder_record(
            "gpu_pcie_bytes:rate",
            "The bytes sent and received over PCIe each second, by each card that a pod is on. "
            "MIG instances have no series.",
            _both_ways(PCIE),
            "usage-data",
            _whole_and_profiled,
        ),
    ),
    vendor=NVIDIA,
)
NVLINK_PACK = Pack(
    "nvidia-usage-nvlink",
    (
        *NVLINK,
        holder_record(
            "gpu_nvlink_bytes:rate",
            "The bytes sent and received over NVLink each second, by each card that a pod is on. "
            "MIG instances have no series.",
            _both_ways(NVLINK),
            "usage-nvlink",
            _whole_and_profiled,
        ),
    ),
    vendor=NVIDIA,
    enabled=lambda context: any(
        model.nvlink for pool in nvidia_pools(context.cluster) if not pool.mig for model in pool.models
    ),
)
