"""The dashboards' queries on a real Prometheus that holds one simulated day, and through the real prom-label-proxy.

Each right figure is worked out here from the day's placements.
"""

import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from fleetgen import names
from fleetgen.commands.simulate import backfill, harness
from fleetgen.durations import DAY, HOUR, MINUTE
from fleetgen.model import Fault, SimCluster, SimPod
from fleetgen.model.doctor import PrometheusApiError
from fleetgen.process import servers
from fleetgen.promapi import remote_write
from fleetgen.promapi.client import Client
from fleetgen.sim import history
from fleetgen.sim.build import add_node, free_units, remove_pod, start_pod
from tests.support import compiled, manifests, spec
from tests.support.dashboards import (
    ODD_TEAM,
    column_titles,
    dashboards,
    interpolated,
    panel,
    panels,
    query_variables,
    targets,
)
from tests.support.outputs import under_key

pytestmark = pytest.mark.long(seconds=20)

POOLS = {
    "train": {"model": "h100", "nodes": 2, "gpus_per_node": 2, "cost_per_gpu_hour": 2},
    "sliced": {
        "model": "a100-80gb",
        "nodes": 1,
        "gpus_per_node": 1,
        "mig": {"strategy": "mixed", "profiles": {"3g.40gb": 1, "1g.10gb": 4}},
        "cost_per_gpu_hour": 1.4,
    },
    "shared": {"model": "l4", "nodes": 1, "gpus_per_node": 1, "sharing": {"replicas": 4}, "cost_per_gpu_hour": 0.8},
    "gaming": {"model": "rtx-4090", "nodes": 2, "gpus_per_node": 1},
}
FAN = {
    "queries": {"{{node}}": "max by (node) (DCGM_FI_DEV_FAN_SPEED{$node})"},
    "shows": "a",
    "good": "b",
    "when_bad": "c",
}
SPEC = spec(
    POOLS,
    # Unescaped, the odd team's name would be a pattern that also matches the second.
    teams={ODD_TEAM: {"namespaces": ["vision"], "quota_gpus": 3}, "b \\": {"namespaces": ["speech"]}},
    collection={"interval": "1m"},
    budgets={"series": "1M"},
    custom={"panels": {"Fans": FAN}},
    maintenance=[{"nodes": ["train-1"], "from": "2020-01-01", "until": "2099-01-01", "reason": "a new riser"}],
)
OTHER_TEAM, ODD_DASHBOARD = "b \\", f"teams/{names.slug(ODD_TEAM)}"
FAULTY = "GPU-train-0-0"
LEAD = 10 * MINUTE


def schedule(cluster):
    """Returns the simulated cluster, and what happens to it at each minute of the day."""
    pools, faults = {p.name: p for p in cluster.context.pools}, {f.name: f for f in cluster.declared(Fault)}
    sim, events = SimCluster(), {}
    nodes = {f"{n}-{i}": add_node(sim, f"{n}-{i}", p) for n, p in pools.items() for i in range(p.nodes.max)}

    def run(node, name, count, activity, resource=None):
        return start_pod(sim, *name.split("/"), nodes[node], free_units(nodes[node], resource)[:count], activity)

    def during(first, last, start):
        ends = []
        events.setdefault(first, []).append(lambda: ends.append(start()))
        events.setdefault(last, []).append(lambda: ends.pop()())

    def short_job():
        pod = run("train-1", "speech/short", 2, 0.5)
        return lambda: remove_pod(sim, pod)

    run("train-0", "vision/long", 2, 0.75)
    run("shared-0", "vision/notebook", 1, 0.2)
    run("sliced-0", "speech/slice", 1, 0.7, "nvidia.com/mig-3g.40gb")
    run("gaming-0", "speech/game", 1, 0.5).state["utilization"] = 0.5
    sim.pods += [SimPod(namespace, "big", requests={"nvidia.com/gpu": 8}) for namespace in ("vision", "speech")]
    for checked in ("train-0", "train-1"):
        nodes[checked].labels |= {"fleetgen/diag-verdict": "passed", "fleetgen/diag-time": "1700000000"}
    history.start_fault(nodes["gaming-1"], faults["exporter-down"])
    history.start_fault(nodes["train-1"], faults["driver-outdated"])
    history.start_fault(nodes["train-1"].cards[1], faults["pcie-replays"])  # in a maintenance window
    during(303, 309, short_job)
    during(600, 720, lambda: history.start_fault(nodes["train-0"], faults["exporter-down"]))
    card = nodes["train-0"].cards[0]
    during(1425, 1430, lambda: history.start_fault(card, faults["xid-hardware"]))
    during(1425, 1426, lambda: history.start_fault(card, faults["double-bit-error"]))
    return sim, events


