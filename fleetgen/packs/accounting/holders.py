"""What the GPU exporters measure of each pod, from the records that every vendor has for a card or an instance."""

from __future__ import annotations

from fleetgen.model import Pack, Record

PACK = Pack(
    "pod-measurements",
    (
        Record(
            "pod:gpus_measured:sum",
            "What the exporter sees the pod hold, on devices whose telemetry is sound.",
            "sum by ($pod) (pod:gpu_share:ratio and on ($device) device:gpu_activity:ratio)",
            lambda context: context.pods,
        ),
        Record(
            "pod:gpu_activity:ratio",
            "The mean activity of those devices.",
            """
            sum by ($pod) (pod:gpu_share:ratio * on ($device) group_left () device:gpu_activity:ratio)
            / on ($pod) pod:gpus_measured:sum
            """,
            lambda context: context.pods,
        ),
        Record(
            "pod:gpu_power_watts:sum",
            "The pod's share of the power that its cards draw.",
            "sum by ($pod) (pod:gpu_share:ratio * on ($card) group_left () gpu:power_watts:max)",
            lambda context: context.pods,
        ),
    ),
    group="holders",
)
