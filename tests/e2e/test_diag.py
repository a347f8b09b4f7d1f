"""`fleetgen diag` against a real kube-apiserver. It has no kubelet, so the tests write each pod's status and log."""

import json

import pytest

from fleetgen.cli import main
from fleetgen.commands.operations.cluster import KubeClient
from fleetgen.commands.operations.diag.jobs import objects_for
from fleetgen.commands.operations.diag.request import CheckRequest
from tests.support import spec, write_spec
from tests.support.check_results import all_reduce, dcgm4, styled
from tests.support.clusters import node, pod, real_cluster

JOBS, NAMESPACE = "jobs.batch", "gpu-operator"
POOLS = {
    "train": {"model": "h100", "nodes": 2, "gpus_per_node": 2, "selector": {"pool": "train"}},
    "amd": {"model": "mi300x", "nodes": 1, "gpus_per_node": 8, "selector": {"pool": "amd"}},
}


@pytest.fixture(scope="module")
def cluster(program, tmp_path_factory):
    with real_cluster(program, tmp_path_factory.mktemp("diag")) as running:
        running.namespace(NAMESPACE)
        runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}}
        running.request("POST", "runtimeclasses.node.k8s.io", body=runtime | {"handler": "nvidia"})
        yield running


@pytest.fixture
def diag(cluster, tmp_path, capsys):
    path = write_spec(tmp_path, spec(POOLS))

    def call(*arguments):
        status = main(["diag", str(path), *arguments, "--kubeconfig", str(cluster.kubeconfig)])
        return status, "".join(capsys.readouterr())

    return call


def pod_of(job, name):
    owner = {"apiVersion": "batch/v1", "kind": "Job", **{key: job["metadata"][key] for key in ("name", "uid")}}
    template = job["spec"]["template"]
    metadata = template["metadata"] | {"name": name, "namespace": NAMESPACE, "ownerReferences": [owner]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


@pytest.mark.parametrize("access", ["runtime", "nri", "claim", "gke"])
def test_the_server_accepts_each_kind_of_job_and_its_pod(cluster, access):
    cluster.patch("namespaces", NAMESPACE, {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}})
    request = CheckRequest("NVIDIA", 3, True, 8, (), "", NAMESPACE, "a", "b", ("login",), access)
    for check in request.checks:
        *needs, job = objects_for(check, f"{access}.{'ip-10-0-0-1.' * 8}internal", request)
        strict = {"namespace": NAMESPACE, "dryRun": "All", "fieldValidation": "Strict"}
        for template in needs:
            stored = cluster.request("POST", "resourceclaimtemplates.resource.k8s.io", body=template, **strict)
            assert stored["spec"]["spec"]["devices"]["requests"][0]["exactly"]["adminAccess"]
        made = cluster.request(
            "POST", "pods", body=pod_of(cluster.request("POST", JOBS, body=job, **strict), "p"), **strict
        )
        assert (bool(needs), "nodeName" in made["spec"]) == (access == "claim", access != "claim")


def test_a_node_is_refused_while_busy_and_then_checked_and_labelled(cluster, diag, monkeypatch):
    cluster.add(node("a", {"pool": "train"}, gpus=0, unschedulable=True), pod("job-0", "lab", "a"))
    status, said = diag("a")
    assert (status, "lab/job-0" in said, cluster.list(JOBS, NAMESPACE)) == (1, True, ())
    cluster.remove("pods", "job-0", "lab")
    logs = {"diag": styled(dcgm4()), "nccl": all_reduce()}
    monkeypatch.setattr(KubeClient, "logs", lambda self, name, namespace: logs[name])
    ended = {"name": "check", "state": {"terminated": {"exitCode": 0, "finishedAt": "2027-01-15T08:00:00Z"}}}
    for check in logs:
        status, said = diag("a", "--no-wait")
        assert (status, "are running" in said) == (1, True)
        job = cluster.get(JOBS, f"fleetgen-check-{check}-a", NAMESPACE)
        cluster.add(pod_of(job, check) | {"status": {"phase": "Succeeded", "containerStatuses": [ended]}})
    status, said = diag("a")
    assert (status, "Node a: passed." in said, len(cluster.list(JOBS, NAMESPACE))) == (0, True, 2)
    labels = cluster.get("nodes", "a")["metadata"]["labels"]
    assert [labels["fleetgen/diag-verdict"], labels["fleetgen/nccl-time"]] == ["passed", "1800000000"]


def test_an_amd_node_takes_a_persons_record(cluster, diag):
    cluster.add(node("b", {"pool": "amd"}, unschedulable=True))
    status, said = diag("b")
    assert (status, "AMD's cards" in said, "--record passed" in said) == (1, True, True)
    assert diag("b", "--record", "passed", "--by", "on-call (Zürich)", "--note", 'ran "all" of $TESTS')[0] == 0
    metadata = cluster.get("nodes", "b")["metadata"]
    assert metadata["labels"]["fleetgen/diag-verdict"] == "passed"
    summary = json.loads(metadata["annotations"]["fleetgen/last-check"])["summary"]
    assert summary == 'on-call (Zürich) checked the node: ran "all" of $TESTS'
