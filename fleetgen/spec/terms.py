"""Spans of time that a spec gives by `from` and `until`. Inside fleetgen a moment is whole seconds since 1970."""

from __future__ import annotations

import math
from collections.abc import Iterable
from datetime import datetime, timedelta

from fleetgen.dataclass import dataclass
from fleetgen.durations import DAY
from fleetgen.problems import Check
from fleetgen.spec.value import Value

EMPTY_TERM = Check("spec/empty-term", "What ends before it starts never applies.")


@dataclass(frozen=True, order=True)
class Term:
    """The time from `start` up to, and not including, `end`. A side that is left open is infinite."""

    start: float = -math.inf
    end: float = math.inf

    def __contains__(self, moment: float) -> bool:
        return self.start <= moment < self.end

    def __str__(self) -> str:
        """The term in the spec's words, or nothing if it is open on both sides."""
        sides = (("from", self.start), ("until", self.end))
        return " ".join(f"{word} {format_time(moment)}" for word, moment in sides if math.isfinite(moment))

    def overlaps(self, other: Term) -> bool:
        return self.start < other.end and other.start < self.end

    def without(self, others: Iterable[Term]) -> list[Term]:
        """The parts of this term that none of the others covers, in order."""
        parts, reached = [], self.start
        for other in sorted(filter(self.overlaps, others)):
            if other.start > reached:
                parts.append(Term(reached, other.start))
            reached = max(reached, other.end)
        return [*parts, Term(reached, self.end)] if reached < self.end else parts


ALWAYS = Term()


def format_time(moment: float) -> str:
    """A moment as a spec would give it: a date if it is midnight, and otherwise a time in UTC."""
    time = datetime(1970, 1, 1) + timedelta(seconds=moment)
    return f"{time:%Y-%m-%dT%H:%M:%SZ}" if moment % DAY else f"{time:%Y-%m-%d}"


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
