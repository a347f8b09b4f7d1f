"""vLLM servers: latency, throughput, how much of it meets the targets, and what a token costs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from fleetgen import names
from fleetgen.durations import MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    KubeLabels,
    Metric,
    Pack,
    Record,
    Runbook,
    Sample,
    SimCluster,
    SimTarget,
    TestContext,
    Threshold,
)
from fleetgen.model.evidence import Category
from fleetgen.model.metrics import Kind
from fleetgen.model.scrapes import Pods, ScrapeJob
from fleetgen.model.simulation import SimSetup
from fleetgen.packs.allocation.common import with_workload
from fleetgen.packs.dashboards.inference import BOARD
from fleetgen.packs.sources import common as src
from fleetgen.problems import Check
from fleetgen.promql.text import bracket, combined, escape_regex, number, one_of, quote, substitute
from fleetgen.spec import schema as s
from fleetgen.spec.value import Value

NOT_A_BUCKET = Check(
    "sources/not-a-bucket", "A histogram can only count the requests under one of its buckets' bounds."
)

_FIRST_TOKEN_BOUNDS = (
    *(0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75),
    *(1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560),
)
_TOKEN_BOUNDS = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80)
_BOUNDS = {"ttft_seconds": _FIRST_TOKEN_BOUNDS, "inter_token_seconds": _TOKEN_BOUNDS}


@dataclass(frozen=True)
class Inference:
    pods: Pods
    replicas: int
    models: int
    targets: Mapping[str, float]  # by the keys of _BOUNDS

    @property
    def labels(self) -> dict[str, str]:
        """Those of a simulated server."""
        return {key: values[0] for key, values in self.pods.selector.items()}


def _resolve(value: Value) -> Inference:
    for key, bounds in _BOUNDS.items():
        if (target := value[key].scalar) not in bounds and not value["custom_buckets"].scalar:
            nearest = " or ".join(map(number, sorted(sorted(bounds, key=lambda bound: abs(bound - target))[:2])))
            fix = f"Use {nearest}. If the servers have this bucket, set `custom_buckets: true`."
            value[key].report(NOT_A_BUCKET, f"vLLM has no bucket that ends at {number(target)} seconds", fix)
    pods = Pods(src.selector_of(value["selector"]), value["port"].scalar)
    return Inference(pods, value["replicas"].scalar, value["models"].scalar, {k: value[k].scalar for k in _BOUNDS})


SECTION = src.section(
    "inference",
    s.record(
        "vLLM 0.11 or later.",
        {
            "selector": src.pod_selector("The labels of the pods that serve its API, in any namespace."),
            "port": src.port_name("http"),
            "replicas": s.integer(
                "The most engines that run at once, which sizes the budget.", minimum=1, maximum=10**6
            ),
            "models": s.integer("How many models they serve, counted in each namespace.", 1, minimum=1, maximum=10**5),
            "ttft_seconds": s.real("The target for the time to the first token.", 1, minimum=0.001, maximum=10**4),
            "inter_token_seconds": s.real(
                "The target for a request's mean gap between tokens.", 0.1, minimum=0.001, maximum=100
            ),
            "custom_buckets": s.boolean(
                "Whether the servers have buckets of their own that end at the targets.", False
            ),
        },
        required=("selector", "replicas"),
    ),
    _resolve,
)
CATEGORY = Category(
    100, "Inference servers", lambda context: "vLLM" if SECTION.of(context.cluster) else None, SECTION.key
)


def _inference(context: ClusterContext) -> Inference:
    return src.settings(SECTION, context)


def _replicas(context: ClusterContext) -> int:
    return _inference(context).replicas


def _models(context: ClusterContext) -> int:
    return _inference(context).models


def _servers(context: ClusterContext, sim: SimCluster) -> Iterator[SimTarget]:
    nodes, wanted = {node.name: node for node in sim.nodes}, _inference(context).labels
    for pod in sim.pods:
        if pod.phase == "Running" and wanted.items() <= pod.all_labels.items():
            labels = {"node": pod.node, "namespace": pod.namespace, "pod": pod.name}
            known = {"__meta_kubernetes_namespace": pod.namespace, "__meta_kubernetes_pod_name": pod.name}
            yield SimTarget(context, sim, nodes[pod.node], f"{pod.name}.{pod.namespace}", labels, known, pod)


def _set_up(context: ClusterContext, sim: SimCluster) -> None:
    for pod in [pod for pod in sim.pods if pod.state.get("workload") == "inference"][: _replicas(context)]:
        pod.labels |= _inference(context).labels


SERVERS = src.source(
    "vllm",
    lambda context: ScrapeJob(
        _inference(context).pods, prerequisites="vLLM 0.11 or later, without `--disable-log-stats`."
    ),
    labels=("node", "namespace", "pod"),
    count=_replicas,
    simulate=_servers,
)
OVERLOADED = Fault(
    "inference-overloaded",
    "cluster",
    {"requests_in_time": 0.25},
    "The servers take on more requests, and most are late.",
)
DOWN = src.outage(SERVERS)
_JOB, _MODEL, _SAMPLE_MODEL, _TOKENS = src.job("vllm"), "namespace, model_name", "simulated-model", 200


def _in_time(target: SimTarget) -> float:
    return float(target.sim.control.state.get("requests_in_time", 1))


def _requests(target: SimTarget) -> float:
    """Larger batches get more done in all, and each request more slowly."""
    assert target.pod
    return float((1 + 10 * target.pod.state["activity"]) * (1.8 - 0.8 * _in_time(target)))


def _plain(name: str, value: Callable[[SimTarget], float]) -> Metric:
    def simulate(target: SimTarget) -> list[Sample]:
        return [({"model_name": _SAMPLE_MODEL, "engine": "0"}, value(target))]

    kind: Kind = "counter" if name.endswith("_total") else "gauge"
    return Metric(f"vllm:{name}", SERVERS, ("model_name", "engine"), _replicas, simulate, kind)


def _histogram(name: str, key: str, each: float = 1) -> Metric:
    """Simulated latencies are spread evenly from 0 to a worst one."""

    def bounds(context: ClusterContext) -> list[float]:
        return sorted({*_BOUNDS[key], _inference(context).targets[key], math.inf})

    def simulate(target: SimTarget) -> Iterator[Sample]:
        worst = _inference(target.context).targets[key] / _in_time(target)
        for bound in bounds(target.context):
            le = "+Inf" if bound == math.inf else str(float(bound))
            yield (
                {"model_name": _SAMPLE_MODEL, "engine": "0", "le": le},
                each * _requests(target) * min(1, bound / worst),
            )

    labels = ("model_name", "engine", "le")
    return Metric(f"vllm:{name}_bucket", SERVERS, labels, lambda s: len(bounds(s)) * _replicas(s), simulate, "counter")


FIRST_TOKEN = _histogram("time_to_first_token_seconds", "ttft_seconds")
TOKEN_GAP = _histogram("inter_token_latency_seconds", "inter_token_seconds", _TOKENS)
MEAN_GAP = _histogram("request_time_per_output_token_seconds", "inter_token_seconds")


def _rate(metric: str, matcher: str = "", by: str = _MODEL) -> str:
    return f"sum by ({by}) (rate({metric}{{{_JOB}{matcher}}}[$window]))"


def _record(name: str, doc: str, expr: str | Callable[[ClusterContext], str]) -> Record:
    return Record(f"model:{name}", doc, expr, _models, basis="estimate")


def _p95(histogram: Metric) -> str:
    return f"histogram_quantile(0.95, {_rate(histogram.name, by=f'{_MODEL}, le')}) >= 0"


def _goodput(context: ClusterContext) -> str:
    """A whole bound is `1.0` from Prometheus 3 and vLLM itself, and `1` after OTLP."""
    shares = []
    for histogram, key in ((FIRST_TOKEN, "ttft_seconds"), (MEAN_GAP, "inter_token_seconds")):
        le = quote(escape_regex(number(_inference(context).targets[key])) + r"(\.0)?")
        every = _rate(histogram.name, ', le="+Inf"')
        shares.append(f"{_rate(histogram.name, f', le=~{le}')}\n/ ({every} > 0)")
    return combined("min", _MODEL, shares)


_COST = substitute(
    """
    1e6 / 3600 * sum by ($model) (
      group by ($model, workload) $serving
      * on (namespace, workload) group_left () sum by (namespace, workload) $cost
    )
    / on ($model) (model:output_tokens:rate > 0)
    """,
    model=_MODEL,
    serving=bracket(with_workload("pod:inference_model:info")),
    cost=bracket(with_workload("pod:gpus_allocated:sum * on (node) group_left () node:gpu_hourly_price:max")),
)


def _expected(context: ClusterContext) -> str:
    matchers = ", ".join(one_of(names.state_label(key), v) for key, v in _inference(context).pods.selector.items())
    return (
        f"group by ($pod) (pod:gpus_allocated:sum)\nand on (namespace, pod) kube_pod_labels{{{matchers}}}\n"
        'and on (namespace, pod) kube_pod_status_phase{phase="Running"} == 1\nand on (node) node:gpu_watched:info'
    )


def _serving(test: TestContext) -> Fault:
    return Fault("serving", "pod", {"labels": _inference(test.context).labels}, "")


def _goodput_cases(test: TestContext) -> Iterator[AlertTest]:
    for name, fires, share in (
        ("most are late", True, test["share"] / 2),
        ("enough are in time", False, (1 + test["share"]) / 2),
    ):
        yield AlertTest(name, fires, (_serving(test), OVERLOADED.at(share)), labels={"model_name": _SAMPLE_MODEL})


PACK = Pack(
    "inference",
    (
        *(OVERLOADED, DOWN, SimSetup(_set_up), FIRST_TOKEN, TOKEN_GAP, MEAN_GAP, *BOARD),
        KubeLabels("pods", lambda context: _inference(context).pods.selector),
        _plain("generation_tokens_total", lambda target: _TOKENS * _requests(target)),
        _plain("prefix_cache_queries_total", lambda target: 1000 * _requests(target)),
        _plain("prefix_cache_hits_total", lambda target: 600 * _requests(target) * _in_time(target)),
        _plain("num_requests_running", lambda target: round(4 * _requests(target) / _in_time(target))),
        _plain("num_requests_waiting", lambda target: round(80 * (1 - _in_time(target)))),
        _plain("kv_cache_usage_perc", lambda target: 1 - 0.6 * _in_time(target)),
        Record(
            "pod:inference_expected:info",
            "1 for each running GPU pod that the selector matches.",
            _expected,
            _replicas,
            basis="estimate",
        ),
        Record(
            "pod:inference_model:info",
            "1 for each pod that serves a model, with its `model_name`.",
            f"group by (namespace, pod, model_name) (vllm:num_requests_running{{{_JOB}}})",
            _replicas,
            basis="estimate",
        ),
        _record("ttft_seconds:p95", "The time to the first token that 95% of requests beat.", _p95(FIRST_TOKEN)),
        _record("inter_token_seconds:p95", "The gap between tokens that 95% of gaps beat.", _p95(TOKEN_GAP)),
        _record(
            "requests:rate", "Requests that get their first token, each second.", _rate(FIRST_TOKEN.name, ', le="+Inf"')
        ),
        _record("output_tokens:rate", "Tokens generated each second.", _rate("vllm:generation_tokens_total")),
        _record(
            "goodput:ratio",
            "The lower of the shares of requests that meet each target: an upper bound of the share that meets both.",
            _goodput,
        ),
        _record(
            "good_requests:rate",
            "Goodput: requests each second times that share.",
            "model:requests:rate * model:goodput:ratio",
        ),
        _record("requests_waiting:sum", "Queue depth.", f"sum by ({_MODEL}) (vllm:num_requests_waiting{{{_JOB}}})"),
        _record(
            "batch_size:mean",
            "Requests in an engine's batch.",
            f"avg by ({_MODEL}) (vllm:num_requests_running{{{_JOB}}})",
        ),
        _record(
            "kv_cache_used:max", "The fullest KV cache, 0-1.", f"max by ({_MODEL}) (vllm:kv_cache_usage_perc{{{_JOB}}})"
        ),
        _record(
            "prefix_cache_hits:ratio",
            "The share of prompt tokens that were found in the cache.",
            f"{_rate('vllm:prefix_cache_hits_total')}\n/ ({_rate('vllm:prefix_cache_queries_total')} > 0)",
        ),
        _record("cost_per_million_tokens:ratio", "What its priced GPUs cost for a million output tokens.", _COST),
        Alert(
            "GPUInferenceGoodputLow",
            "Too few of a model's requests meet the latency targets.",
            "info",
            15 * MINUTE,
            "(model:goodput:ratio < $share and model:requests:rate > $per_second)\n"
            "* on (namespace) group_left (team) $teams",
            thresholds={
                "share": Threshold(0.9, "The share of requests that must meet them.", 0.01, 0.9999),
                "per_second": Threshold(0.1, "The fewest requests a second at which it counts.", 0, 5),
            },
            labels=("namespace", "model_name", "team"),
            summary="{{ $labels.model_name }} in {{ $labels.namespace }} misses its latency targets.",
            description="At most {{ $value | humanizePercentage }} of its requests meet them.",
            runbook=Runbook(
                means="Requests queue, or batches have grown so large that each is slow. Throughput may be rising.",
                affects="The model's callers.",
                confirm="```sh\nkubectl logs -n NAMESPACE SERVER_POD --tail=20\n```\n\n"
                "The log gives the running and waiting requests, and the KV cache's use.",
                act="If requests wait or the KV cache is full, add replicas. If only the gap between tokens is long, "
                "lower `--max-num-seqs`.",
            ),
            cases=_goodput_cases,
            owner="team",
            dashboard="inference",
        ),
        src.absence(
            "GPUInferenceTelemetryAbsent",
            "vLLM's telemetry",
            "pod:inference_expected:info unless on (namespace, pod) pod:inference_model:info",
            ("namespace", "pod"),
            Runbook(
                means="The pod matches the selector and serves no vLLM metrics: it hangs, still loads its model, or "
                "has no port of the name in the spec.",
                affects="Its requests are not measured. If it hangs, they are not answered.",
                confirm="```sh\nkubectl logs -n NAMESPACE POD --tail=50\n"
                "kubectl get pod -n NAMESPACE POD -o jsonpath='{.spec.containers[*].ports}'\n```",
                act="Name its port as in `sources.inference.port`, and remove `--disable-log-stats`. If it is a "
                "worker with no API, narrow the selector to the leaders.",
            ),
            lambda test: (
                AlertTest("it stops answering", True, (_serving(test), DOWN)),
                AlertTest("it answers", False, (_serving(test),)),
            ),
            for_=30 * MINUTE,
            dashboard="inference",
        ),
    ),
    enabled=src.is_on(SECTION),
)
