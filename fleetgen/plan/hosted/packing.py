"""Packs units of rules into few groups, with few reads from one group to another.

A ruler evaluates its groups side by side, and writes each rule's result as it goes. So a group that starts while
another is at work would read some of its records from this evaluation, and some from the one before. A group whose
records must add up therefore runs further behind the clock than the groups that it reads: each evaluation that it can
see is then complete, and all its rules see the same one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleetgen import names
from fleetgen.model import Record
from fleetgen.plan.hosted.units import Unit, adds_up, units
from fleetgen.plan.model import Rule, RuleGroup
from fleetgen.plan.ordering import awaited, inputs_first, rules_in_order

# The seconds that a group is given to evaluate and store its rules. Three such steps, the ruler's delay and an
# interval must leave the fleet's totals inside the five minutes that a query looks back.
SETTLE = 30


@dataclass(eq=False)
class _Bin:
    interval: int
    settle: int
    units: list[Unit] = field(default_factory=list)
    reads: list[_Bin] = field(default_factory=list)

    @property
    def rules(self) -> list[Rule]:
        return [rule for unit in self.units for rule in unit.rules]


def packed(
    groups: Sequence[RuleGroup], size: int, interval: int, cluster: str | None, settles: Mapping[str, int] | None = None
) -> tuple[RuleGroup, ...]:
    """The rules in groups of at most `size`, each after those that it reads. Only a sum can make a group larger.

    `interval` is the fleet's, and `settles` has the `settle` of the records that are read from other rule sets.
    """
    pieces = [unit for group in groups for unit in units(group, size)]
    writer = {rule.name: unit for unit in pieces for rule in unit.rules if isinstance(rule.declared, Record)}

    def read_by(unit: Unit) -> list[Unit]:
        return [writer[name] for rule in unit.rules for name in awaited(rule) if name in writer]

    bins: list[_Bin] = []
    bin_of: dict[Unit, _Bin] = {}
    for unit in inputs_first(pieces, read_by):
        read = Counter(bin_of[other] for other in read_by(unit) if other in bin_of)
        settle = 0
        # A rollup would otherwise miss the end of its window.
        if any(map(adds_up, unit.rules)) or unit.group.interval > interval:
            outside = ((settles or {}).get(name, 0) for rule in unit.rules for name in rule.query.metrics)
            settle = SETTLE + max([0, *outside, *(other.settle for other in read)])
        # Groups that read each other would add a lag in both directions.
        earlier = set(inputs_first((before for other in read for before in other.reads), lambda each: each.reads))
        fitting = [
            other
            for other in bins
            if (other.interval, other.settle) == (unit.group.interval, settle)
            and sum(len(held.rules) for held in other.units) + len(unit.rules) <= size
            and other not in earlier
        ]
        if fitting:
            chosen = max(fitting, key=lambda other: (read[other], other.units[-1].group is unit.group))
        else:
            bins.append(chosen := _Bin(unit.group.interval, settle))
        chosen.units.append(unit)
        chosen.reads += [other for other in read if other is not chosen and other not in chosen.reads]
        bin_of[unit] = chosen

    labels = dict(zip(bins, _labels(bins), strict=True))
    return tuple(_group(each, labels[each], cluster) for each in inputs_first(bins, lambda each: each.reads))


def _labels(bins: Sequence[_Bin]) -> list[str]:
    """A name for each bin: that of its first unit, with a number if an earlier bin has it too."""
    seen: Counter[str] = Counter()
    labels = []
    for name in (each.units[0].name for each in bins):
        seen[name] += 1
        labels.append(f"{name}-{seen[name]}" if seen[name] > 1 else name)
    return labels


def _group(packed_bin: _Bin, label: str, cluster: str | None) -> RuleGroup:
    number = packed_bin.units[0].group.file.partition("-")[0]
    return RuleGroup(
        names.group_name(f"{cluster}.{label}" if cluster else f"{label}.fleet"),
        f"{number}-{label}.yaml",
        packed_bin.interval,
        tuple(rules_in_order(packed_bin.rules)),
        max(unit.group.limit for unit in packed_bin.units),
        packed_bin.settle,
    )
