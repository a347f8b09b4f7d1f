"""A subject: everything that fleetgen knows about one part of the fleet."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fleetgen.model.context import ClusterContext
from fleetgen.problems import Problem
from fleetgen.spec.fleet import Fleet

Declaration = object  # a declaration of any type in `fleetgen.kit`; each stage picks the types that it knows


@dataclass(frozen=True, eq=False)
class Pack:
    """Its records and then its alerts make one rule group, in the order given.

    A rule that reads another group may lag it by one interval, so what must add up at each instant goes in one pack.
    """

    name: str
    items: tuple[Declaration, ...]
    order: int = 50  # part of its rule file's name; give a pack a higher one than the packs that it reads
    from_spec: Callable[[Fleet], Iterable[Declaration]] = lambda fleet: ()
    enabled: Callable[[ClusterContext], bool] = lambda context: True
    problems: Callable[[ClusterContext], Iterable[Problem]] = lambda context: ()
