"""The overview dashboard. It derives health from the firing alerts, so the two cannot disagree."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.dashboards import CLUSTER, CRITICAL, GOOD, NODE, WARNING, Dashboard, Panel, Series, Text
from fleetgen.packs.dashboards.common import BUSY_MEANS, CARD_COLUMNS, by_use
from fleetgen.promql.text import substitute

_CRITICAL = 'ALERTS{$faults, $cluster, severity="critical"}'
# GPUNodeStranded is about waste, which does not make a node unhealthy.
_WARNING = 'ALERTS{$faults, $cluster, severity="warning", node!="", alertname!="GPUNodeStranded"}'

# Without telemetry, the figures must be absent and not read as 0 busy.
_MEASURED = "and on () sum(cluster:gpus_reporting:sum{$cluster}) > 0"
_FRESH = "unless on (UUID) gpu:frozen:info{$cluster, $node}"

_OVERALL_HEALTH = substitute(
    """
    (
      2 * group($critical)
      or group($warning)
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
      3 * group by (UUID) ($critical)
      or 2 * group by (UUID) ($warning)
    )
    or on (UUID) (0 * gpu:reporting:info{$cluster, $node} $fresh)
    or on (UUID) ($recent and on (cluster, node) node:gpus_installed:sum{$cluster})
    """,
    recent="last_over_time(gpu:reporting:info{$cluster, $node}[30m])",
    fresh=_FRESH,
    critical=_CRITICAL,
    warning=_WARNING,
)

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
            "Degraded: a warning about a node or card fires, or a card's telemetry is missing or frozen.",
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
                        1: ("No telemetry", "purple"),
                        2: ("Degraded", WARNING),
                        3: ("Critical", CRITICAL),
                    },
                ),
                "Utilization": "gpu:utilization:ratio{$cluster, $node}",
                "Temperature": Series(f"gpu:temperature_celsius:max{{$cluster, $node}} {_FRESH}", "celsius"),
                "Memory used": Series(f"gpu:memory_used_bytes:sum{{$cluster, $node}} {_FRESH}", "bytes"),
                "Power": Series(f"gpu:power_watts:max{{$cluster, $node}} {_FRESH}", "watt"),
            },
            shows="One row for each physical card, and at most the 200 worst: choose a cluster or node to see others. "
            "Health is the worst alert about the card. Utilization is the share of time in which any kernel ran.",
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
