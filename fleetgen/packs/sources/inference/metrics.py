"""vLLM's metrics, with their simulation and its faults."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from fleetgen.model import ClusterContext, Fault, Metric, Sample, SimCluster, SimTarget
from fleetgen.model.metrics import Kind
from fleetgen.model.scrapes import ScrapeJob
from fleetgen.packs.sources.absence import (
    omission_fault,
    omittable,
    outage_fault,
)
from fleetgen.packs.sources.common import scraped_source
from fleetgen.packs.sources.inference.keys import BUCKET_BOUNDS, inference_settings, replica_count


def _servers(context: ClusterContext, sim: SimCluster) -> Iterator[SimTarget]:
    nodes, wanted = {node.name: node for node in sim.nodes}, inference_settings(context).labels
    for pod in sim.pods:
        if pod.phase == "Running" and wanted.items() <= pod.all_labels.items():
            labels = {"node": pod.node, "namespace": pod.namespace, "pod": pod.name}
            discovered = {"__meta_kubernetes_namespace": pod.namespace, "__meta_kubernetes_pod_name": pod.name}
            yield SimTarget(context, sim, nodes[pod.node], f"{pod.name}.{pod.namespace}", labels, discovered, pod)


def label_servers(context: ClusterContext, sim: SimCluster) -> None:
    for pod in [pod for pod in sim.pods if pod.state.get("workload") == "inference"][: replica_count(context)]:
        pod.labels |= inference_settings(context).labels


SERVERS = scraped_source(
    "vllm",
    lambda context: ScrapeJob(
        inference_settings(context).pods, prerequisites="vLLM 0.11 or later, without `--disable-log-stats`."
    ),
    labels=("node", "namespace", "pod"),
    count=replica_count,
    simulate=_servers,
)
OVERLOADED = Fault(
    "inference-overloaded",
    "cluster",
    {"requests_in_time": 0.25},
    "The servers take on more requests, and most are late.",
)
DOWN = outage_fault(SERVERS)
SIMULATED_MODEL, _TOKENS_PER_REQUEST = "simulated-model", 200


def _in_time(target: SimTarget) -> float:
    return float(target.sim.control.state.get("requests_in_time", 1))


def _requests(target: SimTarget) -> float:
    """A simulated server's requests each second. Under overload it completes more in all, and each one more slowly."""
    assert target.pod
    return float((1 + 10 * target.pod.state["activity"]) * (1.8 - 0.8 * _in_time(target)))


def _engine_metric(name: str, kind: Kind, value: Callable[[SimTarget], float]) -> Metric:
    def simulate(target: SimTarget) -> list[Sample]:
        return [({"model_name": SIMULATED_MODEL, "engine": "0"}, value(target))]

    return Metric(f"vllm:{name}", SERVERS, ("model_name", "engine"), replica_count, simulate, kind)


def _histogram(name: str, key: str, per_request: float = 1) -> Metric:
    """A latency histogram's buckets. The simulated latencies are spread evenly from 0 to a worst one."""

    def bounds(context: ClusterContext) -> list[float]:
        return sorted({*BUCKET_BOUNDS[key], inference_settings(context).targets[key], math.inf})

    def simulate(target: SimTarget) -> Iterator[Sample]:
        worst = inference_settings(target.context).targets[key] / _in_time(target)
        for bound in bounds(target.context):
            le = "+Inf" if bound == math.inf else str(float(bound))
            yield (
                {"model_name": SIMULATED_MODEL, "engine": "0", "le": le},
                per_request * _requests(target) * min(1, bound / worst),
            )

    labels = ("model_name", "engine", "le")
    return Metric(
        f"vllm:{name}_bucket",
        SERVERS,
        labels,
        lambda context: len(bounds(context)) * replica_count(context),
        simulate,
        "counter",
    )


FIRST_TOKEN = _histogram("time_to_first_token_seconds", "ttft_seconds")
TOKEN_GAP = _histogram("inter_token_latency_seconds", "inter_token_seconds", _TOKENS_PER_REQUEST)
MEAN_GAP = _histogram("request_time_per_output_token_seconds", "inter_token_seconds")


INCOMPLETE = omission_fault(SERVERS, MEAN_GAP.name)
METRICS = tuple(
    omittable(
        *(FIRST_TOKEN, TOKEN_GAP, MEAN_GAP),
        _engine_metric("generation_tokens_total", "counter", lambda target: _TOKENS_PER_REQUEST * _requests(target)),
        _engine_metric("prefix_cache_queries_total", "counter", lambda target: 1000 * _requests(target)),
        _engine_metric("prefix_cache_hits_total", "counter", lambda target: 600 * _requests(target) * _in_time(target)),
        _engine_metric("num_requests_running", "gauge", lambda target: round(4 * _requests(target) / _in_time(target))),
        _engine_metric("num_requests_waiting", "gauge", lambda target: round(80 * (1 - _in_time(target)))),
        _engine_metric("kv_cache_usage_perc", "gauge", lambda target: 1 - 0.6 * _in_time(target)),
    )
)
