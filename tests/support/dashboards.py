"""Reads the emitted dashboards, and fills Grafana's variables into their queries."""

import json
import re

from fleetgen.promql.text import escape_regex

ODD_TEAM = 'Équipe "Vision" $cluster [[pod]] $(HOME) a|b \\'


def boards(result):
    """By path under dashboards/, without `.json`."""
    paths = (path for path in result.files if path.startswith("dashboards/"))
    return {path.removeprefix("dashboards/").removesuffix(".json"): json.loads(result.files[path]) for path in paths}


def panel(board, title):
    (found,) = (p for p in board["panels"] if p["title"] == title and p["type"] != "row")
    return found


def targets(board):
    return [(p, target) for p in board["panels"] for target in p.get("targets", ())]


def query_variables(board):
    """Each as its name, selector and label."""
    found = (variable for variable in board["templating"]["list"] if variable["type"] == "query")
    return [(v["name"], *re.fullmatch(r"label_values\((.+), (\w+)\)", v["query"]).groups()) for v in found]


def interpolated(board, expr, *, span=3600, step=60, **chosen):
    """As Grafana does, it replaces a variable's name wherever it stands, in a string too. Those not chosen are All."""
    values = {"__range": f"{span}s", "__interval": f"{step}s", "__interval_ms": str(1000 * step)}
    values |= {"__range_s": str(span), "__rate_interval": f"{max(4 * step, 300)}s"}
    for variable in board["templating"]["list"]:
        name = variable["name"]
        values[name] = chosen.get(name, variable.get("allValue", ""))

    def value(match):
        name = match["plain"] or match["braced"] or match["old"]
        return escape_regex(chosen[name]) if match["regex"] and name in chosen else values.get(name, match[0])

    return re.sub(r"\$(?P<plain>\w+)|\$\{(?P<braced>\w+)(?P<regex>:regex)?\}|\[\[(?P<old>\w+)\]\]", value, expr)
