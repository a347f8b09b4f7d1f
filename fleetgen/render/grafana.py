"""Dashboards as Grafana's JSON. The only user of grafanalib, whose own output is far behind Grafana's schema.

grafanalib builds each object, and `_upgraded` then drops the keys that Grafana has since removed. Those that it has
since added go in as `extraJson`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

from grafanalib import core

from fleetgen.durations import format_duration
from fleetgen.model.dashboards import CRITICAL, INFO, NEUTRAL, WARNING, Limit, Text, Variable, View
from fleetgen.model.rollups import Tier
from fleetgen.plan.dashboards import team_links
from fleetgen.plan.dashboards.columns import TableColumn, columns
from fleetgen.plan.dashboards.filters import full_title
from fleetgen.plan.dashboards.layout import DashboardLayout, DataSource, Link, Placed
from fleetgen.plan.dashboards.model import PanelQuery, PlannedPanel, PlannedSeries
from fleetgen.promql.text import split_at
from fleetgen.render.json_template import PerFile, Piece

Json = dict[str, Any]


class _BarGauge(core.Panel):  # type: ignore[misc]
    """grafanalib's own has the options of Grafana 6."""

    def __init__(self, overrides: Sequence[Json] = (), **arguments: Any) -> None:
        super().__init__(**arguments)
        self.extraJson["fieldConfig"].setdefault("overrides", list(overrides))  # grafanalib copies a panel without them

    def to_json_data(self) -> Any:
        return self.panel_json({"type": core.BARGAUGE_TYPE})


_SCHEMA_VERSION = 42
_UNSET = object()
_PLAIN = str, int, float, PerFile, type(None)
# Grafana decodes a link as it sanitizes it, which makes `var-team=R%26D` two parameters. It leaves a link alone that
# is not UTF-8 once decoded.
_STAY_ENCODED = "encoded=%FF"
# Fills on which Grafana's choice of black or white text is legible, in either theme.
_FILLS = {CRITICAL: "#c4162a", WARNING: "#ffb357", INFO: "#1f60c4"}
_GREY = "#8e8e8e66"  # a band or bar that is neither good nor bad, in either theme
_TITLE, _UID, _TEAM_MATCHER = map(attrgetter, ("title", "uid", "team_matcher"))
_OF_ANY_PANEL = {"editable", "error", "hideTimeOverride", "transparent"}
_OBSOLETE: dict[type, set[str]] = {
    core.Dashboard: {"__inputs", "hideControls", "rows", "sharedCrosshair", "style", "timepicker", "version"},
    core.RowPanel: {*_OF_ANY_PANEL, "maxDataPoints", "fieldConfig", "links", "targets", "transformations"},
    core.Text: {*_OF_ANY_PANEL, "maxDataPoints", "fieldConfig", "links", "targets", "transformations"},
    core.TimeSeries: _OF_ANY_PANEL,
    core.Stat: _OF_ANY_PANEL,
    core.StateTimeline: _OF_ANY_PANEL,
    _BarGauge: _OF_ANY_PANEL,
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
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, list):
        return [_upgraded(element) for element in value]
    data, obsolete = value if isinstance(value, dict) else value.to_json_data(), _OBSOLETE.get(type(value), ())
    return {
        key: inner if isinstance(inner, _PLAIN) else _upgraded(inner)
        for key, inner in data.items()
        if key not in obsolete and (inner is not None or key == "value")
    }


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
    terms += [_STAY_ENCODED] if link.free_text else []
    parameters = f"?{'&'.join(terms)}" if terms else ""
    url = f"/d/{link.uid}{parameters}" if link.uid else PerFile(("/d/", _UID, parameters))
    built = core.DashboardLink(title=link.title, type="link", icon="dashboard", uri="/", keepTime=not label_path)
    return _upgraded(built) | {"url": url}  # grafanalib takes only a plain string


