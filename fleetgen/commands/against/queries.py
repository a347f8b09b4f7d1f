"""Finds the PromQL in rule files, Kubernetes objects and Grafana dashboards.

All of these keep a query under the key `expr`, so one search serves them, however they are wrapped or nested.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fleetgen.commands.against.documents import DocumentError, Located, Stream, documents
from fleetgen.commands.against.grafana import Variables, mapping, variable_query
from fleetgen.load.read import UNREADABLE, decode
from fleetgen.problems import Check, Position, Problem, RefusedError
from fleetgen.promql.tree import Expr, QueryError, parse_any
from fleetgen.vendors import EXPORTERS

UNCHECKED = Check(
    "against/unchecked", "A query or file that fleetgen cannot read may lose a metric like any other.", warning=True
)

_SUFFIXES = (".yaml", ".yml", ".json", ".rules")
_MAX_BYTES = 64 << 20
_OUTPUT_MARK = ".fleetgen.json"
_HOLDS_QUERIES = re.compile(r"""(?m)(?:^|[\s{,])["']?(?:expr|templating)["']?\s*:""")
_DOCUMENT_KEY = re.compile(r"json|.+\.(json|ya?ml|rules)")
_IN_LEGEND = re.compile(r"\{\{\s*(\w+)\s*\}\}|\$\{__field\.labels\.(\w+)")
_IN_TEMPLATE = re.compile(r"""(?:\$labels|\.Labels)(?:\.(\w+)|\s+"(\w+)")""")
# These keys hold PromQL for KEDA and prometheus-adapter, and much else elsewhere, so they count only with a GPU metric.
_AUTOSCALER_KEYS = ("query", "seriesQuery")
_GPU_PREFIXES = [exporter.metric_prefix for exporter in EXPORTERS if exporter.metric_prefix]
_LEGENDS = ("legendFormat", "titleFormat", "textFormat")
_BY_HAND = "Check it by hand against the output's ServiceMonitors and values."


@dataclass(frozen=True, eq=False)
class ExistingQuery:
    """One query of the user's."""

    owner: str  # such as "the alert `GpuHot`"
    text: Located
    roots: tuple[Expr, ...]  # several where a variable chooses a part of it
    shown: Mapping[str, Located]  # the labels that a legend, an annotation or a variable reads from its result
    record: str = ""  # the metric that it records
    set_labels: frozenset[str] = frozenset()  # those that its rule sets
    lists_values: bool = False  # it fills a variable


@dataclass
class Inventory:
    """All that was found in the user's files."""

    queries: list[ExistingQuery] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    files: int = 0
    foreign: int = 0  # queries of other data sources, such as Loki


@dataclass(frozen=True)
class _Scope:
    """What a part of a document inherits from the parts around it."""

    owner: str = "a query"
    source: Any = None
    variables: Variables | None = None  # None outside a dashboard


def inventory(paths: Sequence[Path], spec: Path) -> Inventory:
    found, seen = Inventory(), {os.path.realpath(spec)}
    for path in paths:
        before, repeated = (len(found.queries), len(found.problems), found.foreign), False
        for file in _files(path, found.problems):
            if (real := os.path.realpath(file)) in seen:
                repeated |= real != os.path.realpath(spec)
            else:
                seen.add(real)
                _read(file, found)
        if not repeated and before == (len(found.queries), len(found.problems), found.foreign):
            fix = f"Name rule files, PrometheusRules or dashboards. In a folder, they end in {', '.join(_SUFFIXES)}."
            found.problems.append(UNCHECKED(Position(str(path)), "no query was found here", fix))
    return found


def _unreadable(path: object, error: OSError) -> Problem:
    cause = f"cannot read {path}: {error.strerror}"
    return UNREADABLE(Position(str(path)), cause, "Check the path and its permissions.")


def _files(path: Path, problems: list[Problem]) -> Iterator[Path]:
    """A named file, or a folder's YAML and JSON files, without those in hidden folders and in fleetgen's output."""
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a path that it may not read
        yield path
        return
    visited = set()
    for folder, folders, files in os.walk(path, True, lambda e: problems.append(_unreadable(e.filename, e)), True):
        if (real := os.path.realpath(folder)) in visited or (_OUTPUT_MARK in files and Path(folder) != path):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        names = (name for name in sorted(files) if name.lower().endswith(_SUFFIXES) and not name.startswith("."))
        yield from (Path(folder, name) for name in names)


def _read(path: Path, found: Inventory) -> None:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            cause = f"the file is not checked: it is larger than {_MAX_BYTES >> 20} MiB"
            raise RefusedError(UNCHECKED(Position(str(path)), cause, "Split it."))
        stream = Stream(str(path), decode(data, str(path)))
    except OSError as error:
        found.problems.append(_unreadable(path, error))
    except RefusedError as error:
        found.problems += error.problems
    else:
        found.files += 1
        _Search(found).stream(stream)


@dataclass
class _Search:
    found: Inventory
    seen: dict[int, object] = field(default_factory=dict)  # by id, since an alias repeats its anchor

    def stream(self, stream: Stream) -> None:
        try:
            self._value(documents(stream), _Scope())
        except DocumentError as error:
            if stream.inside is None or _HOLDS_QUERIES.search(stream.text):
                fix = "Correct it or, if it is a template, name what it renders to, such as `helm template`'s output."
                self._unchecked(error.at, "the document", error, fix)
        except RecursionError:
            self._unchecked(stream.position(0), "the document", "it is nested too deeply")

    def _unchecked(self, at: Position, what: str, why: object, fix: str = _BY_HAND) -> None:
        self.found.problems.append(UNCHECKED(at, f"{what} is not checked: {why}", fix))

    def _value(self, value: Any, scope: _Scope, key: str = "") -> None:
        if not isinstance(value, Located | list | dict) or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        if isinstance(value, list):
            for element in value:
                self._value(element, scope, key)
        elif isinstance(value, dict):
            self._mapping(value, scope, key)
        elif key == "gzipJson":
            self._unchecked(value.position(), "the dashboard", "it is compressed", "Name its JSON.")
        elif not scope.variables and _HOLDS_QUERIES.search(value) and ("\n" in value or _DOCUMENT_KEY.fullmatch(key)):
            self.stream(Stream(value.stream.file, str(value), value))

    def _mapping(self, entry: Mapping[str, Any], scope: _Scope, key: str) -> None:
        if not scope.variables and not entry.keys().isdisjoint(("panels", "rows", "templating", "elements")):
            scope = replace(scope, variables=Variables.of(entry))
        if source := entry.get("datasource"):
            scope = replace(scope, source=source)
        if key == "query" and isinstance(kind := entry.get("group") or entry.get("kind"), str):  # Grafana's schema v2
            scope = replace(scope, source={"type": kind})
        scope = replace(scope, owner=_owner(entry, key) or scope.owner)

        if key == "list" and entry.get("type") == "query":
            self._variable(entry.get("query") or entry.get("definition"), scope)
            return
        if entry.get("kind") == "QueryVariable":
            variable = mapping(entry.get("spec"))
            query = mapping(variable.get("query"))
            source = {"type": query.get("group") or query.get("kind")}
            self._variable(query.get("spec"), _Scope(f"the variable `{variable.get('name')}`", source, scope.variables))
            return
        if isinstance(expr := entry.get("expr"), Located):
            self._query(expr, expr, _shown(entry), scope, entry)
        for name in _AUTOSCALER_KEYS if key != "list" else ():
            if isinstance(text := entry.get(name), Located) and any(prefix in text for prefix in _GPU_PREFIXES):
                self._query(text, text, {}, scope, entry)
        uid, included = mapping(entry.get("libraryPanel")).get("uid"), (scope.variables or Variables()).library
        if isinstance(uid, Located) and uid not in included and not entry.get("targets"):
            fix = "Export the dashboard for sharing externally, which includes its library panels."
            self._unchecked(uid.position(), "a library panel", "its queries are not in this file", fix)
        for name, packed in mapping(entry.get("binaryData")).items():
            if isinstance(packed, Located) and _DOCUMENT_KEY.fullmatch(name.removesuffix(".gz")):
                self._unchecked(packed.position(), f"`{name}`", "it is encoded", "Name the decoded file.")
        for name, value in entry.items():
            if name != "expr" or not isinstance(value, Located):
                self._value(value, scope, name)

    def _variable(self, query: Any, scope: _Scope) -> None:
        if isinstance(query, dict):
            query = query.get("query") or query.get("__legacyStringValue") or query.get("expr")
        if isinstance(query, Located):
            promql, labels = variable_query(query)
            self._query(query, promql, dict.fromkeys(labels, query), scope, None)

    def _query(
        self, text: Located, promql: str, shown: Mapping[str, Located], scope: _Scope, entry: Mapping[str, Any] | None
    ) -> None:
        """Adds a query. `entry` is its rule or its panel's target, and None for a variable."""
        variables, rule = scope.variables or Variables(), entry or {}
        if not variables.takes_promql(scope.source):
            self.found.foreign += 1
            return
        if not promql.strip():
            if shown:
                self._unchecked(text.position(), scope.owner, "it names no metric, so any could give its label")
            return
        try:
            texts = [promql] if "alert" in rule or "record" in rule else variables.expansions(promql)
            roots = tuple(parse_any(each).root for each in texts)
        except QueryError as error:
            self._unchecked(text.position(), scope.owner, " ".join(str(error).split()))
            return
        record, labels = rule.get("record"), frozenset(mapping(rule.get("labels")))
        name = record if isinstance(record, str) else ""
        self.found.queries.append(ExistingQuery(scope.owner, text, roots, shown, name, labels, entry is None))


def _owner(entry: Mapping[str, Any], key: str) -> str:
    """What a message calls the rule, panel, variable or annotation, or "" if the entry is none of those."""
    kinds = {"alert": "alert", "record": "record", "title": "alert" if key == "rules" else "panel"}
    if key == "list":
        kinds = {"name": "variable" if entry.get("type") == "query" else "annotation"}
    names = ((kind, entry.get(name)) for name, kind in kinds.items())
    named = (f"the {kind} `{' '.join(name.split())}`" for kind, name in names if name and isinstance(name, str))
    return next(named, "a panel" if key == "panels" else "")


def _shown(entry: Mapping[str, Any]) -> dict[str, Located]:
    """The labels that a target's legend, an annotation's tags or an alert's templates read."""
    texts = [(_IN_LEGEND, entry.get(key)) for key in _LEGENDS] + [(re.compile(r"(\w+)()"), entry.get("tagKeys"))]
    texts += [(_IN_TEMPLATE, text) for key in ("labels", "annotations") for text in mapping(entry.get(key)).values()]
    found = ((text, pattern.findall(text)) for pattern, text in texts if isinstance(text, Located))
    return {first or second: text for text, labels in found for first, second in labels}
