"""What activity is normal for each kind of workload, and the alert thresholds that follow from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from fleetgen.commands.accounts.report.reading import Usage, rows
from fleetgen.commands.accounts.summaries import WORKING

HISTORY = timedelta(days=90)
FEWEST_WORKLOADS = 8
SHORTEST_SECONDS = 1800  # a shorter workload is mostly starting up
# The least that counts as typical. These are judgements, and stand in where the history is thin or all of it is bad.
DEFAULTS = {"training": 0.5, "inference": 0.2, "interactive": 0.1, "other": 0.3}
HIGHEST_FLOOR = 0.4  # no workload that works above this is wasteful, however good its peers are
HIGHEST_OTHER_FLOOR = 0.25  # `other` mixes training pods with servers that were not recognized, which work less

KIND = f"if(kind IN {tuple(DEFAULTS)}, kind, 'other')"
# Whether enough of a workload was measured, for long enough, to judge its activity.
JUDGED = f"measured >= held / 2 AND measured >= {SHORTEST_SECONDS} * coalesce(peak_gpus, 1)"

_KINDS = f"""
WITH workloads AS (
  SELECT min(kind) AS kind, sum(COLUMNS('^(held|measured|busy|idle)$')), max(peak_gpus) AS peak_gpus
  FROM {{workloads}} GROUP BY key
), samples AS (
  SELECT {KIND} AS kind, if(idle < measured / 2, least(1, busy / (measured - idle)), NULL) AS activity
  FROM workloads WHERE {JUDGED}
)
SELECT kind, count(activity) AS workloads, median(activity) AS median, 1.4826 * mad(activity) AS spread
FROM samples GROUP BY kind
"""
_QUIETEST_CLUSTER = """
SELECT min(typical) AS share FROM (
  SELECT median(share) AS typical FROM (
    SELECT cluster, sum(busy) / sum(measured) AS share FROM {teams} WHERE measured > 0 GROUP BY cluster, day
  ) GROUP BY cluster HAVING count(*) >= 7
)
"""


@dataclass(frozen=True)
class Baseline:
    kind: str
    workloads: int  # that it was learnt from
    median: float | None
    typical: float
    floor: float  # a workload whose mean activity is below this is wasteful
    source: Literal["learnt", "thin history", "low history"]


def learn_baselines(history: Usage) -> list[Baseline]:
    """The baselines of the kinds that the history has. Each workload counts once, however large or long it was."""
    found = {row["kind"]: row for row in rows(history.database, _KINDS.format(workloads=history.workloads))}
    baselines = []
    for kind, default in DEFAULTS.items():
        if not (row := found.get(kind)):
            continue
        count, median = row["workloads"], row["median"]
        if count < FEWEST_WORKLOADS or median < default:
            source: Literal["thin history", "low history"] = (
                "thin history" if count < FEWEST_WORKLOADS else "low history"
            )
            baselines.append(Baseline(kind, count, median, default, default / 2, source))
        else:
            highest = HIGHEST_OTHER_FLOOR if kind == "other" else HIGHEST_FLOOR
            floor = min(max(median - 3 * row["spread"], median / 2), median * 3 / 4, highest)
            baselines.append(Baseline(kind, count, median, median, floor, "learnt"))
    return baselines


def propose_thresholds(history: Usage, baselines: Sequence[Baseline]) -> dict[str, dict[str, float]]:
    """Thresholds by alert and name. They must suit every kind, and only a learnt baseline may raise one."""
    proposed = {}
    if baselines:
        lowest = min(min(b.floor / 4, 0.1 if b.source == "learnt" else WORKING) for b in baselines)
        activity = {"activity": round(max(lowest, 0.01), 3)}
        proposed = {"GPUAllocatedButIdle": activity, "GPUNodeStranded": activity}
    (quietest,) = rows(history.database, _QUIETEST_CLUSTER.format(teams=history.teams))
    if quietest["share"] is not None:
        proposed["GPUUtilizationCollapse"] = {"baseline": round(min(max(quietest["share"] / 2, 0.01), 0.5), 2)}
    return proposed


def spec_lines(thresholds: Mapping[str, Mapping[str, float]]) -> str:
    lines = (
        f"  {alert}: {{thresholds: {{{', '.join(f'{name}: {value}' for name, value in values.items())}}}}}\n"
        for alert, values in thresholds.items()
    )
    return "alerts:\n" + "".join(lines) if thresholds else ""
