"""How much older than its inputs a rule's result can be, because it reads records from other groups."""

from __future__ import annotations

from collections.abc import Iterable

from fleetgen.model import Record
from fleetgen.plan.model import Rule, RuleGroup
from fleetgen.plan.ordering import awaited


def lags(groups: Iterable[RuleGroup]) -> dict[Rule, int]:
    """For each rule, the most seconds from a scraped sample until the rule has used it, not counting the ruler's delay.

    The groups are in their order of evaluation. A rule waits up to an interval for its group's turn, and the records
    of another group are an interval old at the worst.
    """
    found: dict[Rule, int] = {}
    # For each record, the group that writes it, and how much older than its own timestamp its inputs can be.
    written: dict[str, list[tuple[RuleGroup, int]]] = {}
    for group in groups:
        for rule in group.rules:
            ages = (
                age if other is group else age + other.interval + max(0, other.settle - group.settle)
                for name in awaited(rule)
                for other, age in written.get(name, ())
            )
            age = max(ages, default=0)
            found[rule] = age + group.settle + group.interval
            if isinstance(rule.declared, Record):
                written.setdefault(rule.name, []).append((group, age))
    return found
