"""One source or sender that still works does not hide another that has stopped."""

from fleetgen.kit import Scene
from fleetgen.sim.build import add_node
from tests.support import ask, compiled, simulate, spec


def test_a_silent_cadvisor_is_noticed_and_a_node_without_jobs_is_not_silent(promtool, tmp_path):
    result = compiled(tmp_path, spec(cluster={"sources": {"host": True}}))
    scene, pool = Scene(), result.plan.fleet.clusters[0].pools[0]
    add_node(scene, "vacant", pool)
    add_node(scene, "silent", pool).state["cadvisor"] = "down"
    query = (20, 'ALERTS{alertname="GPUHostTelemetryAbsent", alertstate="firing"}')
    firing = ask(promtool, tmp_path, result, simulate(result, scene, minutes=20), [query])[query]
    assert [alert["node"] for alert, _ in firing] == ["silent"]
