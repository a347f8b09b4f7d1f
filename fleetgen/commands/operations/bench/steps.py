"""The figures of one step of a sweep, worked out from its requests."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from fleetgen.durations import HOUR

MOST_FAILED = 0.05  # the share of a step's requests that may fail before the server counts as failing
LEAST_IN_TIME = 0.9  # the share that must meet the targets, which is the default of GPUInferenceGoodputLow


@dataclass(frozen=True)
class ModelAnswer:
    input_tokens: int
    output_tokens: int
    ttft_seconds: float
    latency_seconds: float

    @property
    def inter_token_seconds(self) -> float | None:
        """The mean gap between tokens. An answer of one token has none."""
        gaps = self.output_tokens - 1
        return (self.latency_seconds - self.ttft_seconds) / gaps if gaps else None


@dataclass(frozen=True)
class SentRequest:
    start: float  # in seconds, on any one clock
    end: float
    outcome: ModelAnswer | str  # the answer, or why the request failed


@dataclass(frozen=True)
class LatencyTargets:
    ttft_seconds: float | None = None
    inter_token_seconds: float | None = None

    def __bool__(self) -> bool:
        return self.ttft_seconds is not None or self.inter_token_seconds is not None

    def apply_to(self, answer: ModelAnswer) -> bool:
        """Whether the answer has a figure for any target."""
        return self.ttft_seconds is not None or answer.inter_token_seconds is not None

    def met_by(self, answer: ModelAnswer) -> bool:
        pairs = (answer.ttft_seconds, self.ttft_seconds), (answer.inter_token_seconds, self.inter_token_seconds)
        return all(value is None or target is None or value <= target for value, target in pairs)


@dataclass(frozen=True)
class ServingPrice:
    """What the GPUs behind the endpoint cost."""

    gpus: float
    per_gpu_hour: float
    currency: str


@dataclass(frozen=True)
class SweepStep:
    """A figure is None where it cannot be known. Rates and latencies count only the requests that completed."""

    concurrency: int
    seconds: float
    completed: int
    failures: Mapping[str, int]  # by reason, the commonest first
    requests_per_second: float
    output_tokens_per_second: float
    input_tokens_mean: float | None
    output_tokens_mean: float | None
    latency_mean_seconds: float | None
    latency_p95_seconds: float | None
    ttft_p50_seconds: float | None
    ttft_p95_seconds: float | None
    inter_token_p50_seconds: float | None
    inter_token_p95_seconds: float | None
    in_time_share: float | None  # of all requests, so a failed one is late
    good_requests_per_second: float | None
    cost_per_million_output_tokens: float | None
    cost_per_million_tokens: float | None  # of prompts and answers together

    @property
    def failed(self) -> int:
        return sum(self.failures.values())

    @property
    def requests(self) -> int:
        return self.completed + self.failed

    @property
    def failing(self) -> bool:
        return self.failed / self.requests > MOST_FAILED

    @property
    def on_target(self) -> bool:
        return not self.failing and (self.in_time_share or 0) >= LEAST_IN_TIME


def measure(
    concurrency: int, requests: Sequence[SentRequest], targets: LatencyTargets, price: ServingPrice | None
) -> SweepStep:
    """The step lasts from its first request's start to its last one's end, whether or not those failed."""
    seconds = max(request.end for request in requests) - min(request.start for request in requests)
    answers = [request.outcome for request in requests if isinstance(request.outcome, ModelAnswer)]
    failures = Counter(request.outcome for request in requests if isinstance(request.outcome, str))
    inputs, outputs = [a.input_tokens for a in answers], [a.output_tokens for a in answers]
    good = sum(map(targets.met_by, answers))
    judged = targets and (not answers or any(map(targets.apply_to, answers)))

    def rate(count: int) -> float:
        return count / seconds if count else 0.0

    def cost(tokens: int) -> float | None:
        return price.gpus * price.per_gpu_hour * seconds / HOUR / tokens * 1e6 if price and tokens else None

    return SweepStep(
        concurrency=concurrency,
        seconds=seconds,
        completed=len(answers),
        failures=dict(failures.most_common()),
        requests_per_second=rate(len(answers)),
        output_tokens_per_second=rate(sum(outputs)),
        input_tokens_mean=_mean(inputs),
        output_tokens_mean=_mean(outputs),
        latency_mean_seconds=_mean([a.latency_seconds for a in answers]),
        latency_p95_seconds=_percentile(95, (a.latency_seconds for a in answers)),
        ttft_p50_seconds=_percentile(50, (a.ttft_seconds for a in answers)),
        ttft_p95_seconds=_percentile(95, (a.ttft_seconds for a in answers)),
        inter_token_p50_seconds=_percentile(50, (a.inter_token_seconds for a in answers)),
        inter_token_p95_seconds=_percentile(95, (a.inter_token_seconds for a in answers)),
        in_time_share=good / len(requests) if judged else None,
        good_requests_per_second=rate(good) if judged else None,
        cost_per_million_output_tokens=cost(sum(outputs)),
        cost_per_million_tokens=cost(sum(inputs) + sum(outputs)),
    )


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _percentile(percent: int, values: Iterable[float | None]) -> float | None:
    """By nearest rank, so it is a value that a request really had."""
    ordered = sorted(value for value in values if value is not None)
    return ordered[math.ceil(percent * len(ordered) / 100) - 1] if ordered else None
