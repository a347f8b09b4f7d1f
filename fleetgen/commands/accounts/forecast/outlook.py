"""The forecast of every series of a history, with its warnings and assumptions, and its JSON."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from fleetgen.commands.accounts.documents.blocks import counted
from fleetgen.commands.accounts.forecast.backtest import BacktestScore, backtest, backtest_horizon, pooled
from fleetgen.commands.accounts.forecast.driver import CONFIDENCE, NOT_A_CAUSE, DriverLink, driver_figures, link
from fleetgen.commands.accounts.forecast.from_csv import read_series
from fleetgen.commands.accounts.forecast.history import DailyHistory, DailySeries, some_of
from fleetgen.commands.accounts.forecast.method import MONTH, MOST_DAYS, WEEK, DayRange, FittedSeries, fit
from fleetgen.problems import Check, Problem

LONG_HORIZON = Check("forecast/long-horizon", "The forecast reaches further ahead than its history is long.", True)
SHORT_HISTORY = Check("forecast/short-history", "A series has under four weeks of days to learn from.", True)
MISSING_DAYS = Check("forecast/missing-days", "Days are missing within a series, or at its end.", True)

_ASSUMPTIONS = (
    "The future is like the past. The forecast knows of no new project, team or purchase, and of no yearly season. "
    f"It uses the last {MOST_DAYS} recorded days at most.",
    "The median starts from recent days, mostly the last week. It follows a trend, as a straight line, and a weekly "
    "pattern only where the history shows them clearly. A lone day far from both its neighbours is set aside.",
    "The range should hold on 8 days in 10, taken over many forecasts. One lasting change can put every day outside "
    "it. It comes from the series' own past errors, and allows for a step that a quiet history has not shown.",
    "Each series is forecast alone, so the parts need not add up to the whole, and ranges cannot be added.",
)


@dataclass(frozen=True)
class SeriesOutlook:
    history: DailySeries
    fitted: FittedSeries
    days: tuple[DayRange, ...]
    backtest_horizon: int
    backtest: BacktestScore
    links: tuple[DriverLink, ...]

    @property
    def last_week(self) -> float:
        """The mean of the last seven days that have a figure."""
        values = list(self.history.values.values())[-WEEK:]
        return sum(values) / len(values)

    @property
    def earliest_run_out(self) -> int | None:
        return self._reaches_limit((day.day, day.high) for day in self.days)

    @property
    def likely_run_out(self) -> int | None:
        return self._reaches_limit((day.day, day.median) for day in self.days)

    def _reaches_limit(self, demand: Iterable[tuple[int, float]]) -> int | None:
        # Compared as they are shown, so that a full pool counts although its mean is a rounding error short.
        limit = self.history.limit
        return next((day for day, gpus in demand if limit and round(gpus, 2) >= max(limit.gpus, 0.01)), None)


@dataclass(frozen=True)
class Outlook:
    history: DailyHistory
    horizon: int
    series: Mapping[str, SeriesOutlook]
    warnings: tuple[Problem, ...]

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (*self.history.assumptions, *_ASSUMPTIONS)

    @property
    def warning_texts(self) -> list[str]:
        """The warnings for a result that is read without standard error, and perhaps on another machine."""
        return [f"{Path(w.at.file).name}, line {w.at.line}: {w.cause}" if w.at else w.cause for w in self.warnings]

    @property
    def backtest(self) -> BacktestScore:
        return pooled(series.backtest for series in self.series.values())

    @property
    def has_driver(self) -> bool:
        return any(series.links for series in self.series.values())

    def as_json(self) -> str:
        history = self.history
        data = {
            "horizon_days": self.horizon,
            "history": {"from": history.label(history.first_day), "to": history.label(history.last_day)},
            "warnings": self.warning_texts,
            "assumptions": self.assumptions,
            "backtest": _score_data(self.backtest),
            **({"driver": {"confidence": CONFIDENCE, "note": NOT_A_CAUSE}} if self.has_driver else {}),
            "series": {name: self._series_data(series) for name, series in self.series.items()},
        }
        return json.dumps(data, indent=2, ensure_ascii=False, allow_nan=False) + "\n"

    def _series_data(self, series: SeriesOutlook) -> dict[str, object]:
        label, capacity = self.history.label, None
        if limit := series.history.limit:
            days = {"earliest": series.earliest_run_out, "likely": series.likely_run_out}
            runs_out = {key: None if day is None else label(day) for key, day in days.items()}
            capacity = {"gpus": limit.gpus, "source": limit.source, "runs_out": runs_out}
        return {
            "kind": series.history.kind,
            "history_days": len(series.history.values),
            "last_week": _rounded(series.last_week),
            "trend_per_day": _rounded(series.fitted.slope),
            "weekly_pattern": any(series.fitted.weekdays),
            "capacity": capacity,
            "backtest": {"horizon_days": series.backtest_horizon, **_score_data(series.backtest)},
            **({"drivers": {one.driver.name: _link_data(one) for one in series.links}} if series.links else {}),
            "days": [
                {"day": label(d.day), "low": _rounded(d.low), "median": _rounded(d.median), "high": _rounded(d.high)}
                for d in series.days
            ],
        }


def outlook(history: DailyHistory, horizon: int, driver: Path | None = None) -> Outlook:
    """Forecasts the `horizon` days after the history's last."""
    driven_by = read_series(driver, negatives=True) if driver else None
    figures = driver_figures(driven_by, history) if driven_by else []
    first = history.last_day + 1
    forecasts = {}
    for name, series in history.series.items():
        days, values = list(series.values), list(series.values.values())
        fitted, tested = fit(days, values), backtest_horizon(days[-1] - days[0] + 1, horizon)
        ranges = tuple(map(fitted.on, range(first, first + horizon)))
        links = tuple(link(series.values, figure) for figure in figures)
        forecasts[name] = SeriesOutlook(series, fitted, ranges, tested, backtest(days, values, tested), links)
    warnings = (*history.warnings, *(driven_by.warnings if driven_by else ()), *_warnings(history, horizon))
    return Outlook(history, horizon, forecasts, warnings)


