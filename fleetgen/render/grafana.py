"""Dashboards as Grafana's JSON. The only user of grafanalib, whose own output is far behind Grafana's schema.

grafanalib builds each object, and `_upgraded` then drops the keys that Grafana has since removed. Those that it has
since added go in as `extraJson`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any

from grafanalib import core

from fleetgen.durations import format_duration
from fleetgen.model.dashboards import NEUTRAL, Limit, Text, Variable
from fleetgen.model.rollups import Tier
from fleetgen.plan.dashboards.layout import DashboardLayout, DataSource, Link, Placed
from fleetgen.plan.dashboards.model import PanelQuery, PlannedPanel, PlannedSeries
from fleetgen.promql.text import split_at
from fleetgen.render.json_template import PerFile, Piece

Json = dict[str, Any]

_SCHEMA_VERSION = 42
_TITLE, _UID, _TEAM_MATCHER = map(attrgetter, ("title", "uid", "team_matcher"))
_OF_ANY_PANEL = {"editable", "error", "hideTimeOverride", "transparent", "maxDataPoints"}
_OBSOLETE: dict[type, set[str]] = {
    core.Dashboard: {"__inputs", "hideControls", "rows", "sharedCrosshair", "style", "timepicker", "version"},
    core.RowPanel: {*_OF_ANY_PANEL, "fieldConfig", "links", "targets", "transformations"},
    core.Text: {*_OF_ANY_PANEL, "fieldConfig", "links", "targets", "transformations"},
    core.TimeSeries: _OF_ANY_PANEL,
    core.Stat: _OF_ANY_PANEL,
    core.StateTimeline: _OF_ANY_PANEL,
    core.Table: {*_OF_ANY_PANEL, "color", "columns", "fontSize", "mappings", "span"},
    core.Target: {"query", "target", "metric", "step", "intervalFactor", "hide"},
    core.Template: {"useTags", "auto", "auto_min", "auto_count", "current"},
}


def dashboard_data(layout: DashboardLayout) -> Json:
    dashboard, declared = layout.dashboard, layout.dashboard.declared
    sources = {source.variable: source for source in layout.sources.values()}.values()
    built = core.Dashboard(
        title=PerFile((_TITLE,)),
        description=declared.question,
        uid=PerFile((_UID,)),
        tags=["fleetgen", "gpu"],
        editable=False,
        graphTooltip=core.GRAPH_TOOLTIP_MODE_SHARED_CROSSHAIR,
        timezone="browser",
        time=core.Time(f"now-{declared.time_range}", "now"),
        refresh=declared.refresh,
        links=[_link(link) for link in layout.menu],
        annotations=core.Annotations([_annotations(dashboard.annotations, layout)] if dashboard.annotations else []),
        templating=core.Templating(
            [*map(_source_variable, sources), *(_variable(*pair, layout) for pair in dashboard.variables)]
        ),
        panels=[_panel(placed, layout) for placed in layout.placed],
        schemaVersion=_SCHEMA_VERSION,
    )
    data: Json = _upgraded(built.auto_panel_ids())
    return data


def _upgraded(value: Any) -> Any:
    """A grafanalib object as plain data, without obsolete keys, and without nulls other than a threshold's value."""
    if isinstance(value, str | int | float | PerFile) or value is None:
        return value
    if isinstance(value, list):
        return [_upgraded(element) for element in value]
    data, obsolete = value if isinstance(value, dict) else value.to_json_data(), _OBSOLETE.get(type(value), ())
    return {k: _upgraded(v) for k, v in data.items() if k not in obsolete and (v is not None or k == "value")}


def _query(expr: str) -> str | PerFile:
    """A query as it is or, if it has `$team`, with each team's matcher in that place."""
    first, *others = split_at(expr, "team")
    pieces: list[Piece] = [first]
    for piece in others:
        pieces += [_TEAM_MATCHER, piece]
    return PerFile(tuple(pieces)) if others else expr


def _source_variable(source: DataSource) -> Json:
    data: Json = _upgraded(core.Template(source.variable, "prometheus", label=source.title, type="datasource"))
    return data | {"current": {"text": source.store.uid, "value": source.store.uid}}


def _source(layout: DashboardLayout, tier: Tier) -> Json:
    return {"type": "prometheus", "uid": f"${{{layout.sources[tier].variable}}}"}


