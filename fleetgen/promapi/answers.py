"""Reads the `data` of the API's answers into types, and checks every part that it reads.

Whatever gets past this module is well formed. So a malformed answer is always a PrometheusApiError, and any other
exception in the code that uses an answer is a bug in that code.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import yaml

from fleetgen.model.doctor import LoadedGroup, LoadedRelabeling, LoadedRule, PrometheusApiError, Row, ScrapeTarget

T = TypeVar("T")
ADDRESS_FIX = "Give the address that Grafana's data source has, with its path prefix and without `/api/v1`."


class _MalformedError(Exception):
    """The message says which part of the answer is wrong."""


class StoredSeries(NamedTuple):
    """One series with its samples, of which there is at least one. Every value is finite."""

    labels: dict[str, str]
    times: list[int]  # Unix milliseconds, in order
    values: list[float]


def matrix(data: object) -> list[StoredSeries]:
    """The result of a range query or of a range selector, without the samples that are NaN or infinite."""
    with _reading("the result of a query over time"):
        if _field(data, "resultType", str) != "matrix":
            raise _MalformedError("`resultType` is not `matrix`")
        return [series for series in map(_series, _field(data, "result", list, [])) if series.times]


def _series(series: object) -> StoredSeries:
    samples = _field(series, "values", list, [])
    try:
        times, values = [round(float(at) * 1000) for at, _ in samples], [float(text) for _, text in samples]
    except (TypeError, ValueError, OverflowError):
        raise _MalformedError("`values` is not a list of times and numbers") from None
    if times != sorted(times):
        raise _MalformedError("`values` is not in the order of time")
    if not math.isfinite(sum(values)):
        times = [at for at, value in zip(times, values, strict=True) if math.isfinite(value)]
        values = list(filter(math.isfinite, values))
    return StoredSeries(_labels(series, "metric"), times, values)


def rows(data: object) -> list[Row]:
    """The result of an instant query. A scalar is one row without labels."""
    with _reading("the result of a query"):
        if (kind := _field(data, "resultType", str)) == "scalar":
            return [Row({}, _sample(data, "result"))]
        if kind != "vector":
            raise _MalformedError("`resultType` is neither `vector` nor `scalar`")
        return [Row(_labels(series, "metric"), _sample(series, "value")) for series in _field(data, "result", list, [])]


def rule_groups(data: object) -> list[LoadedGroup]:
    with _reading("a list of rule groups"):
        return [
            LoadedGroup(
                name=_field(group, "name", str),
                interval=_seconds(group, "interval"),
                last_evaluation=_time(group, "lastEvaluation"),
                rules=tuple(map(_rule, _field(group, "rules", list, []))),
            )
            for group in _field(data, "groups", list, [])
        ]


def targets(data: object) -> list[ScrapeTarget]:
    with _reading("a list of scrape targets"):
        active = _field(data, "activeTargets", list, [])
        return [
            ScrapeTarget(
                _labels(target, "labels"), _field(target, "lastError", str, ""), _field(target, "scrapePool", str, "")
            )
            for target in active
        ]


def configuration(data: object) -> str:
    """The server's configuration file, as YAML text."""
    with _reading("a configuration"):
        return _field(data, "yaml", str)


def metric_relabelings(data: object) -> dict[str, list[LoadedRelabeling]]:
    """The metric relabeling of each job in the server's configuration, by the job's name."""
    with _reading("a configuration"):
        try:
            config = yaml.load(configuration(data), yaml.BaseLoader)  # it reads every scalar as text
        except (yaml.YAMLError, RecursionError):
            raise _MalformedError("`yaml` cannot be parsed") from None
        return {
            _field(job, "job_name", str): list(map(_relabeling, _field(job, "metric_relabel_configs", list, [])))
            for job in _field(config, "scrape_configs", list, [])
        }


def _relabeling(step: object) -> LoadedRelabeling:
    return LoadedRelabeling(
        action=_field(step, "action", str, "replace").lower(),
        source_labels=tuple(map(str, _field(step, "source_labels", list, []))),
        target_label=_field(step, "target_label", str, ""),
        regex=_field(step, "regex", str, "(.*)"),
    )


def prometheus_version(data: object) -> str | None:
    """The version in a server's build information, or None if the server is not Prometheus itself.

    Mimir names its `application`, VictoriaMetrics gives a made-up version and nothing else, and Thanos is at 0.x.
    """
    with _reading("a server's build information"):
        version = _field(data, "version", str, "")
        is_prometheus = _value(data, "goVersion") and not _value(data, "application") and not version.startswith("0.")
        return version if is_prometheus else None


def head_series(data: object) -> int:
    """The number of series in memory, by the status of the server's database."""
    with _reading("the status of a database"):
        return _field(_value(data, "headStats"), "numSeries", int)


def described_targets(data: object) -> list[dict[str, str]]:
    """The labels of the target of each entry in the targets' metadata."""
    with _reading("a list of metadata"):
        return [_labels(entry, "target") for entry in _field({"data": data}, "data", list, [])]


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except _MalformedError as error:
        raise PrometheusApiError(f"The server's answer is JSON, but not {what}: {error}.", ADDRESS_FIX) from None


def _rule(rule: object) -> LoadedRule:
    return LoadedRule(
        name=_field(rule, "name", str),
        expr=_field(rule, "query", str),
        for_=_seconds(rule, "duration") or 0,
        keep_firing=_seconds(rule, "keepFiringFor"),
        labels=_labels(rule, "labels"),
        error=_field(rule, "lastError", str, "") if _field(rule, "health", str, "") == "err" else None,
    )


def _value(parent: object, key: str) -> Any:
    if not isinstance(parent, dict):
        raise _MalformedError(f"what should hold `{key}` is not an object")
    return parent.get(key)


def _field(parent: object, key: str, kind: type[T], default: T | None = None) -> T:
    """Go writes an empty list or map as null, or leaves it out, so both of those give the default."""
    if (value := _value(parent, key)) is None:
        value = default
    if not isinstance(value, kind):
        raise _MalformedError(f"`{key}` is missing or has the wrong type")
    return value


def _labels(parent: object, key: str) -> dict[str, str]:
    labels = _field(parent, key, dict, {})
    if not all(isinstance(value, str) for value in labels.values()):
        raise _MalformedError(f"a label in `{key}` is not a string")
    return labels


def _sample(parent: object, key: str) -> float:
    try:
        _, text = _field(parent, key, list)
        return float(text)
    except (TypeError, ValueError, OverflowError):
        raise _MalformedError(f"`{key}` is not a time and a number") from None


def _seconds(parent: object, key: str) -> float | None:
    if (value := _value(parent, key)) is None:
        return None
    if not isinstance(value, int | float) or not 0 <= value < 2**63:
        raise _MalformedError(f"`{key}` is not a number of seconds")
    return float(value)


def _time(parent: object, key: str) -> float | None:
    """A Unix time, or None for Go's zero time, in the year 1, which stands for never."""
    try:
        moment = datetime.fromisoformat(_field(parent, key, str, "0001-01-01T00:00:00Z"))
        return moment.timestamp() if moment.year > 1 else None
    except (ValueError, OverflowError):
        raise _MalformedError(f"`{key}` is not a time") from None


def server_time(result: list[Row]) -> float:
    """The Unix time in the result of the query `time()`."""
    if len(result) != 1 or not math.isfinite(result[0].value):
        cause = "The server's answers are not shaped as Prometheus' are: the query `time()` gave no time."
        raise PrometheusApiError(cause, ADDRESS_FIX)
    return result[0].value
