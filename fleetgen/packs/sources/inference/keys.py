"""The spec's `sources.inference` key."""

from __future__ import annotations

from collections.abc import Mapping

from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext
from fleetgen.model.scrapes import Pods
from fleetgen.packs.sources.common import (
    coverage_row,
    is_on,
    pod_selector_schema,
    port_name_schema,
    selector_of,
    source_key,
    source_settings,
)
from fleetgen.problems import Check
from fleetgen.promql.text import number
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
_PRODUCTION_STACK_PORT = "container-port"  # what vLLM's own Helm chart calls the API's port
BUCKET_BOUNDS = {"ttft_seconds": _FIRST_TOKEN_BOUNDS, "inter_token_seconds": _TOKEN_BOUNDS}


@dataclass(frozen=True)
class InferenceSettings:
    pods: Pods
    replicas: int
    models: int
    targets: Mapping[str, float]  # by the keys of BUCKET_BOUNDS

    @property
    def labels(self) -> dict[str, str]:
        """The pod labels of a simulated server, which the spec's selector matches."""
        return {key: values[0] for key, values in self.pods.selector.items()}


def _resolve(value: Value) -> InferenceSettings:
    for key, bounds in BUCKET_BOUNDS.items():
        if (target := value[key].scalar) not in bounds and not value["custom_buckets"].scalar:
            nearest = " or ".join(map(number, sorted(sorted(bounds, key=lambda bound: abs(bound - target))[:2])))
            fix = f"Use {nearest}. If the servers have this bucket, set `custom_buckets: true`."
            value[key].report(NOT_A_BUCKET, f"vLLM has no bucket that ends at {number(target)} seconds", fix)
    other_ports = () if value["port"] else (_PRODUCTION_STACK_PORT,)
    pods = Pods(selector_of(value["selector"]), value["port"].scalar, other_ports=other_ports)
    return InferenceSettings(
        pods, value["replicas"].scalar, value["models"].scalar, {key: value[key].scalar for key in BUCKET_BOUNDS}
    )


INFERENCE = source_key(
    "inference",
    s.record(
        "Inference servers, from the metrics of vLLM 0.11 or later.",
        {
            "selector": pod_selector_schema("The labels of the pods that serve vLLM's API, in any namespace."),
            "port": port_name_schema("http", f"Without this key, `{_PRODUCTION_STACK_PORT}` is scraped too."),
            "replicas": s.integer(
                "The most vLLM engines that run at once, which sizes the series budget.", minimum=1, maximum=10**6
            ),
            "models": s.integer(
                "How many models the servers serve. A model counts once in each namespace that serves it.",
                1,
                minimum=1,
                maximum=10**5,
            ),
            "ttft_seconds": s.real(
                "The target for a request's time to its first token, in seconds.", 1, minimum=0.001, maximum=10**4
            ),
            "inter_token_seconds": s.real(
                "The target for a request's mean gap between tokens, in seconds.", 0.1, minimum=0.001, maximum=100
            ),
            "custom_buckets": s.boolean(
                "Whether the servers have histogram buckets of their own that end at the two targets.", False
            ),
        },
        required=("selector", "replicas"),
    ),
    _resolve,
)
has_inference = is_on(INFERENCE)
CATEGORY = coverage_row(100, "Inference servers", INFERENCE, "vLLM")


def inference_settings(context: ClusterContext) -> InferenceSettings:
    return source_settings(INFERENCE, context)


def replica_count(context: ClusterContext) -> int:
    return inference_settings(context).replicas


def model_count(context: ClusterContext) -> int:
    return inference_settings(context).models
