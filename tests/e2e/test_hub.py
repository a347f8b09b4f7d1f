"""Two simulated clusters, one with two replicas, write to the hub's receivers: six real servers on loopback.

Rules are evaluated every two seconds, so a rollup's window is still filling. `benchmarks.accounts` runs in real time.
"""

import re

import pytest

from benchmarks._hub import running_fleet, start_job, two_clusters
from fleetgen.sim import build
from tests.support import compiled

pytestmark = pytest.mark.long(seconds=25)

EVERY = 2
HELD = {("east", "vision"): 8, ("east", "speech"): 3, ("west", "vision"): 2}


@pytest.fixture(scope="module")
def stores(tmp_path_factory, program):
    """A client for each tier's server and for each cluster's Prometheus, once all the series have arrived."""
    program("prometheus")
    result = compiled(tmp_path_factory.mktemp("hub"), two_clusters(collection={"interval": f"{EVERY}s"}))
    sims = {cluster.name: build.empty_cluster(cluster.context) for cluster in result.plan.clusters}
    for (cluster, team), gpus in HELD.items():
        start_job(sims[cluster], int(team == "speech"), team, gpus)
    with running_fleet(result, sims, {"east": 2}, EVERY) as running:
        live = running.receivers["fleetgen-live"]
        live.until(lambda: live.client.value("fleet:gpus_busy:sum") == 6.5, "the fleet's ledger")
        for harness in running.harnesses.values():
            harness.wait_for_rules(1)
        longest = running.receivers["fleetgen-1h"]
        longest.until(lambda: longest.client.value("fleet:gpus_busy:max1h") == 6.5, "the fleet's rollups")
        clients = {name.removeprefix("fleetgen-"): server.client for name, server in running.receivers.items()}
        yield clients | {name: harness.prometheus.client for name, harness in running.harnesses.items()}


def test_the_hub_counts_each_cluster_once(stores):
    live = stores["live"]
    totals = {
        name: live.value(f"fleet:{name}:sum") for name in ("gpus_installed", "gpus_allocated", "gpu_cost_per_hour")
    }
    assert totals == {"gpus_installed": 24, "gpus_allocated": 13, "gpu_cost_per_hour": 26}
    assert {(r.labels["cluster"], r.labels["team"]): r.value for r in live.query("team:gpus_allocated:sum")} == HELD
    assert live.query('ALERTS{alertname="GPUClusterSilent"}') == []


def test_no_other_clusters_records_and_no_fleet_rules_reach_a_clusters_own_prometheus(stores):
    assert stores["east"].api("label/cluster/values") == ["east"]
    assert stores["east"].query("fleet:gpus_installed:sum") == []


@pytest.mark.parametrize(
    ("tier", "kept"),
    [("5m", r"\w+:\w+:\w*(avg|max)5m"), ("1h", r"(team|pool|cluster|fleet):\w+:\w*(avg5m|avg1h|max1h)")],
)
def test_a_long_tier_holds_only_rollups(stores, tier, kept):
    names = stores[tier].api("label/__name__/values")
    assert "team:gpus_allocated:avg5m" in names
    assert [name for name in names if not re.fullmatch(kept, name)] == []
    assert not {"pod", "prometheus", "prometheus_replica"} & set(stores[tier].api("labels"))


@pytest.mark.parametrize("tier", ["5m", "1h"])
def test_a_long_tier_gives_each_teams_gpu_hours(stores, tier):
    """A team that has held its GPUs since the first evaluation has used them for as long as it was on record."""
    for (cluster, team), gpus in HELD.items():
        of_team = f'{{cluster="{cluster}", team="{team}"}}'
        at = stores[tier].value(f"timestamp(team:gpus_allocated:avg5m{of_team})")
        (hours,) = stores[tier].query(f"sum(team:gpus_allocated:avg5m{of_team}) / 12", at + 0.0005)
        (points,) = stores[cluster].query(
            f"count_over_time(team:gpus_allocated:sum{of_team}[5m:{EVERY}s] offset 1s)", at
        )
        assert hours.value == pytest.approx(gpus * points.value * EVERY / 3600)


def test_nothing_was_refused_and_the_health_alerts_read_metrics_that_exist(stores):
    for cluster in ("east", "west"):
        failed = stores[cluster].query('prometheus_remote_storage_samples_failed_total{remote_name=~"fleetgen-.+"}')
        assert [row.value for row in failed] == [0, 0, 0]
        assert stores[cluster].value("count(prometheus_remote_storage_queue_highest_sent_timestamp_seconds)") == 3
    assert b"\nprometheus_tsdb_size_retentions_total 0" in stores["1h"].request("metrics")
