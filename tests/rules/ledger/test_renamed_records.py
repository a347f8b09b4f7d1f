"""A spec whose own records have names that fleetgen took after its first release keeps them, and its ledger."""

from fleetgen.plan.later_names import LATER_RECORDS
from fleetgen.sim.build import empty_cluster, free_units, start_pod
from tests.support import POOL, ask, compiled, simulate, spec


def test_the_specs_records_keep_their_names_and_the_ledger_does_not_read_them(promtool3, tmp_path):
    records = {name: {"expr": "vector(99)", "series": 1} for name in sorted(LATER_RECORDS)}
    result = compiled(tmp_path, spec({"train": POOL | {"nodes": 1, "gpus_per_node": 4}}, custom={"records": records}))
    sim = empty_cluster(result.plan.clusters[0].context)
    start_pod(sim, "team", "job", sim.nodes[0], free_units(sim.nodes[0])[:1], 0.5)
    expected = {
        "node:gpus_offered:sum": 99,
        "node:gpus_offered:sum_builtin": 4,
        "cluster:gpus_free:sum": 3,
        "cluster:gpus_busy:sum": 0.5,
    }
    answers = ask(promtool3, tmp_path, result, simulate(result, sim, minutes=3), [(3, query) for query in expected])
    assert {query: value for (_, query), ((_, value),) in answers.items()} == expected
    assert all(result.files.values())
