"""Finds the pods whose stranded GPUs are idle: those that have done next to nothing for 30 minutes.

Only the few pods that are quiet have series here, so no rule reads 30 minutes of every pod.
"""

from __future__ import annotations

from fleetgen.model import ClusterContext, Record
from fleetgen.packs.hardware.common import if_recorded
from fleetgen.promql.text import substitute

# The spec cannot change this, as it can an alert's threshold, so that idle hours compare between teams and months.
IDLE_ACTIVITY = 0.03

QUIET = Record(
    "pod:gpu_quiet:info",
    f"1 for each pod whose GPUs are all measured, with an SM activity below {IDLE_ACTIVITY:.0%} at this moment.",
    f"group by ($pod) (pod:gpus_unmeasured:sum < 0.001 and on ($pod) pod:gpu_activity:ratio < {IDLE_ACTIVITY})",
    lambda context: 0,
)
# This tells work from a gap in the data. A pod that ends counts too, because the next one may have its name.
QUIET_ENDED = Record(
    "pod:gpu_quiet_ended:info",
    "1 for each pod that was quiet in the last 20 minutes, and now works or has ended.",
    f"""
    group by ($pod) (last_over_time(pod:gpu_quiet:info[20m]))
    and on ($pod) pod:gpu_activity:ratio >= {IDLE_ACTIVITY}
    or
    group by ($pod) (last_over_time(pod:gpu_quiet:info[20m]))
    and on (node) node:gpus_allocated:sum
    unless on ($pod) pod:gpus_allocated:sum
    """,
    lambda context: 0,
)
# The pod is quiet now, was quiet 30 minutes ago and for 24 of the minutes since, and did no work in the others.
_IDLE = """
    pod:gpus_stranded:sum
    and pod:gpu_quiet:info
    and last_over_time(pod:gpu_quiet:info[10m] offset 30m)
    and count_over_time(pod:gpu_quiet:info[30m:1m]) >= 24
    unless last_over_time(pod:gpu_quiet_ended:info[30m])
    """


def unless_video(context: ClusterContext, during: str) -> str:
    """A clause that drops the pods whose cards have worked on video in this time, where any card can."""
    busy = "gpu:video_busy:info"
    clause = f"\nunless on ($pod) (pod:gpu_share:ratio and on ($card) last_over_time({busy}[{during}]))"
    return "".join(if_recorded(context, busy, clause))


def idle_pods(context: ClusterContext) -> str:
    return f"{substitute(_IDLE)}{unless_video(context, '30m')}\nor 0 * pod:gpus_stranded:sum"