def _warnings(history: DailyHistory, horizon: int) -> Iterator[Problem]:
    lengths = {name: len(series.values) for name, series in history.series.items()}

    def history_of(names: list[str]) -> str:
        least, most = min(lengths[name] for name in names), max(lengths[name] for name in names)
        whose = "" if len(names) == len(lengths) else f" of {some_of(names)}"
        return f"the history{whose} ({f'{least:,} to ' if least < most else ''}{counted(most, 'day')})"

    if names := [name for name, length in lengths.items() if length < horizon]:
        cause = f"the horizon ({horizon:,} days) is longer than {history_of(names)}, so its far end is a guess"
        yield LONG_HORIZON(None, cause, "Give more history, or fewer `--days`.")
    elif horizon > MOST_DAYS:
        cause = f"the horizon ({horizon:,} days) is longer than the history that is used (the last {MOST_DAYS} days)"
        yield LONG_HORIZON(None, f"{cause}, so its far end is a guess", "Give fewer `--days`.")
    if names := [name for name, length in lengths.items() if length < MONTH]:
        cause = f"{history_of(names)} is under four weeks, and may hide a trend, a weekly pattern or large swings"
        yield SHORT_HISTORY(None, cause, "Forecast again when there are more days.")
    end = history.last_day + 1
    gaps = {
        name: max((b - a - 1, a + 1) for a, b in itertools.pairwise([*series.values, end]))
        for name, series in history.series.items()
    }
    if names := [name for name, (length, _) in gaps.items() if length]:
        length, start = max(gaps.values())
        cause = f"days are missing in {some_of(names)}: the longest gap is {counted(length, 'day')} from "
        yield MISSING_DAYS(None, cause + history.day_name(start), "Add them if you can. They do not count as zero.")


def _rounded(value: float | None) -> float | None:
    """Three decimals, or four digits of a smaller figure."""
    if value is None:
        return None
    return round(value, 3) if abs(value) >= 1 else float(f"{round(value, 12):z.4g}")


def _score_data(score: BacktestScore) -> dict[str, object]:
    return {
        "forecasts": score.splits,
        "days_scored": score.days,
        "error": _rounded(score.error),
        "last_week_error": _rounded(score.baseline_error),
        "range_held": _rounded(score.range_held),
    }


def _link_data(one: DriverLink) -> dict[str, object]:
    figures = {"correlation": one.correlation, "low": one.low, "high": one.high, "slope": one.slope}
    rounded = {key: _rounded(value) for key, value in figures.items()}
    return {"verdict": one.verdict, "grain": one.driver.grain, "changes": one.changes, **rounded}
