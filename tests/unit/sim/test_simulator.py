"""The simulator's workloads, its fault injector and its relabeling."""

import pytest

from fleetgen.commands.simulate.faults import injector_for
from fleetgen.problems import RefusedError
from fleetgen.sim import workloads
from fleetgen.sim.relabel import relabeled
from tests.support import compiled, spec

HOUR = 3600


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("simulator"), spec()).plan.clusters[0]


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


def test_relabeling_follows_prometheus():
    rules = [
        {"source_labels": ["a", "b"], "regex": "(.+);(.+)", "target_label": "c", "replacement": "${2}-$1-$1x-$$"},
        {"source_labels": ["a"], "regex": "x", "target_label": "unanchored"},
        {"source_labels": ["none"], "target_label": "a"},
        {"action": "labeldrop", "regex": "b"},
    ]
    assert relabeled({"a": "xy", "b": "z", "bb": "1"}, rules) == {"bb": "1", "c": "z-xy--$"}
    assert relabeled({"a": "xy"}, [{"action": "keep", "source_labels": ["a"], "regex": "x"}]) is None
