"""The temperature and clock of AMD's cards, and how much heat slows them."""

from __future__ import annotations

from fleetgen.model import Pack, Record
from fleetgen.packs.amd import metrics
from fleetgen.packs.amd.common import DEVICES, of_card, per_card
from fleetgen.packs.hardware.common import THROTTLED_SHARE
from fleetgen.promql.text import combined, first_of, labelled, substitute
from fleetgen.vendors.amd.exporter.series import card_count
from fleetgen.vendors.amd.vendor import AMD

# The hot-spot temperature at which `amd-smi static --limit` says that Instinct cards slow down. No metric has it. The
# die's edge is cooler than its hot spot, so a card whose edge is this hot is past it too.
_SLOWDOWN_CELSIUS = 100


def _throttled_share() -> str:
    """By the counters, else by the percentages, else by the temperature. Limits overlap, so the highest one counts."""
    template = """
        (
          clamp_max(
            max by ($card) (rate(gpu:heat_limited_cycles:total[$window]))
            / on ($card) (max by ($card) (rate(gpu:firmware_cycles:total[$window])) > 0),
            1
          )
          or
          $percentages / 100 >= 0 <= 1
          or
          group by ($card) ($hot >= $slowdown and $hot offset $window >= $slowdown and on ($card) $devices)
        )
        unless on ($card) gpu:frozen:info
        """
    percentages = combined("max", "$card", [of_card(share) for _, share in metrics.HEAT_LIMITS.values()])
    return substitute(
        template,
        percentages=percentages,
        devices=DEVICES,
        hot="gpu:temperature_celsius:max",
        slowdown=_SLOWDOWN_CELSIUS,
    )


PACK = Pack(
    "amd-thermal",
    (
        # A card shuts down long before 150 C, so a higher reading is a corrupt sample.
        Record(
            "gpu:temperature_celsius:max",
            "The temperature of the card's hottest spot or, on an MI210 or MI250, of its edge.",
            first_of([f"{of_card(metric)} > 0 < 150" for metric in metrics.TEMPERATURES]),
            card_count,
            slow=True,
            optional=True,
        ),
        Record(
            "gpu:memory_celsius:max",
            "The temperature of the card's memory.",
            f"{of_card(metrics.MEMORY_TEMPERATURE)} > 0 < 150",
            card_count,
            slow=True,
            optional=True,
        ),
        Record(
            "gpu:sm_clock_hertz:max",
            "The highest clock among the card's compute dies.",
            f"({of_card(metrics.CLOCK, metrics.COMPUTE_CLOCK)} > 0 < 1e5) * 1e6",
            card_count,
            slow=True,
            optional=True,
        ),
        per_card("gpu:firmware_cycles:total", "The cycles in which the card has checked its limits.", metrics.CYCLES),
        Record(
            "gpu:heat_limited_cycles:total",
            "Those of `gpu:firmware_cycles:total` in which heat slowed the card, by `limit`.",
            first_of([labelled(of_card(count), "limit", name) for name, (count, _) in metrics.HEAT_LIMITS.items()]),
            lambda context: sum(count.series(context) for count, _ in metrics.HEAT_LIMITS.values()),
            kind="counter",
        ),
        Record(
            THROTTLED_SHARE,
            "The share of the time for which heat slows the card. A card that does not count that has a series only "
            f"while it stays at {_SLOWDOWN_CELSIUS} degrees or more, with the value 1.",
            _throttled_share(),
            metrics.CYCLES.series,
            slow=True,
        ),
    ),
    vendor=AMD,
    group="thermal",
)
