"""The simulator's parts that need no server."""

import pytest

from fleetgen.commands.simulate.backfill import Extent
from fleetgen.commands.simulate.faults import injector_for
from fleetgen.commands.simulate.harness import targets
from fleetgen.commands.simulate.simulation import MAX_CARDS, scaled
from fleetgen.compiler import compile_spec
from fleetgen.problems import RefusedError
from fleetgen.sim import workloads
from fleetgen.sim.relabel import relabeled
from tests.support import POOL, ROOT, compiled, spec

HOUR = 3600


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("drill"), spec()).plan.clusters[0]


def activity(shape, seconds):
    return [shape("seed", second)["activity"] for second in seconds]


def test_the_workloads_have_their_shapes():
    hour = range(0, HOUR, 60)
    assert sum(value < 0.1 for value in activity(workloads.training, hour)) == 2
    assert sorted(activity(workloads.training, hour))[2] >= 0.65
    assert max(activity(workloads.inference, [14 * HOUR])) < 0.3 < 0.5 < min(activity(workloads.inference, [2 * HOUR]))
    assert sum(value > 0 for value in activity(workloads.notebook, range(0, 50 * 60, 60))) == 5


def test_a_seed_decides_the_workloads(cluster):
    first, again, other = ([pod.state for pod in injector_for(cluster, seed).sim.pods] for seed in (1, 1, 2))
    assert first == again != other


def test_faults_on_one_subject_heal_in_any_order_and_an_event_ends_by_itself(cluster):
    injector = injector_for(cluster)
    node = injector.sim.nodes[1]

    def shown(second):
        injector.advance(second)
        with injector.sim.with_derived_states():
            return node.state.get("exporter"), node.cards[2].state.get("xid")

    for order in ("exporter-frozen@sim-train-1", "exporter-down@sim-train-1", "xid-hardware@GPU-sim-train-1-2"):
        injector.start(order, 10)
    assert [shown(9), shown(10), shown(310)] == [(None, None), ("down", 48), ("down", None)]
    injector.heal("exporter-frozen")
    assert shown(320) == ("down", None)
    injector.heal("exporter-down@sim-train-1")
    assert shown(320) == (None, None)
    with pytest.raises(RefusedError, match="not in force"):
        injector.heal("exporter-down")


def test_a_huge_cluster_is_scaled_down_with_its_minimums(tmp_path):
    pools = {"train": POOL | {"nodes": 2000, "gpus_per_node": 8}, "one": POOL | {"model": "l4", "nodes": 1}}
    result = compiled(tmp_path, spec(pools))
    train, one = scaled(result, result.plan.clusters[0])[1].context.pools
    assert 0.99 * MAX_CARDS < train.cards <= MAX_CARDS
    assert (train.nodes.min, one.nodes.fixed) == (train.nodes.max, 1)


@pytest.mark.parametrize("series", [500, 100_000])
@pytest.mark.parametrize(("interval", "wanted"), [(5, 48 * HOUR), (30, None), (300, None)])
def test_a_history_covers_its_faults_and_can_be_queried(series, interval, wanted):
    window = max(300, 4 * interval)
    extent = Extent.fitting(series, interval, window, HOUR, wanted)
    assert extent.length >= max(HOUR + window, wanted or 0)
    assert extent.length / extent.step < 11_000  # the most points that Prometheus gives for a range
    assert (extent.step % interval, 2 * extent.step < window) == (0, True)


def test_relabeling_follows_prometheus():
    rules = [
        {"source_labels": ["a", "b"], "regex": "(.+);(.+)", "target_label": "c", "replacement": "${2}-$1-$1x-$$"},
        {"source_labels": ["a"], "regex": "x", "target_label": "unanchored"},
        {"source_labels": ["none"], "target_label": "a"},
        {"action": "labeldrop", "regex": "b"},
    ]
    assert relabeled({"a": "xy", "b": "z", "bb": "1"}, rules) == {"bb": "1", "c": "z-xy--$"}
    assert relabeled({"a": "xy"}, [{"action": "keep", "source_labels": ["a"], "regex": "x"}]) is None


def test_no_address_or_secret_of_a_spec_is_used():
    result = compile_spec(ROOT / "specs/ai-factory.yaml")
    (cluster,) = result.plan.clusters
    with targets(result, cluster, injector_for(cluster).sim) as harness:
        configs = harness.scrape_configs()
        pages = harness.simulation.scrape(harness.sim, 0)
        found = [relabeled(harness.discovered(page), configs[page.source]["relabel_configs"]) for page in pages]
    assert any("example.com" in labels.get("__param_target", "") for labels in found)
    assert {labels["__address__"].partition(":")[0] for labels in found} == {"127.0.0.1"}
    assert "vast-metrics" not in str(list(configs.values()))
