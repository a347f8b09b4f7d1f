"""`fleetgen bench --record-on`, with kubectl and a real API server."""

import time

import pytest

from fleetgen.commands.operations.bench.node_labels import labellable_nodes, record
from tests.support.bench import bench, generator_calls
from tests.support.clusters import node, real_cluster


@pytest.fixture(scope="module")
def cluster(program, tmp_path_factory):
    with real_cluster(program, tmp_path_factory.mktemp("cluster")) as running:
        running.add(*(node(name, {"pool": "serve"}) for name in "abcde"))
        yield running


def labels(cluster, name):
    return cluster.get("nodes", name)["metadata"]["labels"]


def test_the_named_nodes_get_the_last_verdict_and_its_time(cluster, tmp_path):
    flags, before = ("--concurrency=1", f"--kubeconfig={cluster.kubeconfig}"), int(time.time())
    assert bench(tmp_path, *flags, "--record-on=a,b").returncode == 0
    assert bench(tmp_path, *flags, "--record-on=b", faults={1: "crash"}).returncode == 1
    for name, verdict in ("a", "passed"), ("b", "could-not-run"):
        found = labels(cluster, name)
        assert before <= int(found.pop("fleetgen/bench-time")) <= time.time()
        assert found == {"pool": "serve", "fleetgen/bench-verdict": verdict}
    assert labels(cluster, "c") == {"pool": "serve"}


def test_a_missing_node_or_right_is_refused_before_any_load(cluster, tmp_path):
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "reader"}}
    rules = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": "bench"}]
    cluster.namespace("bench")
    cluster.add(
        rbac | {"kind": "ClusterRole", "rules": rules},
        rbac
        | {"kind": "ClusterRoleBinding", "subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": "reader"}},
    )
    reader = cluster.kubeconfig_of("default", "bench")
    for kubeconfig, names, message in (cluster.kubeconfig, "c,gone", "not found"), (reader, "c", "cannot patch"):
        result = bench(tmp_path, f"--kubeconfig={kubeconfig}", f"--record-on={names}")
        assert (result.returncode, generator_calls(tmp_path)) == (1, [])
        assert message in result.stderr
    assert labels(cluster, "c") == {"pool": "serve"}


def test_a_node_that_was_replaced_during_the_sweep_gets_no_verdict(cluster):
    nodes = labellable_nodes(cluster.kubectl, ["d", "e"])
    cluster.remove("nodes", "d")
    cluster.add(node("d", {"pool": "new"}))
    (problem,) = record(cluster.kubectl, nodes, "passed", 1800000000)
    assert "nodes d" in problem.cause
    assert labels(cluster, "d") == {"pool": "new"}
    assert labels(cluster, "e")["fleetgen/bench-time"] == "1800000000"
