"""The overview dashboard. It derives health from the firing alerts, so the two cannot disagree."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.dashboards import CLUSTER, CRITICAL, GOOD, INFO, NODE, WARNING, Dashboard, Panel, Series, Text
from fleetgen.packs.dashboards.common import ANY_IS_BAD, ANY_IS_CRITICAL, BUSY_MEANS, CARD_COLUMNS, by_use
from fleetgen.promql.text import substitute

_CRITICAL = 'ALERTS{$faults, $cluster, severity="critical"}'
# GPUNodeStranded is about waste, which does not make a node unhealthy. Nor does a long time out of service.
_WARNING = 'ALERTS{$faults, $cluster, severity="warning", node!="", alertname!~"GPUNode(Stranded|OutOfService)"}'

# Without telemetry, the figures must be absent and not read as 0 busy.
_MEASURED = "and on () sum(cluster:gpus_reporting:sum{$cluster}) > 0"
_FRESH = "unless on (UUID) gpu:frozen:info{$cluster, $node}"

_OVERALL_HEALTH = substitute(
    """
    (
      2 * group($critical)
      or group($warning)
      or group(gpu:awaits_reset:info{$cluster} unless on (cluster, node) node:gpu_out_of_service:info{$cluster})
      or group(cluster:gpu_telemetry_good:ratio{$cluster, slo=~"completeness|freshness"} < 1)
      or vector(0)
    )
    $measured
    """,
    measured=_MEASURED,
    critical=_CRITICAL,
    warning=_WARNING,
)
# A card that stops reporting stays listed for 30 minutes, unless its node has left Kubernetes too.
_CARD_HEALTH = substitute(
    """
    $recent * on (UUID) group_left () (
      5 * group by (UUID) ($critical)
      or 4 * group by (UUID) (gpu:awaits_reset:info{$cluster, $node})
      or 3 * group by (UUID) ($warning)
    )
    or on (UUID) 4 * gpu:awaits_reset:info{$cluster, $node}
    or on (UUID) ($recent and on (cluster, node) node:gpu_out_of_service:info{$cluster, $node})
    or on (UUID) (0 * gpu:reporting:info{$cluster, $node} $fresh)
    or on (UUID) (2 * $recent and on (cluster, node) node:gpus_installed:sum{$cluster})
    """,
    recent="last_over_time(gpu:reporting:info{$cluster, $node}[30m])",
    fresh=_FRESH,
    critical=_CRITICAL,
    warning=_WARNING,
)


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

PACK = Pack(
    "overview-dashboard",
    (
        Dashboard(
            "overview",
            "GPU overview",
            "Are my GPUs all right?",
            variables=(CLUSTER, NODE),
            audience="Everyone",
            refresh="1m",
        ),
        Panel(
            "Health",
            "overview",
            "stat",
            "none",
            {"": _OVERALL_HEALTH},
            shows="The worst signal in the chosen clusters. Critical: a critical alert about the platform fires. "
            "Degraded: a warning about a node or card fires, a card awaits a reset, or a card's telemetry is missing "
            "or frozen. Nodes that are out of service do not count.",
            good="Healthy.",
            when_bad="The faulty cards are at the top of the table below, and the platform dashboard lists the alerts. "
            "If metrics are missing, the GPUs may be fine: `fleetgen doctor` finds where the metrics stop.",
            states={0: ("Healthy", GOOD), 1: ("Degraded", WARNING), 2: ("Critical", CRITICAL)},
            no_data="GPU metrics are missing. Run fleetgen doctor.",
            width=8,
            height=4,
        ),
        Panel(
            "GPUs",
            "overview",
            "stat",
            "short",
            {
                "Installed": "sum(cluster:gpus_installed:sum{$cluster})",
                "Reporting": "sum(cluster:gpus_reporting:sum{$cluster})",
                **by_use(lambda use: f"sum(cluster:gpus_{use}:sum{{$cluster}}) {_MEASURED}", ("busy", "stranded")),
                **by_use(lambda use: f"sum(cluster:gpus_{use}:sum{{$cluster}})", ("unmeasured", "free")),
            },
            shows=f"Physical cards in the chosen clusters. {BUSY_MEANS} Stranded is held and not busy.",
            good="Every installed card reports, and few are stranded.",
            when_bad="For cards that do not report, open the pipeline dashboard. "
            "For stranded ones, open the platform dashboard.",
            width=16,
            height=4,
        ),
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
            when_bad="Cards with alerts lead the table below. For XIDs, open the investigate dashboard.",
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
            when_bad="Query `node:gpu_out_of_service:info` for the nodes, and `node:gpu_fault:info` for their faults.",
            limits=ANY_IS_BAD,
            width=4,
            height=4,
        ),
        Panel(
            "Cards, worst first",
            "overview",
            "table",
            "percentunit",
            {
                "Health": Series(
                    _CARD_HEALTH,
                    "none",
                    states={
                        0: ("Healthy", GOOD),
                        1: ("Out of service", INFO),
                        2: ("No telemetry", "purple"),
                        3: ("Degraded", WARNING),
                        4: ("Awaits a reset", WARNING),
                        5: ("Critical", CRITICAL),
                    },
                ),
                "Utilization": "gpu:utilization:ratio{$cluster, $node}",
                "Temperature": Series(f"gpu:temperature_celsius:max{{$cluster, $node}} {_FRESH}", "celsius"),
                "Memory used": Series(f"gpu:memory_used_bytes:sum{{$cluster, $node}} {_FRESH}", "bytes"),
                "Power": Series(f"gpu:power_watts:max{{$cluster, $node}} {_FRESH}", "watt"),
            },
            shows="One row for each physical card, and at most the 200 worst: choose a cluster or node to see others. "
            "Health is the worst alert about the card, or else says that it awaits a reset or that its node is out of "
            "service. Utilization is the share of time in which any kernel ran.",
            good="Every card is healthy.",
            when_bad="Click the card's UUID to see what happened to it.",
            columns={**CARD_COLUMNS, "modelName": "Model"},
            key=("UUID",),
            rows=200,
            width=24,
            height=16,
        ),
        Text(
            "Nothing here?",
            "overview",
            "An empty dashboard means that **metrics are missing**, not that GPUs are down. "
            "`fleetgen doctor SPEC --prometheus URL` finds where they stop on the way from card to dashboard.",
        ),
    ),
)
