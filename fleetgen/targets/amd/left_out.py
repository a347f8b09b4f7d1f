"""The README's note on what AMD's cards go without, because their exporter does not report it."""

from __future__ import annotations

from fleetgen.plan.model import ClusterPlan
from fleetgen.targets.artifacts import Note

_LEFT_OUT = """\
AMD's exporter does not report the following, so AMD's cards have no such series, and never a zero.

| Not reported | What follows |
|---|---|
| SM activity and occupancy | Busy is the graphics engine's activity, which reads 100% for the smallest kernel and so \
overstates it |
| A power limit | There is no share of the limit, and no alert on a job that hangs at idle power |
| Link state | Nothing alerts on a degraded XGMI link or a narrowed PCIe link |
| Throttling, on an MI210 or MI250 | The heat alert goes by the temperature alone |

Nor does fleetgen collect their tensor activity, or their XGMI and PCIe traffic."""


def left_out_note(cluster: ClusterPlan) -> Note:
    return Note(f"Left out in `{cluster.name}`", _LEFT_OUT)
