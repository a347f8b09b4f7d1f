"""Parses PromQL into a small tree of our own.

The parser accepts more than Prometheus 2.42, the oldest server that fleetgen supports. `parse` refuses the functions
and the common spellings that 2.42 lacks, and `fleetgen.promql.dialects` finds the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, cached_property

from fleetgen.dataclass import dataclass
from fleetgen.promql.library import MAX_DEPTH, library_tree
from fleetgen.promql.nodes import COMPARISONS, Aggregate, Binary, Call, Expr, Literal, Matcher, QueryError, Select
from fleetgen.promql.quick import quick_tree

__all__ = [
    "ABSENCES",
    "COMPARISONS",
    "MAX_DEPTH",
    "RATES",
    "Aggregate",
    "Binary",
    "Call",
    "Expr",
    "Literal",
    "Matcher",
    "Query",
    "QueryError",
    "Select",
    "children",
    "parse",
    "parse_any",
    "walk",
]

RATES = frozenset({"rate", "irate", "increase"})
ABSENCES = frozenset({"absent", "absent_over_time"})


@dataclass(frozen=True, eq=False)
class Query:
    """A parsed query, with its text."""

    root: Expr
    text: str

    @cached_property
    def selectors(self) -> tuple[Select, ...]:
        found, waiting = [], [self.root]
        while waiting:  # as `walk` does, in a third of its time
            if type(node := waiting.pop()) is Select:
                found.append(node)
            elif type(node) is Binary:
                waiting += node.right, node.left
            else:
                waiting += children(node)[::-1]
        return tuple(found)

    @cached_property
    def metrics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(selector.metric for selector in self.selectors))

    def can_answer(self, exists: Callable[[str], bool], *, by_absence: bool = True) -> bool:
        """Whether the query can return anything when only some of the metrics that it reads exist.

        Without `by_absence`, it does not count that `absent()` returns 1 for a metric that does not exist.
        """
        return all(map(exists, self.metrics)) or _can_answer(self.root, exists, by_absence)

    def always_absent(self, exists: Callable[[str], bool]) -> list[str]:
        """The metrics that do not exist, and so fix the result of an `absent()` test or of the whole query for ever."""
        if not any(map(exists, self.metrics)):  # as with `sum(metric) or vector(0)`
            return sorted(self.metrics)
        tested = (node.arguments[0] for node in walk(self.root) if isinstance(node, Call) and node.function in ABSENCES)
        nodes = (node for argument in tested if not _can_answer(argument, exists, True) for node in walk(argument))
        return sorted({node.metric for node in nodes if isinstance(node, Select) and not exists(node.metric)})


@cache
def parse(text: str) -> Query:
    """Parses an instant query. Raises QueryError if fleetgen does not support it."""
    return Query(quick_tree(text) or library_tree(text, strict=True), text)


def parse_any(text: str) -> Query:
    """Parses a query that fleetgen does not emit, and which may therefore use all that the parser knows.

    A selector that does not start with a name has "" as its `metric`. Raises QueryError if the text is not PromQL.
    """
    return Query(library_tree(text, strict=False), text)


def children(node: Expr) -> tuple[Expr, ...]:
    if isinstance(node, Binary):
        return node.left, node.right
    if isinstance(node, Aggregate):
        return (node.argument, node.parameter) if node.parameter else (node.argument,)
    return node.arguments if isinstance(node, Call) else ()


def walk(root: Expr) -> Iterator[Expr]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += children(node)[::-1]


def _can_answer(node: Expr, exists: Callable[[str], bool], by_absence: bool) -> bool:
    match node:
        case Select():
            return exists(node.metric)
        case Call() if by_absence and node.function in ABSENCES:
            return True
        case Binary(operator="or"):
            return _can_answer(node.left, exists, by_absence) or _can_answer(node.right, exists, by_absence)
        case Binary(operator="unless"):
            return _can_answer(node.left, exists, by_absence)
    return all(_can_answer(child, exists, by_absence) for child in children(node))
