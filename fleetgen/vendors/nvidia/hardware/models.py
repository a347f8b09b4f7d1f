"""The catalogue of GPU models."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

from fleetgen.vendors.nvidia.hardware import table

USUAL_MIG_SLICES = 7


@dataclass(frozen=True)
class Model:
    product: str  # the nvidia.com/gpu.product label, without a MIG or sharing suffix
    aliases: tuple[str, ...] = ()
    memory_gb: int | None = None
    power_watts: int | None = None
    mig_slices: int = 0
    profiling: bool = True
    nvlink: bool = False
    row_remap: bool = True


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
        )
        for row in table("models")
    )


def product_label(name: str) -> str:
    """The label that GPU feature discovery makes of the name that `nvidia-smi` prints."""
    return "-".join(re.sub(r"[^A-Za-z0-9_. -]", "", name).split())


def lookup_key(name: str) -> str:
    """The same for every spelling of one model: any case, spaces or hyphens, with or without the brand."""
    return re.sub(r"^(nvidia-|tesla-)+", "", product_label(name).lower().replace("_", "-"))
