"""`fleetgen doctor`: runs the packs' checks against a real Prometheus, which it only reads."""

from __future__ import annotations

import re
import traceback
import urllib.parse
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

from fleetgen.commands.budget.comparison import compare, disagreement
from fleetgen.commands.budget.server import SeriesCounter
from fleetgen.compiler import Compiled
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding, PlannedRule, PrometheusApiError, Remark, Row
from fleetgen.model.queries import placeholders
from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.remote_write import remote_writes
from fleetgen.plan.rules import prune_dead_rules
from fleetgen.problems import Check, Problem
from fleetgen.promapi import answers
from fleetgen.promapi.client import Client
from fleetgen.promql.text import quote, substitute
from fleetgen.promql.tree import parse
from fleetgen.spec.sections.ruler import joins_clusters

CHECK_FAILED = Check(
    "doctor/check-failed",
    "A bug in one of doctor's own checks must not pass for health, or for a fault of the cluster.",
)

T = TypeVar("T")
Status = Literal["ok", "warning", "broken", "skipped"]
FIRST = "prometheus"
_STRING_OR_NAME = re.compile(r'"(?:\\.|[^"\\])*"|([A-Za-z_][\w:]*)(\{?)')


@dataclass(frozen=True)
class Layer:
    """What doctor found out about one layer between the GPU and the dashboard."""

    name: str
    status: Status
    summary: str = ""  # what its checks saw if all is well, what they could not judge, or why it was skipped
    findings: tuple[Finding, ...] = ()
    bug: Problem | None = None  # if its check stopped on an error in fleetgen itself

    def data(self) -> dict[str, Any]:
        """The layer as `--format json` prints it."""
        findings = [
            asdict(finding) | {"candidates": [candidate._asdict() for candidate in finding.candidates]}
            for finding in self.findings
        ]
        data = {"name": self.name, "status": self.status, "summary": self.summary, "findings": findings}
        return data | ({"bug": self.bug.cause} if self.bug else {})


@dataclass(frozen=True)
class Contact:
    """What the first queries to a server show."""

    layer: Layer
    now: float  # by the server's clock
    clusters: Collection[str]  # the values of `cluster` that it holds
    narrowed: bool  # queries must name the cluster: the server is shared, or is a hosted store and so may come to be

    @property
    def shared(self) -> bool:
        return len(self.clusters) > 1


def first_contact(compiled: Compiled, cluster: ClusterPlan, client: Client) -> Contact:
    try:
        now = answers.server_time(client.query("time()"))
        rows = client.query("group by (cluster) (kube_node_status_capacity)")
        clusters = {row.labels.get("cluster", "") for row in rows}
        first = _first_layer(compiled, cluster, clusters)
    except PrometheusApiError as error:
        now, clusters, first = 0, set(), _layer(FIRST, [_unanswered(error)])
    return Contact(first, now, clusters, len(clusters) > 1 or cluster.name in compiled.plan.hosted)


def examine(compiled: Compiled, cluster: ClusterPlan, client: Client) -> Iterator[Layer]:
    """Each layer, starting with Prometheus itself. A layer that has nothing to look at is skipped, never called ok."""
    contact = first_contact(compiled, cluster, client)
    yield contact.layer
    broken = [FIRST] if contact.layer.status == "broken" else []
    doctor = _context(compiled, cluster, client, contact.now, contact.shared)
    counter = SeriesCounter(client, contact.now, cluster.name if contact.narrowed else None)
    # No pack can declare this one, since the budget is estimated from the packs.
    of_budget = DoctorCheck("budget", 110, lambda _: disagreement(compare(compiled, cluster, counter)))
    checks_of: dict[str, list[DoctorCheck]] = {}
    for check in sorted([*cluster.declared(DoctorCheck), of_budget], key=lambda check: check.order):
        checks_of.setdefault(check.layer, []).append(check)
    for name, checks in checks_of.items():
        needed = {FIRST}.union(*(check.needs for check in checks))
        if blocking := [other for other in broken if other in needed]:
            yield Layer(name, "skipped", f"needs {blocking[0]}")
            continue
        layer = _run(name, checks, doctor)
        if layer.status == "broken":
            broken.append(layer.name)
        yield layer


def _first_layer(compiled: Compiled, cluster: ClusterPlan, found: Collection[str]) -> Layer:
    """Whether this is the right server, by the values of `cluster` that it holds.

    A stack that fleetgen does not manage may have any value or none, unless it holds several clusters.
    """
    if cluster.name in compiled.plan.hosted:  # it has only this store, so the later layers say why it is not there
        return Layer(
            FIRST, "ok", "the store answers" + ("" if cluster.name in found else f", and lacks `{cluster.name}`")
        )
    others = {other.name for other in compiled.plan.clusters} - {cluster.name}
    if cluster.name not in found and (len(found) > 1 or others.intersection(found)):
        evidence = f"The server does not hold `{cluster.name}`, only other clusters"
        fix = f"Give the address of the Prometheus of `{cluster.name}`, or another `--cluster`."
        return _layer(FIRST, [Finding(evidence, fix, sorted(found))])
    summary = f"the server answers, and holds {len(found)} clusters" if len(found) > 1 else "the server answers"
    return Layer(FIRST, "ok", summary)


