"""Who gets which alert, and which alerts inhibit others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fleetgen.dataclass import dataclass
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.pages import TEAM_NOTICE
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.promql.text import escape_regex
from fleetgen.promql.tree import Matcher
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.receivers import NOTIFY, Reference

NOBODY = "null"  # the receiver that delivers nowhere
GROUP_BY = ("cluster", "alertname", "namespace")  # alerts that agree on these labels come as one notification


@dataclass(frozen=True)
class Route:
    matchers: tuple[Matcher, ...]
    receiver: str | None  # None: its parent's
    group_by: tuple[str, ...]
    routes: tuple[Route, ...] = ()


@dataclass(frozen=True)
class Inhibition:
    source: tuple[Matcher, ...]
    target: tuple[Matcher, ...]
    equal: tuple[str, ...]


def routes(plan: Plan) -> Iterator[Route]:
    """Alertmanager's routes, the teams' first. An alert for which a team has no receiver goes to the platform.

    The exception is a team's notice of a hardware fault, for which the platform has an alert already.
    """
    fleet = plan.fleet
    for team in fleet.teams:
        for severity, receiver in _by_receiver(NOTIFY.of(team)):
            matchers = (Matcher("owner", "=", "team"), Matcher("team", "=", team.name), severity)
            yield Route(matchers, receiver, GROUP_BY)
    if NOTIFY.of(fleet) and any(alert.name == TEAM_NOTICE and not alert.custom for alert in plan.alerts):
        yield Route((Matcher("alertname", "=", TEAM_NOTICE), Matcher("owner", "=", "team")), NOBODY, GROUP_BY)
    # A node's card alerts come as one notification. The rest group by name, so 200 dead exporters are one too.
    cards = Route((Matcher("UUID", "!=", ""), Matcher("owner", "=", "platform")), None, ("cluster", "node"))
    for severity, receiver in _by_receiver(NOTIFY.of(fleet)):
        yield Route((severity,), receiver, GROUP_BY, (cards,))


def _by_receiver(notify: Mapping[str, Reference]) -> Iterator[tuple[Matcher, str]]:
    for receiver in dict.fromkeys(reference.receiver for reference in notify.values()):
        severities = [severity for severity, reference in notify.items() if reference.receiver == receiver]
        yield _any("severity", tuple(severities)), receiver


def cluster_matcher(fleet: Fleet, cluster: str) -> Matcher:
    """Matches the clusters that this cluster's alerts may be about. The hub also alerts on the others."""
    if (hub := HUB.of(fleet)) and hub.cluster == cluster:
        return Matcher("cluster", "=~", "|".join(escape_regex(other.name) for other in fleet.clusters))
    return Matcher("cluster", "=", cluster)


def inhibitions(cluster: ClusterPlan) -> Iterator[Inhibition]:
    for rule in cluster.declared(Inhibit):
        # To Alertmanager, two alerts that both lack a label agree on it.
        present = tuple(Matcher(label, "!=", "") for label in rule.equal)
        others = Matcher("alertname", "!~", "|".join((*rule.sources, *rule.spares)))
        target = _any("alertname", rule.targets) if rule.targets else others
        yield Inhibition((_any("alertname", rule.sources),), (target, *present), ("cluster", *rule.equal))


def _any(label: str, words: tuple[str, ...]) -> Matcher:
    return Matcher(label, "=~" if len(words) > 1 else "=", "|".join(words))
