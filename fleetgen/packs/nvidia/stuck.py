"""Holds each card's activity readings against one another and against its power draw, to find those that are stuck.

DCGM's profiling fields, `GPU_UTIL` and the power draw come from different parts of the driver, and each can stop while
the others go on. The records that read a stuck field leave its card out, so the ledger counts that card as unmeasured.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Fault, Pack, Record, Remedy, Runbook, SimNode, TestContext
from fleetgen.model.queries import from_pools
from fleetgen.model.simulation import SimObject
from fleetgen.promql.text import bracket, combined, first_of, labelled, substitute
from fleetgen.spec.fleet import Pool
from fleetgen.spec.hardware import Mig, profile_slices
from fleetgen.vendors.nvidia.exporter.fields import fields
from fleetgen.vendors.nvidia.runbook_steps import EXPORTER_POD, smi
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings


def _works_hard(node: SimObject) -> bool:
    """Whether each of a node's cards is busy enough for its power draw to contradict a reading of no work."""
    return isinstance(node, SimNode) and all(card.device.load() > 0.5 for card in node.cards)


PROFILING_ZERO = Fault(
    "profiling-stuck", "node", {"profiling_reads": 0.0}, "The cards' profiling fields read 0, whatever they do."
)
PROFILING_FROZEN = Fault(
    "profiling-frozen",
    "node",
    {"profiling_reads": 0.01},
    "The cards' profiling fields keep one low value.",
    suits=_works_hard,
)
PROFILING_GONE = Fault("profiling-gone", "node", {"profiling_gone": True}, "The cards' profiling fields vanish.")
UTILIZATION_ZERO = Fault(
    "utilization-stuck", "node", {"utilization_reads": 0}, "The cards' GPU_UTIL reads 0, whatever they do."
)
_SM_ACTIVITY_ZERO = Fault("sm-activity-stuck", "node", {"sm_activity_reads": 0.0}, "SM activity alone reads 0.")
_TINY_KERNEL = Fault(
    "tiny-kernel", "pod", {"activity": 0.008, "utilization": 1.0}, "The pod runs one tiny kernel, without a pause."
)

# The card's highest reading. A MIG instance has engine activity even where SM activity is not collected.
_PROFILED = """
    max by ($card) (
      DCGM_FI_PROF_SM_ACTIVE{$exporter}
      or on ($card) DCGM_FI_PROF_GR_ENGINE_ACTIVE{$exporter, GPU_I_ID!=""}
    )
    """
_UTILIZATION = 'DCGM_FI_DEV_GPU_UTIL{$exporter, GPU_I_ID=""}'
# The fields that the alert's simulated test cases need.
_COMPARED = (
    "DCGM_FI_PROF_SM_ACTIVE",
    "DCGM_FI_DEV_GPU_UTIL",
    "DCGM_FI_DEV_POWER_USAGE",
    "DCGM_FI_DEV_ENFORCED_POWER_LIMIT",
)
_OF_INSTANCES = ("DCGM_FI_PROF_SM_ACTIVE", "DCGM_FI_PROF_GR_ENGINE_ACTIVE")


def _rated_watts(pool: Pool) -> int | None:
    return max(model.power_watts or 0 for model in pool.models) or None


def _draws_working_power(context: ClusterContext) -> str:
    """The cards that draw more than an idle card ever does: 20 W, plus 35% of their rating.

    An idle T4 with a program loaded draws 41% of its 70 W, and an idle H100 16% of its 700 W. The rating is the power
    limit, or the model's own if that is higher, since a power cap does not lower the idle draw.
    """
    ratings = ["max by ($card) (DCGM_FI_DEV_ENFORCED_POWER_LIMIT{$exporter}) > 0"]
    ratings += [
        f"group by ($card) (gpu:power_watts:max) * on (node) group_left () {rated}"
        for rated in from_pools(context, _rated_watts)
    ]
    return f"gpu:power_watts:max >= on ($card) 20 + 0.35 * {combined('max', '$card', ratings)}"


