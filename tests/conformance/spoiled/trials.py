"""Lists the trials, runs them on promtool, and judges the ledger that each one leaves."""

import re
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from tests.conformance.case import Case
from tests.conformance.output import Output
from tests.conformance.promtool import Query, evaluate, input_series
from tests.conformance.scraper import Scraper
from tests.conformance.spoiled import placements
from tests.conformance.spoiled.placements import CHANGE, DELAY, ONSET, PASSTHROUGH, POOLS, SPEC, VERDICT
from tests.conformance.spoiled.rules import LEDGER, Rules
from tests.conformance.spoiled.series import scraped
from tests.conformance.spoiled.spoilings import SPOILINGS, Source, sources_of

CLUSTER = "cluster"
NODES = (*POOLS, PASSTHROUGH.removesuffix("-0"))
TOLERANCE = 0.02  # A figure may be off by this much, or by this share of a value above 1.
NODES_IN_A_RUN = 30  # promtool allows a query only 10,000 samples.


class Trial(NamedTuple):
    source: str
    spoiling: str
    where: str  # CLUSTER, or the one of NODES on which the source is spoiled

    def __str__(self):
        return " / ".join(self)


class Result(NamedTuple):
    wrong: dict[tuple[str, str, str], tuple[float, float]]  # {(level, quantity, subject): (shown, right)}
    unexplained: list[tuple[str, str, str]]  # the wrong figures that no alert accompanies
    alerts: set[tuple[str, str]]  # each as its name and its node, if it has one
    absent: list[tuple[str, str, str]]  # the figures that are not shown, and are not 0

    def __str__(self):
        figures = [
            "{1} of {2} is {3:.3g}, not {4:.3g}".format(*figure[:2], figure[2] or figure[0], *self.wrong[figure])
            for figure in (self.unexplained or list(self.wrong))[:6]
        ]
        return "; ".join([*figures, f"alerts: {', '.join(sorted({name for name, _ in self.alerts})) or 'none'}"])


def build(runner):
    """Returns the folder of fleetgen's output for the mixed fleet."""
    return runner.build(Case("spoiled", 0, {}, edit_spec=lambda spec: (spec.clear(), spec.update(SPEC))))


