"""The records and alerts of each served model."""

from __future__ import annotations

from collections.abc import Callable, Iterator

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
    TestContext,
    Threshold,
)
from fleetgen.model.simulation import SimSetup
from fleetgen.packs.allocation.common import with_workload
from fleetgen.packs.sources.absence import (
    Needed,
    absence_alert,
    absence_cases,
    lacking,
)
from fleetgen.packs.sources.common import job_matcher
from fleetgen.packs.sources.inference.keys import has_inference, inference_settings, model_count, replica_count
from fleetgen.packs.sources.inference.metrics import (
    DOWN,
    FIRST_TOKEN,
    INCOMPLETE,
    MEAN_GAP,
    METRICS,
    OVERLOADED,
    SIMULATED_MODEL,
    TOKEN_GAP,
    label_servers,
)
from fleetgen.promql.text import bracket, combined, escape_regex, number, one_of, quote, substitute

_JOB, _MODEL = job_matcher("vllm"), "namespace, model_name"


def _rate(metric: str, matcher: str = "", by: str = _MODEL) -> str:
    return f"sum by ({by}) (rate({metric}{{{_JOB}{matcher}}}[$window]))"


def _record(name: str, doc: str, expr: str | Callable[[ClusterContext], str]) -> Record:
    return Record(f"model:{name}", doc, expr, model_count, basis="estimate")


def _p95(histogram: Metric) -> str:
    return f"histogram_quantile(0.95, {_rate(histogram.name, by=f'{_MODEL}, le')}) >= 0"


def _target_buckets(context: ClusterContext) -> Iterator[tuple[Metric, str, str]]:
    """The histogram of each latency target, the target, and a matcher for the bucket that ends there.

    A whole-number bucket bound is spelt `1.0` by Prometheus 3 and vLLM, and `1` after OTLP, so both are matched.
    """
    for histogram, key in ((FIRST_TOKEN, "ttft_seconds"), (MEAN_GAP, "inter_token_seconds")):
        target = number(inference_settings(context).targets[key])
        yield histogram, target, "le=~" + quote(escape_regex(target) + r"(\.0)?")


def _goodput(context: ClusterContext) -> str:
    """The lower of the shares of requests that meet each target."""
    shares = []
    for histogram, _, bucket in _target_buckets(context):
        all_requests = _rate(histogram.name, ', le="+Inf"')
        shares.append(f"{_rate(histogram.name, f', {bucket}')}\n/ ({all_requests} > 0)")
    return combined("min", _MODEL, shares)


def _lacking(context: ClusterContext) -> str:
    """The servers that lack a metric. vLLM publishes all of them from its start, before any request."""
    needs = []
    for metric in METRICS:
        last_bucket = ', le="+Inf"' if "le" in metric.labels else ""
        needs.append(Needed(f'{metric.name}{{{_JOB}, model_name!=""{last_bucket}}}'))
    for histogram, target, bucket in _target_buckets(context):
        needs.append(Needed(f"{histogram.name}{{{_JOB}, {bucket}}}", name=f"{histogram.name} at {target} seconds"))
    return lacking("pod:inference_expected:info", "namespace, pod", needs)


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
    matchers = ", ".join(
        one_of(names.state_label(key), values) for key, values in inference_settings(context).pods.selector.items()
    )
    return (
        f"group by ($pod) (pod:gpus_allocated:sum)\nand on (namespace, pod) kube_pod_labels{{{matchers}}}\n"
        'and on (namespace, pod) kube_pod_status_phase{phase="Running"} == 1\nand on (node) node:gpu_watched:info'
    )


def _serving(test: TestContext) -> Fault:
    return Fault("serving", "pod", {"labels": inference_settings(test.context).labels}, "The pod is a vLLM server.")


def _goodput_cases(test: TestContext) -> Iterator[AlertTest]:
    for name, fires, share in (
        ("most requests are late", True, test["share"] / 2),
        ("enough requests are in time", False, (1 + test["share"]) / 2),
    ):
        yield AlertTest(
            name, fires, (_serving(test), OVERLOADED.with_value(share)), labels={"model_name": SIMULATED_MODEL}
        )


