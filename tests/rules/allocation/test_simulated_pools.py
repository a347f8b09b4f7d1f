"""The simulator, the budget and the emitted tests know each way of handing out GPUs."""

import json

import pytest

from fleetgen.model.simulation import SimSetup
from fleetgen.sim import build, workloads
from tests.support import ask, compiled, simulate, spec
from tests.support.emitted import failures

pytestmark = pytest.mark.long(seconds=15)

MIG = {"strategy": "mixed", "profiles": {"1g.10gb": 4, "3g.40gb": 1}}
KINDS = {
    "claims": {"allocation": "dra"},
    "claimed-instances": {"allocation": "dra", "mig": MIG},
    "split": {"allocation": "hami"},
    "halves": {"allocation": "kai"},
    "vms": {"allocation": "passthrough"},
}
POOLS = {
    name: {"model": "h100", "nodes": 2, "gpus_per_node": 4, "selector": {"pool": name}, **keys}
    for name, keys in KINDS.items()
}
SERIES = 'count by (__name__) ({__name__=~"DCGM_.+|fleetgen_dra_.+|.+:.+"})'


@pytest.mark.parametrize("pools", [["claims", "claimed-instances"], ["split"], ["halves", "vms"]], ids="-".join)
def test_the_budget_counts_the_series_of_a_full_cluster(tmp_path, promtool3, pools):
    result = compiled(tmp_path, spec({name: POOLS[name] for name in pools}))
    (cluster,) = result.plan.clusters
    series = simulate(result, build.full_cluster(cluster.context), minutes=3)
    stored = {labels["__name__"]: n for labels, n in ask(promtool3, tmp_path, result, series, [(3, SERIES)])[3, SERIES]}
    said = json.loads(result.files["budget.json"])["clusters"]["east"]["metrics"]
    exported = [name for name in said if name.startswith(("DCGM_", "fleetgen_dra_"))]
    for names in (exported, [name for name in cluster.records if not name.startswith("namespace:")]):
        real, predicted = sum(stored.get(name, 0) for name in names), sum(said[name] for name in names)
        assert 0.95 * real <= predicted <= 1.1 * real, {
            name: (said[name], stored.get(name)) for name in names if said[name] != stored.get(name, 0)
        }


def test_a_simulated_cluster_is_counted_as_it_was_filled_and_raises_nothing(tmp_path, promtool3):
    result = compiled(tmp_path, spec(POOLS))
    (cluster,) = result.plan.clusters
    sim = build.empty_cluster(cluster.context)
    workloads.populate(sim, cluster.context)
    for setup in cluster.declared(SimSetup):
        setup.apply(cluster.context, sim)
    unit = {"": 1, "1g.10gb": 1 / 7, "3g.40gb": 3 / 7}
    held = dict.fromkeys(POOLS, 0)
    for node in sim.nodes:
        for taken in (each for card in node.cards for each in card.units if each.holder):
            half = node.pool == "halves" and taken.pod.state["workload"] == "notebook"
            held[node.pool] += 0.1 if node.pool == "split" else 0.5 if half else unit[taken.profile]
    queries = [(8, f"pool:gpus_{term}:sum") for term in ("allocated", "installed", "unmeasured")]
    queries.append((8, 'ALERTS{severity!="info"}'))
    *figures, alerts = ask(promtool3, tmp_path, result, simulate(result, sim, minutes=8), queries).values()
    allocated, installed, unmeasured = ({labels["pool"]: gpus for labels, gpus in rows} for rows in figures)
    assert allocated == pytest.approx(held)
    assert installed == dict.fromkeys(POOLS, 8)
    assert unmeasured == pytest.approx(dict.fromkeys(POOLS, 0) | {"vms": held["vms"]})
    assert alerts == []


@pytest.mark.parametrize("pool", ["claimed-instances", "split", "vms"])
def test_the_emitted_tests_of_the_ledgers_alerts_pass_on_such_a_pool_alone(tmp_path, program, pool):
    program("promtool")
    files = compiled(tmp_path, spec({pool: POOLS[pool]})).files
    alerts = ("GPUNotAllocatable", "GPUInventoryMismatch", "GPUUsageUnmeasured", "GPUXidApplication")
    kept = (path for path in files if "/tests/" not in path or path.endswith(tuple(f"/{a}.yaml" for a in alerts)))
    assert failures({path: files[path] for path in kept if "/rules/" in path or "/tests/" in path}, False) == []
