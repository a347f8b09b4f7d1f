"""The basic per-card records: one series for each physical card, whoever holds it and however it is shared."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import format_duration
from fleetgen.model import ClusterContext, Fault, Metric, Pack, Record, SimDevice
from fleetgen.model.exporters import EXPORTER
from fleetgen.model.queries import simulated_power_share
from fleetgen.packs.nvidia.common import cards_with, on_own_nodes, per_card
from fleetgen.problems import Check, Problem
from fleetgen.promql.text import bracket, first_of, substitute
from fleetgen.vendors.nvidia.exporter.series import card_count, instance_count
from fleetgen.vendors.nvidia.exporter.source import DCGM_EXPORTER, dcgm_field
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

HIDDEN_CARDS = Check(
    "exporter/hides-free-cards",
    "Before exporter 4.8.2, crediting shared cards to their pods makes a node's free cards vanish once one is held.",
    warning=True,
)
ZEROED = Fault(
    "exporter-zeroed",
    "node",
    {"fields_read": 0, EXPORTER: "frozen"},
    "Every gauge of the exporter reads 0, and its counters stand still.",
)
_UNKNOWN_WATTS, _UNKNOWN_GB = 300, 24


def _limit(device: SimDevice) -> float:
    return round((device.card.model.power_watts or _UNKNOWN_WATTS) * device.state("power_limit_share", 1))


def _watts(device: SimDevice) -> float:
    return round(_limit(device) * simulated_power_share(device), 3)


def _ratio(device: SimDevice, state_key: str, of_activity: float) -> float:
    return 26.19 if device.state("impossible_values") else round(device.load(state_key, of_activity), 6)


def _memory(device: SimDevice, used: bool) -> float:
    share = device.load("memory", 1.0) * (1 if device.load("memory", 0) else 0.8)
    return round((device.card.model.memory_gb or _UNKNOWN_GB) * 1024 * device.share * (share if used else 1 - share))


UTILIZATION = dcgm_field(
    "DCGM_FI_DEV_GPU_UTIL",
    "Share of time in which any kernel ran (in %).",
    lambda device: round(100 * _ratio(device, "utilization", 1.3)),
)
ENGINE_ACTIVE = dcgm_field(
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
    "Share of time in which the compute engine was active (0-1).",
    lambda device: _ratio(device, "utilization", 1.3),
)
SM_ACTIVE = dcgm_field(
    "DCGM_FI_PROF_SM_ACTIVE",
    "Share of time in which an SM had a warp assigned (0-1).",
    lambda device: _ratio(device, "activity", 1),
)
SM_OCCUPANCY = dcgm_field(
    "DCGM_FI_PROF_SM_OCCUPANCY",
    "Resident warps as a share of the most that fit (0-1).",
    lambda device: _ratio(device, "occupancy", 0.55),
)
POWER = dcgm_field("DCGM_FI_DEV_POWER_USAGE", "Power draw (in W).", _watts)
POWER_LIMIT = dcgm_field("DCGM_FI_DEV_ENFORCED_POWER_LIMIT", "The power limit in force (in W).", _limit)
ENERGY = dcgm_field(
    "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
    "Energy used since the driver was loaded (in mJ).",
    lambda device: round(1000 * _watts(device)),
    kind="counter",
    starts_at=1e9,
)
MEMORY_USED = dcgm_field(
    "DCGM_FI_DEV_FB_USED", "GPU memory in use (in MiB).", lambda device: _memory(device, used=True)
)
MEMORY_FREE = dcgm_field("DCGM_FI_DEV_FB_FREE", "Free GPU memory (in MiB).", lambda device: _memory(device, used=False))


def _of_whole_card(field: Metric) -> str:
    return f'max by ($card) ({field.name}{{$exporter, GPU_I_ID=""}})'


def _unless_stuck(reading: str, field: str) -> str:
    return bracket(f'{reading}\nunless on ($card) gpu:activity_stuck:info{{field="{field}"}}')


def _profiled(field: Metric) -> str:
    return _plausible_ratio(
        _unless_stuck(bracket(first_of([_weighted_by_slices(field), _of_whole_card(field)])), "profiling")
    )


def _weighted_by_slices(field: Metric) -> str:
    """A MIG card's ratio. It has none if an instance's is impossible, which the weighting would make look plausible."""
    return substitute(
        """
        (
          sum by ($card) (
            max by ($device) ($field{$exporter, GPU_I_ID!=""}) * on ($device) slice:gpu_share:ratio
          )
          unless on ($card) $field{$exporter, GPU_I_ID!=""} > 1.01
        )
        """,
        field=field.name,
    )


def _plausible_ratio(*sources: str) -> str:
    """The first of these ratios that a card has. One outside 0-1 by more than rounding is dropped, never clamped."""
    return substitute(
        """
        clamp_max($value >= 0 <= 1.01, 1)
        unless on ($card) gpu:frozen:info
        """,
        value=bracket(first_of(sources)),
    )


def _memory_bytes(field: Metric) -> str:
    """A memory field in bytes. Replicas repeat their device's value, and a MIG card's is the sum of its instances'."""
    instances = f'sum by ($card) (max by ($device) ({field.name}{{$exporter, GPU_I_ID!=""}}))'
    return f"2 ^ 20 * {bracket(first_of([instances, _of_whole_card(field)]))}"