PACK = Pack(
    "inference",
    (
        *(OVERLOADED, DOWN, INCOMPLETE, SimSetup(label_servers)),
        KubeLabels("pods", lambda context: inference_settings(context).pods.selector),
        *METRICS,
        Record(
            "pod:inference_expected:info",
            "1 for each running GPU pod that `sources.inference.selector` matches.",
            _expected,
            replica_count,
            basis="estimate",
        ),
        Record(
            "pod:inference_model:info",
            "1 for each pod that serves a model, with its `model_name`.",
            f"group by (namespace, pod, model_name) (vllm:num_requests_running{{{_JOB}}})",
            replica_count,
            basis="estimate",
        ),
        _record("ttft_seconds:p95", "The 95th percentile of a model's time to the first token.", _p95(FIRST_TOKEN)),
        _record("inter_token_seconds:p95", "The 95th percentile of a model's gap between tokens.", _p95(TOKEN_GAP)),
        _record(
            "requests:rate",
            "A model's requests that get their first token, each second.",
            _rate(FIRST_TOKEN.name, ', le="+Inf"'),
        ),
        _record(
            "output_tokens:rate",
            "The tokens that a model generates each second.",
            _rate("vllm:generation_tokens_total"),
        ),
        _record(
            "goodput:ratio",
            "The share of a model's requests that meet the spec's latency targets. It is the lower of the two targets' "
            "shares, and so an upper bound.",
            _goodput,
        ),
        _record(
            "good_requests:rate",
            "A model's goodput: its requests each second, times the share that meet the spec's latency targets.",
            "model:requests:rate * model:goodput:ratio",
        ),
        _record(
            "requests_waiting:sum",
            "The requests that wait on all of a model's engines.",
            f"sum by ({_MODEL}) (vllm:num_requests_waiting{{{_JOB}}})",
        ),
        _record(
            "batch_size:mean",
            "The mean number of requests that one of a model's engines works on at once.",
            f"avg by ({_MODEL}) (vllm:num_requests_running{{{_JOB}}})",
        ),
        _record(
            "kv_cache_used:max",
            "The share in use of the fullest KV cache among a model's engines.",
            f"max by ({_MODEL}) (vllm:kv_cache_usage_perc{{{_JOB}}})",
        ),
        _record(
            "prefix_cache_hits:ratio",
            "The share of a model's prompt tokens that were found in the prefix cache.",
            f"{_rate('vllm:prefix_cache_hits_total')}\n/ ({_rate('vllm:prefix_cache_queries_total')} > 0)",
        ),
        _record(
            "cost_per_million_tokens:ratio", "The cost of a model's priced GPUs for each million output tokens.", _COST
        ),
        Alert(
            "GPUInferenceGoodputLow",
            "Too few of a model's requests meet the spec's latency targets.",
            "info",
            15 * MINUTE,
            "(model:goodput:ratio < $share and model:requests:rate > $per_second)\n"
            "* on (namespace) group_left (team) $teams",
            thresholds={
                "share": Threshold(0.9, "The share of requests that must meet the targets.", 0.01, 0.9999),
                "per_second": Threshold(0.1, "The fewest requests a second at which the alert can fire.", 0, 5),
            },
            labels=("namespace", "model_name", "team"),
            summary="{{ $labels.model_name }} in {{ $labels.namespace }} misses its latency targets.",
            description="At most {{ $value | humanizePercentage }} of the model's requests meet the targets.",
            runbook=Runbook(
                means="Requests are queueing, or batches have grown so large that each request is slow. "
                "Throughput may still be rising.",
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
        absence_alert(
            "GPUInferenceTelemetryAbsent",
            "A running GPU pod that `sources.inference.selector` matches lacks one of vLLM's metrics.",
            "vLLM's telemetry",
            _lacking,
            ("namespace", "pod"),
            Runbook(
                means="The pod matches the selector and serves no vLLM metrics: it hangs, still loads its model, "
                "or has no port of the name in the spec. If it serves some, its vLLM is older than 0.11, has renamed "
                "the `missing` metric, or has no bucket that ends at one of the spec's targets.",
                affects="The pod's requests are not measured. If it hangs, they are not answered.",
                confirm="```sh\nkubectl logs -n NAMESPACE POD --tail=50\n"
                "kubectl get pod -n NAMESPACE POD -o jsonpath='{.spec.containers[*].ports}'\n```",
                act="Name the pod's port as in `sources.inference.port`, and remove `--disable-log-stats`. "
                "If it is a worker with no API, narrow the selector to the leaders.",
            ),
            lambda test: absence_cases(DOWN, INCOMPLETE, scene=[_serving(test)]),
            for_=30 * MINUTE,
            dashboard="inference",
        ),
    ),
    enabled=has_inference,
)
