"""dcgm-exporter's versions, and the fields that each accepts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from fleetgen.spec.hardware import Model
from fleetgen.vendors.nvidia.tables import read_table

# Patch releases change the exporter too, so only an exact version counts as known.
EXPORTER_OF_OPERATOR = {
    "v24.9.1": "3.6.1",
    "v24.9.2": "3.6.1",
    "v25.3.0": "4.0.4",
    "v25.3.3": "4.4.0",
    "v25.3.4": "4.4.0",
    "v25.10.0": "4.6.0",
    "v25.10.1": "4.7.0",
    "v26.3.0": "4.8.0",
    "v26.3.1": "4.8.0",
    "v26.3.2": "4.8.2",
    "v26.3.3": "4.8.2",
    "v26.7.0": "4.8.3",
}
TESTED_OPERATORS = ("v25.3.4", "v25.10.1", "v26.3.3", "v26.7.0")
KNOWN = tuple(dict.fromkeys(EXPORTER_OF_OPERATOR.values()))
SUPPORTED = tuple(version for version in KNOWN if version.startswith("4."))
MAX_FIELDS = 127

_GPU_UTIL, _FB_USED = 203, 252
_ROW_REMAP = range(393, 397)


def release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.removeprefix("v").split("."))


@dataclass(frozen=True)
class FieldFacts:
    name: str
    id: int  # 0 for what the exporter works out itself
    rejected_by: frozenset[str]

    def supported_by(self, model: Model) -> bool:
        if 1000 <= self.id < 1100:
            return model.profiling
        if self.id in _ROW_REMAP:
            return model.row_remap
        return model.nvlink or not self.name.startswith("DCGM_FI_DEV_NVLINK_")

    @property
    def on_slices(self) -> bool:
        """Whether a MIG instance reports it, be that its own value or a copy of its card's."""
        return self.id not in (_GPU_UTIL, 204, 206, 207, 1009, 1010, *_ROW_REMAP)

    @property
    def on_sliced_card(self) -> bool:
        """Whether a partitioned card reports it, where the exporter lists such cards beside their instances."""
        return self.id != _GPU_UTIL

    @property
    def per_process(self) -> bool:
        """Whether exporters from 4.8.2 report the device's value apart from each sharing pod's."""
        return self.id in (_GPU_UTIL, _FB_USED)

    @property
    def is_rate(self) -> bool:
        """Whether it is a rate or a share already, whatever its name and the exporter's type for it suggest."""
        return 1000 <= self.id < 1100 or any(word in self.name for word in ("BANDWIDTH", "THROUGHPUT"))

    @property
    def fanout(self) -> int:
        """The most series that one healthy device has."""
        return {"DCGM_EXP_GPU_HEALTH_STATUS": 11, "DCGM_EXP_P2P_STATUS": 7}.get(self.name, 1)


@cache
def fields() -> dict[str, FieldFacts]:
    """The numeric fields of a GPU or MIG instance, by name."""
    return {
        row["name"]: FieldFacts(row["name"], int(row["id"]), frozenset(row["rejected_by"].split()))
        for row in read_table("exporter/fields.csv")
    }
