"""Walks the packs' probes over a real Prometheus. It only ever reads."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from fleetgen.compiler import Compiled
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding, PlannedRule, PrometheusApiError, Row
from fleetgen.model.queries import placeholders
from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.remote_write import remote_writes
from fleetgen.plan.rules import prune_dead_rules
from fleetgen.promapi.client import Client
from fleetgen.promql.text import quote, substitute
from fleetgen.promql.tree import parse
from fleetgen.spec.sections.hub import HUB

Status = Literal["ok", "warning", "broken", "skipped"]
FIRST = "prometheus"
_STRING_OR_NAME = re.compile(r'"(?:\\.|[^"\\])*"|([A-Za-z_][\w:]*)(\{?)')


@dataclass(frozen=True)
class Layer:
    name: str
    status: Status
    summary: str = ""  # what it saw if all is well, or why it was skipped
    findings: tuple[Finding, ...] = ()


def examine(compiled: Compiled, cluster: ClusterPlan, client: Client) -> Iterator[Layer]:
    """A layer that has nothing to look at is skipped, never called ok."""
    try:
        now = client.query("time()")[0].value
        clusters = {
            row.labels.get("cluster", "") for row in client.query("group by (cluster) (kube_node_status_capacity)")
        }
        first = _first(compiled, cluster, clusters)
    except (PrometheusApiError, IndexError) as error:
        now, clusters, first = 0, set(), _unanswered(FIRST, error)
    yield first
    broken = [FIRST] * (first.status == "broken")
    doctor = _context(compiled, cluster, client, now, shared=len(clusters) > 1)
    for probe in sorted(cluster.declared(DoctorCheck), key=lambda probe: probe.order):
        if blocking := [name for name in broken if name in (FIRST, *probe.needs)]:
            yield Layer(probe.layer, "skipped", f"needs {blocking[0]}")
            continue
        try:
            layer = _layer(probe.layer, probe.examine(doctor))
        except (PrometheusApiError, LookupError, TypeError, ValueError, AttributeError) as error:
            layer = _unanswered(probe.layer, error)
        broken += [layer.name] * (layer.status == "broken")
        yield layer


def _first(compiled: Compiled, cluster: ClusterPlan, found: Collection[str]) -> Layer:
    """Someone else's stack may have any `cluster` label or none, unless it holds several clusters."""
    others = {other.name for other in compiled.plan.clusters} - {cluster.name}
    if cluster.name not in found and (len(found) > 1 or others.intersection(found)):
        fix = f"Give the address of the Prometheus of `{cluster.name}`, or another `--cluster`."
        return _layer(FIRST, [Finding(f"It does not hold `{cluster.name}`, only other clusters", fix, sorted(found))])
    return Layer(FIRST, "ok", f"it answers, and holds {len(found)} clusters" if len(found) > 1 else "it answers")


def _unanswered(layer: str, error: Exception) -> Layer:
    if not isinstance(error, PrometheusApiError):
        error = PrometheusApiError(
            f"Its answer is not shaped as Prometheus' are ({error!r}).", "Ask Prometheus itself."
        )
    return _layer(layer, [Finding(error.cause.removesuffix("."), error.fix)])


def _layer(name: str, results: Iterable[Finding | str]) -> Layer:
    """Findings that differ only in their subjects become one."""
    summary = ""
    subjects: dict[Finding, list[str]] = {}
    for result in results:
        if isinstance(result, str):
            summary = result
        else:
            subjects.setdefault(replace(result, subjects=()), []).extend(result.subjects)
    findings = [replace(finding, subjects=tuple(dict.fromkeys(its))) for finding, its in subjects.items()]
    findings.sort(key=lambda finding: finding.warning)
    if findings:
        return Layer(name, "warning" if findings[0].warning else "broken", findings=tuple(findings))
    return Layer(name, "ok", summary) if summary else Layer(name, "skipped", "nothing to look at")


def _context(compiled: Compiled, cluster: ClusterPlan, client: Client, now: float, shared: bool) -> DoctorContext:
    """All queries are for one instant. Of a store that holds several clusters, they see only this one."""
    known, plan = placeholders(cluster.context), compiled.plan
    groups = (*cluster.groups, *(() if HUB.of(plan.fleet) else plan.hub.groups))  # a hub has an evaluator of its own

    @cache
    def ask(template: str) -> list[Row]:
        query = substitute(template, **known)
        return client.query(_within(query, cluster.name) if shared else query, now)

    @cache
    def api(path: str) -> Any:
        try:
            return None if shared else client.api(path)
        except PrometheusApiError as error:
            if error.status in (400, 401, 403, 404, 405, 501):  # queries work, so it is this path that it lacks
                return None
            raise

    @cache
    def silenced(absent: frozenset[str]) -> list[str]:
        kept = {
            rule.name for group in prune_dead_rules(cluster.groups, cluster.absent | absent)[0] for rule in group.rules
        }
        return sorted({rule.name for rule in cluster.rules} - kept)

    return DoctorContext(
        context=cluster.context,
        scraped=cluster.scraped,
        allowlist=cluster.allowlist,
        series={name: stored.series for name, stored in cluster.metrics.items()},
        groups={g.name: [PlannedRule(r.name, r.query, r.for_, r.labels) for r in g.rules] for g in groups},
        writes=[write.name for write in remote_writes(plan, cluster)],
        silenced=lambda absent: silenced(frozenset(absent)),
        ask=ask,
        api=api,
    )


def _within(query: str, cluster: str) -> str:
    metrics, matcher = parse(query).metrics, f"cluster={quote(cluster)}"

    def narrowed(match: re.Match[str]) -> str:
        return f"{match[1]}{{{matcher}{', ' if match[2] else '}'}" if match[1] in metrics else match[0]

    return _STRING_OR_NAME.sub(narrowed, query)
