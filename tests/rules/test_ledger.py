"""The ledger on promtool, over a simulated cluster. Each right value is worked out here from the placements."""

from dataclasses import replace

import pytest

from fleetgen.model import SimCluster, SimPod
from fleetgen.sim.build import add_node, free_units, start_pod
from fleetgen.spec.hardware import Mig, Model
from tests.support import ask, compiled, simulate, spec

A100 = "NVIDIA-A100-SXM4-80GB"
ODD_TEAM = 'Équipe "Vision" $1 \\'
POOLS = {
    "train": {"model": "h100", "nodes": 5, "gpus_per_node": 2, "selector": {"pool": "train"}, "cost_per_gpu_hour": 2},
    "mixed": {
        "model": A100,
        "nodes": 1,
        "gpus_per_node": 2,
        "mig": {"strategy": "mixed", "profiles": {"3g.40gb": 1, "1g.10gb": 3}},
    },
    "single": {
        "model": A100,
        "nodes": 1,
        "gpus_per_node": 8,
        "mig": {"strategy": "single", "profiles": {"1g.20gb": 4}},
    },
    "a30": {"model": "a30", "nodes": 1, "gpus_per_node": 1, "mig": {"strategy": "mixed", "profiles": {"2g.12gb": 2}}},
    "shared": {
        "model": "l4",
        "nodes": 1,
        "gpus_per_node": 1,
        "sharing": {"replicas": 8, "resource": "nvidia.com/gpu.shared"},
    },
    "gaming": {"model": "rtx-4090", "nodes": 1, "gpus_per_node": 2},
    "elastic": {
        "model": ["a10g", "l40s"],
        "nodes": {"min": 0, "max": 9},
        "gpus_per_node": {"max": 8},
        "selector": {"karpenter.sh/nodePool": ["a.b", "c"]},
        "cost_per_gpu_hour": [{"selector": {"spot": "true"}, "cost": 0.5}, {"cost": 1.5}],
    },
}
TEAMS = {ODD_TEAM: {"namespaces": ["vision", "vision-*"]}, "speech": {"namespaces": ["east/speech", "vision-loan"]}}


def busy_cluster(pools):
    sim = SimCluster()

    def run(node, name, count, activity, resource=None):
        return start_pod(sim, *name.split("/"), node, free_units(node, resource)[:count], activity)

    half, dark, garbled, down, frozen = (
        add_node(sim, n, pools["train"]) for n in ("half", "dark", "garbled", "down", "frozen")
    )
    run(half, "vision/one", 1, 0.5)
    run(half, "vision/finished", 1, 0.9).state["phase"] = "Succeeded"
    half.state["cordoned"] = True
    run(dark, "speech/blind", 2, 0.9)
    dark.state["attributes_pods"] = False
    run(garbled, "vision-dev/pair", 2, 0.5)
    garbled.cards[1].state["impossible_values"] = 1
    run(down, "vision-loan/stuck", 1, 0.9)
    down.state["ready"] = False
    run(frozen, "speech/old", 1, 0.9)
    frozen.state["exporter"] = "frozen"

    mixed = add_node(sim, "mixed", pools["mixed"])
    run(mixed, "vision/large", 1, 1.0, "nvidia.com/mig-3g.40gb")
    run(mixed, "speech/small", 1, 0.0, "nvidia.com/mig-1g.10gb")
    run(add_node(sim, "single", pools["single"]), "vision/slices", 5, 0.7)
    run(add_node(sim, "a30", pools["a30"]), "vision/half", 1, 0.4)
    shared = add_node(sim, "shared", pools["shared"])
    for index in range(4):
        run(shared, f"{('vision', 'speech')[index % 2]}/notebook-{index}", 1, 0.4)
    run(add_node(sim, "gaming", pools["gaming"]), "sandbox/game", 1, 0.1).state["utilization"] = 0.5
    spot = add_node(sim, "spot", pools["elastic"], cards=4)
    spot.labels["spot"] = "true"
    run(spot, "vision-lent/spot", 2, 0.5)
    run(add_node(sim, "steady", pools["elastic"], cards=1), "robots/steady", 1, 0.5)
    stray = replace(pools["shared"], models=(Model("Tesla-T4"),), replicas=12, shared_resource="nvidia.com/gpu")
    run(add_node(sim, "stray", stray), "sandbox/stray", 3, 0.8)

    sim.pods.append(SimPod("vision", "giant", requests={"nvidia.com/gpu": 64}))
    sim.pods.append(SimPod("speech", "slices", requests={"nvidia.com/mig-3g.40gb": 2, "cpu": 9}))
    sim.pods.append(SimPod("speech", "unknown-slice", requests={"nvidia.com/mig-4g.40gb": 1}))
    sim.pods.append(SimPod("speech", "replica", requests={"nvidia.com/gpu.shared": 1}))
    sim.namespace_labels = {
        "robots": {"team": "robotics"},
        "vision-lent": {"team": "speech"},
        "vision": {"team": "speech"},
    }
    return sim