def of_prometheus_itself(end):
    """Yields the last hour of Prometheus' own metrics, which the simulator leaves to a running server."""
    group, seconds = {"rule_group": "rules.yaml;fleetgen.ledger"}, range(end - HOUR, end + 1, MINUTE)
    for name, labels, value in (
        ("prometheus_rule_group_last_duration_seconds", group, 3),
        ("prometheus_rule_group_interval_seconds", group, 60),
        ("prometheus_rule_evaluation_failures_total", group, 0),
        ("prometheus_tsdb_head_series", {}, 50_000),
        ("up", {"job": "fleetgen-store", "instance": "fleetgen-1h"}, 1),
    ):
        yield {"__name__": name, **labels}, [(second, value) for second in seconds]
    sent = {"__name__": "prometheus_remote_storage_queue_highest_sent_timestamp_seconds", "remote_name": "fleetgen-1h"}
    yield sent, [(second, second - 20) for second in seconds]


@dataclass
class Day:
    result: object
    dashboards: dict
    client: Client
    end: int

    def rows(self, dashboard, target, client=None, time_range=DAY, **chosen):
        """Runs a panel's query, and returns the labels of each series with its last value."""
        client, step = client or self.client, HOUR if target.get("interval") == "1h" else 5 * MINUTE
        expr = interpolated(dashboard, target["expr"], time_range=time_range, step=step, **chosen)
        if target.get("instant"):
            return [(row.labels, row.value) for row in client.query(expr, self.end)]
        return [
            (s["metric"], float(s["values"][-1][1]))
            for s in client.query_range(expr, self.end - time_range, self.end, step)
        ]

    def figures(self, dashboard, title, *key, **chosen):
        """Returns a panel's values by legend or column. With `key`, they are first grouped by those labels."""
        found = {}
        for target in panel(dashboard, title)["targets"]:
            for labels, value in self.rows(dashboard, target, **chosen):
                row = found.setdefault("/".join(labels.get(label, "") for label in key), {})
                assert target["legendFormat"] not in row
                row[target["legendFormat"]] = value
        return found if key else found.get("", {})


