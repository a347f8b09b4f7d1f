"""`stack.drop_unread_metrics`: whether kube-prometheus-stack stores the metrics of its own that nothing reads."""

from __future__ import annotations

from fleetgen.problems import Position
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value


def _resolve(value: Value) -> Position | None:
    """Where the spec switches it on, or None if it is off."""
    return value.at if value.scalar else None


DROP_UNREAD = Section(
    "stack.drop_unread_metrics",
    s.boolean(
        "On a `managed` stack, drop the chart's larger metrics that neither its own rules and dashboards nor this spec "
        "reads.",
        False,
    ),
    _resolve,
    scopes=("cluster",),
)
