"""Simulates the alerts' test cases on a one-node cluster, for the promtool tests that are emitted with the rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.durations import DAY, MINUTE, format_duration
from fleetgen.model import Alert, AlertTest, ClusterContext, Metric, Record, TestContext
from fleetgen.model.pack import declared_by
from fleetgen.model.rules import KEEP_FIRING
from fleetgen.plan.alerts import EVENT_MEMORY
from fleetgen.plan.model import AlertSettings, ClusterPlan, Plan, Rule, RuleGroup, RuleSet, alerts_in
from fleetgen.plan.ordering import rules_in_order
from fleetgen.plan.rule_tests.annotations import expanded, needed_labels
from fleetgen.plan.rule_tests.fixtures import Fixture, in_stable_order, sample_pools, sample_teams
from fleetgen.plan.rules import prune_dead_rules
from fleetgen.promql.flow import UNKNOWN, follow
from fleetgen.promql.tree import Query, parse
from fleetgen.sim import history
from fleetgen.sim.core import Readings, SimExporters
from fleetgen.spec.fleet import Pool, Team
from fleetgen.spec.vendor import Vendor

_MEMBERSHIP = "node:gpu_pool:info"
_CARD_LABEL = "UUID"


@dataclass(frozen=True)
class Expectation:
    """What a query must give at one second of a test."""

    second: int
    expr: str
    labels: Mapping[str, str] | None  # of the one series that it must give, with the value 1; None for no series


@dataclass(frozen=True)
class ExpectedAlert:
    """The one alert that must be firing at one second of a test, with all its labels and its expanded annotations."""

    second: int
    labels: Mapping[str, str]
    annotations: Mapping[str, str]


@dataclass(frozen=True)
class UnitTest:
    name: str
    series: Mapping[str, str]  # selector: values
    expectations: tuple[Expectation, ...]
    alert: ExpectedAlert | None  # None if it must not fire, or if its text cannot be known without evaluating it


@dataclass(frozen=True)
class TestFile:
    alert: str
    groups: tuple[RuleGroup, ...]  # only the alert's own group, and those with records that it depends on
    step: int
    tests: tuple[Callable[[], UnitTest], ...]  # each simulates its case when it is called


@dataclass(frozen=True)
class _Times:
    """The moments of a test case, in seconds. Each is a whole number of steps."""

    onset: int  # at which the faults start
    earliest: int  # at which the alert may fire
    seen: int  # by which the alert must fire
    ends: int | None  # at which the faults end
    last: int


def rule_tests(plan: Plan) -> Iterator[tuple[str | None, TestFile]]:
    """The test file of each alert, with the name of the cluster that evaluates it, or None for the fleet."""
    for name, rule_set in plan.emitted.items():
        yield from ((name, file) for file in test_files(rule_set))


def test_files(rule_set: RuleSet) -> Iterator[TestFile]:
    # promtool would take seconds for a day in steps of a minute.
    builder, coarse = _RuleTestBuilder(rule_set), _RuleTestBuilder(rule_set, 5 * MINUTE)
    for alert in alerts_in(rule_set.groups):
        waits_long = not alert.custom and alert.for_ >= DAY
        if (file := (coarse if waits_long else builder).file(alert)).tests:
            yield file


def case_parameters(settings: AlertSettings, rule_set: RuleSet) -> dict[str, float]:
    """The numbers that an alert's test cases may use. As in its query, a threshold hides another of the same name."""
    parameters: dict[str, float] = {"lasting": EVENT_MEMORY + settings.for_}
    if isinstance(rule_set, ClusterPlan):
        parameters["sample_limit"] = rule_set.context.sample_limit
    return {**parameters, **settings.thresholds}


