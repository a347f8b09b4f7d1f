"""`fleetgen init` holds each node's labels against its capacity and allocatable. The nodes here are invented."""

import pytest

from tests.support import compiled
from tests.support.init_nodes import A100, H100, MIXED, TYPE, discovered, init, node, nvidia, pools, reading

T4, DISAGREE = "Tesla-T4", "init/sources-disagree"
SLICES = {"mig-1g.5gb": 8, "mig-3g.20gb": 2}
SLICED = (A100, 2, ("mixed", {"1g.5gb": 4, "3g.20gb": 1}))


def offering(one, allocatable):
    return one | {"status": one["status"] | {"allocatable": {"cpu": "7", **nvidia(allocatable)}}}


# Each has a node, the pool that describes it, and the words that the warning or its fix must have.
CASES = {
    "split by HAMi": (
        node(discovered(T4, 2, {"gpu.replicas": 1}), {"gpu": 20}),
        (T4, 2, (10, "gpu")),
        ("gpu.count=2", "gpu.replicas=1", "gpu=20", "2 card(s) with 10 replicas", "HAMi"),
    ),
    "no multiple of the cards": (node(discovered(T4, 2), {"gpu": 5}), (T4, 2), ("gpu.count=2", "gpu=5")),
    "shared without NVIDIA's labels": (
        node({TYPE: "g4dn.xlarge"}, {"gpu": 8}),
        (T4, 1, (8, "gpu")),
        ("g4dn.xlarge", "offer 1", "gpu=8"),
    ),
    "a card is lost": (node(discovered(H100, 8), {"gpu": 7}), (H100, 8), ("gpu.count=8", "gpu=7", "lost")),
    "a shared card is lost": (
        node(discovered(f"{T4}-SHARED", 4, {"gpu.replicas": 4}), {"gpu": 12}),
        (T4, 4, (4, "gpu")),
        ("offer 16", "gpu=12"),
    ),
    "a card was lost before the labels were made": (
        node(discovered(H100, 7) | {TYPE: "p5.48xlarge"}, {"gpu": 7}),
        (H100, 8),
        ("7 card(s)", "machine 8"),
    ),
    "a card is unhealthy": (
        offering(node(discovered(H100, 4), {"gpu": 4}), {"gpu": 3}),
        (H100, 4),
        ("capacity is `nvidia.com/gpu=4`", "allocatable is `nvidia.com/gpu=3`"),
    ),
    "no slice is allocatable": (
        offering(node(discovered(A100, 2, MIXED), SLICES), {"mig-1g.5gb": 0, "mig-3g.20gb": 2}),
        SLICED,
        ("mig-1g.5gb=8", "mig-1g.5gb=0"),
    ),
    "the resource's old name lingers": (
        offering(node(discovered(T4, 2, {"gpu.replicas": 4}), {"gpu": 2, "gpu.shared": 8}), {"gpu.shared": 8}),
        (T4, 2, (4, "gpu.shared")),
        ("capacity is `nvidia.com/gpu=2`", "2 card(s) with 4 replicas"),
    ),
    "sharing has ended": (
        node(discovered(f"{T4}-SHARED", 2, {"gpu.replicas": 4}), {"gpu": 2}),
        (T4, 2),
        ("gpu.replicas=4", "gpu=2", "stale"),
    ),
    "more replicas than labelled": (
        node(discovered(T4, 2, {"gpu.replicas": 4}), {"gpu.shared": 16}),
        (T4, 2, (8, "gpu.shared")),
        ("offer 8", "gpu.shared=16"),
    ),
    "mixed MIG has ended": (node(discovered(A100, 2, MIXED), {"gpu": 2}), (A100, 2), ("1g.5gb.count=8", "gpu=2")),
    "mixed MIG has begun": (node(discovered(A100, 2), SLICES), SLICED, ("gpu.count=2", "mig-1g.5gb=8")),
    "another mixed layout": (
        node(discovered(A100, 2, MIXED), {"mig-2g.10gb": 6}),
        (A100, 2, ("mixed", {"2g.10gb": 3})),
        ("3g.20gb.count=2", "mig-2g.10gb=6"),
    ),
    "single MIG has ended": (node(discovered(f"{H100}-MIG-1g.10gb", 56), {"gpu": 8}), (H100, 8), ("=56", "gpu=8")),
    "single MIG has begun": (
        node(discovered(H100, 8, {"mig.config": "all-1g.10gb"}), {"gpu": 56}),
        (H100, 8, ("single", {"1g.10gb": 7})),
        ("gpu.count=8", "gpu=56"),
    ),
    "no capacity": (node(discovered(H100, 8), {"gpu": 0}), (H100, 8), ("gpu.count=8", "no GPU", "plugin", "dra")),
    "no count": (node(nvidia({"gpu.product": T4}), {"gpu": 4}), (T4, 4), ("without a count", "gpu=4")),
}


@pytest.mark.parametrize(("given", "right", "words"), CASES.values(), ids=list(CASES))
def test_a_disagreement_names_the_node_and_both_sides(tmp_path, given, right, words):
    text, (warning,) = init(given)
    assert (warning.id, warning.warning, warning.cause[:3]) == (DISAGREE, True, "n: ")
    assert [word for word in words if word not in f"{warning.cause} {warning.fix}"] == []
    assert [reading(pool) for pool in pools(tmp_path, text)] == [right]
    assert f"# Check: {warning.cause.partition(';')[0]}." in text


def test_a_cluster_of_such_nodes_gives_a_spec_that_builds(tmp_path):
    nodes = [
        node(one["metadata"]["labels"] | {"kubernetes.io/hostname": f"n{n}"}, name=f"n{n}") | {"status": one["status"]}
        for n, (one, _, _) in enumerate(CASES.values())
    ]
    (cluster,) = compiled(tmp_path, init(*nodes)[0]).plan.clusters
    assert cluster.context.nodes == len(CASES)
    assert cluster.context.cards == sum(right[1] for _, right, _ in CASES.values())


def test_only_the_nodes_that_disagree_are_named_and_their_names_stay_text(tmp_path):
    counts = {"good": 8, "bad\nversion: 2": 7, "worse": 7}
    text, (warning,) = init(
        *(offering(node(discovered(H100, 8), {"gpu": 8}, name), {"gpu": count}) for name, count in counts.items())
    )
    assert warning.cause.startswith("bad?version: 2, worse: ")
    assert "# Check: bad?version: 2, worse: " in text
    assert [pool.nodes.fixed for pool in pools(tmp_path, text)] == [3]


def test_sources_that_agree_raise_nothing():
    shared = discovered(A100, 2, MIXED | {"mig-1g.5gb.replicas": 2, "mig-3g.20gb.replicas": 1})
    capacities = [(shared, {"mig-1g.5gb.shared": 16, "mig-3g.20gb": 2}), (discovered(H100, 8), {"gpu": 8})]
    assert init(*(offering(node(labels, capacity), capacity) for labels, capacity in capacities))[1] == []


def test_capacity_without_labels_is_left_out_with_its_count():
    _, (warning,) = init(node(discovered(H100, 8)), node({}, {"gpu": 20}, "bare"))
    assert (warning.id, warning.cause[:5]) == ("init/node-left-out", "bare:")
    assert "nvidia.com/gpu=20" in warning.cause
