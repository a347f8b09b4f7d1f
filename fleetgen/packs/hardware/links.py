"""A card's PCIe link to its host."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, Fault, Pack, Remedy, Runbook, Threshold
from fleetgen.model.evidence import Evidence
from fleetgen.model.queries import CARD
from fleetgen.packs.common import CHECK_CARD
from fleetgen.packs.hardware.common import PCIE_ACT, rising_errors

RESENDING = Fault("pcie-replays", "card", {"pcie_replays_per_minute": 3000}, "The card's PCIe link corrupts packets.")

PACK = Pack(
    "links",
    (
        RESENDING,
        Alert(
            "GPUPCIeReplays",
            "A card keeps resending PCIe packets.",
            "warning",
            15 * MINUTE,
            "60 * rate(gpu:pcie_replays:total[$window]) > $per_minute",
            thresholds={"per_minute": Threshold(10, "The card's PCIe replays a minute.", minimum=0.001, maximum=1e9)},
            labels=CARD,
            summary="GPU {{ $labels.gpu }} of {{ $labels.node }} keeps resending PCIe packets.",
            description="{{ $labels.UUID }} has {{ $value | humanize }} PCIe replays a minute.",
            runbook=Runbook(
                means="The PCIe signal between the card and its host is poor. It often gets worse until the card "
                "drops off the bus.",
                affects="Copies to and from this card are slower.",
                confirm='`rate(gpu:pcie_replays:total{node="NODE"}[5m])` compares the cards of the node.',
                act=PCIE_ACT,
            ),
            remedy=Remedy("reboot", drain="when-free", checks=("diag",), otherwise="inspect"),
            cases=lambda test: rising_errors(RESENDING, test["per_minute"]),
            dashboard="gpu",
            slow=True,
        ),
        Evidence("GPUPCIeReplays", "node hardware", "card", 64, CHECK_CARD),
    ),
)
