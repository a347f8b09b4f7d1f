"""An alert's test cases. Inputs follow the user's spec; outcomes are stated and never computed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleetgen.model.context import ClusterContext
from fleetgen.model.simulation import Fault
from fleetgen.spec.fleet import Pool, Team


@dataclass(frozen=True)
class TestContext:
    """What cases are made for: an alert with its overrides, in one pool and for one team."""

    __test__ = False  # not a class for pytest to collect

    context: ClusterContext
    pool: Pool | None
    team: Team | None
    limits: Mapping[str, float]  # its thresholds, and `lasting`: its `for` and 15 minutes, in seconds

    def __getitem__(self, threshold: str) -> float:
        return self.limits[threshold]


@dataclass(frozen=True)
class AlertTest:
    """A node whose cards are all held by one busy pod, and what then goes wrong on it.

    With `given` there is no node: the series themselves are stated, each with its values before and after the onset.
    """

    name: str
    fires: bool
    faults: tuple[Fault, ...] = ()
    given: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)  # what the alert must carry, beyond its subject
    cards: int = 2
    lead: int = 0  # seconds of health that the alert needs to have seen, beyond one window
    grace: int = 0  # seconds for which the alert must wait, beyond its `for`
    settle: int = 0  # seconds that it may take, beyond that and one window
    lasts: int | None = None  # seconds after which the faults end
    clears: int | None = None  # seconds after the alert is seen and the faults end, by which it must be gone
