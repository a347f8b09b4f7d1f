"""Which nodes differ from their pool, on written series. Each pool is a situation, and 20 minutes stand for the day."""

import pytest

from tests.rules.field_reports.written_series import A100, ALWAYS, GPU, H100, Node, since
from tests.support import compiled, spec
from tests.support.promtool import ask_with_alerts

DRIFT, NEW, OLD = "GPUNodeDrift", "580.126.20", "570.172.08"
# By pool: how each of its nodes differs from a usual one.
POOLS = {
    "repaired": [{"driver": OLD, "vbios": "96.00.74"}, {}, {}],
    "capped": [{"limit": 500}, {}, {}],
    "pair": [{"driver": OLD}, {}],
    "alone": [{"driver": OLD}],
    "mixed": [{"model": A100, "vbios": "92.00.45"}, {}, {}],
    "mixed-driver": [{"model": A100, "vbios": "92.00.45", "driver": OLD}, {}, {}],
    "unread": [{"vbios": "N/A", "driver": "", "limit": 0}, {}, {}],
    "gap": [{"driver": OLD, "minutes": [*range(8), *since(18)]}, {}, {}],
    "newcomer": [{"driver": OLD, "minutes": since(15)}, {}, {}],
    "waived": [{"vbios": "96.00.74"}, {}, {}],
}


def series():
    for pool, nodes in POOLS.items():
        for number, own in enumerate(nodes):
            node = Node(f"{pool}-{number}")
            node.listed(pool, {GPU: 1}, model=own.get("model", H100), labels={"gpu.count": 1})
            node.versions = {
                "DCGM_FI_DRIVER_VERSION": own.get("driver", NEW),
                "DCGM_FI_DEV_VBIOS_VERSION": own.get("vbios", "96.00.99"),
            }
            fields = {"DEV_ENFORCED_POWER_LIMIT": own["limit"]} if "limit" in own else {}
            node.card(0, fields=fields, minutes=own.get("minutes", ALWAYS))
            yield from node.series.items()


@pytest.fixture(scope="module")
def firing(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    usual = {"model": ["h100", A100], "nodes": {"min": 0, "max": 3}, "gpus_per_node": 1}
    pools = {name: usual | {"selector": {"pool": name}} for name in POOLS}
    pools["waived"]["alerts"] = {DRIFT: {"thresholds": {"vbios": 0}}}
    result = compiled(folder, spec(pools, collection={"interval": "1m"}, alerts={DRIFT: {"for": "20m"}}))
    found = ask_with_alerts(program("promtool"), folder, result, dict(series()), [], [(19, DRIFT), (22, DRIFT)])
    assert found[19, DRIFT] == []
    return {(labels["node"], labels["setting"]): texts for labels, texts in found[22, DRIFT]}


def test_only_a_lasting_difference_from_like_nodes_is_a_ticket(firing):
    assert set(firing) == {
        ("repaired-0", "driver"),
        ("repaired-0", "VBIOS"),
        ("capped-0", "power limit"),
        ("pair-0", "driver"),
        ("pair-1", "driver"),
        ("mixed-driver-0", "driver"),
        ("gap-0", "driver"),
    }


def test_the_ticket_gives_both_sides(firing):
    capped = firing["capped-0", "power limit"]
    assert capped["summary"] == "The power limit of capped-0 differs from the rest of the pool capped."
    assert capped["description"] == "It has 500 W. The pool has 500 W on 1 node, 700 W on 2 nodes."
    assert firing["pair-1", "driver"]["description"] == f"It has {NEW}. The pool has {OLD} on 1 node, {NEW} on 1 node."
