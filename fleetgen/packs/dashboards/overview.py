"""The overview dashboard: the verdict, the alerts behind it, and every node and card at a glance."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.dashboards import CLUSTER, HIDDEN, NODE, Across, Dashboard, Panel, Series
from fleetgen.packs.dashboards.common import ANY_IS_BAD, ANY_IS_CRITICAL, BUSY_MEANS, CARD_COLUMNS, severity_of
from fleetgen.packs.dashboards.health import (
    CELL_STATES,
    FRESH,
    HERE,
    MEASURED,
    STATES,
    alerts_from,
    card_health,
    node_health,
    slot_states,
    verdict,
)
from fleetgen.promql.text import one_of

_SLOTS = Across("gpu", tuple(map(str, range(10))))  # as many as fit the screen


def _gpus(quantity: str) -> str:
    return f"sum(node:gpus_{quantity}:sum{{{HERE}}})"


def _cards(faulty: str, known: str) -> str:
    """A query for the number of cards that `faulty` gives. It is 0 only while `known` shows that some card could."""
    return f"count(group by (cluster, UUID) ({faulty})) or 0 * group({known})"


def _cards_with(record: str) -> str:
    return _cards(f"{record}{{$cluster, $node}} > 0", f"{record}{{$cluster, $node}}")


_XIDS = _cards("max_over_time(gpu:recent_xids:count{$cluster, $node}[$__range])", "gpu:all_xids:count{$cluster, $node}")
_UNCORRECTABLE = _cards(
    'max_over_time(gpu:hardware_faults:sum{$cluster, $node, fault="memory"}[$__range])',
    "increase(gpu:double_bit_errors:total{$cluster, $node}[$window])",
)
# Every card has this series, so the whole time range would be slow to read.
_CORRECTED = _cards(
    "increase(gpu:single_bit_errors:total{$cluster, $node}[1h]) > 0",
    "increase(gpu:single_bit_errors:total{$cluster, $node}[$window])",
)
_AWAITING = _cards("gpu:awaits_reset:info{$cluster, $node}", "gpu:reporting:info{$cluster, $node}")
_ERRORS: dict[str, str | Series] = {
    "XIDs": Series(_XIDS, limits=ANY_IS_BAD),
    "Uncorrectable ECC": Series(_UNCORRECTABLE, limits=ANY_IS_CRITICAL),
    "Corrected ECC": _CORRECTED,
    "Remap pending": Series(_cards_with("gpu:row_remap_pending:bool"), limits=ANY_IS_BAD),
    "Remap failed": Series(_cards_with("gpu:row_remap_failed:bool"), limits=ANY_IS_CRITICAL),
    "Awaiting a reset": Series(_AWAITING, limits=ANY_IS_BAD),
}
_OUT_OF_SERVICE = """
count(group by (cluster, node) (node:gpu_out_of_service:info{$cluster, $node}))
or 0 * group(node:gpu_pool:info{$cluster, $node})
"""

_FIRST_SCREEN = (
    verdict("overview", "the chosen nodes", "The alerts below say why, and the worst nodes lead their table.", 6, 3),
    Panel(
        "GPUs",
        "overview",
        "stat",
        "short",
        {
            "Installed": _gpus("installed"),
            **{use.capitalize(): f"{_gpus(use)} {MEASURED}" for use in ("busy", "stranded")},
            **{use.capitalize(): _gpus(use) for use in ("unmeasured", "free", "unavailable")},
        },
        shows=f"The chosen nodes' physical cards, and the five parts that add up to them. {BUSY_MEANS} Stranded is "
        "held and not busy, and unmeasured is held without telemetry. No pod could have an unavailable GPU.",
        good="Few are stranded, unmeasured or unavailable.",
        when_bad="For unmeasured GPUs open the pipeline dashboard, and for the others the platform dashboard.",
        decimals=1,
        width=18,
        height=3,
    ),
    alerts_from(
        "overview",
        severity_of(f"$faults, {HERE}"),
        {"cluster": "Cluster", "rack": "Rack", "node": "Node", "gpu": "GPU", "UUID": HIDDEN},
        "The platform team's alerts. Those about a whole cluster or rack are listed while no node is chosen.",
        width=16,
        height=6,
    ),
)
_NODES = Panel(
    "Nodes, worst first, with each card's utilization or fault",
    "overview",
    "table",
    "percentunit",
    {
        "Health": Series(node_health(), "none", states=STATES),
        "GPU": Series(slot_states(f"{HERE}, {one_of('gpu', _SLOTS.values)}"), states=CELL_STATES, across=_SLOTS),
    },
    shows="The 100 worst of the chosen nodes, and the first ten cards of each. Utilization is the share of time in "
    "which any kernel ran. A card that does not report it, as with MIG, reads In order. Reset is a card that awaits "
    "one.",
    good="Every node is healthy.",
    when_bad="Click the node to see its cards side by side.",
    columns={"cluster": "Cluster", "node": "Node"},
    no_data="No GPU node is known. Metrics are missing, and the GPUs may be fine: run fleetgen doctor.",
    last=True,
    width=24,
    height=12,
)
_DETAIL = (
    Panel(
        "Cards with errors",
        "overview",
        "stat",
        "short",
        _ERRORS,
        shows="How many of the chosen cards have each kind of error: XIDs of any code and uncorrectable "
        "errors in the time range, corrected errors in its last hour, and the rest at its end. "
        "A figure that no card reports is left out.",
        good="None but corrected ECC errors, and XIDs that applications cause.",
        when_bad="Cards with alerts lead the table below. A node's dashboard counts each card's errors.",
        section="Cards and errors",
        width=20,
        height=4,
    ),
    Panel(
        "Nodes out of service",
        "overview",
        "stat",
        "short",
        {"": _OUT_OF_SERVICE},
        shows="The chosen nodes that are in a maintenance window, or cordoned with no GPU pod. Their alerts are "
        "quiet, so they do not count towards Health.",
        good="None, or those under repair.",
        when_bad="The platform dashboard lists them, with their faults.",
        limits=ANY_IS_BAD,
        section="Cards and errors",
        width=4,
        height=4,
    ),
    Panel(
        "Cards, worst first",
        "overview",
        "table",
        "percentunit",
        {
            "Health": Series(card_health(), "none", states=STATES),
            "Utilization": f"gpu:utilization:ratio{{{HERE}}} {FRESH}",
            "Temperature": Series(f"gpu:temperature_celsius:max{{{HERE}}} {FRESH}", "celsius"),
            "Memory used": Series(f"gpu:memory_used_bytes:sum{{{HERE}}} {FRESH}", "bytes"),
            "Power": Series(f"gpu:power_watts:max{{{HERE}}} {FRESH}", "watt"),
        },
        shows="One row for each physical card, and at most the 200 worst: choose a cluster or node to see others. "
        "Health is the worst alert about the card, or else says that it awaits a reset or that its node is out of "
        "service. A missing card is listed for a day.",
        good="Every card is healthy.",
        when_bad="Click the card's UUID to see what happened to it.",
        columns=CARD_COLUMNS,
        no_data="No card reports",
        rows=200,
        section="Cards and errors",
        width=24,
        height=14,
    ),
)

PACK = Pack(
    "overview-dashboard",
    (
        Dashboard(
            "overview",
            "GPU overview",
            "Are my GPUs all right?",
            variables=(CLUSTER, NODE),
            sections=("Cards and errors", "Active checks"),
            open_sections=(),
            audience="Everyone",
            refresh="1m",
        ),
        *(*_FIRST_SCREEN, _NODES, *_DETAIL),
    ),
)
