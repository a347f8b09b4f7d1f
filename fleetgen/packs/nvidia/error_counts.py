"""Counts of hardware faults, for a card's and a fleet's history."""

from __future__ import annotations

from fleetgen.model import Pack, Record
from fleetgen.packs.dashboards.common import HARDWARE_XIDS
from fleetgen.promql.text import first_of, labelled

_XIDS = "DCGM_EXP_XID_ERRORS_COUNT"

PACK = Pack(
    "faults",
    (
        Record(
            "gpu:all_xids:count",
            "XIDs of any code in the last five minutes. It is 0 for a card that logged none, and absent if unknown.",
            f"sum by ($card) (max by ($card, xid) ({_XIDS}{{$exporter}}))",
            lambda context: context.cards_with(_XIDS),
        ),
        Record(
            "gpu:hardware_faults:sum",
            "The card's new hardware XIDs and uncorrectable errors, by `fault`. No series while there are none.",
            first_of(
                [
                    labelled(f"sum by ($card) (device:gpu_new_xids:count{{{HARDWARE_XIDS}}})", "fault", "xid"),
                    labelled(
                        "sum by ($card) (gpu:double_bit_errors:total - gpu:double_bit_errors:total offset $interval "
                        "> 0)",
                        "fault",
                        "memory",
                    ),
                ]
            ),
            lambda context: 0,
            rollup=True,
        ),
        Record(
            "cluster:gpu_hardware_faults:sum",
            "The same over the cluster; 0 while its cards are watched and have none.",
            "sum(gpu:hardware_faults:sum) or 0 * (group(gpu:all_xids:count) or group(gpu:double_bit_errors:total))",
            lambda context: 1,
            rollup=True,
        ),
    ),
    order=55,
)
