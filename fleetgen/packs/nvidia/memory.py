"""ECC errors in GPU memory, and the remapping of bad rows to spare ones."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Fault, Pack, Remedy, Runbook
from fleetgen.model.evidence import Evidence
from fleetgen.model.queries import CARD
from fleetgen.model.rules import VendorSteps
from fleetgen.packs.common import CHECK_CARD
from fleetgen.packs.nvidia.common import COUNTER_NOT_BLANK, NOT_BLANK, per_card
from fleetgen.vendors.nvidia.exporter.source import dcgm_field
from fleetgen.vendors.nvidia.runbook_steps import smi
from fleetgen.vendors.nvidia.vendor import NVIDIA

DOUBLE_BIT = dcgm_field(
    "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL",
    "Double-bit memory errors since the driver was loaded.",
    lambda device: device.state("double_bit_errors_per_minute") / 60,
    kind="counter",
)
SINGLE_BIT = dcgm_field(
    "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL",
    "Single-bit memory errors since the driver was loaded.",
    lambda device: device.state("single_bit_errors_per_minute") / 60,
    kind="counter",
)
REMAP_FAILURE = dcgm_field(
    "DCGM_FI_DEV_ROW_REMAP_FAILURE",
    "1 if a bad row could not be replaced.",
    lambda device: device.state("remap_failed"),
)
REMAP_PENDING = dcgm_field(
    "DCGM_FI_DEV_ROW_REMAP_PENDING", "1 if a bad row awaits a reset.", lambda device: device.state("remap_pending")
)

FAILED = Fault("row-remap-failure", "card", {"remap_failed": 1}, "The card has no spare row left.")
PENDING = Fault("row-remap-pending", "card", {"remap_pending": 1}, "The card has a bad memory row that awaits a reset.")

_CONFIRM = smi("nvidia-smi -q -i UUID -d ECC,ROW_REMAPPER,PAGE_RETIREMENT")

PACK = Pack(
    "memory-nvidia",
    (
        *(DOUBLE_BIT, SINGLE_BIT, REMAP_FAILURE, REMAP_PENDING, FAILED, PENDING),
        per_card(
            "gpu:double_bit_errors:total",
            "The card's uncorrectable memory errors since its driver was loaded.",
            DOUBLE_BIT,
            NOT_BLANK,
        ),
        per_card(
            "gpu:single_bit_errors:total",
            "The card's corrected memory errors since its driver was loaded.",
            SINGLE_BIT,
            COUNTER_NOT_BLANK,
            optional=True,
        ),
        per_card(
            "gpu:row_remap_failed:bool",
            "1 if the card could not replace a bad memory row with a spare one, and otherwise 0.",
            REMAP_FAILURE,
            NOT_BLANK,
            slow=True,
            optional=True,
        ),
        per_card(
            "gpu:row_remap_pending:bool",
            "1 if the card has a bad memory row that its next reset will replace, and otherwise 0.",
            REMAP_PENDING,
            NOT_BLANK,
            slow=True,
            optional=True,
        ),
        Alert(
            "GPURowRemapFailure",
            "A card could not replace a bad memory row with a spare one.",
            "critical",
            2 * MINUTE,
            "gpu:row_remap_failed:bool > 0",
            labels=CARD,
            summary="GPU {{ $labels.gpu }} of {{ $labels.node }} cannot replace its bad memory.",
            description="Row remapping has failed on {{ $labels.UUID }}.",
            runbook=Runbook(
                means="A memory bank has used up its spare rows, so the bad row stays in use. No reset repairs that.",
                affects="Any job on this card can be killed by a memory error.",
                confirm=_CONFIRM,
                act="Leave the node cordoned until the card is replaced.",
            ),
            remedy=Remedy("replace", drain="now", checks=("diag",)),
            cases=lambda test: (
                AlertTest("no spare row", True, (FAILED,)),
                AlertTest("a remap is only pending", False, (PENDING,)),
            ),
            dashboard="gpu",
            slow=True,
        ),
        Alert(
            "GPURowRemapPending",
            "A card has a bad memory row that only a reset will replace.",
            "warning",
            15 * MINUTE,
            "gpu:row_remap_pending:bool > 0 unless gpu:row_remap_failed:bool > 0",
            labels=CARD,
            summary="GPU {{ $labels.gpu }} of {{ $labels.node }} needs a reset to replace bad memory.",
            description="A row of {{ $labels.UUID }} is marked bad, and is replaced at the next reset.",
            runbook=Runbook(
                means="The card has chosen a spare for a bad row, and switches to it when it is reset.",
                affects="Nobody yet. Until the reset, the card has a little less memory or may hit the row again.",
                confirm=_CONFIRM,
                act="",
            ),
            remedy=Remedy("reset", drain="when-free", checks=("diag",), otherwise="replace"),
            cases=lambda test: (
                AlertTest("a row awaits a reset", True, (PENDING,)),
                AlertTest("the remap has failed", False, (PENDING, FAILED)),
            ),
            dashboard="gpu",
            slow=True,
        ),
        VendorSteps(("GPUUncorrectableMemoryError", "GPUCorrectableMemoryErrors"), confirm=_CONFIRM),
        Evidence("GPURowRemapFailure", "node hardware", "card", 36, CHECK_CARD, "breaks"),
    ),
    vendor=NVIDIA,
    group="memory",
)
