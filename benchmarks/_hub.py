"""A fleet on loopback: each cluster's Prometheus and the hub's receivers, configured from the emitted objects."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fleetgen.commands.simulate import harness
from fleetgen.compiler import Compiled
from fleetgen.model import SimCluster, SimPod
from fleetgen.process import servers
from fleetgen.promapi.client import Client
from fleetgen.sim import build
from fleetgen.spec.stack import STACK_CHART

Data = dict[str, Any]


@dataclass
class RunningFleet:
    """The servers of a simulated fleet."""

    receivers: dict[str, servers.Server]  # by name
    harnesses: dict[str, harness.PrometheusHarness]  # by cluster; each one's `prometheus` is its first replica


@dataclass
class _Operator:
    """Does with the objects what the Prometheus operator, the cluster's DNS and the Ingress would."""

    result: Compiled
    every: int | None
    ports: dict[str, int]  # by Service

    def objects(self, kind: str, *folders: str | None) -> list[Data]:
        manifests = (manifest for manifest in self.result.deployment.manifests if manifest.cluster in folders)
        return [found for manifest in manifests for found in manifest.objects if found["kind"] == kind]

    def remote_write(self, entry: Data) -> Data:
        url = urlsplit(entry["url"])
        service = str(url.hostname).partition(".")[0]
        if not str(url.hostname).endswith(".svc"):
            (ingress,) = self.objects("Ingress", None)
            (rule,) = (rule for rule in ingress["spec"]["rules"] if rule["host"] == url.hostname)
            (service,) = (
                path["backend"]["service"]["name"] for path in rule["http"]["paths"] if path["path"] == url.path
            )
        config: Data = _snake_case(entry | {"url": f"http://{servers.HOST}:{self.ports[service]}{url.path}"})
        return config | ({"queue_config": {"batch_send_deadline": "1s"}} if self.every else {})

    def config(self, folder: Path, spec: Data, pod: str, selector: Mapping[str, str] | None, *seen: str | None) -> Data:
        """Returns a server's configuration. `seen` are the folders of manifests that are applied in its cluster."""
        rules = self.objects("PrometheusRule", *seen) if selector else []
        groups = [
            group | ({"interval": f"{self.every}s"} if self.every else {})
            for rule in rules
            if dict(selector or {}).items() <= rule["metadata"]["labels"].items()
            for group in rule["spec"]["groups"]
        ]
        servers.unpack({"rules.json": servers.as_json({"groups": groups})}, folder)
        external = {"prometheus": f"monitoring/{pod[:-2]}", "prometheus_replica": f"prometheus-{pod}"}
        return {
            "global": {"external_labels": spec.get("externalLabels", {}) | external},
            "rule_files": [str(folder / "rules.json")],
            "remote_write": [self.remote_write(entry) for entry in spec.get("remoteWrite", ())],
        }

    @contextmanager
    def receiver(self, name: str, spec: Data) -> Iterator[servers.Server]:
        address = f"{servers.HOST}:{self.ports[name]}"
        with servers.scratch() as folder:
            config = self.config(folder, spec, f"{name}-0", spec.get("ruleSelector", {}).get("matchLabels"), None)
            config["storage"] = {"tsdb": _snake_case(spec["tsdb"])}
            servers.unpack({"prometheus.yml": servers.as_json(config)}, folder)
            flags = [
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=data",
                f"--web.listen-address={address}",
                f"--web.route-prefix={spec['routePrefix']}",
                f"--storage.tsdb.retention.time={spec['retention']}",
                f"--storage.tsdb.retention.size={spec['retentionSize']}",
                *(f"--query.lookback-delta={delta}" for delta in spec.get("query", {}).values()),
            ]
            if spec["enableRemoteWriteReceiver"]:
                flags.append("--web.enable-remote-write-receiver")
            client = Client(f"http://{address}{spec['routePrefix'].rstrip('/')}")
            with servers.running("prometheus", *flags, folder=folder, client=client, ready="-/ready") as server:
                yield server

    @contextmanager
    def replica(self, targets: harness.PrometheusHarness, index: int) -> Iterator[servers.Server]:
        cluster = targets.cluster
        spec = self.result.deployment.values[cluster.name, STACK_CHART]["prometheus"]["prometheusSpec"]
        selector = cluster.context.cluster.stack.labels
        seen = [cluster.name, None] if self.result.plan.hub.context.name == cluster.name else [cluster.name]
        with servers.scratch() as folder:
            config = targets.config(self.every) | self.config(folder, spec, f"kps-{index}", selector, *seen)
            for scrape in config["scrape_configs"]:
                (found,) = scrape["file_sd_configs"]
                found["files"] = [str(targets.folder / name) for name in found["files"]]
            with servers.prometheus(config, port=0 if index else targets.port, folder=folder) as server:
                yield server


def _snake_case(data: Any) -> Any:
    if isinstance(data, dict):
        return {re.sub("(?=[A-Z])", "_", key).lower(): _snake_case(value) for key, value in data.items()}
    return [_snake_case(entry) for entry in data] if isinstance(data, list) else data


@contextmanager
def running_fleet(
    result: Compiled, sims: Mapping[str, SimCluster], replicas: Mapping[str, int], every: int | None = None
) -> Iterator[RunningFleet]:
    """Starts the hub's receivers and each cluster's replicas. `every` replaces each interval, in seconds."""
    operator, running = _Operator(result, every, {}), RunningFleet({}, {})
    specs = {found["metadata"]["name"]: found["spec"] for found in operator.objects("Prometheus", None)}
    with ExitStack() as stack:
        for name in sorted(specs, key=lambda name: "remoteWrite" in specs[name]):  # a sender after its receivers
            operator.ports[name] = servers.free_port()
            running.receivers[name] = stack.enter_context(operator.receiver(name, specs[name]))
        for cluster in result.plan.clusters:
            targets = running.harnesses[cluster.name] = stack.enter_context(
                harness.targets(result, cluster, sims[cluster.name])
            )
            targets.refresh()
            started = [stack.enter_context(operator.replica(targets, n)) for n in range(replicas.get(cluster.name, 1))]
            targets.prometheus = started[0]
        yield running


def two_clusters(**more: object) -> Data:
    clusters = {
        name: {"pools": {"train": {"model": "h100", "nodes": nodes, "gpus_per_node": 8, "cost_per_gpu_hour": 2}}}
        for name, nodes in (("east", 2), ("west", 1))
    }
    return {
        "name": "two",
        "clusters": clusters,
        "teams": {team: {"namespaces": [team]} for team in ("vision", "speech")},
        "hub": {"cluster": "east", "url": "https://metrics.example.com/gpu", "ingress": {"class": "nginx"}},
        "retention": {"backend": "prometheus"},
        **more,
    }


def start_job(sim: SimCluster, node_index: int, team: str, gpus: int) -> SimPod:
    """Starts a half-busy pod in a team's namespace, on the node with this index."""
    node = sim.nodes[node_index]
    return build.start_pod(sim, team, f"{team}-{len(sim.pods)}", node, build.free_units(node)[:gpus], 0.5)
