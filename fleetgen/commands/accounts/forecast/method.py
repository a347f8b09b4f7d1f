"""Forecasts one series: a recent level, any clear trend and weekly pattern, and a range from its own past errors.

Real demand moves in bursts and steps, and little beats last week's mean on it. So the method stays near that mean
unless the series gives strong evidence for something else. The constants were chosen on the traces that
benchmarks/forecast.py scores: run it after changing one.
"""

from __future__ import annotations

import itertools
import math
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

WEEK = 7
MONTH = 28
MOST_DAYS = 365  # older days are not used
_TAIL = 0.1  # the chance of a day above the range, and of one below it

_WEEKLY_F = 5.0  # the F statistic from which weekdays differ
_FREAK = 6.0  # how many times further from its neighbours than other days a freak day is
_TREND_T = 4.5  # the standard errors from which a slope is a trend. A short history needs more
_SLOPES_AGREE = 2.5  # the standard errors within which a longer window's slope is that of a shorter one
_TREND_DOUBT = 0.15  # the standard deviation of a trend's future slope, as a share of the slope
_LEAST_LAST_DAY = 0.15  # the last day's weight in the level of a series that is all noise
_STEPS_RATIO = 0.3  # yesterday's error over last week's, at which the last day alone is the level
_MOST_MONTH = 0.5  # the largest weight of the last four weeks against the last week
_UNSEEN_STEP = 0.3  # a step that a quiet history may have been too short to show, as a share of the level
_FEW_CHANGES = 4.0  # the number of large changes at which that step counts for half
_CHANGES_PER_EVENT = 7.0  # changes come in runs, such as a loan of GPUs and its return
_UNSEEN_DRIFT = 15.0  # times the swing squared: the days' variances that a horizon as long as the history adds
_MOST_SWING = 0.5  # a swing is a day's typical error, as a share of the series' mean
_SKEW = 1.5  # how much further the range reaches up than down, once it is wide against the series' peak


@dataclass(frozen=True)
class DayRange:
    day: int
    low: float
    median: float
    high: float


@dataclass(frozen=True)
class _Spread:
    """How the error of a forecast grows with its horizon."""

    days: int
    changes: int
    noise: float  # the variance of the error one day ahead
    drift: float  # the variance that each further day adds
    step: float
    slope_variance: float

    def half_width(self, ahead: int) -> float:
        # A series that seldom changes will probably not have changed yet, and then its range is a single value.
        chance = 1 - math.pow(self.days / (self.days + ahead), 0.5 + self.changes / _CHANGES_PER_EVENT)
        chance = max(chance, self.changes / self.days)
        if chance <= 2 * _TAIL:
            return 0.0
        wandering = max(self.drift * (ahead - 1), self.step**2 * 2 * ahead / (self.days + ahead))
        variance = self.noise + wandering + self.slope_variance * ahead**2
        return math.sqrt(variance / chance) * NormalDist().inv_cdf(1 - _TAIL / chance)


@dataclass(frozen=True)
class FittedSeries:
    last_day: int
    level: float
    peak: float
    slope: float  # for each day; 0 without a clear trend
    weekdays: tuple[float, ...]  # each weekday's share above the level, by day modulo 7; all 0 without a pattern
    spread: _Spread

    def on(self, day: int) -> DayRange:
        ahead = day - self.last_day
        level = max(0.0, self.level + self.slope * ahead)
        median = level * max(0.0, 1 + self.weekdays[day % WEEK])
        below = self.spread.half_width(ahead)
        above = below * (1 + _SKEW * below / (max(level, self.peak) + below)) if below else 0.0
        return DayRange(day, max(0.0, median - below), median, median + above)


