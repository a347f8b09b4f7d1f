"""Turns `exporter.extra_fields` into rows of the counters file."""

from __future__ import annotations

from collections.abc import Sequence

from fleetgen.problems import Check, suggest
from fleetgen.spec.value import Value
from fleetgen.vendors.nvidia.exporter.counters import Counter
from fleetgen.vendors.nvidia.exporter.fields import fields

BAD_EXTRA = Check(
    "exporter/extra-field",
    "The exporter crash-loops on a field that it does not know, and publishes a field under only one of its names.",
)


def extra_rows(given: Value, present: Sequence[Counter], kept: bool, versions: Sequence[str]) -> tuple[Counter, ...]:
    """A row for each extra field that has none yet. `present` are the exporter's rows now, which stay if `kept`."""
    rows: list[Counter] = []
    for value in given:
        if not (field := fields().get(value.scalar)):
            fix = suggest(str(value.scalar), fields(), "Only numeric fields of a GPU can be collected.")
            value.report(BAD_EXTRA, f"{value.scalar} is not a field that fleetgen can collect", fix)
        elif other := next((row for row in (*(present if kept else ()), *rows) if row.stands_for(field)), None):
            if other.name != field.name or other.kind == "label":
                cause = f"the counters have {field.name} already, as the {other.kind} {other.name}"
                value.report(BAD_EXTRA, cause, "Remove one of the two.")
        elif rejecting := [version for version in versions if version in field.rejected_by]:
            cause = f"exporter {', '.join(rejecting)} does not know {field.name}"
            value.report(BAD_EXTRA, cause, "Remove it, or name the version that runs, if that one has the field.")
        else:
            same = (row for row in present if row.name == field.name and row.kind != "label")
            rows.append(next(same, Counter(field.name, "gauge", "Listed in the spec's extra fields.")))
    return tuple(rows)
