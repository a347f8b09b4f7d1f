"""Each pod's measured GPUs, activity and power, from the per-card records that every vendor provides."""

from __future__ import annotations

from fleetgen.model import Pack, Record
from fleetgen.packs.allocation.providers import untraced

PACK = Pack(
    "pod-measurements",
    (
        Record(
            "pod:gpus_measured:sum",
            "The GPUs that the exporter attributes to the pod, on cards and partitions whose activity is "
            "valid and fresh.",
            "sum by ($pod) (pod:gpu_share:ratio and on ($device) device:gpu_activity:ratio)",
            lambda context: context.measured_pods,
            optional=True,
        ),
        Record(
            "pod:gpu_activity:ratio",
            "The mean SM activity of the pod's measured GPUs, weighted by the share of each that it holds.",
            """
            sum by ($pod) (pod:gpu_share:ratio * on ($device) group_left () device:gpu_activity:ratio)
            / on ($pod) pod:gpus_measured:sum
            """,
            lambda context: context.measured_pods,
        ),
        Record(
            "pod:gpu_power_watts:sum",
            "The power that the pod's cards draw, times the share of each card that it holds.",
            "sum by ($pod) (pod:gpu_share:ratio * on ($card) group_left () gpu:power_watts:max)",
            lambda context: context.measured_pods,
            optional=True,
        ),
        Record(
            "pod:gpu_untraced:info",
            "1 for each pod that holds a part of a card, where no source says which card or partition. Its use is "
            "unmeasured, and that is no fault.",
            untraced,
            lambda context: 0,
            group="ledger",
        ),
    ),
    group="holders",
)
