"""Says what the exporter's version costs, and refuses a counters file that it could not load."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.hardware.exporters import MOST_FIELDS, fields
from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem

LEFT_OUT = Check("exporter/missing-field", "A rule that could never have a result is left out, not left empty.", True)
TOO_MANY = Check("exporter/too-many-fields", f"DCGM watches at most {MOST_FIELDS} fields in a group.")
TWO_NAMES = Check("exporter/two-names", "Where two names stand for one field, the exporter publishes only the first.")


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.clusters:
        at = cluster.site.exporter.at
        lost: dict[str, list[str]] = {}
        for entry in cluster.left_out:
            lost.setdefault(", ".join(field.name for field in entry.fields), []).append(entry.name)
        for wanted, rules in lost.items():
            cause = f"the exporter in {cluster.name} may not know {wanted}, so these are left out: {', '.join(rules)}"
            yield LEFT_OUT(at, cause, "Set `gpu_operator.version` to a release whose exporter has it.")
        if len(cluster.fields) > MOST_FIELDS:
            yield TOO_MANY(at, f"{cluster.name} would collect {len(cluster.fields)} DCGM fields", "Read fewer.")
        by_id = {fields()[field.name].id: field for field in cluster.fields if not field.at}
        for field in cluster.fields:
            first = by_id.setdefault(fields()[field.name].id, field)
            if first is not field and fields()[field.name].id:
                yield TWO_NAMES(field.at, f"{field.name} is another name of {first.name}", f"Read {first.name}.")