def _counted_watts(seconds: int) -> str:
    """A card's mean power over this time, by its energy counter. It has none across a reset or without both ends."""
    joules = f"gpu:energy_joules:total - gpu:energy_joules:total offset {format_duration(seconds)}"
    return f"({joules}) / {seconds} > 0 < 5000"


def _unread_power(context: ClusterContext) -> str:
    return substitute(
        """
        max by ($card) (
          $counted
          unless on ($card) DCGM_FI_DEV_POWER_USAGE{$exporter} > 0
          and on ($card) (
            DCGM_FI_DEV_POWER_USAGE{$exporter, node!=""} or DCGM_FI_DEV_FB_USED{$exporter, node!=""}
          )
        )
        """,
        counted=on_own_nodes(context, _counted_watts(context.fleet.window)),
    )


_POWER = """
    max by ($card) (DCGM_FI_DEV_POWER_USAGE{$exporter, node!=""}) > 0 < 5000
    unless
    max by ($card) (DCGM_FI_DEV_POWER_USAGE{$exporter})
    > 3 * (max by ($card) (DCGM_FI_DEV_ENFORCED_POWER_LIMIT{$exporter}) > 0)
    or
    max by ($card) (gpu:counted_watts:max)
    """


def _frozen(context: ClusterContext) -> str | None:
    if not DCGM_EXPORTER.published_as(context, ENERGY):
        return None
    frozen = """
        group by ($card) (gpu:energy_joules:total == gpu:energy_joules:total offset $window > 0)
        or
        group by ($card) (
          (gpu:power_watts:max > 0 unless gpu:energy_joules:total > 0)
          == gpu:power_watts:max offset $window
          and changes(gpu:power_watts:max[$window]) == 0
        )
        or
        group by ($card) (
          gpu:memory_used_bytes:sum + gpu:memory_free_bytes:sum == 0 unless on ($card) gpu:power_watts:max
        )
        """
    return on_own_nodes(context, substitute(frozen))


def _problems(context: ClusterContext) -> Iterator[Problem]:
    settings = dcgm_settings(context.cluster)
    if settings.hides_free_cards:
        cause = (
            f"{context.name} shares GPUs, and before gpu-operator v26.3.3 the exporter then hides the free cards of "
            "any node that has a held one. They count as installed and free, but have no telemetry, "
            "and no alert says so"
        )
        yield HIDDEN_CARDS(settings.at, cause, "Run v26.3.3 or later, and name it in `gpu_operator.version`.")


