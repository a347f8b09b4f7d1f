"""`budgets`: the limits that a spec is held to before anything is written."""

from __future__ import annotations

from dataclasses import dataclass

from fleetgen.problems import Position
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value


@dataclass(frozen=True)
class Budgets:
    series: int | None
    series_at: Position


def _resolve(value: Value) -> Budgets:
    return Budgets(value["series"].scalar, value["series"].at)


BUDGETS = Section(
    "budgets",
    s.record("Limits.", {"series": s.integer("Active series in each cluster's Prometheus.", least=1)}),
    _resolve,
)
