"""Which namespaces change team between two fleets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from fleetgen import names
from fleetgen.spec import globs
from fleetgen.spec.fleet import Fleet

Owners = Mapping[str, str]  # in one cluster: the team of each namespace name and glob


@dataclass(frozen=True)
class Move:
    """Namespaces that go from one team to another."""

    patterns: tuple[str, ...]  # a name, a glob, or two globs that a namespace matches both of
    exceptions: tuple[str, ...]  # names and globs within those patterns that do not make this move
    before: str
    after: str


def moves(old: Fleet, new: Fleet) -> dict[Move, list[str]]:
    """Each move, with the clusters that it happens in. Moves by `team_label` are missed, as a spec has no labels."""
    alike = defaultdict(list)
    for cluster in sorted({c.name for c in old.clusters} & {c.name for c in new.clusters}):
        alike[_owners(old, cluster), _owners(new, cluster)].append(cluster)
    found: dict[Move, list[str]] = defaultdict(list)
    for (before, after), clusters in alike.items():
        if before != after:
            for move in _moves(dict(before), dict(after)):
                found[move] += clusters
    return found


def _owners(fleet: Fleet, cluster: str) -> frozenset[tuple[str, str]]:
    return frozenset((pattern, team.name) for team in fleet.teams for pattern in team.patterns(cluster))


def _moves(old: Owners, new: Owners) -> Iterator[Move]:
    teams_of = {pattern: (_owner(old, pattern), _owner(new, pattern)) for pattern in sorted({*old, *new})}
    crossings = [
        (first, second)
        for first in sorted(filter(globs.is_glob, old))
        for second in sorted(filter(globs.is_glob, new))
        if (old[first] != new.get(first) or new[second] != old.get(second)) and _cross(first, second)
    ]
    for pattern, teams in teams_of.items():
        if teams[0] != teams[1]:
            inner = [other for other in teams_of if teams_of[other] != teams and _covers(pattern, other)]
            inner += [first for first, second in crossings if second == pattern and teams[0] == names.NO_TEAM]
            inner += [second for first, second in crossings if first == pattern and teams[1] == names.NO_TEAM]
            yield Move((pattern,), tuple(inner), *teams)
    for first, second in crossings:
        if (teams := (old[first], new[second]))[0] != teams[1]:
            inner = [p for p in teams_of if teams_of[p] != teams and _covers(first, p) and _covers(second, p)]
            yield Move((first, second), tuple(inner), *teams)


def _owner(owners: Owners, pattern: str) -> str:
    covering = (team for glob, team in owners.items() if _covers(glob, pattern))
    return owners.get(pattern) or next(covering, names.NO_TEAM)


def _covers(broad: str, narrow: str) -> bool:
    """Whether `broad` matches every namespace that `narrow` does."""
    # Only a wildcard matches a wildcard, and only `*` matches a run of them that is longer than any name.
    return broad[0] in ("*", "?", narrow[0]) and fnmatchcase(narrow.replace("*", "*" * 64), broad)


def _cross(first: str, second: str) -> bool:
    """Whether two globs match some of the same namespaces, and each also matches others."""
    start, other_start = sorted(map(globs.fixed_start, (first, second)))
    if not other_start.startswith(start) or _covers(first, second) or _covers(second, first):
        return False
    return globs.common_match(first, second) is not None