class _RuleTestBuilder:
    def __init__(self, rule_set: RuleSet, step: int = MINUTE) -> None:
        self.rule_set, self.context = rule_set, rule_set.context
        self.step = max(step, self.context.fleet.interval)
        self.pools, self.teams = sample_pools(self.context), list(sample_teams(self.context))
        if not isinstance(rule_set, ClusterPlan):  # the hub also sees the teams of other clusters
            self.teams += [(team, "") for team in in_stable_order(self.context.fleet)]
        self._at_start: dict[object, Readings] = {}  # what each kind of fixture reports before any fault

    @cached_property
    def _newest(self) -> ClusterContext:
        """The cluster with exporters that report all that they can, since these tests are of the rules."""
        cluster = self.context.cluster
        for exporter in self.context.exporters:
            cluster = exporter.at_newest_version(cluster)
        return replace(self.context, cluster=cluster)

    @cached_property
    def _rules(self) -> dict[Record | Alert, list[Rule]]:
        found: dict[Record | Alert, list[Rule]] = {}
        for rule in self.rule_set.rules:
            found.setdefault(rule.declared, []).append(rule)
        return found

    @cached_property
    def _teamless_first(self) -> list[tuple[Team | None, str]]:
        return sorted(self.teams, key=lambda entry: entry[0] is not None)

    @cached_property
    def _groups(self) -> list[tuple[RuleGroup, set[object]]]:
        """Each group, with the names and the declarations of its rules."""
        return [(g, {key for rule in g.rules for key in (rule.name, rule.declared)}) for g in self.rule_set.groups]

    def file(self, alert: Alert) -> TestFile:
        rule_set = self.rule_set
        cases = list(self._cases(alert))
        given = {parse(series).metrics[0] for _, _, case in cases for series in case.given}
        queries = [rule.query for rule in self._rules[alert]]
        # The node of a case is in service, whatever the spec's windows say. That also keeps the ledger out of it.
        stated = given if alert.custom else given | {names.OUT_OF_SERVICE}
        needed = rule_set.with_inputs((name for query in queries for name in query.metrics), stop_at=stated) - stated
        if alert.custom:  # a spec's examples do not say how long its ranges take to fill
            lookback = min(self._lookback(queries, needed, given), DAY)
            lead = lookback + KEEP_FIRING + self.step if lookback else 0
            cases = [
                (settings, fixture, replace(case, lead=lead, settle=lookback if case.fires else 0))
                for settings, fixture, case in cases
            ]
        groups = tuple(group for group, held in self._groups if alert in held or not held.isdisjoint(needed))
        tests = (partial(self._test, alert, settings, fixture, case, needed) for settings, fixture, case in cases)
        return TestFile(alert.name, groups, self.step, tuple(tests))

    def _lookback(self, queries: Iterable[Query], needed: set[str], given: set[str]) -> int:
        """How many seconds back the queries read the given series, adding the ranges of the records in between."""
        records = self.rule_set.records
        delays = dict.fromkeys(given, 0)
        for rule in rules_in_order([records[name] for name in sorted(needed & records.keys())]):
            if inputs := [selector for selector in rule.query.selectors if selector.metric in delays]:
                delays[rule.name] = max(selector.lookback + delays[selector.metric] for selector in inputs)
        selectors = (selector for query in queries for selector in query.selectors)
        return max((selector.lookback + delays.get(selector.metric, 0) for selector in selectors), default=0)

    def _cases(self, alert: Alert) -> Iterator[tuple[AlertSettings, Fixture, AlertTest]]:
        """For each of the alert's settings, the cases of the first pool and team under them that can raise it."""
        variants, by_vendor = self.rule_set.alert_settings[alert.name], self._pools_for(alert)
        scopes = {(settings.pool, settings.team) for settings in variants}

        def covering(pool: str | None, team: str | None) -> tuple[str | None, str | None]:
            return pool if (pool, None) in scopes else None, team if (None, team) in scopes else None

        for settings in variants:
            scope = settings.pool, settings.team
            parameters = case_parameters(settings, self.rule_set)
            # An alert about no team is tested without one, so that its tests do not change with the spec's teams.
            teams = self.teams if "team" in alert.labels else self._teamless_first
            if any(team for _, team in scopes):
                teams = [(t, name) for t, name in teams if covering(None, t.name if t else None)[1] == settings.team]
            for alike in by_vendor:
                pools = (pool for pool in alike if covering(pool.name if pool else None, None)[0] == settings.pool)
                for pool, (team, namespace) in ((pool, entry) for pool in pools for entry in teams):
                    fixture = Fixture(pool, team, namespace)
                    cases = list(alert.cases(TestContext(self.context, pool, team, parameters)))
                    if cases and covering(*_pool_and_team(alert, fixture, cases[0])) == scope:
                        if not settings.enabled:
                            cases = [replace(cases[0], name=f"{cases[0].name}, switched off", fires=False)]
                        if len(by_vendor) > 1:
                            cases = [replace(case, name=f"{case.name} ({self._vendor(pool).title})") for case in cases]
                        yield from ((settings, fixture, case) for case in cases)
                        break

    def _vendor(self, pool: Pool | None) -> Vendor:
        return (pool or self.context.pools[0]).vendor

    @cached_property
    def _live_rules(self) -> dict[Vendor, set[Record | Alert]]:
        """For each vendor of a cluster that has several, the rules that can have a result on its nodes."""
        rule_set, found = self.rule_set, {}
        if isinstance(rule_set, ClusterPlan) and len(self.context.exporters) > 1:
            for exporter in self.context.exporters:
                foreign = {metric.name for metric in rule_set.exporter_metrics if metric.source is not exporter}
                groups, _ = prune_dead_rules(rule_set.groups, rule_set.absent | foreign)
                others = [pack for pack in self.context.packs if pack.vendor not in (None, exporter.vendor)]
                kept = {rule.declared for group in groups for rule in group.rules}
                found[exporter.vendor] = kept - set(declared_by(others, Alert))
        return found

    def _pools_for(self, alert: Alert) -> list[list[Pool | None]]:
        """The pools whose vendor can raise the alert, in a list for each set of cases that is to be emitted.

        An alert about a card is tested for each vendor, since each has its own queries behind the per-card records.
        """
        if not self._live_rules or alert.custom:
            return [self.pools]
        able = [vendor for vendor, rules in self._live_rules.items() if alert in rules]
        groups = [[vendor] for vendor in able] if _CARD_LABEL in alert.labels else [able]
        return [[pool for pool in self.pools if self._vendor(pool) in vendors] for vendors in groups]

    def _test(
        self, alert: Alert, settings: AlertSettings, fixture: Fixture, case: AlertTest, needed: set[str]
    ) -> UnitTest:
        times = self._times(case, settings.for_)
        labels = {"cluster": self.context.name, "severity": settings.severity, **settings.labels}
        if case.given:
            series = dict(self._given(name, values, times) for name, values in case.given.items())
            if _MEMBERSHIP in needed:  # for a pool's override to apply, the case's node must be in that pool
                member = replace(fixture, node=_given_labels(case).get("node", fixture.node))
                series |= self._simulated(
                    member, AlertTest("", fires=False), self.rule_set.with_inputs([_MEMBERSHIP]), times
                )
        else:
            series = self._simulated(fixture, case, needed, times)
            labels |= {label: fixture.labels[label] for label in alert.labels if label in fixture.labels}
        scope = "".join(
            f" ({kind} {name})" for kind, name in (("pool", settings.pool), ("team", settings.team)) if name
        )
        labels |= case.labels
        rules = self._rules[alert]
        expectations = self._expectations(alert, case, labels, self._quoted(rules[0], case), times)
        expected = self._expected_alert(rules, settings, case, labels, times.seen) if case.fires else None
        name = f"{'fires' if case.fires else 'quiet'}: {case.name}{scope}"
        return UnitTest(name, series, tuple(expectations), expected)

    def _quoted(self, rule: Rule, case: AlertTest) -> list[str]:
        """The labels that the rule's annotations need, and that the case's alert must therefore have.

        A spec's example may leave out labels that the real series have, so only those that it spells out are required.
        """
        quoted = needed_labels(rule.annotations.values())
        if not rule.declared.custom:
            return quoted
        examples = [parse(series).selectors[0] for series, (_, value) in case.given.items() if value is not None]
        sources = (
            source.expr
            for name in self.rule_set.with_inputs(rule.query.metrics, stop_at=(e.metric for e in examples))
            if (source := self.rule_set.records.get(name))
        )
        text = " ".join((rule.expr, *sources))

        def spelt_out(label: str) -> bool:
            given = [any(m.label == label and m.value for m in example.matchers) for example in examples]
            could_have = [not self._labels_of(e.metric).isdisjoint((label, UNKNOWN)) for e in examples]
            # `label_replace` may overwrite the label from another one, which the example lacks.
            rewritten = any(f"{mark}{label}{mark}" in text for mark in "\"'`")
            return any(given) and not rewritten and all(g or not c for g, c in zip(given, could_have, strict=True))

        return list(filter(spelt_out, quoted))

    def _labels_of(self, metric: str) -> frozenset[str]:
        stored = self.rule_set.metrics.get(metric)
        return stored.labels if stored else frozenset({UNKNOWN})

    def _expected_alert(
        self, rules: list[Rule], settings: AlertSettings, case: AlertTest, stated: Mapping[str, str], second: int
    ) -> ExpectedAlert | None:
        """A firing case's whole alert, if the case states each label that it can have and its text has no `$value`."""
        rule, alert = rules[0], rules[0].declared
        if not isinstance(alert, Alert) or alert.custom:  # a spec's own alert may be over by then
            return None
        own = {"pool": settings.pool, "team": settings.team, "owner": alert.owner}
        given = {label: value for label, value in _given_labels(case).items() if label in alert.labels}
        labels = {**given, **{label: value for label, value in own.items() if value}, **stated}
        possible = frozenset().union(*(follow(other.query, self._labels_of).labels for other in rules))
        # A template sees the labels of the query's result, and not those that the rule adds.
        seen = {label: value for label, value in labels.items() if label in possible}
        texts = {name: expanded(template, seen) for name, template in rule.annotations.items()}
        if not possible <= labels.keys() or None in texts.values():
            return None
        return ExpectedAlert(second, labels, {name: text for name, text in texts.items() if text is not None})

    def _times(self, case: AlertTest, for_: int) -> _Times:
        def steps(seconds: int) -> int:
            return math.ceil(seconds / self.step) * self.step

        window = self.context.fleet.window
        onset = steps(case.lead + window)
        earliest = onset + steps(case.grace + for_)
        seen = earliest + steps(case.settle + window) + self.step
        ends = onset + steps(case.lasts) if case.lasts else seen + self.step if case.clears else None
        return _Times(onset, earliest, seen, ends, max(seen, ends or 0) + steps(case.clears or 0))

    def _expectations(
        self, alert: Alert, case: AlertTest, labels: dict[str, str], quoted: list[str], times: _Times
    ) -> Iterator[Expectation]:
        firing = f'ALERTS{{alertname="{alert.name}", alertstate="firing"}}'

        def fired_by(second: int, selector: str = firing) -> str:
            # A spec's own alert may fire while its ranges fill: an hourly mean starts at 0, for example.
            seconds = second - case.lead if alert.custom and case.lead else times.last + self.step
            return f"max_over_time({selector}[{format_duration(seconds)}])"

        quiet_until = times.earliest - self.step if case.fires else times.last
        yield Expectation(quiet_until, fired_by(quiet_until), None)
        if case.fires:
            # A spec's own alert may be on a change, such as a `delta()`, and be over by then.
            fired = fired_by(times.seen) if alert.custom else firing
            yield Expectation(times.seen, f"count by ({', '.join(labels)}) ({fired})", labels)
            for label in (label for label in quoted if not labels.get(label)):
                hole = f'{firing.removesuffix("}")}, {label}=""}}'
                yield Expectation(times.seen, fired_by(times.seen, hole) if alert.custom else hole, None)
        if case.fires and case.clears:
            yield Expectation(times.last, firing, None)

    def _given(self, series: str, values: tuple[float | None, float | None], times: _Times) -> tuple[str, str]:
        """A stated series as promtool's input: its selector, and its values at each step."""
        (selector,) = parse(series).selectors
        stored = self.rule_set.metrics.get(selector.metric)
        labels = {"cluster": self.context.name}
        if stored and isinstance(stored.declared, Metric) and stored.declared.source in self.context.exporters:
            labels["job"] = stored.declared.source.job(self.context)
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

    def _simulated(self, fixture: Fixture, case: AlertTest, needed: set[str], times: _Times) -> dict[str, str]:
        """The series among `needed` that the simulator gives for the case, as promtool's input."""
        assert isinstance(self.rule_set, ClusterPlan), "an alert of the fleet has its series given"
        sim = fixture.sim(self.context, case.cards)
        undo: list[Callable[[], None]] = []
        events: dict[int, list[Callable[[], object]]] = {
            times.onset: [
                lambda: undo.extend(history.start_fault(history.fault_targets(sim, f)[0], f) for f in case.faults)
            ]
        }
        if times.ends:
            events[times.ends] = [lambda: [heal() for heal in undo]]
        stored = [self.rule_set.metrics[name].declared for name in sorted(needed) if name in self.rule_set.metrics]
        alike = fixture.pool is None, fixture.team is None, case.cards, *fixture.labels.values()
        healthy = self._at_start.setdefault(alike, {})
        metrics = [metric for metric in stored if not isinstance(metric, Record)]
        exporters = SimExporters(self._newest, metrics, self.rule_set.allowlist, healthy)
        scraped = history.play(exporters, sim, events, times.last, self.step)
        # A hosted ruler's rules read only the series of their cluster, which the collector labels.
        sent = (("cluster", self.context.name),) if self.context.cluster.stack.mode == "alloy" else ()
        return {
            history.selector((name, (*sent, *labels))): history.notation(runs)
            for (name, labels), runs in scraped.items()
            if name in needed
        }


def _given_labels(case: AlertTest) -> dict[str, str]:
    """The labels of a case's given series. Where they differ, the first series' value counts."""
    selectors = (parse(series).selectors[0] for series in reversed(list(case.given)))
    return {**{m.label: m.value for selector in selectors for m in selector.matchers}, **case.labels}


def _pool_and_team(alert: Alert, fixture: Fixture, case: AlertTest) -> tuple[str | None, str | None]:
    """The pool and team of a case. Given series may name others than the subject's, or none."""
    if not case.given:
        return fixture.labels["pool"], fixture.labels["team"]
    named = _given_labels(case)
    says_pool = "pool" in alert.labels or any(_MEMBERSHIP in parse(series).metrics for series in case.given)
    by_node = fixture.labels["pool"] if "node" in named else None
    return named.get("pool", by_node) if says_pool else by_node, named.get("team")
