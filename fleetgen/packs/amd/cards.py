"""The per-card records of AMD's cards: their load, power and memory, and the pods that hold them."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model import ClusterContext, Metric, Pack, Record
from fleetgen.packs.amd import metrics
from fleetgen.packs.amd.common import DEVICES, of_card, per_card, per_device
from fleetgen.packs.common import holder_record
from fleetgen.problems import Check, Problem
from fleetgen.promql.text import bracket, first_of, substitute
from fleetgen.vendors.amd.exporter.series import card_count, device_count, reporting_pools
from fleetgen.vendors.amd.models import MI250
from fleetgen.vendors.amd.vendor import AMD

ENGINE_ONLY = Check(
    "hardware/no-sm-activity",
    "Graphics-engine activity reads 100% for the smallest kernel, so busy time is overstated on AMD's cards.",
    warning=True,
)

_WHOLE = '{GPU_I_ID=""}'


def _plausible(percent: str) -> str:
    """The percentage as a ratio. One outside 0-100 by more than rounding is dropped, never clamped."""
    return f"clamp_max({bracket(percent)} / 100 >= 0 <= 1.01, 1)\nunless on ($card) gpu:frozen:info"


def _of_dies(matcher: str = "") -> str:
    """The mean activity of each device's dies. It has none if one is impossible, which the mean might hide."""
    template = """
        max by ($device) (
          $devices * on (node, gpu_id) group_left () avg by (node, gpu_id) ($dies{$exporter})
          unless on (node, gpu_id) $dies{$exporter} > 101
        )
        """
    return substitute(template, devices=DEVICES + matcher, dies=metrics.DIE_ACTIVITY.name)


def _device_activity() -> str:
    """The first partition's `gpu_gfx_activity` is that of its whole card, so only its dies tell a partition's own."""
    return _plausible(first_of([per_device(metrics.ACTIVITY, _WHOLE), _of_dies()]))


def _utilization() -> str:
    """A partitioned card's is the mean of its partitions', if they all have one."""
    template = """
        avg by ($card) $of_parts
        and sum by ($card) (
          slice:gpu_share:ratio and on ($device) $of_parts
        ) > 0.999
        or
        $of_card
        or
        max by ($card) $of_whole
        """
    return _plausible(
        substitute(
            template,
            of_parts=bracket(_of_dies('{GPU_I_ID!=""}')),
            of_card=of_card(metrics.ACTIVITY),
            of_whole=bracket(_of_dies(_WHOLE)),
        )
    )


def _power(context: ClusterContext) -> str:
    """An MI250's first die reports the power of both, so two dies with one serial number and reading share it."""
    reading = first_of([f"{of_card(metric)} > 0 < 5000" for metric in metrics.POWER])
    if not any(model.product == MI250 for pool in reporting_pools(context) for model in pool.models):
        return reading
    template = """
        max by ($card) (
          $dies * on (node, serial_number) group_left () (
            sum by (node, serial_number) $reported / 2
            and count by (node, serial_number) $reported == 1
            and count by (node, serial_number) ($dies) == 2
          )
        )
        or
        $reading
        """
    dies = f'{DEVICES}{{GPU_I_ID="", serial_number!=""}}'
    reported = bracket(f"{dies} * on ($card) group_left () {bracket(reading)}")
    return substitute(template, dies=dies, reported=reported, reading=reading)


def _memory_bytes(metric: Metric) -> str:
    return f"2 ^ 20 * sum by ($card) {bracket(per_device(metric))}"


# A monitor that does not honour the exporter's labels puts the exporter's own pod on every card.
_HOLDERS = substitute(
    """
    max by ($device, namespace, pod) (
      group by (node, gpu_id, namespace, pod) ($named)
      * on (node, gpu_id) group_left (gpu, UUID, GPU_I_ID)
      topk by (node, gpu_id) (1, timestamp($devices)) ^ 0
    )
    """,
    named=bracket(
        first_of(
            [
                f'{metric.name}{{$exporter, pod!~"|.*metrics-exporter.*"}}'
                for metric in (metrics.MEMORY_USED, metrics.ACTIVITY, metrics.HEALTH)
            ],
            on="node, gpu_id",
        )
    ),
    devices=DEVICES,
)


