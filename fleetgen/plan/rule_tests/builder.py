"""Plays the alerts' cases on a small scene, for the promtool tests that are emitted with the rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

from fleetgen.durations import MINUTE, spell
from fleetgen.model import Alert, Case, Field, Record, Site, Trial
from fleetgen.plan.alerts import EVENT_MEMORY
from fleetgen.plan.model import ClusterPlan, Evaluator, Group, Variant
from fleetgen.plan.rule_tests.fixtures import Subject, sample_pools, sample_teams
from fleetgen.promql.tree import parse
from fleetgen.sim import history
from fleetgen.sim.core import Simulation
from fleetgen.vendors.nvidia.exporter.versions import KNOWN

_MEMBERSHIP = "node:gpu_pool:info"


@dataclass(frozen=True)
class Expectation:
    second: int
    expr: str
    labels: Mapping[str, str] | None  # of the one series that it must give, with the value 1; None for no series


@dataclass(frozen=True)
class UnitTest:
    name: str
    series: Mapping[str, str]  # selector: values
    expectations: tuple[Expectation, ...]


@dataclass(frozen=True)
class TestFile:
    alert: str
    groups: tuple[Group, ...]  # only those that the alert reads through
    step: int
    tests: tuple[UnitTest, ...]


@dataclass(frozen=True)
class _Times:
    """A case's moments in seconds, each a whole number of steps."""

    onset: int
    earliest: int  # at which the alert may fire
    seen: int  # by which it must
    ends: int | None  # at which the faults end
    last: int


def test_files(evaluator: Evaluator) -> Iterator[TestFile]:
    director = _Director(evaluator)
    for alert in dict.fromkeys(rule.declared for rule in evaluator.rules if isinstance(rule.declared, Alert)):
        if (file := director.file(alert)).tests:
            yield file


def limits_of(variant: Variant, evaluator: Evaluator) -> dict[str, float]:
    """The numbers that an alert's cases may follow."""
    limits = {**variant.thresholds, "lasting": EVENT_MEMORY + variant.hold}
    return limits | ({"sample_limit": evaluator.sample_limit} if isinstance(evaluator, ClusterPlan) else {})