def _panel(placed: Placed, layout: DashboardLayout) -> Any:
    content, position = placed.content, core.GridPos(h=placed.height, w=placed.width, x=placed.x, y=placed.y)
    if isinstance(content, str):
        inside = [_panel(panel, layout) for panel in placed.inside]
        return core.RowPanel(title=content, gridPos=position, collapsed=bool(inside), panels=inside)
    if isinstance(content, Text):
        return core.Text(title=content.title, content=content.markdown, gridPos=position)
    declared = content.declared
    defaults: Json = {"unit": content.format.unit, "decimals": content.format.decimals, "noValue": declared.no_data}
    if declared.kind == "table":
        shown = columns(layout.fleet, content, placed.width)
        kind, arguments, options, custom = _table(content, shown)
        overrides = [_override("byName", column.title, _cells(column, content, layout)) for column in shown]
        defaults |= {"color": {"mode": "thresholds"}, "thresholds": _thresholds((), declared.kind)}
    else:
        kind, arguments, options, custom = _VIEWS[declared.kind](content)
        overrides = [_override("byFrameRefID", _ref(n), _style(s, content)) for n, s in enumerate(content.series)]
        defaults |= {"links": _legend_links(content, layout), "thresholds": _thresholds(content.limits, declared.kind)}
        defaults |= {"min": 0, "color": {"mode": "thresholds"}} if declared.kind == "bars" else {}
    return kind(
        title=full_title(layout.fleet, layout.dashboard.declared.variables, content),
        description=content.description,
        maxDataPoints=declared.points or None,
        gridPos=position,
        dataSource=_source(layout, declared.tier),
        timeFrom=format_duration(layout.sources[declared.tier].store.retention) if declared.whole_retention else None,
        targets=[_target(content, number, layout) for number in range(len(content.series))],
        overrides=[override for override in overrides if override["properties"]],
        extraJson={"options": options, "fieldConfig": {"defaults": defaults | {"custom": custom, "mappings": []}}},
        **arguments,
    )


