"""Grafana's own syntax: variables in a query, the queries of variables, and references to data sources."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any

from fleetgen.promql.text import STRING_OR_COMMENT
from fleetgen.promql.tree import QueryError

ANY_VALUE = "\ufffc"  # stands in a string for a variable whose value only the dashboard's reader chooses

_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?:[.:][^}]*)?\}|\[\[([A-Za-z_]\w*)(?::\w+)?\]\]")
_STRING_OR_VARIABLE = re.compile(f"{STRING_OR_COMMENT.pattern}|{_VARIABLE.pattern}")
_BEFORE_DURATION = re.compile(r"(?:\[[^\[\]]*|\boffset\s*-?\s*)\Z", re.IGNORECASE)
_UNIT = re.compile(r"(?:ms|[smhdwy])\b")
_NUMBERS = ("__range_s", "__range_ms", "__interval_ms", "__rate_interval_ms", "__from", "__to")
_DURATIONS = ("__range", "__interval", "__rate_interval")  # outside a range, Prometheus 3 reads one as its seconds
_MAX_EXPANSIONS = 200
# The types that take PromQL, and those that do not say: a mixed source, a variable, or schema v2 without a `group`.
_PROMQL_TYPES = re.compile(r"prometheus|victoriametrics-(metrics-)?datasource|^datasource$|mixed|\$|^DataQuery$")
_OTHER_NAMES = re.compile(r"loki|victoria.?logs", re.IGNORECASE)  # the other data sources whose queries are in `expr`


def mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _mappings(value: Any) -> list[Mapping[str, Any]]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def _name(variable: re.Match[str]) -> str:
    return variable[1] or variable[2] or variable[3] or ""


@dataclass(frozen=True)
class Variables:
    """What a dashboard says of its variables and inputs."""

    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of those whose values it lists
    source_types: Mapping[str, str] = field(default_factory=dict)  # of those that choose a data source
    library: frozenset[str] = frozenset()  # the uids of the library panels that an export has included

    @classmethod
    def of(cls, dashboard: Mapping[str, Any]) -> Variables:
        choices: dict[str, tuple[str, ...]] = {}
        types: dict[str, str] = {}
        for entry in _mappings(dashboard.get("__inputs")):
            if entry.get("type") == "datasource":
                types[str(entry.get("name"))] = str(entry.get("pluginId", ""))
        for entry in _mappings(mapping(dashboard.get("templating")).get("list")):
            name, kind, query = str(entry.get("name")), entry.get("type"), entry.get("query")
            current = mapping(entry.get("current")).get("value")
            if kind == "datasource" and isinstance(query, str):
                types[name] = query
            elif kind in ("constant", "textbox") and isinstance(query, str) and "$" not in query:
                # A text box is for its reader to fill, so it has a second choice, and no fixed value in a string.
                choices[name] = (query,) if kind == "constant" else (query, query)
            elif kind in ("custom", "interval") and isinstance(query, str):
                options = (option.rpartition(" : ")[2] for option in re.split(r"(?<!\\),", query))
                choices[name] = tuple(option.strip().replace("\\,", ",") for option in options)
            elif isinstance(current, str) and re.fullmatch(r"[0-9.]+", current):
                choices[name] = (current, current)
        elements = dashboard.get("__elements")
        included = [*mapping(elements), *(str(element.get("uid")) for element in _mappings(elements))]
        return cls(choices, types, frozenset(included))

    def takes_promql(self, source: Any) -> bool:
        """Whether a `datasource` may be a Prometheus. It may, unless the dashboard shows that it is not."""
        kind, name = mapping(source).get("type"), mapping(source).get("uid", source)
        if isinstance(name, str) and (variable := _VARIABLE.fullmatch(name)):
            kind = self.source_types.get(_name(variable), kind)
        if kind and isinstance(kind, str):
            return bool(_PROMQL_TYPES.search(kind))
        return not (isinstance(name, str) and _OTHER_NAMES.search(name))

    def expansions(self, query: str) -> list[str]:
        """The query as PromQL, once for each choice of the variables that stand for a part of its syntax.

        Raises QueryError if such a variable has values that the dashboard does not list.
        """
        parts: list[str | re.Match[str]] = []
        end, bare = 0, ""
        for match in _STRING_OR_VARIABLE.finditer(query):
            parts.append(query[end : match.start()])
            bare, end, name = bare + query[end : match.start()], match.end(), _name(match)
            if not name:
                parts.append(_VARIABLE.sub(self._in_string, match[0]))
            elif _BEFORE_DURATION.search(bare):
                parts.append("5" if _UNIT.match(query, end) else "5m")
            elif name in (*_NUMBERS, *_DURATIONS):
                parts.append("1")
            elif name in self.choices:
                parts.append(match)
            else:
                raise QueryError(f"the variable `{name}` stands for a part of it, and its values are not listed")
            bare += "_"
        parts.append(query[end:])
        varied = {_name(part): dict.fromkeys(self.choices[_name(part)]) for part in parts if not isinstance(part, str)}
        chosen = [dict(zip(varied, row, strict=True)) for row in islice(product(*varied.values()), _MAX_EXPANSIONS + 1)]
        if len(chosen) > _MAX_EXPANSIONS:
            raise QueryError(f"its variables make more than {_MAX_EXPANSIONS} different queries")
        return ["".join(part if isinstance(part, str) else row[_name(part)] for part in parts) for row in chosen]

    def _in_string(self, variable: re.Match[str]) -> str:
        values = self.choices.get(_name(variable), ())
        return values[0] if len(values) == 1 and not re.search(r"[\"'`\\]", values[0]) else ANY_VALUE


def variable_query(text: str) -> tuple[str, tuple[str, ...]]:
    """The PromQL in a variable's query, or "" if it names no series, and the labels that the variable reads."""
    call = re.fullmatch(r"\s*(label_values|label_names|query_result|metrics)\s*\((.*)\)\s*", text, re.DOTALL)
    if not call:
        return text, ()
    if call[1] == "label_values":
        series, _, label = call[2].rpartition(",")
        return series, (label.strip(),) if re.fullmatch(r"\w+", label.strip()) else ()
    return "" if call[1] == "metrics" else call[2], ()