class Trials:
    """The trials of one output. The cluster is played once, and each trial changes a copy of what was scraped."""

    def __init__(self, folder, promtool):
        self._promtool = promtool
        self._output = Output(folder, SPEC)
        self.rules = Rules(self._output.rule_files)
        cluster = placements.new_cluster()
        played = Scraper(self._output).play(cluster, {DELAY + CHANGE: placements.change}, DELAY + VERDICT)
        self._series = {
            labels: points for labels, points in scraped(played) if dict(labels)["__name__"] in self.rules.metrics
        }
        ledger = placements.true_ledger(cluster)
        self._truth = {figure: value for figure, value in ledger.items() if figure[:2] in self.rules.figures}

    @cached_property
    def all(self):
        """Every trial. A spoiling that would change no sample, such as freezing a constant, is not one."""
        return [
            trial
            for source in sources_of(self.rules)
            for how in SPOILINGS
            for where in (NODES if source.per_node else [CLUSTER])
            if self._changes_a_sample(trial := Trial(source.name, how, where))
        ]

    @cached_property
    def control(self):
        """The result with nothing spoiled. Its alerts accompany no figure of a trial."""
        return self._in_cluster(self._series, set())

    def run(self, trials):
        """Yields each trial with its result. Trials of one node each run together, on copies of their nodes."""
        on_nodes = [trial for trial in trials if trial.where != CLUSTER]
        for start in range(0, len(on_nodes), NODES_IN_A_RUN):
            batch = on_nodes[start : start + NODES_IN_A_RUN]
            yield from zip(batch, self._on_nodes(batch), strict=True)
        results = {}  # Freezing and delaying a source that is constant between changes come to the same.
        for trial in (trial for trial in trials if trial.where == CLUSTER):
            series = self._spoiled(trial)
            key = hash(frozenset((labels, tuple(points.items())) for labels, points in series.items()))
            if key not in results:
                results[key] = self._in_cluster(series, self.control.alerts)
            yield trial, results[key]

    @cached_property
    def _by_place(self):
        places = defaultdict(dict, {CLUSTER: self._series})
        for labels, points in self._series.items():
            named = dict(labels)
            places[_node_of(named.get("node") or named.get("namespace", "")).removesuffix("-0")][labels] = points
        return places

    def _covered(self, trial):
        source = Source(trial.source)
        return {labels: points for labels, points in self._by_place[trial.where].items() if source.covers(labels)}

    def _changes_a_sample(self, trial):
        covered = self._covered(trial)
        return any(
            _spoiled_scrape(trial, covered, at) != _scrape(covered, at) for at in range(VERDICT - 5, VERDICT + 1)
        )

    def _spoiled(self, trial):
        covered, spoiled = self._covered(trial), defaultdict(dict)
        for minute in range(VERDICT + 1):
            scrape = _scrape(covered, minute) if minute < ONSET else _spoiled_scrape(trial, covered, minute)
            for labels, value in scrape.items():
                spoiled[labels][minute] = value
        return {
            labels: points for labels, points in self._by_place[trial.where].items() if labels not in covered
        } | spoiled

    def _in_cluster(self, series, usual_alerts):
        """An alert accompanies the figures of its node and every total. One that has no node accompanies them all."""
        shown, alerts = self._evaluate({_selector(labels): points for labels, points in series.items()})
        alerts -= usual_alerts
        wrong = _wrong(shown, self._truth)
        absent = [figure for figure, right in self._truth.items() if right > TOLERANCE and figure not in shown]
        named = {node for _, node in alerts}

        def explained(subject):
            return bool(named & {"", _node_of(subject)} if _node_of(subject) else named)

        return Result(wrong, [figure for figure in wrong if not explained(figure[2])], alerts, absent)

    def _on_nodes(self, trials):
        """Only an alert that names the node counts. An absent figure counts as 0, since the totals then lack it."""
        inputs = {_selector(labels): points for labels, points in self._by_place[""].items() if _is_of_no_pod(labels)}
        for number, trial in enumerate(trials):
            for labels, points in self._spoiled(trial).items():
                inputs[_selector(labels).replace(f"{trial.where}-0", f"{trial.where}-{number}")] = points
        shown, alerts = self._evaluate(inputs)
        results = []
        for number, trial in enumerate(trials):
            node, copy = f"{trial.where}-0", f"{trial.where}-{number}"
            own = {figure: 0 for figure in self._truth if _node_of(figure[2]) == node}
            for (level, quantity, subject), value in shown.items():
                if _node_of(subject) == copy:
                    own[level, quantity, subject.replace(copy, node)] = value
            wrong, named = _wrong(own, self._truth), {(name, node) for name, on in alerts if on == copy}
            results.append(Result(wrong, [] if named else list(wrong), named, []))
        return results

    def _evaluate(self, series):
        """Returns the ledger's figures and the firing alerts at the verdict."""
        queries = [
            Query(VERDICT, f'sum by (__name__, node, namespace, team) ({{__name__=~"{LEDGER}"}})'),
            Query(VERDICT, 'group by (alertname, node) (ALERTS{alertstate="firing"})'),
        ]
        stored = {selector: points for selector, points in series.items() if max(points) >= 0}
        inputs = input_series(stored, VERDICT)
        figures, alerts = evaluate(self._promtool, self._output.cluster_name, self.rules.groups, inputs, queries)
        shown = {}
        for labels, value in figures:
            subject = "/".join(labels[name] for name in ("node", "namespace", "team") if name in labels)
            shown[(*labels["__name__"].split(":")[:2], subject)] = value
        return shown, {(labels["alertname"], labels.get("node", "")) for labels, _ in alerts}


def _scrape(series, minute):
    return {labels: points[minute] for labels, points in series.items() if minute in points}


def _spoiled_scrape(trial, covered, minute):
    earlier = _scrape(covered, ONSET - 1 if trial.spoiling == "freeze" else minute - DELAY)
    return Source(trial.source).spoil(trial.spoiling, _scrape(covered, minute), earlier)


def _node_of(subject):
    """The node that a name belongs to. Each node's pods have namespaces of their own, which begin with its name."""
    match = re.match(r"(?!cpu-)[a-z-]+-\d+", subject)
    return match[0] if match else ""


def _is_of_no_pod(labels):
    return not dict(labels).get("namespace", "").startswith("queue-")


def _selector(labels):
    return "{" + ",".join(f'{name}="{value}"' for name, value in labels) + "}"


def _wrong(shown, truth):
    """The figures that are shown and are not right, the nodes' first."""
    pairs = {
        figure: (shown[figure], truth.get(figure, 0)) for figure in sorted(shown, key=lambda f: (f[0] != "node", f))
    }
    return {
        figure: (got, right)
        for figure, (got, right) in pairs.items()
        if not abs(got - right) <= TOLERANCE * max(1, right)
    }