def watts(limit, activity):
    return limit * (0.12 + 0.85 * activity)


NODES = {  # installed, reporting, allocated, free, unavailable, busy, stranded, unmeasured
    "half": (2, 2, 1, 0, 1, 0.5, 0.5, 0),
    "dark": (2, 2, 2, 0, 0, 0, 0, 2),
    "garbled": (2, 2, 2, 0, 0, 0.5, 0.5, 1),
    "down": (2, 0, 1, 0, 1, 0, 0, 1),
    "frozen": (2, 2, 1, 1, 0, 0, 0, 1),
    "mixed": (2, 2, 4 / 7, 8 / 7, 2 / 7, 3 / 7, 1 / 7, 0),
    "single": (8, 8, 5 / 7, 27 / 7, 24 / 7, 0.5, 1.5 / 7, 0),
    "a30": (1, 1, 0.5, 0.5, 0, 0.2, 0.3, 0),
    "shared": (1, 1, 0.5, 0.5, 0, 0.2, 0.3, 0),
    "gaming": (2, 2, 1, 1, 0, 0.5, 0.5, 0),
    "spot": (4, 4, 2, 2, 0, 1, 1, 0),
    "steady": (1, 1, 1, 0, 0, 0.5, 0.5, 0),
    "stray": (1, 1, 0.25, 0.75, 0, 0.2, 0.05, 0),
}
QUANTITIES = ("installed", "reporting", "allocated", "free", "unavailable", "busy", "stranded", "unmeasured")
EVERYTHING = '{__name__=~"(gpu|pod|node|pool|namespace|team|cluster|fleet):.+"}'


class Answers:
    def __init__(self, samples):
        self.samples = samples

    def by(self, record, *labels, **matching):
        totals = {}
        for series, value in self.samples:
            if series["__name__"] == record and matching.items() <= series.items():
                key = "/".join(series.get(label, "") for label in labels)
                totals[key] = totals.get(key, 0) + value
        return totals

    def total(self, record, **matching):
        return self.by(record, **matching)[""]


def evaluate(promtool, folder, result, series, minute=7):
    return Answers(ask(promtool, folder, result, series, [(minute, EVERYTHING)])[minute, EVERYTHING])


def pools_of(result):
    return {pool.name: pool for pool in result.plan.fleet.clusters[0].pools}


@pytest.fixture(scope="module")
def ledger(promtool, tmp_path_factory):
    """Every kube-state-metrics series comes twice, as it does while that has two pods."""
    folder = tmp_path_factory.mktemp("ledger")
    result = compiled(folder, spec(POOLS, teams=TEAMS, team_label="team"))
    series = simulate(result, busy_cluster(pools_of(result)), minutes=7)
    series |= {
        name.replace('instance="system-0"', 'instance="second"'): v
        for name, v in series.items()
        if name.startswith("kube_")
    }
    return evaluate(promtool, folder, result, series)


@pytest.mark.parametrize("quantity", QUANTITIES)
def test_each_node_and_the_totals(ledger, quantity):
    right = {node: row[QUANTITIES.index(quantity)] for node, row in NODES.items()}
    assert ledger.by(f"node:gpus_{quantity}:sum", "node") == pytest.approx(right, abs=1e-6)
    for level in ("pool", "cluster", "fleet"):
        assert ledger.total(f"{level}:gpus_{quantity}:sum") == pytest.approx(sum(right.values()))


