"""Parses the plan's queries, turning a failure into a problem."""

from __future__ import annotations

from fleetgen.problems import Check, Position, Problem
from fleetgen.promql.tree import Query, QueryError, parse

SYNTAX = Check("query/syntax", "One broken query makes the Prometheus operator skip every rule beside it.")


def parsed(expr: str, owner: str, at: Position | None, problems: list[Problem]) -> Query | None:
    """The parsed query, or None after adding a problem. `owner` names the rule or panel in the message."""
    try:
        return parse(expr)
    except QueryError as error:
        problems.append(
            SYNTAX(at, f"the query of {owner} cannot be used: {error}", "Write PromQL that Prometheus 2.42 accepts.")
        )
        return None