def _contradicted(context: ClusterContext) -> str:
    def marked(template: str, field: str) -> str:
        return labelled(substitute(template, profiled=substitute(_PROFILED), utilization=_UTILIZATION), "field", field)

    # Video decoding draws power with next to no SM activity, and GPU_UTIL then agrees with that.
    low_profiling = """
        ($profiled == 0 unless on ($card) $utilization > 0)
        or
        ($profiled < 0.02 unless on ($card) max by ($card) ($utilization) < 20)
        """
    # GPU_UTIL covers a second at most, so one sample of 0 says little.
    no_utilization = "max by ($card) (max_over_time($utilization[$window])) == 0"
    # Even the smallest kernel keeps one SM active, so less power is proof enough against exactly 0.
    no_profiling = """
        $profiled == 0
        and on ($card) $utilization >= 20 <= 100
        and on ($card) gpu:power_of_limit:ratio >= 0.25
        """
    # A live reading differs in every sample, and stays below GPU_UTIL. The power must be too low for it as well, by a
    # wider margin on a MIG card, which has no GPU_UTIL.
    frozen_profiling = """
        (
          sum by ($card) (
            max by ($device) (DCGM_FI_PROF_SM_ACTIVE{$exporter, GPU_I_ID!=""}) * on ($device) slice:gpu_share:ratio
          ) / 2
          or max by ($card) (DCGM_FI_PROF_SM_ACTIVE{$exporter}) / 1.25
        ) <= 0.81
        > on ($card) gpu:power_of_limit:ratio
        and on ($card) (
          max by ($card) (DCGM_FI_PROF_SM_ACTIVE{$exporter})
          == max by ($card) (DCGM_FI_PROF_SM_ACTIVE{$exporter} offset $window)
        )
        unless on ($card) max by ($card) ($utilization) / 100 > $profiled - 0.1
        """
    # A MIG instance has no GPU_UTIL and too small a part in its card's power, but it has its own engine activity. An
    # active engine keeps at least one SM active, and no SM is active without the engine.
    idle_instance = """
        max by ($device) (DCGM_FI_PROF_SM_ACTIVE{$exporter, GPU_I_ID!=""}) == 0
        and max by ($device) (DCGM_FI_PROF_GR_ENGINE_ACTIVE{$exporter, GPU_I_ID!=""}) >= 0.25 <= 1.01
        """
    busy_instance = """
        max by ($device) (DCGM_FI_PROF_SM_ACTIVE{$exporter, GPU_I_ID!=""}) <= 1.01
        > 0.15 + max by ($device) (max_over_time(DCGM_FI_PROF_GR_ENGINE_ACTIVE{$exporter, GPU_I_ID!=""}[$window]))
        """
    low = bracket(first_of([marked(low_profiling, "profiling"), marked(no_utilization, "utilization")]))
    idle = [f"{low}\nand on ($card) {_draws_working_power(context)}", marked(no_profiling, "profiling")]
    idle.append(marked(idle_instance, "profiling"))
    busy = [marked(frozen_profiling, "profiling"), marked(busy_instance, "profiling")]
    both = first_of([labelled(first_of(idle), "reads", "idle"), labelled(first_of(busy), "reads", "busy")])
    return f"group by ($card, field, reads) {bracket(both)}\nunless on ($card) gpu:frozen:info"


def _carved(mig: Mig) -> int:
    return sum(count * profile_slices(profile) for profile, count in mig.profiles.items())


def _shows_in_power(pool: Pool, share: float) -> bool:
    """Whether a test case's card is sure to draw working power, when its pod is busy on this share of it."""
    watts = pool.models[0].power_watts or math.inf
    return len(pool.models) == 1 and share >= 0.7 and watts >= (60 if share == 1 else 150)


