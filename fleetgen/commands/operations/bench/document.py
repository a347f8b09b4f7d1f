"""A sweep as a document for people."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from fleetgen.commands.accounts.documents import (
    Block,
    Cell,
    Curve,
    CurveChart,
    DataTable,
    Document,
    Heading,
    KeyFigure,
    KeyFigures,
    Number,
    Paragraph,
)
from fleetgen.commands.operations.bench.steps import LEAST_IN_TIME, MOST_FAILED, SweepStep
from fleetgen.commands.operations.bench.sweep import FAR_PAST_KNEE, LoadSweep
from fleetgen.spec.terms import format_time

_MOST_REASONS = 5  # for each step
_FEWEST_FOR_P95 = 20
_SHORT_ANSWERS = 0.9  # of the tokens that were asked for


def document(sweep: LoadSweep) -> Document:
    blocks: list[Block] = [KeyFigures(list(_key_figures(sweep)))]
    blocks += [Paragraph(text, caution=True) for text in _cautions(sweep)]
    if sweep.steps:
        latency, *parts = _charts(sweep)
        blocks += [latency, _steps(sweep), *_failures(sweep), *parts]
        blocks += [Heading("How it was measured"), *map(Paragraph, _method(sweep))]
    subtitle = f"{sweep.endpoint.url}, {format_time(sweep.started)}"
    return Document(f"Load sweep of {sweep.endpoint.model}", blocks, subtitle)


def step_line(step: SweepStep) -> str:
    """A finished step, for the progress messages."""
    line = f"Concurrency {step.concurrency}: {step.completed:,} completed, {step.failed:,} failed"
    if step.latency_mean_seconds is None:
        return line
    return f"{line}, {_figure(step.output_tokens_per_second)} tokens/s, {_figure(step.latency_mean_seconds)} s each"


def _key_figures(sweep: LoadSweep) -> Iterator[KeyFigure]:
    yield KeyFigure("Verdict", *sweep.verdict)
    if knee := sweep.knee:
        note = f"At concurrency {knee.concurrency}, where a request takes {_figure(knee.latency_mean_seconds)} s."
        yield KeyFigure("Knee", f"{_figure(knee.output_tokens_per_second)} tokens/s", note)
    if best := sweep.best_on_target:
        note = f"At concurrency {best.concurrency}, with {best.in_time_share:.0%} in time."
        yield KeyFigure("Goodput on target", f"{_figure(best.good_requests_per_second)} req/s", note)
    if sweep.price and (step := best if sweep.targets else knee):
        cost = f"{_figure(step.cost_per_million_output_tokens)} {sweep.price.currency}"
        yield KeyFigure(
            "A million output tokens", cost, f"At concurrency {step.concurrency}, if the server stays that busy."
        )


def _cautions(sweep: LoadSweep) -> Iterator[str]:
    sound, load = sweep.sound_steps, sweep.load
    if sound and not sweep.knee:
        yield _why_no_knee(sweep)
    if failed := sum(step.failed for step in sweep.steps):
        yield (
            f"{failed:,} of {sum(step.requests for step in sweep.steps):,} requests failed. "
            "They add nothing to throughput or latency, and count as late."
        )
    if short := [step for step in sound if (step.output_tokens_mean or 0) < _SHORT_ANSWERS * load.output_tokens]:
        yield (
            f"Answers were shorter than the {load.output_tokens:,} tokens asked for, at concurrency {_listed(short)}. "
            "The steps may not be comparable."
        )
    if few := [step for step in sound if step.completed < _FEWEST_FOR_P95]:
        yield (
            f"Fewer than {_FEWEST_FOR_P95} requests completed at concurrency {_listed(few)}, "
            "so p95 there is the slowest request."
        )


def _why_no_knee(sweep: LoadSweep) -> str:
    if sweep.peak is not sweep.sound_steps[-1]:
        return "The knee is at the first step or below it. Add lower steps to --concurrency."
    if sweep.ending == "last-step":
        return "The sweep did not get past the knee. Add higher steps to --concurrency."
    return "The sweep ended before it got past the knee."


def _steps(sweep: LoadSweep) -> DataTable:
    def column(name: str) -> list[Cell]:
        values = [getattr(step, name) for step in sweep.steps]
        return [Number(value, _decimals(max(filter(None, values), default=0))) for value in values]

    columns: dict[str, list[Cell]] = {
        "In flight": [Number(step.concurrency) for step in sweep.steps],
        "Done": [Number(step.completed) for step in sweep.steps],
        "Failed": [Number(step.failed) for step in sweep.steps],
        "Tokens/s": column("output_tokens_per_second"),
        "Req/s": column("requests_per_second"),
        "Latency (s)": column("latency_mean_seconds"),
        "TTFT p95 (s)": column("ttft_p95_seconds"),
        "Gap p95 (s)": column("inter_token_p95_seconds"),
    }
    if sweep.targets:
        columns["In time"] = [Number(step.in_time_share, percent=True) for step in sweep.steps]
        columns["Good req/s"] = column("good_requests_per_second")
    if sweep.price:
        columns[f"{sweep.price.currency}/M tokens"] = column("cost_per_million_output_tokens")
    columns[""] = ["knee" if step is sweep.knee else "failing" if step.failing else "" for step in sweep.steps]
    return DataTable(list(columns), list(zip(*columns.values(), strict=True)), title="Steps")


def _failures(sweep: LoadSweep) -> Iterator[DataTable]:
    rows: list[list[Cell]] = []
    for step in sweep.steps:
        reasons = list(step.failures.items())
        if others := sum(count for _, count in reasons[_MOST_REASONS:]):
            reasons[_MOST_REASONS:] = [("Other reasons, which the JSON lists", others)]
        rows += [[Number(step.concurrency), Number(count), reason] for reason, count in reasons]
    if rows:
        yield DataTable(("In flight", "Failed", "Reason"), rows, title="Failed requests")


def _charts(sweep: LoadSweep) -> Iterator[CurveChart]:
    """A failing step is not drawn: its few answers would make the server look quick."""
    targets = sweep.targets
    for title, curves, target in (
        ("Latency", {"mean": "latency_mean_seconds", "p95": "latency_p95_seconds"}, None),
        ("Time to first token", {"median": "ttft_p50_seconds", "p95": "ttft_p95_seconds"}, targets.ttft_seconds),
        (
            "Gap between tokens",
            {"median": "inter_token_p50_seconds", "p95": "inter_token_p95_seconds"},
            targets.inter_token_seconds,
        ),
    ):
        steps = [step for step in sweep.sound_steps if None not in (getattr(step, key) for key in curves.values())]
        yield CurveChart(
            f"{title} against throughput",
            x_title="Output tokens a second. Each point is labelled with its requests in flight",
            y_title="Seconds",
            curves=[
                Curve(name, [(step.output_tokens_per_second, getattr(step, key)) for step in steps])
                for name, key in curves.items()
            ],
            labels=[str(step.concurrency) for step in steps],
            marked=("knee", steps.index(sweep.knee)) if sweep.knee in steps else None,
            limit=None if target is None else ("target", target),
        )


def _method(sweep: LoadSweep) -> Iterator[str]:
    load, targets, price = sweep.load, sweep.targets, sweep.price
    text = (
        f"{sweep.generator or 'AIPerf'} sent fresh prompts of {load.input_tokens:,} tokens, and asked for "
        f"{load.output_tokens:,}. Each step sent {load.rounds:,} requests for each one in flight, or as many as "
        f"it could start in {load.step_seconds:g} s. Tokens/s counts output tokens, and latency is the mean."
    )
    if sweep.ending == "past-knee":
        text += f" The sweep stopped early, once latency was {FAR_PAST_KNEE} times that of its best step."
    elif sweep.ending == "server-failing":
        text += f" The sweep stopped once more than {MOST_FAILED:.0%} of a step's requests failed."
    yield text
    yield "The knee is the step with the highest ratio of throughput to latency."
    if targets:
        terms = (
            ("its first token comes within", targets.ttft_seconds),
            ("its mean gap between tokens is at most", targets.inter_token_seconds),
        )
        rule = " and ".join(f"{words} {value:g} s" for words, value in terms if value is not None)
        yield f"A request is in time if {rule}. A step meets the targets if {LEAST_IN_TIME:.0%} are in time."
    else:
        yield "For goodput, give --ttft-seconds or --inter-token-seconds, or a spec that has `sources.inference`."
    if price:
        gpus = f"{price.gpus:g} GPU{'' if price.gpus == 1 else 's'}"
        yield f"The cost is that of {gpus} at {price.per_gpu_hour:g} {price.currency} a GPU-hour, all put on output."
    else:
        yield "For the cost of a million tokens, give --gpus, with a spec or --cost-per-gpu-hour."


def _listed(steps: Iterable[SweepStep]) -> str:
    return ", ".join(str(step.concurrency) for step in steps)


def _decimals(value: float) -> int:
    """As many as show four significant digits, and at most three unless that would show fewer than two."""
    if not value:
        return 0
    magnitude = math.floor(math.log10(value))
    return max(0, min(3, 3 - magnitude), 1 - magnitude)


def _figure(value: float | None) -> str:
    return str(Number(value, _decimals(value or 0)))
