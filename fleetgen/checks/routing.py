"""Refuses routing that would lose a page or a ticket, and warns of lost notes and of links that cannot work."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from fleetgen.model.pages import TEAM_NOTICE
from fleetgen.plan.model import Plan, alerts_in
from fleetgen.problems import Check, Problem, suggest
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.alerts import LINKS
from fleetgen.spec.sections.receivers import NOTIFY, RECEIVERS, WATCHDOG

UNKNOWN = Check("routing/unknown-receiver", "Alertmanager refuses a route to a receiver that it does not have.")
UNROUTED = Check(
    "routing/unrouted", "Once there are receivers, a page or ticket that reaches none of them is a mistake."
)
UNUSED = Check("routing/unused-receiver", "No alert goes to this receiver, so it is left out.", warning=True)
DROPPED = Check(
    "routing/dropped-alerts", "An `info` alert for which `notify` has no receiver is not sent.", warning=True
)
RELATIVE = Check("routing/relative-links", "A relative link leads nowhere from Slack, PagerDuty or mail.", warning=True)

_MOST_NAMED = 5


def problems(plan: Plan) -> Iterator[Problem]:
    fleet = plan.fleet
    receivers = RECEIVERS.of(fleet)
    references = [*NOTIFY.of(fleet).values(), *(r for team in fleet.teams for r in NOTIFY.of(team).values())]
    references += filter(None, [WATCHDOG.of(fleet)])
    for reference in references:
        if reference.receiver not in receivers:
            fix = suggest(reference.receiver, receivers, "Declare it under `receivers`.")
            yield UNKNOWN(reference.at, f"there is no receiver called `{reference.receiver}`", fix)
    used = {reference.receiver for reference in references}
    for name, receiver in receivers.items():
        if name not in used:
            yield UNUSED(receiver.at, f"nothing is sent to `{name}`", "Name it under `notify`, or remove it.")
    if receivers and (lost := [severity for severity in ("critical", "warning") if severity not in NOTIFY.of(fleet)]):
        at = next((reference.at for reference in NOTIFY.of(fleet).values()), next(iter(receivers.values())).at)
        fix = f"Add `notify: {next(iter(receivers))}` at the top level, or give it a receiver for each severity."
        yield UNROUTED(at, f"the platform's {' and '.join(lost)} alerts would reach nobody", fix)
    elif receivers:
        yield from _dropped(plan)
        yield from _relative_links(plan.fleet)


def _dropped(plan: Plan) -> Iterator[Problem]:
    """Warns of the `info` alerts, after all overrides, that have no receiver. The fleet has one for the others."""
    fleet, notify = plan.fleet, NOTIFY.of(plan.fleet)
    if "info" in notify:
        return
    unheard = {team.name for team in fleet.teams if "info" not in NOTIFY.of(team)}
    alerts: set[str] = set()
    whose: set[str] = set()
    for rule_set in plan.rule_sets.values():
        for alert in alerts_in(rule_set.groups):
            variants = rule_set.alert_settings[alert.name]
            overriding = {settings.team for settings in variants}
            for settings in (each for each in variants if each.enabled and each.severity == "info"):
                if settings.labels.get("owner", alert.owner) != "team" or "team" not in alert.labels:
                    lost = {"the platform"}
                elif settings.team:
                    lost = {f"`{name}`" for name in unheard & {settings.team}}
                else:
                    lost = {f"`{name}`" for name in unheard - overriding}
                    if fleet.team_label or not fleet.teams:
                        lost.add("namespaces outside `teams`")
                if lost and alert.name != TEAM_NOTICE:  # the fleet's receiver would not get that one either
                    alerts.add(alert.name)
                    whose |= lost
    if alerts:
        cause = f"these `info` alerts would reach nobody for {_some(whose)}: {', '.join(sorted(alerts))}"
        fix = "Add a receiver for `info` to `notify`, here or in each team. Or raise the alerts' `severity`, or switch "
        yield DROPPED(notify["warning"].at, cause, f"{fix}them off.")


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(sorted(names)[:_MOST_NAMED]) + more


def _relative_links(fleet: Fleet) -> Iterator[Problem]:
    links = LINKS.of(fleet)
    bases = {"runbooks": ("runbooks", links.runbooks), "grafana": ("dashboards", links.grafana)}
    if lacking := {key: to for key, (to, base) in bases.items() if "://" not in base}:
        cause = f"the notifications' links to {' and '.join(lacking.values())} would be relative, and lead nowhere"
        fix = f"Give {' and '.join(f'`links.{key}`' for key in lacking)} a URL."
        yield RELATIVE(next(iter(RECEIVERS.of(fleet).values())).at, cause, fix)
