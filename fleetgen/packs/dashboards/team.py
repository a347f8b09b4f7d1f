"""The dashboard that each team gets a copy of.

Most of its panels are those of the researcher and finance dashboards, and are declared there.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fleetgen.model import Declaration, Pack
from fleetgen.model.dashboards import CLUSTER, MONEY, NAMESPACE, POD, Dashboard, Panel, Series
from fleetgen.packs.accounting.gpu_hours import Accounts
from fleetgen.packs.dashboards.common import OVER_QUOTA, POD_FILTERS, POD_SECTIONS, coverage_stat, money_note
from fleetgen.packs.dashboards.jobs import job_alerts, jobs_table
from fleetgen.packs.dashboards.periods import BEFORE_MEANS, CHANGE_MEANS, against_before
from fleetgen.spec.fleet import Fleet

_TEAM = "$cluster, $team"
_HELD, _QUOTA = "sum(team:gpus_allocated:sum{$team})", "max(team:gpus_quota:max{$team})"


def _totals(accounts: Accounts) -> Iterator[Panel]:
    stat = partial(Panel, dashboard="team", kind="stat", tier=accounts.tier, height=3)
    yield stat(
        "Cost",
        unit=MONEY,
        queries=against_before(accounts, accounts.hours("team:gpu_cost_per_hour:sum", _TEAM), of_team=True),
        shows=f"What the GPUs that the team held cost, in the chosen range. {BEFORE_MEANS} {CHANGE_MEANS}",
        good="Within the team's plan.",
        when_bad="Stop idle jobs first. The row Who and where has each pool's cost, and the hours without a price.",
        no_data="No cost was recorded",
        width=10,
    )
    yield stat(
        "Waste",
        unit="locale",
        queries={
            "Idle cost": Series(accounts.hours("team:gpu_idle_cost_per_hour:sum", _TEAM), MONEY),
            "Idle GPU-hours": accounts.hours("team:gpus_idle:sum", _TEAM),
            "Of all held": Series(
                f"{accounts.hours('team:gpus_idle:sum', _TEAM)}\n"
                f"/ ({accounts.hours('team:gpus_allocated:sum', _TEAM)} > 0)",
                "percentunit",
            ),
        },
        shows="What the team held in the chosen range, in pods that had done next to nothing for 30 minutes.",
        good="Next to nothing.",
        when_bad="Stop the jobs that the table below calls idle.",
        no_data="No use was recorded",
        width=8,
    )
    yield coverage_stat(accounts, "team", width=6)


def _declarations(fleet: Fleet) -> Iterator[Declaration]:
    accounts = Accounts.of(fleet, "1h")
    yield Dashboard(
        "team",
        "Team",
        "Is this team using what it holds, and what does that cost?",
        note=money_note(fleet),
        variables=(replace(CLUSTER, query="namespace:gpu_team:info{$team}"), NAMESPACE, POD),
        sections=("Quota", "Totals", "Who and where", "Trend", *POD_SECTIONS),
        open_sections=(),
        time_range="24h",
        annotations=f"ALERTS{{$firing, {POD_FILTERS}}}",
        explains=("namespace", "pod"),
        per_team=True,
    )
    yield from _totals(accounts)
    yield Panel(
        "GPUs now",
        "team",
        "stat",
        "short",
        {
            "Held": _HELD,
            "Quota": _QUOTA,
            "Quota used": Series(f"{_HELD} / ({_QUOTA} > 0)", "percentunit", limits=OVER_QUOTA),
        },
        shows="The GPUs that the team holds in the whole fleet and, if it has a quota, that quota.",
        good="At most 100% is used.",
        when_bad="Stop idle jobs first, or agree on a new `quota_gpus` with the platform team.",
        no_data="No quota or use was recorded",
        width=6,
        height=5,
    )
    yield job_alerts("team", width=18, height=5)
    yield jobs_table("team", height=7)
    yield Panel(
        "Held against the quota",
        "team",
        "timeseries",
        "short",
        {
            "Held": _HELD,
            "Waiting for": "sum(team:gpus_pending:sum{$team})",
            "Quota": _QUOTA,
        },
        shows="The GPUs that the team holds and waits for in the whole fleet, whatever the filters. "
        "fleetgen reports on a quota, and does not enforce it.",
        good="Held stays under the quota, if the team has one.",
        when_bad="Stop idle jobs first, or agree on a new `quota_gpus` with the platform team.",
        section="Quota",
        width=16,
        height=6,
    )
    yield Panel(
        "Quota used",
        "team",
        "stat",
        "percentunit",
        {"": accounts.quota_used()},
        shows="The GPU-hours that the team held in the chosen range, as a share of those that its quota allows.",
        good="At most 100%.",
        when_bad="Follow the runbook of GPUTeamOverQuota.",
        limits=OVER_QUOTA,
        no_data="No quota, or no data",
        tier=accounts.tier,
        section="Quota",
        width=8,
        height=6,
    )


PACK = Pack("team-dashboard", (), from_spec=_declarations)
