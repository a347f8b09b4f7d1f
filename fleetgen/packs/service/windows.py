"""The query for the nodes whose `maintenance` window is open, and the checks of a cluster's windows."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model import ClusterContext, Record
from fleetgen.model.queries import nodes_matching
from fleetgen.problems import Check, Problem, suggest
from fleetgen.promql.text import bracket, first_of, labelled, number, one_of, quote
from fleetgen.spec.sections.maintenance import MAINTENANCE, WHICH_NODES, windows_in
from fleetgen.spec.terms import Term

TOO_MANY = Check(
    "maintenance/too-many", "A cluster's windows are one rule, and the Prometheus operator takes 512 KiB of rules."
)
_MAX_BYTES = 300_000


def _seconds_left(term: Term, reason: str, zero: str) -> str:
    """The series of `zero`, a query whose values are 0, with the seconds until the term ends while it lasts."""
    left = f"{number(term.end)} - time() + {zero} > 0 <= {number(term.end - term.start)}"
    return labelled(left, "reason", reason)


def _open_windows(context: ClusterContext) -> str | None:
    """Windows of named nodes share a branch if their times and reasons agree. A pool or selector is read only once."""
    named: dict[tuple[Term, str], list[str]] = {}
    selected: dict[str, dict[str, None]] = {}
    for window in sorted(windows_in(context.fleet, context.name), key=lambda window: -window.term.end):
        if window.nodes:
            named.setdefault((window.term, window.reason), []).extend(window.nodes)
        else:
            matcher = f"{{pool={quote(window.pool)}}}" if window.pool else ""
            labels = f" and on (node) {nodes_matching(window.selector)}" if window.selector else ""
            term = _seconds_left(window.term, window.reason, "vector(0)")
            selected.setdefault(f"node:gpu_pool:info{matcher}{labels}", {})[term] = None
    # `node:gpus_reporting:sum` has every GPU node that either Kubernetes or its exporter knows of.
    branches = [
        _seconds_left(term, reason, f"0 * node:gpus_reporting:sum{{{one_of('node', nodes)}}}")
        for (term, reason), nodes in named.items()
    ]
    branches += [
        f"group by (node) ({nodes}) * on () group_left (reason) topk(1, {bracket(first_of(list(terms)))})"
        for nodes, terms in selected.items()
    ]
    return f"max by (node, reason) {bracket(first_of(branches))}" if branches else None


IN_MAINTENANCE = Record(
    "node:gpu_maintenance_left_seconds:max",
    "The seconds until the node's open `maintenance` window ends, with the window's `reason`.",
    _open_windows,
    lambda context: 0,
)


def selector_labels(context: ClusterContext) -> Iterator[str]:
    """The keys of the node labels by which the cluster's windows select."""
    return (key for window in windows_in(context.fleet, context.name) for key in window.selector)


def window_problems(context: ClusterContext) -> Iterator[Problem]:
    fleet, pools = context.fleet, [pool.name for pool in context.pools]
    windows = windows_in(fleet, context.name)
    for window in windows:
        if window.cluster is None and len(fleet.clusters) > 1:
            fix = f"Add `cluster`, with one of: {', '.join(cluster.name for cluster in fleet.clusters)}."
            yield WHICH_NODES(window.at, "the window does not say which cluster it is for", fix)
        elif window.pool and window.pool not in pools:
            fix = suggest(window.pool, pools, f"Its pools are: {', '.join(pools)}.")
            yield WHICH_NODES(window.pool_at, f"the cluster `{context.name}` has no pool `{window.pool}`", fix)
    if (size := len((_open_windows(context) or "").encode())) > _MAX_BYTES:
        cause = f"the {len(windows):,} windows of `{context.name}` make a rule of {size // 1000:,} kB"
        fix = f"Remove from `{MAINTENANCE.key}` those that have ended, or select many nodes by a label."
        yield TOO_MANY(windows[0].at, cause, fix)
