"""Parses the usual forms of PromQL, several times faster than the library and the conversion of its tree.

It gives up on anything else, and on every mistake, so the library alone decides what is refused and why. It is fast
because its tokens are large, such as a whole selector or an operator with its modifiers, and each is read only once.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from fleetgen.promql.library import library_tree
from fleetgen.promql.nodes import (
    AGGREGATIONS,
    COMPARISONS,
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

# The types of expressions are `s`calar, `v`ector, `r`ange and `t`ext.
_ARGUMENTS = {
    **dict.fromkeys(OVER_TIME, "r"),
    **dict.fromkeys(("changes", "delta", "deriv", "idelta", "increase", "irate", "rate", "resets"), "r"),
    **dict.fromkeys(("abs", "absent", "ceil", "exp", "floor", "ln", "log2", "scalar", "sgn", "sqrt"), "v"),
    **dict.fromkeys(("sort", "sort_desc", "timestamp"), "v"),
    **dict.fromkeys(("avg", "count", "group", "max", "min", "stddev", "stdvar", "sum"), "v"),
    **dict.fromkeys(("bottomk", "topk", "quantile", "histogram_quantile"), "sv"),
    "clamp": "vss",
    "clamp_max": "vs",
    "clamp_min": "vs",
    "round": "vs?",
    "time": "",
    "vector": "s",
    "count_values": "tv",
    "label_join": "vttt+",
    "label_replace": "vtttt",
    "predict_linear": "rs",
    "quantile_over_time": "sr",
}
_SIGNATURES = {name: re.compile(types).fullmatch for name, types in _ARGUMENTS.items()}
_PRECEDENCE = {"or": 1, "and": 2, "unless": 2, **dict.fromkeys(COMPARISONS, 3), "+": 4, "-": 4, "*": 5, "/": 5, "%": 5}
_POWER = 6
_KEYWORDS = {
    *AGGREGATIONS,
    *("and", "or", "unless", "atan2", "bool", "by", "without", "on", "ignoring", "group_left", "group_right", "offset"),
    *("inf", "nan", "start", "end", "step", "range", "limitk", "limit_ratio", "fill", "fill_left", "fill_right"),
    *("anchored", "smoothed", "min_of", "max_of"),
}
_UNITS = {"y": 365 * 86400, "w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_DEEPEST = 60

_GAP, _END = r"[ \t\r\n]*", r"(?![\w:.])"
_LABELS = r"\([\w, \n]*\)"
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"|`[^`]*`'
_OFFSET = rf"(?:{_GAP}(?<![\w:])offset (\w+){_END})?"
_FORMS = {
    "operator": rf"((?:and|or|unless){_END}|[=!<>]=|[-+*/%^<>])({_GAP}bool{_END})?(?:{_GAP}(on|ignoring) ?({_LABELS})"
    rf"(?:{_GAP}group_(left|right){_END}(?: ?({_LABELS})|(?!{_GAP}[(#])))?)?",
    "call": rf"([a-z_0-9]+)(?: (by|without) ?({_LABELS}))?{_GAP}\(",
    "number": rf"(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:e[-+]?[0-9]{{1,2}})?{_END}",
    "selector": rf'([A-Za-z][\w:]*)(\{{[^"`}}]*(?:(?:{_STRING})[^"`}}]*)*\}})?(?:\[(\w+)\])?{_OFFSET}',
    "subquery": rf"\[(\w+):(\w*)\]{_OFFSET}",
    "text": r'"[^"\\\n]*"',
}
_PATTERNS = {kind: re.compile(form, re.ASCII) for kind, form in _FORMS.items()}
_UNGROUPED = "|".join(re.sub(r"(?<!\\)\((?![?#])", "(?:", form) for form in _FORMS.values())
_TOKEN = re.compile(rf"(?:[ \t\r\n]+|#[^\r\n]*)*([(),]|{_UNGROUPED}|\w+|.|\Z)", re.ASCII | re.DOTALL)
_MATCHER = re.compile(rf" ?([A-Za-z]\w*)(=~|!~|!=|=)({_STRING})(?:,|\Z)", re.ASCII)
_PLAIN_REGEX = re.compile(r"(?:[\w$|:/ -]|\.[*+]?){0,2000}", re.ASCII)
_DURATION = re.compile("".join(f"(?:([1-9][0-9]{{0,8}}){unit})?" for unit in _UNITS))

_Typed = tuple[Expr, str, int]  # an expression, its type, and its depth


class _UnusualError(Exception):
    """The text is left to the library."""


def _require(condition: object) -> None:
    if not condition:
        raise _UnusualError


def _seconds(duration: str | None) -> int:
    if not duration:
        return 0
    if not (match := _DURATION.fullmatch(duration)):
        raise _UnusualError
    seconds = sum(int(count or 0) * size for count, size in zip(match.groups(), _UNITS.values(), strict=True))
    _require(seconds < 2**32)
    return seconds


def _labels(listed: str | None) -> tuple[str, ...]:
    labels = tuple(label.strip() for label in listed[1:-1].split(",")) if listed and listed != "()" else ()
    _require(all(label.isidentifier() and label.lower() not in _KEYWORDS for label in labels))
    return labels


@lru_cache(maxsize=4096)
def _matcher(label: str, operator: str, literal: str) -> Matcher:
    _require(label.lower() not in _KEYWORDS)
    if "\\" not in literal and literal.isprintable() and ("~" not in operator or _PLAIN_REGEX.fullmatch(literal[1:-1])):
        return Matcher(label, operator, literal[1:-1])
    select = library_tree(f"x{{{label}{operator}{literal}}}", strict=True)
    assert isinstance(select, Select)
    return select.matchers[0]


def _selector(name: str, braces: str | None, window: str | None, offset: str | None) -> _Typed:
    inside = braces[1:-1] if braces else ""
    found = _MATCHER.findall(inside)
    _require(name.lower() not in _KEYWORDS and not _MATCHER.sub("", inside))
    matchers, seconds = tuple([_matcher(*parts) for parts in found]), _seconds(window)
    return Select(name, matchers, seconds, seconds + _seconds(offset)), "r" if window else "v", 1


def _operator(operator: str, boolean: str | None, how: str | None, by: str | None, many: str | None, more: str) -> Any:
    """Its precedence, the types that it takes, and its fields of a `Binary`."""
    precedence, labels, include = _PRECEDENCE.get(operator, _POWER), _labels(by), _labels(more)
    of_sets, compares = precedence <= _PRECEDENCE["and"], operator in COMPARISONS
    _require((compares or not boolean) and not (of_sets and many) and set(labels).isdisjoint(include))
    types = {"vv"} if how or of_sets else {"vv", "vs", "sv"} if compares and not boolean else {"vv", "vs", "sv", "ss"}
    on, ignoring = (labels, ()) if how == "on" else (None, labels)
    return precedence, types, operator, (on, ignoring, many or "", include, bool(boolean))


@lru_cache(maxsize=8192)
def _token(text: str) -> tuple[str, Any]:
    """A token's kind, and what it says. A mark, or the empty token at the end, is its own kind."""
    if text in ("", "(", ")", ","):
        return text, None
    for kind, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(text):
            match kind:
                case "operator":
                    return kind, _operator(*match.groups())
                case "call":
                    _require(match[1] in _SIGNATURES and (match[1] in AGGREGATIONS or not match[2]))
                    return kind, (match[1], _labels(match[3]), match[2] == "without")
                case "subquery":
                    _seconds(match[2])
                    return kind, _seconds(match[1]) + _seconds(match[3])
                case "selector":
                    return "operand", _selector(*match.groups())
                case "number":
                    return "operand", (Literal(float(text)), "s", 1)
            _require(text.isprintable())
            return "operand", (Literal(text[1:-1]), "t", 1)
    raise _UnusualError


