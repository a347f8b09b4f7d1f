"""Which namespaces change team between two fleets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from fleetgen import names
from fleetgen.spec import globs
from fleetgen.spec.fleet import Fleet

Claims = Mapping[str, str]  # in one cluster: the team of each name and glob


@dataclass(frozen=True)
class Move:
    patterns: tuple[str, ...]  # a name, a glob, or two globs that a namespace matches both of
    exceptions: tuple[str, ...]  # what falls under those and fares otherwise
    before: str
    after: str


def moves(old: Fleet, new: Fleet) -> dict[Move, list[str]]:
    """Each with the clusters that it happens in. Namespaces' labels are not known here."""
    alike = defaultdict(list)
    for cluster in sorted({c.name for c in old.clusters} & {c.name for c in new.clusters}):
        alike[_claims(old, cluster), _claims(new, cluster)].append(cluster)
    found: dict[Move, list[str]] = defaultdict(list)
    for (before, after), clusters in alike.items():
        for move in _moves(dict(before), dict(after)) if before != after else ():
            found[move] += clusters
    return found


def _claims(fleet: Fleet, cluster: str) -> frozenset[tuple[str, str]]:
    return frozenset((pattern, team.name) for team in fleet.teams for pattern in team.patterns(cluster))


def _moves(old: Claims, new: Claims) -> Iterator[Move]:
    fates = {pattern: (_owner(old, pattern), _owner(new, pattern)) for pattern in sorted({*old, *new})}
    crossings = [
        (first, second)
        for first in sorted(filter(globs.is_glob, old))
        for second in sorted(filter(globs.is_glob, new))
        if (old[first] != new.get(first) or new[second] != old.get(second)) and _cross(first, second)
    ]
    for pattern, fate in fates.items():
        if fate[0] != fate[1]:
            inner = [other for other in fates if fates[other] != fate and _covers(pattern, other)]
            inner += [first for first, second in crossings if second == pattern and fate[0] == names.NO_TEAM]
            inner += [second for first, second in crossings if first == pattern and fate[1] == names.NO_TEAM]
            yield Move((pattern,), tuple(inner), *fate)
    for first, second in crossings:
        if (fate := (old[first], new[second]))[0] != fate[1]:
            inner = [p for p in fates if fates[p] != fate and _covers(first, p) and _covers(second, p)]
            yield Move((first, second), tuple(inner), *fate)


def _owner(claims: Claims, pattern: str) -> str:
    return claims.get(pattern) or next((team for glob, team in claims.items() if _covers(glob, pattern)), names.NO_TEAM)


def _covers(broad: str, narrow: str) -> bool:
    """Only a wildcard matches a wildcard, and only `*` is long enough for `*`."""
    return broad[0] in ("*", "?", narrow[0]) and fnmatchcase(narrow.replace("*", "*" * 64), broad)


def _cross(first: str, second: str) -> bool:
    """Whether they share some namespaces, and each has others."""
    start, other_start = sorted(map(globs.fixed_start, (first, second)))
    if not other_start.startswith(start) or _covers(first, second) or _covers(second, first):
        return False
    return globs.common_match(first, second) is not None
