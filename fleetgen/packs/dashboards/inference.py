"""The inference dashboard: each served model's latency, throughput and cost."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fleetgen.model import ClusterContext, Declaration, Pack
from fleetgen.model.dashboards import (
    ALL_ROWS,
    CLUSTER,
    INFO,
    MONEY,
    AlertLimit,
    Dashboard,
    Limit,
    Panel,
    Series,
    Variable,
)
from fleetgen.packs.sources.inference.keys import has_inference, inference_settings
from fleetgen.spec.fleet import Fleet

_NAMESPACE = Variable("namespace", "namespace", "Namespace", "pod:inference_model:info{$cluster}")
_MODEL = Variable("model", "model_name", "Model", "pod:inference_model:info{$cluster, $namespace}", free_text=True)
_IN_TIME = AlertLimit("GPUInferenceGoodputLow", "share", below=True)

_chart = partial(Panel, dashboard="inference", kind="timeseries", width=8)


def _of_models(record: str) -> str:
    return f"model:{record}{{$cluster, $namespace, $model}}"


def _by_model(records: dict[str, str], pick: str = "topk") -> dict[str, str]:
    """A line for each `model:` record, of the 20 models that `pick` finds. The keys of `records` end the legends."""
    return {
        f"{{{{namespace}}}}/{{{{model_name}}}} {suffix}".strip(): f"{pick}(20, {_of_models(record)})"
        for suffix, record in records.items()
    }


_DECLARATIONS = (
    Dashboard(
        "inference",
        "Inference",
        "Do the models answer in time, and at what cost?",
        note="A chart has at most 20 models at a time.",
        variables=(CLUSTER, _NAMESPACE, _MODEL),
        sections=("Callers", "Tokens", "Servers"),
        open_sections=("Callers",),
        audience="Research",
        annotations='ALERTS{$firing, $cluster, $namespace, $model, model_name!=""}',
        explains=("model_name",),
    ),
    Panel(
        "Models now, the slowest first",
        "inference",
        "table",
        "short",
        {
            "In time": Series(_of_models("goodput:ratio"), "percentunit", limits=_IN_TIME, decimals=1),
            "Requests a second": _of_models("requests:rate"),
            "First token, p95": Series(_of_models("ttft_seconds:p95"), "s"),
            "Between tokens, p95": Series(_of_models("inter_token_seconds:p95"), "s"),
            "Waiting": Series(_of_models("requests_waiting:sum"), decimals=0),
            "Tokens a second": Series(_of_models("output_tokens:rate"), decimals=0),
            "Cost of 1M tokens": Series(_of_models("cost_per_million_tokens:ratio"), MONEY),
        },
        shows="Each model's share of requests that meet the spec's latency targets, its load, and the cost of its "
        "priced GPUs for a million output tokens.",
        good="No share is marked.",
        when_bad="If requests wait, add replicas. Otherwise follow the runbook of GPUInferenceGoodputLow.",
        columns={"cluster": "Cluster", "namespace": "Namespace", "model_name": "Model"},
        no_data="No model is known to be served",
        rows=ALL_ROWS,
        lowest_first=True,
        width=24,
        height=6,
    ),
    _chart(
        "Throughput and goodput",
        unit="reqps",
        queries=_by_model({"all": "requests:rate", "in time": "good_requests:rate"}),
        shows="All requests each second, and an upper bound of those that meet the spec's latency targets.",
        good="The two lines lie on each other.",
        when_bad="If throughput rises while goodput falls, the servers are overloaded: add replicas.",
        section="Callers",
    ),
    _chart(
        "Share in time",
        unit="percentunit",
        queries=_by_model({"": "goodput:ratio"}, "bottomk"),
        shows="The share of requests that meet the target for the first token, or for the gap between tokens if "
        "that is lower.",
        good="Above the line.",
        when_bad="Follow the runbook of GPUInferenceGoodputLow.",
        limits=_IN_TIME,
        section="Callers",
    ),
    _chart(
        "Output tokens a second",
        unit="short",
        queries=_by_model({"": "output_tokens:rate"}),
        shows="Tokens generated each second.",
        good="Tokens rise and fall with the requests.",
        when_bad="If the rate is flat while the queue grows, the servers are at capacity.",
        section="Tokens",
    ),
    _chart(
        "Cost of a million tokens",
        unit=MONEY,
        queries=_by_model({"": "cost_per_million_tokens:ratio"}),
        shows="The cost of the model's GPUs for each million output tokens. Unpriced GPUs add nothing.",
        good="Lowest at the daily peak.",
        when_bad="If the cost is high all day, run fewer replicas.",
        section="Tokens",
    ),
    _chart(
        "Requests that wait",
        unit="short",
        queries=_by_model({"": "requests_waiting:sum"}),
        shows="The requests that wait on all of a model's engines.",
        good="No request waits.",
        when_bad="Add replicas.",
        decimals=0,
        section="Servers",
        width=12,
    ),
    _chart(
        "Batch size",
        unit="short",
        queries=_by_model({"": "batch_size:mean"}),
        shows="The mean number of requests that one engine works on at once.",
        good="It rises and falls with the requests.",
        when_bad="If it is flat while requests wait, the engines are full: add replicas.",
        section="Servers",
        width=12,
    ),
    _chart(
        "KV cache in use",
        unit="percentunit",
        queries=_by_model({"": "kv_cache_used:max"}),
        shows="The share in use of the fullest KV cache among the model's engines.",
        good="Under 90%.",
        when_bad="A full cache makes the engine drop requests and redo them. Add replicas, or shorten the context.",
        section="Servers",
        width=12,
    ),
    _chart(
        "Prefix cache hits",
        unit="percentunit",
        queries=_by_model({"": "prefix_cache_hits:ratio"}),
        shows="The share of prompt tokens that were found in the prefix cache.",
        good="Steady, and high where prompts share a prefix.",
        when_bad="Route requests with the same prefix to the same replica.",
        section="Servers",
        width=12,
    ),
)


def _latencies(fleet: Fleet) -> Iterator[Declaration]:
    """The charts of the two latencies, each with a line at its target if all clusters have the same."""
    contexts = (ClusterContext(fleet, cluster) for cluster in fleet.clusters)
    settings = [inference_settings(context) for context in contexts if has_inference(context)]
    for key, title, section, when_bad in (
        ("ttft_seconds", "Time to first token", "Callers", "Requests are queueing, or prompts have grown longer."),
        ("inter_token_seconds", "Time between tokens", "Tokens", "Batches are too large."),
    ):
        targets = {each.targets[key] for each in settings}
        yield _chart(
            f"{title}, p95",
            unit="s",
            queries=_by_model({"": f"{key}:p95"}),
            shows=f"The 95th percentile of the {title.lower()}, estimated from histogram buckets.",
            good=f"Under the spec's `{key}`, which is the dashed line unless it differs between clusters.",
            when_bad=when_bad,
            limits=(Limit(min(targets), INFO),) if len(targets) == 1 else (),
            section=section,
        )


PACK = Pack("inference-dashboard", _DECLARATIONS, from_spec=_latencies, enabled=has_inference)
