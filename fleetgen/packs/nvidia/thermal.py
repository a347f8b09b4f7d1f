"""Heat, power and clocks: what slows a card that otherwise works."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Fault, Pack, Remedy, Runbook, SimDevice
from fleetgen.model.evidence import Evidence
from fleetgen.model.queries import CARD
from fleetgen.model.rules import VendorSteps
from fleetgen.packs.hardware.common import BRAKING, OVERHEATED, POWER_BRAKE, SOFTWARE_THERMAL, UNCOUNTED
from fleetgen.packs.nvidia.common import COUNTER_NOT_BLANK, NOT_BLANK, per_card
from fleetgen.vendors.nvidia.exporter.source import dcgm_field
from fleetgen.vendors.nvidia.runbook_steps import smi
from fleetgen.vendors.nvidia.vendor import NVIDIA

_IDLE, _POWER_CAP = 1, 4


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
        SOFTWARE_THERMAL: device.state("throttled_share"),
        POWER_BRAKE: device.state("power_brake"),
    }
    return sum(bit for bit, is_set in applies.items() if is_set)


TEMPERATURE = dcgm_field("DCGM_FI_DEV_GPU_TEMP", "GPU temperature (in C).", _celsius)
MEMORY_TEMPERATURE = dcgm_field(
    "DCGM_FI_DEV_MEMORY_TEMP", "Memory temperature (in C).", lambda device: _celsius(device) + 6
)
CLOCK = dcgm_field("DCGM_FI_DEV_SM_CLOCK", "SM clock (in MHz).", _megahertz)
REASONS = dcgm_field("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "A bit for each reason why the clocks are lowered.", _reasons)
THROTTLED = dcgm_field(
    "DCGM_FI_DEV_THERMAL_VIOLATION",
    "Time for which heat lowered the clocks (in ns).",
    lambda device: 0 if device.state("throttle_counter_stuck") else 1e9 * device.state("throttled_share"),
    kind="counter",
)

BRAKED = Fault("power-brake", "card", {"power_brake": 1}, "The host's power supply brakes the card.")

_CONFIRM = smi("nvidia-smi -q -i UUID -d TEMPERATURE,PERFORMANCE,POWER,CLOCK", "nvidia-smi dmon -s pc -c 10")


PACK = Pack(
    "thermal-nvidia",
    (
        *(TEMPERATURE, MEMORY_TEMPERATURE, CLOCK, REASONS, THROTTLED, UNCOUNTED, BRAKED),
        # A card shuts down long before 150 C, so a higher reading is a corrupt sample.
        per_card(
            "gpu:temperature_celsius:max",
            "The card's GPU temperature.",
            TEMPERATURE,
            "> 0 < 150",
            slow=True,
            optional=True,
        ),
        per_card(
            "gpu:memory_celsius:max",
            "The temperature of the card's memory. A card without that sensor reports 0, and has no series.",
            MEMORY_TEMPERATURE,
            "> 0 < 150",
            slow=True,
            optional=True,
        ),
        per_card(
            "gpu:sm_clock_hertz:max",
            "The clock of the card's SMs.",
            CLOCK,
            "> 0 < 1e5",
            "* 1e6",
            slow=True,
            optional=True,
        ),
        per_card(
            "gpu:clock_event_reasons:bits",
            "A bit mask of the reasons why the card lowers its clocks: 4 is the power cap, 32 and 64 are heat, "
            "and 128 is the power brake.",
            REASONS,
            NOT_BLANK,
            slow=True,
            optional=True,
        ),
        per_card(
            "gpu:thermal_throttle_seconds:total",
            "The time for which heat has lowered the card's clocks.",
            THROTTLED,
            COUNTER_NOT_BLANK,
            "/ 1e9",
            optional=True,
        ),
        Alert(
            "GPUPowerBrake",
            "The host's power brake slows a card.",
            "warning",
            5 * MINUTE,
            f"{BRAKING} unless on ($card) gpu:frozen:info",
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
                act="Check the supplies, their cords and the rack's feeds.",
            ),
            remedy=Remedy("inspect", drain="if-confirmed", checks=("diag",)),
            cases=lambda test: (
                AlertTest("the brake is on", True, (BRAKED,)),
                AlertTest("heat slows it", False, (OVERHEATED,)),
            ),
            dashboard="gpu",
            slow=True,
        ),
        VendorSteps(("GPUThermalThrottle", "GPUHotterThanPeers", "GPUSlowerThanPeers"), confirm=_CONFIRM),
        VendorSteps(("GPUSlowerThanPeers",), act="`nvidia-smi -rgc -i UUID` undoes a clock lock."),
        Evidence(
            "GPUPowerBrake", "power or cooling", "card", 82, "Check the node's power supplies and their feeds.", "slows"
        ),
    ),
    vendor=NVIDIA,
    group="thermal",
)
