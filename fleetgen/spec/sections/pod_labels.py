"""`pod_labels`: which of a pod's own labels are published in the metrics. No others are."""

from __future__ import annotations

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.problems import Check, Position
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

SAME_NAME = Check(
    "budget/pod-label-clash", "kube-state-metrics renames two pod labels whose keys give the same Prometheus label."
)
POD_LABELS_RECORD = "pod:gpu_labels:info"


@dataclass(frozen=True)
class PodLabel:
    key: str
    values: int  # how many different values it has at a time
    at: Position | None

    @property
    def label(self) -> str:
        return names.state_label(self.key)


def _resolve(value: Value) -> tuple[PodLabel, ...]:
    found: dict[str, PodLabel] = {}
    for key, entry in value.items():
        label = PodLabel(key, entry["values"].scalar or 1, entry.key_at)
        if (first := found.setdefault(label.label, label)) is not label:
            entry.report(SAME_NAME, f"`{first.key}` and `{key}` both become `{label.label}`", "Keep one.", key=True)
    return tuple(found.values())


POD_LABELS = Section(
    "pod_labels",
    s.mapping(
        f"Labels of GPU pods to publish on `{POD_LABELS_RECORD}`, by key.",
        s.label_key(),
        s.record(
            "", {"values": s.integer("How many different values the label has at a time.", minimum=1)}, ("values",)
        ),
    ),
    _resolve,
)
