"""Heat, power and clocks: what slows a card that otherwise works."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Fault, Pack, Runbook, SimDevice, TestContext, Threshold
from fleetgen.model.evidence import Evidence
from fleetgen.model.queries import CARD
from fleetgen.packs.common import DRAIN
from fleetgen.packs.nvidia.common import COUNTER_NOT_BLANK, NOT_BLANK, cards_with, per_card
from fleetgen.promql.text import bracket, substitute
from fleetgen.spec.fleet import Pool
from fleetgen.spec.hardware import profile_slices
from fleetgen.vendors.nvidia.exporter.fields import fields
from fleetgen.vendors.nvidia.exporter.source import dcgm_field
from fleetgen.vendors.nvidia.runbook_steps import DIAGNOSE, smi
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

_IDLE, _POWER_CAP, _SOFTWARE_THERMAL, _POWER_BRAKE = 1, 4, 32, 128


def _celsius(device: SimDevice) -> float:
    if device.state("throttled_share"):
        return 88
    return round(34 + 38 * device.card.device.load() + device.state("extra_degrees"))


def _megahertz(device: SimDevice) -> float:
    slowed = device.state("clock_share", 0.6 if device.state("throttled_share") or device.state("power_brake") else 1)
    return round((1980 if device.card.device.load() else 345) * slowed)


def _reasons(device: SimDevice) -> float:
    load = device.card.device.load()
    applies = {
        _IDLE: not load,
        _POWER_CAP: load > 0.85,
        _SOFTWARE_THERMAL: device.state("throttled_share"),
        _POWER_BRAKE: device.state("power_brake"),
    }
    return sum(bit for bit, is_set in applies.items() if is_set)


TEMPERATURE = dcgm_field("DCGM_FI_DEV_GPU_TEMP", "GPU temperature (in C).", _celsius)
CLOCK = dcgm_field("DCGM_FI_DEV_SM_CLOCK", "SM clock (in MHz).", _megahertz)
REASONS = dcgm_field("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "A bit for each reason why the clocks are lowered.", _reasons)
THROTTLED = dcgm_field(
    "DCGM_FI_DEV_THERMAL_VIOLATION",
    "Time for which heat lowered the clocks (in ns).",
    lambda device: 0 if device.state("throttle_counter_stuck") else 1e9 * device.state("throttled_share"),
    kind="counter",
)

OVERHEATED = Fault("thermal-throttle", "card", {"throttled_share": 0.7}, "Heat slows the card.")
UNCOUNTED = Fault(
    "thermal-throttle-uncounted",
    "card",
    {"throttled_share": 0.7, "throttle_counter_stuck": 1},
    "Heat slows the card, and its counter of throttled time stands still.",
)
BRAKED = Fault("power-brake", "card", {"power_brake": 1}, "The host's power supply brakes the card.")
HOT = Fault("card-hot", "card", {"extra_degrees": 22}, "The card runs much hotter than its neighbours.")
SLOW = Fault("card-slow", "card", {"clock_share": 0.5}, "The card's clock is far below its neighbours'.")

_THROTTLING = "rate(gpu:thermal_throttle_seconds:total[$window])"
_BRAKING = f"floor(gpu:clock_event_reasons:bits / {_POWER_BRAKE}) % 2 == 1"
_CONFIRM = smi("nvidia-smi -q -i UUID -d TEMPERATURE,PERFORMANCE,POWER,CLOCK", "nvidia-smi dmon -s pc -c 10")


def _slowed_by_heat(offset: str = "") -> str:
    """The cards that give heat as a reason for their clocks, in software or in the next bit, which is hardware's."""
    return f"floor(gpu:clock_event_reasons:bits{offset} / {_SOFTWARE_THERMAL}) % 4 > 0"


# The counter gives the share of the time. Where it is absent or stands still, a lasting reason counts as all the time.
_THROTTLED_SHARE = substitute(
    """
    $throttling > 0
    or
    (
      ($now and $before) ^ 0
      unless on ($card) gpu:frozen:info
    )
    """,
    throttling=_THROTTLING,
    now=_slowed_by_heat(),
    before=_slowed_by_heat(" offset $window"),
)


def _uncounted_cases(test: TestContext) -> Iterator[AlertTest]:
    if dcgm_settings(test.context.cluster).reports(fields()[REASONS.name]):
        yield AlertTest("heat slows the card, and its counter stands still", True, (UNCOUNTED,), settle=MINUTE)


