"""A card that needs a reset stays marked until it has had one. Each node's card 0 has its error in minute 10."""

import pytest

from tests.support import compiled, spec
from tests.support.service import ALWAYS, POOL, Cluster, Node, since

MARKED = "gpu:awaits_reset:info"
FIRING = 'ALERTS{alertstate="firing", UUID!=""}'
OVERDUE = "GPUResetOverdue"
XID = {48: 10}
OFF = [*range(40), *range(60, 81)]  # the node is switched off for 20 minutes

# Each node, with whether its card is marked at minute 38 and at minute 80.
STORIES = (
    (Node("well"), False, False),
    (Node("jobs-own-xid", xids={31: 10}), False, False),
    (Node("xid", xids=XID), True, True),
    (Node("error-in-a-gap", double_bit=since(10), exporter=[*range(9), *since(13)]), True, True),
    (Node("drained", xids=XID, cordoned=since(12)), True, True),
    (Node("returned", xids=XID, cordoned=range(40)), True, True),  # its XID never paged
    (Node("exporter-restarted", xids=XID, exporter=OFF), True, True),
    (Node("exporter-gone", xids=XID, exporter=range(20)), True, True),
    (Node("off-the-bus", xids={79: 10}, card=range(13), shifted=since(13)), True, True),
    (Node("old-label", xids=XID, reset_label={"1": ALWAYS}), True, True),
    (Node("label-removed", xids=XID, reset_label={"1": range(45)}), True, True),
    (Node("remap-unseen", remap_pending=since(10), exporter=range(20)), True, True),
    (Node("again", xids={48: 10, 62: 70}, exporter=OFF, booted=58), True, True),
    (Node("label-and-still-pending", remap_pending=since(10), reset_label={"1": since(45)}), True, True),
    (Node("rebooted", xids=XID, exporter=OFF, booted=58), True, False),
    (Node("back-on-the-bus", xids={79: 10}, card=[*range(13), *since(60)], exporter=OFF, booted=58), True, False),
    (Node("errors-cleared", double_bit=range(10, 45)), True, False),
    (Node("remapped", xids=XID, remap_pending=range(10, 45)), True, False),
    (Node("replaced", xids=XID, card=range(40), new_card=since(60), exporter=OFF), True, False),
    (Node("deleted", xids=XID, listed=range(45), exporter=range(45)), True, False),
    (Node("labelled", xids=XID, reset_label={"1": since(45)}), True, False),
    (Node("labelled-anew", xids=XID, reset_label={"1": range(45), "2": since(45)}), True, False),
)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    data = spec({"train": POOL}, collection={"interval": "1m"}, alerts={OVERDUE: {"for": "30m"}})
    return compiled(tmp_path_factory.mktemp("resets"), data)


@pytest.mark.parametrize(("tool", "lagging"), [("promtool2", False), ("promtool", True)])
def test_only_a_sign_of_a_reset_clears_the_mark(program, result, tmp_path, tool, lagging):
    promtool, nodes = program(tool), [node for node, _, _ in STORIES]
    cluster = Cluster(promtool, tmp_path, result, nodes, (8, 38, 66, 80), (MARKED, FIRING), lagging=lagging)
    assert cluster.nodes(8, MARKED) == set()
    assert cluster.nodes(38, MARKED) == {node.name for node, marked, _ in STORIES if marked}
    assert "again" not in cluster.nodes(66, MARKED)
    assert cluster.nodes(80, MARKED) == {node.name for node, _, marked in STORIES if marked}
    assert "xid" not in cluster.nodes(80, FIRING, alertname="GPUXidHardware")
    # One of these is out of service, and the others' own alerts fire.
    reminded = cluster.nodes(80, MARKED) - {"drained", "again", "label-and-still-pending"}
    assert cluster.nodes(80, FIRING, alertname=OVERDUE) == reminded
    labels = {"__name__": MARKED, "cluster": "east", "node": "xid", "gpu": "0", "UUID": "GPU-xid-0"}
    assert cluster.rows(80, MARKED, node="xid") == [(labels, 1)]


def test_a_gap_in_kubernetes_data_is_neither_a_deletion_nor_a_new_label(promtool3, result, tmp_path):
    nodes = [Node("labelled", xids=XID, reset_label={"1": ALWAYS}), Node("silent", xids=XID, exporter=range(20))]
    cluster = Cluster(promtool3, tmp_path, result, nodes, (80,), (MARKED,), state=OFF)
    assert cluster.nodes(80, MARKED) == {"labelled", "silent"}
