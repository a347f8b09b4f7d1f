"""The dashboards' GPU-hours and coverage on a real Prometheus, across changes, restarts and outages.

Each test writes the ledger's records by hand, and has the server evaluate the emitted rollups and panels over them.
"""

import re
import time
from dataclasses import dataclass
from functools import cache

import pytest

from fleetgen.commands.simulate import backfill
from fleetgen.durations import DAY, HOUR, MINUTE
from fleetgen.process import servers
from fleetgen.promapi import remote_write
from fleetgen.promapi.client import Client
from tests.support import POOL, compiled, exports, spec
from tests.support.backends import BACKENDS, HUB, two_clusters
from tests.support.dashboards import dashboards, interpolated, panel

START = int(time.time()) // DAY * DAY - 4 * DAY
SLOT = 5 * MINUTE
PHASE = 77  # a rule group runs at a moment of its interval that follows from its name
TEAMS = {"vision": {"namespaces": "vision"}}
REPLICATED = {"stack": {"values": {"prometheus": {"prometheusSpec": {"replicas": 2}}}}}
PRICED = {"train": POOL | {"cost_per_gpu_hour": 2}}
SPECS = {
    "plain": spec(teams=TEAMS, collection={"interval": "15s"}),
    "tiers": spec(teams=TEAMS, collection={"interval": "15s"}, retention={}),
    "hub": two_clusters(teams=TEAMS, hub=HUB, retention={}),
    "priced": spec(PRICED, teams=TEAMS),
    "priced tiers": spec(PRICED, teams=TEAMS, retention={}),
    "thanos": two_clusters(teams=TEAMS, hub=HUB, retention=BACKENDS["thanos"]),
    "replicas": spec({"train": POOL}, REPLICATED, teams=TEAMS, retention=BACKENDS["thanos"]),
}


@pytest.fixture(scope="module")
def fleets(tmp_path_factory):
    return cache(lambda name: compiled(tmp_path_factory.mktemp(name), SPECS[name]))


@dataclass
class Store:
    """A Prometheus, whose times are given in seconds after START."""

    client: Client

    def write(self, name, value, seconds, **labels):
        points = [(START + second, value) for second in seconds]
        remote_write.write(self.client, [({"__name__": name, "cluster": "east", **labels}, points)])

    def hold(self, gpus, seconds, suffix="sum", coverage=1, **labels):
        """Writes the records, or with another suffix the rollups, of a cluster whose GPUs one team holds."""
        self.write(f"team:gpus_allocated:{suffix}", gpus, seconds, team="vision", pool="train", **labels)
        self.write(f"cluster:gpus_installed:{suffix}", gpus, seconds, **labels)
        if coverage:
            self.write(f"cluster:gpu_coverage:{suffix}", coverage, seconds, **labels)
            self.write(f"team:gpu_coverage:{suffix}", coverage, seconds, team="vision", **labels)

    def roll_up(self, result, seconds):
        """Evaluates the five-minute rollups of the stored records at these times, as the rule group would."""
        stored = set(self.client.api("label/__name__/values"))
        (group,) = (group for group in result.plan.clusters[0].groups if group.name.endswith("rollups-5m"))
        rules = [rule for rule in group.rules if stored.intersection(rule.query.metrics)]
        for second in seconds:
            for rule in rules:
                for labels, value in self.client.query(rule.expr, START + second):
                    self.write(rule.name, value, [second], **labels)

    def figures(self, dashboard, title, start, end, adapt=str, **chosen):
        """A panel's values over a time range, by their legends, or by cluster where the legend is that label."""
        found = {}
        for target in panel(dashboard, title)["targets"]:
            expr = adapt(interpolated(dashboard, target["expr"], time_range=end - start, **chosen))
            for labels, value in self.client.query(expr, START + end):
                found[target["legendFormat"].replace("{{cluster}}", labels.get("cluster", ""))] = value
        return found


@pytest.fixture
def store(program):
    program("prometheus")
    with servers.prometheus({}, *backfill.FLAGS, "--web.enable-remote-write-receiver") as server:
        yield Store(server.client)


def slots(start, end):
    """The times of the rollups between two times."""
    return range(start + PHASE, end, SLOT)


