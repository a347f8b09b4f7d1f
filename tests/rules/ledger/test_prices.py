"""Each way of buying GPUs, on series written out as kube-state-metrics has them. The clock starts in 1970."""

import pytest

from fleetgen.sim import build
from tests.support import ask, compiled, simulate, spec
from tests.support.factory import values

END, GPU = 16, "nvidia_com_gpu"
EARLY, LATE, AWAY, BACK = 4, 9, 12, 16  # minutes. The terms change at minute 5, and Kubernetes is away from 10 to 13
CHANGE, HALF_HOUR = "1970-01-01T00:05:00Z", "1970-01-01T00:35:00Z"
PRICE, PRICING = "node:gpu_hourly_price:max", "node:gpu_pricing:info"
UNUSED, UNUSED_COST = "pool:gpus_commitment_unused:sum", "pool:gpu_commitment_unused_cost_per_hour:sum"
HELD_COST, FREE_COST = "pool:gpu_cost_per_hour:sum", "pool:gpu_free_cost_per_hour:sum"
UNPRICED = "pool:gpus_unpriced:sum"

SPOT = {"selector": {"capacity": "spot"}, "cost": 1, "pricing": "spot"}
LISTED = {
    "dated": {
        "cost_per_gpu_hour": [
            SPOT | {"cost": 0.9, "until": "1970-01-01T00:02:00Z"},
            SPOT | {"from": "1970-01-01T00:02:00Z", "until": CHANGE},
            {"cost": 3, "until": CHANGE, "minimum": "1m"},
            {"cost": 2.5, "from": CHANGE},
        ]
    },
    "ended": {"cost_per_gpu_hour": [{"cost": 5, "from": "1970-01-01", "until": CHANGE}]},
    "plain": {"cost_per_gpu_hour": 0.7},
}
COMMITTED = {
    "over": {
        "cost_per_gpu_hour": [SPOT, {"cost": 4, "minimum": "1m"}],
        "commitments": [{"gpus": 6, "cost": 2, "until": CHANGE}],
    },
    "under": {
        "cost_per_gpu_hour": 4,
        # 10 for 4 GPUs and half an hour is 5 for a GPU-hour, and 1 more is paid by the hour.
        "commitments": [
            {"gpus": 12, "cost": 2},
            {"gpus": 4, "prepaid": 10, "cost": 1, "from": CHANGE, "until": HALF_HOUR},
        ],
    },
    "zones": {
        "cost_per_gpu_hour": 4,
        "commitments": [
            {"gpus": 4, "cost": 3},
            {"gpus": 4, "cost": 1, "selector": {"zone": "a"}},
            {"gpus": 6, "cost": 2, "selector": {"zone": "b"}, "until": CHANGE},
            {"gpus": 2, "cost": 2, "selector": {"zone": ["b", "c"]}, "from": CHANGE},
        ],
    },
    "bare": {"commitments": [{"gpus": 4, "cost": 2}, {"gpus": 4, "cost": 2, "until": CHANGE}]},
    "empty": {"commitments": [{"gpus": 8, "cost": 1.5}]},
}


def steady(value=1):
    return f"{value}x9 stale _x3 {value}x2"


def node(name, cards, **labels):
    """A node of the pool that its name starts with."""
    text = "".join(f', label_{key}="{value}"' for key, value in {"pool": name.split("-")[0], **labels}.items())
    return {
        f'kube_node_labels{{node="{name}"{text}}}': steady(),
        f'kube_node_status_capacity{{node="{name}", resource="{GPU}"}}': steady(cards),
        f'kube_node_status_allocatable{{node="{name}", resource="{GPU}"}}': steady(cards),
        f'kube_node_status_condition{{node="{name}", condition="Ready", status="true"}}': steady(),
    }


POD = f'kube_pod_container_resource_requests{{node="over-8", namespace="a", pod="p", container="c", resource="{GPU}"}}'
SERIES = {
    **node("dated-spot", 8, capacity="spot"),
    **node("dated-other", 8),
    **node("ended-0", 8),
    **node("plain-0", 8),
    **node("over-8", 8),
    **node("over-4", 4),
    **node("over-spot", 8, capacity="spot"),
    **node("under-0", 8),
    **node("zones-a", 8, zone="a"),
    **node("zones-b", 4, zone="b"),
    **node("zones-c", 4, zone="c"),
    **node("bare-0", 8),
    POD: steady(5),
}


