"""`fleetgen remediate` on a real kube-apiserver. The tests play its kubelets and controllers."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
import yaml

from fleetgen.cli import main
from fleetgen.commands.operations.cluster import KubernetesError
from fleetgen.commands.operations.diag.request import CheckRequest
from fleetgen.commands.operations.remediate import drain
from fleetgen.commands.operations.remediate.nodes import NodeView
from fleetgen.commands.operations.remediate.plan import time_of
from fleetgen.commands.simulate.faults import injector_for
from fleetgen.commands.simulate.harness import serving
from fleetgen.process import programs
from fleetgen.process.servers import HOST
from tests.support import compiled, spec
from tests.support.clusters import pod, real_cluster
from tests.support.kubernetes import certificate
from tests.support.repairs import BAD_LINK, BROKEN, CARDS, LABEL, World, end_pods, finish_jobs, gpu_node

pytestmark = pytest.mark.long(seconds=40)


@pytest.fixture(scope="module")
def cluster(program, tmp_path_factory):
    with real_cluster(program, tmp_path_factory.mktemp("kubernetes")) as real:
        yield real


@contextmanager
def kubelet(cluster, folder):
    """Ends evicted pods and runs Jobs. Yields the part of a node's status that leads the server to their logs."""
    logs, stop = {}, threading.Event()

    class Logs(BaseHTTPRequestHandler):
        def do_GET(self):
            text = logs[tuple(self.path.split("/")[2:4])]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *arguments):
            pass

    def work():
        while not stop.is_set():
            end_pods(cluster)
            finish_jobs(cluster, logs)
            server.handle_request()

    key, signed = certificate(folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(signed, key)
    with HTTPServer((HOST, 0), Logs) as server:
        server.socket, server.timeout = tls.wrap_socket(server.socket, server_side=True), 0.7
        (thread := threading.Thread(target=work)).start()
        try:
            endpoint = {"kubeletEndpoint": {"Port": server.server_port}}
            yield {"addresses": [{"type": "InternalIP", "address": HOST}], "daemonEndpoints": endpoint}
        finally:
            stop.set()
            thread.join()


def test_a_simulated_fault_is_planned_approved_drained_checked_and_returned(cluster, program, tmp_path, capsys):
    program("prometheus")
    pools = {"train": {"model": "h100", "nodes": 2, "gpus_per_node": CARDS}}
    settings = {"teams": {"vision": {"namespaces": "vision"}}, "alerts": {BROKEN: {"for": "0s"}}}
    sources = {"training": True, "scheduler": {"kueue": "kueue-system"}}  # with which pods' ages are simulated
    result = compiled(tmp_path, spec(pools, {"sources": sources}, **settings))
    injector, name, path = injector_for(result.plan.clusters[0]), "sim-train-0", tmp_path / "plan.yaml"
    sim, card = injector.sim, injector.start(f"row-remap-failure@{name}/1", 0).location.sim_object

    for namespace in "monitoring", "gpu-operator":
        cluster.namespace(namespace)
    rights = result.files["clusters/east/optional/remediation-rights.yaml"].decode()
    programs.run("kubectl", f"--kubeconfig={cluster.kubeconfig}", "create", "-f", "-", stdin=rights).check_returncode()
    account = cluster.kubeconfig_of("fleetgen-remediate", "monitoring")
    applying = ["remediate", "--apply", str(path), "--approved-by", "sre", "--kubeconfig", str(account), "--wait", "5m"]

    def pods_of(node):
        return sorted(item["metadata"]["name"] for item in cluster.list("pods", fields=f"spec.nodeName={node}"))

    with kubelet(cluster, tmp_path) as reachable:
        for each in sim.nodes:
            stored = cluster.add(gpu_node(each.name))
            cluster.set_status("nodes", each.name, reachable)
            each.state["created"] = time_of(stored["metadata"]["creationTimestamp"])
        cluster.add(*(pod(each.name, each.namespace, each.node) for each in sim.pods if each.bound))
        cluster.add(pod("exporter-0", "gpu-operator", name, 0, "DaemonSet"))
        elsewhere = pods_of("sim-train-1")

        with serving(result, sim, every=1, flags=["--web.enable-admin-api"]) as harness:
            prometheus = harness.prometheus
            planning = ["remediate", str(tmp_path / "fleet.yaml"), "--prometheus", prometheus.url, "-o", str(path)]
            shown = f'ALERTS{{alertname="{BROKEN}", alertstate="firing"}} and on (node) node:gpu_fault:info'
            settled = f"{shown} and on (node) node:gpus_allocated:sum and on (node) pod:gpu_workload:info"
            prometheus.until(lambda: prometheus.client.query(settled), "the fault")

            assert main(planning) == 0
            (planned,) = yaml.safe_load(path.read_text())["nodes"]
            assert (planned["node"], planned["repair"]["actions"]) == (name, ["replace"])
            assert [(entry["fault"], entry["labels"]["UUID"]) for entry in planned["evidence"]] == [(BROKEN, card.uuid)]
            lost = {job["job"].partition("/")[2]: job for job in planned["jobs_lost"]}
            assert lost.keys() == {each.state["job"] for each in sim.pods if each.node == name}
            training = lost["sim-training-0"]
            assert (training["team"], training["age"]) == ("vision", "1h0m")
            assert training["other_ranks"] == ["sim-training-0-1 on sim-train-1"]

            assert main(applying) == 1
            assert f"--repaired {name}" in capsys.readouterr().out
            assert (pods_of(name), pods_of("sim-train-1")) == (["exporter-0"], elsewhere)
            assert NodeView(cluster.get("nodes", name)).cordoned

            # The card is replaced. Forgetting the old one stands for the five minutes for which a fault lingers.
            forget = f"api/v1/admin/tsdb/delete_series?{urlencode({'match[]': f'{{UUID={json.dumps(card.uuid)}}}'})}"
            injector.heal("all")
            card.state["replaced"] = True
            sim.nodes[0].state |= {"cordoned": True, "drained": True, "labels": {LABEL: "repair"}}
            harness.refresh()

            def under_way_without_a_fault():
                prometheus.client.request(forget, b"")
                new_card = f'gpu:reporting:info{{UUID="{card.uuid}"}} and on (node) node:gpu_remediation:info'
                return prometheus.client.query(f"{new_card} unless on (node) pod:gpus_allocated:sum")

            prometheus.until(under_way_without_a_fault, "the new card")
            prometheus.client.request(forget, b"")
            assert main([*planning[:-1], str(tmp_path / "later.yaml")]) == 0
            assert "under way, at the step `repair`" in capsys.readouterr().out
            assert main([*applying, "--repaired", name]) == 0

    returned = NodeView(cluster.get("nodes", name))
    assert (returned.cordoned, returned.labelled, returned.labels["fleetgen/diag-verdict"]) == (False, False, "passed")
    course = ["Labelled", "Cordoned", "Drained", "NeedsPerson", "Repaired", "Checking", "Verified", "Returned"]
    lines = [json.loads(line) for line in (tmp_path / "fleetgen-audit.jsonl").read_text().splitlines()]
    assert [line["event"] for line in lines if line["event"] in course] == course
    described = programs.run("kubectl", f"--kubeconfig={cluster.kubeconfig}", "describe", "node", name).stdout
    assert [step for step in course if f"Remediation{step}" not in described] == []

    # The rights that only other courses of a check need, and some that the account must not have.
    def allowed(verb, resource, namespace):
        group, _, plural = resource.rpartition("/")
        attributes = {"verb": verb, "group": group, "resource": plural, "namespace": namespace}
        review = {"user": "system:serviceaccount:monitoring:fleetgen-remediate", "resourceAttributes": attributes}
        kind = "subjectaccessreviews.authorization.k8s.io"
        return cluster.request("POST", kind, body={"spec": review})["status"]["allowed"]

    assert allowed("delete", "batch/jobs", "gpu-operator")
    assert allowed("list", "events", "gpu-operator")
    assert allowed("create", "resource.k8s.io/resourceclaimtemplates", "gpu-operator")
    assert allowed("get", "resource.k8s.io/resourceclaims", "vision")
    for denied in ("delete", "pods", "vision"), ("create", "batch/jobs", "vision"), ("delete", "nodes", ""):
        assert not allowed(*denied)


def budget(namespace, name="budget", computed=True, **more):
    """A budget that allows no disruption. It has a status only once a controller has computed one."""
    counts = {"disruptionsAllowed": 0, "currentHealthy": 0, "desiredHealthy": 1, "expectedPods": 1}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"minAvailable": 1, "selector": {}, **more},
        **({"status": {"observedGeneration": 1, **counts}} if computed else {}),
    }


