"""Says whether two texts are the same query, so that a loaded rule can be compared with the one that was written.

Prometheus prints a query in its own spelling: other spaces, quotes, units and number formats, no comments, and sorted
matchers. This reads promql-parser's own tree, because that of `tree` leaves out what label flow does not need, such as
a unary minus or a subquery's step.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Hashable, Iterator
from itertools import accumulate
from typing import Any

import promql_parser as parser

from fleetgen.promql.text import STRING_OR_COMMENT
from fleetgen.promql.tree import MAX_DEPTH

_ESCAPE = re.compile(rb"""\\(?:[abfnrtv\\'"]|[0-3][0-7]{2}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})""")
_TIMESTAMP = re.compile(r"@\s*([-+]?)\s*([0-9.][\w.]*(?:(?<=[eE])[-+][0-9]+)?)")


def fingerprint(query: str) -> Hashable:
    """A value that is equal for two spellings of one query, and differs for any two other queries.

    Text that cannot be parsed is equal only to the same text.
    """
    try:
        text = STRING_OR_COMMENT.sub(_as_hex, query)
        if max(accumulate(1 if mark == "(" else -1 for mark in re.findall("[()]", text)), default=0) > 2 * MAX_DEPTH:
            return query  # deep enough, it would overflow the parser's stack
        # The parser panics when it is asked for a time before 1970, so the times are read here, in their order.
        times = tuple(_milliseconds(*match) for match in _TIMESTAMP.findall(text))
        return tuple(_nodes(parser.parse(text))), times
    except (ValueError, OverflowError):
        return query


def _as_hex(match: re.Match[str]) -> str:
    """A string literal as the hex digits of its bytes, and a comment as nothing.

    The parser reads escapes where Prometheus does not (between backticks), and takes `\\xNN` for a character where
    Prometheus takes a byte.
    """
    if match[0].startswith("#"):
        return ""
    content = match[0][1:-1].encode()
    return f'"{(content if match[0].startswith("`") else _ESCAPE.sub(_unescaped, content)).hex()}"'


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return codecs.decode(escape[0], "unicode_escape").encode("utf-8" if escape[0][1:2] in b"uU" else "latin-1")


def _milliseconds(sign: str, number: str) -> int:
    seconds = float(parser.parse(sign + number).val)  # type: ignore[attr-defined]
    return int(1000 * seconds + (0.5 if seconds > 0 else -0.5))  # Prometheus rounds a half away from zero


def _nodes(root: Any) -> Iterator[Hashable]:
    """Each node before its operands. A node says how many it has, so this order fixes the tree without brackets."""
    waiting = [root]
    while waiting:
        match node := waiting.pop():
            case parser.ParenExpr():
                waiting.append(node.expr)
            case parser.NumberLiteral():
                yield "number", str(node.val)  # as text, NaN equals itself
            case parser.StringLiteral():
                yield "string", node.val
            case parser.VectorSelector():
                yield "selector", node.name, _matchers(node.matchers), _time_shift(node)
            case parser.MatrixSelector():
                yield "range", node.range
                waiting.append(node.vector_selector)
            case parser.SubqueryExpr():
                yield "subquery", node.range, node.step, _time_shift(node)
                waiting.append(node.expr)
            case parser.UnaryExpr():
                yield "minus"  # the parser drops a unary plus
                waiting.append(node.expr)
            case parser.Call():
                yield "call", node.func.name, len(node.args)
                waiting += reversed(node.args)
            case parser.AggregateExpr():
                yield "aggregation", str(node.op), _grouping(node.modifier)
                waiting += [node.expr] if node.param is None else [node.expr, node.param]
            case parser.BinaryExpr():
                yield "binary", str(node.op), *_matching(node.modifier)
                waiting += [node.rhs, node.lhs]
            case _:
                raise ValueError(f"{type(node).__name__} is not a known kind of node")


def _matchers(matchers: Any) -> Hashable:
    alternatives = (matchers.matchers, *matchers.or_matchers)
    return tuple(frozenset((m.name, repr(m.op), m.value) for m in alternative) for alternative in alternatives)


def _time_shift(node: Any) -> Hashable:
    """The offset, and which kind of `@` there is."""
    return node.offset, node.at and repr(node.at.type)


def _grouping(modifier: Any) -> Hashable:
    """`by ()` is the same as no clause, and `without ()` is not."""
    if modifier is None:
        return "by", frozenset()
    return "without" if modifier.type == parser.AggModifierType.Without else "by", frozenset(modifier.labels)


def _matching(modifier: Any) -> Iterator[Hashable]:
    """The modifiers of a binary operator that Prometheus prints."""
    if modifier is None:
        return
    if modifier.return_bool:
        yield "bool"
    if (fill := (modifier.fill_values.lhs, modifier.fill_values.rhs)) != (None, None):
        yield "fill", str(fill)
    matching = modifier.matching
    on = matching is not None and matching.type == parser.LabelModifierType.Include
    # Prometheus 2.53 and 3.5 print neither an empty `ignoring ()` nor the `group_left` or `group_right` after it.
    if on or (matching is not None and matching.labels):
        yield "on" if on else "ignoring", frozenset(matching.labels)
        yield repr(modifier.card), frozenset(modifier.group_labels or ())
