"""Cuts a rule group that is too large for the Prometheus operator into groups that it takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

from fleetgen import names
from fleetgen.model import sizes
from fleetgen.plan.hosted.units import adds_up
from fleetgen.plan.model import Rule, RuleGroup, RuleSet
from fleetgen.problems import Check, Problem

T = TypeVar("T", bound=RuleSet)

RULE_TOO_LARGE = Check("size/rule", "The Prometheus operator skips a PrometheusRule of more than 512 KiB.")

_GROUP_KEYS = 256  # bytes for a group's name, interval and limit
_RULE_KEYS = 96  # bytes for the keys of a rule, and its durations


def within_operator_limit(rule_set: T, problems: list[Problem]) -> T:
    """The rules in groups that each fit a PrometheusRule. A group's first part keeps its name and its file."""
    groups = []
    for group in rule_set.groups:
        for number, rules in enumerate(_parts(group), 1):
            groups.append(_numbered(replace(group, rules=rules), number))
            problems += _too_large(rule_set, rules)
    return replace(rule_set, groups=tuple(groups))


def _texts(rule: Rule) -> list[str]:
    return [
        rule.name,
        rule.expr,
        *(f"{key}: {text}" for key, text in (*rule.labels.items(), *rule.annotations.items())),
    ]


@lru_cache(maxsize=4096)  # clusters share most of their rules
def _written(text: str) -> int:
    """A text's size in the operator's file, which folds a long line every 80 columns and escapes some characters."""
    if not text.replace("\n", "").isprintable() or " \n" in text or (not text.isascii() and max(text) > "\uffff"):
        return 2 * sizes.text_bytes(ascii(text))
    more = text.count("\n") * 2 if "\n" in text else len(text) // 8 + text.count("'")
    return sizes.text_bytes(text) + more + 12


def _at_most(rules: Iterable[Rule]) -> int:
    return sum(_RULE_KEYS + sum(map(_written, _texts(rule))) for rule in rules)


def _runs(rules: tuple[Rule, ...]) -> list[tuple[Rule, ...]]:
    """Each rule on its own, except that the records that must add up are one run, with all that lies between them."""
    summed = [index for index, rule in enumerate(rules) if adds_up(rule)]
    first, after = (summed[0], summed[-1] + 1) if summed else (0, 1)
    return [*((rule,) for rule in rules[:first]), rules[first:after], *((rule,) for rule in rules[after:])]


def _parts(group: RuleGroup) -> Iterator[tuple[Rule, ...]]:
    """The group's rules in their order, so that no part reads a later one."""
    part: list[Rule] = []
    used = _GROUP_KEYS
    for run in _runs(group.rules):
        size = _at_most(run)
        if part and used + size > sizes.RULE_FILE:
            yield tuple(part)
            part, used = [], _GROUP_KEYS
        part += run
        used += size
    yield tuple(part)


def _numbered(group: RuleGroup, number: int) -> RuleGroup:
    if number == 1:
        return group
    stem, suffix = names.group_name(names.group_of(group.name)), f"-part{number}"
    file = f"{group.file.removesuffix('.yaml')}{suffix}.yaml"
    return replace(group, name=stem + suffix + group.name.removeprefix(stem), file=file)


def _too_large(rule_set: RuleSet, rules: tuple[Rule, ...]) -> Iterator[Problem]:
    """Refuses a part only if the operator surely would."""
    least = {rule: sum(map(sizes.text_bytes, _texts(rule))) for rule in rules}
    if (size := sum(least.values())) > sizes.RULE_FILE:
        largest = max(rules, key=least.__getitem__)
        others = " and the records that add up with it take" if len(rules) > 1 else " takes"
        cause = (
            f"{largest.name}{others} {sizes.in_kib(size)}, and the Prometheus operator skips a rule file of more than "
            f"{sizes.in_kib(sizes.RULE_FILE)}"
        )
        fix = "Shorten it, or move parts of its query into records of their own."
        if not largest.declared.custom:
            fix = "Shorten the spec's lists that its query repeats, such as pools, nodes and overrides of alerts."
        yield RULE_TOO_LARGE(largest.declared.at or rule_set.context.cluster.at, cause, fix)
