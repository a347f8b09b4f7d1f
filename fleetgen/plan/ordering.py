"""Orders rules and rule groups so that each comes after the records that it reads."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import TypeVar

from fleetgen import names
from fleetgen.model import Record
from fleetgen.plan.model import Rule, RuleGroup

T = TypeVar("T", bound=Hashable)


def inputs_first(items: Iterable[T], inputs: Callable[[T], Iterable[T]]) -> list[T]:
    """The items in their order, except that each one's inputs come before it. A cycle is cut where it closes."""
    ordered: list[T] = []
    seen: set[T] = set()
    # No recursion, since a spec may have a chain of thousands of records.
    path: list[tuple[T | None, Iterator[T]]] = [(None, iter(items))]
    while path:
        item, waiting = path[-1]
        if (following := next(filterfalse(seen.__contains__, waiting), None)) is not None:
            seen.add(following)
            path.append((following, iter(inputs(following))))
        else:
            path.pop()
            if item is not None:
                ordered.append(item)
    return ordered


def rules_in_order(rules: Sequence[Rule]) -> list[Rule]:
    """The records, each after those among them that it reads, and then the alerts."""
    records = [rule for rule in rules if isinstance(rule.declared, Record)]
    by_name = {rule.name: rule for rule in records}
    ordered = inputs_first(records, lambda rule: (by_name[name] for name in rule.inputs if name in by_name))
    return [*ordered, *(rule for rule in rules if not isinstance(rule.declared, Record))]


def awaited(rule: Rule) -> Iterable[str]:
    """The metrics that should be evaluated before the rule.

    Which nodes are out of service follows from the ledger, and so from groups whose alerts read it in turn.
    """
    return (name for name in rule.inputs if isinstance(rule.declared, Record) or name != names.OUT_OF_SERVICE)


def in_evaluation_order(groups: Iterable[RuleGroup]) -> tuple[RuleGroup, ...]:
    """The groups by file name, except that each comes after those that it reads, and each with its rules in order.

    Prometheus evaluates groups side by side, so their order matters only to promtool's tests and to the plan itself.
    """
    by_file = {group.file: replace(group, rules=tuple(rules_in_order(group.rules))) for group in groups}
    files = {r.name: file for file, group in by_file.items() for r in group.rules if isinstance(r.declared, Record)}

    def files_read_by(file: str) -> list[str]:
        """A group and its slow part may read each other. The slow part then comes second."""
        read = {files[name] for rule in by_file[file].rules for name in awaited(rule) if name in files}
        return sorted(read - {names.rule_file(names.slow_group(names.group_of(by_file[file].name)))})

    return tuple(by_file[file] for file in inputs_first(sorted(by_file), files_read_by))
