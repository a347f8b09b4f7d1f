"""Nodes with different fabric ports in one cluster, from series that are written by hand."""

from tests.support.promtool import ask
from tests.support.specs import POOL, compiled, refusal, spec

POOLS = {"small": POOL, "large": POOL | {"model": "h200"}, "plain": POOL | {"model": "l40s"}}
FABRIC = {
    "ports_per_node": 4,
    "gbps": 200,
    "devices": [f"mlx5_{n}" for n in range(4)],
    "pools": "small",
    "by_pool": {"large": {"ports_per_node": 8, "gbps": 400, "devices": [f"mlx5_{n}" for n in range(8)]}},
}
NODES = {  # the pool, and the gigabits of each active port
    "small-whole": ("small", [200] * 4 + [25]),  # the fifth is for storage
    "small-short": ("small", [200] * 3),
    "large-whole": ("large", [400] * 8),
    "large-short": ("large", [400] * 4),
    "large-slow": ("large", [400] * 7 + [200]),
    "unwatched": ("plain", [25]),
}


def test_each_pools_nodes_are_held_to_their_own_ports(promtool3, tmp_path):
    result = compiled(tmp_path, spec(POOLS, {"sources": {"fabric": FABRIC}}))
    series = {}
    for node, (pool, speeds) in NODES.items():
        series[f'node:gpu_pool:info{{node="{node}", pool="{pool}"}}'] = "1+0x3"
        for n, gbps in enumerate(speeds):
            port = f'{{job="fleetgen-fabric", node="{node}", device="mlx5_{n}", port="1"}}'
            series[f"node_infiniband_state_id{port}"] = "4+0x3"
            series[f"node_infiniband_rate_bytes_per_second{port}"] = f"{gbps * 125_000_000}+0x3"
    queries = [(3, "node:fabric_ports_missing:count"), (3, "port:fabric_speed:ratio != 1")]
    missing, slow = ask(promtool3, tmp_path, result, series, queries).values()
    assert {labels["node"]: value for labels, value in missing} == {
        "small-whole": 0,
        "small-short": 1,
        "large-whole": 0,
        "large-short": 4,
        "large-slow": 0,
    }
    assert [(labels["node"], labels["device"], value) for labels, value in slow] == [("large-slow", "mlx5_7", 0.5)]
    assert result.plan.clusters[0].metrics["node_infiniband_state_id"].series == 2 * 4 + 2 * 8


def test_a_shape_for_a_misspelt_pool_is_refused(tmp_path):
    fabric = {"ports_per_node": 4, "gbps": 200, "by_pool": {"lrage": {"ports_per_node": 8}}}
    (problem,) = refusal(tmp_path, spec(POOLS, {"sources": {"fabric": fabric}}))
    assert (problem.id, problem.at.source_line.strip()) == ("sources/unknown-pool", "lrage:")
