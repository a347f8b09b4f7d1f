"""Turns an alert into rules: one for each pool and team that overrides it, and one for the rest."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from urllib.parse import quote as url_quote

from fleetgen import names
from fleetgen.durations import MINUTE, format_duration
from fleetgen.memo import once_for_each
from fleetgen.model import Alert, ClusterContext
from fleetgen.model.queries import CARD, HOLDER
from fleetgen.model.rules import KEEP_FIRING, query_template
from fleetgen.plan.model import AlertSettings, Rule
from fleetgen.plan.queries import parsed
from fleetgen.problems import Check, Problem, suggest
from fleetgen.promql.text import bracket, constants, one_of, substitute, substitute_durations, template_text
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.alerts import LINKS, OVERRIDES, RESERVED_LABEL, Override
from fleetgen.spec.sections.ruler import joins_clusters

UNKNOWN_ALERT = Check("alerts/unknown-alert", "An override of a misspelt alert would change nothing.")
BAD_THRESHOLD = Check("alerts/threshold", "The alert has no threshold of this name, or the value is out of its range.")
WRONG_SCOPE = Check(
    "alerts/scope", "Only an alert about a node or pool can differ by pool, and one about a team by team."
)

EVENT_MEMORY = 15 * MINUTE
DASHBOARD_VARIABLES = {
    "pool": "pool",
    "node": "node",
    "UUID": "uuid",
    "team": "team",
    "namespace": "namespace",
    "pod": "pod",
    "workload": "workload",
    "rack": "rack",
    "model_name": "model",
}


def override_problems(fleet: Fleet, alerts: Mapping[str, Alert]) -> Iterator[Problem]:
    """What is wrong with the spec's overrides of alerts, at every level."""
    scopes = [(OVERRIDES.of(fleet), "fleet"), *((OVERRIDES.of(team), "team") for team in fleet.teams)]
    for cluster in fleet.clusters:
        scopes += [(OVERRIDES.of(cluster), "cluster"), *((OVERRIDES.of(pool), "pool") for pool in cluster.pools)]
    for overrides, scope in scopes:
        for name, override in overrides.items():
            if name not in alerts:
                fix = suggest(name, alerts, "The alert reference in the docs lists them.")
                yield UNKNOWN_ALERT(override.at, f"there is no alert called `{name}`", fix)
                continue
            yield from _threshold_problems(alerts[name], override)
            yield from _label_problems(alerts[name], override)
            if scope in ("cluster", "pool") and alerts[name].scope == "fleet" and joins_clusters(fleet):
                yield WRONG_SCOPE(override.at, f"{name} is one rule in the hub", "Move it to the top level.")
            elif scope in ("pool", "team") and not _can_differ_by(alerts[name], scope):
                yield WRONG_SCOPE(
                    override.at, f"{name} is not about one {scope}", "Move it to the cluster or the fleet."
                )


def _threshold_problems(alert: Alert, override: Override) -> Iterator[Problem]:
    for name, value in override.thresholds.items():
        at = override.thresholds_at[name]
        if (threshold := alert.thresholds.get(name)) is None:
            fix = suggest(name, alert.thresholds) if alert.thresholds else "Remove it: this alert has none."
            yield BAD_THRESHOLD(at, f"{alert.name} has no threshold called `{name}`", fix)
        elif not threshold.minimum <= value <= threshold.maximum:
            yield BAD_THRESHOLD(
                at,
                f"`{name}` cannot be {value:g}",
                f"Give {threshold.minimum:g} to {threshold.maximum:g}. {threshold.doc}",
            )


def _label_problems(alert: Alert, override: Override) -> Iterator[Problem]:
    """Refuses to overwrite a label that tells an alert's instances apart: the rule would fail once two fire."""
    identifying = {*alert.labels, *labels_in(alert.summary, alert.description)}
    identifying -= {"cluster", "pool", *CARD, *HOLDER}  # the loader refuses these for every alert
    for name in sorted(override.labels.keys() & identifying):
        yield RESERVED_LABEL(override.at, f"{alert.name} sets the label `{name}` itself", "Choose another name.")


def labels_in(*templates: str) -> list[str]:
    """The labels that Go templates read as `$labels.NAME`."""
    return re.findall(r"\$labels\.(\w+)", " ".join(templates))


def _can_differ_by(alert: Alert, scope: str) -> bool:
    return scope in alert.labels or (scope == "pool" and "node" in alert.labels and alert.by_pool)


@once_for_each
def _overrides_of_teams(fleet: Fleet) -> list[tuple[str, Mapping[str, Override]]]:
    return [(team.name, overrides) for team in fleet.teams if (overrides := OVERRIDES.of(team))]


