"""The parts of the queries that have too many teams for one rule file."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.model import ClusterContext, Pack
from fleetgen.packs.accounting.team_tables import GLOBBED, owners_in_parts, part_records
from fleetgen.problems import Check, Problem

LATE_GLOBS = Check(
    "size/late-globs", "Globs that do not fit the ledger's rule file are matched in other rule groups.", warning=True
)


def _problems(context: ClusterContext) -> Iterator[Problem]:
    if owners_in_parts(context) and GLOBBED.branches(context):
        cause = (
            f"the teams' namespaces do not fit one rule file in {context.name}, so a namespace that only a glob "
            f"matches is `{names.NO_TEAM}` for up to two intervals when it gets its first GPU pod in a day"
        )
        yield LATE_GLOBS(context.cluster.at, cause, "To avoid that, use exact names or `team_label` in place of globs.")


PACK = Pack("team-parts", (), from_spec=part_records, problems=_problems)
