"""The spec's own panels. They are declared as any pack's are, and pass the same checks."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.dashboards import CLUSTER, NAMESPACE, NODE, POD, POOL, TEAM, AlertLimit, Dashboard, Panel
from fleetgen.problems import Check
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

BAD_COLUMNS = Check(
    "panels/columns", "A table's rows are named by labels, and each of its columns by a title of its own."
)

_UNITS = """
    short none locale percent percentunit bytes Bps bps celsius watt kwatt kwatth joule volt amp hertz rotrpm s ms ops
    reqps pps iops flops bool_yes_no currencyUSD currencyEUR currencyGBP
"""
_PANEL = s.record(
    "",
    {
        "dashboard": s.one_or_more(
            "Where the panel goes: a dashboard's name, `team` for every team's, or by default `custom`.", s.name()
        ),
        "section": s.line("The title of the panel's row. A new title adds a row."),
        "kind": s.choice(
            "The panel's type. A stat or table shows the end of the time range.",
            ("timeseries", "stat", "table"),
            "timeseries",
        ),
        "unit": s.choice("The unit, as Grafana names it. `percentunit` is for 0 to 1.", tuple(_UNITS.split()), "short"),
        "queries": s.mapping(
            "PromQL by legend, such as `{{node}}`, or by column title. `x{$cluster, $node}` applies the filters. "
            "A panel that reads only rollups queries the longest tier that keeps them all.",
            s.line(),
            s.text(),
            minimum=1,
        ),
        "columns": s.one_or_more("For a table: the labels that name its rows.", s.prometheus_label()),
        "limit": s.record(
            "An alert's threshold that colours the panel, with any override in the spec.",
            {
                "alert": s.name("The alert's name."),
                "threshold": s.prometheus_label("The name of one of that alert's thresholds."),
                "below": s.boolean("Whether the alert is about values under the threshold.", default=False),
            },
            required=("alert", "threshold"),
        ),
        "shows": s.text("What the panel shows."),
        "good": s.text("What the panel looks like when all is well."),
        "when_bad": s.text("What to do when the panel looks otherwise."),
    },
    required=("queries", "shows", "good", "when_bad"),
)


def _panel(title: str, value: Value) -> Panel:
    kind, limit = value["kind"].scalar, value["limit"]
    queries = {name: query.scalar for name, query in value["queries"].items()}
    columns = {label.scalar: label.scalar for label in value["columns"]}
    if kind == "table" and not columns:
        value.report(
            BAD_COLUMNS, f"the table `{title}` has no `columns`", "Name the labels of its rows, such as `[node]`."
        )
    elif kind != "table" and columns:
        value["columns"].report(BAD_COLUMNS, f"`{title}` has `columns`, but is not a table", "Add `kind: table`.")
    elif twice := sorted(queries.keys() & columns):
        value["queries"].report(BAD_COLUMNS, f"`{twice[0]}` is both a label and a query's title", "Rename the query.")
    return Panel(
        title,
        tuple(dict.fromkeys(dashboard.scalar for dashboard in value["dashboard"])) or "custom",
        kind,
        value["unit"].scalar,
        queries,
        *(value[part].scalar for part in ("shows", "good", "when_bad")),
        section=value["section"].scalar or ("Custom" if value["dashboard"] else ""),
        limits=AlertLimit(limit["alert"].scalar, limit["threshold"].scalar, below=limit["below"].scalar)
        if limit
        else (),
        columns=columns,
        custom=True,
        at=value.key_at,
    )


PANELS = Section(
    "custom.panels",
    s.mapping("Panels for the dashboards, by title.", s.line(), _PANEL),
    lambda value: [_panel(title, entry) for title, entry in value.items() if not entry.flawed],
)

PACK = Pack(
    "custom-panels",
    (
        Dashboard(
            "custom",
            "GPU custom panels",
            "What else does this fleet watch?",
            variables=(CLUSTER, POOL, NODE, TEAM, NAMESPACE, POD),
        ),
    ),
    from_spec=PANELS.of,
)