def _earlier(node: Expr, seconds: int) -> Expr:
    """The expression inside a subquery that reaches this far back."""
    match node:
        case Select():
            return Select(node.metric, node.matchers, node.window, node.lookback + seconds, node.function)
        case Call():
            return replace(node, arguments=tuple(_earlier(argument, seconds) for argument in node.arguments))
        case Aggregate():
            parameter = node.parameter and _earlier(node.parameter, seconds)
            return replace(node, argument=_earlier(node.argument, seconds), parameter=parameter)
        case Binary():
            return replace(node, left=_earlier(node.left, seconds), right=_earlier(node.right, seconds))
    return node


def _argument(node: Expr, function: str) -> Expr:
    return Select(node.metric, node.matchers, node.window, node.lookback, function) if type(node) is Select else node


def _call(tokens: list[tuple[str, Any]], name: str, labels: tuple[str, ...], without: bool, nesting: int) -> _Typed:
    arguments, types, deepest = [], "", 0
    mark = tokens.pop()[0] if tokens[-1][0] == ")" else ","
    while mark == ",":
        node, kind, depth = _expression(tokens, 0, nesting)
        arguments.append(node)
        types, deepest, mark = types + kind, max(deepest, depth), tokens.pop()[0]
    if mark != ")" or not _SIGNATURES[name](types):
        raise _UnusualError
    if name in AGGREGATIONS:
        parameter = arguments[0] if len(arguments) == 2 else None
        return Aggregate(name, _argument(arguments[-1], name), labels, without, parameter), "v", deepest + 1
    scalar = name in ("scalar", "time")
    return Call(name, tuple([_argument(node, name) for node in arguments]), scalar), "s" if scalar else "v", deepest + 1


def _expression(tokens: list[tuple[str, Any]], weakest: int, nesting: int) -> _Typed:
    """Takes an expression from the end of the list, up to an operator of less than the `weakest` precedence."""
    if nesting > _DEEPEST:
        raise _UnusualError
    form, content = tokens.pop()
    if form == "operand":
        node, kind, depth = content
    elif form == "call":
        node, kind, depth = _call(tokens, content[0], content[1], content[2], nesting + 1)
    elif form == "(":
        node, kind, depth = _expression(tokens, 0, nesting + 1)
        _require(tokens.pop()[0] == ")" and kind in "sv")
    else:
        raise _UnusualError
    if tokens[-1][0] == "subquery":
        _require(kind == "v")
        node, kind = _earlier(node, tokens.pop()[1]), "r"
    while tokens[-1][0] == "operator" and tokens[-1][1][0] >= weakest:
        precedence, types, operator, modifiers = tokens.pop()[1]
        right, right_kind, right_depth = _expression(tokens, precedence + (precedence != _POWER), nesting + 1)
        if kind + right_kind not in types or (depth := max(depth, right_depth) + 1) > 2 * _DEEPEST:
            raise _UnusualError
        node, kind = Binary(operator, node, right, *modifiers), "s" if kind == right_kind == "s" else "v"
    return node, kind, depth


def quick_tree(text: str) -> Expr | None:
    """The tree that the library gives for an instant query, or None if the library must be asked."""
    try:
        tokens = list(map(_token, reversed(_TOKEN.findall(text))))
        node, kind, _ = _expression(tokens, 0, 0)
    except (_UnusualError, QueryError, IndexError):
        return None
    return node if kind in "sv" and tokens[-1][0] == "" else None
