"""The health of the fleet, a node and a card. It is derived from the firing alerts, so the two cannot disagree."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from fleetgen.model.dashboards import CRITICAL, GOOD, INFO, WARNING, Panel, Series
from fleetgen.packs.dashboards.common import SEVERITIES, alert_table, severity_of
from fleetgen.promql.text import first_of, substitute

HERE = "$cluster, $node"
_NODE = "cluster, node"
_SLOT = "cluster, node, gpu"
_CARD = "cluster, node, gpu, UUID"
_OUT = "node:gpu_out_of_service:info{$cluster, $node}"
_NODES = "node:gpus_installed:sum{$cluster, $node}"
_RESET = "gpu:awaits_reset:info{$cluster, $node}"
_CRITICAL = 'ALERTS{$faults, $cluster, $node, severity="critical"}'
# GPUNodeStranded is about waste, which does not make a node unhealthy. Nor does a long time out of service.
_WARNING = 'ALERTS{$faults, $cluster, $node, severity="warning", node!="", alertname!~"GPUNode(Stranded|OutOfService)"}'
_FROZEN = "gpu:frozen:info{$cluster, $node}"
_SILENT = f"node:gpus_expected:sum{{{HERE}}} > on ({_NODE}) max by ({_NODE}) (node:gpus_reporting:sum{{{HERE}}})"

FRESH = f"unless on (UUID) {_FROZEN}"
# Without telemetry, the figures must be absent and not read as 0 busy.
MEASURED = "and on () sum(node:gpus_reporting:sum{$cluster, $node}) > 0"

STATES = {
    0: ("Healthy", GOOD),
    1: ("Out of service", INFO),
    2: ("No telemetry", WARNING),
    3: ("Degraded", WARNING),
    4: ("Awaits a reset", WARNING),
    5: ("Critical", CRITICAL),
    6: ("Missing", CRITICAL),
}
# For a narrow cell that otherwise holds a share, which is at most 1.
CELL_STATES = {
    -1: ("In order", GOOD),
    2: ("No data", WARNING),
    3: ("Warning", WARNING),
    4: ("Reset", WARNING),
    5: ("Critical", CRITICAL),
    6: ("Missing", CRITICAL),
}


def _first_state(by: str, states: Mapping[int, str]) -> str:
    """A query for the first state whose query has a series."""
    return first_of([f"{state} * group by ({by}) ({query})" for state, query in states.items()])


def _also(selector: str, matcher: str) -> str:
    return f"{selector.removesuffix('}')}, {matcher}}}"


def _card_faults(matchers: str) -> dict[int, str]:
    critical, warning = (_also(alerts, 'UUID!=""') for alerts in (_CRITICAL, _WARNING))
    quiet = f'node:gpu_fault:info{{{HERE}, UUID!=""}} and on ({_NODE}) node:gpu_out_of_service:info'
    faults = {6: f"gpu:missing:info{{{HERE}}}", 5: critical, 4: _RESET, 3: f"{warning} or {quiet}"}
    return {state: query.replace(HERE, matchers) for state, query in faults.items()}


def card_health(matchers: str = HERE) -> str:
    """Each card's state. One that stops reporting stays for a day if it is missing, and else for 30 minutes."""
    recent = f"last_over_time(gpu:reporting:info{{{matchers}}}[30m])"
    # A card's own dashboard follows it from node to node.
    nodes, out = (query if matchers == HERE else query.partition("{")[0] for query in (_NODES, _OUT))
    return _first_state(
        _CARD,
        {
            **_card_faults(matchers),
            1: f"{recent} and on ({_NODE}) {out}",
            0: f"gpu:reporting:info{{{matchers}}} {FRESH.replace(HERE, matchers)}",
            2: f"{recent} and on ({_NODE}) {nodes}",
        },
    )


def slot_states(matchers: str) -> str:
    """The utilization of the card in each slot of a node or, in its place, one of CELL_STATES."""
    reporting = f"gpu:reporting:info{{{matchers}}}"
    return first_of(
        [
            _first_state(_SLOT, _card_faults(matchers)),
            f"max by ({_SLOT}) (gpu:utilization:ratio{{{matchers}}} {FRESH})",
            _first_state(_SLOT, {-1: f"{reporting} {FRESH}", 2: f"last_over_time({reporting}[30m])"}),
        ]
    )


def _node_states() -> dict[int, str]:
    return {
        5: _CRITICAL,
        4: f"{_RESET} unless on ({_NODE}) {_OUT}",
        3: _WARNING,
        2: f"({_SILENT} or {_FROZEN}) unless on ({_NODE}) {_OUT}",
    }


def node_health() -> str:
    return _first_state(_NODE, _node_states() | {5: _also(_CRITICAL, 'node!=""'), 1: _OUT, 0: _NODES})


def verdict(dashboard: str, subject: str, when_bad: str, width: int, height: int) -> Panel:
    """The worst state of the chosen nodes. Those that are out of service count only if they all are."""
    template = """
        group($out) unless on () ($nodes unless on (cluster, node) $out)
        or
        (
          $worst
          or vector(0)
        )
        $measured
        """
    worst = first_of([f"{state} * group({query})" for state, query in _node_states().items()])
    return Panel(
        "Health",
        dashboard,
        "stat",
        "none",
        {"": substitute(template, out=_OUT, nodes=_NODES, worst=worst, measured=MEASURED)},
        shows=f"The worst signal of {subject}. Critical: a critical alert about the platform fires. Degraded: a "
        "warning about a node or card fires. Otherwise it names a card that awaits a reset, or whose telemetry is "
        "missing or frozen. The alerts of a node that is out of service are quiet.",
        good="Healthy.",
        when_bad=f"{when_bad} If metrics are missing, the GPUs may be fine: `fleetgen doctor` finds where they stop.",
        states=STATES | {2: ("Telemetry gaps", WARNING), 4: ("Reset needed", WARNING)},
        no_data="GPU metrics are missing. Run fleetgen doctor.",
        width=width,
        height=height,
    )


def alerts_from(dashboard: str, alerts: str, columns: dict[str, str], shows: str, width: int, height: int) -> Panel:
    """A table of alerts, from a query that gives each the level of its severity, or 0 for a quiet fault."""
    return replace(
        alert_table(dashboard, "", columns),
        queries={"Severity": Series(alerts, states={0: ("quiet", INFO)} | SEVERITIES)},
        shows=f"{shows} The most severe come first.",
        width=width,
        height=height,
    )


def with_quiet_faults(matchers: str, faults: str) -> str:
    """The alerts that match, and those of these faults whose node is out of service, as alerts of level 0."""
    # This changes no series. It tells the plan's checks that a table may ask for `xid`, though no XID is collected.
    quiet = f'label_replace({faults}, "xid", "", "fault", "") and on ({_NODE}) node:gpu_out_of_service:info'
    return first_of([severity_of(matchers), f'0 * label_replace({quiet}, "alertname", "$1", "fault", "(.+)")'])
