"""Leads from a team's name in a table to that team's dashboard, whose uid Grafana cannot work out from every name."""

from __future__ import annotations

from collections.abc import Mapping

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.spec.fleet import Fleet

LABEL = "team_dashboard"  # a hidden copy of `team`, which Grafana shows to links as the uid
_MOST_LISTED = 500  # more would bring a dashboard near the size limit of its ConfigMap


@dataclass(frozen=True)
class TeamUids:
    """The uid for each team's name. The first match counts."""

    by_name: Mapping[str, str]
    by_pattern: Mapping[str, str]  # JavaScript's regular expressions, with their replacements


def team_uid(fleet: Fleet, slug: str) -> str:
    return names.dashboard_uid(fleet.name, f"teams/{slug}")


def team_uids(fleet: Fleet) -> TeamUids:
    """A team without a dashboard gets finance. Adding a team whose name fits the pattern changes nothing."""
    prefix, finance = f"{fleet.name}-teams-", names.dashboard_uid(fleet.name, "finance")
    uids = {names.NO_TEAM: finance} | {team.name: team_uid(fleet, names.slug(team.name)) for team in fleet.teams}
    patterns = {}
    if not fleet.team_label and team_uid(fleet, "a") == f"{prefix}a":  # a label can name teams that the spec lacks
        patterns[f"^(?=.{{1,{names.UID_LENGTH - len(prefix)}}}$)([a-z0-9]+(?:-[a-z0-9]+)*)$"] = f"{prefix}$1"
        uids = {name: uid for name, uid in uids.items() if uid != prefix + name}
    return TeamUids(dict(list(uids.items())[:_MOST_LISTED]), patterns | {"^.*$": finance})
