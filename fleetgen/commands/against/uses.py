"""What a query needs of the scraped series: each metric, and each label traced back to the selector that gives it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from fleetgen.checks.values.patterns import regex
from fleetgen.commands.against.grafana import ANY_VALUE
from fleetgen.commands.against.queries import ExistingQuery
from fleetgen.promql.flow import is_scalar
from fleetgen.promql.tree import ABSENCES, Aggregate, Binary, Call, Expr, Literal, Matcher, Select, walk

_KEEP_LABELS = ("topk", "bottomk", "limitk", "limit_ratio")


@dataclass(frozen=True)
class Use:
    """A query's need of a selector's metric or, given `label`, of one of its labels."""

    query: ExistingQuery
    select: Select
    label: str = ""
    matcher: Matcher | None = None  # what the query asks of the label's value
    shown: bool = False  # only a legend, an annotation or a variable reads the label


def matches(matcher: Matcher, value: str) -> bool | None:
    """Whether the matcher takes this value, or None if that depends on a variable or cannot be worked out."""
    if ANY_VALUE in matcher.value:
        return None
    if matcher.operator in ("=", "!="):
        return (matcher.value == value) == (matcher.operator == "=")
    pattern = regex(matcher.value)
    return bool(pattern.fullmatch(value)) == (matcher.operator == "=~") if pattern else None


def metrics_of(select: Select) -> list[str]:
    """The metrics that a selector names, also through `__name__`. Empty if it does not spell them out."""
    if select.metric:
        return [select.metric]
    for matcher in select.matchers:
        if matcher.label == "__name__" and matcher.operator in ("=", "=~"):
            group = re.fullmatch(r"([\w:]*)\((?:\?:)?([\w:|]+)\)([\w:]*)|([\w:|]+)", matcher.value)
            if group:
                return [(group[1] or "") + name + (group[3] or "") for name in (group[2] or group[4]).split("|")]
    return []


def _named(select: Select) -> list[Select]:
    return [replace(select, metric=name) for name in metrics_of(select)]


def _text(node: Expr | None) -> str:
    return str(node.value) if isinstance(node, Literal) else ""


class Tracer:
    """Traces labels through queries, and through the user's own records."""

    def __init__(self, queries: Iterable[ExistingQuery]) -> None:
        self.records: dict[str, list[ExistingQuery]] = {}
        for query in queries:
            if query.record:
                self.records.setdefault(query.record, []).append(query)

    def uses(self, query: ExistingQuery) -> Iterator[Use]:
        for root in query.roots:
            for node in walk(root):
                if isinstance(node, Select):
                    yield from (Use(query, select) for select in _named(node))
                for source, label, matcher in _needs(node):
                    yield from (Use(query, select, label, matcher) for select in self._origins(source, label))
            for label in query.shown:
                yield from (Use(query, select, label, shown=True) for select in self._origins(root, label))

    def _origins(self, root: Expr, label: str) -> Iterator[Select]:
        """The selectors of scraped metrics whose label of this name would reach the result."""
        waiting, followed = [root], set()
        while waiting:
            if not isinstance(node := waiting.pop(), Select):
                waiting += _passing(node, label)
                continue
            for select in _named(node):
                if select.metric not in self.records:
                    yield select
                elif select.metric not in followed:
                    followed.add(select.metric)
                    rules = (rule for rule in self.records[select.metric] if label not in rule.set_labels)
                    waiting += (root for rule in rules for root in rule.roots)


def _needs(node: Expr) -> Iterator[tuple[Expr, str, Matcher | None]]:
    """Each label that a node names, after the expression that must have it, and with any condition on its value."""
    match node:
        case Select():
            narrowing = (m for m in node.matchers if m.label != "__name__" and (m.operator, m.value) != ("=~", ".*"))
            yield from ((node, matcher.label, matcher) for matcher in narrowing)
        case Aggregate(without=False):
            yield from ((node.argument, label, None) for label in node.labels)
        case Call("label_replace", (source, _, _, label, pattern)) if _text(label):
            yield source, _text(label), Matcher(_text(label), "=~", _text(pattern))
        case Call("label_join", (source, _, _, *labels)):
            yield from ((source, _text(label), None) for label in labels)
        case Binary():
            yield from ((side, label, None) for label in node.on or () for side in (node.left, node.right))
            yield from ((node.right if node.many == "left" else node.left, label, None) for label in node.include)


def _passing(node: Expr, label: str) -> list[Expr]:
    """The operands from which a node's result takes the label."""
    match node:
        case Call():
            sets = node.function in ("label_replace", "label_join") and _text(node.arguments[1]) == label
            if sets or node.scalar or node.function in ABSENCES:
                return []
            return [argument for argument in node.arguments if not is_scalar(argument)][:1]
        case Aggregate():
            kept = node.operator in _KEEP_LABELS or (label in node.labels) != node.without
            return [node.argument] if kept and _text(node.parameter) != label else []
        case Binary():
            if node.operator == "or" or is_scalar(node.left) or is_scalar(node.right):
                return [node.left, node.right]
            if node.operator in ("and", "unless"):
                return [node.left]
            if node.many:
                return [node.left if (node.many == "left") != (label in node.include) else node.right]
            return [node.left] if (label not in node.ignoring if node.on is None else label in node.on) else []
    return []