def _variable(variable: Variable, query: PanelQuery, layout: DashboardLayout) -> Json:
    template = core.Template(
        variable.name,
        _query(f"label_values({query.expr}, {variable.label})"),
        label=variable.title,
        dataSource=_source(layout, variable.tier),
        refresh=core.REFRESH_ON_TIME_RANGE_CHANGE,
        multi=variable.many,
        includeAll=variable.many,
        allValue=".*" if variable.many else None,  # or Grafana would spell out every value
    )
    data: Json = _upgraded(template)
    return data | ({"current": {"text": ["All"], "value": ["$__all"]}} if variable.many else {})


def _annotations(annotations: PanelQuery, layout: DashboardLayout) -> Json:
    return {
        "name": "Alerts",
        "datasource": _source(layout, "live"),
        "enable": True,
        "iconColor": "red",
        "expr": _query(annotations.expr),
        "step": format_duration(layout.fleet.interval),
        "titleFormat": "{{alertname}}",
        "tagKeys": "severity,node,gpu,namespace,pod",
    }


def _link(link: Link, label_path: str = "") -> Any:
    """A dashboard link or, with `label_path`, a data link. That path is where Grafana has the clicked labels.

    The schema wants a menu link's keys on every link, but only the menu heeds `keepTime`.
    """
    terms = ["${__url_time_range}"] if label_path else []
    terms += [
        *(f"var-{name}=${{{label_path}.{label}:percentencode}}" for name, label in link.from_labels.items()),
        *(f"${{{name}:queryparam}}" for name in link.kept),
    ]
    parameters = f"?{'&'.join(terms)}" if terms else ""
    url = f"/d/{link.uid}{parameters}" if link.uid else PerFile(("/d/", _UID, parameters))
    built = core.DashboardLink(title=link.title, type="link", icon="dashboard", uri="/", keepTime=not label_path)
    return _upgraded(built) | {"url": url}  # grafanalib takes only a plain string


def _panel(placed: Placed, layout: DashboardLayout) -> Any:
    content, position = placed.content, core.GridPos(h=placed.height, w=placed.width, x=placed.x, y=placed.y)
    if isinstance(content, str):
        return core.RowPanel(title=content, gridPos=position)
    if isinstance(content, Text):
        return core.Text(title=content.title, content=content.markdown, gridPos=position)
    declared = content.declared
    kind, arguments, options, custom = _VIEWS[declared.kind](content)
    defaults: Json = {"unit": declared.unit, "noValue": declared.no_data, "custom": custom}
    defaults |= {"thresholds": _thresholds(content.limits), "mappings": _mappings(declared.states)}
    if declared.kind == "table":
        overrides = list(_column_overrides(content, layout))
        defaults["color"] = {"mode": "thresholds"}
    else:
        overrides = [_override("byFrameRefID", _ref(n), _style(series)) for n, series in enumerate(content.series)]
        defaults["links"] = _legend_links(content, layout)
    return kind(
        title=declared.title,
        description=content.description,
        gridPos=position,
        dataSource=_source(layout, declared.tier),
        timeFrom=format_duration(layout.sources[declared.tier].store.retention) if declared.whole_retention else None,
        targets=[_target(content, number, layout) for number in range(len(content.series))],
        overrides=[override for override in overrides if override["properties"]],
        extraJson={"options": options, "fieldConfig": {"defaults": defaults}},
        **arguments,
    )


