"""Scores the method on a series' own past, against the mean of the last week."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

from fleetgen.commands.accounts.forecast.method import MOST_DAYS, WEEK, fit

_MOST_SPLITS = 5


@dataclass(frozen=True)
class BacktestScore:
    """Sums over the days that were forecast, so that scores can be added."""

    splits: int = 0
    days: int = 0
    in_range: int = 0
    actual: float = 0.0
    missed_by: float = 0.0
    baseline_missed_by: float = 0.0

    @property
    def range_held(self) -> float | None:
        return self.in_range / self.days if self.days else None

    @property
    def error(self) -> float | None:
        """The median's absolute error, as a share of the true sum."""
        return self.missed_by / self.actual if self.actual else None

    @property
    def baseline_error(self) -> float | None:
        return self.baseline_missed_by / self.actual if self.actual else None


def pooled(scores: Iterable[BacktestScore]) -> BacktestScore:
    return BacktestScore(*(sum(field) for field in zip(*map(astuple, scores), strict=True)))


def score_split(days: Sequence[int], values: Sequence[float], split: int, horizon: int) -> BacktestScore:
    """Fits the first `split` days, and scores the `horizon` days after them.

    A series that was not in use in its last week is not scored, since a forecast of nothing is too easy.
    """
    last_week = values[max(0, split - WEEK) : split]
    end = bisect_right(days, days[split - 1] + horizon)
    if not any(last_week) or end == split:
        return BacktestScore()
    fitted, baseline = fit(days[:split], values[:split]), sum(last_week) / len(last_week)
    actual = values[split:end]
    pairs = list(zip(map(fitted.on, days[split:end]), actual, strict=True))
    return BacktestScore(
        splits=1,
        days=len(actual),
        in_range=sum(day.low - value * 1e-9 <= value <= day.high + value * 1e-9 for day, value in pairs),
        actual=sum(actual),
        missed_by=sum(abs(day.median - value) for day, value in pairs),
        baseline_missed_by=sum(abs(baseline - value) for value in actual),
    )


def backtest_horizon(history_days: int, horizon: int) -> int:
    """How far ahead a history can test: at most a third of its length."""
    return max(1, min(horizon, history_days // 3))


def backtest(days: Sequence[int], values: Sequence[float], horizon: int) -> BacktestScore:
    """Scores a few forecasts, made from evenly spaced days of the last year, each from only the days before it."""
    last = bisect_right(days, days[-1] - horizon)
    first = max(WEEK, len(days) // 3, last - MOST_DAYS)
    if last < first:
        return BacktestScore()
    splits = {first + (last - first) * index // (_MOST_SPLITS - 1) for index in range(_MOST_SPLITS)}
    return pooled(score_split(days, values, split, horizon) for split in sorted(splits))