PACK = Pack(
    "cards",
    (
        DCGM_EXPORTER,
        ZEROED,
        *(UTILIZATION, ENGINE_ACTIVE, SM_ACTIVE, SM_OCCUPANCY, POWER, POWER_LIMIT, ENERGY, MEMORY_USED, MEMORY_FREE),
        # The GPU Operator's own monitor has the same `job`, and adds no `node`. Its copies must not count as cards.
        Record(
            "gpu:reporting:info",
            "1 for each card that has telemetry, with its `modelName`.",
            """
            group by ($card, modelName) (DCGM_FI_DEV_POWER_USAGE{$exporter, node!=""})
            or
            group by ($card, modelName) (DCGM_FI_DEV_FB_USED{$exporter, node!=""})
            """,
            card_count,
        ),
        per_card(
            "gpu:energy_joules:total",
            "The energy that the card has used since its driver was loaded.",
            ENERGY,
            "/ 1000",
            group="energy",
        ),
        Record(
            "gpu:frozen:info",
            "1 for each card whose telemetry is frozen: its energy counter has stopped, which a powered "
            "card's never does. For a card without that counter, its power draw has stopped changing. A card that "
            "reads no power and no memory at all is frozen at 0.",
            _frozen,
            lambda context: 0,
            slow=True,
        ),
        Record(
            "slice:gpu_share:ratio",
            "A MIG instance's share of its card's compute slices.",
            """
            max by ($device) (
              label_replace(
                group by ($device, GPU_I_PROFILE) (
                  DCGM_FI_DEV_POWER_USAGE{$exporter, GPU_I_ID!=""} or DCGM_FI_DEV_FB_USED{$exporter, GPU_I_ID!=""}
                ),
                "number", "$1", "GPU_I_PROFILE", "([1-8])[cg].*"
              )
              * on (number) group_left () cluster:number:value
            )
            / on (node) group_left () (
              max by (node) (node:gpu_card_slices:max) or 7 * group by (node) (node:gpu_uuids:count)
            )
            """,
            instance_count,
        ),
        Record(
            "gpu:utilization:ratio",
            "The share of time in which any kernel ran on the card, however small. "
            "For a MIG card, it is its instances' engine activity, weighted by their size.",
            _plausible_ratio(
                _unless_stuck(_weighted_by_slices(ENGINE_ACTIVE), "profiling"),
                _unless_stuck(f"{_of_whole_card(UTILIZATION)} / 100", "utilization"),
            ),
            cards_with(UTILIZATION, ENGINE_ACTIVE),
            group="holders",
        ),
        Record(
            "gpu:sm_active:ratio",
            "The card's SM activity: the share of its SMs, and of the time, that had work. "
            "Cards without profiling have none.",
            _profiled(SM_ACTIVE),
            cards_with(SM_ACTIVE),
            slow=True,
            optional=True,
        ),
        Record(
            "gpu:sm_occupancy:ratio",
            "The card's SM occupancy: its resident warps as a share of the most that fit. "
            "Cards without profiling have none.",
            _profiled(SM_OCCUPANCY),
            cards_with(SM_OCCUPANCY),
            slow=True,
            optional=True,
        ),
        Record(
            "gpu:power_watts:max",
            "The card's power draw. A card whose telemetry is frozen keeps its last reading. A reading of over three "
            "times the card's power limit is dropped. Where the reading is absent or 0, the rise of the energy "
            "counter stands in.",
            _POWER,
            cards_with(POWER, ENERGY),
        ),
        Record(
            "gpu:counted_watts:max",
            "The mean power draw by the energy counter, of each card whose power reading is absent or 0.",
            _unread_power,
            lambda context: 0,
            group="energy",
            slow=True,
        ),
        Record(
            "gpu:power_of_limit:ratio",
            "The card's power draw, as a share of the power limit in force.",
            """
            clamp_max(
              gpu:power_watts:max / on ($card) (max by ($card) (DCGM_FI_DEV_ENFORCED_POWER_LIMIT{$exporter}) > 0), 1
            )
            unless on ($card) gpu:frozen:info
            """,
            cards_with(POWER_LIMIT),
            slow=True,
            optional=True,
        ),
        Record(
            "gpu:memory_used_bytes:sum",
            "The card's memory that is in use.",
            _memory_bytes(MEMORY_USED),
            cards_with(MEMORY_USED),
            slow=True,
            optional=True,
        ),
        Record(
            "gpu:memory_free_bytes:sum",
            "The card's memory that is free.",
            _memory_bytes(MEMORY_FREE),
            cards_with(MEMORY_FREE),
            slow=True,
            optional=True,
        ),
    ),
    vendor=NVIDIA,
    problems=_problems,
)