def fit(days: Sequence[int], values: Sequence[float]) -> FittedSeries:
    """Fits at least one day. The days are in order and may have gaps, and no value is negative."""
    days, values = days[-MOST_DAYS:], values[-MOST_DAYS:]
    weekdays, adjusted = _weekly_pattern(days, values)
    slope, slope_error = _clear_trend(days, adjusted)
    flat = _without_freak_days([value - slope * (day - days[-1]) for day, value in zip(days, adjusted, strict=True)])
    levels = _levels(flat)
    # The level stays within the last week's values, so that a series that ended or stepped is not pulled back.
    level = max(0.0, min(max(levels[-1], min(flat[-WEEK:])), max(flat[-WEEK:])))
    noise, drift = _past_errors(days, flat, levels)
    usual = _without_freak_days(values)
    squares = [change * change for change in _differences(usual, usual, 1) if change]
    large_changes = sum(squares) ** 2 / (dot(squares, squares) or 1)  # how many changes make up most of the movement
    step = _UNSEEN_STEP * level / (1 + (large_changes / _FEW_CHANGES) ** 2)
    if mean := sum(values) / len(values):
        # A series that swings widely every day soon leaves the level of its history, whatever its past errors say.
        swing = min(_MOST_SWING, math.sqrt(noise) / mean)
        drift += _UNSEEN_DRIFT * swing**2 * noise * len(squares) / len(values) ** 2
    spread = _Spread(len(days), len(squares), noise, drift, step, slope_error**2 + (_TREND_DOUBT * slope) ** 2)
    return FittedSeries(days[-1], level, max(values), slope, weekdays, spread)


def dot(left: Iterable[float], right: Iterable[float]) -> float:
    total: float = sum(map(operator.mul, left, right))
    return total


def straight_line(days: Sequence[int], values: Sequence[float]) -> tuple[float, list[float], float]:
    """The least-squares slope, the residuals, and the sum of the days' squared distances from their mean."""
    middle, mean = sum(days) / len(days), sum(values) / len(values)
    offsets = [day - middle for day in days]
    residuals = [value - mean for value in values]
    span = dot(offsets, offsets)
    slope = dot(offsets, residuals) / span
    return slope, [value - slope * offset for offset, value in zip(offsets, residuals, strict=True)], span


def _differences(later: Sequence[float], earlier: Sequence[float], lag: int) -> list[float]:
    return list(map(operator.sub, later[lag:], earlier))


def _weekly_pattern(days: Sequence[int], values: Sequence[float]) -> tuple[tuple[float, ...], Sequence[float]]:
    """Each weekday's share above the week's mean in the last quarter, and the values without that pattern."""
    no_pattern = (0.0,) * WEEK, values
    sums = [0.0, *itertools.accumulate(values)]

    def week_around(day: int) -> float:
        middle = min(max(day, days[0] + 3), days[-1] - 3)
        start, end = bisect_left(days, middle - 3), bisect_right(days, middle + 3)
        return (sums[end] - sums[start]) / (end - start)

    products, weights, total, fourths = [0.0] * WEEK, [0.0] * WEEK, 0.0, 0.0
    for day, value in zip(days[-13 * WEEK :], values[-13 * WEEK :], strict=True):
        mean = week_around(day)
        products[day % WEEK] += (value - mean) * mean
        weights[day % WEEK] += mean * mean
        total += (value - mean) ** 2
        fourths += mean**4
    # Days weigh by their size, so one large week among small ones counts as little more than seven days.
    count = sum(weights) ** 2 / (fourths or 1)
    shares = [product / weight if weight else 0.0 for product, weight in zip(products, weights, strict=True)]
    explained = dot(shares, products)
    if count < 2 * WEEK - 1 or explained <= 1e-18 * sum(weights):
        return no_pattern
    # The inverse of the F statistic, which is also the part of the pattern that chance would give.
    by_chance = (total - explained) / (count * 6 / WEEK - 6) / (explained / 6)
    if by_chance > 1 / _WEEKLY_F:
        return no_pattern
    weekdays = tuple(share * (1 - by_chance) for share in shares)
    return weekdays, [value - weekdays[day % WEEK] * week_around(day) for day, value in zip(days, values, strict=True)]


