"""The errors that AMD's cards count, and the exporter's own verdict on each device."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Fault, Pack, Record, Remedy, Runbook, TestContext
from fleetgen.model.dashboards import CRITICAL, GOOD, Panel, Series
from fleetgen.model.evidence import Evidence
from fleetgen.model.queries import CARD
from fleetgen.packs.amd import metrics
from fleetgen.packs.amd.common import per_card, per_device
from fleetgen.packs.common import CHECK_CARD
from fleetgen.packs.hardware.common import NEW_MEMORY_FAULTS
from fleetgen.promql.text import bracket
from fleetgen.vendors.amd.exporter.series import card_count
from fleetgen.vendors.amd.runbook_steps import KERNEL_LOG, smi
from fleetgen.vendors.amd.vendor import AMD

_WITHDRAWN = Fault("card-unhealthy", "card", {"unhealthy": True}, "The exporter finds the card unhealthy.")
_BAD_MEMORY = Fault("bad-memory", "card", {"double_bit_errors_per_minute": 1}, "The card keeps losing data.")


def _cases(test: TestContext) -> Iterator[AlertTest]:
    yield AlertTest("the exporter finds the card unhealthy", True, (_WITHDRAWN,), clears=10 * MINUTE)
    yield AlertTest("nothing is wrong", False)
    # The simulated count rises one scrape after the verdict, so the alert stays quiet only if it has a `for`.
    if test["lasting"] > 15 * MINUTE + 2 * max(MINUTE, test.context.fleet.interval):
        yield AlertTest("memory errors explain it", False, (_BAD_MEMORY, _WITHDRAWN))


UNHEALTHY = Alert(
    "GPUUnhealthy",
    "AMD's exporter finds a card, or one of its partitions, unhealthy. It waits while a new uncorrectable memory "
    "error explains that, which has its own alert.",
    "critical",
    3 * MINUTE,
    "gpu:healthy:bool == 0 unless on ($card) increase(gpu:double_bit_errors:total[15m]) > 0",
    labels=CARD,
    summary="GPU {{ $labels.gpu }} of {{ $labels.node }} is unhealthy.",
    description="AMD's exporter reports {{ $labels.UUID }} as unhealthy.",
    runbook=Runbook(
        means="The card has logged a fatal error, or has more uncorrectable ECC errors than the exporter's "
        "`HealthThresholds` allow, which by default is none.",
        affects="A job on the card has probably crashed. Where the device plugin asks the exporter for health, as "
        "under AMD's GPU Operator, no new pod gets the card, and it counts as unavailable once it is not held.",
        confirm='`gpu_health{node="NODE"} == 0` lists the unhealthy devices. '
        + smi("amd-smi metric --gpu GPU --ecc --ecc-blocks", "amd-smi bad-pages --gpu GPU")
        + f"\n\n{KERNEL_LOG}",
        act="",
    ),
    remedy=Remedy("reset", drain="now", checks=("diag",), otherwise="replace"),
    cases=_cases,
    dashboard="gpu",
)

PACK = Pack(
    "amd-health",
    (
        per_card(
            "gpu:double_bit_errors:total",
            "The card's uncorrectable ECC errors, in its memory and its other blocks.",
            metrics.UNCORRECTABLE,
        ),
        per_card(
            "gpu:single_bit_errors:total",
            "The card's corrected ECC errors, in its memory and its other blocks.",
            metrics.CORRECTED,
        ),
        per_card(
            "gpu:pcie_replays:total",
            "The PCIe packets that the card had to send again. An MI210 or MI250 has no series.",
            metrics.PCIE_REPLAYS,
            group="links",
        ),
        Record(
            "gpu:healthy:bool",
            "1 if AMD's exporter finds the card and all its partitions healthy, and otherwise 0.",
            f"min by ($card) {bracket(per_device(metrics.HEALTH))}",
            card_count,
        ),
        Record(
            "gpu:hardware_faults:sum",
            "The card's uncorrectable ECC errors since the last evaluation. No series while there are none.",
            NEW_MEMORY_FAULTS,
            lambda context: 0,
            rollup="sum",
            group="faults",
        ),
        Record(
            "cluster:gpu_hardware_faults:sum",
            "The cluster's hardware faults since the last evaluation. It is 0 while the cards report and have none.",
            "sum(gpu:hardware_faults:sum) or 0 * group(gpu:double_bit_errors:total)",
            lambda context: 1,
            rollup="sum",
            group="faults",
        ),
        UNHEALTHY,
        Evidence(UNHEALTHY.name, "node hardware", "card", 93, CHECK_CARD, "breaks"),
        Panel(
            "Health, by AMD's exporter",
            "gpu",
            "timeline",
            "none",
            {
                "Health": Series(
                    "min(gpu:healthy:bool{$uuid})", states={0: ("Unhealthy", CRITICAL), 1: ("Healthy", GOOD)}
                )
            },
            shows="Whether AMD's exporter found the card and all its partitions healthy.",
            good="Healthy throughout.",
            when_bad="Follow the runbook of GPUUnhealthy.",
            no_data="Not reported for this card",
            section="Errors",
            width=24,
            height=4,
        ),
    ),
    vendor=AMD,
    group="memory",
)