@pytest.mark.parametrize("level", ["pod", "node", "pool", "namespace", "team", "cluster", "fleet"])
def test_both_identities_hold_series_by_series(ledger, level):
    labels = ("node", "pool", "namespace", "pod", "team", "cluster")
    identities = [("allocated", ("busy", "stranded", "unmeasured"))]
    if level in ("node", "pool", "cluster", "fleet"):
        identities.append(("installed", ("allocated", "free", "unavailable")))
    for whole, parts in identities:
        wholes = ledger.by(f"{level}:gpus_{whole}:sum", *labels)
        terms = [ledger.by(f"{level}:gpus_{part}:sum", *labels) for part in parts]
        assert wholes
        assert {key: sum(term[key] for term in terms) for key in wholes} == pytest.approx(wholes)


def test_a_team_is_by_name_then_label_then_glob(ledger):
    assert set(ledger.by("namespace:gpus_allocated:sum", "namespace", "team")) == {
        f"vision/{ODD_TEAM}",
        f"vision-dev/{ODD_TEAM}",
        "vision-loan/speech",
        "vision-lent/speech",
        "speech/speech",
        "robots/robotics",
        "sandbox/unassigned",
    }
    assert ledger.by("team:gpus_allocated:sum", "team") == pytest.approx(
        {
            ODD_TEAM: 1 + 2 + 3 / 7 + 5 / 7 + 0.5 + 0.25,
            "speech": 2 + 1 + 1 + 1 / 7 + 0.25 + 2,
            "robotics": 1,
            "unassigned": 1.25,
        }
    )


def test_each_node_is_in_its_pool(ledger):
    sizes = {"train": 10, "mixed": 2, "single": 8, "a30": 1, "shared": 1, "gaming": 2, "elastic": 5, "undeclared": 1}
    assert ledger.by("node:gpus_installed:sum", "pool") == sizes


def test_queued_pods_are_pending_at_their_share(ledger):
    assert ledger.by("team:gpus_pending:sum", "team") == pytest.approx({ODD_TEAM: 64, "speech": 6 / 7 + 4 / 7 + 1 / 8})
    assert ledger.total("fleet:gpus_pending:sum") == pytest.approx(64 + 10 / 7 + 1 / 8)


def test_a_shared_or_sliced_card_draws_its_power_once(ledger):
    power = ledger.by("node:gpu_power_watts:sum", "node")
    assert power["shared"] == pytest.approx(watts(72, 0.4))
    assert power["mixed"] == pytest.approx(watts(400, 3 / 7) + watts(400, 0), abs=0.01)
    share = ledger.total("team:gpu_power_watts:sum", team="speech", pool="mixed")
    assert share == pytest.approx(watts(400, 3 / 7) / 7, abs=0.01)


def test_cost_follows_the_nodes_price_and_an_unpriced_gpu_adds_no_series(ledger):
    costs = {"half": 2, "dark": 4, "garbled": 4, "down": 2, "frozen": 2, "spot": 1, "steady": 1.5}
    assert ledger.by("node:gpu_cost_per_hour:sum", "node") == costs
    assert ledger.by("team:gpu_cost_per_hour:sum", "team") == {ODD_TEAM: 6, "speech": 9, "robotics": 1.5}
    assert ledger.total("fleet:gpu_cost_per_hour:sum") == 16.5


def test_the_per_card_layer_has_one_series_a_card_and_no_pod(ledger):
    cards = [labels for labels, _ in ledger.samples if labels["__name__"].startswith("gpu:")]
    assert all(
        {"cluster", "node", "gpu", "UUID"} <= set(card) and not {"pod", "namespace"} & set(card) for card in cards
    )
    assert ledger.by("gpu:sm_active:ratio", "gpu", node="mixed") == pytest.approx({"0": 3 / 7, "1": 0})
    assert ledger.by("gpu:utilization:ratio", "gpu", node="mixed") == pytest.approx({"0": 3 / 7, "1": 0})
    assert ledger.by("gpu:sm_active:ratio", "gpu", node="garbled") == {"0": 0.5}
    assert ledger.by("gpu:utilization:ratio", "gpu", node="gaming") == {"0": 0.5, "1": 0}
    assert ledger.by("gpu:sm_active:ratio", node="gaming") == ledger.by("gpu:sm_active:ratio", node="frozen") == {}
    assert ledger.total("gpu:power_of_limit:ratio", node="shared") == pytest.approx(0.46)


