"""Dashboards and their panels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from fleetgen.problems import Position


@dataclass(frozen=True, eq=False)
class Board:
    name: str  # its path under dashboards/
    title: str
    question: str


@dataclass(frozen=True, eq=False)
class Panel:
    title: str
    board: str
    kind: Literal["stat", "timeseries"]
    unit: str  # one of Grafana's unit ids
    queries: dict[str, str]  # legend: PromQL
    shows: str
    good: str
    when_bad: str
    at: Position | None = None
