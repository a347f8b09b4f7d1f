"""What a query can lose, and the line of the spec that keeps it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import yaml

from fleetgen.problems import Check
from fleetgen.targets.merge import merged

LOST_METRIC = Check("against/lost-metric", "A query on a metric that is no longer stored is empty, and looks healthy.")
LOST_LABEL = Check(
    "against/lost-label", "Without a label that it names, a query selects or groups other series, or shows a blank."
)
CHANGED_LABEL = Check("against/changed-label", "The label stays, but no longer has the value that the query expects.")
LOST_INPUT = Check("against/lost-input", "What a recording rule loses, the queries that read its record lose too.")
UNSURE_LABEL = Check(
    "against/unsure-label",
    "The spec does not show whether the series will have a label that a query names.",
    warning=True,
)
UNSURE_METRIC = Check(
    "against/unsure-metric",
    "An `alloy` or `plain` stack stores only what fleetgen reads, and the spec does not show what else collects.",
    warning=True,
)
SEEN_TWICE = Check(
    "against/seen-twice",
    "Where your scrape and a generated one store the same metric, sums double and alerts fire twice.",
    warning=True,
)


@dataclass(frozen=True)
class SpecLine:
    """A key to set in the spec or, if `value` is a tuple, entries to add to the key's list."""

    path: tuple[str, ...]
    value: bool | int | str | tuple[str, ...]

    @property
    def data(self) -> Any:
        data: Any = list(self.value) if isinstance(self.value, tuple) else self.value
        for key in reversed(self.path):
            data = {key: data}
        return data

    def __str__(self) -> str:
        value = re.sub(r'"([A-Za-z][\w-]*)"', r"\1", json.dumps(self.value))
        verb = "add" if isinstance(self.value, tuple) else "set"
        return f"Under `{'.'.join(self.path[:-1])}`, {verb} `{self.path[-1]}: {value}`."


@dataclass(frozen=True)
class Loss:
    """One thing that a query loses in one cluster."""

    check: Check
    word: str  # the metric or label, as the query writes it
    cause: str  # follows the name of the query's owner
    advice: str = ""  # how to change the query, or what to know about `line`
    line: SpecLine | None = None


def as_yaml(lines: Iterable[SpecLine]) -> str:
    """The lines as one part of a spec, or "" if there are none."""
    data: dict[str, Any] = {}
    for line in lines:
        data = merged(data, line.data)
    return yaml.safe_dump(data, sort_keys=False) if data else ""