def evaluated(promtool, folder, pools, series=SERIES, **options):
    """A function from a minute, a record and the labels that tell its series apart to their values."""
    shape = {"model": "h100", "nodes": {"max": 4}, "gpus_per_node": {"max": 8}}
    result = compiled(folder, spec({name: shape | {"selector": {"pool": name}} | keys for name, keys in pools.items()}))
    records = (PRICE, PRICING, UNUSED, UNUSED_COST, HELD_COST, FREE_COST, UNPRICED)
    queries = [(minute, record) for minute in range(END + 1) for record in records]
    found = ask(promtool, folder, result, series, queries, **options)
    return lambda minute, record, *by: values(found[minute, record], *(by or [record.partition(":")[0]]))


@pytest.fixture(scope="module")
def listed(promtool3, tmp_path_factory):
    return evaluated(promtool3, tmp_path_factory.mktemp("listed"), LISTED)


@pytest.fixture(scope="module")
def mixed(promtool, promtool3, tmp_path_factory):
    """Prometheus 2 also reads every other rule group an interval late."""
    return evaluated(promtool, tmp_path_factory.mktemp("mixed"), LISTED | COMMITTED, lagging=promtool != promtool3)


def of(pool, found):
    return {key: value for key, value in found.items() if key.startswith(pool)}


def test_a_price_applies_from_its_first_moment_until_just_before_its_last(listed):
    assert listed(4, PRICE) == {"dated-spot": 1, "dated-other": 3, "ended-0": 5, "plain-0": 0.7}
    assert listed(5, PRICE) == {"dated-spot": 2.5, "dated-other": 2.5, "plain-0": 0.7}
    assert (listed(EARLY, UNPRICED)["ended"], listed(LATE, UNPRICED)["ended"]) == (0, 8)


def test_the_way_of_buying_is_that_of_the_price_that_applies(listed):
    by = ("node", "pricing", "minimum_seconds")
    assert listed(1, PRICING, *by) == listed(EARLY, PRICING, *by)
    assert listed(EARLY, PRICING, *by) == {"dated-spot/spot/0": 1, "dated-other/on-demand/60": 1}
    assert listed(LATE, PRICING, *by) == {}


def test_commitments_leave_the_prices_of_other_pools_alone(listed, mixed):
    for minute in (EARLY, LATE):
        assert of(tuple(LISTED), mixed(minute, PRICE)) == listed(minute, PRICE)


def test_a_commitment_is_blended_over_the_nodes_that_are_not_spot_until_it_ends(mixed):
    # 6 of 12 cards at 2, and 6 at 4.
    assert of("over", mixed(4, PRICE)) == pytest.approx({"over-8": 3, "over-4": 3, "over-spot": 1})
    assert of("over", mixed(5, PRICE)) == {"over-8": 4, "over-4": 4, "over-spot": 1}
    assert (mixed(EARLY, HELD_COST)["over"], mixed(LATE, HELD_COST)["over"]) == pytest.approx((15, 20))
    assert (mixed(EARLY, UNUSED)["over"], mixed(LATE, UNUSED)["over"]) == (0, 0)


def test_a_covered_node_counts_as_committed(mixed):
    early, late = (set(of("over", mixed(m, PRICING, "node", "pricing", "minimum_seconds"))) for m in (EARLY, LATE))
    assert early == {"over-8/committed/0", "over-4/committed/0", "over-spot/spot/0"}
    assert late == {"over-8/on-demand/60", "over-4/on-demand/60", "over-spot/spot/0"}


@pytest.mark.parametrize(
    ("minute", "price", "unused", "paid"), [(EARLY, 2, 4, 12 * 2), (LATE, 3, 8, 12 * 2 + 4 * (5 + 1))]
)
def test_what_nodes_have_and_what_goes_unused_add_up_to_what_is_paid(mixed, minute, price, unused, paid):
    assert (mixed(minute, PRICE)["under-0"], mixed(minute, UNUSED)["under"]) == pytest.approx((price, unused))
    assert mixed(minute, FREE_COST)["under"] + mixed(minute, UNUSED_COST)["under"] == pytest.approx(paid)


