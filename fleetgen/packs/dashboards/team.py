"""The dashboard that each team gets a copy of.

Most of its panels are those of the researcher and finance dashboards, and are declared there.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from fleetgen.model import Declaration, Pack
from fleetgen.model.dashboards import CLUSTER, NAMESPACE, POD, Dashboard, Panel
from fleetgen.packs.accounting.gpu_hours import Accounts
from fleetgen.packs.dashboards.common import (
    OVER_QUOTA,
    POD_COLUMNS,
    POD_FILTERS,
    POD_SECTIONS,
    alert_table,
    gpus_held_chart,
    money_note,
)
from fleetgen.spec.fleet import Fleet


def _declarations(fleet: Fleet) -> Iterator[Declaration]:
    accounts = Accounts.of(fleet, "1h")
    yield Dashboard(
        "team",
        "Team",
        "Is this team using what it holds, and what does that cost?",
        note=money_note(fleet),
        variables=(replace(CLUSTER, query="namespace:gpu_team:info{$team}"), NAMESPACE, POD),
        sections=("Quota", "Totals", *POD_SECTIONS),
        time_range="24h",
        annotations=f"ALERTS{{$firing, {POD_FILTERS}}}",
        explains=("namespace", "pod"),
        per_team=True,
    )
    yield Panel(
        "Held against the quota",
        "team",
        "timeseries",
        "short",
        {
            "Held": "sum(team:gpus_allocated:sum{$team})",
            "Waiting for": "sum(team:gpus_pending:sum{$team})",
            "Quota": "max(team:gpus_quota:max{$team})",
        },
        shows="The GPUs that the team holds and waits for in the whole fleet, whatever the filters. "
        "fleetgen reports on a quota, and does not enforce it.",
        good="Held stays under the quota, if the team has one.",
        when_bad="Release stranded GPUs first, or agree on a new `quota_gpus` with the platform team.",
        section="Quota",
        width=18,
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
        width=6,
        height=6,
    )


PACK = Pack(
    "team-dashboard",
    (
        gpus_held_chart("team"),
        alert_table("team", f"$firing, {POD_FILTERS}", POD_COLUMNS),
    ),
    from_spec=_declarations,
)
