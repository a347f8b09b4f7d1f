"""A real control plane and kube-state-metrics on loopback. Its nodes are made up, so no container runs."""

from __future__ import annotations

import json
import secrets
import ssl
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from fleetgen.process import servers
from fleetgen.process.servers import HOST, Server, free_port
from fleetgen.promapi.client import Client

Data = dict[str, Any]
_PODS, _GPU, _THEN = "api/v1/namespaces/default/pods", "nvidia.com/gpu", "2026-01-01T00:00:00Z"
_RESOURCES = {"cpu": "10m", "memory": "10Mi"}


@dataclass(frozen=True)
class ControlPlane:
    jobs: Mapping[str, Server]  # by the `job` that the chart gives each
    token: str
    certificate: Path
    context: ssl.SSLContext

    def call(self, method: str, path: str, body: Data | None = None) -> Any:
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"{self.jobs['apiserver'].url}/{path}", data, headers, method=method)
        with build_opener(ProxyHandler({}), HTTPSHandler(context=self.context)).open(request, timeout=120) as answer:
            return json.load(answer)


@contextmanager
def control_plane(folder: Path) -> Iterator[ControlPlane]:
    key, signed, config, token = folder / "key.pem", folder / "signed.pem", folder / "kubeconfig", secrets.token_hex()
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=benchmark", "-days", "1"]
    command += ["-addext", f"subjectAltName=IP:{HOST}", "-keyout", str(key), "-out", str(signed)]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.create_default_context(cafile=signed)
    store, peers, state, api, manager, scheduler = (free_port() for _ in range(6))
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n", encoding="utf-8")
    cluster = {"server": f"https://{HOST}:{api}", "certificate-authority": str(signed)}
    kubeconfig = {
        "current-context": "own",
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
        "clusters": [{"name": "own", "cluster": cluster}],
        "users": [{"name": "own", "user": {"token": token}}],
    }
    config.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **kubeconfig}), encoding="utf-8")

    with ExitStack() as stack:

        def plain(name: str, port: int, ready: str, flags: str) -> Server:
            client = Client(f"http://{HOST}:{port}")
            return stack.enter_context(servers.running(name, *flags.split(), folder=folder, client=client, ready=ready))

        def secure(name: str, port: int, flags: str) -> Server:
            client = Client(f"https://{HOST}:{port}", {"Authorization": f"Bearer {token}"}, context)
            flags += f" --bind-address={HOST} --secure-port={port}"
            flags += f" --tls-cert-file={signed.name} --tls-private-key-file={key.name}"
            return stack.enter_context(
                servers.running(name, *flags.split(), folder=folder, client=client, ready="healthz")
            )

        to_store, to_peers = f"http://{HOST}:{store}", f"http://{HOST}:{peers}"
        as_client = " ".join(f"--{kind}kubeconfig={config.name}" for kind in ("", "authentication-", "authorization-"))
        as_client += " --authentication-skip-lookup --kube-api-qps=200 --kube-api-burst=200 --leader-elect=false"
        jobs = {
            "kube-etcd": plain(
                "etcd",
                store,
                "health",
                f"--data-dir=etcd --unsafe-no-fsync --listen-client-urls={to_store} --advertise-client-urls={to_store} "
                f"--listen-peer-urls={to_peers} --initial-advertise-peer-urls={to_peers} "
                f"--initial-cluster=default={to_peers}",
            ),
            "apiserver": secure(
                "kube-apiserver",
                api,
                f"--etcd-servers={to_store} --advertise-address={HOST} --token-auth-file=tokens.csv "
                f"--service-account-key-file={key.name} --service-account-signing-key-file={key.name} "
                f"--service-account-issuer={cluster['server']} --endpoint-reconciler-type=none "
                "--authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16",
            ),
            "kube-controller-manager": secure(
                "kube-controller-manager",
                manager,
                f"{as_client} --use-service-account-credentials --node-monitor-grace-period=1h "
                "--flex-volume-plugin-dir=plugins",
            ),
            "kube-scheduler": secure("kube-scheduler", scheduler, as_client),
            "kube-state-metrics": plain(
                "kube-state-metrics",
                state,
                "healthz",
                f"--kubeconfig={config.name} --host={HOST} --port={state} --telemetry-host={HOST} "
                f"--telemetry-port={free_port()}",
            ),
        }
        yield ControlPlane(jobs, token, signed, context)