def test_without_feature_discovery_the_pools_give_the_facts(promtool, tmp_path):
    pools = {name: POOLS[name] | {"selector": {"pool": name}} for name in ("mixed", "single", "a30", "shared")}
    result, sim = compiled(tmp_path, spec(pools)), SimCluster()
    for name, pool in pools_of(result).items():
        node = add_node(sim, name, pool)
        node.labels = {"pool": name}
        start_pod(sim, "vision", name, node, free_units(node)[:1], 1)
    ledger = evaluate(promtool, tmp_path, result, simulate(result, sim), minute=1)
    assert ledger.by("node:gpus_installed:sum", "node") == {"mixed": 2, "single": 8, "a30": 1, "shared": 1}
    assert ledger.by("node:gpus_busy:sum", "node") == pytest.approx(
        {"mixed": 3 / 7, "single": 1 / 7, "a30": 0.5, "shared": 1 / 8}
    )


def test_the_live_cluster_wins_over_the_spec(promtool, tmp_path):
    result, sim = compiled(tmp_path, spec({"mixed": POOLS["mixed"], "train": POOLS["train"]})), SimCluster()
    mixed, train = pools_of(result).values()
    relaid = add_node(sim, "relaid", replace(mixed, mig=Mig(False, {"2g.20gb": 3})))
    start_pod(sim, "vision", "new-layout", relaid, free_units(relaid)[:2], 1)
    both = add_node(sim, "both", mixed)
    both.cards[1] = replace(add_node(SimCluster(), "both", train).cards[1], model=both.cards[1].model)
    both.labels["nvidia.com/gpu.count"] = "1"  # feature discovery counts only the whole cards of such a node
    unplugged = add_node(sim, "unplugged", train)
    start_pod(sim, "vision", "running", unplugged, free_units(unplugged), 1)
    add_node(sim, "large", train, cards=16)
    series = simulate(result, sim)
    series = {
        name: v
        for name, v in series.items()
        if not ("capacity" in name and 'node="unplugged", resource="nvidia' in name)
    }
    request = 'namespace="a", pod="b", uid="c", node="large", resource="nvidia_com_gpu"'
    for count in (2, 3):
        series[f'kube_pod_init_container_resource_requests{{{request}, container="init-{count}"}}'] = f"{count}x9"
    ledger = evaluate(promtool, tmp_path, result, series, minute=1)
    assert ledger.by("node:gpus_installed:sum", "node") == {"relaid": 2, "both": 2, "unplugged": 2, "large": 16}
    assert ledger.by("node:gpus_allocated:sum", "node") == pytest.approx(
        {"relaid": 4 / 7, "both": 0, "unplugged": 2, "large": 3}
    )


def test_recording_goes_on_while_a_former_owner_and_pool_linger(promtool, tmp_path):
    """After a restart with a changed spec, the old series get no stale marker."""
    result, sim = compiled(tmp_path, spec(teams={"new": {"namespaces": ["vision"]}})), SimCluster()
    node = add_node(sim, "node", pools_of(result)["train"])
    start_pod(sim, "vision", "job", node, free_units(node), 0.5)
    left_over = {
        'namespace:gpu_team:info{cluster="east", namespace="vision", team="old"}': "1",
        'node:gpu_pool:info{cluster="east", node="node", pool="old"}': "1",
        'node:gpus_allocated:sum{cluster="east", node="node", pool="older"}': "4",
    }
    late = {name: f"_ {values}" for name, values in simulate(result, sim).items()}
    ledger = evaluate(promtool, tmp_path, result, late | left_over, minute=2)
    assert ledger.by("team:gpus_allocated:sum", "team", "pool") == {"new/train": 4}
    assert ledger.total("cluster:gpus_allocated:sum") == ledger.total("cluster:gpus_installed:sum") == 4


def test_no_gpu_node_is_zero_and_no_inventory_is_no_data(promtool, tmp_path):
    result, sim = compiled(tmp_path, spec()), SimCluster()
    series = simulate(result, sim, {3: lambda: sim.control.state.update({"kube-state-metrics": "absent"})})
    assert evaluate(promtool, tmp_path, result, series, minute=2).by("fleet:gpus_installed:sum") == {"": 0}
    assert evaluate(promtool, tmp_path, result, series, minute=4).by("fleet:gpus_installed:sum") == {}
