"""Starts and heals the faults that packs declare, in a simulated cluster that runs workloads."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from fleetgen.dataclass import dataclass
from fleetgen.model import Fault, SimCard, SimCluster, SimNode, SimPod
from fleetgen.model.simulation import SimObject, SimSetup
from fleetgen.problems import Check, RefusedError, suggest
from fleetgen.sim import build, history, workloads
from fleetgen.sim.core import SimExporters

UNKNOWN = Check("simulate/unknown-fault", "A misspelt fault must not look like a simulation in which nothing fired.")
NO_SUBJECT = Check("simulate/no-subject", "A fault needs a node, card or pod whose telemetry can show it.")


@dataclass(frozen=True)
class FaultInfo:
    """A fault, with what the alerts' test cases say about it."""

    fault: Fault
    alerts: tuple[str, ...]  # the alerts that the fault raises
    age: int  # how many seconds ago the fault must have begun for those alerts to be firing
    lead: int  # how many seconds of healthy history those alerts need before that


@dataclass(frozen=True, eq=False)
class FaultLocation:
    """A simulated object that a fault can act on, and the node that it is on."""

    sim_object: SimObject
    node: SimNode
    names: tuple[str, ...]  # what a user may call it, the most exact first


@dataclass(frozen=True, eq=False)
class ActiveFault:
    info: FaultInfo
    location: FaultLocation
    since: float

    @property
    def until(self) -> float:
        return self.since + (self.info.fault.lasts or math.inf)

    def __str__(self) -> str:
        return "@".join((self.info.fault.name, *self.location.names[:1]))


