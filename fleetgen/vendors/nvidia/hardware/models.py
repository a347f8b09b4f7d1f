"""The catalogue of NVIDIA's GPU models."""

from __future__ import annotations

from functools import cache

from fleetgen.spec.hardware import Model, lookup_key
from fleetgen.vendors.nvidia.tables import read_table

BRANDS = ("nvidia", "tesla")


@cache
def catalogue() -> tuple[Model, ...]:
    return tuple(
        Model(
            product=row["product"],
            aliases=tuple(row["aliases"].split()),
            memory_gb=int(row["memory_gb"]) if row["memory_gb"] else None,
            power_watts=int(row["power_watts"]) if row["power_watts"] else None,
            mig_slices=int(row["mig_slices"]),
            profiling=row["profiling"] == "1",
            nvlink=row["nvlink"] == "1",
            row_remap=row["row_remap"] == "1",
            recent=row["recent"] == "1",
            lacks=frozenset(row["lacks"].split()),
        )
        for row in read_table("hardware/models.csv")
    )


def model_key(name: str) -> str:
    """A key that every spelling of one NVIDIA model shares."""
    return lookup_key(name, BRANDS)
