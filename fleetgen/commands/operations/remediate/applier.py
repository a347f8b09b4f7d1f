"""Applies an approved plan: refuses one that is stale or another cluster's, and then advances its nodes in turn."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from fleetgen.commands.operations.remediate import wording
from fleetgen.commands.operations.remediate.nodes import NodeView
from fleetgen.commands.operations.remediate.plan import KnownNode, time_of
from fleetgen.commands.operations.remediate.planner import UNKNOWN_NODE
from fleetgen.commands.operations.remediate.steps import Application, NodeRun, Standing
from fleetgen.durations import MINUTE
from fleetgen.problems import Check, RefusedError, suggest

STALE_PLAN = Check(
    "remediate/stale-plan", "The approver agreed to the loss of the jobs that ran when the plan was made."
)
OTHER_CLUSTER = Check("remediate/other-cluster", "Nodes of two clusters can have the same names.")

_FIRST_PAUSE, _LONGEST_PAUSE = 1, 30  # seconds between two rounds


def apply_plan(
    application: Application,
    repaired: Collection[str] = (),
    wait: float = 0,
    *,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> list[Standing]:
    """Goes on until no node can, or for `wait` seconds. `repaired` names the nodes that a person has mended."""
    plan, audit = application.plan, application.audit
    planned = [entry.node for entry in plan.nodes]
    if unknown := [name for name in repaired if name not in planned]:
        fix = suggest(unknown[0], planned, "Give `--repaired` a node of the plan.")
        raise RefusedError(UNKNOWN_NODE(None, f"The plan has no node `{unknown[0]}`.", fix))
    audit.write("Applying", f"The plan of {plan.made}, for: {', '.join(planned) or 'no node'}.")
    try:
        nodes = {node.name: node for node in map(NodeView, application.kube.list("nodes"))}
        _require_same_cluster(application, nodes)
        _require_fresh(application, nodes)
        runs = [NodeRun(application, entry, entry.node in repaired) for entry in plan.nodes]
        return _in_turn(runs, clock() + wait, clock, sleep)
    except RefusedError as error:
        with suppress(RefusedError):
            audit.write("Stopped", error.problems[0].cause)
        raise


def _in_turn(
    runs: list[NodeRun], until: float, clock: Callable[[], float], sleep: Callable[[float], None]
) -> list[Standing]:
    standings: dict[str, Standing] = {}
    pause, due = _FIRST_PAUSE, runs
    while due:
        latest = [run.advance() for run in due]
        changed = any(standings.get(standing.node) != standing for standing in latest)
        standings |= {standing.node: standing for standing in latest}
        if any(standing.state == "done" for standing in latest):  # which may have made room
            due = [run for run in runs if standings[run.planned.node].state in ("waiting", "held")]
            continue
        due = [run for run in runs if standings[run.planned.node].state == "waiting"]
        if not due or clock() >= until:
            break
        pause = _FIRST_PAUSE if changed else min(2 * pause, _LONGEST_PAUSE)
        sleep(max(0, min(pause, until - clock())))
    return list(standings.values())


def _require_same_cluster(application: Application, nodes: Mapping[str, NodeView]) -> None:
    """Prometheus knows no cluster's UID, so a cluster is known by nodes of the same name, age and machine."""
    plan = application.plan
    known = {entry.node: KnownNode(entry.node, entry.created, "") for entry in plan.nodes}
    known |= {entry.node: entry for entry in plan.known_nodes}
    present = [(entry, nodes[name]) for name, entry in known.items() if name in nodes]
    as_old = [(entry, node) for entry, node in present if node.created == entry.created]
    machines = [entry.system_uuid == node.system_uuid for entry, node in as_old if entry.system_uuid]
    if not as_old or (machines and not any(machines)):
        how = "its nodes of these names are others" if present else "it has none of these nodes"
        cause = f"The plan is for `{plan.cluster}`, and kubectl reaches another cluster: {how}: {wording.some(known)}."
        fix = f"Give the `--context` of `{plan.cluster}`. If all those nodes have been replaced, plan again."
        raise RefusedError(OTHER_CLUSTER(None, cause, fix))


def _require_fresh(application: Application, nodes: Mapping[str, NodeView]) -> None:
    """A plan that has expired may still finish the nodes that it began, since a repair can take days."""
    plan, now = application.plan, application.telemetry.snapshot().now
    if now < time_of(plan.made) - 5 * MINUTE:
        raise RefusedError(STALE_PLAN(None, f"The plan was made at {plan.made}, which is yet to come.", "Plan again."))
    if now > time_of(plan.expires) and not any(_began(application.plan_id, node) for node in nodes.values()):
        raise RefusedError(
            STALE_PLAN(None, f"The plan expired at {plan.expires}.", "Plan again, and read the new plan.")
        )


def _began(plan_id: str, node: NodeView) -> bool:
    with suppress(ValueError):
        progress = node.progress()
        return progress is not None and progress.plan == plan_id
    return False
