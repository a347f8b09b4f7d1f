"""An alert's test cases. Inputs follow the user's spec; outcomes are stated and never computed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field

from fleetgen.dataclass import dataclass
from fleetgen.model.context import ClusterContext
from fleetgen.model.simulation import Fault
from fleetgen.spec.fleet import Pool, Team


@dataclass(frozen=True)
class TestContext:
    """What an alert's test cases are made for: one cluster, pool and team, with the overrides that apply there."""

    __test__ = False  # not a class for pytest to collect

    context: ClusterContext
    pool: Pool | None
    team: Team | None
    parameters: Mapping[str, float]  # the alert's thresholds, `sample_limit`, and `lasting` (`for` + 15m, in seconds)

    def __getitem__(self, threshold: str) -> float:
        return self.parameters[threshold]


@dataclass(frozen=True)
class AlertTest:
    """One test case of an alert: a node whose cards are all held by one busy pod, and the faults that start on it.

    With `given` there is no node. The input series are stated instead, each with its value before and after the onset.
    """

    name: str
    fires: bool
    faults: tuple[Fault, ...] = ()
    given: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)  # labels that the alert must have, beyond its subject's
    cards: int = 2
    lead: int = 0  # seconds of healthy history that the alert needs before the onset, beyond one window
    grace: int = 0  # seconds for which the alert must wait, beyond its `for`
    settle: int = 0  # seconds that the alert may take to fire, beyond `for`, `grace` and one window
    lasts: int | None = None  # seconds after which the faults end
    clears: int | None = None  # seconds within which the alert must resolve, once it has fired and the faults end
