"""Finds what a hosted ruler would refuse, or would evaluate too late."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE, format_duration
from fleetgen.model import Alert
from fleetgen.plan.hosted.lag import skews
from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem
from fleetgen.spec.section import HasSettings
from fleetgen.spec.sections.alerts import OVERRIDES
from fleetgen.spec.sections.alloy import GRAFANA_CLOUD
from fleetgen.spec.sections.ruler import Ruler, ruler_of
from fleetgen.targets.hosted.rules import groups, planned_groups

GROUP_SIZE = Check(
    "ruler/group-size", "The terms of the ledger's identities add up only if one rule group evaluates them."
)
GROUP_COUNT = Check("ruler/groups", "The ruler would load some of the groups, and refuse the rest.")
TOO_LATE = Check("ruler/delay", "A query looks back five minutes, so older records would leave gaps in every panel.")
SHORT_FOR = Check(
    "ruler/short-for",
    "An alert's inputs from other groups lag each other, and only its `for` keeps that from firing it.",
    warning=True,
)

_LOOKBACK = 5 * MINUTE


def artifacts(plan: Plan) -> Iterator[Problem]:
    ruler, planned = ruler_of(plan.fleet), planned_groups(plan)
    if (largest := max((len(group.rules) for group in planned), default=0)) > ruler.max_rules_per_group:
        yield GROUP_SIZE(
            ruler.at["max_rules_per_group"],
            f"{largest} rules of the ledger must share a group, and the ruler takes {ruler.max_rules_per_group}",
            _ask(ruler, "ruler_max_rules_per_rule_group", largest, "max_rules_per_group"),
        )
    elif (needed := (own := len(list(groups(plan)))) + ruler.other_groups) > ruler.max_groups:
        beside = f" beside the tenant's other {ruler.other_groups}" if ruler.other_groups else ""
        yield GROUP_COUNT(
            ruler.at["max_groups"],
            f"the rules need {own} groups{beside}, and the ruler takes {ruler.max_groups}",
            _ask(ruler, "ruler_max_rule_groups_per_tenant", needed, "max_groups"),
        )
    interval = plan.fleet.interval
    behind = interval + max((group.settle for group in planned if group.interval == interval), default=0)
    if ruler.delay + behind >= _LOOKBACK:
        yield TOO_LATE(
            ruler.at["delay"],
            f"the newest of the fleet's totals can be {format_duration(ruler.delay + behind)} old",
            f"Give a `stack.ruler.delay` below {format_duration(_LOOKBACK - behind)}, or a shorter "
            "`collection.interval`.",
        )
    yield from _short_waits(plan)


def _ask(ruler: Ruler, limit: str, value: int, key: str) -> str:
    who = "Ask Grafana's support to raise" if ruler.store == GRAFANA_CLOUD else "In Mimir's overrides, raise"
    return f"{who} the tenant's `{limit}` to {value}, and then set `stack.ruler.{key}: {value}`."


def _short_waits(plan: Plan) -> Iterator[Problem]:
    """The overrides that shorten an alert's `for` to less than the lag between its inputs."""
    fleet, found = plan.fleet, {}
    pools = (pool for cluster in fleet.clusters for pool in cluster.pools)
    owners: list[HasSettings] = [fleet, *fleet.teams, *fleet.clusters, *pools]
    for rule, skew in skews(plan).items():
        if isinstance(alert := rule.declared, Alert) and rule.for_ < min(skew, alert.for_):
            overrides = (OVERRIDES.of(owner).get(alert.name) for owner in owners)
            at = next((each.at for each in overrides if each and each.for_ == rule.for_), None)
            found[at] = SHORT_FOR(
                at,
                f"in the hosted ruler, the inputs of {alert.name} can disagree for {format_duration(skew)}",
                f"Give it a `for` of {format_duration(skew)} or more.",
            )
    yield from found.values()
