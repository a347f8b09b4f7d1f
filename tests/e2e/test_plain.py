"""The `plain` stack's files in the real tools, and its discovery on a real API server with only the emitted rights."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from fleetgen.commands.test.verify import verify
from fleetgen.process import programs
from tests.support import ROOT, compiled, example, spec, unpack
from tests.support.kubernetes import api_server

pytestmark = pytest.mark.long(seconds=20)

ADDRESS = "192.0.2.7"  # nothing is scraped, so nothing is sent there
SOURCES = {
    "inference": {"selector": {"app": "vllm"}, "port": "api", "replicas": 1},
    "bmc": {"protocol": "ipmi", "exporter": "ipmi.example.com:9290", "address": "{node}-bmc.example.com"},
}


def test_fleetgen_test_gives_both_files_to_their_tools_and_fails_on_a_wrong_key(program):
    program("promtool"), program("amtool")
    output = example(ROOT / "specs/plain.yaml").files
    files = {path: output[path] for path in output if path.endswith(".yml")}
    assert {outcome.name: outcome.problem for outcome in verify(files)} == {
        "promtool check config clusters/main/prometheus.yml": None,
        "amtool check-config clusters/main/alertmanager.yml": None,
    }
    broken = {path: re.sub(b"role:|receivers:", b"wrong:", data) for path, data in files.items()}
    assert [bool(outcome.problem) for outcome in verify(broken)] == [True, True]


def entry(version, kind, name, namespace=None, labels=None, **body):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def pod(name, namespace, labels, port, number):
    container = {"name": "main", "image": "x", "ports": [{"name": port, "containerPort": number}, {"containerPort": 1}]}
    return entry("v1", "Pod", name, namespace, labels, spec={"nodeName": "gpu-1", "containers": [container]})


def exporter(name, app, number):
    """A pod behind a Service, with the slice that a controller would have made."""
    ports, owner = [{"name": "gpu-metrics", "port": number}], {"kubernetes.io/service-name": name}
    endpoint = {"addresses": [ADDRESS], "targetRef": {"kind": "Pod", "namespace": "gpu-operator", "name": name}}
    body = {"addressType": "IPv4", "ports": ports, "endpoints": [endpoint]}
    return [
        pod(name, "gpu-operator", {}, "metrics", number),
        entry("v1", "Service", name, "gpu-operator", {"app": app}, spec={"clusterIP": "None", "ports": ports}),
        entry("discovery.k8s.io/v1", "EndpointSlice", name, "gpu-operator", owner, **body),
    ]


def cluster_objects():
    for namespace in ("gpu-operator", "monitoring", "serving"):
        yield entry("v1", "Namespace", namespace)
        yield entry("v1", "ServiceAccount", "default", namespace)
    yield entry("v1", "Node", "gpu-1", labels={"nvidia.com/gpu.present": "true"})
    yield entry("v1", "Node", "cpu-1")
    yield from exporter("exporter", "nvidia-dcgm-exporter", 9400)
    yield from exporter("other", "nvidia-dcgm-exporter-old", 9401)
    yield pod("chat", "serving", {"app": "vllm"}, "api", 8000)
    yield pod("finished", "serving", {"app": "vllm"}, "api", 8001)
    yield pod("web", "serving", {"app": "web"}, "api", 8002)


def test_discovery_finds_each_target_once_with_the_labels_that_the_rules_read(program, tmp_path):
    for name in ("etcd", "kube-apiserver", "kubectl", "promtool"):
        program(name)
    login = tmp_path / "prometheus-kubeconfig"
    stack = {"mode": "plain", "plain": {"kubeconfig": str(login)}}
    out = unpack(compiled(tmp_path, spec(cluster={"stack": stack, "sources": SOURCES})), tmp_path / "out")
    with api_server(tmp_path) as admin:

        def kubectl(*arguments, **options):
            result = programs.run("kubectl", f"--kubeconfig={admin}", f"--cache-dir={tmp_path}", *arguments, **options)
            assert not result.returncode, result.stderr
            return result.stdout

        def set_status(status, *which):
            kubectl("patch", *which, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))

        def targets(job):
            for seconds in (2, 10, 60):  # promtool prints what it has found by then
                command = ("check", "service-discovery", f"--timeout={seconds}s", "prometheus.yml", f"fleetgen-{job}")
                answer = programs.run("promtool", *command, cwd=out / "clusters/east")
                assert not answer.returncode, answer.stderr
                found = json.loads(answer.stdout)
                if any(target["labels"] for target in found):
                    break
            kept = ("__address__", "__param_target")
            each = (target["labels"] for target in found if target["labels"])
            return [{key: value for key, value in own.items() if key in kept or key[0] != "_"} for own in each]

        (tmp_path / "objects.yaml").write_text(yaml.safe_dump_all(cluster_objects()))
        kubectl("create", "-f", str(tmp_path / "objects.yaml"))
        kubectl("apply", "--server-side", "-k", str(out / "clusters/east/manifests"))
        set_status({"addresses": [{"type": "InternalIP", "address": ADDRESS}]}, "node", "gpu-1", "cpu-1")
        set_status({"phase": "Running", "podIP": ADDRESS}, "pod", "chat", "web", "--namespace=serving")
        set_status({"phase": "Succeeded", "podIP": ADDRESS}, "pod", "finished", "--namespace=serving")
        token = kubectl("create", "token", "fleetgen-prometheus", "--namespace=monitoring").strip()
        login.write_text(
            json.dumps(json.loads(admin.read_text()) | {"users": [{"name": "test", "user": {"token": token}}]})
        )
        with ThreadPoolExecutor() as pool:
            exporters, servers, bmcs = pool.map(targets, ("dcgm-exporter", "vllm", "bmc"))

    of_node = {"cluster": "east", "node": "gpu-1", "instance": "gpu-1"}
    assert exporters == [{**of_node, "job": "nvidia-dcgm-exporter", "__address__": f"{ADDRESS}:9400"}]
    of_pod = {"namespace": "serving", "pod": "chat", "instance": f"{ADDRESS}:8000", "__address__": f"{ADDRESS}:8000"}
    assert servers == [{**of_node, **of_pod, "job": "fleetgen-vllm"}]
    proxied = {"__address__": "ipmi.example.com:9290", "__param_target": "gpu-1-bmc.example.com"}
    assert bmcs == [{**of_node, **proxied, "job": "fleetgen-bmc"}]
