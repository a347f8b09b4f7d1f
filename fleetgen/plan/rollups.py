"""Derives the long-term tiers' records from those that ask to be kept."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fleetgen import names
from fleetgen.durations import HOUR, MINUTE, spell
from fleetgen.kit import Record
from fleetgen.plan.model import Group
from fleetgen.plan.rules import Drafter
from fleetgen.spec.sections.retention import RETENTION

STEP = 5 * MINUTE  # hourly groups would lose a whole hour to one restart, so the 1h window slides too


def rollup_groups(drafter: Drafter, groups: Iterable[Group]) -> Iterator[Group]:
    fleet = drafter.site.fleet
    if not RETENTION.of(fleet).backend:
        return
    kept = [r.declared for group in groups for r in group.rules if isinstance(r.declared, Record) and r.declared.rollup]
    trends = [record for record in kept if not record.name.startswith("namespace:")]
    for order, window, records in ((80, STEP, kept), (90, HOUR, trends)):
        rules = (
            rule for r in records for rollup in _rollups(r, window, fleet.interval) for rule in drafter.record(rollup)
        )
        name = f"rollups-{spell(window)}"
        yield Group(names.group_name(name), f"{order}-{name}.yaml", STEP, tuple(rules))


def _rollups(record: Record, window: int, interval: int) -> Iterator[Record]:
    """`avg_over_time` would read 8 GPUs held for six minutes as 8 for the hour; this reads 0.8."""
    stem, span = record.name.rpartition(":")[0], spell(window)
    mean = f"sum_over_time({record.name}[{span}]) * {interval} / {window}"
    peak = f"max_over_time({record.name}[{span}])"
    yield replace(record, name=f"{stem}:avg{span}", doc=f"Its mean over {span}.", expr=mean, rollup=False)
    yield replace(record, name=f"{stem}:max{span}", doc=f"Its peak over {span}.", expr=peak, rollup=False)
