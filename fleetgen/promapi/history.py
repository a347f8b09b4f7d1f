"""Reads stretches of history. It tries again after a passing failure, and asks for less when a query is too large.

Times are Unix milliseconds.
"""

from __future__ import annotations

import re
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fleetgen.model.doctor import PrometheusApiError, Row
from fleetgen.promapi import answers
from fleetgen.promapi.answers import StoredSeries
from fleetgen.promapi.client import Client, NoAnswerError, TooMuchError

PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0)  # seconds before each further attempt
_SHORTEST = 30_000  # a query over so short a time that is still too large will not be helped by less
_MAX_POINTS = 10_000  # of a series in one range query; Prometheus allows 11,000
_PASSING = (408, 429, 500, 502, 503, 504)
_TOO_LARGE = re.compile(r"too many samples|exceed|limit|timed out|larger than", re.IGNORECASE)
# Thanos would otherwise answer from the stores that are up, and merge replicas by a guess that drops samples after a
# gap. The last is VictoriaMetrics' word for the first. Other servers ignore all three.
_WHOLE = {"partial_response": "false", "dedup": "false", "deny_partial_response": "1"}


class HistoryError(PrometheusApiError):
    """The server at `url` did not give the whole of what it was asked for."""

    def __init__(self, url: str, error: PrometheusApiError) -> None:
        super().__init__(error.cause, error.fix, error.status)
        self.url = url


@dataclass(frozen=True)
class HistoryReader:
    """Each method raises HistoryError if it cannot get the whole of what it asks for."""

    client: Client
    resolution: str = "0s"  # the coarsest of Thanos' downsampled data that may answer
    on_retry: Callable[[str], None] = lambda message: None

    def now(self) -> int:
        with self._naming_server():
            return round(1000 * answers.server_time(answers.rows(self._ask("query", query="time()"))))

    def over(self, query: Callable[[str], str], start: int, end: int) -> list[Row]:
        """The rows of a query, which is given a range such as `[60000ms]`, for the time from `start` to `end`.

        Only Prometheus 2 counts a sample at `start`. If the time has to be split, the rows of all parts are returned,
        for the caller to add up. A sample at the very millisecond of a split is in the first part only.
        """
        with self._naming_server():
            return [row for part in self._in_parts(query, start, end, gap=1) for row in answers.rows(part)]

    def samples(self, selector: str, start: int, end: int) -> list[StoredSeries]:
        """The stored samples from `start` to `end`, both included."""
        found: dict[frozenset[tuple[str, str]], StoredSeries] = {}
        with self._naming_server():
            parts = self._in_parts(lambda window: selector + window, start - 1, end, gap=0)
            for series in (series for part in parts for series in answers.matrix(part)):
                whole = found.setdefault(frozenset(series.labels.items()), StoredSeries(series.labels, [], []))
                new = bisect_right(series.times, whole.times[-1] if whole.times else start - 1)
                whole.times.extend(series.times[new:])
                whole.values.extend(series.values[new:])
        return [series for series in found.values() if series.times]

    def stepped(self, query: str, start: int, steps: int, step: int) -> list[StoredSeries]:
        """A query's values at `start`, and at further steps. A series may come in several pieces."""
        with self._naming_server():
            return self._in_steps(query, start, steps, step)

    @contextmanager
    def _naming_server(self) -> Iterator[None]:
        try:
            yield
        except PrometheusApiError as error:
            raise HistoryError(self.client.url, error) from None

    def _in_steps(self, query: str, start: int, steps: int, step: int) -> list[StoredSeries]:
        if steps <= _MAX_POINTS:
            times = {"start": start, "end": start + (steps - 1) * step, "step": step}
            try:
                return answers.matrix(self._ask("query_range", query=query, **{k: v / 1000 for k, v in times.items()}))
            except PrometheusApiError as error:
                if steps == 1 or not _too_large(error):
                    raise
        half = steps // 2
        later = start + half * step
        return self._in_steps(query, start, half, step) + self._in_steps(query, later, steps - half, step)

    def _in_parts(self, query: Callable[[str], str], start: int, end: int, gap: int) -> list[Any]:
        try:
            return [self._ask("query", query=query(f"[{end - start}ms]"), time=end / 1000)]
        except PrometheusApiError as error:
            if end - start <= _SHORTEST or not _too_large(error):
                raise
        # Backfilled samples are at whole seconds, so the split is never at one.
        middle = (start + end) // 2000 * 1000 + 499
        return self._in_parts(query, start, middle, gap) + self._in_parts(query, middle + gap, end, gap)

    def _ask(self, path: str, **parameters: object) -> Any:
        parameters |= {**_WHOLE, "max_source_resolution": self.resolution}
        for pause in PAUSES:
            try:
                return self.client.api(path, **parameters)
            except PrometheusApiError as error:
                if _too_large(error) or not (isinstance(error, NoAnswerError) or error.status in _PASSING):
                    raise
                self.on_retry(f"{self.client.url}: {error.cause} Trying again in {pause:g} s.")
                time.sleep(pause)
        return self.client.api(path, **parameters)


def _too_large(error: PrometheusApiError) -> bool:
    refused = error.status in (400, 413, 422, 500, 503) and _TOO_LARGE.search(error.cause)
    return isinstance(error, TooMuchError) or bool(refused)