@pytest.mark.parametrize("changed_at", [12 * HOUR, DAY])
def test_a_changed_interval_rescales_no_hours(fleets, store, changed_at):
    """The spec now says 15s, and the samples until the change are 30 s apart."""
    store.hold(8, [*range(-23, changed_at, 30), *range(changed_at + 7, DAY, 15)])
    finance = dashboards(fleets("plain"))["finance"]
    assert store.figures(finance, "GPU-hours", 0, DAY) == pytest.approx({"Held": 8 * 24})
    assert store.figures(finance, "Coverage", 0, DAY) == {"east": 1}


def test_a_changed_interval_rescales_neither_a_cards_time_in_a_slot_nor_its_faults(fleets, store):
    result, card = fleets("tiers"), {"node": "a", "gpu": "0", "UUID": "GPU-1"}
    seconds = [*range(-23, 15 * MINUTE, 30), *range(15 * MINUTE + 7, 30 * MINUTE, 15)]
    store.write("gpu:reporting:info", 1, seconds, **card)
    for interval, first, fault in ((30, 0, 7 * MINUTE), (15, 15 * MINUTE, 22 * MINUTE)):
        store.write("cluster:rule_interval_seconds:max_avg5m", interval, slots(first, first + 15 * MINUTE))
        # One fault is a 1 for one interval of the five minutes.
        store.write("gpu:hardware_faults:avg5m", interval / SLOT, slots(fault, fault + SLOT), fault="xid", **card)
    found = dashboards(result)
    (slot,) = (p["title"] for p in found["gpu"]["panels"] if "Reported for" in str(p.get("targets")))
    assert store.figures(found["gpu"], slot, 0, 30 * MINUTE, uuid="GPU-1") == {"Reported for": 30 * MINUTE}
    assert store.figures(found["history"], "Cards with the most faults", 0, HOUR)["Faults"] == 2


@pytest.mark.parametrize("skipped", [None, 2], ids=["no restart", "restart"])
def test_a_restart_across_a_rollup_costs_no_hours(fleets, store, skipped):
    """12 GPUs are held for 20 minutes, and Prometheus is away for the 20 s around one evaluation of the rollups."""
    result, due = fleets("tiers"), list(slots(0, 35 * MINUTE))
    away = range(due[skipped] - 10, due.pop(skipped) + 10) if skipped else ()
    store.hold(12, [second for second in range(7, 20 * MINUTE, 15) if second not in away])
    store.hold(None, [20 * MINUTE + 7], coverage=0)
    store.write("cluster:gpu_coverage:sum", 1, range(20 * MINUTE + 7, 35 * MINUTE, 15))
    store.roll_up(result, due)
    finance = dashboards(result)["finance"]
    assert store.figures(finance, "GPU-hours", 0, 35 * MINUTE) == pytest.approx({"Held": 4})
    assert store.figures(finance, "Coverage", SLOT, 35 * MINUTE) == pytest.approx({"east": 1})


def test_export_reads_the_mean_that_a_restart_skipped(store, tmp_path):
    first = exports.START - START
    due = list(slots(first - SLOT, first + HOUR + 3 * SLOT))
    late = due.pop(6) + SLOT
    for suffix, seconds in (("avg5m", due), ("missed5m", [late])):
        store.hold(12, seconds, suffix)
        store.write(f"team:gpus_busy:{suffix}", 12, seconds, team="vision", pool="train")
    exports.exported(tmp_path / "accounts", SPECS["tiers"], store.client.url, hours=1)
    assert exports.rows(tmp_path / "accounts", "SELECT sum(gpu_seconds) FROM gpu_seconds") == [(12 * HOUR,)]


def test_an_outage_of_the_sending_replica_shows_beside_every_total(fleets, store):
    """Of east's day, the tiers lack six hours. Nothing of west has arrived."""
    store.hold(8, [*slots(0, 10 * HOUR), *slots(16 * HOUR, DAY)], "avg5m")
    found = dashboards(fleets("hub"))
    assert store.figures(found["finance"], "GPU-hours", 0, DAY) == {"Held": 8 * 18}
    for name in ("finance", "history", "teams/vision"):
        assert store.figures(found[name], "Coverage", 0, DAY) == {"east": 0.75, "west": 0}, name
        assert store.figures(found[name], "Coverage", 0, DAY, cluster="east") == {"east": 0.75}, name
    for name in ("finance", "teams/vision"):
        assert store.figures(found[name], "By pool", 0, DAY) == {"GPU-hours": 8 * 18, "Coverage": 0.75}, name
    assert store.figures(found["finance"], "By team", 0, DAY)["Coverage"] == 0  # the team may have held GPUs in west