class FaultInjector:
    """A simulated cluster and its active faults. Second 0 is the start of the simulation; history is negative."""

    def __init__(self, exporters: SimExporters, catalogue: Mapping[str, FaultInfo], seed: int = 0) -> None:
        context = exporters.context
        self.sim, self.catalogue, self._exporters = build.empty_cluster(context), catalogue, exporters
        self.active: list[ActiveFault] = []
        self._workloads = workloads.populate(self.sim, context, seed)
        self._second = 0.0
        for setup in context.declared(SimSetup):
            setup.apply(context, self.sim)
        self._healthy = replace(self.sim, derived_states=list(self.sim.derived_states))
        self.sim.derived_states.insert(0, self._active_states)

    def _active_states(self, _: SimCluster) -> Iterator[tuple[SimObject, Mapping[str, Any]]]:
        current = (active for active in self.active if active.since <= self._second < active.until)
        return ((active.location.sim_object, active.info.fault.sets) for active in current)

    @property
    def edges(self) -> list[float]:
        """The past seconds at which a fault began or ended."""
        return [edge for fault in self.active for edge in (fault.since, fault.until) if edge < 0]

    def advance(self, second: float) -> None:
        self._second = second
        self._workloads.advance(second)

    def start(self, request: str, at: float) -> ActiveFault:
        """Starts a fault at the second `at`. `request` is NAME or NAME@WHERE."""
        info, where = self._parse(request)
        self.active.append(ActiveFault(info, self._choose_location(info.fault, where), at))
        return self.active[-1]

    def start_before(self, requests: Iterable[str]) -> list[ActiveFault]:
        """Starts faults long enough ago for their alerts to be firing.

        Those that name a location, suit few of the cards, or take a whole node, get theirs first.
        """
        read = sorted(
            ((*self._parse(request), request) for request in requests),
            key=lambda r: (not r[1], not self._suits_few_cards(r[0].fault), r[0].fault.on != "node"),
        )
        return [self.start(request, -info.age) for info, _, request in read]

    def _suits_few_cards(self, fault: Fault) -> bool:
        cards = history.fault_targets(self.sim, fault) if fault.on == "card" else []
        return 4 * sum(bool(fault.suits(card)) for card in cards) < len(cards)

    def heal(self, request: str) -> list[ActiveFault]:
        """Ends the faults that match `request`, which is NAME, NAME@WHERE or `all`."""
        info, where = (None, "") if request == "all" else self._parse(request)
        healed = [fault for fault in self.active if info in (None, fault.info) and where in ("", *fault.location.names)]
        if info and not healed:
            fix = f"These are: {', '.join(map(str, self.active))}." if self.active else "Nothing is broken."
            raise RefusedError(NO_SUBJECT(None, f"`{request}` is not in force.", fix))
        self.active = [fault for fault in self.active if fault not in healed]
        return healed

    def _parse(self, request: str) -> tuple[FaultInfo, str]:
        name, _, where = request.partition("@")
        if name not in self.catalogue:
            fix = suggest(name, self.catalogue, "`fleetgen simulate SPEC --list-faults` names them.")
            raise RefusedError(UNKNOWN(None, f"This fleet has no fault `{name}`.", fix))
        return self.catalogue[name], where

    @cached_property
    def _locations(self) -> dict[SimObject, FaultLocation]:
        found = [FaultLocation(self.sim.control, self.sim.control, ())]
        for node in self.sim.nodes:
            found.append(FaultLocation(node, node, (node.name,)))
            found += [
                FaultLocation(card, node, (f"{node.name}/{card.index}", card.uuid, node.name)) for card in node.cards
            ]
            pods = dict.fromkeys(unit.pod for card in node.cards for unit in card.units if unit.pod)
            found += [FaultLocation(pod, node, (f"{pod.namespace}/{pod.name}", pod.name, node.name)) for pod in pods]
        return {location.sim_object: location for location in found}

    def _choose_location(self, fault: Fault, where: str) -> FaultLocation:
        """The best location for the fault among those called `where`. The fault must change the telemetry there."""
        candidates = [
            self._locations[sim_object]
            for sim_object in history.fault_targets(self.sim, fault)
            if sim_object in self._locations
        ]
        if not (named := [location for location in candidates if where in ("", *location.names)]):
            names = [name for location in candidates for name in location.names]
            fix = suggest(where, names, f"Name one such as `{names[0]}`.") if names else "Give only the fault's name."
            raise RefusedError(NO_SUBJECT(None, f"`{fault.name}` acts on a {fault.on}, and none is `{where}`.", fix))
        affected = [source for source in self._exporters.sources if source.name in fault.sets]
        if affected and fault.on == "node":
            hosts = {t.node for source in affected for t in source.targets(self._exporters.context, self._healthy)}
            named = [location for location in named if location.node in hosts]
        nodes = Counter(other.location.node for other in self.active)
        faults_on = Counter(other.location.sim_object for other in self.active)
        named.sort(
            key=lambda location: (
                not fault.suits(location.sim_object),
                faults_on[location.node],
                faults_on[location.sim_object],
                nodes[location.node],
                _awkwardness(location),
            )
        )
        kinds = {_kind(location): location for location in reversed(named)}.values()
        for location in (location for location in named if location in kinds):
            if fault.on == "cluster" or self._samples(location, {}) != self._samples(location, fault.sets):
                return location
        cause = f"`{fault.name}` would change no telemetry on {f'`{where}`' if where else 'this fleet'}."
        raise RefusedError(NO_SUBJECT(None, cause, "It needs other hardware, another workload, or a later exporter."))

    def _samples(self, location: FaultLocation, sets: Mapping[str, Any]) -> list[object]:
        """What the location's node would publish with `sets` applied to the location."""
        pods = [pod for pod in self.sim.pods if pod.node == location.node.name]
        derived_states = [lambda _: [(location.sim_object, sets)], *self._healthy.derived_states]
        alone = replace(self._healthy, nodes=[location.node], pods=pods, derived_states=derived_states)
        exporters = self._exporters.restarted()
        return [response.samples for response in exporters.scrape(alone, 0)]


def _kind(location: FaultLocation) -> object:
    """A key that is equal for the locations that show a fault alike."""
    cards = location.node.cards
    return location.node.pool, cards[0].model.product if cards else None, location.sim_object.state.get("workload")


def _awkwardness(location: FaultLocation) -> tuple[int, int]:
    """Ranks locations, the best first: whole cards, a busy card, and a small pod, whose loss is no collapse."""
    sim_object, cards = location.sim_object, location.node.cards
    shared = len(cards[0].units) if cards else 0
    if isinstance(sim_object, SimCard):
        held_by = {unit.pod.state["workload"] for unit in sim_object.units if unit.pod}
        return shared, 0 if "training" in held_by else 1 if "inference" in held_by else 2
    return shared, sum(sim_object.requests.values()) if isinstance(sim_object, SimPod) else 0
