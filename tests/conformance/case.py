"""The form of a case: what happens to a cluster, and what the rules must make of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.conformance.cluster import Cluster


@dataclass(frozen=True)
class Alerts:
    """The firing alerts that have these labels at this minute. `name` is None for any alert of fleetgen's."""

    minute: int
    name: str | None
    labels: dict[str, str]


@dataclass(frozen=True)
class Case:
    name: str
    minutes: int
    # What happens to the cluster, by the minute at which it happens.
    events: dict[int, Callable[[Cluster], object]]
    # The sum of each query's answer at the last minute. None is an empty answer, which is not the same as 0.
    values: dict[str, float | None] = field(default_factory=dict)
    # Core alerts that must be firing, with the severity and the labels of tables/core_alerts.csv.
    firing: Sequence[Alerts] = ()
    # Alerts that must not be firing.
    quiet: Sequence[Alerts] = ()
    # The names of other core alerts that may fire. The rest must never fire.
    tolerated: Sequence[str] = ()
    # Whether budget.json must predict the number of series that are stored at the last minute.
    checks_budget: bool = False
    # Changes the spec of fleet.yaml in place.
    edit_spec: Callable[[dict], object] | None = None

    def spec(self):
        spec = yaml.safe_load((Path(__file__).parent / "fleet.yaml").read_text(encoding="utf-8"))
        if self.edit_spec:
            self.edit_spec(spec)
        return spec


def alert(minute, name, **labels):
    return Alerts(minute, name, labels)


def any_alert(minute, **labels):
    return Alerts(minute, None, labels)


def ledger(level, matchers="", **quantities):
    """Returns the expected values of the ledger's records at one level, summed over the series that match."""
    return {f"sum({level}:gpus_{name}:sum{{{matchers}}})": value for name, value in quantities.items()}
