"""Holds each card's power reading against its energy counter, which measures the same thing over time."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Fault, Pack, Remedy, Runbook, TestContext
from fleetgen.packs.nvidia.common import on_own_nodes
from fleetgen.promql.text import substitute
from fleetgen.vendors.nvidia.exporter.fields import fields
from fleetgen.vendors.nvidia.runbook_steps import EXPORTER_POD, smi
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

POWER_DOUBLED = Fault("power-doubled", "node", {"power_factor": 2}, "The cards' power reads twice what they draw.")
_COMPARED = ("DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION")


def _cases(test: TestContext) -> Iterator[AlertTest]:
    yield AlertTest("the power reads double", True, (POWER_DOUBLED,), cards=1, settle=20 * MINUTE)
    yield AlertTest("the power reads double for five minutes", False, (POWER_DOUBLED,), cards=1, lasts=5 * MINUTE)


# The range averages out a bursty load. It is shorter than the wait, so a gap or one corrupt sample cannot fill that.
_DISAGREEING = """
    count by (node) (
      abs(ln(avg_over_time(gpu:power_watts:max[20m]) / on ($card) (rate(gpu:energy_joules:total[20m]) > 0))) > 0.4
      and on ($card) gpu:energy_joules:total offset 20m
      unless on ($card) gpu:frozen:info
    ) > 0
    """
POWER_MISMATCH = Alert(
    "GPUPowerMismatch",
    "A card's mean power reading over 20 minutes and the rise of its energy counter differ by a factor of 1.5 or more.",
    "warning",
    30 * MINUTE,
    lambda context: on_own_nodes(context, substitute(_DISAGREEING)),
    labels=("node",),
    summary="GPU power readings on {{ $labels.node }} disagree with the energy counters.",
    description="The power readings of {{ $value }} cards on {{ $labels.node }} do not match the energy that they "
    "use, so the node's power in the ledger may be wrong.",
    runbook=Runbook(
        means="The power reading or the energy counter is wrong, and the rules cannot tell which. A load that repeats "
        "in step with the exporter's sampling can also mislead the reading.",
        affects="No job. The ledger keeps using the power reading, so the power and energy of the node, and of the "
        "teams on it, may be wrong.",
        confirm='Compare `avg_over_time(gpu:power_watts:max{node="NODE"}[20m])` and '
        '`rate(gpu:energy_joules:total{node="NODE"}[20m])`, both in watts, with what the driver says. '
        + smi("nvidia-smi --query-gpu=index,power.draw,power.limit --format=csv"),
        act="If the driver agrees with the energy counter, delete the exporter's pod, and the node's `nvidia-dcgm` pod "
        "if it has one. No job is disturbed. If the two still differ, report the card and its driver version to the "
        f"vendor. These commands find the exporter's pod and show its state:\n\n{EXPORTER_POD}",
    ),
    remedy=Remedy("restart"),
    cases=_cases,
    dashboard="pipeline",
    slow=True,
)

PACK = Pack(
    "power-agreement",
    (POWER_DOUBLED, POWER_MISMATCH),
    vendor=NVIDIA,
    enabled=lambda context: all(dcgm_settings(context.cluster).reports(fields()[name]) for name in _COMPARED),
)
