"""Simulates a cluster over time, and gives each series as a few linear runs rather than many samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from fleetgen.model import Fault, SimCluster
from fleetgen.model.simulation import SimObject
from fleetgen.promql.text import number, quote
from fleetgen.sim.core import Labels, ScrapedSample, ScrapeResponse, SimExporters

Series = tuple[str, Labels]
Events = Mapping[int, Iterable[Callable[[], object]]]  # by second; each changes the simulated cluster


class Run(NamedTuple):
    """Consecutive samples of a series that grow at a steady rate."""

    first: int  # in steps
    length: int
    value: float
    growth: float  # each step


def fault_targets(sim: SimCluster, fault: Fault) -> list[SimObject]:
    """The simulated objects that the fault can act on."""
    match fault.on:
        case "card":
            return [card for node in sim.nodes for card in node.cards]
        case "node":
            return list(sim.nodes)
        case "pod":
            return list(sim.pods)
    return [sim.control]


def start_fault(subject: SimObject, fault: Fault) -> Callable[[], None]:
    """Starts the fault, and returns a function that ends it."""
    before: dict[str, Any] = {name: subject.state[name] for name in fault.sets if name in subject.state}
    subject.state.update(fault.sets)

    def heal() -> None:
        for name in fault.sets:
            subject.state.pop(name, None)
        subject.state.update(before)

    return heal


def play(
    exporters: SimExporters,
    sim: SimCluster,
    events: Events,
    end: int,
    step: int,
    origin: int = 0,
    stored: Callable[[ScrapeResponse], Iterable[ScrapedSample]] | None = None,
) -> dict[Series, list[Run]]:
    """Scrapes from second 0, which is the Unix time `origin`, to `end`.

    An event shows at the first scrape that is not before it.
    """
    due: dict[int, list[Callable[[], object]]] = {0: []}
    for second in sorted(events):
        if second <= end:
            due.setdefault(math.ceil(second / step), []).extend(events[second])
    history: dict[Series, list[Run]] = {}
    for first, after in pairwise([*due, math.ceil(end / step) + 1]):
        for event in due[first]:
            event()
        for response in exporters.scrape(sim, origin + first * step):
            for name, labels, value, rate in (stored or exporters.stored)(response):
                _append(history.setdefault((name, labels), []), first, after - first, value, rate * step)
    return history


def _append(runs: list[Run], first: int, length: int, value: float, growth: float) -> None:
    if runs:
        start, before, start_value, last_growth = runs[-1]
        if first == start + before and growth == last_growth and value == start_value + growth * before:
            runs[-1] = Run(start, before + length, start_value, last_growth)
            return
    runs.append(Run(first, length, value, growth))


@lru_cache(maxsize=4096)  # the emitted tests have the same series over and over
def selector(series: Series) -> str:
    """The series as a PromQL selector."""
    name, labels = series
    return f"{name}{{{', '.join(f'{key}={quote(value)}' for key, value in labels)}}}"


def notation(runs: list[Run]) -> str:
    """The runs as `values` of promtool's `input_series`. A series is marked stale where it stops, as in a scrape."""
    words: list[str] = []
    reached = 0
    for first, length, value, growth in runs:
        if (gap := first - reached) and words:
            words.append("stale")
            gap -= 1
        if gap > 0:
            words.append(f"_x{gap}")
        words.append(f"{_plain(value)}{'-' if growth < 0 else '+'}{_plain(abs(growth)) if growth else 0}x{length - 1}")
        reached = first + length
    return " ".join([*words, "stale"])


def _plain(value: float) -> str:
    return number(value).replace("e+", "e")
