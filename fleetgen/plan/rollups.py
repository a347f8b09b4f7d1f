"""Derives the rollups, the means and peaks that the long-term tiers keep, from the records that have a `rollup`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from fleetgen import names
from fleetgen.durations import HOUR, format_duration
from fleetgen.model import ClusterContext, Record
from fleetgen.model.rollups import ROLLUP_STEP, Window, rollup_name, rollups_in
from fleetgen.plan.model import RuleGroup
from fleetgen.plan.rules import RuleBuilder, rule_group
from fleetgen.spec.sections.retention import RETENTION

_WINDOWS: dict[Window, int] = {"5m": ROLLUP_STEP, "1h": HOUR}


def kept_records(groups: Iterable[RuleGroup]) -> list[Record]:
    """The groups' records that have rollups."""
    declared = (rule.declared for group in groups for rule in group.rules)
    return [record for record in declared if isinstance(record, Record) and record.rollup]


def rollup_groups(builder: RuleBuilder, groups: Iterable[RuleGroup]) -> Iterator[RuleGroup]:
    """A group for each long-term tier, with the means and peaks of the groups' records that it keeps."""
    fleet, kept = builder.context.fleet, kept_records(groups)
    if not RETENTION.of(fleet).backend:
        return
    for window in _WINDOWS:
        rollups = (rollup for r in kept if rollups_in(window, r.name) for rollup in _rollups(r, window, fleet.interval))
        if rules := [rule for rollup in rollups for rule in builder.record(rollup)]:
            yield rule_group(f"rollups-{window}", ROLLUP_STEP, rules)


@lru_cache(maxsize=1024)  # each cluster has the same records
def _rollups(record: Record, window: Window, interval: int) -> tuple[Record, ...]:
    return tuple(_derived(record, window, interval))


def _derived(record: Record, window: Window, interval: int) -> Iterator[Record]:
    """The mean and the peak of a record over one window, and for five minutes also a mean that a restart skipped.

    A subquery has the same number of points in every window, even if an evaluation was late or skipped. The offset
    keeps them off the window's ends, which Prometheus 2 counts twice when a test's clock puts them there.
    """
    seconds = _WINDOWS[window]
    step = max(n for n in range(1, interval + 1) if ROLLUP_STEP % n == 0)
    points = f"[{window}:{format_duration(step)}] offset 1s"

    def mean(points: str) -> str:
        # An absent sum is 0: `avg_over_time` would read 8 GPUs held for six minutes as 8 for the hour, not 0.8.
        if record.rollup == "sum":
            return f"sum_over_time({record.name}{points}) / {seconds // step}"
        return f"avg_over_time({record.name}{points})"

    peak = replace(record, expr=f"max_over_time({record.name}{points})")
    if record.rollup == "sum" and (level := names.level_of(record.name)) in ("namespace", "team"):
        # Peaks in two pools need not coincide, so they cannot be added up later.
        def owners(context: ClusterContext) -> int:
            return min(record.series(context), context.teams if level == "team" else context.namespaces)

        peak = replace(record, expr=f"max_over_time(sum without (pool) ({record.name}){points})", series=owners)
    about, name = f"of `{record.name}` over the last {window}.", rollup_name(record.name, "avg", window)
    # Means add up only over one window, and a group's windows start when it happens to run.
    record = replace(record, together=record.together and names.level_of(record.name))
    yield replace(record, name=name, doc=f"The mean {about}", expr=mean(points), rollup=None)
    yield replace(peak, name=rollup_name(record.name, "max", window), doc=f"The peak {about}", rollup=None, together="")
    if seconds == ROLLUP_STEP:
        # Prometheus never catches up on an evaluation, and a rule cannot write into the past.
        earlier = mean(f"[{window}:{format_duration(step)}] offset {seconds + 1}s")
        yield replace(
            record,
            name=rollup_name(record.name, "missed", window),
            doc=f"What `{name}` would have been {window} ago. It has a sample only if that one was not recorded.",
            expr=f"{earlier}\nunless last_over_time({name}[{window}] offset {seconds // 2}s)",
            series=lambda context: 0,
            rollup=None,
        )
