"""The README's list of what an exporter's fields cannot support."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.counters import losses
from fleetgen.plan.model import Plan
from fleetgen.targets.artifacts import Artifact, Note


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.clusters:
        heading, lost = f"Left out in `{cluster.name}`", losses(plan, cluster)
        if lost:
            lines = (
                f"- Without {', '.join(f'`{row.name}`' for row in loss.rows)}: {', '.join(loss.names)}" for loss in lost
            )
            yield Note(heading, "\n".join(lines))
        if "DCGM_FI_PROF_SM_ACTIVE" in cluster.absent:
            yield Note(heading, "Without SM activity, busy time is measured by utilization, which overstates it.")
        if rows := dict.fromkeys(row.line for loss in lost if loss.accepted for row in loss.rows):
            text = "These lines bring them back. Add them to the exporter's counters file and to `exporter.counters`."
            yield Note(heading, "\n".join([text, "", "```csv", *rows, "```"]))
        if not all(loss.accepted for loss in lost):
            yield Note(heading, "Some of these fields need an exporter whose version is later, and named in the spec.")
