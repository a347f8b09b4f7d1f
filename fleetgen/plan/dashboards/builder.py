"""Gathers the packs' panels into dashboards, and resolves their queries' placeholders and their thresholds."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from fleetgen.durations import format_duration
from fleetgen.model import Alert, ClusterContext, Pack, Record
from fleetgen.model.dashboards import (
    ALL_ROWS,
    COMMON_VARIABLES,
    GOOD,
    HIDDEN,
    SEVERITY_COLOURS,
    TEAM,
    AlertLimit,
    Dashboard,
    Limit,
    Panel,
    Series,
    Text,
    Variable,
    dashboards_of,
)
from fleetgen.model.pack import declared_by
from fleetgen.model.rollups import LONG_TIERS, Window, rollups_in
from fleetgen.model.storage import stores
from fleetgen.plan.alerts import alert_settings
from fleetgen.plan.dashboards import team_links
from fleetgen.plan.dashboards.formats import format_of, marking_only_bad, states_marking_only_bad
from fleetgen.plan.dashboards.model import (
    PanelQuery,
    PlannedDashboard,
    PlannedPanel,
    PlannedSeries,
)
from fleetgen.plan.model import AlertSettings
from fleetgen.plan.queries import parsed
from fleetgen.problems import Check, Position, Problem, suggest
from fleetgen.promql.text import bracket, one_of, substitute
from fleetgen.promql.tree import Query, Select, parse
from fleetgen.spec.fleet import Fleet

UNKNOWN_DASHBOARD = Check(
    "panels/unknown-dashboard", "A panel for a dashboard that does not exist would never be seen."
)
UNKNOWN_LIMIT = Check("panels/unknown-limit", "A panel takes its colours from a threshold that an alert has.")
_RECORD = re.compile(r"\w+:\w+:\w+")


def build_dashboards(fleet: Fleet, packs: Sequence[Pack], problems: list[Problem]) -> Iterator[PlannedDashboard]:
    """The dashboards that the fleet's teams and tiers allow, by name.

    Within each row, the panels of the dashboard's own pack come first, and those of the spec last.
    """
    alerts = _AlertCatalogue(fleet, {alert.name: alert for alert in declared_by(packs, Alert)})
    tiers = {store.tier for store in stores(fleet)}
    kept = [record.name for record in declared_by(packs, Record) if record.rollup]
    rollups = {t: {name for record in kept for name in rollups_in(t, record)} for t in LONG_TIERS if t in tiers}
    dashboards = {
        dashboard.name: (dashboard, pack)
        for pack in packs
        for dashboard in declared_by([pack], Dashboard)
        if (fleet.teams or not dashboard.per_team) and all(v.tier in tiers for v in dashboard.variables)
    }
    contents: dict[str, list[tuple[int, Panel | Text]]] = {name: [] for name in sorted(dashboards)}
    for pack in packs:
        for panel in pack.declarations:
            if isinstance(panel, Text) or (isinstance(panel, Panel) and panel.tier in tiers):
                custom = panel if isinstance(panel, Panel) and panel.custom else None
                for name in dashboards_of(panel):
                    if name in dashboards:
                        contents[name].append((_rank(panel, own=dashboards[name][1] is pack), panel))
                    elif custom:  # a pack's panel may be for the dashboard of a pack that is off
                        fix = suggest(name, contents, f"Use one of {', '.join(contents)}.")
                        problems.append(
                            UNKNOWN_DASHBOARD(custom.at, f"this fleet has no dashboard called `{name}`", fix)
                        )
    for name, ranked in contents.items():
        if ranked:
            panels = [panel for _, panel in sorted(ranked, key=lambda entry: entry[0])]
            yield _DashboardBuilder(fleet, dashboards[name][0], alerts, rollups, problems).build(panels)


def _rank(panel: Panel | Text, own: bool) -> int:
    """A panel's place in its row. Another pack's text is a footnote."""
    if isinstance(panel, Text):
        return 0 if own else 3
    return 4 if panel.custom else 2 if panel.last else 0 if own else 1


def with_data(planned: PlannedDashboard, absent: Collection[str], given_up: Set[str]) -> PlannedDashboard:
    """The dashboard without the queries that no cluster could answer, and the panels that are then empty.

    `given_up` are the absent records that a lean fleet goes without.
    """
    contents: list[PlannedPanel | Text] = []
    dropped, reduced = [], []
    gone = set(absent) - {"ALERTS"}  # Prometheus writes ALERTS, whether or not a pack that declares it is on

    def has_data(series: PlannedSeries) -> bool:
        lacking = series.declared.needs in gone and not series.declared.states_without
        return not lacking and series.query.parsed.can_answer(lambda name: name not in gone)

    def restated(series: PlannedSeries) -> PlannedSeries:
        own = series.declared
        return replace(series, states={**series.states, **own.states_without}) if own.needs in gone else series

    for panel in planned.contents:
        if isinstance(panel, Text):
            contents.append(panel)
        elif series := tuple(filter(has_data, panel.series)):
            description = panel.description + _lean_remark(panel, series, given_up)
            contents.append(replace(panel, series=tuple(map(restated, series)), description=description))
            reduced += [panel] if series != panel.series else []
        elif panel.series:  # otherwise its queries did not parse, which has been reported
            dropped.append(panel)
    return replace(
        planned, contents=tuple(contents), dropped=tuple(dropped), reduced=tuple(reduced), absent=frozenset(gone)
    )


def _lean_remark(panel: PlannedPanel, kept: Sequence[PlannedSeries], given_up: Set[str]) -> str:
    """The end of a description that would otherwise tell of figures that a lean fleet's panel does not have."""
    if not given_up:
        return ""
    reading = [s for s in panel.series if not given_up.isdisjoint(_RECORD.findall(s.declared.expr))]
    lost = ", ".join(s.name for s in reading if s not in kept)
    blank = ", ".join(s.name for s in reading if s in kept and not s.declared.states_without)
    remarks = [*([f"Left out: {lost}."] if lost else []), *([f"Blank in place of 0: {blank}."] if blank else [])]
    return f"\n\n**In this lean fleet:** {' '.join(remarks)}" if remarks else ""


