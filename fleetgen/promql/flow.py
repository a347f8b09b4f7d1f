"""Follows labels through a query: which ones its result can have, and which it uses without having them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from functools import cache

from fleetgen.dataclass import dataclass
from fleetgen.promql.tree import Aggregate, Binary, Call, Expr, Literal, Query, Select, walk

Labels = frozenset[str]
_NONE: Labels = frozenset()
UNKNOWN = "?"  # a pseudo-label: the result comes from an unknown metric, and may have any labels


@dataclass(frozen=True)
class Flow:
    """What `follow` finds out about a query's labels."""

    labels: Labels  # those that the result can have
    missing: tuple[tuple[str, str], ...]  # a label that the series lack, and the part of the query that needs it
    used: Labels  # every label that the query names


def follow(query: Query, labels_of: Callable[[str], Labels | None]) -> Flow:
    """Follows labels through a query. `labels_of` gives a metric's labels, or None to leave them unchecked."""
    return _follow(query, tuple(map(labels_of, query.metrics)))


@cache
def _follow(query: Query, inputs: tuple[Labels | None, ...]) -> Flow:
    """Cached, since clusters share most of their rules."""
    by_metric = {
        name: labels for name, labels in zip(query.metrics, inputs, strict=True) if UNKNOWN not in (labels or ())
    }
    follower = _Follower(by_metric.get)
    labels = follower.labels(query.root)
    labels = frozenset({UNKNOWN}) if labels is None else labels
    return Flow(labels, tuple(dict.fromkeys(follower.missing)), frozenset(follower.used))


def is_scalar(node: Expr) -> bool:
    if isinstance(node, Binary):
        return is_scalar(node.left) and is_scalar(node.right)
    return isinstance(node, Literal) or (isinstance(node, Call) and node.scalar)


def _text(node: Expr | None) -> str:
    return str(node.value) if isinstance(node, Literal) else ""


@dataclass
class _Follower:
    labels_of: Callable[[str], Labels | None]
    missing: list[tuple[str, str]] = field(default_factory=list)
    used: set[str] = field(default_factory=set)
    excused: set[str] = field(default_factory=set)  # labels that an `or` branch on an unknown metric would have given

    def labels(self, node: Expr) -> Labels | None:
        match node:
            case Select():
                labels = self.labels_of(node.metric)
                self._need(labels, tuple([matcher.label for matcher in node.matchers]), node.metric)
                return labels
            case Call():
                return self._call(node)
            case Aggregate():
                return self._aggregate(node)
            case Binary():
                return self._binary(node)
        return _NONE

    def _need(self, labels: Labels | None, wanted: tuple[str, ...], where: str) -> None:
        self.used.update(wanted)
        if labels is not None and not labels.issuperset(wanted):
            known = {"", "__name__", *labels, *self.excused}
            self.missing += [(label, where) for label in wanted if label not in known]

    def _call(self, node: Call) -> Labels | None:
        results = [(argument, self.labels(argument)) for argument in node.arguments]
        labels = next((labels for argument, labels in results if not is_scalar(argument)), _NONE)
        if node.scalar or labels is None:
            return _NONE if node.scalar else None
        strings = tuple(map(_text, node.arguments[1:]))
        match node.function, node.arguments:
            case "label_replace" | "label_join", _:
                self._need(labels, strings[2:3] if node.function == "label_replace" else strings[2:], node.function)
                return labels | {strings[0]}
            case "absent" | "absent_over_time", (argument,):
                matchers = argument.matchers if isinstance(argument, Select) else ()
                return frozenset(matcher.label for matcher in matchers if matcher.operator == "=")
            case "histogram_quantile", _:
                self._need(labels, ("le",), node.function)
                return labels - {"le"}
        return labels

    def _aggregate(self, node: Aggregate) -> Labels | None:
        labels = self.labels(node.argument)
        if node.parameter:
            self.labels(node.parameter)
        if not node.without:
            self._need(labels, node.labels, f"{node.operator} by")
        if labels is None or node.operator in ("topk", "bottomk"):
            return labels
        kept = labels - set(node.labels) if node.without else labels & set(node.labels)
        return kept | {_text(node.parameter)} if node.operator == "count_values" else kept

    def _binary(self, node: Binary) -> Labels | None:
        left, right = self.labels(node.left), self.labels(node.right)
        if is_scalar(node.left) or is_scalar(node.right):
            return right if is_scalar(node.left) else left
        for side in (left, right):
            self._need(side, node.on or (), f"{node.operator} on")
        if node.operator == "or":
            for branch in (branch for branch, labels in ((node.left, left), (node.right, right)) if labels is None):
                groupings = (inner for inner in walk(branch) if isinstance(inner, Aggregate) and not inner.without)
                self.excused.update(label for grouping in groupings for label in grouping.labels)
            return right if left is None else left | (right or _NONE)
        if node.operator == "unless":
            return left
        if left is None or right is None:
            return None
        if node.on is None and not node.many:
            # Without `on`, a label that only one side has keeps the two from ever matching.
            self._need(left & right, tuple(sorted((left ^ right) - set(node.ignoring))), f"one side of {node.operator}")
        if node.operator == "and":
            return left
        if node.many:
            many, one = (left, right) if node.many == "left" else (right, left)
            self._need(one, node.include, f"group_{node.many}")
            return many | set(node.include)
        return left - set(node.ignoring) if node.on is None else left & set(node.on)
