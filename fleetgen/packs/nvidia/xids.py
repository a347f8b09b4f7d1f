"""Records and alerts for XIDs, the error events of NVIDIA's driver.

Each code's class is in vendors/nvidia/hardware/xids.csv. XIDs are read from the exporter's windowed count, because its
gauge of the last XID never clears, and so hides a repeat.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Fault, Pack, Record, Remedy, Runbook, Sample, SimDevice
from fleetgen.model.evidence import Evidence
from fleetgen.model.queries import CARD, HOLDER
from fleetgen.packs.common import CHECK_CARD
from fleetgen.packs.nvidia.common import XID_CODE, xid_pattern
from fleetgen.problems import Check, Problem
from fleetgen.promql.text import substitute
from fleetgen.vendors.nvidia.exporter.source import dcgm_field
from fleetgen.vendors.nvidia.hardware.xids import PAGING, xids
from fleetgen.vendors.nvidia.runbook_steps import AFTER_XID_119, smi
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings, nvidia_pools

BLIND_ON_MIG = Check(
    "exporter/mig-blind",
    "Before exporter 4.8.3, a partitioned card is reported only as its instances, which lack some of its fields.",
    warning=True,
)
_BY_CLASS = {
    "hardware": Remedy("reboot", drain="now", checks=("diag", "nccl"), otherwise="replace"),
    "reboot": Remedy("reboot", drain="now", checks=("diag",), otherwise="inspect"),
    "reset": Remedy("reset", drain="now", checks=("diag",), otherwise="replace"),
}
_HARDWARE_REMEDY = replace(
    _BY_CLASS["hardware"], label="xid", by_value={str(xid.code): _BY_CLASS[xid.kind] for xid in xids("reboot", "reset")}
)
_KERNEL_LOG = "dmesg -T | grep -i xid"


def _simulate(device: SimDevice) -> Iterator[Sample]:
    code = 0 if device.profile else int(device.card.state.get("xid", 0))
    yield {"window_size_in_ms": "300000", **({"xid": str(code)} if code else {})}, bool(code)


COUNT = dcgm_field(
    "DCGM_EXP_XID_ERRORS_COUNT", "XIDs in the last five minutes.", _simulate, labels=("xid", "window_size_in_ms")
)
HARDWARE = Fault("xid-hardware", "card", {"xid": 48}, "The card logs XID 48, a double-bit error.", lasts=5 * MINUTE)
APPLICATION = Fault("xid-application", "card", {"xid": 31}, "The card's job causes XID 31.", lasts=5 * MINUTE)
UNLISTED = Fault("xid-unlisted", "card", {"xid": 999}, "The card logs an XID that has no class.", lasts=5 * MINUTE)
NVLINK = Fault("xid-nvlink", "card", {"xid": 145}, "The card logs XID 145, and goes on working.", lasts=5 * MINUTE)
BLANK = Fault(
    "xid-blank",
    "card",
    {"xid": 0x7FFFFFFFFFFFFFF0},
    "DCGM has no reading of the card's XIDs, which an exporter up to 4.8.0 reports as a code of 19 digits.",
)


def _meanings(*kinds: str) -> str:
    """An alert template that says what the XID in `$labels.xid` means, for the codes of these classes."""
    branches = (f'if eq $labels.xid "{xid.code}" }}}}{xid.meaning}.' for xid in xids(*kinds))
    return "{{ " + "{{ else ".join(branches) + "{{ end }}"


def _table(*kinds: str) -> str:
    return "| XID | Class | Meaning |\n|---|---|---|\n" + "\n".join(
        f"| {xid.code} | {xid.kind} | {xid.meaning} |" for xid in xids(*kinds)
    )


def _logged(*kinds: str) -> str:
    """The cards that have lately logged an XID of these classes, by `xid`."""
    return f"max_over_time(gpu:recent_xids:count{{xid=~{xid_pattern(*kinds)}}}[$lasting]) > 0"


def _xid_cases(fault: Fault, name: str, quiet: Fault, quiet_name: str) -> tuple[AlertTest, ...]:
    labels = {"xid": str(fault.sets["xid"])}
    return (
        AlertTest(name, True, (fault,), labels=labels, lasts=fault.lasts),
        AlertTest(quiet_name, False, (quiet,), lasts=quiet.lasts),
    )


def _problems(context: ClusterContext) -> Iterator[Problem]:
    settings = dcgm_settings(context.cluster)
    sliced = [f"`{pool.name}`" for pool in nvidia_pools(context.cluster) if pool.mig]
    if sliced and not settings.reports_partitioned_cards:
        cause = (
            "before gpu-operator v26.7 the exporter cannot see an XID of a whole MIG card, or its row remaps, "
            f"so no alert fires for them in {', '.join(sliced)}"
        )
        yield BLIND_ON_MIG(settings.at, cause, "Run v26.7.0, and name it in `gpu_operator.version`.")


# The XID may have killed its pod, and another may have the card by now. So the holder is the one just before the
# event; failing that the present one; failing that any recent one.
_HOLDERS = """
    (
      pod:gpu_share:ratio offset $interval and on ($card) device:gpu_new_xids:count
      or on ($device)
      pod:gpu_share:ratio and on ($card) device:gpu_new_xids:count
      or on ($device)
      last_over_time(pod:gpu_share:ratio[$window]) and on ($card) device:gpu_new_xids:count
    ) ^ 0
    """
# An XID of a whole MIG card goes to all its holders.
_NEW_XIDS_BY_HOLDER = substitute(
    """
    (
      $holders * on ($device) group_left (xid) topk by ($device) (1, device:gpu_new_xids:count{xid=~$codes})
      or
      $holders * on ($card) group_left (xid) topk by ($card) (1, device:gpu_new_xids:count{xid=~$codes, GPU_I_ID=""})
    )
    * on (namespace) group_left (team) (
      $teams
      or on (namespace)
      topk by (namespace) (1, last_over_time(namespace:gpu_team:info[$window]))
    )
    """,
    codes=xid_pattern("application"),
    holders="pod:gpu_xid_holder:info",
)

PACK = Pack(
    "xids",
    (
        *(COUNT, HARDWARE, APPLICATION, UNLISTED, NVLINK, BLANK),
        Record(
            "device:gpu_xids:count",
            "XIDs of a card or MIG instance in the last five minutes, by `xid`. No series while there are none.",
            f'max by ($device, xid) ({COUNT.name}{{$exporter, xid=~"{XID_CODE}"}}) > 0',
            lambda context: 0,
        ),
        Record(
            "device:gpu_new_xids:count",
            "The XIDs that a card or MIG instance has logged since the last evaluation, by `xid`. "
            "No series while there are none.",
            """
            device:gpu_xids:count - last_over_time(device:gpu_xids:count[$window] offset $interval) > 0
            or
            device:gpu_xids:count unless last_over_time(device:gpu_xids:count[$window] offset $interval)
            """,
            lambda context: 0,
        ),
        Record(
            "gpu:recent_xids:count",
            "XIDs of a card and its MIG instances in the last five minutes, by `xid`. No series while there are none.",
            "max by ($card, xid) (device:gpu_xids:count)",
            lambda context: 0,
        ),
        Record(
            "pod:gpu_xid_holder:info",
            "1 for each pod that held a card when that logged an XID since the last evaluation.",
            _HOLDERS,
            lambda context: 0,
        ),
        Record(
            "pod:gpu_new_xids:count",
            "The application XIDs logged since the last evaluation, by `xid`, for the pod that held the "
            "card at the time.",
            _NEW_XIDS_BY_HOLDER,
            lambda context: 0,
        ),
        Alert(
            "GPUXidHardware",
            "A card logs an XID that calls for a reset or a repair. The alert clears within 30 minutes, "
            "and fires again if the XID repeats.",
            "critical",
            0,
            _logged(*PAGING),
            labels=CARD,
            summary="XID {{ $labels.xid }} on GPU {{ $labels.gpu }} of {{ $labels.node }}.",
            description="XID {{ $labels.xid }} on {{ $labels.UUID }}: " + _meanings(*PAGING),
            runbook=Runbook(
                means="The driver has reported a fault of the card. **The alert clears by itself, even if the card is "
                f"still faulty.**\n\n{_table(*PAGING)}",
                affects="The jobs on this card have probably crashed or hang, and new ones may fail the same way.",
                confirm=smi(_KERNEL_LOG, "nvidia-smi -q -i UUID -d ECC,ROW_REMAPPER,PAGE_RETIREMENT"),
                act=AFTER_XID_119,
            ),
            remedy=_HARDWARE_REMEDY,
            cases=lambda test: _xid_cases(HARDWARE, "a double-bit error", APPLICATION, "the job's own fault"),
            dashboard="gpu",
        ),
        Alert(
            "GPUXidNVLink",
            "A card logs an NVLink 5 error, which is fatal or harmless by a sub-code that only the kernel log has.",
            "warning",
            0,
            f"{_logged('nvlink')}\nunless on ($card) {_logged(*PAGING)}",
            labels=CARD,
            summary="NVLink XID {{ $labels.xid }} on GPU {{ $labels.gpu }} of {{ $labels.node }}.",
            description="XID {{ $labels.xid }}: "
            + _meanings("nvlink")
            + " The kernel log says whether the link has recovered.",
            runbook=Runbook(
                means="The link recovers from many of these errors, and the card goes on working. The exporter gives "
                f"only the code, so this alert cannot tell which kind it was.\n\n{_table('nvlink')}",
                affects="Nobody, if the link has recovered. Otherwise the jobs that use this card's NVLinks.",
                confirm=smi(_KERNEL_LOG, "nvidia-smi nvlink --status -i UUID"),
                act="If the XID's line says `Nonfatal`, every link is up and the job runs on, do nothing unless it "
                "keeps recurring. If the line says `Fatal`, or an XID 154 after it asks for a reset, drain the node "
                "and reset the card.",
            ),
            remedy=Remedy("reset", drain="if-confirmed", checks=("diag", "nccl"), otherwise="inspect"),
            cases=lambda test: _xid_cases(NVLINK, "an error on a link", HARDWARE, "a double-bit error"),
            dashboard="gpu",
        ),
        Alert(
            "GPUXidApplication",
            "A workload causes an XID. The alert names the pod that held the card at the time, even if the "
            "XID killed it.",
            "info",
            0,
            "max by ($card, namespace, pod, team, xid) (max_over_time(pod:gpu_new_xids:count[$lasting])) > 0",
            labels=(*CARD, *HOLDER),
            summary="{{ $labels.namespace }}/{{ $labels.pod }} caused XID {{ $labels.xid }} on its GPU.",
            description="XID {{ $labels.xid }}: "
            + _meanings("application")
            + " Tell the job's owner; no drain is needed.",
            runbook=Runbook(
                means="A process did something that the card refused. On a shared card, every pod on it is named.\n\n"
                + _table("application"),
                affects="The job, whose CUDA context is lost. The card is still fit for use.",
                confirm="```sh\nkubectl describe pod -n NAMESPACE POD\n"
                "kubectl logs -n NAMESPACE POD --all-containers --tail=100\n```\n\n"
                "Only if a container has restarted, add `--previous` for the log of the run that failed. "
                "A deleted pod's log is gone, unless the cluster collects logs.",
                act="Restart the job. If the XID recurs, run the job under `compute-sanitizer`, which is part of "
                "the CUDA toolkit: install that in the job's image. "
                "If unrelated jobs get XIDs on the same card, or the code is 94, tell the platform team: the card is "
                "then the suspect.",
            ),
            cases=lambda test: _xid_cases(APPLICATION, "an invalid address", HARDWARE, "the card's own fault"),
            owner="team",
            dashboard="researcher",
        ),
        Alert(
            "GPUXidUnknown",
            "A card logs an XID that fleetgen has no class for.",
            "warning",
            0,
            f"max_over_time(gpu:recent_xids:count{{xid!~{xid_pattern()}}}[$lasting]) > 0",
            labels=CARD,
            summary="Unlisted XID {{ $labels.xid }} on GPU {{ $labels.gpu }} of {{ $labels.node }}.",
            description="fleetgen has no class for XID {{ $labels.xid }}. "
            "Look it up before draining or resetting anything.",
            runbook=Runbook(
                means="The code is rare, or newer than fleetgen's table. The codes below are in that table and raise "
                f"no XID alert, since they accompany another error or need no action:\n\n{_table('ignore')}",
                affects="Possibly the jobs on this card.",
                confirm=smi(_KERNEL_LOG, "nvidia-smi -q -i UUID"),
                act="Follow the action in NVIDIA's catalogue, <https://docs.nvidia.com/deploy/xid-errors/>.",
            ),
            remedy=Remedy("investigate"),
            cases=lambda test: (
                *_xid_cases(UNLISTED, "an unlisted code", HARDWARE.with_value(45), "a code that only follows another"),
                AlertTest("a blank reading", False, (BLANK,)),
            ),
            dashboard="gpu",
        ),
        Evidence("GPUXidHardware", "node hardware", "card", 96, CHECK_CARD, "breaks"),
        Evidence("GPUXidNVLink", "node hardware", "nvlink", 45, "Read the XID's line in the node's kernel log."),
    ),
    problems=_problems,
    vendor=NVIDIA,
)