@dataclass
class _AlertCatalogue:
    """The fleet's alerts, as panels select them and take thresholds from them."""

    fleet: Fleet
    by_name: Mapping[str, Alert]
    _variants: dict[str, list[AlertSettings]] = field(default_factory=dict)

    def placeholders(self, dashboard: Dashboard) -> dict[str, str]:
        """The values of `$firing`, `$faults` and `$own`.

        They select alerts by name: any label could be changed by the spec, or be on someone else's alerts too.
        """
        alerts = [alert for alert in self.by_name.values() if "team" in alert.labels or not dashboard.per_team]
        chosen = {
            "firing": alerts,
            "faults": [alert for alert in alerts if alert.owner == "platform"],
            "own": [alert for alert in alerts if alert.dashboard == dashboard.name],
        }
        return {
            placeholder: f'alertstate="firing", {one_of("alertname", sorted(alert.name for alert in selected) or [""])}'
            for placeholder, selected in chosen.items()
        }

    def problems(self, limit: AlertLimit, at: Position | None) -> Iterator[Problem]:
        if not (alert := self.by_name.get(limit.alert)):
            yield UNKNOWN_LIMIT(
                at,
                f"there is no alert called `{limit.alert}`",
                suggest(limit.alert, self.by_name, "Name one of this fleet's alerts."),
            )
        elif limit.threshold not in alert.thresholds:
            fix = f"It has {', '.join(alert.thresholds) or 'none'}."
            yield UNKNOWN_LIMIT(at, f"{alert.name} has no threshold called `{limit.threshold}`", fix)

    def _settings(self, limit: AlertLimit) -> list[tuple[float, str]]:
        """Each threshold and severity that the alert has anywhere, the first cluster's general one first."""
        if limit.alert not in self._variants:
            alert = self.by_name.get(limit.alert)
            contexts = (ClusterContext(self.fleet, cluster) for cluster in self.fleet.clusters)
            variants = (settings for context in contexts if alert for settings in alert_settings(alert, context))
            self._variants[limit.alert] = [settings for settings in variants if settings.enabled]
        with_threshold = (v for v in self._variants[limit.alert] if limit.threshold in v.thresholds)
        return list(
            dict.fromkeys((settings.thresholds[limit.threshold], settings.severity) for settings in with_threshold)
        )

    def limits(self, limits: tuple[Limit, ...] | AlertLimit) -> tuple[Limit, ...]:
        if not isinstance(limits, AlertLimit):
            return marking_only_bad(limits)
        for threshold, severity in self._settings(limits):
            bad = SEVERITY_COLOURS[severity]
            lower, upper = (bad, GOOD) if limits.below else (GOOD, bad)
            return marking_only_bad((Limit(0, lower), Limit(threshold * limits.scale, upper)))
        return ()

    def remark(self, limits: tuple[Limit, ...] | AlertLimit) -> str:
        """The sentence of a panel's description that says which alert its colours follow."""
        if not isinstance(limits, AlertLimit) or not (settings := self._settings(limits)):
            return ""
        if len(settings) == 1:
            return f"The colours follow {limits.alert}."
        return f"The colours follow {limits.alert}, which the spec sets differently for some clusters, pools or teams."


