"""A row of dcgm-exporter's counters file, and the rows of its default file."""

from __future__ import annotations

import re

from fleetgen.dataclass import dataclass
from fleetgen.vendors.nvidia.exporter.fields import FieldFacts, fields

KINDS = ("gauge", "counter", "label")


@dataclass(frozen=True)
class Counter:
    """One row of a counters file, which tells the exporter to publish a DCGM field."""

    name: str
    kind: str  # a `label` row makes no series: it puts its value on all the others
    help: str

    @property
    def line(self) -> str:
        """The row as text. A comma, a quote or a line break in the help would make the exporter crash-loop."""
        # Helm refuses to render a control character, such as a terminal's colour code has.
        printable = re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", " ", self.help)
        plain = " ".join(printable.replace(",", ";").replace('"', "'").split())
        return f"{self.name}, {self.kind}, {plain}".rstrip()

    def stands_for(self, field: FieldFacts) -> bool:
        """Whether this row publishes the field. Most fields have two names, an old and a new one, with one id."""
        own = fields().get(self.name)
        return own is not None and (own.id == field.id if field.id else own.name == field.name)


_DEFAULTS = (
    Counter("DCGM_FI_DEV_SM_CLOCK", "gauge", "Speed of the SM clock (in MHz)."),
    Counter("DCGM_FI_DEV_MEM_CLOCK", "gauge", "Speed of the memory clock (in MHz)."),
    Counter("DCGM_FI_DEV_MEMORY_TEMP", "gauge", "How hot the memory is (in C)."),
    Counter("DCGM_FI_DEV_GPU_TEMP", "gauge", "How hot the chip is (in C)."),
    Counter("DCGM_FI_DEV_POWER_USAGE", "gauge", "Power draw (in W)."),
    Counter("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "counter", "Energy used since the driver was loaded (in mJ)."),
    Counter("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", "counter", "PCIe packets sent again."),
    Counter("DCGM_FI_DEV_GPU_UTIL", "gauge", "Share of time in which any kernel ran (in %)."),
    Counter("DCGM_FI_DEV_MEM_COPY_UTIL", "gauge", "Share of time in which memory was read or written (in %)."),
    Counter("DCGM_FI_DEV_ENC_UTIL", "gauge", "Load of the video encoder (in %)."),
    Counter("DCGM_FI_DEV_DEC_UTIL", "gauge", "Load of the video decoder (in %)."),
    Counter("DCGM_FI_DEV_XID_ERRORS", "gauge", "The code of the latest XID."),
    Counter("DCGM_FI_DEV_FB_FREE", "gauge", "Free GPU memory (in MiB)."),
    Counter("DCGM_FI_DEV_FB_USED", "gauge", "GPU memory in use (in MiB)."),
    Counter("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", "counter", "NVLink traffic over all lanes."),
    Counter("DCGM_FI_DEV_VGPU_LICENSE_STATUS", "gauge", "Whether the vGPU is licensed."),
    Counter("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "counter", "Rows replaced after uncorrectable errors."),
    Counter("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", "counter", "Rows replaced after correctable errors."),
    Counter("DCGM_FI_DEV_ROW_REMAP_FAILURE", "gauge", "1 if a bad row could not be replaced."),
    Counter("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "gauge", "Share of time in which the compute engine was active (0-1)."),
    Counter("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "gauge", "Share of cycles in which tensor cores worked (0-1)."),
    Counter("DCGM_FI_PROF_DRAM_ACTIVE", "gauge", "Share of cycles in which memory moved data (0-1)."),
    Counter("DCGM_FI_PROF_PCIE_TX_BYTES", "gauge", "Bytes sent over PCIe each second."),
    Counter("DCGM_FI_PROF_PCIE_RX_BYTES", "gauge", "Bytes received over PCIe each second."),
)
_RESERVED = Counter("DCGM_FI_DEV_FB_RESERVED", "gauge", "GPU memory that the driver keeps (in MiB).")
DRIVER = Counter("DCGM_FI_DRIVER_VERSION", "label", "The driver's version.")
VBIOS = Counter("DCGM_FI_DEV_VBIOS_VERSION", "label", "The version of the card's VBIOS.")
DRIVER_ALIAS = "DCGM_FI_SYSTEM_DRIVER_VERSION"  # exporters from 4.8.3 also know the driver's version by this name


def default_counters(of_chart: bool, recent: bool) -> tuple[Counter, ...]:
    """The default rows of NVIDIA's chart or, if not `of_chart`, of the image. `recent` means later than 4.0.4."""
    if of_chart:
        return _DEFAULTS
    return (*_DEFAULTS, _RESERVED, DRIVER) if recent else (*_DEFAULTS, DRIVER)
