"""GPU models, and the spellings of their names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from fleetgen.dataclass import dataclass

USUAL_MIG_SLICES = 7


@dataclass(frozen=True)
class Model:
    """A GPU model, and what it can report."""

    product: str  # as the vendor's product label has it, without a suffix for partitions or sharing
    aliases: tuple[str, ...] = ()
    memory_gb: int | None = None
    power_watts: int | None = None
    mig_slices: int = 0  # compute slices; 0 if it has no MIG
    partitions: tuple[int, ...] = ()  # the numbers of equal parts that it can be split into; empty if not known
    profiling: bool = True  # it reports SM activity and the other profiling metrics
    nvlink: bool = False
    row_remap: bool = True  # it remaps bad memory rows
    lacks: frozenset[str] = frozenset()  # the other features that it is known to lack, by its vendor's names for them
    described: bool = False  # the spec's `models` gives these facts, and may leave out a feature that the card has
    recent: bool = False  # the first release did not list it, so a spec may use its names for a model of its own


def product_label(name: str) -> str:
    """The node label value that feature discovery derives from the model name that the driver prints."""
    return "-".join(re.sub(r"[^A-Za-z0-9_. -]", "", name).split())


@dataclass(frozen=True)
class Mig:
    """How each card of a pool is partitioned into MIG instances."""

    single: bool  # the device plugin's strategy is `single`, and not `mixed`
    profiles: Mapping[str, int]  # how many instances of each profile a card has

    @property
    def instances(self) -> int:
        return sum(self.profiles.values())


def profile_slices(profile: str) -> int:
    """How many of its card's compute slices a MIG profile such as `3g.40gb` has."""
    return int(profile[0])


def lookup_key(name: str, brands: Iterable[str]) -> str:
    """A key that every spelling of one model shares: in any case, with spaces or hyphens, with or without a brand."""
    return _lookup_key(name, tuple(brands))


@lru_cache(maxsize=1024)  # `init` looks through the catalogue for each node
def _lookup_key(name: str, brands: tuple[str, ...]) -> str:
    return re.sub(f"^(({'|'.join(brands)})-)+", "", product_label(name).lower().replace("_", "-"))