@dataclass
class _DashboardBuilder:
    fleet: Fleet
    dashboard: Dashboard
    alerts: _AlertCatalogue
    rollups: Mapping[Window, set[str]]  # what each of the fleet's long-term tiers keeps, the shorter tier first
    problems: list[Problem]

    def build(self, contents: Iterable[Panel | Text]) -> PlannedDashboard:
        dashboard = self.dashboard
        variables = ((v, self._query(v.query, f"the variable `{v.name}`")) for v in dashboard.variables)
        return PlannedDashboard(
            dashboard,
            tuple(self._panel(panel) if isinstance(panel, Panel) else panel for panel in contents),
            tuple((variable, query) for variable, query in variables if query),
            self._query(dashboard.annotations, f"the annotations of `{dashboard.name}`")
            if dashboard.annotations
            else None,
        )

    def _panel(self, panel: Panel) -> PlannedPanel:
        if panel.custom and isinstance(panel.limits, AlertLimit):
            self.problems += self.alerts.problems(panel.limits, panel.at)
        declared = {name: Series(query) if isinstance(query, str) else query for name, query in panel.queries.items()}
        exprs = _limited(panel, list(declared.values()))
        if panel.columns.get("team") and self.fleet.teams and not (self.dashboard.per_team or panel.custom):
            linked = exprs if panel.rows == ALL_ROWS else exprs[:1]  # the queries that can add a row
            exprs[: len(linked)] = (f'label_replace({e}, "{team_links.LABEL}", "$1", "team", "(.+)")' for e in linked)
            panel = replace(panel, columns={**panel.columns, team_links.LABEL: HIDDEN})
        planned = [
            self._series(panel, name, series, query)
            for (name, series), expr in zip(declared.items(), exprs, strict=True)
            if (query := self._query(expr, f"the panel `{panel.title}`", panel.at))
        ]
        if panel.custom:
            panel = self._on_its_tier(panel, {name for series in planned for name in series.query.parsed.metrics})
        remarks = map(self.alerts.remark, [panel.limits, *(series.limits for series in declared.values())])
        shows = " ".join(filter(None, [panel.shows, *dict.fromkeys(remarks)]))
        description = f"{shows}\n\n**Good:** {panel.good}\n\n**If not:** {panel.when_bad}"
        limits = self.alerts.limits(panel.limits)
        return PlannedPanel(panel, description, tuple(planned), limits, format_of(self.fleet, panel, None, limits))

    def _series(self, panel: Panel, name: str, series: Series, query: PanelQuery) -> PlannedSeries:
        limits = self.alerts.limits(series.limits or (() if panel.kind == "timeseries" else panel.limits))
        states = states_marking_only_bad(series.states or panel.states)
        # Two clusters may have racks, pods or models of one name. Grafana writes nothing for a label that is absent.
        in_any_cluster = len(self.fleet.clusters) > 1 and "{{" in name and "{{cluster}}" not in name
        is_chart = panel.kind in ("timeseries", "timeline") and not panel.custom
        legend = f"{name} {{{{cluster}}}}" if in_any_cluster and is_chart else name
        return PlannedSeries(name, series, query, limits, states, format_of(self.fleet, panel, series, limits), legend)

    def _on_its_tier(self, panel: Panel, metrics: set[str]) -> Panel:
        """The panel on the longest tier that keeps all that it reads, if any does."""
        keeping = [tier for tier, kept in self.rollups.items() if metrics and metrics <= kept]
        return replace(panel, tier=keeping[-1]) if keeping else panel

    @cached_property
    def _placeholders(self) -> dict[str, str]:
        placeholders = {variable.name: _matcher(variable) for variable in self.dashboard.variables}
        if self.dashboard.per_team:
            placeholders[TEAM.name] = "$team"  # each team's file has its own matcher
        durations = {"interval": format_duration(self.fleet.interval), "window": format_duration(self.fleet.window)}
        return (
            durations
            | {"interval_s": str(self.fleet.interval)}
            | self.alerts.placeholders(self.dashboard)
            | placeholders
        )

    @cached_property
    def _unused_variables(self) -> re.Pattern[str]:
        """Matches the placeholders, with their commas, of the common variables that this dashboard lacks."""
        placeholder = (
            rf"\$(?:{'|'.join(v.name for v in COMMON_VARIABLES if v.name not in self._placeholders) or '(?!)'})\b"
        )
        return re.compile(rf",\s*{placeholder}(?=\s*[,}}])|(?<=\{{)(?:\s*{placeholder}\s*(?:,\s*|(?=\}})))+")

    def _query(self, template: str, owner: str, at: Position | None = None) -> PanelQuery | None:
        expr = substitute(self._unused_variables.sub("", template), **self._placeholders)
        query = parsed(self._with_stand_ins(expr, 0), owner, at, self.problems)
        if not query:
            return None
        # Parsing again with other stand-ins shows which selectors use `$team` or `$__rate_interval`.
        varies = self.dashboard.per_team or "$__rate_interval" in expr
        other = parse(self._with_stand_ins(expr, 1)) if varies else query
        return PanelQuery(expr, query, *_unchanged_selectors(query, other))

    def _with_stand_ins(self, expr: str, choice: int) -> str:
        """The query as PromQL, with a value for each of Grafana's own variables and for the team."""
        return substitute(expr, **self._stand_ins[choice])

    @cached_property
    def _stand_ins(self) -> list[dict[str, str | float]]:
        return [
            {
                "team": f'team="{choice}"',
                "__rate_interval": format_duration(self.fleet.window + choice),
                **dict.fromkeys(("__interval", "__range"), self._placeholders["window"]),
                **dict.fromkeys(("__interval_ms", "__range_s", "__range_ms"), 1),
            }
            for choice in (0, 1)
        ]


