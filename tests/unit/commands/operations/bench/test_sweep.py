"""A step's figures, the knee and the verdict, against values worked out by hand."""

from dataclasses import replace

import pytest

from fleetgen.commands.accounts.documents import as_text
from fleetgen.commands.operations.bench.document import document
from fleetgen.commands.operations.bench.load import ModelEndpoint, SweepLoad
from fleetgen.commands.operations.bench.steps import LatencyTargets, ModelAnswer, SentRequest, ServingPrice, measure
from fleetgen.commands.operations.bench.sweep import LoadSweep

TARGETS = LatencyTargets(ttft_seconds=1, inter_token_seconds=0.1)


def test_the_figures_of_a_step():
    requests = [
        SentRequest(0, 2, ModelAnswer(100, 11, 1, 2)),  # exactly on both targets
        SentRequest(0, 3, ModelAnswer(100, 21, 2, 3)),  # its first token is late
        SentRequest(2, 6.5, ModelAnswer(100, 17, 0.5, 4.5)),  # its tokens are 0.25 s apart
        SentRequest(3, 3.5, ModelAnswer(150, 1, 0.5, 0.5)),  # one token has no gap
        SentRequest(3.5, 10, "timed out"),
    ]
    step = measure(2, requests, TARGETS, ServingPrice(gpus=2, per_gpu_hour=1.8, currency="USD"))
    assert (step.seconds, step.completed, step.failures) == (10, 4, {"timed out": 1})
    assert (step.requests_per_second, step.output_tokens_per_second) == (0.4, 5)
    assert (step.latency_mean_seconds, step.latency_p95_seconds) == (2.5, 4.5)
    assert (step.ttft_p50_seconds, step.ttft_p95_seconds) == (0.5, 2)
    assert (step.inter_token_p50_seconds, step.inter_token_p95_seconds) == (0.1, 0.25)
    assert (step.in_time_share, step.good_requests_per_second) == (0.4, 0.2)
    # Ten seconds at 3.60 an hour cost a cent, for 50 output tokens and 500 in all.
    assert (step.cost_per_million_output_tokens, step.cost_per_million_tokens) == pytest.approx((200, 20))


def test_without_an_answer_latency_and_cost_are_unknown():
    step = measure(1, [SentRequest(5, 5, "refused")], TARGETS, ServingPrice(1, 1, "USD"))
    assert (step.output_tokens_per_second, step.good_requests_per_second) == (0, 0)
    assert (step.latency_mean_seconds, step.cost_per_million_output_tokens) == (None, None)


def swept(latencies, planned=None, failed=None, targets=TARGETS):
    """Each step has 20 rounds of answers of 100 tokens, whose first token takes a quarter of their latency."""
    load = SweepLoad(planned or tuple(latencies), 20, 60, 120, 10, 100, True)
    sweep = LoadSweep(ModelEndpoint("http://server", "m", "chat", "m"), load, targets, None, started=0)
    for concurrency, latency in latencies.items():
        assert sweep.next_concurrency == concurrency
        lost, answer = (failed or {}).get(concurrency, 0), ModelAnswer(10, 100, latency / 4, latency)
        outcomes = [f"error {index}" for index in range(lost)] + [answer] * (20 * concurrency - lost)
        requests = [SentRequest(0, 20 * latency, outcome) for outcome in outcomes]
        sweep = sweep.with_step(measure(concurrency, requests, targets, None), "AIPerf")
    return sweep


def words(sweep):
    return " ".join(as_text(document(sweep)).split())


@pytest.mark.parametrize(
    ("latencies", "knee"),
    [
        # Tokens a second over latency: 100, 165, 278, 313 and 236. Throughput alone still rises at 16.
        ({1: 1, 2: 1.1, 4: 1.2, 8: 1.6, 16: 2.6}, 8),
        ({1: 1, 2: 2}, 1),  # the server does not batch
        ({1: 1, 2: 1.5, 4: 1.5, 8: 3}, 4),  # a dip on the way up: 100, 89, 178 and 89
    ],
)
def test_the_knee_has_the_most_throughput_for_its_latency(latencies, knee):
    assert swept(latencies).knee.concurrency == knee


@pytest.mark.parametrize(
    ("latencies", "failed", "note"),
    [
        ({1: 1, 2: 1, 4: 1.1}, {}, "Add higher steps"),
        ({1: 1}, {}, "Add higher steps"),
        ({8: 1, 16: 2}, {}, "Add lower steps"),
        ({1: 1, 2: 1, 4: 0.1}, {4: 40}, "ended before it got past the knee"),
    ],
)
def test_no_knee_is_claimed_where_the_sweep_did_not_span_one(latencies, failed, note):
    sweep = swept(latencies, failed=failed)
    assert sweep.knee is None
    assert note in words(sweep)


@pytest.mark.parametrize(("latency", "ending", "following"), [(2.9, "interrupted", 8), (3, "past-knee", None)])
def test_the_climb_stops_at_three_times_the_knees_latency(latency, ending, following):
    sweep = swept({1: 0.9, 2: 1, 4: latency}, planned=(1, 2, 4, 8))
    assert (sweep.ending, sweep.next_concurrency) == (ending, following)


@pytest.mark.parametrize(("failed", "following"), [(1, 2), (2, None)])
def test_the_climb_stops_when_more_than_one_request_in_twenty_fails(failed, following):
    assert swept({1: 1}, planned=(1, 2), failed={1: failed}).next_concurrency == following


@pytest.mark.parametrize(
    ("sweep", "verdict"),
    [
        (swept({1: 4, 2: 8}), "passed"),
        (swept({1: 4.4, 2: 8}), "failed"),  # the first token takes 1.1 s at best
        (swept({1: 4.4, 2: 8}, targets=LatencyTargets()), "passed"),
        (swept({1: 1, 2: 1}, failed={2: 40}), "failed"),
        (swept({1: 1}, failed={1: 20}), "could-not-run"),
        (swept({1: 1}, planned=(1, 2)), "could-not-run"),
        (replace(swept({1: 1}, planned=(1, 2)), generator_failed=True), "could-not-run"),
    ],
)
def test_the_verdict(sweep, verdict):
    assert sweep.verdict[0] == verdict


def test_rare_reasons_are_summed_and_not_dropped():
    assert "1 3 Other reasons" in words(swept({1: 1}, failed={1: 8}))


def test_answers_that_end_early_get_a_note():
    sweep = swept({1: 1})
    assert "shorter" not in words(sweep)
    assert "shorter than the 128 tokens" in words(replace(sweep, load=replace(sweep.load, output_tokens=128)))


@pytest.mark.parametrize(("ttft", "verdict"), [(None, "could-not-run"), (2, "passed")])
def test_answers_of_one_token_say_nothing_of_the_gap_between_tokens(ttft, verdict):
    targets = LatencyTargets(ttft, 0.001)
    step = measure(1, [SentRequest(0, 1, ModelAnswer(10, 1, 1, 1))], targets, None)
    sweep = replace(swept({1: 1}, targets=targets), steps=(step,))
    assert sweep.verdict[0] == verdict
    assert step.in_time_share == (1 if ttft else None)
