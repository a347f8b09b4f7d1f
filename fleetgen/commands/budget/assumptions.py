"""The entries of `budgets.assume` that bring a budget into line with a live server."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fleetgen.budget.sizing import BY_NAMESPACE
from fleetgen.commands.budget.comparison import TOLERANCE, BudgetComparison, SizedBudget, assuming
from fleetgen.commands.budget.measured import BASE_LINES, metrics_of
from fleetgen.compiler import Compiled, compile_spec
from fleetgen.durations import MINUTE, format_duration
from fleetgen.load.patches import Patch, PatchLine, combined, spec_lines
from fleetgen.load.read import read_yaml
from fleetgen.model.doctor import PrometheusApiError
from fleetgen.spec.sections.budgets import BUDGETS

_CLOSE, _CLOSE_LIFETIME = 0.01, 0.1  # a smaller difference is not worth an edit
_FEWEST_ENDED = 10  # pods, from which to tell how long one lives
_MOST_NAMESPACES = 10**6


@dataclass(frozen=True)
class Correction:
    assume: Patch  # the entries that change
    lines: tuple[PatchLine, ...]
    budget: SizedBudget  # as it is with them
    notes: tuple[str, ...]


def correction(spec: Path, compiled: Compiled, comparison: BudgetComparison) -> Correction:
    found = [*_base(comparison), *_namespaces(comparison), *_lifetime(comparison)]
    assume = combined(*(entry for entry in found if not isinstance(entry, str)))
    notes, lines, budget = [entry for entry in found if isinstance(entry, str)], [], comparison.budget
    if len(compiled.plan.clusters) > 1 and assume.keys() - {"base_series"}:
        notes.append("Every key but `base_series` holds for all clusters.")
    if assume:
        patch = {"budgets": {"assume": assume}}
        corrected = compile_spec(spec, patch=patch, tolerate="errors")
        lines = list(spec_lines(read_yaml(spec, []), patch))
        budget = SizedBudget.of(corrected, comparison.cluster.name, comparison.nodes or {})
        if exceeded := sorted({f"`{error.id}`" for error in corrected.errors}):
            notes.append(f"The corrected spec is over budget ({', '.join(exceeded)}), and is shown the ways under.")
    if over := [
        f"`{source}`"
        for source, count in comparison.live.counts.items()
        if source in budget.loads and (count.series or 0) > (1 + TOLERANCE) * budget.loads[source].series
    ]:
        notes.append(
            f"No assumption accounts for the excess of {', '.join(over)}. The cluster has more than the spec "
            "describes, or something is scraped twice: `fleetgen doctor` looks for both."
        )
    return Correction(assume, tuple(lines), budget, tuple(notes))


def _base(comparison: BudgetComparison) -> Iterator[Patch | str]:
    for load, count in comparison.lines:
        if load.source not in BASE_LINES or count.series is None:
            continue
        if abs(count.series - load.series) > _CLOSE * load.series:
            yield {"base_series": {comparison.cluster.name: round(count.series / comparison.budget.base_share)}}
            if not comparison.live.has_base_stack():
                yield "The server has no API server and no pod of kube-system, so its base may not be a real cluster's."
            if comparison.nodes:
                yield "`base_series` is for full pools, so it is the measured figure scaled up as the estimate is."
        if comparison.nodes is None:
            yield "The autoscaled pools are taken to be full, since fleetgen's rules do not say how full they are."


def _namespaces(comparison: BudgetComparison) -> Iterator[Patch | str]:
    """Fits the number of namespaces to their line, which allows for each namespace in every pool."""
    load, cluster = comparison.budget.loads.get(BY_NAMESPACE), comparison.budget.cluster
    if not load or (series := comparison.live.counts[BY_NAMESPACE].series) is None:
        return
    fleet = cluster.context.fleet
    assume, records = BUDGETS.of(fleet).assume, metrics_of(cluster, BY_NAMESPACE)

    def line(per_glob: int, other: int) -> int:
        context = replace(cluster.context, fleet=assuming(fleet, namespaces_per_glob=per_glob, other_namespaces=other))
        return sum(cluster.metrics[name].declared.series(context) for name in records)

    per_glob = assume.namespaces_per_glob
    if line(1, 0) < line(per_glob, 0):  # some team has a glob
        per_glob = max(1, bisect_right(range(1, per_glob + 1), series, key=lambda count: line(count, 0)))
    above = bisect_left(range(min(series, _MOST_NAMESPACES)), series, key=partial(line, per_glob))
    other = min(max(0, above - 1), above, key=lambda count: abs(line(per_glob, count) - series))
    fitted, entries = line(per_glob, other), {"namespaces_per_glob": per_glob, "other_namespaces": other}
    if abs(fitted - series) < abs(load.series - series) - _CLOSE * load.series:
        yield {key: value for key, value in entries.items() if value != getattr(assume, key)}
    if fitted > (1 + TOLERANCE) * series:
        yield f"`{BY_NAMESPACE}` stays above the server, since it allows for every namespace that the teams list."


def _lifetime(comparison: BudgetComparison) -> Iterator[Patch | str]:
    """The mean lifetime is the time that all pods ran, over the number that ended in it."""
    assumed = BUDGETS.of(comparison.cluster.context.fleet).assume.pod_lifetime
    try:
        turnover = comparison.live.counter.pod_turnover(comparison.cluster)
    except PrometheusApiError as error:
        yield f"`pod_lifetime` is not measured. {error.cause}"
        return
    if not turnover or not turnover.pod_seconds:
        yield "`pod_lifetime` is not measured, since fleetgen's rules have recorded no GPU pod."
        return
    ended = f"{turnover.ended:,} GPU pods ended in the last {format_duration(turnover.window)}"
    if turnover.ended < _FEWEST_ENDED:
        yield f"`pod_lifetime` is not measured, since it needs {_FEWEST_ENDED} pods that have ended. {ended}."
        return
    lifetime = MINUTE * max(1, round(turnover.pod_seconds / turnover.ended / MINUTE))
    yield f"A GPU pod lives for {format_duration(lifetime)} on average: {ended}."
    if abs(lifetime - assumed) > _CLOSE_LIFETIME * assumed:
        yield {"pod_lifetime": format_duration(lifetime)}
