"""The method on series whose future is known, on seeded noise, and on public traces."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.forecast import TRACES, synthetic
from fleetgen.commands.accounts.forecast.backtest import backtest, pooled, score_split
from fleetgen.commands.accounts.forecast.driver import DriverFigure, link
from fleetgen.commands.accounts.forecast.method import fit

SHAPES = {
    "one day": (1, lambda day: 40),
    "constant": (60, lambda day: 64),
    "zero": (60, lambda day: 0),
    "started": (60, lambda day: 32 * (day >= 55)),
    "ended": (60, lambda day: (50 + day * 37 % 11) * (day < 50)),
    "stepped": (60, lambda day: 200 if day >= 45 else 100),
    "large in its first week": (40, lambda day: 88 if day < 6 else 8),
    "a line": (14, lambda day: 100 + 2 * day),
    "falls to nothing": (60, lambda day: max(0, 200 - 2 * day)),
    "grew, then stopped": (120, lambda day: 100 + 3 * min(day, 80)),
    "flat, then grew": (120, lambda day: 100 + 3 * max(0, day - 80)),
    "weekly": (21, lambda day: 100 if day % 7 < 5 else 0),
    "weekly and growing": (84, lambda day: (100 + day) * (1 if day % 7 < 5 else 0.5)),
}


@pytest.mark.parametrize(("length", "shape"), SHAPES.values(), ids=SHAPES)
def test_a_plain_shape_is_continued(length, shape):
    fitted = fit(range(length), [shape(day) for day in range(length)])
    ahead = range(length, length + 90)
    assert [fitted.on(day).median for day in ahead] == pytest.approx([shape(day) for day in ahead], rel=0.03, abs=0.01)


def test_missing_days_bend_neither_a_trend_nor_a_weekly_pattern():
    days = [day for day in range(140) if day % 11 and not 60 <= day < 80]
    assert fit(days, [50 + day for day in days]).on(200).median == pytest.approx(250, rel=0.01)
    weekly = fit(days, [100 if day % 7 < 5 else 40 for day in days])
    assert [weekly.on(day).median for day in range(144, 148)] == pytest.approx([100, 40, 40, 100], rel=0.1)


def test_one_day_of_outage_moves_neither_the_median_nor_the_range_much():
    values = synthetic("noise", 0, 30)
    usual, after = (fit(range(30), days).on(40) for days in (values, [*values[:26], 0, *values[27:]]))
    assert after.median == pytest.approx(usual.median, rel=0.02)
    assert after.high - after.low < 1.2 * (usual.high - usual.low)


def test_a_short_quiet_history_promises_less_than_a_long_one():
    short, long = (fit(range(length), [100] * length).on(length + 89) for length in (3, 300))
    assert short.low < 80 < 120 < short.high < 250
    assert (long.low, long.high) == (100, 100)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(st.integers(0, 90), st.sampled_from([0, 8]) | st.floats(0, 1e30), min_size=1))
def test_any_series_gives_an_ordered_range_that_is_never_negative(series):
    days = sorted(series)
    fitted = fit(days, [series[day] for day in days])
    for day in map(fitted.on, (91, 92, 120, 3000)):
        assert 0 <= day.low <= day.median <= day.high < math.inf


def test_a_split_is_scored_without_sight_of_its_future():
    score = score_split(range(110), [10] * 100 + [10] * 4 + [30] * 6, 100, 10)
    assert (score.days, score.range_held) == (10, 0.4)
    assert score.error == score.baseline_error == pytest.approx(6 * 20 / (4 * 10 + 6 * 30))


def test_the_backtest_shows_what_last_weeks_mean_misses_and_skips_unused_series():
    score = backtest(range(60), [float(day) for day in range(60)], 10)
    # Last week's mean is 3 days behind, and the days ahead are 5.5 days away on average.
    assert score.baseline_missed_by / score.days == pytest.approx(8.5)
    assert score.error == pytest.approx(0, abs=1e-9)
    assert backtest(range(60), [0.0] * 60, 10).splits == 0


@pytest.mark.parametrize(("kind", "of_baseline"), [("noise", 1.02), ("trend", 0.4), ("weekly", 0.4)])
def test_the_range_holds_on_seeded_series(kind, of_baseline):
    score = pooled(score_split(range(180), synthetic(kind, seed, 180), 120, 60) for seed in range(40))
    assert 0.7 <= score.range_held <= 0.9
    assert score.error <= of_baseline * score.baseline_error


@pytest.mark.parametrize("trace", TRACES, ids=lambda trace: trace.file)
def test_on_real_traces_the_range_holds_and_the_median_is_no_worse_than_last_weeks_mean(shared, trace):
    total, tenants = trace.columns(shared / "real/samples")
    for horizon in trace.horizons:
        score = trace.score([total, *tenants], horizon, every=5 if len(total) > 90 else 1)
        assert score.splits > 100, horizon
        assert 0.7 <= score.range_held <= 0.9, horizon
        assert score.error <= score.baseline_error * (1 + 1e-9), horizon


def daily(values):
    return DriverFigure("orders", "day", {range(day, day + 1): value for day, value in enumerate(values)})


def walk(chance, days, growth):
    value = 1000
    return [value := value + growth + chance.gauss(0, 5) for _ in range(days)]


UNRELATED = {
    "walks": lambda chance: walk(chance, 120, 4),
    "lines": lambda chance: [100 + 3 * day + chance.gauss(0, 5) for day in range(120)],
    "compound growth": lambda chance: [100 * 1.02**day + chance.gauss(0, 3) for day in range(120)],
    "growth that levels off": lambda chance: [
        1000 / (1 + math.exp((60 - day) / 10)) + chance.gauss(0, 3) for day in range(120)
    ],
    "growing noise": lambda chance: [100 * 1.02**day * chance.gauss(1, 0.03) for day in range(120)],
    "growing weekends": lambda chance: [
        (100 + 3 * day) * (1 if day % 7 < 5 else 0.5) + chance.gauss(0, 6) for day in range(120)
    ],
    "weekends": lambda chance: [day + (100 if day % 7 < 5 else 20) + chance.gauss(0, 3) for day in range(120)],
}


@pytest.mark.parametrize("make", UNRELATED.values(), ids=UNRELATED)
def test_series_that_share_only_a_trend_or_a_week_do_not_look_related(make):
    chance = random.Random(1)
    links = [link(dict(enumerate(make(chance))), daily(make(chance))) for _ in range(40)]
    assert sum(one.verdict != "no clear link" for one in links) <= 3
    assert abs(sum(one.correlation for one in links) / 40) < 0.1


@pytest.mark.parametrize("shape", [lambda day, rate: 5 + rate * day, lambda day, rate: (1 + rate) ** day])
def test_two_smooth_curves_give_no_correlation(shape):
    found = link({day: shape(day, 0.01) for day in range(180)}, daily([shape(day, 0.02) for day in range(180)]))
    assert found.correlation is None


def test_under_four_weeks_of_days_a_shared_weekend_is_not_taken_for_a_link():
    week = [100 if day % 7 < 5 else 20 for day in range(20)]
    assert link(dict(enumerate(week)), daily(week)).verdict == "too few periods to tell"


@pytest.mark.parametrize(("factor", "verdict"), [(0.5, "moves with it"), (-0.5, "moves against it")])
def test_a_planted_link_is_found_with_its_size(factor, verdict):
    chance = random.Random(2)
    orders = walk(chance, 300, 4)
    demand = {day: 2000 + 3 * day + factor * value + chance.gauss(0, 1) for day, value in enumerate(orders)}
    found = link(demand, daily(orders))
    assert (found.verdict, found.slope) == (verdict, pytest.approx(factor, abs=0.05))
    # The orders' changes move demand by 2.5, and the noise's by the root of 2.
    assert found.low < math.copysign(2.5 / math.sqrt(2.5**2 + 2), factor) < found.high