def alert_settings(alert: Alert, context: ClusterContext) -> tuple[AlertSettings, ...]:
    """An alert's settings in a cluster: the general ones first, then those of each overriding pool and team."""

    def by_owner(owners: Iterable[tuple[str, Mapping[str, Override]]]) -> dict[str | None, Override | None]:
        return {None: None} | {name: overrides[alert.name] for name, overrides in owners if alert.name in overrides}

    defaults = {name: threshold.default for name, threshold in alert.thresholds.items()}
    base = AlertSettings(None, None, True, alert.for_, alert.severity, defaults, {})
    base = _overridden(base, OVERRIDES.of(context.fleet).get(alert.name), OVERRIDES.of(context.cluster).get(alert.name))
    pools = by_owner((pool.name, OVERRIDES.of(pool)) for pool in context.pools)
    teams = by_owner(_overrides_of_teams(context.fleet) if "team" in alert.labels else ())
    return tuple(
        _overridden(replace(base, pool=pool, team=team), for_pool, for_team)
        for pool, for_pool in pools.items()
        for team, for_team in teams.items()
    )


def _overridden(settings: AlertSettings, *overrides: Override | None) -> AlertSettings:
    for override in filter(None, overrides):
        settings = replace(
            settings,
            enabled=settings.enabled if override.enabled is None else override.enabled,
            for_=settings.for_ if override.for_ is None else override.for_,
            severity=override.severity or settings.severity,
            thresholds={**settings.thresholds, **override.thresholds},
            labels={**settings.labels, **override.labels},
        )
    return settings


def alert_rules(
    alert: Alert,
    context: ClusterContext,
    placeholders: Mapping[str, str | float],
    dashboards: Collection[str],
    problems: list[Problem],
) -> Iterator[Rule]:
    """A rule for each of the alert's settings that is enabled. A query that does not parse goes to `problems`."""
    template, variants = query_template(alert, context) or "", alert_settings(alert, context)
    # A fleet's alert that is about a cluster keeps the `cluster` that its query gives, and not the hub's name.
    cluster = None if alert.scope == "fleet" and "cluster" in alert.labels else context.name
    for settings in variants:
        if not settings.enabled:
            continue
        expr = substituted(template, placeholders, settings)
        expr = _narrowed(expr, alert, "pool", settings.pool, [other.pool for other in variants if other.pool])
        expr = _narrowed(expr, alert, "team", settings.team, [other.team for other in variants if other.team])
        if query := parsed(expr, alert.name, alert.at, problems):
            wanted = {"cluster": cluster, "pool": settings.pool, "team": settings.team, "severity": settings.severity}
            wanted |= {"owner": alert.owner, **settings.labels}
            labels = {name: template_text(value) for name, value in wanted.items() if value}
            yield Rule(alert, expr, query, labels, settings.for_, KEEP_FIRING, _annotations(alert, context, dashboards))


def substituted(template: str, placeholders: Mapping[str, str | float], settings: AlertSettings) -> str:
    """An alert's query with its thresholds, `$lasting` and these placeholders filled in."""
    lasting = format_duration(EVENT_MEMORY + settings.for_)
    if "lasting" in settings.thresholds:  # a number cannot be a range, so `[$lasting]` keeps its usual meaning
        template = substitute_durations(template, "lasting", lasting)
    return substitute(template, **{**placeholders, "lasting": lasting, **settings.thresholds})


def _narrowed(expr: str, alert: Alert, scope: str, only: str | None, overridden: list[str]) -> str:
    """Limits the query to the pool or team `only` or, without one, to all that are not `overridden`."""
    if not overridden:
        return expr
    values = [only] if only else overridden
    if scope in alert.labels:
        key, members = scope, bracket(constants(scope, dict.fromkeys(values, 1)) or "")
    else:
        key, members = "node", f"node:gpu_pool:info{{{one_of('pool', values)}}}"
    return f"{bracket(expr)}\n{'and' if only else 'unless'} on ({key}) {members}"


def _annotations(alert: Alert, context: ClusterContext, dashboards: Collection[str]) -> dict[str, str]:
    links = LINKS.of(context.fleet)
    uid = names.dashboard_uid(context.fleet.name, alert.dashboard if alert.dashboard in dashboards else "overview")
    filters = [f"var-cluster={url_quote(context.name)}"] if alert.scope == "cluster" else []
    filters += [
        f"var-{variable}={{{{ $labels.{label} | urlquery }}}}"
        for label, variable in DASHBOARD_VARIABLES.items()
        if label in alert.labels
    ]
    return {
        "summary": alert.summary,
        "description": alert.description,
        "runbook_url": f"{links.runbooks}/{alert.name}.md",
        "dashboard_url": f"{links.grafana}/d/{uid}?{'&'.join(filters)}",
    }
