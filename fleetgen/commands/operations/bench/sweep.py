"""A sweep's steps so far, and what follows from them: the knee, whether to go on, and the verdict."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from fleetgen.commands.operations.bench.load import ModelEndpoint, SweepLoad
from fleetgen.commands.operations.bench.steps import (
    LEAST_IN_TIME,
    LatencyTargets,
    ServingPrice,
    SweepStep,
)

FAR_PAST_KNEE = 3  # times the knee's mean latency, which a saturated server passes in two doublings of the load

Ending = Literal["last-step", "past-knee", "server-failing", "generator-failed", "interrupted"]


@dataclass(frozen=True)
class LoadSweep:
    endpoint: ModelEndpoint
    load: SweepLoad
    targets: LatencyTargets
    price: ServingPrice | None
    started: int  # in Unix seconds
    generator: str = ""  # its name and version, once it has run
    steps: tuple[SweepStep, ...] = ()
    generator_failed: bool = False

    def with_step(self, step: SweepStep, generator: str) -> LoadSweep:
        return replace(self, steps=(*self.steps, step), generator=generator or self.generator)

    @property
    def sound_steps(self) -> list[SweepStep]:
        return [step for step in self.steps if not step.failing]

    @property
    def peak(self) -> SweepStep | None:
        """The step with the most throughput for its latency, a ratio that queueing theory calls power."""
        return max(self.sound_steps, key=lambda step: step.output_tokens_per_second / _latency(step), default=None)

    @property
    def knee(self) -> SweepStep | None:
        """The peak, unless a higher or lower load that was not tried might do better."""
        steps, peak = self.sound_steps, self.peak
        if peak is None or peak is steps[-1] or (peak is steps[0] and peak.concurrency > 1):
            return None
        return peak

    @property
    def best_on_target(self) -> SweepStep | None:
        """Of the steps that met the targets, the one with the most goodput."""
        met = (step for step in self.steps if step.on_target)
        return max(met, key=lambda step: step.good_requests_per_second or 0, default=None)

    @property
    def ending(self) -> Ending:
        """Why there are no more steps. While more are due, that can only be an interruption."""
        if self.generator_failed:
            return "generator-failed"
        if not self.steps:
            return "interrupted"
        if self.steps[-1].failing:
            return "server-failing"
        if len(self.steps) == len(self.load.concurrencies):
            return "last-step"
        if self.peak and _latency(self.steps[-1]) >= FAR_PAST_KNEE * _latency(self.peak):
            return "past-knee"
        return "interrupted"

    @property
    def next_concurrency(self) -> int | None:
        return self.load.concurrencies[len(self.steps)] if self.ending == "interrupted" else None

    @property
    def verdict(self) -> tuple[Literal["passed", "failed", "could-not-run"], str]:
        """The verdict and its reason. A sweep that was cut short never passes."""
        if self.ending == "interrupted":
            return "could-not-run", "The sweep was interrupted."
        if self.ending == "generator-failed":
            return "could-not-run", "The load generator failed."
        if not any(step.completed for step in self.steps):
            return "could-not-run", "No request completed."
        if (last := self.steps[-1]).failing:
            return "failed", f"{last.failed:,} of {last.requests:,} requests failed at concurrency {last.concurrency}."
        if not self.targets:
            return "passed", "The server answered at every step. No latency target was given."
        if best := self.best_on_target:
            return "passed", f"The server met the targets at concurrency {best.concurrency}."
        if all(step.in_time_share is None for step in self.steps):
            return "could-not-run", "Every answer had one token, so no gap between tokens was measured."
        return "failed", f"At no step did {LEAST_IN_TIME:.0%} of the requests meet the targets."


def _latency(step: SweepStep) -> float:
    assert step.latency_mean_seconds, "a step that is not failing has answers"
    return step.latency_mean_seconds