def _clear_trend(days: Sequence[int], values: Sequence[float]) -> tuple[float, float]:
    """The slope and its standard error, or zeros. The window doubles while it agrees with the more recent ones."""
    if len(days) < WEEK:
        return 0.0, 0.0
    window, least, most, slope, error = MONTH, -math.inf, math.inf, 0.0, 0.0
    while window < 2 * max(len(days), MONTH):
        longer = _slope(days[-window:], values[-window:])
        if not least <= longer[0] <= most:
            break
        slope, error = longer
        least, most = max(least, slope - _SLOPES_AGREE * error), min(most, slope + _SLOPES_AGREE * error)
        window *= 2
    clear = abs(slope) > max((_TREND_T + MONTH / len(days)) * error, 1e-9 * max(values))
    return (slope, error) if clear else (0.0, 0.0)


def _slope(days: Sequence[int], values: Sequence[float]) -> tuple[float, float]:
    """A slope, with a standard error that allows for residuals that persist, up to those of a random walk."""
    slope, residuals, span = straight_line(days, values)
    count, squares = len(days), dot(residuals, residuals)
    if not squares:
        return slope, 0.0
    moves = _differences(residuals, residuals, 1)
    moved = dot(moves, moves)
    as_walk = math.sqrt(moved / (count - 2) * (count - 1)) / (days[-1] - days[0])
    # Fitting a line hides persistence, the more so in a short window.
    persistence = max(0.0, 1 - moved / squares / 2) * (1 + MONTH / count)
    if persistence >= 1:
        return slope, as_walk
    return slope, min(as_walk, math.sqrt(squares / (count - 2) / span * (1 + persistence) / (1 - persistence)))


def _without_freak_days(values: Sequence[float]) -> list[float]:
    """The values, with a lone day far from both neighbours, such as an outage, moved to the nearer of them.

    Such days are too few to belong in an 80% range, and their squared errors would set its width.
    """
    middles = [values[0], *(sorted(three)[1] for three in zip(values, values[1:], values[2:], strict=False))]
    squares = [(value - middle) ** 2 for value, middle in zip(values, middles, strict=False)]
    total, kept = sum(squares), list(values)
    for index, square in enumerate(squares):
        if len(values) > WEEK and square > _FREAK**2 * (total - square) / (len(values) - 3):
            kept[index] = middles[index]
    return kept


def _trailing_means(values: Sequence[float], length: int) -> list[float]:
    sums = [0.0, *itertools.accumulate(values)]
    partial = [total / count for count, total in enumerate(sums[1:length], 1)]
    return partial + [total / length for total in _differences(sums, sums, length)]


def _levels(values: Sequence[float]) -> list[float]:
    """The level as of each day. It leans to that day where changes last, and to four weeks where days are noisy."""
    weeks = _trailing_means(values, WEEK)
    day_error = sum(map(abs, _differences(values, values, 1)))
    week_error = sum(map(abs, _differences(values, weeks, 1)))
    if not day_error or not week_error:
        return list(values)
    of_day = min(1.0, max(_LEAST_LAST_DAY, (1 - day_error / week_error) / (1 - _STEPS_RATIO)))
    of_month = (1 - of_day) * min(_MOST_MONTH, week_error / sum(map(abs, values)))
    of_week = 1 - of_day - of_month
    means = zip(values, weeks, _trailing_means(values, MONTH), strict=True)
    return [of_day * day + of_week * week + of_month * month for day, week, month in means]


def _past_errors(days: Sequence[int], values: Sequence[float], levels: Sequence[float]) -> tuple[float, float]:
    """The mean squared error of past levels one day ahead, and its growth for each day up to half the history."""

    def mean_square(lags: Iterable[int]) -> float:
        errors = [error for lag in lags for error in _differences(values, levels, lag)]
        return dot(errors, errors) / max(1, len(errors))

    noise, furthest = mean_square([1]), min(len(days) // 2, 13 * WEEK)
    if furthest < 2:
        return noise, 0.0
    lags = {max(2, furthest * quarters // 4) for quarters in (2, 3, 4)}
    spacing = (days[-1] - days[0]) / (len(days) - 1)
    return noise, max(0.0, mean_square(sorted(lags)) - noise) / ((sum(lags) / len(lags) - 1) * spacing)
