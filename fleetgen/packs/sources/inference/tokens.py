"""The tokens that each pod serves. `export` keeps them with the pod's hours, which gives the cost of a token."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from fleetgen.model import Pack, Record, Sample, SimTarget
from fleetgen.packs.sources.common import job_matcher
from fleetgen.packs.sources.inference.keys import has_inference, replica_count
from fleetgen.packs.sources.inference.metrics import METRICS

_GENERATED = next(metric for metric in METRICS if metric.name == "vllm:generation_tokens_total")
_PROMPT_FOR_EACH_GENERATED = 5


def _simulate(target: SimTarget) -> Iterator[Sample]:
    return ((labels, _PROMPT_FOR_EACH_GENERATED * growth) for labels, growth in _GENERATED.simulate(target))


_PROMPT = replace(_GENERATED, name="vllm:prompt_tokens_total", simulate=_simulate)


def _record(direction: str, what: str, metric: str) -> Record:
    return Record(
        f"pod:{direction}_tokens:total",
        f"The {what} since the pod's server started.",
        f"sum by (namespace, pod) ({metric}{{{job_matcher('vllm')}}})",
        replica_count,
        kind="counter",
        basis="estimate",
    )


PACK = Pack(
    "tokens",
    (
        _PROMPT,
        _record("input", "prompt tokens that were served", _PROMPT.name),
        _record("output", "tokens that were generated", _GENERATED.name),
    ),
    group="inference",
    enabled=has_inference,
)
