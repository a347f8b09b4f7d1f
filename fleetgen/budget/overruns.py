"""A problem that says by how much a limit is exceeded, so that a change of the spec can be held against it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import Literal

from fleetgen.budget.cost import CostEstimate
from fleetgen.dataclass import dataclass
from fleetgen.problems import Problem


@dataclass(frozen=True)
class Allowance:
    """One limit, and the figure of an estimate that it applies to."""

    unit: Literal["series", "samples a second", "bytes of memory", "bytes of disk", "dollars a month"]
    where: str  # such as "in east"; empty for the whole fleet
    allowed: float
    figure: Callable[[CostEstimate], float] = field(compare=False)
    cluster: str | None = None  # the only cluster whose series count, if there is one


@dataclass(frozen=True, kw_only=True)
class Overrun(Problem):
    allowance: Allowance

    @classmethod
    def of(cls, problem: Problem, allowance: Allowance) -> Overrun:
        return cls(**vars(problem), allowance=allowance)
