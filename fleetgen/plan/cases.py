"""Plays the alerts' cases on a small scene, for the promtool tests that are emitted with the rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

from fleetgen import names
from fleetgen.durations import MINUTE, spell
from fleetgen.hardware.exporters import KNOWN
from fleetgen.hardware.models import Model
from fleetgen.kit import Alert, Case, Field, Record, Scene, Site, Trial
from fleetgen.plan.model import ClusterPlan, Evaluator, Group, Variant
from fleetgen.promql.tree import parse
from fleetgen.sim import build, history
from fleetgen.sim.core import Simulation
from fleetgen.spec import globs
from fleetgen.spec.fleet import Pool, Span, Team

_NODE, _POD, _BUSY = "gpu-node-0", "job-0", 0.7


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
class _Subject:
    pool: Pool | None  # None: a node that is in no pool
    team: Team | None
    namespace: str


def test_files(evaluator: Evaluator) -> Iterator[TestFile]:
    director = _Director(evaluator)
    for alert in dict.fromkeys(rule.declared for rule in evaluator.rules if isinstance(rule.declared, Alert)):
        if (file := director.file(alert)).tests:
            yield file


@dataclass
class _Director:
    evaluator: Evaluator

    @property
    def site(self) -> Site:
        return self.evaluator.site

    @property
    def step(self) -> int:
        return max(MINUTE, self.site.fleet.interval)

    def file(self, alert: Alert) -> TestFile:
        evaluator = self.evaluator
        played = [entry for variant in evaluator.variants[alert.name] for entry in self._cases(alert, variant)]
        given = {parse(series).metrics[0] for _, _, case in played for series in case.given}
        reads = [name for rule in evaluator.rules if rule.declared is alert for name in rule.query.metrics]
        needed = evaluator.behind(reads, stop_at=given) - given
        groups = tuple(g for g in evaluator.groups if any(r.name in needed or r.declared is alert for r in g.rules))
        tests = (self._test(alert, variant, subject, case, needed) for variant, subject, case in played)
        return TestFile(alert.name, groups, self.step, tuple(tests))

    def _cases(self, alert: Alert, variant: Variant) -> list[tuple[Variant, _Subject, Case]]:
        """The cases of the first pool and team that this variant covers and that can raise the alert."""
        every = self.evaluator.variants[alert.name]
        own_pools, own_teams = {other.pool for other in every} - {None}, {other.team for other in every} - {None}
        limits = dict(variant.thresholds)
        if isinstance(self.evaluator, ClusterPlan):
            limits["sample_limit"] = self.evaluator.sample_limit
        for pool in self._pools:
            for team, namespace in self._teams:
                pool_name, team_name = pool and pool.name, team and team.name
                covered = (pool_name if pool_name in own_pools else None, team_name if team_name in own_teams else None)
                if covered == (variant.pool, variant.team) and (
                    cases := list(alert.cases(Trial(self.site, pool, team, limits, any(covered))))
                ):
                    if not variant.enabled:
                        cases = [replace(case, name=f"{case.name}, switched off", fires=False) for case in cases[:1]]
                    return [(variant, _Subject(pool, team, namespace), case) for case in cases]
        return []

    @cached_property
    def _pools(self) -> list[Pool | None]:
        """The pools whose sample node is theirs and no earlier pool's, the simplest first."""
        reachable = [pool for pool in (*self.site.pools, None) if self._pool_of(self._scene(pool, "", 1)) is pool]
        return sorted(reachable, key=lambda p: (p.mig.instances if p.mig else 1) * p.replicas if p else math.inf)

    def _pool_of(self, scene: Scene) -> Pool | None:
        labels = scene.nodes[0].labels
        return next((p for p in self.site.pools if all(labels.get(k) in v for k, v in p.selector.items())), None)

    @cached_property
    def _teams(self) -> list[tuple[Team | None, str]]:
        """Each team with a namespace that is surely its own, and then a namespace of no team."""
        fleet = self.site.fleet
        patterns = [pattern for team in fleet.teams for pattern in team.patterns(self.site.name)]
        taken = set(patterns)
        found: list[tuple[Team | None, str]] = []
        for team in fleet.teams:
            own = team.patterns(self.site.name)
            examples = [p for p in own if not globs.is_glob(p)] + [
                name for p in own if (name := p.replace("*", "sample").replace("?", "x")) not in taken
            ]
            found += [(team, name) for name in (examples or ["labelled-sample"] * bool(fleet.team_label))[:1]]
        possible = (pattern for pattern in patterns if "no-team".startswith(globs.fixed_start(pattern)))
        claimed = any(fnmatchcase("no-team", pattern) for pattern in possible)
        return found + ([] if claimed else [(None, "no-team")])

    def _scene(self, pool: Pool | None, namespace: str, cards: int) -> Scene:
        """Its cards report every field, since these tests are of the rules and not of the hardware."""
        like = pool or replace(
            self.site.pools[0], models=(Model("Sample-GPU"),), own_selector={}, mig=None, replicas=1,
            shared_resource=names.GPU_RESOURCE, gpus_per_node=Span(cards, cards),
        )  # fmt: skip
        if names.COUNT_LABEL in like.selector:
            cards = max(cards, like.gpus_per_node.most)
        scene, model = Scene(), replace(like.models[0], profiling=True, nvlink=True, row_remap=True)
        node = build.add_node(scene, _NODE, like, cards, model)
        build.start_pod(scene, namespace, _POD, node, build.free_units(node), _BUSY)
        return scene

    def _test(self, alert: Alert, variant: Variant, subject: _Subject, case: Case, needed: set[str]) -> UnitTest:
        def steps(seconds: int) -> int:
            return math.ceil(seconds / self.step) * self.step

        window = self.site.fleet.window
        onset = steps(case.lead + window)
        earliest = onset + steps(case.grace + variant.hold)
        seen = earliest + steps(case.settle + window) + self.step
        ends = onset + steps(case.lasts) if case.lasts else seen + self.step if case.clears else None
        last = max(seen, ends or 0) + steps(case.clears or 0)

        firing = f'ALERTS{{alertname="{alert.name}", alertstate="firing"}}'
        never = Expectation(last, f"max_over_time({firing}[{spell(last + self.step)}])", None)
        expectations = [never]
        if case.fires:
            labels = self._labels(alert, variant, subject, case)
            expectations = [
                replace(never, second=earliest - self.step),
                Expectation(seen, f"count by ({', '.join(labels)}) ({firing})", labels),
                *([Expectation(last, firing, None)] if case.clears else []),
            ]
        if case.given:
            series = dict(self._given(name, values, onset, ends, last) for name, values in case.given.items())
            series |= self._membership(subject, needed, last)
        else:
            series = self._played(subject, case, needed, onset, ends, last)
        scope = "".join(f" ({kind} {name})" for kind, name in (("pool", variant.pool), ("team", variant.team)) if name)
        return UnitTest(f"{'fires' if case.fires else 'quiet'}: {case.name}{scope}", series, tuple(expectations))

    def _labels(self, alert: Alert, variant: Variant, subject: _Subject, case: Case) -> dict[str, str]:
        known = {
            "node": _NODE,
            "gpu": "0",
            "UUID": f"GPU-{_NODE}-0",
            "pool": subject.pool.name if subject.pool else names.NO_POOL,
            "namespace": subject.namespace,
            "pod": _POD,
            "team": subject.team.name if subject.team else names.NO_TEAM,
        }
        carried = {} if case.given else {label: known[label] for label in alert.carries if label in known}
        return {"cluster": self.site.name, "severity": variant.severity, **variant.labels, **carried, **case.labels}

    def _membership(self, subject: _Subject, needed: set[str], last: int) -> dict[str, str]:
        """Where series are given, the sample node must still be in its pool for a pool's override to apply."""
        if "node:gpu_pool:info" not in needed:
            return {}
        return self._played(
            subject, Case("", fires=False), self.evaluator.behind(["node:gpu_pool:info"]), 0, None, last
        )

    def _given(
        self, series: str, values: tuple[float | None, float | None], onset: int, ends: int | None, last: int
    ) -> tuple[str, str]:
        (selector,) = parse(series).selectors
        stored = self.evaluator.metrics.get(selector.metric)
        labels = {"cluster": self.site.name}
        labels |= {"job": self.site.exporter.job} if stored and isinstance(stored.declared, Field) else {}
        labels |= {matcher.label: matcher.value for matcher in selector.matchers}
        counter = stored is not None and stored.kind == "counter"
        edges = [0, onset // self.step, (ends or last + self.step) // self.step, last // self.step + 1]
        runs, total = [], 0.0
        for first, after, value in zip(edges, edges[1:], (*values, values[0]), strict=False):
            if value is not None and after > first:
                runs.append(history.Run(first, after - first, *((total, value * self.step) if counter else (value, 0))))
                total += value * self.step * (after - first)
        return history.selector((selector.metric, tuple(labels.items()))), history.notation(runs)

    def _played(
        self, subject: _Subject, case: Case, needed: set[str], onset: int, ends: int | None, last: int
    ) -> dict[str, str]:
        assert isinstance(self.evaluator, ClusterPlan), "an alert of the fleet has its series given"
        scene = self._scene(subject.pool, subject.namespace, case.cards)
        if subject.team and (label := self.site.fleet.team_label):
            scene.namespace_labels[subject.namespace] = {label: subject.team.name}
        cures: list[Callable[[], None]] = []
        events: dict[int, list[Callable[[], object]]] = {
            onset: [lambda: cures.extend(history.strike(history.subjects(scene, f)[0], f) for f in case.faults)]
        }
        if ends:
            events[ends] = [lambda: [heal() for heal in cures]]
        exporter = replace(self.site.exporter, versions=KNOWN[-1:], sliced_cards=True)
        site = Site(self.site.fleet, replace(self.site.cluster, exporter=exporter))
        stored = [self.evaluator.metrics[name].declared for name in sorted(needed) if name in self.evaluator.metrics]
        simulation = Simulation(site, [m for m in stored if not isinstance(m, Record)], self.evaluator.allowlist)
        played = history.play(simulation, scene, events, last, self.step)
        return {
            history.selector(series): history.notation(runs) for series, runs in played.items() if series[0] in needed
        }
