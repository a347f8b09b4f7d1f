"""`retention`: how long each resolution is kept, and where."""

from __future__ import annotations

from dataclasses import dataclass

from fleetgen.durations import DAY
from fleetgen.problems import Position
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value


@dataclass(frozen=True)
class Retention:
    backend: str | None  # None without tiers
    raw: int
    five_minutes: int
    one_hour: int
    at: Position


def _resolve(value: Value) -> Retention:
    if not value:
        return Retention(None, 15 * DAY, 0, 0, value.at)
    return Retention(value["backend"].scalar, value["raw"].scalar, value["5m"].scalar, value["1h"].scalar, value.key_at)


RETENTION = Section(
    "retention",
    s.record(
        "Long-term tiers. Without it nothing more is installed, and each Prometheus keeps 15 days.",
        {
            "backend": s.choice("What holds the tiers.", ("prometheus",), "prometheus"),
            "raw": s.duration("How long every sample is kept.", "7d", least="2h"),
            "5m": s.duration("How long 5-minute rollups are kept.", "90d", least="1d"),
            "1h": s.duration("How long hourly trends are kept.", "3y", least="1d"),
        },
    ),
    _resolve,
)
