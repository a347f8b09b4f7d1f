"""A card's links: PCIe to its host, and NVLink to its peers."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Fault, Pack, Record, Remedy, Runbook, SimDevice, Threshold
from fleetgen.model.evidence import Evidence
from fleetgen.model.queries import CARD
from fleetgen.model.rules import VendorSteps
from fleetgen.packs.common import CHECK_CARD
from fleetgen.packs.hardware.common import PCIE_ACT, rising_errors
from fleetgen.packs.nvidia.common import COUNTER_NOT_BLANK, cards_with, per_card
from fleetgen.promql.text import combined
from fleetgen.vendors.nvidia.exporter.series import pools_with
from fleetgen.vendors.nvidia.exporter.source import dcgm_field
from fleetgen.vendors.nvidia.runbook_steps import smi
from fleetgen.vendors.nvidia.vendor import NVIDIA


def _nvlink_errors(device: SimDevice) -> float:
    return device.state("nvlink_errors_per_minute") / 60


REPLAYS = dcgm_field(
    "DCGM_FI_DEV_PCIE_REPLAY_COUNTER",
    "PCIe packets that were sent again.",
    lambda device: device.state("pcie_replays_per_minute") / 60,
    kind="counter",
)
WIDTH = dcgm_field(
    "DCGM_FI_DEV_PCIE_LINK_WIDTH", "PCIe lanes in use.", lambda device: device.state("pcie_lanes", healthy=16)
)
NVLINK = (
    dcgm_field(
        "DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL", "NVLink packets that were sent again.", _nvlink_errors, "counter"
    ),
    dcgm_field("DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL", "Times that an NVLink was retrained.", kind="counter"),
    dcgm_field("DCGM_FI_DEV_NVLINK_COUNT_RX_ERRORS", "Packets that arrived damaged on NVLink 5.", kind="counter"),
)

NARROWED = Fault("pcie-narrowed", "card", {"pcie_lanes": 4}, "The card's PCIe link falls back to four lanes.")
BAD_NVLINK = Fault("nvlink-degraded", "card", {"nvlink_errors_per_minute": 3000}, "An NVLink corrupts packets.")

_PCIE_CONFIRM = smi("nvidia-smi -q -i UUID | grep -A 30 'GPU Link Info'", "dmesg -T | grep -i aer")


def _nvlink_total(context: ClusterContext) -> str:
    """NVLink 5's counter is read only where a pool may have it, since watching it can blank another field."""
    models = (model for pool in context.pools for model in pool.models)
    unsure = any(model.described and "nvlink5" not in model.lacks for model in models)
    counters = NVLINK if unsure or pools_with(context.cluster, NVLINK[-1].name) else NVLINK[:-1]
    terms = [f"max by ($card) ({field.name}{{$exporter}}) {COUNTER_NOT_BLANK}" for field in counters]
    return combined("sum", "$card", terms)


PACK = Pack(
    "links-nvidia",
    (
        *(REPLAYS, WIDTH, *NVLINK, NARROWED, BAD_NVLINK),
        per_card(
            "gpu:pcie_replays:total",
            "The PCIe packets that the card had to send again.",
            REPLAYS,
            COUNTER_NOT_BLANK,
            optional=True,
        ),
        per_card(
            "gpu:pcie_lanes:max",
            "The PCIe lanes that the card's link uses.",
            WIDTH,
            "> 0 <= 32",
            slow=True,
            optional=True,
        ),
        Record(
            "gpu:nvlink_errors:total",
            "The card's NVLink replays, recoveries and damaged packets, over all its links. "
            "Before DCGM 4.5.3, NVLink 5's damaged packets are those of the first link alone.",
            _nvlink_total,
            cards_with(*NVLINK),
            kind="counter",
            optional=True,
        ),
        Alert(
            "GPUNVLinkDegraded",
            "A card's NVLink errors keep rising.",
            "warning",
            10 * MINUTE,
            "60 * rate(gpu:nvlink_errors:total[$window]) > $per_minute",
            thresholds={"per_minute": Threshold(1, "The card's NVLink errors a minute.", minimum=0.001, maximum=1e9)},
            labels=CARD,
            summary="NVLink errors keep rising on GPU {{ $labels.gpu }} of {{ $labels.node }}.",
            description="{{ $labels.UUID }} has {{ $value | humanize }} NVLink errors a minute.",
            runbook=Runbook(
                means="An NVLink from this card to a peer or a switch corrupts packets, which must be sent again.",
                affects="Collectives through this card are slower, and a link that fails ends the job with XID 74.",
                confirm=smi("nvidia-smi nvlink --status -i UUID", "nvidia-smi nvlink --errorcounters -i UUID"),
                act="The reboot retrains the links.",
            ),
            remedy=Remedy("reboot", drain="when-free", checks=("diag", "nccl"), otherwise="inspect"),
            cases=lambda test: rising_errors(BAD_NVLINK, test["per_minute"]),
            dashboard="gpu",
            slow=True,
        ),
        Alert(
            "GPUPCIeLinkNarrowed",
            "A card under load has fewer PCIe lanes than another card of its node, or than it had an hour ago.",
            "warning",
            15 * MINUTE,
            # Not against the card's own maximum: many hosts wire every card with fewer lanes than it could use.
            """
            (
              gpu:pcie_lanes:max < on (node) group_left () max by (node) (gpu:pcie_lanes:max)
              or
              gpu:pcie_lanes:max < gpu:pcie_lanes:max offset 1h
            )
            and gpu:utilization:ratio > 0.1
            """,
            labels=CARD,
            summary="The PCIe link of GPU {{ $labels.gpu }} on {{ $labels.node }} has narrowed.",
            description="{{ $labels.UUID }} works over only {{ $value }} PCIe lanes.",
            runbook=Runbook(
                means="The card's PCIe link has trained to fewer lanes. An idle card may do that to save power, "
                "so only cards under load count. If the motherboard has slots of different widths, switch this alert "
                "off for the pool.",
                affects="Copies to and from this card have half the bandwidth, or less.",
                confirm=_PCIE_CONFIRM,
                act=PCIE_ACT,
            ),
            remedy=Remedy("reboot", drain="when-free", checks=("diag",), otherwise="inspect"),
            cases=lambda test: (AlertTest("four lanes of 16", True, (NARROWED,)), AlertTest("all lanes work", False)),
            dashboard="gpu",
            slow=True,
        ),
        VendorSteps(("GPUPCIeReplays",), confirm=_PCIE_CONFIRM),
        Evidence(
            "GPUNVLinkDegraded", "node hardware", "nvlink", 68, "Drain and reboot the node, to retrain its links."
        ),
        Evidence("GPUPCIeLinkNarrowed", "node hardware", "card", 66, CHECK_CARD),
    ),
    vendor=NVIDIA,
    group="links",
)
