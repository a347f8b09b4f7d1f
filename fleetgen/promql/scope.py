"""Limits a query to the series that have certain values of a label, by adding a matcher to each of its selectors."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from fleetgen.promql.text import STRING_OR_COMMENT, escape_regex, one_of, quote
from fleetgen.promql.tree import ABSENCES, Query, QueryError, parse

_TEXT = STRING_OR_COMMENT.pattern
_GAP = r"(?:\s|#[^\r\n]*[\r\n])*"
_LABEL_LIST = rf"(?i:by|without|on|ignoring|group_left|group_right){_GAP}\((?:#[^\r\n]*[\r\n]|[^)#])*\)"
_RANGE_OR_NUMBER = r"\[[^\]]*\]|[\d.][\w.]*"
_MATCHERS = rf"""{_GAP}\{{(?P<matchers>(?:{_TEXT}|[^}}"'`#])*)\}}"""
_NAME = rf"(?P<name>[A-Za-z_:][\w:]*)(?:(?P<call>(?={_GAP}\())|{_MATCHERS})?"
# Only the last kind of token can be a selector. The others are matched so that no word in them is taken for one.
_TOKEN = re.compile("|".join((_TEXT, _LABEL_LIST, _RANGE_OR_NUMBER, _NAME)))


def scoped(query: Query, label: str, values: Sequence[str], but: Collection[str] = ()) -> Query:
    """The query as it would read a store that has only the series with these values. It reads all of `but`'s metrics.

    Raises QueryError if a selector cannot be found in the text, as when its metric has the name of a keyword.
    """
    metrics, exact = set(query.metrics) - set(but), one_of(label, values)
    # `absent()` copies the label of an `=` matcher to its result, which would then join differently.
    pattern = f"{label}=~{quote('|'.join(map(escape_regex, values)))}"
    previous = ""

    def with_matcher(token: re.Match[str]) -> str:
        nonlocal previous
        name, within = token["name"], previous
        previous = name or previous
        if name not in metrics or token["call"] is not None:
            return token[0]
        own = token["matchers"] or ""
        return f"{name}{{{pattern if within in ABSENCES else exact}{', ' if own.strip() else ''}{own}}}"

    result = parse(_TOKEN.sub(with_matcher, query.text))
    added = [(selector.metric, len(selector.matchers) + (selector.metric in metrics)) for selector in query.selectors]
    if added != [(selector.metric, len(selector.matchers)) for selector in result.selectors]:
        raise QueryError(f"its selectors cannot be limited by `{label}`")
    return result