def _pod_share() -> str:
    template = """
        $holders
        * on ($device) group_left () (max by ($device) (slice:gpu_share:ratio) or group by ($card) ($whole))
        / on (node) group_left () node:gpu_replicas:max
        """
    return substitute(template, holders=_HOLDERS, whole=DEVICES + _WHOLE)


def _problems(context: ClusterContext) -> Iterator[Problem]:
    if pools := reporting_pools(context):
        cause = (
            f"AMD's exporter has no SM activity, so {', '.join(f'`{pool.name}`' for pool in pools)} "
            f"{'are' if pools[1:] else 'is'} measured by the graphics engine's activity, which overstates busy time"
        )
        fix = "No change is needed. Expect no SM activity, occupancy or share of the power limit for these cards."
        yield ENGINE_ONLY(pools[0].at, cause, fix)


PACK = Pack(
    "amd-cards",
    (
        *metrics.ALL,
        per_card(
            "gpu:energy_joules:total", "The energy that the card has used.", metrics.ENERGY, "/ 1e6", group="energy"
        ),
        # The power draw is in whole watts and can hold still for long, so it cannot stand in for the energy counter.
        Record(
            "gpu:frozen:info",
            "1 for each card whose telemetry is frozen: its energy counter has stopped, which a powered card's never "
            "does.",
            "group by ($card) (gpu:energy_joules:total == gpu:energy_joules:total offset $window > 0)"
            f"\nand on ($card) {DEVICES}",
            lambda context: 0,
            slow=True,
        ),
        Record(
            "gpu:power_watts:max",
            "The card's power draw. Each die of an MI250 has half of the module's.",
            _power,
            card_count,
        ),
        Record(
            "gpu:memory_used_bytes:sum",
            "The card's memory that is in use.",
            _memory_bytes(metrics.MEMORY_USED),
            card_count,
            slow=True,
            optional=True,
        ),
        Record(
            "gpu:memory_free_bytes:sum",
            "The card's memory that is free.",
            _memory_bytes(metrics.MEMORY_FREE),
            card_count,
            slow=True,
            optional=True,
        ),
        Record(
            "gpu:utilization:ratio",
            "The share of time in which the card's graphics engine worked. For a partitioned card, it is the mean of "
            "its partitions'.",
            _utilization(),
            card_count,
            group="holders",
        ),
        Record(
            "device:gpu_activity:ratio",
            "The activity of the graphics engine of a whole card or a partition.",
            _device_activity(),
            device_count,
            group="holders",
        ),
        Record(
            "pod:gpu_share:ratio",
            "The share of a physical card that a pod holds, for each card or partition that the exporter sees it on.",
            _pod_share(),
            device_count,
            group="holders",
        ),
        Record(
            "device:gpu_memory_used:ratio",
            "The share of a card's or partition's memory that is in use.",
            substitute(
                """
                $used
                / (
                  $used
                  +
                  $free > 0
                )
                unless on ($card) gpu:frozen:info
                """,
                used=per_device(metrics.MEMORY_USED),
                free=per_device(metrics.MEMORY_FREE),
            ),
            device_count,
            group="workloads",
            slow=True,
            optional=True,
        ),
        holder_record(
            "gpu_utilization:ratio",
            "The activity of the graphics engine of each card or partition that a pod is on.",
            f"max by ($device) (device:gpu_activity:ratio and on ($device) {DEVICES})",
            "usage-activity",
            lambda pool: pool.vendor is AMD and pool.allocation.has_exporter,
        ),
    ),
    vendor=AMD,
    group="cards",
    problems=_problems,
)
