"""A forecast as a document for a terminal or a browser, and as one table for CSV."""

from __future__ import annotations

import math
from collections.abc import Iterator
from datetime import date

from fleetgen.commands.accounts.documents import (
    Band,
    Block,
    Cell,
    DataTable,
    Document,
    Heading,
    KeyFigure,
    KeyFigures,
    Line,
    LineChart,
    Number,
    Paragraph,
)
from fleetgen.commands.accounts.documents.blocks import counted
from fleetgen.commands.accounts.forecast.backtest import BacktestScore
from fleetgen.commands.accounts.forecast.driver import CONFIDENCE, NOT_A_CAUSE
from fleetgen.commands.accounts.forecast.method import WEEK
from fleetgen.commands.accounts.forecast.outlook import Outlook, SeriesOutlook

_MOST_CHARTS = 24
_LIMITS = {"spec": "largest size", "installed": "installed", "quota": "quota"}
_DAY_ZERO = date(2001, 1, 1)  # charts take dates, so a file's numbered days stand as days from this one


def days_table(outlook: Outlook) -> DataTable:
    rows: list[list[Cell]] = []
    for name, series in outlook.series.items():
        decimals = _decimals(series) + 2
        for day in series.days:
            label = outlook.history.label(day.day)
            figures = (Number(value, decimals) for value in (day.low, day.median, day.high))
            rows.append([name, label if isinstance(label, str) else Number(label), *figures])
    return DataTable(("series", "day", "low", "median", "high"), rows)


def document(outlook: Outlook, charts: bool) -> Document:
    """The whole forecast. With `charts` it is to stand alone, so it has the warnings too."""
    history = outlook.history
    first, last = history.day_name(history.first_day), history.day_name(history.last_day)
    blocks = [*_headline(outlook)]
    if charts:
        blocks += [Paragraph(f"Warning: {text.replace('`', '')}.", caution=True) for text in outlook.warning_texts]
    blocks += [*_capacity(outlook), *_demand(outlook)]
    if charts:
        blocks += _charts(outlook)
    blocks += [*_drivers(outlook), *_backtest(outlook), Heading("Assumptions"), *map(Paragraph, outlook.assumptions)]
    subtitle = f"The {counted(outlook.horizon, 'day')} after {last}, from a history that starts on {first}"
    return Document(f"Demand forecast: {history.source}", blocks, subtitle)


def _decimals(series: SeriesOutlook) -> int:
    """Enough decimals to show three digits of the series."""
    size = series.last_week or series.days[-1].high
    return min(6, max(0, 2 - math.floor(math.log10(size)))) if size else 0


def _last_day(outlook: Outlook) -> str:
    return outlook.history.day_name(outlook.history.last_day + outlook.horizon)


def _headline(outlook: Outlook) -> Iterator[Block]:
    for series in outlook.series.values():
        if series.history.kind == "fleet":
            end, decimals = series.days[-1], _decimals(series)
            low, median, high = (Number(value, decimals) for value in (end.low, end.median, end.high))
            figures = [
                KeyFigure("GPUs wanted last week", str(Number(series.last_week, decimals)), "held or waited for"),
                KeyFigure(f"GPUs wanted on {_last_day(outlook)}", str(median), f"80% range: {low} to {high}"),
            ]
            if limit := series.history.limit:
                figures.append(KeyFigure("Capacity", str(Number(limit.gpus)), "of all pools"))
            for name in _at_risk(outlook)[:1]:
                if likely := outlook.series[name].likely_run_out:
                    figures.append(KeyFigure("First likely to run out", outlook.history.day_name(likely), name))
            yield KeyFigures(figures)


def _at_risk(outlook: Outlook) -> list[str]:
    """The series that may reach their capacity, the most pressing first."""
    days = {
        name: (series.likely_run_out or math.inf, earliest)
        for name, series in outlook.series.items()
        if (earliest := series.earliest_run_out) is not None
    }
    return sorted(days, key=days.__getitem__)


def _capacity(outlook: Outlook) -> Iterator[Block]:
    limited = sum(1 for series in outlook.series.values() if series.history.limit)
    if not limited:
        return
    yield Heading("When capacity may run out")
    rows: list[list[Cell]] = []
    for name in _at_risk(outlook):
        series = outlook.series[name]
        if limit := series.history.limit:
            days = (series.earliest_run_out, series.likely_run_out)
            dates = ["not in this forecast" if day is None else outlook.history.day_name(day) for day in days]
            gpus = Number(limit.gpus, 0 if limit.gpus == int(limit.gpus) else 1)
            last_week = Number(series.last_week, _decimals(series))
            rows.append([name, series.history.kind, last_week, gpus, _LIMITS[limit.source], *dates])
    yield Paragraph(
        f"{len(rows) or 'None'} of the {limited} series with a capacity or quota may reach it by {_last_day(outlook)}."
        + (" The earliest day is when the top of the range does, and the likely day is the median's." if rows else "")
    )
    if rows:
        yield DataTable(("Series", "Kind", "Last week", "Capacity", "From", "Earliest", "Likely"), rows)


