"""Puts a record's query in the place of the record."""

from __future__ import annotations

import re
from collections.abc import Mapping
from textwrap import indent

from fleetgen.promql.text import STRING_OR_COMMENT

_DURATION = r"\d\w*"


def inlined(query: str, records: Mapping[str, str], step: str) -> str:
    """The query with the records' queries in the place of their selectors, which must have no matchers.

    The past of a record becomes a subquery, with `step` as the interval at which it would have been recorded.
    """
    selector = (
        rf"(?<![\w:])(?P<name>{'|'.join(map(re.escape, records))})(?![\w:])"
        rf"(?:\[(?P<range>{_DURATION})(?::(?P<step>{_DURATION}))?\])?(?P<offset> offset {_DURATION})?"
    )

    def replaced(token: re.Match[str]) -> str:
        if not token["name"]:
            return token[0]
        line = query[query.rfind("\n", 0, token.start()) + 1 :]
        margin = line[: len(line) - len(line.lstrip(" "))]
        own = f"(\n{indent(records[token['name']], margin + '  ')}\n{margin})"
        if token["range"]:
            return f"{own}[{token['range']}:{token['step'] or step}]{token['offset'] or ''}"
        return f"last_over_time({own}[{step}:{step}]{token['offset']})" if token["offset"] else own

    return re.sub(f"{STRING_OR_COMMENT.pattern}|{selector}", replaced, query)
