"""One source or remote write that still works does not hide another that has stopped."""

from fleetgen.model import SimCluster
from fleetgen.sim.build import add_node
from tests.support import ask, compiled, simulate, spec


def test_a_silent_cadvisor_is_noticed_and_a_node_without_jobs_is_not_silent(promtool, tmp_path):
    result = compiled(tmp_path, spec(cluster={"sources": {"host": True}}))
    sim, pool = SimCluster(), result.plan.fleet.clusters[0].pools[0]
    add_node(sim, "vacant", pool)
    add_node(sim, "silent", pool).state["cadvisor"] = "down"
    query = (20, 'ALERTS{alertname="GPUHostTelemetryAbsent", alertstate="firing"}')
    firing = ask(promtool, tmp_path, result, simulate(result, sim, minutes=20), [query])[query]
    assert [alert["node"] for alert, _ in firing] == ["silent"]


def test_one_of_the_hubs_two_senders_does_not_hide_the_other(promtool, tmp_path):
    result = compiled(tmp_path, spec(retention={}))
    sent = 'prometheus_remote_storage_queue_highest_sent_timestamp_seconds{{job="{}", remote_name="fleetgen-{}"}}'
    series = {sent.format(job, tier): "0+60x40" for job in ("prometheus", "fleetgen-store") for tier in ("5m", "1h")}
    series[sent.format("fleetgen-store", "1h")] = "60x40"
    queries = [
        (40, 'ALERTS{alertname="GPURemoteWriteBehind", alertstate="firing"}'),
        (40, "cluster:remote_write_lag_seconds:max"),
    ]
    firing, lags = ask(promtool, tmp_path, result, series, queries).values()
    assert [alert["remote_name"] for alert, _ in firing] == ["fleetgen-1h"]
    assert {labels["remote_name"]: lag for labels, lag in lags} == {"fleetgen-5m": 0, "fleetgen-1h": 39 * 60}
