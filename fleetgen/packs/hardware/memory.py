"""ECC errors in GPU memory."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Fault, Pack, Remedy, Runbook, Threshold
from fleetgen.model.evidence import Evidence
from fleetgen.model.queries import CARD
from fleetgen.packs.common import CHECK_CARD
from fleetgen.packs.hardware.common import if_recorded
from fleetgen.promql.text import first_of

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


def _correcting(context: ClusterContext) -> str:
    """The XID, with the value 0, stands in for a count that is blank or stuck. One XID lasts only 20 minutes."""
    logged = '0 * max by ($card) (max_over_time(gpu:recent_xids:count{xid="92"}[15m]))'
    counted = "60 * rate(gpu:single_bit_errors:total[15m]) > $per_minute"
    return first_of([counted, *if_recorded(context, "gpu:recent_xids:count", logged)], on="$card")


PACK = Pack(
    "memory",
    (
        *(UNCORRECTABLE, CORRECTABLE),
        Alert(
            "GPUUncorrectableMemoryError",
            "A card has a new uncorrectable (double-bit) memory error.",
            "critical",
            0,
            "increase(gpu:double_bit_errors:total[$lasting]) > 0",
            labels=CARD,
            summary="Uncorrectable memory error on GPU {{ $labels.gpu }} of {{ $labels.node }}.",
            description="Data in the memory of {{ $labels.UUID }} was lost.",
            runbook=Runbook(
                means="ECC found an error that it could not correct. The bad memory row is replaced only at the "
                "card's next reset.",
                affects="The job that owned the memory has been killed, and the next job may hit the same row.",
                confirm='`gpu:double_bit_errors:total{node="NODE"}` gives the count of each card. Compare it with the '
                "driver's own.",
                act="The alert clears by itself. `gpu:awaits_reset:info` lists the card until it has been reset.",
            ),
            remedy=Remedy("reset", drain="now", checks=("diag",), otherwise="replace"),
            cases=lambda test: (
                AlertTest("a double-bit error", True, (UNCORRECTABLE,), lasts=MINUTE, clears=25 * MINUTE),
                AlertTest("single-bit errors", False, (CORRECTABLE,)),
            ),
            dashboard="gpu",
        ),
        Alert(
            "GPUCorrectableMemoryErrors",
            "A card's corrected (single-bit) memory errors keep rising, by their count or, where the driver logs "
            "XIDs, by XID 92.",
            "warning",
            30 * MINUTE,
            _correcting,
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
                confirm='`gpu:single_bit_errors:total{node="NODE"}` gives the count of each card. Compare it with the '
                "driver's own.",
                act="The reset lets the card replace the bad row.",
            ),
            remedy=Remedy("reset", drain="when-free", checks=("diag",), otherwise="replace"),
            cases=lambda test: (
                AlertTest(
                    "a steady stream", True, (CORRECTABLE.with_value(4 * test["per_minute"]),), settle=5 * MINUTE
                ),
                AlertTest("a few errors", False, (CORRECTABLE.with_value(test["per_minute"] / 2),)),
            ),
            dashboard="gpu",
            slow=True,
        ),
        Evidence("GPUUncorrectableMemoryError", "node hardware", "card", 95, CHECK_CARD, "breaks"),
    ),
)
