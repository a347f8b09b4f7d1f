"""Page retirement: how cards before Ampere, which cannot remap rows, take bad memory out of use."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Fault, Pack, Record, Remedy, Runbook
from fleetgen.model.queries import CARD
from fleetgen.packs.nvidia.common import NOT_BLANK
from fleetgen.vendors.nvidia.exporter.series import pools_with
from fleetgen.vendors.nvidia.exporter.source import dcgm_field
from fleetgen.vendors.nvidia.runbook_steps import smi
from fleetgen.vendors.nvidia.vendor import NVIDIA

PENDING = dcgm_field(
    "DCGM_FI_DEV_RETIRED_PENDING",
    "1 if a bad memory page awaits retirement.",
    lambda device: device.state("retirement_pending"),
)
BAD_PAGE = Fault(
    "page-retirement-pending",
    "card",
    {"retirement_pending": 1},
    "A card without row remapping has a bad memory page that awaits a reboot.",
)
# The tests state this series, because their simulated card remaps rows.
_OF_A_CARD = f'{PENDING.name}{{node="node-0", gpu="0", UUID="GPU-0"}}'

PACK = Pack(
    "retired-pages",
    (
        *(PENDING, BAD_PAGE),
        Record(
            "gpu:page_retirement_pending:info",
            "1 for each card with a bad memory page that stays in use until the driver is loaded again.",
            f"group by ($card) ({PENDING.name}{{$exporter}} > 0 {NOT_BLANK})",
            lambda context: 0,
        ),
        Alert(
            "GPUPageRetirementPending",
            "A card without row remapping, such as a T4 or a V100, has a bad memory page that is still in use.",
            "warning",
            15 * MINUTE,
            "gpu:page_retirement_pending:info == 1",
            labels=CARD,
            summary="GPU {{ $labels.gpu }} of {{ $labels.node }} needs a reboot to retire bad memory.",
            description="A page of {{ $labels.UUID }} is marked bad, and stays in use until the node is rebooted.",
            runbook=Runbook(
                means="A memory page has had a double-bit error, or repeated single-bit errors. The driver stops "
                "using that page only when it next initialises the card.",
                affects="Any job that is given the page can be killed by a memory error.",
                confirm=smi("nvidia-smi -q -i UUID -d ECC,PAGE_RETIREMENT"),
                act="Also replace the card if it has retired 60 pages or more.",
            ),
            remedy=Remedy("reboot", drain="when-free", checks=("diag",), otherwise="replace"),
            cases=lambda test: (
                AlertTest("a page awaits retirement", True, given={_OF_A_CARD: (0, 1)}, labels={"UUID": "GPU-0"}),
                AlertTest("no page is bad", False, given={_OF_A_CARD: (0, 0)}),
            ),
            dashboard="gpu",
        ),
    ),
    vendor=NVIDIA,
    group="memory",
    enabled=lambda context: bool(pools_with(context.cluster, PENDING.name)),
)