def _cases(test: TestContext) -> Iterator[AlertTest]:
    exporter, pool = dcgm_settings(test.context.cluster), test.pool
    if not all(exporter.reports(fields()[name]) for name in _COMPARED):
        stuck = 'gpu:activity_stuck:info{node="gpu-node-0", gpu="0", UUID="GPU-0", field="%s"}'
        yield AlertTest("profiling is stuck", True, given={stuck % "profiling": (None, 1)})
        yield AlertTest("only utilization is stuck", False, given={stuck % "utilization": (None, 1)})
    elif not pool or not pool.mig or _shows_in_power(pool, _carved(pool.mig) / pool.card_slices):
        yield AlertTest("the profiling fields read 0", True, (PROFILING_ZERO,), clears=10 * MINUTE)
        if not pool or (not pool.mig and _shows_in_power(pool, 1)):
            yield AlertTest("the profiling fields keep a low value", True, (PROFILING_FROZEN,))
            yield AlertTest("the profiling fields vanish", True, (PROFILING_GONE,), lead=5 * MINUTE)
        yield AlertTest("the pod runs a tiny kernel", False, (_TINY_KERNEL,))
    if pool and pool.mig and all(exporter.reports(fields()[name]) for name in _OF_INSTANCES):
        yield AlertTest("the instances' SM activity alone reads 0", True, (_SM_ACTIVITY_ZERO,), cards=1)


PROFILING_STUCK = Alert(
    "GPUProfilingStuck",
    "A node's profiling fields read 0 while utilization and power show work, keep a high value while they show none, "
    "or have vanished in the last two hours.",
    "warning",
    20 * MINUTE,
    """
    count by (node) (
      gpu:activity_stuck:info{field="profiling"}
      or on ($card) (
        gpu:utilization:ratio
        unless on ($card) DCGM_FI_PROF_SM_ACTIVE{$exporter}
        and on ($card) last_over_time(gpu:sm_active:ratio[2h:5m])
      )
    ) > 0
    """,
    labels=("node",),
    summary="GPU profiling on {{ $labels.node }} is stuck.",
    description="The SM activity of {{ $value }} cards on {{ $labels.node }} has vanished, or contradicts their "
    "utilization, engine activity or power draw.",
    runbook=Runbook(
        means="DCGM has stopped sampling the cards' profiling counters, and its other fields go on. This can follow an "
        "XID 31, or a profiler such as Nsight taking the counters.",
        affects="The node's jobs run on. While the fields are stuck, their GPUs count as unmeasured. While the fields "
        "are absent, whole cards are measured by GPU_UTIL, which overstates their work.",
        confirm='Compare `DCGM_FI_PROF_SM_ACTIVE{node="NODE"}` with what the driver says. '
        + smi("nvidia-smi --query-gpu=index,utilization.gpu,power.draw --format=csv"),
        act="If somebody is profiling on the node, wait for them to finish. Otherwise delete the exporter's pod, and "
        "the node's `nvidia-dcgm` pod if it has one. No job is disturbed. These commands find the exporter's pod and "
        f"show its state:\n\n{EXPORTER_POD}",
    ),
    remedy=Remedy("restart"),
    cases=_cases,
    dashboard="pipeline",
    slow=True,
    group="unmeasured",
)

PACK = Pack(
    "stuck-activity",
    (
        *(PROFILING_ZERO, PROFILING_FROZEN, PROFILING_GONE, UTILIZATION_ZERO),
        Record(
            "gpu:activity_contradicted:info",
            "1 for each card whose other readings contradict a `field` (`profiling` or `utilization`) at this moment. "
            "`reads` is what the field claims: `idle` or `busy`.",
            _contradicted,
            lambda context: 0,
            slow=True,
        ),
        Record(
            "gpu:activity_stuck:info",
            "1 for each card with a `field` (`profiling` or `utilization`) that cannot be trusted. Profiling that "
            "stays at 0 remains so through a pause of the card's work.",
            substitute(
                """
                group by ($card, field) (
                  gpu:activity_contradicted:info
                  or
                  count_over_time(gpu:activity_contradicted:info{field="profiling", reads="idle"}[15m]) > 2
                  and on ($card) $profiled == 0
                )
                """,
                profiled=substitute(_PROFILED),
            ),
            lambda context: 0,
            slow=True,
        ),
        PROFILING_STUCK,
    ),
    vendor=NVIDIA,
    group="cards",
)
