"""The DCGM fields that dcgm-exporter can publish: which versions accept each, and which hardware has it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache

from fleetgen.dataclass import dataclass
from fleetgen.memo import once_for_each
from fleetgen.spec.hardware import Model
from fleetgen.vendors.nvidia.tables import read_table

MAX_FIELDS = 127  # in one counters file
# These numbers, and those below, are DCGM's field ids.
_GPU_UTIL, _FB_USED = 203, 252
_ROW_REMAP = range(393, 397)
_PROFILING = range(1000, 1100)
# The fields that a card reports only if it has a feature. The `lacks` column of the catalogue names these features.
FEATURE_FIELDS: Mapping[str, Collection[int]] = {
    "ecc": range(300, 397),  # the error counts, and both ways of replacing bad memory
    "framebuffer": range(250, 255),  # a card that shares the host's memory has none
    "memory_clock": (101,),
    "nvlink5": (*range(1200, 1220), *range(1404, 1420)),
    "page_retirement": range(390, 393),
    "power_limit": range(160, 165),
    "profiling": _PROFILING,
    "row_remap": (*range(385, 390), *_ROW_REMAP),
}


def _lacks(model: Model) -> frozenset[str]:
    """Every feature that a model lacks. A card replaces bad memory by rows or by pages, and never both ways."""
    repair = "page_retirement" if model.row_remap else "row_remap"
    return model.lacks.union([repair], [] if model.profiling else ["profiling"])


@dataclass(frozen=True)
class FieldFacts:
    """A DCGM field: which exporters accept it, and which devices report it."""

    name: str
    id: int  # 0 for a field that the exporter computes itself
    rejected_by: frozenset[str]  # the exporter versions that do not start with it in their counters file

    def supported_by(self, model: Model) -> bool:
        """Whether a healthy card of this model reports the field. It does, unless it is known not to."""
        if self.id in _fields_lacked(model):
            return False
        return model.nvlink or not self.name.startswith("DCGM_FI_DEV_NVLINK_")

    @property
    def on_instances(self) -> bool:
        """Whether a MIG instance reports the field, as its own value or as a copy of its card's."""
        return self.id not in (_GPU_UTIL, 204, 206, 207, 1009, 1010, *_ROW_REMAP)

    @property
    def on_partitioned_card(self) -> bool:
        """Whether a partitioned card reports the field, where the exporter lists such cards beside their instances."""
        return self.id != _GPU_UTIL

    @property
    def per_process(self) -> bool:
        """Whether exporters from 4.8.2 report the device's value apart from each sharing pod's."""
        return self.id in (_GPU_UTIL, _FB_USED)

    @property
    def is_rate(self) -> bool:
        """Whether the field is already a rate or a ratio, even if its name or its type suggests a counter."""
        return self.id in _PROFILING or any(word in self.name for word in ("BANDWIDTH", "THROUGHPUT"))

    @property
    def fanout(self) -> int:
        """The most series of the field that one healthy device has."""
        return {"DCGM_EXP_GPU_HEALTH_STATUS": 11, "DCGM_EXP_P2P_STATUS": 7}.get(self.name, 1)


@cache
def fields() -> dict[str, FieldFacts]:
    """The numeric fields of a GPU or MIG instance, by name."""
    return {
        row["name"]: FieldFacts(row["name"], int(row["id"]), frozenset(row["rejected_by"].split()))
        for row in read_table("exporter/fields.csv")
    }


@once_for_each
def _fields_lacked(model: Model) -> set[int]:
    return {field for feature in _lacks(model) for field in FEATURE_FIELDS[feature]}
