"""The absence alert of an optional source, which watches the series that the source's rules read.

An exporter can answer, and even call itself healthy, while a metric has been renamed, filtered or switched off. So each
source lists what it needs as `Needed`s, and says in each when the series' absence is normal.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from fleetgen.dataclass import dataclass
from fleetgen.durations import MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    Metric,
    Remedy,
    Runbook,
    Sample,
    SimTarget,
    Source,
    Threshold,
)
from fleetgen.packs.sources.common import AlertCases
from fleetgen.packs.sources.racks import rack_nodes
from fleetgen.promql.text import bracket, first_of, labelled


@dataclass(frozen=True)
class Extra:
    """Series that a healthy installation may lack for good. The spec waives them by setting a threshold to 0."""

    threshold: str  # its name
    what: str  # such as "pressure stall information"
    remedy: str  # how to get them, as a clause that follows "Without `what`, "


@dataclass(frozen=True)
class Needed:
    """Series that a source's rules read, and that each subject of its absence alert must have."""

    series: str  # a query that starts with the metric's name
    where: str = ""  # if given, only the subjects for which this query has a series need them
    unless: str = ""  # the subjects for which this query has a series do not need them
    name: str = ""  # what the alert calls them, if not by the metric's name
    extra: Extra | None = None  # if given, the spec can waive them


def together(*queries: str) -> list[Needed]:
    """Series that are normally all there or all absent, such as the counters of a mount."""
    return [Needed(query, where=queries[index - 1]) for index, query in enumerate(queries)]


def lacking(subjects: str, on: str, needs: Iterable[Needed]) -> str:
    """A query for the subjects that lack something. Its label `missing` names the first thing that each one lacks.

    `on` gives the labels that match a subject to its series. Extras come last, so that a subject which has always
    lacked one still shows what else it loses.
    """

    def branch(need: Needed) -> str:
        steps = (("and", need.where), ("unless", need.unless), ("unless", need.series))
        lines = [subjects, *(f"{operator} on ({on}) {bracket(query)}" for operator, query in steps if query)]
        if need.extra:
            lines.insert(1, f"and on () vector(${need.extra.threshold}) > 0")
        return labelled("\n".join(lines), "missing", need.name or re.split(r"[^\w:]", need.series)[0])

    return f"\nor on ({on})\n".join(map(branch, sorted(needs, key=lambda need: need.extra is not None)))


def any_of(*queries: str) -> str:
    """The `series` of a `Needed` that any one of these queries meets."""
    return first_of(queries)


def absence_alert(
    name: str,
    doc: str,
    what: str,
    expr: str | Callable[[ClusterContext], str],
    labels: tuple[str, ...],
    runbook: Runbook,
    cases: AlertCases,
    for_: int = 15 * MINUTE,
    dashboard: str = "investigate",
    extras: Sequence[Extra] = (),
) -> Alert:
    """The alert on a source that the spec switches on, and that lacks series. `doc` says when it fires.

    `what` names the missing telemetry, and begins the summary. `expr` must give the label `missing`, as `lacking` does.
    `extras` are those that its needs name.
    """
    subject = " ".join(f"{{{{ $labels.{label} }}}}" for label in labels) or "the cluster"
    remedies = "".join(f" Without {extra.what}, {extra.remedy}." for extra in extras)
    waivers = "".join(waiver(name, extra.threshold, f"To do without {extra.what}") for extra in extras)
    return Alert(
        name,
        doc,
        "warning",
        for_,
        expr,
        thresholds={
            extra.threshold: Threshold(1, f"1 to expect {extra.what}, and 0 to do without.", 0, 1) for extra in extras
        },
        labels=labels,
        summary=f"{what} is missing for {subject}.",
        description="Nothing reports {{ $labels.missing }} there, and more may be missing. The figures and alerts "
        f"that need it are blind.{remedies}{' The runbook says how to stop expecting it.' if extras else ''}",
        runbook=replace(runbook, act=runbook.act + remedies + waivers),
        remedy=Remedy("configure") if "node" in labels else None,
        cases=cases,
        dashboard=dashboard,
    )


def waiver(alert: str, threshold: str, purpose: str) -> str:
    """A runbook's paragraph on switching off one part of an alert. `purpose` begins its sentence."""
    setting = f"alerts:\n  {alert}: {{thresholds: {{{threshold}: 0}}}}"
    return f"\n\n{purpose}, add this to the spec:\n\n```yaml\n{setting}\n```"


def outage_fault(source: Source, on: Literal["node", "cluster"] = "node") -> Fault:
    """The simulated fault in which the source's exporter does not answer."""
    return Fault(f"{source.name}-down", on, {source.name: "down"}, f"The `{source.name}` source does not answer.")


def omission_fault(source: Source, *metrics: str, on: Literal["node", "cluster"] = "node") -> Fault:
    """The simulated fault in which the source's exporter answers without these metrics, which must be `omittable`."""
    summary = f"The `{source.name}` source answers without a metric that the rules read."
    return Fault(f"{source.name}-incomplete", on, {_omitted(source): metrics}, summary)


def omittable(*metrics: Metric) -> Iterator[Metric]:
    """The same metrics, which their simulated exporter leaves out during an `omission_fault` that names them."""
    return (replace(metric, simulate=partial(_unless_omitted, metric)) for metric in metrics)


def _omitted(source: Source) -> str:
    return f"{source.name}_omits"


def _unless_omitted(metric: Metric, target: SimTarget) -> Iterable[Sample]:
    nodes = rack_nodes(target) if "rack" in target.labels else [target.node]
    omitted = (node.state.get(_omitted(metric.source), ()) for node in (*nodes, target.sim.control))
    return () if any(metric.name in names for names in omitted) else metric.simulate(target)


def absence_cases(
    outage: Fault, omission: Fault | None = None, scene: Sequence[Fault] = (), *, waived: bool = False, **labels: str
) -> Iterator[AlertTest]:
    """The tests of an absence alert: it fires during each of the two faults, and is quiet without them.

    `waived` says that the omission takes away only an extra which the spec does without.
    """
    yield AlertTest("the source stops answering", True, (*scene, outage), labels=labels)
    if omission and waived:
        yield AlertTest("the source lacks a metric that the spec does without", False, (*scene, omission))
    elif omission:
        yield AlertTest("the source answers without a metric", True, (*scene, omission), labels=labels)
    yield AlertTest("the source answers", False, tuple(scene))
