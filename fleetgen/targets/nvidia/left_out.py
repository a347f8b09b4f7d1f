"""The README's notes on the rules and panels that are left out because the exporter lacks their fields."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.left_out import losses
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.targets.artifacts import Note
from fleetgen.vendors.nvidia.exporter.counters_file import accepts, rows_for


def left_out_notes(plan: Plan, cluster: ClusterPlan) -> Iterator[Note]:
    heading = f"Left out in `{cluster.name}`"
    lost = [(rows, names) for metrics, names in losses(plan, cluster).items() if (rows := rows_for(metrics))]
    if lost:
        lines = (f"- Without {', '.join(f'`{row.name}`' for row in rows)}: {', '.join(names)}" for rows, names in lost)
        yield Note(heading, "\n".join(lines))
    if "DCGM_FI_PROF_SM_ACTIVE" in cluster.absent:
        yield Note(heading, "Without SM activity, busy time is measured by utilization, which overstates it.")
    accepted = [rows for rows, _ in lost if accepts(cluster.context, rows)]
    if accepted:
        text = "To bring those back, add these lines to the exporter's counters file and to `exporter.counters`."
        yield Note(
            heading,
            "\n".join([text, "", "```csv", *dict.fromkeys(row.line for rows in accepted for row in rows), "```"]),
        )
    if len(accepted) < len(lost):
        yield Note(heading, "Some of these fields need a later exporter, with its version named in the spec.")