def _template(name: str, containers: int, gpus: int = 0) -> Data:
    """Each container has requests and limits for CPU and memory."""
    listed = [
        {"name": f"c{n}", "image": "made-up", "resources": {"limits": _RESOURCES | ({_GPU: gpus} if gpus > n else {})}}
        for n in range(containers)
    ]
    spec = {"containers": listed, "restartPolicy": "Never" if gpus else "Always"}
    return {"metadata": {"labels": {"app": name}}, "spec": spec}


def _add_node(plane: ControlPlane, name: str, cards: int, cpus: int) -> None:
    capacity = {"cpu": cpus, "memory": "1Ti", "pods": 250, "ephemeral-storage": "1Ti", _GPU: cards}
    capacity |= {"hugepages-1Gi": 0, "hugepages-2Mi": 0}
    bad = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
    conditions = [{"type": "Ready", "status": "True"}, *({"type": kind, "status": "False"} for kind in bad)]
    addresses = [{"type": "Hostname", "address": name}, {"type": "InternalIP", "address": HOST}]
    status = {"capacity": capacity, "allocatable": capacity, "conditions": conditions, "addresses": addresses}
    node = plane.call("POST", "api/v1/nodes", {"metadata": {"name": name}, "status": status})
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
    lease = {
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"holderIdentity": name, "renewTime": _THEN.replace("Z", ".000000Z")},
    }
    plane.call("POST", "apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", lease)


def _report_running(plane: ControlPlane, pod: Data) -> None:
    """Writes the status that a kubelet would."""
    kinds = ("Initialized", "Ready", "ContainersReady", "PodReadyToStartContainers")
    running = {"ready": True, "restartCount": 0, "imageID": "made-up", "state": {"running": {"startedAt": _THEN}}}
    status = {
        "phase": "Running",
        "startTime": _THEN,
        "podIPs": [{"ip": HOST}],
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": _THEN} for kind in kinds],
        "containerStatuses": [{"name": c["name"], "image": c["image"], **running} for c in pod["spec"]["containers"]],
    }
    plane.call("PATCH", f"{_PODS}/{pod['metadata']['name']}/status", {"status": status})


def populate(plane: ControlPlane, nodes: int, cards: int, cpus: int, daemons: int, containers: int) -> None:
    """Adds the nodes, DaemonSets, and a Job for each node that has a pod for each card. Waits until all are running."""
    for n in range(nodes):
        _add_node(plane, f"node{n}", cards, cpus)
        job = {"parallelism": cards, "template": _template(f"job{n}", containers, gpus=1)}
        plane.call("POST", "apis/batch/v1/namespaces/default/jobs", {"metadata": {"name": f"job{n}"}, "spec": job})
    for name in (f"daemon{n}" for n in range(daemons)):
        spec = {"selector": {"matchLabels": {"app": name}}, "template": _template(name, containers)}
        plane.call("POST", "apis/apps/v1/namespaces/default/daemonsets", {"metadata": {"name": name}, "spec": spec})
    started = 0

    def all_running() -> bool:
        nonlocal started
        for pod in plane.call("GET", f"{_PODS}?fieldSelector=status.phase=Pending,spec.nodeName!=")["items"]:
            _report_running(plane, pod)
            started += 1
        return started >= nodes * (cards + daemons)

    plane.jobs["kube-scheduler"].until(all_running, "the pods to be scheduled", timeout=900)
