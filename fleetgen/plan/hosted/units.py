"""Cuts a rule group that is too large for a hosted ruler into units: rules that stay in one group."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.model import Record
from fleetgen.plan.model import Rule, RuleGroup
from fleetgen.plan.ordering import inputs_first

_Edges = Mapping[Rule, Sequence[Rule]]


@dataclass(frozen=True, eq=False)
class Unit:
    """Rules of one planned group, in their order, that are evaluated together."""

    name: str
    group: RuleGroup
    rules: tuple[Rule, ...]


def adds_up(rule: Rule) -> str:
    """The name of the records that must add up with the rule at every evaluation, if there are any."""
    return rule.declared.together if isinstance(rule.declared, Record) else ""


def units(group: RuleGroup, size: int) -> Iterator[Unit]:
    """The group in units of at most `size` rules. Only records that must add up can make a unit larger."""
    name = names.group_of(group.name)
    if len(group.rules) <= size:
        yield Unit(name, group, group.rules)
        return
    records = {rule.name: rule for rule in group.rules if isinstance(rule.declared, Record)}
    inputs = {rule: [records[metric] for metric in rule.query.metrics if metric in records] for rule in group.rules}
    readers: dict[Rule, list[Rule]] = {rule: [] for rule in group.rules}
    for rule, read in inputs.items():
        for other in read:
            readers[other].append(rule)

    place = {rule: index for index, rule in enumerate(group.rules)}
    sums = _sums(group.rules, inputs, readers)
    _add_sources(sums.values(), group.rules, inputs, readers, size)
    for label, members in sums.items():
        yield Unit(f"{name}-{label}", group, tuple(sorted(members, key=place.__getitem__)))

    # What a sum reads goes rule by rule. As one unit, such rules could come both before and after a sum.
    taken = set[Rule]().union(*sums.values())
    before = _reached(taken, inputs)
    yield from (Unit(name, group, (rule,)) for rule in group.rules if rule in before - taken)
    rest = [rule for rule in group.rules if rule not in before]
    for linked in _linked(rest, inputs, readers):
        # Starting from the last readers keeps each alert next to its condition.
        last = [rule for rule in linked if not readers[rule]]
        chain = inputs_first([*last, *linked], lambda rule: (other for other in inputs[rule] if other not in before))
        yield from (Unit(name, group, tuple(chain[start : start + size])) for start in range(0, len(chain), size))


def _reached(start: Iterable[Rule], edges: _Edges) -> set[Rule]:
    """These rules, and all that the edges lead to from them."""
    return set(inputs_first(start, edges.__getitem__))


def _sums(rules: Sequence[Rule], inputs: _Edges, readers: _Edges) -> dict[str, set[Rule]]:
    """Each set of records that add up, with every rule that lies between two of them. Sets that overlap become one.

    In another group, such a rule would bring back a term of an earlier evaluation.
    """
    found: dict[str, set[Rule]] = {}
    for label in dict.fromkeys(filter(None, map(adds_up, rules))):
        members = {rule for rule in rules if adds_up(rule) == label}
        while True:
            members = _reached(members, inputs) & _reached(members, readers)
            if not (overlapping := [other for other, theirs in found.items() if theirs & members]):
                break
            members = members.union(*map(found.pop, overlapping))
        found[label] = members
    return found


def _add_sources(sums: Iterable[set[Rule]], rules: Sequence[Rule], inputs: _Edges, readers: _Edges, size: int) -> None:
    """Fills each sum with the records that it reads, the nearest first, so that it sees them without a lag."""
    taken = _reached(filter(adds_up, rules), readers)  # what follows from one sum is no source of another
    for members in sums:
        upstream = _reached(members, inputs)
        for rule in reversed(rules):
            between = (upstream & set(readers[rule])) - members - {rule}
            if len(members) < size and rule in upstream and rule not in taken and not between:
                members.add(rule)
                taken.add(rule)


def _linked(rules: Sequence[Rule], inputs: _Edges, readers: _Edges) -> list[list[Rule]]:
    """The rules in lists that do not read each other, each in the rules' order."""
    among = set(rules)
    neighbours = {rule: [other for other in (*inputs[rule], *readers[rule]) if other in among] for rule in rules}
    first_of: dict[Rule, Rule] = {}
    lists: dict[Rule, list[Rule]] = {}
    for rule in rules:
        if rule not in first_of:
            first_of |= dict.fromkeys(_reached([rule], neighbours), rule)
        lists.setdefault(first_of[rule], []).append(rule)
    return list(lists.values())