ALWAYS = {"unhealthyPodEvictionPolicy": "AlwaysAllow"}
# Each case has the pod's options, its budgets' options, the reply, and some of its words.
REPLIES = {
    "allowed": ({}, [], "accepted", ""),
    "ownerless": ({"owner": None}, [], "accepted", ""),
    "budget": ({}, [{"name": "keep-one"}], "blocked", "keep-one needs 1 healthy"),
    "uncomputed": ({}, [{"computed": False}], "blocked", "still being processed"),
    "two-budgets": ({}, [{}, {"name": "other"}], "refused", "more than one"),
    "unready": ({"ready": False}, [{}], "blocked", "needs 1 healthy"),
    "unready-allowed": ({"ready": False}, [ALWAYS], "accepted", ""),
    "pending": ({"phase": "Pending"}, [{}], "accepted", ""),
    "succeeded": ({"phase": "Succeeded"}, [{}], "accepted", ""),
}


def started(cluster, case, options=None, budgets=()):
    uid = cluster.add(pod("job-0", case, case, **options or {}))["metadata"]["uid"]
    for each in budgets:
        cluster.add(budget(case, **each))
    return drain.NodePod(case, "job-0", uid, holds_gpus=True, owned=True, terminating=False)


def untouched(cluster, case):
    found = cluster.get("pods", "job-0", case)
    return found is not None and "deletionTimestamp" not in found["metadata"]


