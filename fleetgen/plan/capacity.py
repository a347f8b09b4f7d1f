"""What a cluster's Prometheus must hold."""

from __future__ import annotations

import math
from dataclasses import dataclass

from fleetgen.durations import DAY
from fleetgen.kit import Metric
from fleetgen.kit.signals import Basis
from fleetgen.plan.model import ClusterPlan
from fleetgen.spec.sections.retention import RETENTION

BASE_STACK = "base stack"

# kube-prometheus-stack's own series. Only the first and last are from counts; the others are judgements.
_CONTROL_PLANE, _PER_NODE, _PER_CARD_OF_HOST, _PER_POD = 50_000, 4_000, 500, 40
_BYTES_PER_SAMPLE, _INDEX_BYTES_PER_DAY = 2.6, 12 * 150


@dataclass(frozen=True)
class Line:
    source: str
    series: int
    basis: Basis


@dataclass(frozen=True)
class Capacity:
    lines: tuple[Line, ...]  # the largest first
    volume_gib: int

    @property
    def series(self) -> int:
        return sum(line.series for line in self.lines)


def capacity(cluster: ClusterPlan) -> Capacity:
    site = cluster.site
    by_source: dict[str, int] = {}
    for stored in cluster.metrics.values():
        if not (isinstance(stored.declared, Metric) and stored.declared.source.in_stack):
            by_source[stored.source] = by_source.get(stored.source, 0) + stored.series
    base = _CONTROL_PLANE + _PER_NODE * site.nodes + _PER_CARD_OF_HOST * site.cards + _PER_POD * site.pods
    lines = [Line(BASE_STACK, base, "estimate"), *(Line(name, n, "upper bound") for name, n in by_source.items())]
    series, days = sum(line.series for line in lines), RETENTION.of(site.fleet).raw / DAY
    disk = series * days * (DAY / min(30, site.fleet.interval) * _BYTES_PER_SAMPLE + _INDEX_BYTES_PER_DAY)
    return Capacity(tuple(sorted(lines, key=lambda line: -line.series)), 10 * math.ceil(disk / 0.8 / 2**30 / 10))
