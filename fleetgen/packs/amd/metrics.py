"""The metrics of AMD's exporter that the rules read, with their simulated values."""

from __future__ import annotations

from fleetgen.model import Metric, SimDevice
from fleetgen.model.queries import simulated_power_share
from fleetgen.promql.text import one_of
from fleetgen.vendors.amd.exporter.series import Reach
from fleetgen.vendors.amd.exporter.simulation import Reading
from fleetgen.vendors.amd.exporter.source import COMPUTE_CLOCKS, amd_metric
from fleetgen.vendors.amd.models import MI2XX, MI3XX

_CARD, _DEVICE = Reach("card"), Reach("device")
_MI2XX_CARD, _MI3XX_CARD, _MI3XX_DIE = Reach("card", MI2XX), Reach("card", MI3XX), Reach("compute die", MI3XX)
_UNKNOWN_WATTS, _UNKNOWN_GB, _CYCLES_A_SECOND = 500, 64, 1000


def _percent(device: SimDevice) -> float:
    return 2619 if device.state("impossible_values") else round(100 * device.load())


def _watts(device: SimDevice) -> float:
    return round((device.card.model.power_watts or _UNKNOWN_WATTS) * simulated_power_share(device))


def _memory(device: SimDevice, used: bool) -> float:
    share = device.load("memory", 1.0) * (1 if device.load("memory", 0) else 0.8)
    return round((device.card.model.memory_gb or _UNKNOWN_GB) * 1024 * device.share * (share if used else 1 - share))


def _celsius(device: SimDevice) -> float:
    if device.state("throttled_share"):
        return 100
    return round(38 + 38 * device.load() + device.state("extra_degrees"))


def _megahertz(device: SimDevice) -> float:
    slowed = device.state("clock_share", 0.6 if device.state("throttled_share") else 1)
    return round((2100 if device.load() else 132) * slowed)


def _each_second(state: str) -> Reading:
    return lambda device: device.state(f"{state}_per_minute") / 60


def _residency(limit: str, meaning: str, share: Reading = lambda device: 0) -> tuple[Metric, Metric]:
    """The count of the firmware's cycles in which one limit slowed the card, and their present share."""
    name = f"gpu_violation_{limit}_residency"
    return (
        amd_metric(
            f"{name}_accumulated",
            f"The firmware's cycles in which {meaning}.",
            _MI3XX_CARD,
            lambda device: _CYCLES_A_SECOND * share(device),
            kind="counter",
        ),
        amd_metric(
            f"{name}_percentage",
            f"Share of time in which {meaning} (in %).",
            _MI3XX_CARD,
            lambda device: round(100 * share(device), 6),
        ),
    )


HEALTH = amd_metric(
    "gpu_health",
    "1 if the device is healthy, and otherwise 0.",
    _DEVICE,
    lambda device: 0 if device.state("unhealthy") else 1,
)
ACTIVITY = amd_metric("gpu_gfx_activity", "Share of time in which the graphics engine worked (in %).", _CARD, _percent)
DIE_ACTIVITY = amd_metric(
    "gpu_gfx_busy_instantaneous",
    "How busy the graphics engine of one compute die is (in %).",
    _MI3XX_DIE,
    _percent,
    index_label="xcc_index",
)
MEMORY_USED = amd_metric("gpu_used_vram", "GPU memory in use (in MiB).", _DEVICE, lambda d: _memory(d, used=True))
MEMORY_FREE = amd_metric("gpu_free_vram", "Free GPU memory (in MiB).", _DEVICE, lambda d: _memory(d, used=False))
POWER = (
    amd_metric("gpu_power_usage", "Power draw (in W).", _CARD, _watts),
    amd_metric("gpu_package_power", "The socket's present power draw (in W).", _MI3XX_CARD, _watts),
    amd_metric("gpu_average_package_power", "The socket's mean power draw (in W).", _MI2XX_CARD, _watts),
)
ENERGY = amd_metric(
    "gpu_energy_consumed",
    "Energy used (in microjoules).",
    _CARD,
    lambda device: 1e6 * _watts(device),
    kind="counter",
    starts_at=1e12,
)
TEMPERATURES = (
    amd_metric("gpu_junction_temperature", "The temperature of the hottest spot (in C).", _MI3XX_CARD, _celsius),
    amd_metric("gpu_edge_temperature", "The temperature at the die's edge (in C).", _MI2XX_CARD, _celsius),
)
MEMORY_TEMPERATURE = amd_metric(
    "gpu_memory_temperature", "The temperature of the memory (in C).", _CARD, lambda device: _celsius(device) - 4
)
CLOCK = amd_metric(
    "gpu_clock",
    "The clock of a compute die (in MHz). The scrape drops the card's other clocks.",
    Reach("clock"),
    _megahertz,
    index_label="clock_index",
    fixed={"clock_type": COMPUTE_CLOCKS[0]},
)
COMPUTE_CLOCK = one_of("clock_type", COMPUTE_CLOCKS)
CYCLES = amd_metric(
    "gpu_violation_current_accumulated_counter",
    "All of the firmware's cycles.",
    _MI3XX_CARD,
    lambda device: _CYCLES_A_SECOND,
    kind="counter",
)
# The exporter's other limit, `ppt`, is the power cap.
HEAT_LIMITS = {
    "socket": _residency("socket_thermal", "the chip was too hot", lambda device: device.state("throttled_share")),
    "memory": _residency("hbm_thermal", "the memory was too hot"),
    "regulator": _residency("vr_thermal", "the voltage regulator was too hot"),
    "prochot": _residency("processor_hot", "the PROCHOT signal was on"),
}
UNCORRECTABLE = amd_metric(
    "gpu_ecc_uncorrect_total",
    "Uncorrectable ECC errors, in all of the card's blocks.",
    _DEVICE,
    _each_second("double_bit_errors"),
    kind="counter",
)
CORRECTED = amd_metric(
    "gpu_ecc_correct_total",
    "Corrected ECC errors, in all of the card's blocks.",
    _DEVICE,
    _each_second("single_bit_errors"),
    kind="counter",
)
PCIE_REPLAYS = amd_metric(
    "pcie_replay_count", "PCIe packets that were sent again.", _MI3XX_CARD, _each_second("pcie_replays"), kind="counter"
)

ALL = (
    *(HEALTH, ACTIVITY, DIE_ACTIVITY, MEMORY_USED, MEMORY_FREE, *POWER, ENERGY, *TEMPERATURES, CLOCK, CYCLES),
    *(metric for pair in HEAT_LIMITS.values() for metric in pair),
    *(MEMORY_TEMPERATURE, UNCORRECTABLE, CORRECTED, PCIE_REPLAYS),
)
