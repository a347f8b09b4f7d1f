"""Resolves the keys `from` and `until`."""

from __future__ import annotations

from fleetgen.problems import Check
from fleetgen.spec.terms import ALWAYS, Term, format_time
from fleetgen.spec.value import Value

EMPTY_TERM = Check("spec/empty-term", "What ends before it starts never applies.")


def resolve_term(owner: Value) -> Term:
    """The term of a mapping that has the keys. One that is empty is reported, and marks the mapping as flawed."""
    start, end = owner["from"], owner["until"]
    term = Term(start.scalar if start else ALWAYS.start, end.scalar if end else ALWAYS.end)
    if term.start < term.end:
        return term
    if not start.flawed:
        cause = f"`until` is {format_time(term.end)}, which is not after `from`, {format_time(term.start)}"
        fix = "`until` is the first moment that is left out: for one whole day, give the next day."
        end.report(EMPTY_TERM, cause, fix if term.start == term.end else "Swap or correct them.")
    owner.flawed = True
    return ALWAYS