def _ref(number: int) -> str:
    """The `refId` of a panel's query: A to Z, then A1 to Z1, and so on."""
    return chr(ord("A") + number % 26) + str(number // 26 or "")


def _target(panel: PlannedPanel, number: int, layout: DashboardLayout) -> Any:
    series, kind, tier = panel.series[number], panel.declared.kind, panel.declared.tier
    between_samples = layout.sources[tier].store.step or layout.fleet.interval
    as_table = kind == "table" and not series.declared.across
    return core.Target(
        refId=_ref(number),
        expr=_query(series.query.expr),
        datasource=_source(layout, tier),
        legendFormat=series.legend,
        format=core.TABLE_TARGET_FORMAT if as_table else core.TIME_SERIES_TARGET_FORMAT,
        instant=kind in ("stat", "table", "bars"),
        # `$__rate_interval` is at least four times this.
        interval=format_duration(max(panel.declared.step, between_samples)),
    )


def _colour(colour: str, kind: View) -> str:
    """Grafana's colour. What is neutral is not filled, but a band or a bar has to be seen."""
    if colour == NEUTRAL:
        return {"timeline": _GREY, "bars": "blue"}.get(kind, "transparent")
    return colour if kind in ("timeseries", "bars") else _FILLS.get(colour, colour)


def _thresholds(limits: tuple[Limit, ...], kind: View) -> Json:
    """A panel's thresholds. Grafana paints "No data" in the first step's colour, so that one is neutral.

    A chart does not, and draws a line at each later step. There the first step takes the place of one at 0.
    """
    first = NEUTRAL
    if kind == "timeseries" and limits and limits[0].value == 0:
        first, limits = limits[0].colour, limits[1:]
    steps = [{"value": limit.value, "color": _colour(limit.colour, kind)} for limit in limits]
    return {"mode": "absolute", "steps": [{"value": None, "color": _colour(first, kind)}, *steps]}


def _mappings(states: Mapping[int, tuple[str, str]], kind: View) -> list[Json]:
    words = {
        str(value): {"text": text, "color": _colour(colour, kind), "index": n}
        for n, (value, (text, colour)) in enumerate(states.items())
    }
    return [{"type": "value", "options": words}] if states else []


def _style(series: PlannedSeries, panel: PlannedPanel) -> Json:
    """The settings in which a query differs from its panel."""
    kind, colour = panel.declared.kind, series.declared.colour
    own_format, own_limits = series.format != panel.format, kind == "table" or series.limits != panel.limits
    return {
        "unit": series.format.unit if own_format else None,
        # Null unsets the panel's decimals.
        "decimals": (_UNSET if series.format.decimals is None else series.format.decimals) if own_format else None,
        "color": {"mode": "fixed", "fixedColor": colour} if colour and kind not in ("stat", "table") else None,
        "thresholds": _thresholds(series.limits, kind) if series.limits and own_limits else None,
        "mappings": _mappings(series.states, kind) or None,
    }


def _override(matcher: str, which: str, properties: Json) -> Json:
    given = [{"id": name, "value": None if v is _UNSET else v} for name, v in properties.items() if v is not None]
    return {"matcher": {"id": matcher, "options": which}, "properties": given}


def _legend_links(panel: PlannedPanel, layout: DashboardLayout) -> list[Any]:
    """A chart's data links. Only a label that every legend names is sure to be on the series that was clicked."""
    first, *others = (series.labels for series in panel.series)
    labels = [label for label in first if all(label in other for other in others)]
    links = {link.uid: link for label in labels if (link := layout.link(label, [*labels, *panel.declared.key]))}
    return [_link(link, "__field.labels") for link in links.values()]


def _cell_links(label: str, panel: PlannedPanel, layout: DashboardLayout) -> Iterator[Json]:
    labels = panel.declared.columns
    if label == "alertname" and layout.runbooks:
        url = f"{layout.runbooks}/${{__value.raw}}.md"
        yield _link(Link("Runbook", "", {}, ()), "__data.fields") | {"url": url, "targetBlank": True}
    if label == "team" and team_links.LABEL in labels:
        link = Link("The team's dashboard", f"${{__data.fields.{team_links.LABEL}}}", {"team": "team"}, (), True)
        yield _link(link, "__data.fields")
    if explained := layout.link(label, labels):
        yield _link(explained, "__data.fields")


def _team_mappings(layout: DashboardLayout) -> list[Json]:
    uids = team_links.team_uids(layout.fleet)
    patterns = ({"pattern": pattern, "result": {"text": uid}} for pattern, uid in uids.by_pattern.items())
    return [
        {"type": "value", "options": {name: {"text": uid} for name, uid in uids.by_name.items()}},
        *({"type": "regex", "options": options} for options in patterns),
    ]


def _cells(column: TableColumn, panel: PlannedPanel, layout: DashboardLayout) -> Json:
    """A column's settings. Each has its own `noValue`, or its blank cells would say what the empty table says."""
    if not column.width:  # the second is for a Grafana before 12.2
        hidden = {"unit": "string", "noValue": "", "custom.hideFrom.viz": True, "custom.hidden": True}
        return hidden | {"mappings": _team_mappings(layout) if column.source == team_links.LABEL else None}
    settings: Json = {
        "custom.minWidth" if column.grows else "custom.width": column.width,
        "custom.wrapHeaderText": column.title_wraps or None,
    }
    if isinstance(column.source, str):
        return settings | {
            "unit": "string",  # or Grafana would format a card's index or an XID in the panel's unit
            "noValue": "",  # a blank has no text that could be a link
            "links": list(_cell_links(column.source, panel, layout)) or None,
            "custom.filterable": column.filterable or None,
            "custom.wrapText": column.wraps or None,
        }
    series = column.source
    filled = {"type": "color-background", "mode": "basic"} if series.limits or series.states else None
    return (
        settings
        | _style(series, panel)
        | {"custom.align": "left" if series.states else None}
        | {"noValue": "" if series.declared.across else "-", "custom.cellOptions": filled}
    )


# A kind of panel: grafanalib's class and arguments, then the options and custom field settings that grafanalib lacks.
_View = tuple[type, Json, Json, Json]


def _timeseries(panel: PlannedPanel) -> _View:
    stacked = panel.declared.stacked
    arguments = {
        "fillOpacity": 80 if stacked else 0,
        # In a stack, the line of a part that is zero would lie on top. A thin line is lost on the light theme.
        "lineWidth": 0 if stacked else 2,
        "stacking": {"mode": "normal" if stacked else "none", "group": "A"},
        "tooltipMode": "multi",
        "tooltipSort": "desc",
        "axisSoftMin": 0,
        "thresholdsStyleMode": "dashed" if panel.limits else "off",
    }
    return core.TimeSeries, arguments, {"legend": {"showLegend": True}}, {"axisSoftMax": _least_top(panel)}


def _least_top(panel: PlannedPanel) -> float | None:
    """How high a chart's axis reaches at least: to its limit, and for a count that stays zero to 1 and not 100."""
    tops = [limit.value for limit in panel.limits if limit.value > 0]
    return max([*tops, 1] if panel.format.unit == "percentunit" or panel.format.decimals == 0 else tops, default=None)


def _stat(panel: PlannedPanel) -> _View:
    arguments: Json = {
        "color": {"mode": "thresholds"},
        "colorMode": "background_solid" if any(s.limits or s.states for s in panel.series) else "none",
        "graphMode": "none",
        "reduceCalc": "lastNotNull",
        "textMode": "value_and_name" if any(series.name for series in panel.series) else "value",
    }
    # In the wide layout, each value stands closer to the next name than to its own.
    return (
        core.Stat,
        arguments,
        {
            "wideLayout": False,
            "showPercentChange": False,
            "percentChangeColorMode": "standard",
            "text": {"titleSize": 13},  # in a low panel the names would shrink to 8 pixels
        },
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


def _bars(panel: PlannedPanel) -> _View:
    options = {
        "orientation": "horizontal",
        "displayMode": "basic",
        "valueMode": "text",
        "namePlacement": "left",
        "showUnfilled": False,
        "sizing": "manual",
        "minVizWidth": 8,
        "minVizHeight": 18,
        "maxVizHeight": 32,
        "text": {"valueSize": 14},  # with a size for the names too, Grafana gives them too little room
        "legend": {"showLegend": False, "displayMode": "list", "placement": "bottom", "calcs": []},
        "reduceOptions": {"calcs": ["lastNotNull"], "fields": "", "values": False},
    }
    return _BarGauge, {}, options, {}


def _table(panel: PlannedPanel, shown: Sequence[TableColumn]) -> _View:
    first = panel.series[0]
    titles = {column.source: column.title for column in shown if isinstance(column.source, str)}
    titles["Value"] = first.name  # a lone query's column is just "Value"
    steps: list[Json] = [{"id": "merge", "options": {}}]
    for number, series in enumerate(panel.series):
        if across := series.declared.across:
            titles |= zip(across.values, series.titles, strict=True)
            steps.insert(0, {"id": "labelsToFields", "options": {"valueLabel": across.label}})
        else:
            titles[f"Value #{_ref(number)}"] = series.name
    organize = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate(titles)},
        "renameByName": titles,
    }
    # Each sort keeps the order of equal rows, so the last one counts most. A step sorts by only one field.
    labels = [column.source for column in reversed(shown) if column.width and isinstance(column.source, str)]
    steps += ({"id": "sortBy", "options": {"sort": [{"field": label}]}} for label in labels)
    arguments = {
        "sortBy": [core.TableSortByField(displayName=first.name, desc=not panel.declared.lowest_first)],
        "transformations": [*steps, {"id": "organize", "options": organize}],
    }
    return core.Table, arguments, {"frameIndex": 0}, {"displayMode": None, "inspect": False}


_VIEWS = {"timeseries": _timeseries, "stat": _stat, "timeline": _timeline, "bars": _bars}
