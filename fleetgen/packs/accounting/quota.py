"""Each team's `quota_gpus` as a record, and the alert on a team that holds more."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Pack, Record, Runbook, TestContext, Threshold
from fleetgen.packs.accounting.team_tables import quotas
from fleetgen.promql.text import quote


def _quota_cases(test: TestContext) -> Iterator[AlertTest]:
    if test.team and (quota := test.team.quota_gpus) is not None:
        series, limit = f"team:gpus_allocated:sum{{team={quote(test.team.name)}}}", quota * test["of_quota"]
        given: dict[str, tuple[float, float]] = {f"team:gpus_quota:max{{team={quote(test.team.name)}}}": (quota, quota)}
        yield AlertTest(
            "one GPU too many", True, given=given | {series: (limit, limit + 1)}, labels={"team": test.team.name}
        )
        yield AlertTest("exactly the quota", False, given=given | {series: (limit, limit)})


OVER_QUOTA = Alert(
    "GPUTeamOverQuota",
    "A team holds more GPUs than its `quota_gpus`.",
    "info",
    30 * MINUTE,
    """
    sum by (team) (max by (cluster, team, pool) (team:gpus_allocated:sum))
    > max by (team) (team:gpus_quota:max) * $of_quota + 0.001
    """,
    thresholds={"of_quota": Threshold(1, "The multiple of its quota that a team may hold.", maximum=100)},
    labels=("team",),
    summary="{{ $labels.team }} holds more GPUs than its quota.",
    description="{{ $labels.team }} holds {{ $value | humanize }} GPUs.",
    runbook=Runbook(
        means="The team holds more GPUs than its quota. A quota in the spec is an agreement: fleetgen reports on it, "
        "and nothing enforces it.",
        affects="Other teams, whose share of the fleet this team is using.",
        confirm='`namespace:gpus_allocated:sum{team="TEAM"}` shows which namespaces hold the GPUs, '
        "and `namespace:gpus_stranded:sum` shows how many could be given up.\n\n```sh\n"
        "kubectl get pods -n NAMESPACE -o wide\n```",
        act="Release idle GPUs first, or agree on a new `quota_gpus`.",
    ),
    cases=_quota_cases,
    owner="team",
    dashboard="finance",
    scope="fleet",
)

PACK = Pack(
    "quota",
    (
        Record(
            "team:gpus_quota:max",
            "The team's `quota_gpus`. A quota is for the whole fleet, so take the `max` over clusters, not the sum.",
            quotas,
            lambda context: sum(team.quota_gpus is not None for team in context.fleet.teams),
            rollup="gauge",
        ),
        OVER_QUOTA,
    ),
    group="workloads",
)