def _ref(number: int) -> str:
    """The `refId` of a panel's query: A to Z, then A1 to Z1, and so on."""
    return chr(ord("A") + number % 26) + str(number // 26 or "")


def _target(panel: PlannedPanel, number: int, layout: DashboardLayout) -> Any:
    series, kind, tier = panel.series[number], panel.declared.kind, panel.declared.tier
    between_samples = layout.sources[tier].store.step or layout.fleet.interval
    return core.Target(
        refId=_ref(number),
        expr=_query(series.query.expr),
        datasource=_source(layout, tier),
        legendFormat=series.name,
        format=core.TABLE_TARGET_FORMAT if kind == "table" else core.TIME_SERIES_TARGET_FORMAT,
        instant=kind in ("stat", "table"),
        # `$__rate_interval` is at least four times this.
        interval=format_duration(max(panel.declared.step, between_samples)),
    )


def _thresholds(limits: tuple[Limit, ...]) -> Json:
    """A panel's thresholds. Grafana paints "No data" in the first step's colour, so that one is always neutral."""
    steps = [{"value": limit.value, "color": limit.colour} for limit in limits]
    return {"mode": "absolute", "steps": [{"value": None, "color": NEUTRAL}, *steps]}


def _mappings(states: Mapping[int, tuple[str, str]]) -> list[Json]:
    words = {
        str(value): {"text": text, "color": colour, "index": n}
        for n, (value, (text, colour)) in enumerate(states.items())
    }
    return [{"type": "value", "options": words}] if states else []


def _style(series: PlannedSeries) -> Json:
    declared = series.declared
    return {
        "unit": declared.unit,
        "color": declared.colour and {"mode": "fixed", "fixedColor": declared.colour},
        "thresholds": series.limits and _thresholds(series.limits),
        "mappings": _mappings(declared.states),
    }


def _override(matcher: str, which: str, properties: Json) -> Json:
    given = [{"id": name, "value": value} for name, value in properties.items() if value]
    return {"matcher": {"id": matcher, "options": which}, "properties": given}


def _legend_links(panel: PlannedPanel, layout: DashboardLayout) -> list[Any]:
    """A chart's data links. Only a label that every legend names is sure to be on the series that was clicked."""
    first, *others = (series.labels for series in panel.series)
    labels = [label for label in first if all(label in other for other in others)]
    links = {link.uid: link for label in labels if (link := layout.link(label, labels))}
    return [_link(link, "__field.labels") for link in links.values()]


def _column_overrides(panel: PlannedPanel, layout: DashboardLayout) -> Iterator[Json]:
    columns = panel.declared.columns
    for label, title in columns.items():
        links = [_link(link, "__data.fields")] if (link := layout.link(label, columns)) else []
        # As a string, or Grafana would format a card's index or an XID in the panel's unit.
        yield _override("byName", title, {"unit": "string", "links": links})
    for series in panel.series:
        coloured = any((series.limits, series.declared.states, series.declared.colour, panel.limits))
        yield _override(
            "byName", series.name, _style(series) | {"custom.cellOptions": coloured and {"type": "color-text"}}
        )


# A kind of panel: grafanalib's class and arguments, then the options and custom field settings that grafanalib lacks.
_View = tuple[type, Json, Json, Json]


def _timeseries(panel: PlannedPanel) -> _View:
    stacked = panel.declared.stacked
    arguments = {
        "fillOpacity": 60 if stacked else 0,
        "stacking": {"mode": "normal" if stacked else "none", "group": "A"},
        "tooltipMode": "multi",
        "tooltipSort": "desc",
        "axisSoftMin": 0,
        "axisSoftMax": 1 if panel.declared.unit == "percentunit" else None,
        "thresholdsStyleMode": "dashed" if panel.limits else "off",
    }
    return core.TimeSeries, arguments, {"legend": {"showLegend": True}}, {}


def _stat(panel: PlannedPanel) -> _View:
    arguments: Json = {
        "color": {"mode": "thresholds"},
        "colorMode": "background" if panel.declared.states else "value",
        "graphMode": "none",
        "reduceCalc": "lastNotNull",
        "textMode": "value_and_name" if any(series.name for series in panel.series) else "value",
    }
    # In the wide layout, each value stands closer to the next name than to its own.
    return (
        core.Stat,
        arguments,
        {"wideLayout": False, "showPercentChange": False, "percentChangeColorMode": "standard"},
        {},
    )


def _timeline(panel: PlannedPanel) -> _View:
    # In the mode "thresholds", Grafana would put the thresholds' ranges in place of the states' words.
    arguments = {"colorMode": "thresholds" if panel.limits else "palette-classic", "showValue": "auto"}
    return (
        core.StateTimeline,
        arguments,
        {"legend": {"showLegend": False, "calcs": []}, "tooltip": {"sort": "none"}},
        {},
    )


def _table(panel: PlannedPanel) -> _View:
    declared = panel.declared
    values = {f"Value #{_ref(number)}": series.name for number, series in enumerate(panel.series)}
    titles = {**declared.columns, "Value": panel.series[0].name, **values}  # a lone query's column is just "Value"
    organize = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate(titles)},
        "renameByName": titles,
    }
    arguments = {
        "filterable": True,
        "sortBy": [core.TableSortByField(displayName=panel.series[0].name, desc=not declared.lowest_first)],
        "transformations": [{"id": "merge", "options": {}}, {"id": "organize", "options": organize}],
    }
    return core.Table, arguments, {"frameIndex": 0}, {"displayMode": None, "inspect": False}


_VIEWS = {"timeseries": _timeseries, "stat": _stat, "timeline": _timeline, "table": _table}
