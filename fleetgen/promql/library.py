"""Parses any PromQL with promql-parser, and converts its tree into ours."""

from __future__ import annotations

import re
from itertools import accumulate
from typing import Any

import promql_parser as parser

from fleetgen.promql.nodes import (
    AGGREGATIONS,
    OVER_TIME,
    Aggregate,
    Binary,
    Call,
    Expr,
    Literal,
    Matcher,
    QueryError,
    Select,
)
from fleetgen.promql.text import STRING_OR_COMMENT

_OTHER_FUNCTIONS = """
    abs absent acos acosh asin asinh atan atanh ceil changes clamp clamp_max clamp_min cos cosh day_of_month day_of_week
    day_of_year days_in_month deg delta deriv exp floor histogram_quantile hour idelta increase irate
    label_join label_replace ln log10 log2 minute month pi predict_linear rad rate resets round scalar sgn sin sinh sort
    sort_desc sqrt tan tanh time timestamp vector year
"""
_FUNCTIONS = {*_OTHER_FUNCTIONS.split(), *OVER_TIME}
_NEWER_SYNTAX = re.compile(r"\[\s*[\d.]+\s*[\]:]|:\s*[\d.]+\s*\]|\boffset\s+-?[\d.]+(?![\w.])|[{,]\s*\"\"\s*[=!}]")
# A range, step or offset that is a bare number. The parser panics on one that is not finite or too large.
_BARE_DURATION = re.compile(
    r"(?:\[|\boffset\b|:(?=[^\[\]]*\]))[-+\s]*(inf|nan|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?![\w.])", re.IGNORECASE
)
_MATCH_OPERATORS = {"MatchOp.Equal": "=", "MatchOp.NotEqual": "!=", "MatchOp.Re": "=~", "MatchOp.NotRe": "!~"}
MAX_DEPTH = 100


def _bare(text: str) -> str:
    return STRING_OR_COMMENT.sub(lambda match: "" if match[0].startswith("#") else '""', text)


def library_tree(text: str, strict: bool) -> Expr:
    """The query's tree. With `strict`, it must be an instant query that Prometheus 2.42 has. Raises QueryError."""
    bare = _bare(text)
    if strict and (placeholder := re.search(r"\$\w+", bare)):
        raise QueryError(f"there is no placeholder or threshold called {placeholder[0]}")
    if strict and _NEWER_SYNTAX.search(bare):
        raise QueryError("Prometheus 2 needs a unit on each duration, and metric and label names without quotes")
    if endless := next((seconds for seconds in _BARE_DURATION.findall(bare) if not float(seconds) < 2**63), None):
        raise QueryError(f"`{endless}` cannot be a duration")
    if max(accumulate({"(": 1, ")": -1}[mark] for mark in re.findall(r"[()]", bare)), default=0) > MAX_DEPTH:
        raise QueryError(f"it is nested more than {MAX_DEPTH} deep")
    try:
        root = parser.parse(text)
        while isinstance(root, parser.ParenExpr):
            root = root.expr
        if strict and isinstance(root, parser.MatrixSelector | parser.SubqueryExpr | parser.StringLiteral):
            raise QueryError("it must give one value for each series, not a range or text")
        return _convert(root, strict, 0)
    except RecursionError:
        raise QueryError("it is nested too deeply") from None
    except (ValueError, OverflowError) as error:
        raise QueryError(str(error)) from None


def _seconds(duration: Any) -> int:
    return int(duration.total_seconds()) if duration else 0


def _convert(node: Any, strict: bool, lookback: int, function: str = "") -> Expr:
    match node:
        case parser.NumberLiteral() | parser.StringLiteral():
            return Literal(node.val)
        case parser.ParenExpr() | parser.UnaryExpr():
            return _convert(node.expr, strict, lookback, function)
        case parser.VectorSelector():
            return _select(node, strict, 0, lookback, function)
        case parser.MatrixSelector():
            return _select(node.vector_selector, strict, _seconds(node.range), lookback, function)
        case parser.SubqueryExpr():
            return _convert(node.expr, strict, lookback + _seconds(node.range) + _seconds(node.offset), function)
        case parser.Call():
            called = node.func
            if strict and called.name not in _FUNCTIONS:
                raise QueryError(f"{called.name}() is not in both Prometheus 2.42 and 3")
            arguments = tuple(_convert(argument, strict, lookback, called.name) for argument in node.args)
            return Call(called.name, arguments, called.return_type == parser.ValueType.Scalar)
        case parser.AggregateExpr():
            return _aggregate(node, strict, lookback)
    return _binary(node, strict, lookback)


def _select(node: Any, strict: bool, window: int, lookback: int, function: str) -> Select:
    if (strict and not node.name) or node.matchers.or_matchers:
        raise QueryError("each selector must start with a metric's name and cannot hold `or`")
    matchers = tuple(Matcher(m.name, _MATCH_OPERATORS[repr(m.op)], m.value) for m in node.matchers.matchers)
    return Select(node.name or "", matchers, window, lookback + window + _seconds(node.offset), function)


def _aggregate(node: Any, strict: bool, lookback: int) -> Aggregate:
    operator, modifier, parameter = str(node.op), node.modifier, node.param
    if strict and operator not in AGGREGATIONS:
        raise QueryError(f"{operator} is not in Prometheus 2.42")
    return Aggregate(
        operator,
        _convert(node.expr, strict, lookback, operator),
        labels=tuple(modifier.labels) if modifier else (),
        without=bool(modifier) and modifier.type == parser.AggModifierType.Without,
        parameter=None if parameter is None else _convert(parameter, strict, lookback),
    )


def _binary(node: Any, strict: bool, lookback: int) -> Binary:
    modifier = node.modifier
    sides = str(node.op), _convert(node.lhs, strict, lookback), _convert(node.rhs, strict, lookback)
    if modifier is None:
        return Binary(*sides)
    if strict and (modifier.fill_values.lhs is not None or modifier.fill_values.rhs is not None):
        raise QueryError("fill() is not in Prometheus 2.42")
    matching, cardinality = modifier.matching, parser.VectorMatchCardinality
    labels = tuple(matching.labels) if matching else ()
    on = bool(matching) and matching.type == parser.LabelModifierType.Include
    many = (
        "left" if modifier.card == cardinality.ManyToOne else "right" if modifier.card == cardinality.OneToMany else ""
    )
    return Binary(
        *sides,
        labels if on else None,
        () if on else labels,
        many,
        tuple(modifier.group_labels or ()),
        modifier.return_bool,
    )