@pytest.mark.parametrize("case", REPLIES)
def test_each_reply_to_an_eviction(cluster, case):
    options, budgets, outcome, words = REPLIES[case]
    reply = drain.evict(cluster.kubectl, started(cluster, case, options, budgets))
    assert (reply.outcome, untouched(cluster, case)) == (outcome, outcome != "accepted")
    assert words in reply.why


def test_an_evicted_pod_is_there_until_its_kubelet_ends_it_and_its_successor_is_safe(cluster):
    first = started(cluster, "twice")
    assert [drain.evict(cluster.kubectl, first).outcome for _ in range(2)] == ["accepted"] * 2
    checks = CheckRequest("", level=3, communication=False, cards=1)
    assert [each.terminating for each in drain.pods_to_drain(cluster, "twice", (), None, checks)] == [True]
    cluster.remove("pods", "job-0", "twice")
    assert drain.evict(cluster.kubectl, first).outcome == "gone"
    started(cluster, "twice")
    assert (drain.evict(cluster.kubectl, first).outcome, untouched(cluster, "twice")) == ("gone", True)


def test_a_dry_run_has_the_same_replies_and_touches_nothing(cluster):
    uid = started(cluster, "dry").uid
    cluster.kubectl.evict("job-0", "dry", uid, dry_run=True)
    cluster.add(budget("dry"))
    with pytest.raises(KubernetesError) as caught:
        cluster.kubectl.evict("job-0", "dry", uid, dry_run=True)
    assert (caught.value.code, untouched(cluster, "dry")) == (429, True)


def test_a_budget_holds_up_a_drain_and_a_cordon_that_a_person_set_anew_is_theirs(cluster, tmp_path):
    world = World(tmp_path, ["held"], cluster)
    kubectl = cluster.kubectl  # for the requests that this is about. The others are quicker without it
    world.kube = SimpleNamespace(
        get=kubectl.get, patch=kubectl.patch, evict=kubectl.evict, list=cluster.list, create=cluster.create
    )
    cluster.add(pod("job-0", "held", "held"), budget("held", "keep-one"))
    world.faults["held"] = [BAD_LINK]
    world.plan()
    assert world.apply(wait=0) == {"held": "waiting"}
    assert "keep-one" in world.last["held"].message
    node = NodeView(world.node("held"))
    assert node.has_own_cordon(node.progress())
    world.cordon("held", False)
    with pytest.raises(KubernetesError) as caught:
        cluster.kubectl.patch("nodes", "held", {}, version=node.metadata["resourceVersion"])
    assert caught.value.code == 409
    world.cordon("held")
    world.faults.clear()
    assert (world.apply(wait=0), world.cordoned(), untouched(cluster, "held")) == ({"held": "done"}, ["held"], True)
