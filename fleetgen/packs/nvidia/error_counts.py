"""Counts of hardware faults, for a card's and a fleet's history."""

from __future__ import annotations

from fleetgen.model import Pack, Record
from fleetgen.model.dashboards import Panel, Series
from fleetgen.packs.dashboards.common import ANY_IS_BAD, ANY_IS_CRITICAL
from fleetgen.packs.hardware.common import NEW_MEMORY_FAULTS
from fleetgen.packs.nvidia.common import XID_CODE, xid_pattern
from fleetgen.promql.text import first_of, labelled
from fleetgen.vendors.nvidia.exporter import series
from fleetgen.vendors.nvidia.hardware.xids import PAGING
from fleetgen.vendors.nvidia.vendor import NVIDIA

_XIDS = "DCGM_EXP_XID_ERRORS_COUNT"

_HARDWARE_CODES = xid_pattern(*PAGING)
_HARDWARE_XIDS, _OTHER_XIDS = f"xid=~{_HARDWARE_CODES}", f"xid!~{_HARDWARE_CODES}"


def _increase_in_range(counter: str) -> str:
    return f"round(sum(increase({counter}{{$uuid}}[$__range])))"


def _xids_in_range(matcher: str) -> str:
    logged = f"sum(sum_over_time(device:gpu_new_xids:count{{$uuid, {matcher}}}[$__range]))"
    return f"{logged}\nor 0 * group(present_over_time(gpu:all_xids:count{{$uuid}}[$__range]))"


_RELIABILITY = Panel(
    "Reliability",
    "gpu",
    "stat",
    "short",
    {
        "Hardware XIDs": Series(_xids_in_range(_HARDWARE_XIDS), limits=ANY_IS_CRITICAL),
        "Other XIDs": _xids_in_range(_OTHER_XIDS),
        "Uncorrectable errors": Series(_increase_in_range("gpu:double_bit_errors:total"), limits=ANY_IS_CRITICAL),
        "Corrected errors": _increase_in_range("gpu:single_bit_errors:total"),
        "Remap pending": Series("max(gpu:row_remap_pending:bool{$uuid})", "bool_yes_no", limits=ANY_IS_BAD),
        "Remap failed": Series("max(gpu:row_remap_failed:bool{$uuid})", "bool_yes_no", limits=ANY_IS_CRITICAL),
    },
    shows="The card's errors over all the live data that is kept, and the state of its spare memory rows.",
    good="No hardware XID, no uncorrectable error and no failed remap.",
    when_bad="Replace a card whose remap failed, or that repeats a hardware fault after a reset.",
    width=24,
    height=3,
    whole_retention=True,
)

PACK = Pack(
    "error-counts",
    (
        Record(
            "gpu:all_xids:count",
            "The card's XIDs of any code in the last five minutes. It is 0 if the card logged none, and absent if "
            "that is unknown.",
            f'sum by ($card) (max by ($card, xid) ({_XIDS}{{$exporter, xid=~"({XID_CODE})?"}}))',
            lambda context: series.cards_with(context, _XIDS),
            slow=True,
            optional=True,
        ),
        Record(
            "gpu:hardware_faults:sum",
            "The card's hardware XIDs and uncorrectable memory errors since the last evaluation, by `fault`. "
            "No series while there are none.",
            first_of(
                [
                    labelled(f"sum by ($card) (device:gpu_new_xids:count{{{_HARDWARE_XIDS}}})", "fault", "xid"),
                    NEW_MEMORY_FAULTS,
                ]
            ),
            lambda context: 0,
            rollup="sum",
        ),
        Record(
            "cluster:gpu_faults_counted:info",
            "1 while any card reports its XIDs or its uncorrectable memory errors.",
            "group(gpu:all_xids:count) or group(gpu:double_bit_errors:total)",
            lambda context: 1,
            slow=True,
        ),
        Record(
            "cluster:gpu_hardware_faults:sum",
            "The cluster's hardware XIDs and uncorrectable memory errors since the last evaluation. "
            "It is 0 while the cards report and have none.",
            "sum(gpu:hardware_faults:sum) or 0 * group(cluster:gpu_faults_counted:info)",
            lambda context: 1,
            rollup="sum",
        ),
        _RELIABILITY,
    ),
    vendor=NVIDIA,
    group="faults",
)
