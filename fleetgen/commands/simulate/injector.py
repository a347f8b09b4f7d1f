"""Strikes and heals the faults that packs declare, on a scene that has its workloads."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, Card, Case, Fault, Metric, Node, Pod, Scene, Trial
from fleetgen.model.simulation import Dressing, Thing
from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.rule_tests.builder import limits_of
from fleetgen.problems import Check, RefusedError, suggest
from fleetgen.sim import build, history, workloads
from fleetgen.sim.core import Simulation

UNKNOWN = Check("simulate/unknown-fault", "A misspelt fault must not pass for a rehearsal in which nothing fired.")
NO_SUBJECT = Check("simulate/no-subject", "A fault needs a node, card or pod whose telemetry can show it.")
_USUAL_AGE = 20 * MINUTE
_MARGIN = 5 * MINUTE  # two of the history's coarsest steps, and a little more


@dataclass(frozen=True)
class Known:
    """A fault, with what the alerts' own cases say about it."""

    fault: Fault
    alerts: tuple[str, ...]
    age: int  # how long ago it must have begun for them to be firing
    lead: int  # how much health they need to have seen before


def catalogue(cluster: ClusterPlan) -> dict[str, Known]:
    cases = list(_firing_cases(cluster))
    known = {}
    for fault in cluster.declared(Fault):
        own = [
            (alert, case, hold)
            for alert, case, hold in cases
            if any(other.name == fault.name or other.sets == fault.sets for other in case.faults[-1:])
        ]
        window = 0 if fault.lasts else cluster.site.fleet.window  # an event shows at once, and is soon forgotten
        age = max((case.grace + hold + case.settle + window + _MARGIN for _, case, hold in own), default=_USUAL_AGE)
        alerts = tuple(dict.fromkeys(alert.name for alert, _, _ in own))
        known[fault.name] = Known(fault, alerts, age, max((case.lead for _, case, _ in own), default=0))
    return dict(sorted(known.items()))


def _firing_cases(cluster: ClusterPlan) -> Iterator[tuple[Alert, Case, int]]:
    for alert in dict.fromkeys(rule.declared for rule in cluster.rules if isinstance(rule.declared, Alert)):
        for variant in (variant for variant in cluster.variants[alert.name] if variant.enabled):
            for pool in cluster.site.pools:
                trial = Trial(cluster.site, pool, None, limits_of(variant, cluster))
                yield from ((alert, case, variant.hold) for case in alert.cases(trial) if case.fires)


@dataclass(frozen=True, eq=False)
class Subject:
    thing: Thing
    node: Node
    names: tuple[str, ...]  # what a user may call it, the most exact first


@dataclass(frozen=True, eq=False)
class Strike:
    known: Known
    subject: Subject
    since: float

    @property
    def until(self) -> float:
        return self.since + (self.known.fault.lasts or math.inf)

    def __str__(self) -> str:
        return "@".join((self.known.fault.name, *self.subject.names[:1]))