def _demand(outlook: Outlook) -> Iterator[Block]:
    kinds = any(series.history.kind != "column" for series in outlook.series.values())
    rows: list[list[Cell]] = []
    for name, series in outlook.series.items():
        end, decimals, fitted = series.days[-1], _decimals(series), series.fitted
        follows = [f"{Number(fitted.slope * WEEK, decimals + 1, signed=True)} a week"] if fitted.slope else []
        follows += ["weekdays"] if any(fitted.weekdays) else []
        mean = sum(day.median for day in series.days) / len(series.days)
        figures = (Number(value, decimals) for value in (series.last_week, mean, end.low, end.median, end.high))
        rows.append([name, *([series.history.kind] if kinds else []), *figures, ", ".join(follows) or "recent level"])
    yield Heading("Demand")
    yield Paragraph(f"Low, median and high are for {_last_day(outlook)}. Low to high is an 80% range.")
    columns = ("Series", *(["Kind"] if kinds else []), "Last week", "Mean ahead", "Low", "Median", "High", "Follows")
    yield DataTable(columns, rows)


def _charts(outlook: Outlook) -> Iterator[Block]:
    series = outlook.series
    by_size = sorted(series, key=lambda name: -series[name].last_week)
    chosen = set(list(dict.fromkeys([by_size[0], *_at_risk(outlook), *by_size]))[:_MOST_CHARTS])
    if len(chosen) < len(series):
        yield Paragraph(f"The charts show {len(chosen)} of {len(series)} series: those at risk, and then the largest.")
    yield from (_chart(outlook, name) for name in series if name in chosen)


def _chart(outlook: Outlook, name: str) -> LineChart:
    history, series = outlook.history, outlook.series[name]
    offset = 0 if history.dated else _DAY_ZERO.toordinal()

    def when(day: int) -> date:
        return date.fromordinal(day + offset)

    past = range(max(history.first_day, history.last_day - max(180, 2 * outlook.horizon)), history.last_day + 1)
    lines = [
        Line("Recorded", [(when(day), series.history.values.get(day)) for day in past]),
        Line("Median", [(when(day.day), day.median) for day in series.days]),
    ]
    if limit := series.history.limit:
        ends = [(when(day), limit.gpus) for day in (past.start, series.days[-1].day)]
        lines.append(Line(f"Capacity ({_LIMITS[limit.source]})", ends, dashed=True))
    kind = series.history.kind
    title = {"column": name, "fleet": "The whole fleet, in GPUs"}.get(kind, f"{name} ({kind}), in GPUs")
    band = Band("80% range", [(when(day.day), day.low, day.high) for day in series.days])
    return LineChart(title, lines, band, None if history.dated else _DAY_ZERO)


def _drivers(outlook: Outlook) -> Iterator[Block]:
    if not outlook.has_driver:
        return
    rows: list[list[Cell]] = [
        [
            name,
            one.driver.name,
            one.driver.grain,
            Number(one.changes),
            *(Number(value, 2) for value in (one.correlation, one.low, one.high)),
            one.verdict,
        ]
        for name, series in outlook.series.items()
        for one in series.links
    ]
    yield Heading("How far demand follows the driver")
    yield Paragraph(
        "Any two figures that grow look related, so their common trend is removed first: this compares their changes "
        "from one period to the next. A correlation of 1 is in step, and 0 is no link. "
        f"Low to high is a {CONFIDENCE:.0%} confidence interval."
    )
    yield DataTable(("Series", "Driver", "By", "Changes", "Correlation", "Low", "High", "Verdict"), rows)
    yield Paragraph(NOT_A_CAUSE, caution=True)


def _backtest(outlook: Outlook) -> Iterator[Block]:
    def cells(score: BacktestScore) -> list[Cell]:
        errors = (Number(error, 1, percent=True) for error in (score.error, score.baseline_error))
        return [Number(score.splits), *errors, Number(score.range_held, percent=True)]

    yield Heading("Backtest")
    rows: list[list[Cell]] = [
        [name, Number(series.backtest_horizon), *cells(series.backtest)]
        for name, series in outlook.series.items()
        if series.backtest.splits
    ]
    if not rows:
        yield Paragraph("No series has been in use for long enough to test the forecast on its past.", caution=True)
        return
    yield Paragraph(
        "The same method forecast your own past, each time from only the days before. The error is the absolute error "
        "as a share of the true sum, beside that of repeating last week's mean. The range should hold on about 80% of "
        "days, though a few forecasts of one series can stray far from that."
    )
    columns = ("Series", "Days ahead", "Forecasts", "Error", "Error of last week's mean", "Range held")
    yield DataTable(columns, rows, ["All", "", *cells(outlook.backtest)] if len(rows) > 1 else None)
