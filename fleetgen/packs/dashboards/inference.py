"""The inference dashboard."""

from __future__ import annotations

from functools import partial

from fleetgen.model import Pack
from fleetgen.model.dashboards import CLUSTER, AlertLimit, Dashboard, Panel, Variable
from fleetgen.packs.sources.inference.keys import has_inference

_NAMESPACE = Variable("namespace", "namespace", "Namespace", "pod:inference_model:info{$cluster}")
_MODEL = Variable("model", "model_name", "Model", "pod:inference_model:info{$cluster, $namespace}", free_text=True)


_chart = partial(Panel, dashboard="inference", kind="timeseries", width=8)


def _by_model(records: dict[str, str]) -> dict[str, str]:
    """A line for each model and each `model:` record. The keys of `records` end the legends."""
    return {
        f"{{{{namespace}}}}/{{{{model_name}}}} {suffix}".strip(): f"model:{record}{{$cluster, $namespace, $model}}"
        for suffix, record in records.items()
    }


_DECLARATIONS = (
    Dashboard(
        "inference",
        "Inference",
        "Do the models answer in time, and at what cost?",
        variables=(CLUSTER, _NAMESPACE, _MODEL),
        audience="Research",
        annotations="ALERTS{$firing, $cluster, $namespace, $model}",
    ),
    _chart(
        "Throughput and goodput",
        unit="reqps",
        queries=_by_model({"all": "requests:rate", "in time": "good_requests:rate"}),
        shows="Requests each second, and those of them that meet the spec's targets at most.",
        good="The two lines lie on each other.",
        when_bad="Throughput that rises while goodput falls is overload: add replicas.",
        section="Callers",
    ),
    _chart(
        "Share in time",
        unit="percentunit",
        queries=_by_model({"": "goodput:ratio"}),
        shows="The lower of the shares of requests that meet each target.",
        good="Above the line.",
        when_bad="Follow GPUInferenceGoodputLow.",
        limits=AlertLimit("GPUInferenceGoodputLow", "share", below=True),
        section="Callers",
    ),
    _chart(
        "Time to first token",
        unit="s",
        queries=_by_model({"": "ttft_seconds:p95"}),
        shows="What 95% of requests beat, estimated from buckets.",
        good="Under the spec's target.",
        when_bad="Requests queue, or prompts have grown.",
        section="Callers",
    ),
    _chart(
        "Inter-token latency",
        unit="s",
        queries=_by_model({"": "inter_token_seconds:p95"}),
        shows="What 95% of the gaps between tokens beat, estimated from buckets.",
        good="Under the spec's target.",
        when_bad="Batches are too large.",
        section="Callers",
    ),
    _chart(
        "Output tokens",
        unit="ops",
        queries=_by_model({"": "output_tokens:rate"}),
        shows="Tokens generated each second.",
        good="It follows the requests.",
        when_bad="Flat while the queue grows: the servers are full.",
        section="Callers",
    ),
    _chart(
        "Cost of a million tokens",
        unit="locale",
        queries=_by_model({"": "cost_per_million_tokens:ratio"}),
        shows="The price of the model's GPUs over its output tokens, in the currency of the spec's prices. "
        "Unpriced GPUs add nothing.",
        good="Lowest at the daily peak.",
        when_bad="High all day: run fewer replicas.",
        section="Callers",
    ),
    _chart(
        "Queue depth and batch size",
        unit="short",
        queries=_by_model({"waiting": "requests_waiting:sum", "in a batch": "batch_size:mean"}),
        shows="Requests that wait in all, and those that an engine works on at once.",
        good="None waits.",
        when_bad="Add replicas.",
        section="Servers",
    ),
    _chart(
        "KV cache in use",
        unit="percentunit",
        queries=_by_model({"": "kv_cache_used:max"}),
        shows="The fullest cache among the model's engines.",
        good="Under 90%.",
        when_bad="A full cache makes the engine drop requests and redo them. Add replicas, or shorten the context.",
        section="Servers",
    ),
    _chart(
        "Prefix cache hits",
        unit="percentunit",
        queries=_by_model({"": "prefix_cache_hits:ratio"}),
        shows="The share of prompt tokens that needed no work.",
        good="Steady; high where prompts share their start.",
        when_bad="Route requests with the same start to the same replica.",
        section="Servers",
    ),
)

PACK = Pack("inference-dashboard", _DECLARATIONS, enabled=has_inference)