class Drill:
    """The scene at any second, where 0 is the start of the simulation and its history is before that."""

    def __init__(self, cluster: ClusterPlan, seed: int = 0) -> None:
        self.cluster, self.scene = cluster, build.whole_fleet(cluster.site)
        self.catalogue = catalogue(cluster)
        self.strikes: list[Strike] = []
        self._workloads = workloads.populate(self.scene, cluster.site, seed)
        self._second = 0.0
        for dressing in cluster.declared(Dressing):
            dressing.dress(cluster.site, self.scene)
        self._healthy = replace(self.scene, effects=list(self.scene.effects))
        self.scene.effects.insert(0, self._in_force)

    def _in_force(self, _: Scene) -> Iterator[tuple[Thing, Mapping[str, Any]]]:
        return ((s.subject.thing, s.known.fault.sets) for s in self.strikes if s.since <= self._second < s.until)

    @property
    def edges(self) -> list[float]:
        """The past seconds at which a fault began or ended."""
        return [edge for strike in self.strikes for edge in (strike.since, strike.until) if edge < 0]

    def advance(self, second: float) -> None:
        self._second = second
        self._workloads.advance(second)

    def strike(self, order: str, at: float) -> Strike:
        """`order` is NAME or NAME@WHERE."""
        known, where = self._read(order)
        self.strikes.append(Strike(known, self._subject(known.fault, where), at))
        return self.strikes[-1]

    def strike_before(self, orders: Iterable[str]) -> list[Strike]:
        """Long enough ago for their alerts to be firing. Those that name a place, or take a whole node, pick first."""
        read = sorted(
            ((*self._read(order), order) for order in orders), key=lambda r: (not r[1], r[0].fault.on != "node")
        )
        return [self.strike(order, -known.age) for known, _, order in read]

    def heal(self, order: str) -> list[Strike]:
        """`order` may also be `all`."""
        known, where = (None, "") if order == "all" else self._read(order)
        healed = [s for s in self.strikes if known in (None, s.known) and where in ("", *s.subject.names)]
        if known and not healed:
            fix = f"These are: {', '.join(map(str, self.strikes))}." if self.strikes else "Nothing is broken."
            raise RefusedError(NO_SUBJECT(None, f"`{order}` is not in force.", fix))
        self.strikes = [strike for strike in self.strikes if strike not in healed]
        return healed

    def _read(self, order: str) -> tuple[Known, str]:
        name, _, where = order.partition("@")
        if name not in self.catalogue:
            fix = suggest(name, self.catalogue, "`fleetgen simulate SPEC --list-faults` names them.")
            raise RefusedError(UNKNOWN(None, f"This fleet has no fault `{name}`.", fix))
        return self.catalogue[name], where

    @cached_property
    def _subjects(self) -> dict[Thing, Subject]:
        found = [Subject(self.scene.control, self.scene.control, ())]
        for node in self.scene.nodes:
            found.append(Subject(node, node, (node.name,)))
            found += [Subject(card, node, (f"{node.name}/{card.index}", card.uuid, node.name)) for card in node.cards]
            pods = dict.fromkeys(unit.pod for card in node.cards for unit in card.units if unit.pod)
            found += [Subject(pod, node, (f"{pod.namespace}/{pod.name}", pod.name, node.name)) for pod in pods]
        return {subject.thing: subject for subject in found}

    def _subject(self, fault: Fault, where: str) -> Subject:
        every = [self._subjects[thing] for thing in history.subjects(self.scene, fault) if thing in self._subjects]
        if not (named := [subject for subject in every if where in ("", *subject.names)]):
            names = [name for subject in every for name in subject.names]
            fix = suggest(where, names, f"Name one such as `{names[0]}`.") if names else "Give only the fault's name."
            raise RefusedError(NO_SUBJECT(None, f"`{fault.name}` strikes a {fault.on}, and none is `{where}`.", fix))
        sources = {metric.source for metric in self.cluster.scraped if isinstance(metric, Metric)}
        for source in (source for source in sources if source.name in fault.sets and fault.on == "node"):
            hosts = {target.node for target in source.targets(self.cluster.site, self._healthy)}
            named = [subject for subject in named if subject.node in hosts]
        nodes = Counter(strike.subject.node for strike in self.strikes)
        things = Counter(strike.subject.thing for strike in self.strikes)
        named.sort(
            key=lambda s: (not fault.suits(s.thing), things[s.node], things[s.thing], nodes[s.node], _awkwardness(s))
        )
        kinds = {_kind(subject): subject for subject in reversed(named)}.values()
        for subject in (subject for subject in named if subject in kinds):
            if fault.on == "cluster" or self._pages(subject, {}) != self._pages(subject, fault.sets):
                return subject
        cause = f"`{fault.name}` would change no telemetry on {f'`{where}`' if where else 'this fleet'}."
        raise RefusedError(NO_SUBJECT(None, cause, "It needs other hardware, another workload, or a later exporter."))

    def _pages(self, subject: Subject, sets: Mapping[str, Any]) -> list[object]:
        pods = [pod for pod in self.scene.pods if pod.node == subject.node.name]
        effects = [lambda _: [(subject.thing, sets)], *self._healthy.effects]
        alone = replace(self._healthy, nodes=[subject.node], pods=pods, effects=effects)
        simulation = Simulation(self.cluster.site, self.cluster.scraped, self.cluster.allowlist)
        return [page.samples for page in simulation.scrape(alone, 0)]


def _kind(subject: Subject) -> object:
    """Subjects of one kind show a fault alike."""
    cards = subject.node.cards
    return subject.node.pool, cards[0].model.product if cards else None, subject.thing.state.get("workload")


def _awkwardness(subject: Subject) -> tuple[int, int]:
    """A fault shows best on whole cards, on a busy one, and in a small pod, whose loss is no collapse."""
    thing, cards = subject.thing, subject.node.cards
    shared = len(cards[0].units) if cards else 0
    if isinstance(thing, Card):
        held_by = {unit.pod.state["workload"] for unit in thing.units if unit.pod}
        return shared, 0 if "training" in held_by else 1 if "inference" in held_by else 2
    return shared, sum(thing.requests.values()) if isinstance(thing, Pod) else 0