def _against_peers(record: str, operator: str, comparison: str) -> str:
    """Compares each loaded card's record with the median of its node's loaded cards, where there are three or more.

    A card is left out if it draws more power than the others, is throttled or is braked: that explains the difference.
    """
    return substitute(
        """
        ($record and $working)
        $operator on (node) group_left () quantile by (node) (0.5, $record and $working)
        $comparison
        and on (node) count by (node) ($working) >= 3
        unless on ($card) (
          gpu:power_watts:max
          > on (node) group_left () 1.15 * quantile by (node) (0.5, gpu:power_watts:max and $working)
        )
        unless on ($card) ($throttling > 0 or $heat or $braking)
        """,
        record=record,
        operator=operator,
        comparison=comparison,
        working="gpu:utilization:ratio > 0.5",
        throttling=_THROTTLING,
        heat=_slowed_by_heat(),
        braking=_BRAKING,
    )


def _can_be_loaded(pool: Pool | None) -> bool:
    """Whether the pool's MIG instances cover enough of a card for it to be loaded enough to compare."""
    if not pool or not pool.mig:
        return True
    return sum(profile_slices(profile) * n for profile, n in pool.mig.profiles.items()) >= 0.56 * pool.card_slices


def _hot_cases(test: TestContext) -> Iterator[AlertTest]:
    if _can_be_loaded(test.pool):
        yield AlertTest("one card is hot", True, (HOT.with_value(test["degrees"] + 2),), cards=3)
        yield AlertTest("one card is a little warm", False, (HOT.with_value(test["degrees"] - 2),), cards=3)


def _slow_cases(test: TestContext) -> Iterator[AlertTest]:
    if not _can_be_loaded(test.pool):
        return
    slow = SLOW.with_value(0.8 * test["clock_share"])
    yield AlertTest("one card is slow", True, (slow,), cards=3)
    yield AlertTest("one card is a little slow", False, (SLOW.with_value((1 + test["clock_share"]) / 2),), cards=3)
    # The throttle counter rises one scrape after the clock falls, so the alert stays quiet only if it has a `for`.
    if cards_with(THROTTLED)(test.context) and test["lasting"] > 15 * MINUTE:
        yield AlertTest("heat explains it", False, (slow, OVERHEATED), cards=3)


