"""ECC errors in GPU memory, and the remapping of bad rows to spare ones."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Fault, Pack, Runbook, Threshold
from fleetgen.model.evidence import Evidence
from fleetgen.model.queries import CARD
from fleetgen.packs.common import CHECK_CARD, DRAIN
from fleetgen.packs.nvidia.common import COUNTER_NOT_BLANK, NOT_BLANK, per_card
from fleetgen.vendors.nvidia.exporter.source import dcgm_field
from fleetgen.vendors.nvidia.runbook_steps import DIAGNOSE, RESET, smi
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

UNCORRECTABLE = Fault(
    "double-bit-error",
    "card",
    {"double_bit_errors_per_minute": 1},
    "The card has a double-bit memory error.",
    lasts=MINUTE,
)
CORRECTABLE = Fault(
    "single-bit-errors",
    "card",
    {"single_bit_errors_per_minute": 200},
    "The card keeps having single-bit memory errors.",
)
FAILED = Fault("row-remap-failure", "card", {"remap_failed": 1}, "The card has no spare row left.")
PENDING = Fault("row-remap-pending", "card", {"remap_pending": 1}, "The card has a bad memory row that awaits a reset.")

_CONFIRM = smi("nvidia-smi -q -i UUID -d ECC,ROW_REMAPPER,PAGE_RETIREMENT")

PACK = Pack(
    "memory",
    (
        *(DOUBLE_BIT, SINGLE_BIT, REMAP_FAILURE, REMAP_PENDING, UNCORRECTABLE, CORRECTABLE, FAILED, PENDING),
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
        ),
        per_card(
            "gpu:row_remap_failed:bool",
            "1 if the card could not replace a bad memory row with a spare one, and otherwise 0.",
            REMAP_FAILURE,
            NOT_BLANK,
        ),
        per_card(
            "gpu:row_remap_pending:bool",
            "1 if the card has a bad memory row that its next reset will replace, and otherwise 0.",
            REMAP_PENDING,
            NOT_BLANK,
        ),
        Alert(
            "GPUUncorrectableMemoryError",
            "A card has a new uncorrectable (double-bit) memory error.",
            "critical",
            0,
            "increase(gpu:double_bit_errors:total[$lasting]) > 0",
            labels=CARD,
            summary="Uncorrectable memory error on GPU {{ $labels.gpu }} of {{ $labels.node }}.",
            description="Data in the memory of {{ $labels.UUID }} was lost. Drain the node and reset the card.",
            runbook=Runbook(
                means="ECC found an error that it could not correct. The bad memory row is replaced only at the "
                "card's next reset.",
                affects="The job that owned the memory has been killed, and the next job may hit the same row.",
                confirm=_CONFIRM,
                act="Drain the node and reset the card. Replace the card if the error recurs.\n\n"
                f"{DRAIN}\n\n{RESET}\n\n{DIAGNOSE}",
            ),
            cases=lambda test: (
                AlertTest("a double-bit error", True, (UNCORRECTABLE,), lasts=MINUTE, clears=25 * MINUTE),
                AlertTest("single-bit errors", False, (CORRECTABLE,)),
            ),
            dashboard="gpu",
        ),
        Alert(
            "GPURowRemapFailure",
            "A card could not replace a bad memory row with a spare one.",
            "critical",
            2 * MINUTE,
            "gpu:row_remap_failed:bool > 0",
            labels=CARD,
            summary="GPU {{ $labels.gpu }} of {{ $labels.node }} cannot replace its bad memory.",
            description="Row remapping has failed on {{ $labels.UUID }}. Drain the node and have the card replaced.",
            runbook=Runbook(
                means="A memory bank has used up its spare rows, so the bad row stays in use. No reset repairs that.",
                affects="Any job on this card can be killed by a memory error.",
                confirm=_CONFIRM,
                act=f"{DRAIN}\n\nLeave the node cordoned until the card is replaced.\n\n{DIAGNOSE}",
            ),
            cases=lambda test: (
                AlertTest("no spare row", True, (FAILED,)),
                AlertTest("a remap is only pending", False, (PENDING,)),
            ),
            dashboard="gpu",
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
                act=f"Reset the card when the node's jobs have ended.\n\n{DRAIN}\n\n{RESET}",
            ),
            cases=lambda test: (
                AlertTest("a row awaits a reset", True, (PENDING,)),
                AlertTest("the remap has failed", False, (PENDING, FAILED)),
            ),
            dashboard="gpu",
        ),
        Alert(
            "GPUCorrectableMemoryErrors",
            "A card's corrected (single-bit) memory errors keep rising, by their count or by the driver's XID 92.",
            "warning",
            30 * MINUTE,
            # The XID, with the value 0, stands in for a count that is blank or stuck. One XID lasts only 20 minutes.
            """
            60 * rate(gpu:single_bit_errors:total[15m]) > $per_minute
            or on ($card)
            0 * max by ($card) (max_over_time(gpu:recent_xids:count{xid="92"}[15m]))
            """,
            thresholds={
                "per_minute": Threshold(
                    1, "The card's corrected errors a minute, as a mean over 15 minutes.", minimum=0.001, maximum=1e9
                )
            },
            labels=CARD,
            summary="Memory errors keep being corrected on GPU {{ $labels.gpu }} of {{ $labels.node }}.",
            description="{{ $labels.UUID }} {{ if eq $value 0.0 }}keeps logging XID 92, for frequent single-bit errors"
            "{{ else }}corrects {{ $value | humanize }} single-bit errors a minute{{ end }}.",
            runbook=Runbook(
                means="A few corrected errors are normal. A steady stream comes from a failing memory cell, "
                "and often precedes a double-bit error.",
                affects="Nobody yet: results are right, and the card may be slightly slower.",
                confirm=_CONFIRM,
                act="Reset the card when it is free, so that the row is replaced. If the errors go on, replace the "
                f"card.\n\n{DRAIN}\n\n{RESET}",
            ),
            cases=lambda test: (
                AlertTest(
                    "a steady stream", True, (CORRECTABLE.with_value(4 * test["per_minute"]),), settle=5 * MINUTE
                ),
                AlertTest("a few errors", False, (CORRECTABLE.with_value(test["per_minute"] / 2),)),
            ),
            dashboard="gpu",
        ),
        Evidence("GPUUncorrectableMemoryError", "node hardware", "card", 95, CHECK_CARD),
        Evidence("GPURowRemapFailure", "node hardware", "card", 36, CHECK_CARD),
    ),
    vendor=NVIDIA,
)
