"""How long each evaluation of the ledger stands for, judged from the times of the evaluations alone.

The spec's interval says nothing about the past, and Prometheus' lookback cannot tell an outage from a slow interval.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low

from fleetgen.commands.accounts.export.spans import MINUTE_MS, Span

LONGEST_INTERVAL = 2 * MINUTE_MS  # that a spec allows
_RESTART = MINUTE_MS  # the missed time that the evaluation before it still stands for
_NEIGHBOURS = 5


def standing(times: Sequence[int], usual: int) -> list[Span]:
    """The span that each evaluation stands for: until the next, or for one interval if an outage follows.

    An outage is more than a minute of missed evaluations, and more than one of them. `usual` is the interval of an
    evaluation that has no neighbours.
    """
    gaps = [later - earlier for earlier, later in pairwise(times)]
    spans = []
    for index, time in enumerate(times):
        before = _interval(gaps[max(0, index - _NEIGHBOURS) : index])
        after = _interval(gaps[index + 1 : index + 1 + _NEIGHBOURS])
        interval = max(before, after) or usual  # the two differ where the interval was changed
        continued = index < len(gaps) and gaps[index] <= 1.02 * (interval + max(interval, _RESTART))
        spans.append(Span(time, time + (gaps[index] if continued else before or interval)))
    return spans


def _interval(gaps: Sequence[int]) -> int:
    """The interval that the gaps between evaluations show, or 0."""
    return median_low([gap for gap in gaps if gap <= 1.02 * LONGEST_INTERVAL] or [0])


def window(times: Sequence[int], first: int, last: int) -> Span:
    """A range to query for the evaluations from one index to another.

    Its ends lie between evaluations, where Prometheus 2 and 3 agree. It reaches half way to the neighbours, so that it
    also has one sample for each evaluation from a rule group that runs at other moments.
    """

    def reach(index: int, step: int) -> int:
        gaps = [abs(times[index] - times[n]) for n in (index + step, index - step) if 0 <= n < len(times)]
        if gaps and gaps[0] <= 1.5 * min(*gaps, LONGEST_INTERVAL):
            return gaps[0] // 2
        return min([*gaps, LONGEST_INTERVAL]) // 2

    return Span(times[first] - max(1, reach(first, -1) - 1), times[last] + reach(last, 1))
