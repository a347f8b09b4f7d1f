"""Parses PromQL into a small tree of our own.

The parser accepts more than Prometheus 2.42, the oldest server that fleetgen supports. `parse` refuses the functions
and the common spellings that 2.42 lacks, and `fleetgen.promql.dialects` finds the rest.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import accumulate
from typing import Any

import promql_parser as parser

from fleetgen.dataclass import dataclass
from fleetgen.promql.text import STRING_OR_COMMENT, quote

_AGGREGATIONS = {
    *("sum", "min", "max", "avg", "group", "stddev", "stdvar", "count", "count_values", "bottomk", "topk", "quantile")
}
_OVER_TIME = "absent avg count last max min present quantile stddev stdvar sum"
_OTHER_FUNCTIONS = """
    abs absent acos acosh asin asinh atan atanh ceil changes clamp clamp_max clamp_min cos cosh day_of_month day_of_week
    day_of_year days_in_month deg delta deriv exp floor histogram_quantile hour idelta increase irate
    label_join label_replace ln log10 log2 minute month pi predict_linear rad rate resets round scalar sgn sin sinh sort
    sort_desc sqrt tan tanh time timestamp vector year
"""
_FUNCTIONS = {*_OTHER_FUNCTIONS.split(), *(f"{name}_over_time" for name in _OVER_TIME.split())}
_NEWER_SYNTAX = re.compile(r"\[\s*[\d.]+\s*[\]:]|:\s*[\d.]+\s*\]|\boffset\s+-?[\d.]+(?![\w.])|[{,]\s*\"\"\s*[=!}]")
# A range, step or offset that is a bare number. The parser panics on one that is not finite or too large.
_BARE_DURATION = re.compile(
    r"(?:\[|\boffset\b|:(?=[^\[\]]*\]))[-+\s]*(inf|nan|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?![\w.])", re.IGNORECASE
)
_MATCH_OPERATORS = {"MatchOp.Equal": "=", "MatchOp.NotEqual": "!=", "MatchOp.Re": "=~", "MatchOp.NotRe": "!~"}
_STRING_OR_PLAIN_REGEX = re.compile(
    r"""([=!]~)(?<=[A-Za-z0-9][=!]~)("(?:[A-Za-z0-9_$|:/ -]{1,2000}+|\.[*+]?){0,20}")|""" + STRING_OR_COMMENT.pattern
)
_REGEX_MARK = "Regex0f1ee7"
MAX_DEPTH = 100
RATES = frozenset({"rate", "irate", "increase"})
ABSENCES = frozenset({"absent", "absent_over_time"})
COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})


class QueryError(ValueError):
    """The text is not PromQL that fleetgen supports."""


@dataclass(frozen=True)
class Matcher:
    label: str
    operator: str
    value: str


@dataclass(frozen=True)
class Literal:
    value: str | float


@dataclass(frozen=True)
class Select:
    """An instant or range selector."""

    metric: str
    matchers: tuple[Matcher, ...]
    window: int = 0  # seconds; 0 for an instant selector
    lookback: int = 0  # how many seconds back it reads: window, offset and enclosing subqueries
    function: str = ""  # the function that it is the direct argument of

    @property
    def text(self) -> str:
        """The selector as PromQL, without a range or offset."""
        return f"{self.metric}{{{', '.join(m.label + m.operator + quote(m.value) for m in self.matchers)}}}"


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Expr, ...]
    scalar: bool = False


@dataclass(frozen=True)
class Aggregate:
    operator: str
    argument: Expr
    labels: tuple[str, ...] = ()
    without: bool = False
    parameter: Expr | None = None


@dataclass(frozen=True)
class Binary:
    operator: str
    left: Expr
    right: Expr
    on: tuple[str, ...] | None = None
    ignoring: tuple[str, ...] = ()
    many: str = ""  # "left" for group_left, "right" for group_right
    include: tuple[str, ...] = ()
    boolean: bool = False  # a comparison that gives 0 or 1 and drops nothing


Expr = Literal | Select | Call | Aggregate | Binary


@dataclass(frozen=True, eq=False)
class Query:
    """A parsed query, with its text."""

    root: Expr
    text: str

    @cached_property
    def selectors(self) -> tuple[Select, ...]:
        return tuple(node for node in walk(self.root) if isinstance(node, Select))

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
    bare = _bare(text)
    if "$" in bare and (placeholder := re.search(r"\$\w+", bare)):
        raise QueryError(f"there is no placeholder or threshold called {placeholder[0]}")
    if _NEWER_SYNTAX.search(bare):
        raise QueryError("Prometheus 2 needs a unit on each duration, and metric and label names without quotes")
    return _parse(text, bare, strict=True)


def parse_any(text: str) -> Query:
    """Parses a query that fleetgen does not emit, and which may therefore use all that the parser knows.

    A selector that does not start with a name has "" as its `metric`. Raises QueryError if the text is not PromQL.
    """
    return _parse(text, _bare(text), strict=False)


def _bare(text: str) -> str:
    if "#" not in text:
        return STRING_OR_COMMENT.sub('""', text)
    return STRING_OR_COMMENT.sub(lambda match: "" if match[0].startswith("#") else '""', text)


def _parse(text: str, bare: str, strict: bool) -> Query:
    durations = _BARE_DURATION.findall(bare) if "[" in bare or "]" in bare or "offset" in bare.casefold() else ()
    if endless := next((seconds for seconds in durations if not float(seconds) < 2**63), None):
        raise QueryError(f"`{endless}` cannot be a duration")
    brackets = re.findall(r"[()]", bare) if bare.count("(") > MAX_DEPTH else ()
    if max(accumulate(1 if mark == "(" else -1 for mark in brackets), default=0) > MAX_DEPTH:
        raise QueryError(f"it is nested more than {MAX_DEPTH} deep")
    if strict and "~" in bare and _REGEX_MARK not in text:
        with suppress(QueryError):  # the message must come from the text as it is
            return Query(_Converter(strict, marked=True).root(_STRING_OR_PLAIN_REGEX.sub(_marked, text)), text)
    return Query(_Converter(strict, marked=False).root(text), text)


def _marked(match: re.Match[str]) -> str:
    """A matcher with a plainly valid regex as one of equality, with its operator in the label's name.

    The parser compiles every regex that it meets, which would be most of its time.
    """
    return f"{_REGEX_MARK}{'1' if match[1] == '=~' else '0'}={match[2]}" if match[1] else match[0]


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


def _seconds(duration: Any) -> int:
    return int(duration.total_seconds()) if duration else 0


@dataclass(frozen=True)
class _Converter:
    """Turns the parser's nodes into ours. Each read of one's attribute is slow, so none is read twice."""

    strict: bool
    marked: bool  # whether the text has been through `_marked`

    def root(self, text: str) -> Expr:
        try:
            root = parser.parse(text)
            while isinstance(root, parser.ParenExpr):
                root = root.expr
            if self.strict and isinstance(root, parser.MatrixSelector | parser.SubqueryExpr | parser.StringLiteral):
                raise QueryError("it must give one value for each series, not a range or text")
            return self._node(root, 0)
        except RecursionError:
            raise QueryError("it is nested too deeply") from None
        except (ValueError, OverflowError) as error:
            raise QueryError(str(error)) from None

    def _node(self, node: Any, lookback: int, function: str = "") -> Expr:
        match type(node):
            case parser.VectorSelector:
                return self._select(node, 0, lookback, function)
            case parser.BinaryExpr:
                return self._binary(node, lookback)
            case parser.AggregateExpr:
                return self._aggregate(node, lookback)
            case parser.NumberLiteral | parser.StringLiteral:
                return Literal(node.val)
            case parser.ParenExpr | parser.UnaryExpr:
                return self._node(node.expr, lookback, function)
            case parser.MatrixSelector:
                return self._select(node.vector_selector, _seconds(node.range), lookback, function)
            case parser.SubqueryExpr:
                return self._node(node.expr, lookback + _seconds(node.range) + _seconds(node.offset), function)
        called = node.func
        if (name := called.name) not in _FUNCTIONS and self.strict:
            raise QueryError(f"{name}() is not in both Prometheus 2.42 and 3")
        arguments = tuple([self._node(argument, lookback, name) for argument in node.args])
        return Call(name, arguments, called.return_type == parser.ValueType.Scalar)

    def _select(self, node: Any, window: int, lookback: int, function: str) -> Select:
        name, given = node.name, node.matchers
        if (self.strict and not name) or given.or_matchers:
            raise QueryError("each selector must start with a metric's name and cannot hold `or`")
        matchers = tuple([_matcher(m.name, repr(m.op), m.value, self.marked) for m in given.matchers])
        return Select(name or "", matchers, window, lookback + window + _seconds(node.offset), function)

    def _aggregate(self, node: Any, lookback: int) -> Aggregate:
        operator, modifier, parameter = str(node.op), node.modifier, node.param
        if self.strict and operator not in _AGGREGATIONS:
            raise QueryError(f"{operator} is not in Prometheus 2.42")
        return Aggregate(
            operator,
            self._node(node.expr, lookback, operator),
            labels=tuple(modifier.labels) if modifier else (),
            without=bool(modifier) and modifier.type == parser.AggModifierType.Without,
            parameter=None if parameter is None else self._node(parameter, lookback),
        )

    def _binary(self, node: Any, lookback: int) -> Binary:
        modifier = node.modifier
        sides = str(node.op), self._node(node.lhs, lookback), self._node(node.rhs, lookback)
        if modifier is None:
            return Binary(*sides)
        if self.strict and ((fill := modifier.fill_values).lhs is not None or fill.rhs is not None):
            raise QueryError("fill() is not in Prometheus 2.42")
        matching, card, cardinality = modifier.matching, modifier.card, parser.VectorMatchCardinality
        labels = tuple(matching.labels) if matching else ()
        on = bool(matching) and matching.type == parser.LabelModifierType.Include
        return Binary(
            *sides,
            labels if on else None,
            () if on else labels,
            "left" if card == cardinality.ManyToOne else "right" if card == cardinality.OneToMany else "",
            tuple(modifier.group_labels or ()),
            modifier.return_bool,
        )


@cache
def _matcher(label: str, operator: str, value: str, marked: bool) -> Matcher:
    if marked and _REGEX_MARK in label:
        label, _, matches = label.partition(_REGEX_MARK)
        return Matcher(label, "=~" if matches == "1" else "!~", value)
    return Matcher(label, _MATCH_OPERATORS[operator], value)