@pytest.mark.parametrize(
    ("fleet", "suffix", "step", "first"), [("plain", "sum", 30, 0), ("tiers", "avg5m", SLOT, PHASE)]
)
def test_the_time_before_coverage_was_a_record_counts_where_it_has_figures(fleets, store, fleet, suffix, step, first):
    """The first two of eight hours have nothing, the next three have the older rules' figures, and the rest all."""
    store.hold(8, range(2 * HOUR + first, 5 * HOUR, step), suffix, coverage=0)
    store.hold(8, range(5 * HOUR + first, 8 * HOUR, step), suffix)
    for name in ("finance", "teams/vision"):
        assert store.figures(dashboards(fleets(fleet))[name], "Coverage", 0, 8 * HOUR) == {"east": 0.75}, name


@pytest.mark.parametrize(
    ("fleet", "suffix", "step", "first"), [("priced", "sum", 30, 0), ("priced tiers", "avg5m", SLOT, PHASE)]
)
def test_the_period_before_is_shown_and_compared_only_if_it_was_recorded(fleets, store, fleet, suffix, step, first):
    """Recording begins at hour 1. The team pays 10 an hour until hour 21 and then 15, and free GPUs cost 5."""
    seconds = range(HOUR + first, 41 * HOUR, step)
    store.hold(8, seconds, suffix)
    store.write(f"pool:gpu_free_cost_per_hour:{suffix}", 5, seconds, pool="train")
    for cost, during in ((10, seconds[: len(seconds) // 2]), (15, seconds[len(seconds) // 2 :])):
        store.write(f"pool:gpu_cost_per_hour:{suffix}", cost, during, pool="train")
        store.write(f"team:gpu_cost_per_hour:{suffix}", cost, during, pool="train", team="vision")
    found = dashboards(fleets(fleet))

    def bill(start, end):
        return store.figures(found["finance"], "The whole bill", start * HOUR, end * HOUR)

    assert bill(21, 41) == pytest.approx(
        {"This period": 400, "Period before": 300, "Change": 1 / 3, "Coverage before": 1}
    )
    assert bill(20, 40) == pytest.approx({"This period": 395, "Period before": 285, "Coverage before": 0.95})
    assert bill(11, 31) == pytest.approx({"This period": 350, "Coverage before": 0.5})
    own = store.figures(found["teams/vision"], "Cost", 21 * HOUR, 41 * HOUR)
    assert own == pytest.approx({"This period": 300, "Period before": 200, "Change": 0.5, "Coverage before": 1})
    teams = store.figures(found["finance"], "Teams, against the period before", 21 * HOUR, 41 * HOUR)
    assert teams == pytest.approx({"Cost": 300, "Period before": 200, "GPU-hours": 160})


def test_on_thanos_a_cluster_whose_rollups_are_late_counts_and_is_marked(fleets, store):
    for cluster, unpriced, until in (("east", 4, DAY), ("west", 11, DAY - 3 * HOUR)):
        store.hold(16, slots(0, until), "avg5m", cluster=cluster)
        store.write("pool:gpus_unpriced:avg5m", unpriced, slots(0, until), cluster=cluster, pool="train")
    store.write("pool:gpus_unpriced:avg5m", 100, slots(0, DAY - HOUR), pool="removed")
    finance = dashboards(fleets("thanos"))["finance"]
    assert store.figures(finance, "GPUs without a price", 0, DAY) == {"": 15}
    assert store.figures(finance, "Coverage", 0, DAY) == {"east": 1, "west": 21 / 24}


def test_on_thanos_each_replica_fills_the_others_outage(fleets, store):
    """Prometheus stands in for Thanos here, so the test itself removes the replica's label from what a query reads."""

    def without_replica(expr):
        read = r"(sum|avg|last)_over_time\([\w:]+\{[^}]*\}\[\w+\]\)"
        return re.sub(read, r"max without (prometheus_replica) (\g<0>)", expr)

    for number, out in enumerate((10 * HOUR, 30 * HOUR)):
        seconds = [second + 90 * number for second in (*slots(0, out), *slots(out + 6 * HOUR, 56 * HOUR))]
        store.hold(16, seconds, "avg5m", prometheus_replica=f"prometheus-stack-{number}")
    finance = dashboards(fleets("replicas"))["finance"]
    assert store.figures(finance, "GPU-hours", 0, 56 * HOUR, without_replica) == {"Held": 16 * 56}
    assert store.figures(finance, "Coverage", 0, 56 * HOUR, without_replica) == {"east": 1}
