"""The colours, columns, queries and panels that several dashboards use."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fleetgen.model.dashboards import CRITICAL, GOOD, INFO, SEVERITY_COLOURS, WARNING, AlertLimit, Limit, Panel, Series
from fleetgen.packs.accounting.gpu_hours import Accounts
from fleetgen.promql.text import first_of
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.accounts import ACCOUNTS

HELD = ("busy", "stranded", "unmeasured")
USES = (*HELD, "free", "unavailable")
USE_COLOURS = {"busy": GOOD, "stranded": WARNING, "unmeasured": "purple", "free": INFO, "unavailable": CRITICAL}
IDLE_COLOUR = "dark-red"
COVERED = (Limit(0, CRITICAL), Limit(0.9, WARNING), Limit(0.99, GOOD))
BUSY_MEANS = "Busy is SM activity. On cards without profiling it is GPU utilization, which overstates it."
ANY_IS_BAD = (Limit(0, GOOD), Limit(0.001, WARNING))
ANY_IS_CRITICAL = (Limit(0, GOOD), Limit(0.001, CRITICAL))
OVER_QUOTA = AlertLimit("GPUTeamOverQuota", "of_quota")
SEVERITIES = {level: (name, SEVERITY_COLOURS[name]) for level, name in enumerate(("info", "warning", "critical"), 1)}
XIDS = "gpu:recent_xids:count"  # only a fleet that collects XIDs has this record
CARD_COLUMNS = {"cluster": "Cluster", "node": "Node", "gpu": "GPU", "UUID": "UUID"}
POD_COLUMNS = {"cluster": "Cluster", "namespace": "Namespace", "pod": "Pod"}
POD_FILTERS = "$cluster, $team, $namespace, $pod"
POD_SECTIONS = ("The four meanings of utilization", "Tensor cores, memory and links", "Pods and cards")


def by_use(expr: Callable[[str], str], uses: Iterable[str] = USES) -> dict[str, Series]:
    """A series for each of the ledger's uses of a GPU, such as `busy`, in that use's colour."""
    return {use.capitalize(): Series(expr(use), colour=USE_COLOURS[use]) for use in uses}


def has_prices(fleet: Fleet) -> bool:
    return any(pool.priced for cluster in fleet.clusters for pool in cluster.pools)


def money_note(fleet: Fleet) -> str:
    """A sentence that names the currency, for a fleet that has prices."""
    return f"Money is in {ACCOUNTS.of(fleet).currency}." if has_prices(fleet) else ""


def coverage_stat(accounts: Accounts, dashboard: str, width: int) -> Panel:
    return Panel(
        "Coverage",
        dashboard,
        "stat",
        "percentunit",
        {"{{cluster}}": accounts.coverage(of_team=dashboard == "team")},
        shows="The share of the chosen range that was recorded in each cluster. The GPU-hours and costs on this "
        "dashboard lack the rest: a time that was not recorded is missing, and not a time without use.",
        good="100% in every cluster.",
        when_bad="Read the totals as too low. Choose a range that begins after monitoring did, or ask the platform "
        "team what was down. `fleetgen export` can fill a gap from another replica of Prometheus.",
        limits=COVERED,
        no_data="Not known",
        tier=accounts.tier,
        width=width,
        height=3,
    )


def severity_of(matchers: str) -> str:
    """A query for the alerts that match, each with its severity's level in SEVERITIES as its value."""
    return first_of([f'{level} * ALERTS{{{matchers}, severity="{name}"}}' for level, (name, _) in SEVERITIES.items()])


def alert_table(dashboard: str | tuple[str, ...], matchers: str, columns: dict[str, str], section: str = "") -> Panel:
    return Panel(
        "Firing alerts",
        dashboard,
        "table",
        "none",
        {"Severity": Series(severity_of(matchers), states=SEVERITIES)},
        shows="The alerts that fire at the end of the time range, the most severe first.",
        good="Empty, while the other panels have data.",
        when_bad="Follow the alert's runbook, `runbooks/<Alert>.md` in fleetgen's output. The alert's name opens it if "
        "the spec has `links.runbooks`.",
        columns={"alertname": "Alert", **columns},
        no_data="No alert is known to fire",
        section=section,
        width=24,
        height=6,
    )


def on_chosen_nodes(selector: str) -> str:
    """Narrows a query of the investigate dashboard to the nodes that run the chosen workloads.

    A node that runs none, as after a drain, matches while the namespace and workload filters are at All.
    """
    filters = "{$cluster, $namespace, $workload, $node}"
    busy = f"group by (cluster, node) (pod:gpu_workload:info{filters})"
    return f"{selector} and on (cluster, node) ({busy} or node:gpu_vacant:info{filters})"


def in_chosen_racks(selector: str) -> str:
    """Narrows a query of the facility dashboard about nodes. A node that no label puts in a rack always matches."""
    return (
        f"{selector} unless on (cluster, node) "
        "(node:gpu_rack:info{$cluster, $node} unless node:gpu_rack:info{$cluster, $rack, $node})"
    )


def highest_of_slow(selector: str, during: str = "$__rate_interval") -> str:
    """The highest value of a slow record since a chart's last point. That time may be too short to hold a sample."""
    return f"max_over_time({selector}[{during}]) or {selector}"
