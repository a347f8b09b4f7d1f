"""Out of service under each way of handing out GPUs and for both vendors, on simulated series."""

from fleetgen.model import SimCluster
from fleetgen.sim.build import add_node, free_units, start_pod
from tests.support import ask, compiled, simulate, spec

KINDS = {
    "whole": {"model": "h100"},
    "mig": {"model": "a100-80gb", "mig": {"strategy": "mixed", "profiles": {"3g.40gb": 2}}},
    "shared": {"model": "l4", "sharing": {"replicas": 4}},
    "dra": {"model": "h100", "allocation": "dra"},
    "hami": {"model": "t4", "allocation": "hami", "sharing": {"replicas": 10}},
    "kai": {"model": "l40s", "allocation": "kai"},
    "vms": {"model": "a10", "allocation": "passthrough"},
    "amd": {"model": "mi300x"},
    "amd-parts": {"model": "mi300x", "partitions": 8},
}
OUT = "node:gpu_out_of_service:info"
PAGES = 'ALERTS{alertname="GPUUncorrectableMemoryError", alertstate="firing"}'
FAULTS = 'node:gpu_fault:info{fault="GPUUncorrectableMemoryError"}'
MARKED = "gpu:awaits_reset:info"


def test_a_cordoned_node_is_quiet_only_once_its_last_pod_has_gone(promtool3, tmp_path):
    """Every node is cordoned and has a memory error from minute 3. The pods end at 8, and new cards come at 18."""
    pools = {name: {"nodes": 1, "gpus_per_node": 1, "selector": {"pool": name}} | keys for name, keys in KINDS.items()}
    result = compiled(tmp_path, spec(pools, collection={"interval": "1m"}))
    sim = SimCluster()
    for pool in result.plan.clusters[0].context.pools:
        node = add_node(sim, pool.name, pool)
        node.state["cordoned"] = True
        start_pod(sim, "lab", f"job-{pool.name}", node, free_units(node)[:1], 0.7)
    cards = [node.cards[0] for node in sim.nodes]

    def setting(subjects, **state):
        return lambda: [subject.state.update(state) for subject in subjects]

    events = {
        3: setting(cards, double_bit_errors_per_minute=1),
        8: setting(sim.pods, phase="Succeeded"),
        18: setting(cards, replaced=True, double_bit_errors_per_minute=0),
    }
    queries = [(minute, query) for minute in (7, 17, 22) for query in (OUT, PAGES, FAULTS, MARKED)]
    answers = ask(promtool3, tmp_path, result, simulate(result, sim, events, 22), queries)
    nodes = {key: {labels["node"] for labels, _ in rows} for key, rows in answers.items()}
    measured = set(KINDS) - {"vms"}
    assert (nodes[7, OUT], nodes[7, PAGES]) == (set(), measured)
    assert (nodes[17, OUT], nodes[17, PAGES]) == (set(KINDS), set())
    assert nodes[17, FAULTS] == nodes[17, MARKED] == measured
    assert nodes[22, MARKED] == set()
