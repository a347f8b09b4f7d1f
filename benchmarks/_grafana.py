"""The requests that Grafana makes to Prometheus as a dashboard opens, with the filters at their defaults."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from fleetgen.durations import DAY, HOUR, MINUTE, seconds
from fleetgen.promapi.client import Client
from fleetgen.promql.tree import parse

Json = dict[str, Any]

_WINDOW_PIXELS = 1366
_AT_ONCE = 6  # a browser's connections to one host
# Grafana rounds a chart's step to the nearest of these.
_STEPS = (
    *(1, 2, 5, 10, 15, 20, 30),
    *(minutes * MINUTE for minutes in (1, 2, 5, 10, 15, 20, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 6, 12)),
    DAY,
)


@dataclass(frozen=True)
class Request:
    """A query of a panel or of the annotations, or the selector that fills a variable."""

    name: str
    expr: str  # with Grafana's variables
    time_range: int
    step: int
    instant: bool = False
    label: str = ""  # the label whose values a variable offers

    def text(self, chosen: Mapping[str, str], between_samples: int) -> str:
        """The request's PromQL. A variable that is not among `chosen` is at All."""
        values = {
            "__range": f"{self.time_range}s",
            "__range_s": str(self.time_range),
            "__range_ms": str(1000 * self.time_range),
            "__interval": f"{self.step}s",
            "__interval_ms": str(1000 * self.step),
            "__rate_interval": f"{max(self.step + between_samples, 4 * between_samples)}s",
            **chosen,
        }
        return re.sub(r"\$([A-Za-z_]\w*)|\$\{(\w+)(?::\w+)?\}", lambda m: values.get(m[1] or m[2], ".*"), self.expr)


@dataclass(frozen=True)
class Answer:
    request: Request
    seconds: float
    series: int
    samples: int  # that Prometheus read


@dataclass(frozen=True)
class Opening:
    """What one dashboard asks for as it opens. A collapsed row holds its own panels, and asks for nothing."""

    variables: tuple[Request, ...]
    queries: tuple[Request, ...]
    single: frozenset[str]  # the variables that have no All

    @classmethod
    def of(cls, dashboard: Json) -> Opening:
        time_range = _duration(dashboard["time"]["from"].removeprefix("now-"))
        variables = [variable for variable in dashboard["templating"]["list"] if variable["type"] == "query"]
        return cls(
            tuple(_variable(variable, time_range) for variable in variables),
            tuple(_queries(dashboard, time_range)),
            frozenset(variable["name"] for variable in variables if not variable["includeAll"]),
        )

    @property
    def metrics(self) -> set[str]:
        return {name for each in (*self.variables, *self.queries) for name in parse(each.text({}, MINUTE)).metrics}

    def run(self, client: Client, end: int, between_samples: int, chosen: Mapping[str, str]) -> list[Answer]:
        """Fills the variables one after another, and then runs the queries, a few at once."""
        values = {name: chosen[name] for name in self.single}

        def ask(request: Request) -> Answer:
            expr, start, began = request.text(values, between_samples), end - request.time_range, time.perf_counter()
            if request.label:
                found = client.api(f"label/{request.label}/values", start=start, end=end, **{"match[]": expr})
                return Answer(request, time.perf_counter() - began, len(found), 0)
            if request.instant:
                data = client.api("query", query=expr, time=end, stats="all")
            else:
                first, last = (second - second % request.step for second in (start, end))
                data = client.api("query_range", query=expr, start=first, end=last, step=request.step, stats="all")
            samples = data["stats"]["samples"]["totalQueryableSamples"]
            return Answer(request, time.perf_counter() - began, len(data["result"]), samples)

        answers = [ask(variable) for variable in self.variables]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return [*answers, *pool.map(ask, self.queries)]


def _duration(text: str) -> int:
    if not (duration := seconds(text)):
        raise ValueError(f"`{text}` is not a duration")
    return duration


def _variable(variable: Json, time_range: int) -> Request:
    selector, _, label = variable["query"].removeprefix("label_values(").removesuffix(")").rpartition(", ")
    return Request(f"${variable['name']}", selector, time_range, MINUTE, label=label)


def _step(time_range: int, points: float, least: str) -> int:
    return max(_duration(least), min(_STEPS, key=lambda step: abs(step - time_range / points)))


def _queries(dashboard: Json, time_range: int) -> Iterator[Request]:
    for marks in dashboard["annotations"]["list"]:
        yield Request("annotations", marks["expr"], time_range, _step(time_range, _WINDOW_PIXELS, marks["step"]))
    for panel in dashboard["panels"]:
        own_range = _duration(panel["timeFrom"]) if "timeFrom" in panel else time_range
        for target in panel.get("targets", ()):
            points = panel.get("maxDataPoints") or _WINDOW_PIXELS * panel["gridPos"]["w"] / 24
            step = _step(own_range, points, target["interval"])
            name = f"{panel['title']}: {target['legendFormat']}".removesuffix(": ")
            yield Request(name, target["expr"], own_range, step, target["instant"])
