"""Builders of queries that give the series of AMD's exporter the labels of the per-card records."""

from __future__ import annotations

from fleetgen.model import ClusterContext, Metric, Record
from fleetgen.model.queries import from_pools
from fleetgen.promql.text import bracket, first_of, substitute
from fleetgen.vendors.amd.exporter.series import card_count

DEVICES = "device:gpu_identity:info"


def per_device(metric: Metric, matcher: str = "") -> str:
    """A query for the metric on each whole card and partition, whoever holds it."""
    template = """
        max by ($device) (
          $devices * on (node, gpu_id) group_left () max by (node, gpu_id) ($metric{$exporter})
        )
        """
    return substitute(template, devices=DEVICES + matcher, metric=metric.name)


def of_card(metric: Metric, matcher: str = "") -> str:
    """A query for a metric of the whole card. The card's other partitions lack it, repeat it or read 0."""
    template = """
        max by ($card) (
          $devices * on (node, gpu_id) group_left () max by (node, gpu_id) ($metric{$matchers})
        )
        """
    matchers = ", ".join(filter(None, ["$exporter", matcher]))
    return substitute(template, devices=DEVICES, metric=metric.name, matchers=matchers)


def per_card(name: str, doc: str, metric: Metric, step: str = "", group: str = "") -> Record:
    """A record of a metric of the whole card. `step`, such as `/ 1e6`, applies to its value."""

    def count(context: ClusterContext) -> int:
        return min(metric.series(context), card_count(context))

    return Record(name, doc, f"{of_card(metric)} {step}".strip(), count, kind=metric.kind, group=group)


def declared_partitions(context: ClusterContext) -> list[str]:
    """A query for the partitions that each node's pool declares, as a list that is empty if no pool has any."""
    return from_pools(context, lambda pool: pool.partitions if pool.partitions > 1 else None)


def first_per_node(branches: list[str]) -> str:
    return bracket(first_of(branches, on="node"))