def test_commitments_with_a_selector_are_used_before_those_without(mixed):
    # Zone a has 4 of 8 cards at 1, and zone b all 4 at 2, with 2 to spare. The 4 at 3 cover half of the other 8.
    early = {"zones-a": (4 * 1 + 2 * 3 + 2 * 4) / 8, "zones-b": 2, "zones-c": (2 * 3 + 2 * 4) / 4}
    assert of("zones", mixed(EARLY, PRICE)) == pytest.approx(early)
    assert (mixed(EARLY, UNUSED)["zones"], mixed(EARLY, UNUSED_COST)["zones"]) == pytest.approx((2, 4))
    # Zones b and c now have 1 card each at 2. The 4 at 3 cover 0.4 of the other 10.
    shared = (1 * 2 + 1.2 * 3 + 1.8 * 4) / 4
    late = {"zones-a": (4 * 1 + 1.6 * 3 + 2.4 * 4) / 8, "zones-b": shared, "zones-c": shared}
    assert of("zones", mixed(LATE, PRICE)) == pytest.approx(late)
    assert mixed(LATE, UNUSED)["zones"] == 0


def test_a_node_beyond_the_commitments_is_unpriced_without_an_ordinary_price(mixed):
    assert (mixed(EARLY, PRICE)["bare-0"], mixed(EARLY, UNPRICED)["bare"]) == (2, 0)
    assert (of("bare", mixed(LATE, PRICE)), of("bare", mixed(LATE, PRICING))) == ({}, {})
    assert mixed(LATE, UNPRICED)["bare"] == 8


def test_a_pool_without_nodes_leaves_its_whole_commitment_unused(mixed):
    assert (mixed(LATE, UNUSED)["empty"], mixed(LATE, UNUSED_COST)["empty"]) == (8, 12)


def test_nothing_is_known_to_be_unused_while_kubernetes_is_away(mixed):
    assert mixed(AWAY, UNUSED) == mixed(AWAY, UNUSED_COST) == {}
    assert mixed(BACK, UNUSED) == pytest.approx({"over": 0, "under": 8, "zones": 0, "bare": 0, "empty": 8})


def test_no_figure_is_wrong_as_kubernetes_goes_or_returns(mixed):
    for minute in range(LATE, END + 1):
        for record in (PRICE, UNUSED, UNUSED_COST):
            found = mixed(minute, record)
            assert found == pytest.approx({key: mixed(LATE, record)[key] for key in found}), (minute, record)


def test_neither_lingering_series_nor_nodes_of_unknown_size_are_counted(promtool3, tmp_path):
    old = 'cluster="east", pool="under", selector="zone=a"'
    lingering = {
        f"pool:gpus_committed:sum{{{old}}}": "100",
        f"pool:gpu_commitment_cost_per_hour:sum{{{old}}}": "900",
        f'node:gpus_coverable:sum{{{old}, node="under-0"}}': "8",
        f'node:gpus_covered:sum{{{old}, node="under-0"}}': "8",
        'node:gpus_installed:sum{cluster="east", pool="under", node="moved"}': "8",
    }
    # Nothing publishes the second pool's ResourceSlices, so the ledger has no figures for its node.
    pools = {"under": COMMITTED["under"], "claimed": COMMITTED["under"] | {"allocation": "dra"}}
    found = evaluated(promtool3, tmp_path, pools, node("under-0", 8) | node("claimed-0", 8) | lingering)
    assert (found(2, PRICE), found(2, UNUSED), found(2, UNUSED_COST)) == ({"under-0": 2}, {"under": 4}, {"under": 8})


def test_the_budget_bounds_the_series_of_a_simulated_cluster(promtool3, tmp_path):
    pools = {
        "dated": {"model": "l4", "nodes": 3, "gpus_per_node": 1, **LISTED["dated"]},
        "zones": {"model": "h100", "nodes": 4, "gpus_per_node": 5, **COMMITTED["zones"]},
    }
    result, query = compiled(tmp_path, spec(pools)), 'count by (__name__) ({__name__=~".+:.*(_commit|_cover|_pric).+"})'
    (cluster,) = result.plan.clusters
    series = simulate(result, build.empty_cluster(cluster.context), minutes=2)
    stored = values(ask(promtool3, tmp_path, result, series, [(2, query)])[2, query], "__name__")
    # The commitments without a selector cover part of all four nodes, and those with one part of three.
    assert (stored[PRICE], stored["node:gpus_covered:sum"]) == (7, 4 + 3)
    assert {name: count for name, count in stored.items() if count > cluster.metrics[name].series} == {}