class _Director:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self.site = evaluator, evaluator.site
        self.step = max(MINUTE, self.site.fleet.interval)
        self.pools, self.teams = sample_pools(self.site), list(sample_teams(self.site))
        if not isinstance(evaluator, ClusterPlan):  # the hub also sees the teams of other clusters
            self.teams += [(team, "") for team in self.site.fleet.teams]

    def file(self, alert: Alert) -> TestFile:
        evaluator = self.evaluator
        played = list(self._cases(alert))
        given = {parse(series).metrics[0] for _, _, case in played for series in case.given}
        reads = [name for rule in evaluator.rules if rule.declared is alert for name in rule.query.metrics]
        needed = evaluator.behind(reads, stop_at=given) - given
        groups = tuple(g for g in evaluator.groups if any(r.name in needed or r.declared is alert for r in g.rules))
        tests = (self._test(alert, variant, subject, case, needed) for variant, subject, case in played)
        return TestFile(alert.name, groups, self.step, tuple(tests))

    def _cases(self, alert: Alert) -> Iterator[tuple[Variant, Subject, Case]]:
        """For each variant, the cases of the first pool and team that it covers and that can raise the alert."""
        every = self.evaluator.variants[alert.name]
        scopes = {(variant.pool, variant.team) for variant in every}

        def covering(pool: str | None, team: str | None) -> tuple[str | None, str | None]:
            return pool if (pool, None) in scopes else None, team if (None, team) in scopes else None

        for variant in every:
            scope = variant.pool, variant.team
            limits = limits_of(variant, self.evaluator)
            pools = (pool for pool in self.pools if covering(pool.name if pool else None, None)[0] == variant.pool)
            teams = ((t, name) for t, name in self.teams if covering(None, t.name if t else None)[1] == variant.team)
            for pool, (team, namespace) in product(pools, teams):
                subject = Subject(pool, team, namespace)
                cases = list(alert.cases(Trial(self.site, pool, team, limits)))
                if cases and covering(*_about(alert, subject, cases[0])) == scope:
                    if not variant.enabled:
                        cases = [replace(cases[0], name=f"{cases[0].name}, switched off", fires=False)]
                    yield from ((variant, subject, case) for case in cases)
                    break

    def _test(self, alert: Alert, variant: Variant, subject: Subject, case: Case, needed: set[str]) -> UnitTest:
        times = self._times(case, variant.hold)
        labels = {"cluster": self.site.name, "severity": variant.severity, **variant.labels}
        if case.given:
            series = dict(self._given(name, values, times) for name, values in case.given.items())
            if _MEMBERSHIP in needed:  # for a pool's override to apply, the case's node must be in that pool
                member = replace(subject, node=_named(case).get("node", subject.node))
                series |= self._played(member, Case("", fires=False), self.evaluator.behind([_MEMBERSHIP]), times)
        else:
            series = self._played(subject, case, needed, times)
            labels |= {label: subject.labels[label] for label in alert.carries if label in subject.labels}
        scope = "".join(f" ({kind} {name})" for kind, name in (("pool", variant.pool), ("team", variant.team)) if name)
        expectations = self._expectations(alert, case, {**labels, **case.labels}, times)
        return UnitTest(f"{'fires' if case.fires else 'quiet'}: {case.name}{scope}", series, tuple(expectations))

    def _times(self, case: Case, hold: int) -> _Times:
        def steps(seconds: int) -> int:
            return math.ceil(seconds / self.step) * self.step

        window = self.site.fleet.window
        onset = steps(case.lead + window)
        earliest = onset + steps(case.grace + hold)
        seen = earliest + steps(case.settle + window) + self.step
        ends = onset + steps(case.lasts) if case.lasts else seen + self.step if case.clears else None
        return _Times(onset, earliest, seen, ends, max(seen, ends or 0) + steps(case.clears or 0))

    def _expectations(self, alert: Alert, case: Case, labels: dict[str, str], times: _Times) -> Iterator[Expectation]:
        firing = f'ALERTS{{alertname="{alert.name}", alertstate="firing"}}'
        ever = f"max_over_time({firing}[{spell(times.last + self.step)}])"
        yield Expectation(times.earliest - self.step if case.fires else times.last, ever, None)
        if case.fires:
            # The spec's own alert may be on a change, such as a `delta()`, and be over by then.
            yield Expectation(times.seen, f"count by ({', '.join(labels)}) ({ever if alert.at else firing})", labels)
        if case.fires and case.clears:
            yield Expectation(times.last, firing, None)

    def _given(self, series: str, values: tuple[float | None, float | None], times: _Times) -> tuple[str, str]:
        (selector,) = parse(series).selectors
        stored = self.evaluator.metrics.get(selector.metric)
        labels = {"cluster": self.site.name}
        labels |= {"job": self.site.exporter.job} if stored and isinstance(stored.declared, Field) else {}
        labels |= {matcher.label: matcher.value for matcher in selector.matchers}
        counter = stored is not None and stored.kind == "counter"
        past = times.last + self.step
        edges = [second // self.step for second in (0, times.onset, times.ends or past, past)]
        runs, total = [], 0.0
        for first, after, value in zip(edges, edges[1:], (*values, values[0]), strict=False):
            if value is not None and after > first:
                runs.append(history.Run(first, after - first, *((total, value * self.step) if counter else (value, 0))))
                total += value * self.step * (after - first)
        return history.selector((selector.metric, tuple(labels.items()))), history.notation(runs)

    def _played(self, subject: Subject, case: Case, needed: set[str], times: _Times) -> dict[str, str]:
        assert isinstance(self.evaluator, ClusterPlan), "an alert of the fleet has its series given"
        scene = subject.scene(self.site, case.cards)
        cures: list[Callable[[], None]] = []
        events: dict[int, list[Callable[[], object]]] = {
            times.onset: [lambda: cures.extend(history.strike(history.subjects(scene, f)[0], f) for f in case.faults)]
        }
        if times.ends:
            events[times.ends] = [lambda: [heal() for heal in cures]]
        exporter = replace(self.site.exporter, versions=KNOWN[-1:], sliced_cards=True)
        site = Site(self.site.fleet, replace(self.site.cluster, exporter=exporter))
        stored = [self.evaluator.metrics[name].declared for name in sorted(needed) if name in self.evaluator.metrics]
        simulation = Simulation(site, [m for m in stored if not isinstance(m, Record)], self.evaluator.allowlist)
        played = history.play(simulation, scene, events, times.last, self.step)
        return {
            history.selector(series): history.notation(runs) for series, runs in played.items() if series[0] in needed
        }


def _named(case: Case) -> dict[str, str]:
    """The labels of a case's given series. The first to have a label says its value."""
    selectors = (parse(series).selectors[0] for series in reversed(list(case.given)))
    return {**{m.label: m.value for selector in selectors for m in selector.matchers}, **case.labels}


def _about(alert: Alert, subject: Subject, case: Case) -> tuple[str | None, str | None]:
    """The pool and team of a case. Given series may name others than the subject's, or none."""
    if not case.given:
        return subject.labels["pool"], subject.labels["team"]
    named = _named(case)
    says_pool = "pool" in alert.carries or any(_MEMBERSHIP in parse(series).metrics for series in case.given)
    by_node = subject.labels["pool"] if "node" in named else None
    return named.get("pool", by_node) if says_pool else by_node, named.get("team")
