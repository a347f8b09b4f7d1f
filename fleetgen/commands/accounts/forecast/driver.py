"""How far demand follows a business figure, once their common trend is removed.

Two series that both grow are correlated whatever they measure. So this correlates their changes from one period to
the next, after taking from each its trend, straight or bent, and, for days, its weekly pattern.
"""

from __future__ import annotations

import calendar
import itertools
import math
import operator
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from fleetgen.commands.accounts.forecast.history import LEAST_COVERAGE, DailyHistory
from fleetgen.commands.accounts.forecast.method import WEEK, dot, straight_line
from fleetgen.problems import Check, RefusedError

UNUSABLE_DRIVER = Check("forecast/driver", "The driver's rows are not days, weeks or months of the demand's history.")

NOT_A_CAUSE = (
    "A correlation does not show a cause: demand may drive the figure, or something else may drive both. "
    "The driver does not change the forecast."
)
CONFIDENCE = 0.99  # high, since many series are compared at once
_Z = statistics.NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_LEAST_INDEPENDENT = 8
_LEAST_DAYS = 4 * WEEK - 1  # the daily changes that it takes to tell a link from a weekly pattern
_NEARBY = 15  # how many changes around each one give its trend
_NEARBY_WEEKS = 5  # and how many give its weekday's
_LEAST_LEFT = 0.02  # the share of a series' changes that must be left without them


@dataclass(frozen=True)
class DriverFigure:
    name: str
    grain: str  # `day`, `week` or `month`
    periods: Mapping[range, float]  # in order


@dataclass(frozen=True)
class DriverLink:
    driver: DriverFigure
    changes: int  # how many changes were compared
    verdict: str
    correlation: float | None = None
    low: float | None = None
    high: float | None = None
    slope: float | None = None  # demand's change for each unit of the figure's


def driver_figures(driver: DailyHistory, demand: DailyHistory) -> list[DriverFigure]:
    """Each column of the driver's file, with the days that each of its rows stands for."""
    if driver.dated != demand.dated:
        cause = f"only one of {driver.source} and the demand has dates, and the other counts its days"
        raise RefusedError(UNUSABLE_DRIVER(None, cause, "Write the days of both like 2026-01-31."))
    figures = []
    for name, series in driver.series.items():
        gap = statistics.median_low([b - a for a, b in itertools.pairwise(series.values)] or [1])
        grain = "day" if gap == 1 else "week" if gap == WEEK else "month" if 28 <= gap <= 31 and driver.dated else ""
        periods = {_period(day, grain): value for day, value in series.values.items()}
        if not grain or len(periods) < len(series.values):
            cause = f"`{name}` of {driver.source} has a figure about every {gap} days, or several in one period"
            raise RefusedError(UNUSABLE_DRIVER(None, cause, "Give one row for each day, each week or each month."))
        figures.append(DriverFigure(name, grain, periods))
    first, last = demand.first_day, demand.last_day
    if not any(period.start <= last and period.stop > first for figure in figures for period in figure.periods):
        cause = f"{driver.source} has no figure from {demand.day_name(first)} to {demand.day_name(last)}"
        raise RefusedError(UNUSABLE_DRIVER(None, cause, "Give figures for the days that the demand has."))
    return figures


def _period(day: int, grain: str) -> range:
    if grain != "month":
        return range(day, day + (WEEK if grain == "week" else 1))
    when = date.fromordinal(day)
    start = day - when.day + 1
    return range(start, start + calendar.monthrange(when.year, when.month)[1])


def link(demand: Mapping[int, float], driver: DriverFigure) -> DriverLink:
    both = []
    for period, figure in driver.periods.items():
        known = [demand[day] for day in period if day in demand]
        if len(known) >= LEAST_COVERAGE * len(period):
            both.append((period, sum(known) / len(known), figure))
    steps = [(b[0].start, b[1] - a[1], b[2] - a[2]) for a, b in itertools.pairwise(both) if a[0].stop == b[0].start]
    daily, count = driver.grain == "day", len(steps)
    if count < (_LEAST_DAYS if daily else _LEAST_INDEPENDENT):
        return DriverLink(driver, count, "too few periods to tell")
    days, *changes = zip(*steps, strict=True)
    own, its = (_unexpected(days, column, daily) for column in changes)
    # What is left of a smooth curve is rounding and the error of the fit, which say nothing.
    moves = all(
        math.hypot(*rest) > _LEAST_LEFT * math.hypot(*raw) for rest, raw in zip((own, its), changes, strict=True)
    )
    if not moves or not (size := dot(own, own) * dot(its, its)):
        return DriverLink(driver, count, "nothing but a trend to compare")
    correlation = dot(own, its) / math.sqrt(size)
    independent = count / _redundancy(own, its) / _concentration(own, its, correlation)
    if independent < _LEAST_INDEPENDENT:
        return DriverLink(driver, count, "too few independent changes to tell")
    # Each line that `_unexpected` removed took two terms. The interval's formula allows for one, the mean.
    fitted = 2 * max(1, count / _NEARBY) + 2 * max(WEEK, count / _NEARBY_WEEKS) * daily - 1
    middle = math.atanh(max(-1 + 1e-12, min(1 - 1e-12, correlation)))
    reach = _Z / math.sqrt(max(1.0, independent * (1 - fitted / count) - 3))
    low, high = math.tanh(middle - reach), math.tanh(middle + reach)
    verdict = "moves with it" if low > 0 else "moves against it" if high < 0 else "no clear link"
    return DriverLink(driver, count, verdict, correlation, low, high, dot(own, its) / dot(its, its))


def _unexpected(days: Sequence[int], changes: Sequence[float], daily: bool) -> list[float]:
    """The changes without their trend. Each weekday has its own too, since a weekly pattern grows with its series."""
    rest = list(changes)
    for weekday in range(WEEK) if daily else ():
        places = [index for index, day in enumerate(days) if day % WEEK == weekday]
        found = _off_line([days[index] for index in places], [changes[index] for index in places], _NEARBY_WEEKS)
        for index, change in zip(places, found, strict=True):
            rest[index] = change
    return _off_line(days, rest, _NEARBY)


def _off_line(days: Sequence[int], values: Sequence[float], nearby: int) -> list[float]:
    """How far each value is from a straight line through those nearby."""
    if len(days) < 3:
        return [0.0] * len(days)
    starts = (max(0, min(index - nearby // 2, len(days) - nearby)) for index in range(len(days)))
    return [straight_line(days[s : s + nearby], values[s : s + nearby])[1][index - s] for index, s in enumerate(starts)]


def _concentration(left: Sequence[float], right: Sequence[float], correlation: float) -> float:
    """How many changes are worth one, where a few periods have the large changes of both series."""
    products = list(map(operator.mul, left, right))
    found = len(products) * dot(products, products) / (dot(left, left) * dot(right, right))
    return max(1.0, found / (1 + 2 * correlation**2))


def _redundancy(left: Sequence[float], right: Sequence[float]) -> float:
    """How many changes are worth one independent one, by Bartlett's formula. It grows where both series are smooth."""
    size, total = dot(left, left) * dot(right, right), 1.0
    for lag in range(1, len(left)):
        product = dot(left, left[lag:]) * dot(right, right[lag:]) / size
        if product < 0.02:
            break
        total += 2 * product
    return total
