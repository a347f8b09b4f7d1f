"""Resolves teams, and refuses a namespace that two of them could own."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator

from fleetgen import names
from fleetgen.load.settings import settings
from fleetgen.load.validate import UNKNOWN_NAME
from fleetgen.problems import Check, Problem, suggest
from fleetgen.spec import globs
from fleetgen.spec.fleet import NamespacePattern, Team
from fleetgen.spec.keys import Sections
from fleetgen.spec.value import Value

TWICE = Check("team/duplicate", "A team is declared in one place, so that one file says what it owns.")
OVERLAP = Check("team/overlap", "A namespace's GPUs are billed to exactly one team.")
RESERVED = Check("team/reserved-name", f"`{names.NO_TEAM}` stands for the namespaces that no team owns.")
BACKTICK = Check(
    "team/backtick", "The shared dashboards' team filter quotes with backticks, and cannot escape one.", warning=True
)
EMPTY = Check(
    "team/no-namespaces", "A team without namespaces holds nothing, unless `team_label` names it.", warning=True
)


def resolve_teams(spec: Value, included: list[Value], sections: Sections) -> tuple[Team, ...]:
    clusters = [name for name, _ in spec["clusters"].items()]
    teams: dict[str, Team] = {}
    for typed, value in (entry for file in (spec, *included) for entry in file["teams"].items()):
        name = unicodedata.normalize("NFC", typed.strip())
        if name in teams:
            value.report(TWICE, f"the team `{name}` is also declared at {teams[name].at}", "Merge the two.", key=True)
            continue
        if name in (names.NO_TEAM, ""):
            value.report(RESERVED, f"a team cannot be called `{name}`", "Rename it.", key=True)
        if "`" in name:
            cause = "the shared dashboards cannot be filtered to a team whose name has a backtick"
            value.report(BACKTICK, cause, "Use the team's own dashboard, or an apostrophe in its name.", key=True)
        if not value["namespaces"] and not spec["team_label"]:
            value.report(EMPTY, f"the team `{name}` owns no namespace", "Give it `namespaces`, or set `team_label`.")
        claims = tuple(_claim(entry, clusters) for entry in value["namespaces"] if not entry.flawed)
        teams[name] = Team(name, claims, value["quota_gpus"].scalar, settings(value, sections, "team"), value.key_at)
    spec.problems.extend(_overlaps(list(teams.values())))
    return tuple(teams[name] for name in sorted(teams))


def _claim(value: Value, clusters: list[str]) -> NamespacePattern:
    cluster, _, pattern = value.scalar.rpartition("/")
    if cluster and clusters and cluster not in clusters:
        value.report(UNKNOWN_NAME, f"`{cluster}` is not among the spec's clusters", suggest(cluster, clusters))
    return NamespacePattern(pattern, cluster or None, value.at)


def _overlaps(teams: list[Team]) -> Iterator[Problem]:
    """A name may fall under another team's glob, since a name wins. Two names or two globs may not meet."""
    claims = sorted(
        ((globs.fixed_start(c.pattern), globs.fixed_start(c.pattern[::-1]), c, t) for t in teams for c in t.namespaces),
        key=lambda entry: entry[0],
    )
    for index, (start, end, claim, team) in enumerate(claims):
        is_glob = globs.is_glob(claim.pattern)
        for later in range(index + 1, len(claims)):
            other_start, other_end, other, rival = claims[later]
            if not (other_start.startswith(start) if is_glob else other_start == start):
                break  # sorted by their fixed starts, so no later pattern can meet this one
            if rival is team or not (end.startswith(other_end) or other_end.startswith(end)):
                continue
            apart = claim.cluster and other.cluster and claim.cluster != other.cluster
            if apart or is_glob != globs.is_glob(other.pattern):
                continue
            if (both := globs.common_match(claim.pattern, other.pattern)) is not None:
                cause = (
                    f"a namespace called `{both or 'x'}` would belong to `{rival.name}` by `{other.pattern}` "
                    f"and to `{team.name}` by `{claim.pattern}` ({claim.at})"
                )
                yield OVERLAP(other.at, cause, "Narrow one of the two. An exact name may fall under another's glob.")
                break
