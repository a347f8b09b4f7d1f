"""The pod labels that a spec lists reach the metrics, and no others do."""

from fleetgen.sim import build
from tests.support import ask, compiled, simulate, spec


def test_only_listed_pod_labels_reach_the_metrics(tmp_path, program):
    result = compiled(tmp_path, spec(pod_labels={"example.com/jobId": {"values": 5}}, teams={"a": {"namespaces": "a"}}))
    sim = build.empty_cluster(result.plan.clusters[0].context, lambda pool: 1)
    node = sim.nodes[0]
    build.start_pod(sim, "a", "train", node, build.free_units(node), 0.5).labels |= {
        "example.com/jobId": "7",
        "x": "y",
    }
    build.start_pod(sim, "a", "web", node, [], 0).labels["example.com/jobId"] = "8"
    query = (2, "pod:gpu_labels:info * 1")
    answers = ask(program("promtool"), tmp_path, result, simulate(result, sim, minutes=2), [query])
    labels = {"cluster": "east", "namespace": "a", "pod": "train", "team": "a", "label_example_com_job_id": "7"}
    assert answers[query] == [(labels, 1)]
