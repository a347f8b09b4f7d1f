"""Holds the user's queries against each cluster's output, and reports each loss once."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fleetgen.budget.unread_metrics import dropped_names
from fleetgen.commands.against import keep_lists, kube_state, nvidia, scrapes, unread
from fleetgen.commands.against.losses import LOST_INPUT, Loss, SpecLine, as_yaml
from fleetgen.commands.against.queries import UNCHECKED, ExistingQuery, inventory
from fleetgen.commands.against.uses import Tracer, Use, matches, metrics_of
from fleetgen.compiler import Compiled
from fleetgen.plan.collect import OF_EVERY_TARGET
from fleetgen.problems import Check, Position, Problem, in_reading_order
from fleetgen.promql.tree import Select, walk
from fleetgen.vendors import EXPORTERS

NOTHING_CHECKED = Check("against/nothing-checked", "A check that has read no query must not pass.")

_FINDERS = (nvidia.losses, kube_state.losses, scrapes.losses, unread.losses)


@dataclass(frozen=True)
class QueryReview:
    problems: tuple[Problem, ...]
    summary: str
    additions: str  # YAML: the part of a spec that keeps all that a spec can keep


@dataclass
class _Finding:
    """A query's loss, in all the clusters that have it."""

    loss: Loss  # without its line
    at: Position
    lines: dict[str, SpecLine | None]  # by cluster

    @property
    def fix(self) -> str:
        return " ".join([*(str(line) for line in self.lines.values() if line), self.loss.advice]).strip()


def review(compiled: Compiled, spec: Path, paths: Sequence[Path]) -> QueryReview:
    found = inventory(paths, spec)
    tracer = Tracer(found.queries)
    uses = [use for query in found.queries for use in tracer.uses(query)]
    findings = _findings(compiled, [use for use in uses if use.select.metric not in tracer.records])

    touched = _touched(compiled)
    unchecked = [*found.problems, *(problem for query in found.queries for problem in _nameless(query, touched))]
    problems, losing = list(unchecked), set()
    for query, problem in (*_direct(compiled, findings), *_through_records(tracer, uses, findings)):
        problems.append(problem)
        if not problem.warning:
            losing.add(query)
    if not found.queries:
        cause = "no PromQL query could be read from these paths"
        problems.append(NOTHING_CHECKED(None, cause, "Name rule files, PrometheusRules or dashboards' JSON."))

    parts = [f"{len(losing):,} would lose a metric or a label"]
    if unchecked:
        parts.append(f"{len(set(unchecked)):,} could not be checked")
    if found.foreign:
        parts.append(f"{found.foreign:,} of other data sources {'was' if found.foreign == 1 else 'were'} skipped")
    queries, files = _counted(len(found.queries), "query", "queries"), _counted(found.files, "file", "files")
    lines = (line for own in findings.values() for finding in own for line in finding.lines.values() if line)
    return QueryReview(in_reading_order(problems), f"Read {queries} in {files}: {', '.join(parts)}.", as_yaml(lines))


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _findings(compiled: Compiled, uses: Sequence[Use]) -> dict[ExistingQuery, list[_Finding]]:
    findings: dict[ExistingQuery, dict[Loss, _Finding]] = {}
    names = [cluster.name for cluster in compiled.plan.clusters]
    for cluster in compiled.plan.clusters:
        here = [use for use in uses if not _for_other_cluster(use.select, cluster.name, names)]
        lost = [found for finder in _FINDERS for found in finder(cluster, compiled.deployment, here)]
        for use, loss in (*lost, *keep_lists.losses(compiled, cluster, here)):
            text = use.query.shown[use.label] if use.shown else use.query.text
            new = _Finding(replace(loss, line=None), text.position(loss.word), {})
            findings.setdefault(use.query, {}).setdefault(new.loss, new).lines[cluster.name] = loss.line
    return {query: list(own.values()) for query, own in findings.items()}


def _for_other_cluster(select: Select, name: str, names: Sequence[str]) -> bool:
    matchers = [matcher for matcher in select.matchers if matcher.label == "cluster"]
    chosen = [other for other in names if all(matches(matcher, other) is not False for matcher in matchers)]
    return bool(chosen) and name not in chosen


def _touched(compiled: Compiled) -> set[str]:
    """The starts of the names of all metrics that the output may change, in lower case."""
    sources = [(cluster, scrape.source) for cluster in compiled.plan.clusters for scrape in cluster.scrapes]
    names = {name for cluster, source in sources for name in cluster.read_from(source)}
    if not all(cluster.context.cluster.stack.kube_prometheus for cluster in compiled.plan.clusters):
        names.add("container_")
    for cluster in compiled.plan.clusters:
        names |= dropped_names(cluster.context).keys()
    names |= {exporter.metric_prefix for exporter in EXPORTERS if exporter.metric_prefix}
    return {name.lower() for name in (*names, *OF_EVERY_TARGET, "kube_", "node_")}


def _may_match(select: Select, touched: Collection[str]) -> bool:
    """Whether a selector may take a touched metric. It cannot if its pattern for `__name__` starts otherwise."""
    for matcher in select.matchers:
        if (matcher.label, matcher.operator) == ("__name__", "=~") and "|" not in re.sub(
            r"\([^()]*\)", "", matcher.value
        ):
            start = re.split(r"\w[?*{]|\W", matcher.value)[0].lower()
            return any(name.startswith(start) or start.startswith(name) for name in touched)
    return True


def _nameless(query: ExistingQuery, touched: Collection[str]) -> Iterator[Problem]:
    selectors = (node for root in query.roots for node in walk(root) if isinstance(node, Select))
    if any(not metrics_of(select) and _may_match(select, touched) for select in selectors):
        cause = f"a selector of {query.owner} is not checked: it does not spell out its metrics' names"
        yield UNCHECKED(query.text.position(), cause, "Name the metrics, or check the selector by hand.")


def _direct(
    compiled: Compiled, findings: Mapping[ExistingQuery, Sequence[_Finding]]
) -> Iterator[tuple[ExistingQuery, Problem]]:
    for query, own in findings.items():
        for finding in own:
            where = f"in {', '.join(finding.lines)}, " if len(compiled.plan.clusters) > 1 else ""
            yield query, finding.loss.check(finding.at, f"{where}{query.owner} {finding.loss.cause}", finding.fix)


def _through_records(
    tracer: Tracer, uses: Sequence[Use], findings: Mapping[ExistingQuery, Sequence[_Finding]]
) -> Iterator[tuple[ExistingQuery, Problem]]:
    """A problem for each query that reads a record, however indirectly, whose rule loses something."""
    readers: dict[str, dict[ExistingQuery, None]] = {}
    for use in uses:
        if not use.label and use.select.metric in tracer.records:
            readers.setdefault(use.select.metric, {})[use.query] = None
    for rule in (rule for rule in findings if rule.record):
        for finding in (finding for finding in findings[rule] if not finding.loss.check.warning):
            waiting, reached = [rule.record], {rule}
            while waiting:
                record = waiting.pop()
                for query in [query for query in readers.get(record, ()) if query not in reached]:
                    reached.add(query)
                    waiting.append(query.record)
                    if all(own.loss != finding.loss for own in findings.get(query, ())):
                        needs = f"needs `{finding.loss.word}` at {finding.at}"
                        cause = f"{query.owner} reads the record {record}, which {needs}"
                        fix = finding.fix if any(finding.lines.values()) else f"Change that rule. {finding.fix}"
                        yield query, LOST_INPUT(query.text.position(record), cause, fix)