@cache
def _unchanged_selectors(query: Query, other: Query) -> tuple[frozenset[Select], frozenset[Select]]:
    """The first query's selectors whose matchers are the same in the other, and those whose range is."""
    pairs = list(zip(query.selectors, other.selectors, strict=True))
    return (
        frozenset(first for first, second in pairs if first.matchers == second.matchers),
        frozenset(first for first, second in pairs if first.window == second.window),
    )


def _matcher(variable: Variable) -> str:
    if variable.free_text:  # Grafana leaves a double quote as it is, which would end an ordinary string
        return f"{variable.label}=~`${{{variable.name}:regex}}`"
    return f'{variable.label}{"=~" if variable.many else "="}"${variable.name}"'


def _limited(panel: Panel, declared: Sequence[Series]) -> list[str]:
    """A panel's queries, limited to the rows or bars that it shows, so that a large fleet returns no more data."""
    exprs = [substitute(series.expr) for series in declared]
    if panel.kind not in ("table", "bars"):
        return exprs
    exprs = [bracket(f"{expr}\n" if "#" in expr else expr) for expr in exprs]  # a comment must not swallow a bracket
    pick, order = ("bottomk", "sort") if panel.lowest_first else ("topk", "sort_desc")
    if panel.kind == "bars":
        return [f"{order}({pick}({panel.rows}, {expr}))" for expr in exprs]
    key = ", ".join(panel.key or panel.columns)
    kept = (f"{key}, {series.across.label}" if series.across else key for series in declared[1:])
    first, *others = (
        f"max by ({by}) {expr}" for by, expr in zip((", ".join(panel.columns), *kept), exprs, strict=True)
    )
    if panel.rows == ALL_ROWS:
        return [first, *others]
    rows = f"{pick}({panel.rows}, {first})"
    return [rows, *(f"{other}\nand on ({key}) {rows}" for other in others)]
