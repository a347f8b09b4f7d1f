"""The tiers of storage, and the names of the rollups that the long-term ones keep."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Literal

from fleetgen import names
from fleetgen.durations import MINUTE

Tier = Literal["live", "5m", "1h"]
Window = Literal["5m", "1h"]
LONG_TIERS: tuple[Window, ...] = ("5m", "1h")
ROLLUP_STEP = 5 * MINUTE  # between the samples of every rollup: an hourly group would lose an hour to one restart
_HOURLY_LEVELS = ("team", "pool", "cluster", "fleet")


def rollup_name(record: str, statistic: Literal["avg", "max", "missed"], window: Window) -> str:
    """`team:gpus_busy:sum` gives `team:gpus_busy:avg5m`, and `cluster:x:ratio` gives `cluster:x:ratio_avg5m`."""
    stem = record.removesuffix("sum") if record.endswith(":sum") else f"{record}_"
    return f"{stem}{statistic}{window}"


@cache
def rollups_in(tier: Tier, record: str) -> tuple[str, ...]:
    """The names of the rollups that a tier keeps of a record that has a `rollup`."""
    means = rollup_name(record, "avg", "5m"), rollup_name(record, "missed", "5m")
    if tier == "5m":
        return *means, rollup_name(record, "max", "5m")
    if tier == "1h" and names.level_of(record) in _HOURLY_LEVELS:
        return *means, rollup_name(record, "avg", "1h"), rollup_name(record, "max", "1h")
    return ()


def all_rollups(records: Iterable[str]) -> set[str]:
    """The names of the rollups that any long-term tier would keep of these records."""
    return {rollup for record in records for tier in LONG_TIERS for rollup in rollups_in(tier, record)}
