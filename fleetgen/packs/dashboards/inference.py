"""The inference dashboard."""

from __future__ import annotations

from fleetgen.model.dashboards import CLUSTER, AlertLimit, Dashboard, Panel, Variable

_NAMESPACE = Variable("namespace", "namespace", "Namespace", "pod:inference_model:info{$cluster}")
_MODEL = Variable("model", "model_name", "Model", "pod:inference_model:info{$cluster, $namespace}", free_text=True)


def _chart(
    section: str, title: str, unit: str, records: dict[str, str], *reading: str, limit: AlertLimit | None = None
) -> Panel:
    queries = {
        f"{{{{namespace}}}}/{{{{model_name}}}} {word}".strip(): f"model:{record}{{$cluster, $namespace, $model}}"
        for word, record in records.items()
    }
    shows, good, when_bad = reading
    return Panel(
        title,
        "inference",
        "timeseries",
        unit,
        queries,
        shows,
        good,
        when_bad,
        section=section,
        width=8,
        limits=limit or (),
    )


BOARD = (
    Dashboard(
        "inference",
        "Inference",
        "Do the models answer in time, and at what cost?",
        variables=(CLUSTER, _NAMESPACE, _MODEL),
        audience="Research",
        annotations="ALERTS{$firing, $cluster, $namespace, $model}",
    ),
    _chart(
        "Callers",
        "Throughput and goodput",
        "reqps",
        {"all": "requests:rate", "in time": "good_requests:rate"},
        "Requests each second, and those of them that meet the spec's targets at most.",
        "The two lines lie on each other.",
        "Throughput that rises while goodput falls is overload: add replicas.",
    ),
    _chart(
        "Callers",
        "Share in time",
        "percentunit",
        {"": "goodput:ratio"},
        "The lower of the shares of requests that meet each target.",
        "Above the line.",
        "Follow GPUInferenceGoodputLow.",
        limit=AlertLimit("GPUInferenceGoodputLow", "share", below=True),
    ),
    _chart(
        "Callers",
        "Time to first token",
        "s",
        {"": "ttft_seconds:p95"},
        "What 95% of requests beat, estimated from buckets.",
        "Under the spec's target.",
        "Requests queue, or prompts have grown.",
    ),
    _chart(
        "Callers",
        "Inter-token latency",
        "s",
        {"": "inter_token_seconds:p95"},
        "What 95% of the gaps between tokens beat, estimated from buckets.",
        "Under the spec's target.",
        "Batches are too large.",
    ),
    _chart(
        "Callers",
        "Output tokens",
        "ops",
        {"": "output_tokens:rate"},
        "Tokens generated each second.",
        "It follows the requests.",
        "Flat while the queue grows: the servers are full.",
    ),
    _chart(
        "Callers",
        "Cost of a million tokens",
        "locale",
        {"": "cost_per_million_tokens:ratio"},
        "The price of the model's GPUs over its output tokens, in the currency of the spec's prices. Unpriced GPUs "
        "add nothing.",
        "Lowest at the daily peak.",
        "High all day: run fewer replicas.",
    ),
    _chart(
        "Servers",
        "Queue depth and batch size",
        "short",
        {"waiting": "requests_waiting:sum", "in a batch": "batch_size:mean"},
        "Requests that wait in all, and those that an engine works on at once.",
        "None waits.",
        "Add replicas.",
    ),
    _chart(
        "Servers",
        "KV cache in use",
        "percentunit",
        {"": "kv_cache_used:max"},
        "The fullest cache among the model's engines.",
        "Under 90%.",
        "A full cache makes the engine drop requests and redo them. Add replicas, or shorten the context.",
    ),
    _chart(
        "Servers",
        "Prefix cache hits",
        "percentunit",
        {"": "prefix_cache_hits:ratio"},
        "The share of prompt tokens that needed no work.",
        "Steady; high where prompts share their start.",
        "Route requests with the same start to the same replica.",
    ),
)