PACK = Pack(
    "thermal",
    (
        *(TEMPERATURE, CLOCK, REASONS, THROTTLED, OVERHEATED, UNCOUNTED, BRAKED, HOT, SLOW),
        # A card shuts down long before 150 C, so a higher reading is a corrupt sample.
        per_card("gpu:temperature_celsius:max", "The card's GPU temperature.", TEMPERATURE, "> 0 < 150"),
        per_card("gpu:sm_clock_hertz:max", "The clock of the card's SMs.", CLOCK, "> 0 < 1e5", "* 1e6"),
        per_card(
            "gpu:clock_event_reasons:bits",
            "A bit mask of the reasons why the card lowers its clocks: 4 is the power cap, 32 and 64 are heat, "
            "and 128 is the power brake.",
            REASONS,
            NOT_BLANK,
        ),
        per_card(
            "gpu:thermal_throttle_seconds:total",
            "The time for which heat has lowered the card's clocks.",
            THROTTLED,
            COUNTER_NOT_BLANK,
            "/ 1e9",
        ),
        Alert(
            "GPUThermalThrottle",
            "A card lowers its clocks because of heat. A card at its power cap does not count.",
            "warning",
            10 * MINUTE,
            f"{bracket(_THROTTLED_SHARE)} > $share",
            thresholds={"share": Threshold(0.05, "The share of the time for which heat slows the card.", 0.001, 0.95)},
            labels=CARD,
            summary="Heat slows GPU {{ $labels.gpu }} of {{ $labels.node }}.",
            description="{{ $labels.UUID }} is throttled for {{ $value | humanizePercentage }} of the time.",
            runbook=Runbook(
                means="The card is at its temperature limit and lowers its clocks to protect itself.",
                affects="The job on this card, and every other rank of a distributed job, which waits for it.",
                confirm=_CONFIRM,
                act="If the node's other cards or the nodes next to it are hot too, check fans, inlet air and coolant. "
                f"If only this card is hot, its heat sink or cold plate needs service.\n\n{DRAIN}",
            ),
            cases=lambda test: (
                AlertTest(
                    "heat slows it", True, (OVERHEATED.with_value(min(1, 2 * test["share"])),), clears=15 * MINUTE
                ),
                *_uncounted_cases(test),
                AlertTest("the card is barely slowed", False, (OVERHEATED.with_value(test["share"] / 2),)),
            ),
            dashboard="gpu",
        ),
        Alert(
            "GPUPowerBrake",
            "The host's power brake slows a card.",
            "warning",
            5 * MINUTE,
            f"{_BRAKING} unless on ($card) gpu:frozen:info",
            labels=CARD,
            summary="The power brake slows GPU {{ $labels.gpu }} of {{ $labels.node }}.",
            description="The host signals a power emergency to {{ $labels.UUID }}, which cuts its clocks "
            "by half or more.",
            runbook=Runbook(
                means="A power supply has failed, lost its feed or is overloaded. "
                "This is not the card's own power cap.",
                affects="Every job on the node, and the other ranks of a distributed job.",
                confirm=f"{_CONFIRM}\n\nOn the host, install the package `ipmitool`. "
                "Then `ipmitool sdr type 'Power Supply'` shows the supplies.",
                act=f"Check the supplies, their cords and the rack's feeds.\n\n{DRAIN}",
            ),
            cases=lambda test: (
                AlertTest("the brake is on", True, (BRAKED,)),
                AlertTest("heat slows it", False, (OVERHEATED,)),
            ),
            dashboard="gpu",
        ),
        Alert(
            "GPUHotterThanPeers",
            "A loaded card is much hotter than its node's other loaded cards, without drawing more power.",
            "warning",
            30 * MINUTE,
            _against_peers("gpu:temperature_celsius:max", "-", "> $degrees"),
            thresholds={
                "degrees": Threshold(
                    18, "How many degrees Celsius the card must be above the median of its node's loaded cards.", 2, 100
                )
            },
            labels=CARD,
            summary="GPU {{ $labels.gpu }} of {{ $labels.node }} runs much hotter than its neighbours.",
            description="{{ $labels.UUID }} is {{ $value | humanize }} degrees above the node's median, "
            "at a similar load.",
            runbook=Runbook(
                means="This card is cooled worse than the others. Cards at the back of an air-cooled chassis are "
                "always somewhat warmer; raise the threshold for such a pool.",
                affects="Nobody yet, but this card will be the first to throttle.",
                confirm=_CONFIRM,
                act=f"Have the card's fan, heat sink or cold plate checked at the next maintenance.\n\n{DRAIN}",
            ),
            cases=_hot_cases,
            dashboard="gpu",
        ),
        Alert(
            "GPUSlowerThanPeers",
            "A loaded card's clock is far below that of its node's other loaded cards, and neither heat nor the power "
            "brake explains it.",
            "warning",
            30 * MINUTE,
            _against_peers("gpu:sm_clock_hertz:max", "/", "< $clock_share"),
            thresholds={
                "clock_share": Threshold(
                    0.75, "The card's clock, as a share of the median of its node's loaded cards.", 0.1, 0.99
                )
            },
            labels=CARD,
            summary="GPU {{ $labels.gpu }} of {{ $labels.node }} runs much slower than its neighbours.",
            description="{{ $labels.UUID }} runs at {{ $value | humanizePercentage }} of the node's median clock.",
            runbook=Runbook(
                means="Someone has locked the card's clocks or lowered its power limit, or the card is failing.",
                affects="A distributed job runs at the pace of this card.",
                confirm=_CONFIRM,
                act="Compare the card's power limit with its neighbours', and undo a clock lock with "
                f"`nvidia-smi -rgc -i UUID`. If neither explains it, drain the node.\n\n{DRAIN}\n\n{DIAGNOSE}",
            ),
            cases=_slow_cases,
            dashboard="gpu",
        ),
        Evidence("GPUPowerBrake", "power or cooling", "card", 82, "Check the node's power supplies and their feeds."),
        Evidence("GPUThermalThrottle", "power or cooling", "card", 80, "Check the node's fans, inlet air or coolant."),
        Evidence("GPUSlowerThanPeers", "compute", "card", 57, "Check the card's clocks and its power limit."),
    ),
    vendor=NVIDIA,
)
