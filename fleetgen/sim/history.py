"""Plays events on a scene, and gives each series as a few runs rather than many points."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from fleetgen.model import Fault, SimCluster
from fleetgen.model.simulation import SimObject
from fleetgen.promql.text import number, quote
from fleetgen.sim.core import Labels, ScrapedSample, ScrapeResponse, SimExporters

Series = tuple[str, Labels]
Events = Mapping[int, Iterable[Callable[[], object]]]  # by second; each changes the scene


class Run(NamedTuple):
    first: int  # in steps
    length: int
    value: float
    growth: float  # each step


def subjects(sim: SimCluster, fault: Fault) -> list[SimObject]:
    """All that the fault could strike."""
    match fault.on:
        case "card":
            return [card for node in sim.nodes for card in node.cards]
        case "node":
            return list(sim.nodes)
        case "pod":
            return list(sim.pods)
    return [sim.control]


def start_fault(subject: SimObject, fault: Fault) -> Callable[[], None]:
    """Starts the fault, and returns what heals it."""
    before: dict[str, Any] = {name: subject.state[name] for name in fault.sets if name in subject.state}
    subject.state.update(fault.sets)

    def heal() -> None:
        for name in fault.sets:
            subject.state.pop(name, None)
        subject.state.update(before)

    return heal


def play(
    simulation: SimExporters,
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
        for page in simulation.scrape(sim, origin + first * step):
            for name, labels, value, rate in (stored or simulation.stored)(page):
                _append(history.setdefault((name, labels), []), Run(first, after - first, value, rate * step))
    return history


def _append(runs: list[Run], run: Run) -> None:
    last = runs[-1] if runs else None
    if last and (last.first + last.length, last.value + last.growth * last.length, last.growth) == (
        run.first,
        *run[2:],
    ):
        runs[-1] = last._replace(length=last.length + run.length)
    else:
        runs.append(run)


def selector(series: Series) -> str:
    name, labels = series
    return f"{name}{{{', '.join(f'{key}={quote(value)}' for key, value in labels)}}}"


def notation(runs: list[Run]) -> str:
    """As promtool's `input_series` takes them. A series is marked stale where it stops, as after a real scrape."""
    words: list[str] = []
    reached = 0
    for first, length, value, growth in runs:
        if (gap := first - reached) and words:
            words.append("stale")
            gap -= 1
        words += [f"_x{gap}"] * (gap > 0)
        words.append(f"{_plain(value)}{'-' if growth < 0 else '+'}{_plain(abs(growth))}x{length - 1}")
        reached = first + length
    return " ".join([*words, "stale"])


def _plain(value: float) -> str:
    return number(value).replace("e+", "e")