def _run(name: str, checks: Sequence[DoctorCheck], doctor: DoctorContext) -> Layer:
    """Runs the checks of one layer. What they found before any error is kept."""
    results: list[Finding | str] = []
    try:
        for result in (result for check in checks for result in check.examine(doctor)):
            results.append(result)
    except PrometheusApiError as error:
        results.append(_unanswered(error))
    except Exception as error:  # answers are validated as they come in, so this one is not the server's doing
        layer = _layer(name, results)
        status = layer.status if layer.findings else "skipped"
        summary = "fleetgen's own check failed, so this layer was not fully examined"
        return replace(layer, status=status, summary=summary, bug=_bug(name, error))
    return _layer(name, results)


def _unanswered(error: PrometheusApiError) -> Finding:
    return Finding(error.cause.removesuffix("."), error.fix)


def _bug(layer: str, error: Exception) -> Problem:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(*Path(frame.filename).parts[-3:])}:{frame.lineno}"
    cause = f"fleetgen has a bug in its check of the layer `{layer}`: {error!r} at {where}."
    return CHECK_FAILED(None, cause, "Report this message to fleetgen's developers. It says nothing of your cluster.")


def _layer(name: str, results: Iterable[Finding | str]) -> Layer:
    """The layer that a check's results describe. Findings that differ only in their subjects become one."""
    texts: list[str] = []
    subjects: dict[Finding, list[str]] = {}
    for result in results:
        if isinstance(result, str):
            texts.append(result)
        else:
            subjects.setdefault(replace(result, subjects=()), []).extend(result.subjects)
    findings = [replace(finding, subjects=tuple(dict.fromkeys(names))) for finding, names in subjects.items()]
    findings.sort(key=lambda finding: finding.warning)
    summary = "; ".join(text for text in texts if not findings or isinstance(text, Remark))
    if findings:
        return Layer(name, "warning" if findings[0].warning else "broken", summary, tuple(findings))
    return Layer(name, "ok", summary) if summary else Layer(name, "skipped", "nothing to look at")


def _context(compiled: Compiled, cluster: ClusterPlan, client: Client, now: float, shared: bool) -> DoctorContext:
    """All queries are for one instant. If the server is `shared` by several clusters, they see only this one.

    A hosted store may always have other clusters, and its ruler's groups have their cluster in their names.
    """
    values, plan = placeholders(cluster.context), compiled.plan
    hosted = cluster.name in plan.hosted
    of_fleet = plan.emitted[None].groups if hosted or not joins_clusters(plan.fleet) else ()  # or they run elsewhere
    groups = (*plan.emitted[cluster.name].groups, *of_fleet)

    @cache
    def ask(template: str) -> list[Row]:
        query = substitute(template, **values)
        return client.query(_within(query, cluster.name) if shared or hosted else query, now)

    failures: dict[tuple[str, object], PrometheusApiError] = {}  # kept, or each node's finding would ask again

    def endpoint(path: str, read: Callable[[object], T]) -> Callable[[], T | None]:
        def get() -> T | None:
            if failure := failures.get((path, read)):
                raise failure.with_traceback(None)
            try:
                offered = path == "rules" if hosted else not shared
                return read(client.api(path)) if offered else None
            except PrometheusApiError as error:
                if error.status in (400, 401, 403, 404, 405, 501):  # queries work, so the server lacks just this path
                    return None
                failures[path, read] = error
                raise

        return cache(get)

    @cache
    def metadata(job: str, **parameters: object) -> list[dict[str, str]] | None:
        query = urllib.parse.urlencode({"match_target": f"{{job={quote(job)}}}", **parameters})
        return endpoint(f"targets/metadata?{query}", answers.described_targets)()

    def publishers(job: str, metric: str) -> list[dict[str, str]] | None:
        return (metadata(job, metric=metric) or []) if metadata(job, limit=1) else None

    @cache
    def silenced(absent: frozenset[str]) -> list[str]:
        remaining, _ = prune_dead_rules(cluster.groups, cluster.absent | absent)
        kept = {rule.name for group in remaining for rule in group.rules}
        return sorted({rule.name for rule in cluster.rules} - kept)

    return DoctorContext(
        context=cluster.context,
        scraped=cluster.scraped,
        allowlist=cluster.allowlist,
        series={name: stored.series for name, stored in cluster.metrics.items()},
        groups={
            g.name: [PlannedRule(r.name, r.expr, r.for_, r.keep_firing, r.labels) for r in g.rules] for g in groups
        },
        writes=[] if hosted else [write.name for write in remote_writes(plan, cluster)],
        silenced=lambda absent: silenced(frozenset(absent)),
        now=now,
        ask=ask,
        loaded_groups=endpoint("rules", answers.rule_groups),
        targets=endpoint("targets?state=active", answers.targets),
        configuration=endpoint("status/config", answers.configuration),
        metric_relabelings=endpoint("status/config", answers.metric_relabelings),
        server_version=endpoint("status/buildinfo", answers.prometheus_version),
        publishers=publishers,
    )


def _within(query: str, cluster: str) -> str:
    """The query with a matcher for the cluster in each of its selectors."""
    metrics, matcher = parse(query).metrics, f"cluster={quote(cluster)}"

    def narrowed(match: re.Match[str]) -> str:
        return f"{match[1]}{{{matcher}{', ' if match[2] else '}'}" if match[1] in metrics else match[0]

    return _STRING_OR_NAME.sub(narrowed, query)