@pytest.fixture(scope="module")
def day(tmp_path_factory, program):
    program("prometheus")
    result = compiled(tmp_path_factory.mktemp("day"), SPEC | {"retention": {}, "isolation": True})
    (cluster,) = result.plan.clusters
    sim, events = schedule(cluster)
    end = int(time.time()) // HOUR * HOUR

    def advance(second):
        for event in events.pop((second + DAY) // MINUTE, ()):
            event()

    injector = SimpleNamespace(advance=advance, edges=[MINUTE * minute - DAY for minute in events])
    flags = (*backfill.FLAGS, "--web.enable-remote-write-receiver")
    with harness.targets(result, cluster, sim) as simulated, servers.prometheus({}, *flags) as server:
        remote_write.write(server.client, of_prometheus_itself(end))
        backfill.backfill(server.client, simulated, injector, backfill.Extent(DAY + LEAD, MINUTE, DAY), end)
        yield Day(result, dashboards(result), server.client, end)


@pytest.fixture(scope="module", params=["from the tier", "without tiers"])
def accounts(request, day, tmp_path_factory):
    return (
        day.dashboards
        if request.param == "from the tier"
        else dashboards(compiled(tmp_path_factory.mktemp("plain"), SPEC))
    )


def subject(dashboard):
    """Returns the faulty card or its node, for a dashboard that shows only one."""
    single = {v["name"] for v in dashboard["templating"]["list"] if v["type"] == "query" and not v["multi"]}
    return {name: value for name, value in (("uuid", FAULTY), ("node", "train-0")) if name in single}


# At its end no GPU is idle, unmeasured or unavailable. tests/rules/test_first_screens.py has such GPUs.
NEVER_ON_THIS_DAY = {
    ("platform", "What can be reclaimed now"),
    ("platform", "Nodes with idle, unmeasured or unavailable GPUs, now"),
}


def test_every_query_returns_data(day):
    assert {"overview", "gpu", "researcher", "platform", "finance", "pipeline", "history", "custom"} < set(
        day.dashboards
    )
    empty = []
    for name, dashboard in day.dashboards.items():
        if name.startswith("teams/") and name != ODD_DASHBOARD:
            continue
        chosen = subject(dashboard)
        annotations = [({"title": "annotations"}, annotation) for annotation in dashboard["annotations"]["list"]]
        for shown, target in [*targets(dashboard), *annotations]:
            of_period_before = "offset $__range" in target["expr"]  # the history has one day
            rows = day.rows(dashboard, target, time_range=DAY // 2 if of_period_before else DAY, **chosen)
            if not rows and (name, shown["title"]) not in NEVER_ON_THIS_DAY:
                empty.append((name, shown["title"], target.get("legendFormat")))
        for variable, selector, label in query_variables(dashboard):
            if not day.client.api(f"label/{label}/values", **{"match[]": interpolated(dashboard, selector)}):
                empty.append((name, variable))
    assert empty == []


def test_the_columns_of_each_table_have_one_value_for_a_row(day):
    """Grafana merges the columns by the labels that they share."""
    for dashboard in day.dashboards.values():
        for table in (p for p in panels(dashboard) if p["type"] == "table"):
            first, *others = (day.rows(dashboard, target, **subject(dashboard)) for target in table["targets"])
            titled = column_titles(table)
            across = set(under_key(table["transformations"], "valueLabel"))  # its values are columns
            assert all(row[label] in titled for column in others for row, _ in column for label in across)
            others = [[({k: row[k] for k in row.keys() - across}, v) for row, v in column] for column in others]
            for labels, _ in (row for column in (first, *others) for row in column):
                assert set(labels) <= set(titled), table["title"]
            for labels, _ in (row for column in others for row in column):
                assert sum(labels.items() <= row.items() for row, _ in first) == 1, (table["title"], labels)


# GPU-hours: held, busy, unmeasured. The long job's two cards have no telemetry for two hours.
LONG, NOTEBOOK = (2 * 24, 2 * 22 * 0.75, 2 * 2), (24 / 4, 24 / 4 * 0.2, 0)
SHORT, SLICE, GAME = (2 * 6 / 60, 2 * 6 / 60 * 0.5, 0), (24 * 3 / 7, 24 * 3 / 7 * 0.7, 0), (24, 24 * 0.5, 0)


def watts(limit, load):
    """The power that a simulated card draws."""
    return limit * (0.12 + 0.85 * load)


def accounts_of(*jobs):
    """Returns the finance table's columns for these jobs, each given with its price."""
    held, busy, unmeasured = (sum(job[index] for job, _ in jobs) for index in range(3))
    return {
        "GPU-hours": held,
        "Coverage": 1,
        "Busy": busy,
        "Stranded": held - busy - unmeasured,
        "Idle": 0,
        "Unmeasured": unmeasured,
        "Without a price": sum(job[0] for job, price in jobs if not price),
        "Cost": sum(job[0] * price for job, price in jobs),
        "Cost, stranded": sum((job[0] - job[1] - job[2]) * price for job, price in jobs),
        "Cost, idle": 0,
        "Cost, unmeasured": sum(job[2] * price for job, price in jobs),
    }


VISION, SPEECH = ((LONG, 2), (NOTEBOOK, 0.8)), ((SHORT, 2), (SLICE, 1.4), (GAME, 0))
KWH = {
    "long": 2 * 22 * watts(700, 0.75) / 1000,
    "notebook": 24 * watts(72, 0.2) / 1000,
    "short": 2 * 0.1 * watts(700, 0.5) / 1000,
    "slice": 24 * watts(400, 0.7 * 3 / 7) / 1000,
    "game": 24 * watts(450, 0.5) / 1000,
}


def test_the_day_by_team(day, accounts):
    table = day.figures(accounts["finance"], "By team", "team")
    for team, costs in day.figures(accounts["finance"], "Cost by team and use", "team").items():
        assert costs.pop("Held") == pytest.approx(table[team]["Cost"])
        table[team] |= {f"Cost, {use.lower()}": cost for use, cost in costs.items()}
    assert table.keys() == {ODD_TEAM, OTHER_TEAM}
    vision = {"Energy": KWH["long"] + KWH["notebook"] / 4}
    assert day.figures(accounts["finance"], "Quotas", "team") == {ODD_TEAM: pytest.approx({"Quota used": 2.25 / 3})}
    assert table[ODD_TEAM] == pytest.approx(accounts_of(*VISION) | vision, rel=1e-5)
    speech = {"Energy": KWH["short"] + KWH["slice"] * 3 / 7 + KWH["game"]}
    assert table[OTHER_TEAM] == pytest.approx(accounts_of(*SPEECH) | speech, rel=1e-5)


def test_the_day_in_all(day, accounts):
    finance, whole = accounts["finance"], accounts_of(*VISION, *SPEECH)
    assert whole["Cost"] == pytest.approx(96 + 4.8 + 0.4 + 14.4)
    cost = {"Held": whole["Cost"], "Stranded": whole["Cost, stranded"], "Idle": 0, "Unmeasured": 8}
    assert day.figures(finance, "Cost of what was held") == pytest.approx(cost)
    hours = {name: whole[name] for name in ("Busy", "Stranded", "Idle", "Unmeasured", "Without a price")}
    assert day.figures(finance, "GPU-hours") == pytest.approx(hours | {"Held": whole["GPU-hours"]})
    free = {"train": 48 - 0.2, "sliced": 24 * 4 / 7, "shared": 18, "gaming": 24}
    free_cost = 2 * free["train"] + 1.4 * free["sliced"] + 0.8 * free["shared"]
    parts = {"Held by teams": whole["Cost"], "Free": free_cost, "Unavailable": 0}
    assert day.figures(finance, "The parts of the bill") == pytest.approx(parts)
    assert day.figures(finance, "The whole bill")["This period"] == pytest.approx(24 * (4 * 2 + 1.4 + 0.8))
    unheld = day.figures(finance, "Held by nobody, by pool", "pool")
    assert {pool: row["Free GPU-hours"] for pool, row in unheld.items()} == pytest.approx(free)
    bars = day.figures(finance, "Cost by team, the top 10", "team")
    assert list(bars) == [ODD_TEAM, OTHER_TEAM]
    assert [bar["{{team}}"] for bar in bars.values()] == pytest.approx([96 + 4.8, 0.4 + 14.4])
    idle = free["train"] * watts(700, 0) / 1000
    assert day.figures(finance, "Energy, held or not") == pytest.approx({"": sum(KWH.values()) + idle}, rel=1e-5)
    assert day.figures(finance, "GPUs without a price") == {"": 2}


def test_a_short_job_counts_for_its_minutes_and_an_unpriced_pool_has_no_cost(day, accounts):
    pools = day.figures(accounts["finance"], "By pool", "pool", team=OTHER_TEAM)
    assert pools.keys() == {"train", "sliced", "gaming"}
    assert (pools["train"]["GPU-hours"], pools["train"]["Cost"]) == pytest.approx((0.2, 0.4))
    assert "Cost" not in pools["gaming"]


def test_a_team_sees_the_same_figures_on_its_own_dashboard_and_by_the_filter(day, accounts):
    expected = {"Held": 96 + 4.8, "Stranded": 22 + 3.84, "Idle": 0, "Unmeasured": 8}
    assert day.figures(accounts[ODD_DASHBOARD], "Cost of what was held") == pytest.approx(expected)
    assert day.figures(accounts["finance"], "Cost of what was held", team=ODD_TEAM) == pytest.approx(expected)
    assert day.figures(accounts[ODD_DASHBOARD], "Cost")["This period"] == pytest.approx(96 + 4.8)
    energy = KWH["long"] + KWH["notebook"] / 4
    assert day.figures(accounts["finance"], "Energy", team=ODD_TEAM) == pytest.approx({"": energy}, rel=1e-5)


def test_the_trend_is_a_mean_over_each_step(day, accounts):
    last_hour = {"Busy": 1.5 + 0.05 + 0.3 + 0.5, "Stranded": 0.5 + 0.2 + 0.9 / 7 + 0.5, "Unmeasured": 0}
    last_hour |= {"Free": 2 + 4 / 7 + 0.75 + 1, "Unavailable": 0}
    assert day.figures(accounts["finance"], "GPUs over time") == pytest.approx(last_hour)


def test_a_pod_gets_the_figures_of_its_own_slice_and_none_that_its_card_lacks(day):
    pods = day.figures(day.dashboards["researcher"], "Pods", "pod")
    assert pods.keys() == {"long", "notebook", "slice", "game"}
    assert (pods["slice"]["GPUs held"], pods["slice"]["SM activity"]) == pytest.approx((3 / 7, 0.7))
    assert pods["long"]["PCIe"] == pytest.approx(2 * 0.75 * 5e9)  # a rate already
    assert pods["game"].keys() == {"GPUs held", "Stranded", "Any kernel running", "Power, of its limit", "Memory"}


def test_a_fault_shows_on_the_card_and_in_its_history(day):
    counts = {"Hardware XIDs": 1, "Uncorrectable errors": 1}
    clean = dict.fromkeys(["Other XIDs", "Corrected errors", "Remap pending", "Remap failed"], 0)
    assert day.figures(day.dashboards["gpu"], "Reliability", uuid=FAULTY) == counts | clean
    assert day.figures(day.dashboards["gpu"], "Reliability", uuid="GPU-unknown") == {}
    assert day.figures(day.dashboards["history"], "Cards with the most faults", "UUID") == {
        FAULTY: counts | {"Faults": 2}
    }
    to_service = day.figures(day.dashboards["platform"], "Hardware to replace or service", "UUID")
    assert list(to_service) == [FAULTY, "GPU-train-1-1"]  # the second is on the node in maintenance


def test_free_cards_on_partly_used_nodes_are_scattered(day):
    figures = day.figures(day.dashboards["platform"], "Free GPUs, and how scattered they are")
    assert figures == pytest.approx({"On wholly free nodes": 2 + 1, "Scattered": 4 / 7 + 3 / 4})


@contextmanager
def proxy(day, team):
    """Runs prom-label-proxy with the arguments of the team's Deployment, but for its two addresses."""
    name = names.object_name("proxy", names.slug(team))
    (deployment,) = (o for o in manifests(day.result) if (o["kind"], o["metadata"]["name"]) == ("Deployment", name))
    address = f"{servers.HOST}:{servers.free_port()}"
    here = {"--insecure-listen-address": address, "--upstream": day.client.url}
    given = [arg.replace("$$", "$") for arg in deployment["spec"]["template"]["spec"]["containers"][0]["args"]]
    args = [f"{flag}={here[flag]}" if (flag := arg.partition("=")[0]) in here else arg for arg in given]
    with ExitStack() as stack:
        folder, client = stack.enter_context(servers.scratch()), Client(f"http://{address}")
        stack.enter_context(servers.running("prom-label-proxy", *args, folder=folder, client=client, ready="healthz"))
        yield client


@pytest.fixture(scope="module")
def proxies(day, program):
    program("prom-label-proxy")
    with proxy(day, ODD_TEAM) as odd, proxy(day, OTHER_TEAM) as other:
        yield {ODD_TEAM: odd, OTHER_TEAM: other}


@pytest.mark.parametrize(("team", "namespace"), [(ODD_TEAM, "vision"), (OTHER_TEAM, "speech")], ids=["odd", "other"])
def test_a_team_dashboard_is_the_same_behind_its_proxy(day, proxies, team, namespace):
    """The dashboard needs no series that the proxy hides, and without the proxy it reads none of another team."""
    dashboard = day.dashboards[f"teams/{names.slug(team)}"]
    for target in [*(target for _, target in targets(dashboard)), *dashboard["annotations"]["list"]]:
        direct = day.rows(dashboard, target)
        assert sorted(map(str, day.rows(dashboard, target, proxies[team]))) == sorted(map(str, direct)), target["expr"]
        assert {labels.get("namespace", namespace) for labels, _ in direct} <= {namespace}
    offered = {
        variable: proxies[team].api(f"label/{label}/values", **{"match[]": interpolated(dashboard, selector)})
        for variable, selector, label in query_variables(dashboard)
    }
    pods = ["big", "long", "notebook"] if team == ODD_TEAM else ["big", "game", "short", "slice"]
    assert offered == {"cluster": ["east"], "namespace": [namespace], "pod": pods}


def test_the_proxy_shows_a_team_only_its_own_whatever_it_asks(day, proxies):
    everything = 'count by (team) ({__name__=~".+"})'
    assert {row.labels.get("team") for row in day.client.query(everything, day.end)} == {None, ODD_TEAM, OTHER_TEAM}
    assert [row.labels for row in proxies[OTHER_TEAM].query(everything, day.end)] == [{"team": OTHER_TEAM}]
    chosen = proxies[OTHER_TEAM].api("query", query=everything, time=day.end, team=ODD_TEAM)
    assert [series["metric"] for series in chosen["result"]] == [{"team": OTHER_TEAM}]
    assert proxies[OTHER_TEAM].api("label/team/values") == [OTHER_TEAM]
    finance = day.dashboards["finance"]
    assert day.rows(finance, panel(finance, "Cost of what was held")["targets"][0], proxies[OTHER_TEAM]) == [
        ({}, pytest.approx(14.8))
    ]
    dashboard = day.dashboards[ODD_DASHBOARD]
    with pytest.raises(PrometheusApiError, match="HTTP 400"):
        day.rows(dashboard, panel(dashboard, "Cost")["targets"][0], proxies[OTHER_TEAM])
