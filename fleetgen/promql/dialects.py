"""Finds syntax that promql-parser accepts and that Prometheus 2, or every Prometheus, rejects.

The parser's tree forgets how a literal was spelt: `30d` and `2592000` give the same node. So each number, duration and
string is replaced with a numbered marker, and the tree of the marked query shows what each one was used as.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import promql_parser as parser

from fleetgen.dataclass import dataclass
from fleetgen.durations import YEAR
from fleetgen.promql.re2 import rejected_part
from fleetgen.promql.text import STRING_OR_COMMENT, number
from fleetgen.promql.tree import Query

_TOKEN = re.compile(
    STRING_OR_COMMENT.pattern + r"|[A-Za-z_][\w:]*|(?P<numeric>0[xX][0-9a-fA-F]+|\.?\d(?:[eE][-+]\d|[\w.])*)"
)
_DURATION = re.compile(r"(?:\d+(?:ms|[smhdwy]))+")
_LONGEST_DURATION = 2**63 / 1e9  # seconds: Go counts nanoseconds in 64 bits


@dataclass(frozen=True)
class Incompatibility:
    """A part of a query that Prometheus 2 cannot parse."""

    construct: str  # a noun phrase, such as "the duration `30d` as a number"
    fix: str
    in_prometheus_3: bool = True  # whether Prometheus 3 can parse it


@cache
def incompatibilities(query: Query) -> tuple[Incompatibility, ...]:
    """Each part of the query that Prometheus 2 rejects, and whether Prometheus 3 accepts it."""
    return tuple(dict.fromkeys([*_in_literals(query.text), *_in_regexes(query), *_in_characters(query.text)]))


def _in_literals(text: str) -> Iterator[Incompatibility]:
    literals: list[re.Match[str]] = []

    def mark(token: re.Match[str]) -> str:
        if token[0].startswith("#"):
            return ""
        if not token["numeric"] and token[0][0] not in "\"'`":
            return token[0]
        literals.append(token)
        return f"{len(literals)}s" if token["numeric"] else f'"{len(literals)}"'

    marked = re.sub(r"@\s*-", "@", _TOKEN.sub(mark, text))  # the parser cannot give back a time before 1970
    signed = {int(marker) for marker in re.findall(r"\+\s*(\d+)s", marked)}
    for marker, role in sorted(_roles(parser.parse(marked))):
        yield from _misuses(literals[marker - 1][0], role, after_plus=marker in signed)


def _roles(root: Any) -> Iterator[tuple[int, str]]:
    """The markers in a marked query's tree that stand as a `number`, a `duration` or a `label`."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if isinstance(node, parser.NumberLiteral) and math.isfinite(node.val):
            yield abs(int(node.val)), "number"
        if (modifier := getattr(node, "at", None)) and modifier.at:
            yield abs(int(modifier.at.timestamp())), "number"
        for duration in filter(None, (getattr(node, name, None) for name in ("range", "step", "offset"))):
            yield abs(int(duration.total_seconds())), "duration"
        yield from ((int(label), "label") for label in _listed_labels(node) if label.isdecimal())
        waiting += filter(None, (getattr(node, n, None) for n in ("expr", "param", "lhs", "rhs", "vector_selector")))
        waiting += getattr(node, "args", ())


def _listed_labels(node: Any) -> list[str]:
    """The labels in a node's `by`, `without`, `on`, `ignoring`, `group_left` or `group_right`."""
    if not (modifier := getattr(node, "modifier", None)):
        return []
    if isinstance(node, parser.AggregateExpr):
        return list(modifier.labels)
    return [*(modifier.matching.labels if modifier.matching else ()), *(modifier.group_labels or ())]


def _misuses(literal: str, role: str, after_plus: bool) -> Iterator[Incompatibility]:
    if role == "label":
        if literal[1:-1]:
            yield Incompatibility(f"the label name {literal} in quotes", "Write the name without quotes.")
        else:
            yield Incompatibility("an empty label name", "Remove it.", in_prometheus_3=False)
        return
    has_unit = bool(_DURATION.fullmatch(literal))
    value = _value(literal)
    if math.isinf(value):
        yield Incompatibility(f"the number `{literal}`, which is too large", "Write `Inf`.", in_prometheus_3=False)
    elif (has_unit or role == "duration") and value > _LONGEST_DURATION:
        fix = f"Keep it within {int(_LONGEST_DURATION // YEAR)} years."
        yield Incompatibility(f"the duration `{literal}`, which is too long", fix, in_prometheus_3=False)
    elif role == "number" and has_unit:
        fix = f"Write it as a number of seconds: `{literal}` is {number(value)}."
        yield Incompatibility(f"the duration `{literal}` as a number", fix)
    elif role == "duration" and not has_unit:
        yield Incompatibility(f"the number `{literal}` as a duration", "Give it a unit, as in `5m`.")
    elif role == "duration" and after_plus:
        yield Incompatibility(f"the offset `+{literal}`", "Remove the `+`.")


def _value(literal: str) -> float:
    """The value of a number, or a duration in seconds."""
    node: Any = parser.parse(literal)
    return float(node.val)


def _in_regexes(query: Query) -> Iterator[Incompatibility]:
    for matcher in (matcher for selector in query.selectors for matcher in selector.matchers):
        if matcher.operator in ("=~", "!~") and (part := rejected_part(matcher.value)):
            construct = f"`{part}` in the regular expression for `{matcher.label}`"
            yield Incompatibility(construct, "Write it in RE2's syntax.", in_prometheus_3=False)


def _in_characters(text: str) -> Iterator[Incompatibility]:
    strings = "".join(token for token in STRING_OR_COMMENT.findall(text) if not token.startswith("#"))
    if "\ufffd" in strings:
        yield Incompatibility("the character U+FFFD in a string", r"Write it as `\ufffd`.", in_prometheus_3=False)
    if "\f" in STRING_OR_COMMENT.sub("", text):
        yield Incompatibility("a form feed character", "Replace it with a space.", in_prometheus_3=False)
