"""Reads the emitted dashboards, and fills Grafana's variables into their queries."""

import json
import re

from fleetgen.promql.text import escape_regex

ODD_TEAM = 'Équipe "Vision" $cluster [[pod]] $(HOME) a|b \\'


def dashboards(result):
    """Returns an output's dashboards, by their paths under dashboards/ without `.json`."""
    paths = (path for path in result.files if path.startswith("dashboards/"))
    return {path.removeprefix("dashboards/").removesuffix(".json"): json.loads(result.files[path]) for path in paths}


def panels(dashboard):
    """Returns a dashboard's panels and rows, with the panels of collapsed rows."""
    return [shown for top in dashboard["panels"] for shown in (top, *top.get("panels", ()))]


def title_of(shown):
    """Returns a panel's title without the ending that names the filters that it ignores."""
    return re.sub(r" \((?:(?:partly )?all [a-z, ]+|unfiltered)\)$", "", shown["title"])


def panel(dashboard, title):
    (found,) = (p for p in panels(dashboard) if title in (p["title"], title_of(p)) and p["type"] != "row")
    return found


def column_titles(table):
    """Returns the title of each label and query of a table."""
    return table["transformations"][-1]["options"]["renameByName"]


def targets(dashboard):
    return [(p, target) for p in panels(dashboard) for target in p.get("targets", ())]


def query_variables(dashboard):
    """Returns the name, the selector and the label of each variable that Grafana fills from a query."""
    found = (variable for variable in dashboard["templating"]["list"] if variable["type"] == "query")
    return [(v["name"], *re.fullmatch(r"label_values\((.+), (\w+)\)", v["query"]).groups()) for v in found]


def interpolated(dashboard, expr, *, time_range=3600, step=60, **chosen):
    """Replaces each variable in a query as Grafana does, inside strings too. Variables that are not chosen are All."""
    values = {"__range": f"{time_range}s", "__interval": f"{step}s", "__interval_ms": str(1000 * step)}
    values |= {"__range_s": str(time_range), "__rate_interval": f"{max(4 * step, 300)}s"}
    for variable in dashboard["templating"]["list"]:
        name = variable["name"]
        values[name] = chosen.get(name, variable.get("allValue", ""))

    def value(match):
        name = match["plain"] or match["braced"] or match["old"]
        return escape_regex(chosen[name]) if match["regex"] and name in chosen else values.get(name, match[0])

    return re.sub(r"\$(?P<plain>\w+)|\$\{(?P<braced>\w+)(?P<regex>:regex)?\}|\[\[(?P<old>\w+)\]\]", value, expr)


def settings(shown, which):
    """Returns the settings of a table's column, by its title, or of another panel's query, by its `refId`."""
    config = shown["fieldConfig"]
    own = (p for o in config["overrides"] if o["matcher"]["options"] == which for p in o["properties"])
    return config["defaults"] | {p["id"]: p["value"] for p in own}
