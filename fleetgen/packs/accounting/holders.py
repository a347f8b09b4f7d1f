"""Each pod's measured GPUs, activity and power, from the per-card records that every vendor provides."""

from __future__ import annotations

from fleetgen.model import Pack, Record

PACK = Pack(
    "pod-measurements",
    (
        Record(
            "pod:gpus_measured:sum",
            "The GPUs that the exporter attributes to the pod, on cards and partitions whose activity is "
            "valid and fresh.",
            "sum by ($pod) (pod:gpu_share:ratio and on ($device) device:gpu_activity:ratio)",
            lambda context: context.pods,
        ),
        Record(
            "pod:gpu_activity:ratio",
            "The mean SM activity of the pod's measured GPUs, weighted by the share of each that it holds.",
            """
            sum by ($pod) (pod:gpu_share:ratio * on ($device) group_left () device:gpu_activity:ratio)
            / on ($pod) pod:gpus_measured:sum
            """,
            lambda context: context.pods,
        ),
        Record(
            "pod:gpu_power_watts:sum",
            "The power that the pod's cards draw, times the share of each card that it holds.",
            "sum by ($pod) (pod:gpu_share:ratio * on ($card) group_left () gpu:power_watts:max)",
            lambda context: context.pods,
        ),
    ),
    group="holders",
)
