"""Resolves teams, and refuses a namespace that two of them could own."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator

from fleetgen import names
from fleetgen.load.settings import resolve_sections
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
    "team/no-namespaces", "No GPU is counted for a team without namespaces, unless `team_label` names it.", warning=True
)


def resolve_teams(spec: Value, included: list[Value], sections: Sections) -> tuple[Team, ...]:
    clusters = [name for name, _ in spec["clusters"].items()]
    teams: dict[str, Team] = {}
    for written, value in (entry for file in (spec, *included) for entry in file["teams"].items()):
        name = unicodedata.normalize("NFC", written.strip())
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
        patterns = tuple(_pattern(entry, clusters) for entry in value["namespaces"] if not entry.flawed)
        settings = resolve_sections(value, sections, "team")
        teams[name] = Team(name, patterns, value["quota_gpus"].scalar, settings, value.key_at)
    spec.problems.extend(_overlaps(list(teams.values())))
    return tuple(teams[name] for name in sorted(teams))


def _pattern(value: Value, clusters: list[str]) -> NamespacePattern:
    cluster, _, pattern = value.scalar.rpartition("/")
    if cluster and clusters and cluster not in clusters:
        value.report(UNKNOWN_NAME, f"`{cluster}` is not among the spec's clusters", suggest(cluster, clusters))
    return NamespacePattern(pattern, cluster or None, value.at)


def _overlaps(teams: list[Team]) -> Iterator[Problem]:
    """Finds two teams that list the same namespace, or whose globs can match the same one.

    An exact name may match another team's glob, because the exact name wins.
    """
    # Each pattern with its literal start, its literal end (reversed) and its team.
    patterns = sorted(
        ((globs.fixed_start(p.pattern), globs.fixed_start(p.pattern[::-1]), p, t) for t in teams for p in t.namespaces),
        key=lambda entry: entry[0],
    )
    for index, (start, end, owned, team) in enumerate(patterns):
        is_glob = globs.is_glob(owned.pattern)
        for later in range(index + 1, len(patterns)):
            other_start, other_end, other, other_team = patterns[later]
            if not (other_start.startswith(start) if is_glob else other_start == start):
                break  # they are sorted by their literal starts, so no later pattern can overlap this one
            if other_team is team or not (end.startswith(other_end) or other_end.startswith(end)):
                continue
            in_other_clusters = owned.cluster and other.cluster and owned.cluster != other.cluster
            if in_other_clusters or is_glob != globs.is_glob(other.pattern):
                continue
            if (both := globs.common_match(owned.pattern, other.pattern)) is not None:
                cause = (
                    f"a namespace called `{both or 'x'}` would belong to `{other_team.name}` by `{other.pattern}` "
                    f"and to `{team.name}` by `{owned.pattern}` ({owned.at})"
                )
                yield OVERLAP(other.at, cause, "Narrow one of the two. An exact name may fall under another's glob.")
                break
