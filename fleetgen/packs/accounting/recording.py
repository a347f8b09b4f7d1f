"""Records about the recording itself, which the dashboards need to read the ledger's history rightly."""

from __future__ import annotations

from fleetgen.model import ClusterContext, Pack, Record
from fleetgen.packs.accounting.team_tables import declared_teams
from fleetgen.promql.text import bracket
from fleetgen.spec.sections.retention import RETENTION


def _coverage_for_teams(context: ClusterContext) -> str | None:
    teams = declared_teams(context)
    return teams and f"{bracket(teams)}\n* on () group_left () max(cluster:gpu_coverage:sum)"


PACK = Pack(
    "recording",
    (
        Record(
            "team:gpu_coverage:sum",
            "A copy of `cluster:gpu_coverage:sum` for each team under `teams`, whether or not it holds GPUs. A team's "
            "proxy lets it read only series that have its `team`.",
            _coverage_for_teams,
            lambda context: len(context.fleet.teams),
            rollup="sum",
        ),
        Record(
            "cluster:rule_interval_seconds:max",
            "The spec's interval. It turns the rollup of a count for each evaluation back into a count.",
            lambda context: f"vector({context.fleet.interval})" if RETENTION.of(context.fleet).backend else None,
            lambda context: 1,
            rollup="gauge",
        ),
    ),
)
