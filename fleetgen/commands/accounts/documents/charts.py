"""Draws charts as inline SVG."""

from __future__ import annotations

import html
import itertools
import math
from collections.abc import Iterable, Iterator
from datetime import date, timedelta

from fleetgen.commands.accounts.documents.blocks import BarChart, CurveChart, LineChart, printable, width

_WIDTH = 920
_CHARACTER = 7.6  # the width of an average character, with some to spare
_COLOURS = ("#1f5fa8", "#8fb8e0", "#d98e04", "#7d8794", "#c9ced6", "#4a3f6b", "#2e8b6f")
_LINE_COLOURS = ("#1f5fa8", "#d98e04", "#566070", "#2e8b6f", "#4a3f6b")
_BAND, _GRID, _AXIS, _MUTED = "#cfe0f3", "#e6e9ee", "#566070", "#aab2bd"
_MARK = "#c0392b"


def escaped(text: str) -> str:
    return html.escape(printable(text))


def bar_chart(chart: BarChart) -> str:
    if not chart.bars:
        return ""
    step, thickness = 26, 18
    labels = [_shortened(bar.label, 34) for bar in chart.bars]
    left = 16 + _CHARACTER * max(map(width, labels))
    room = _WIDTH - left - 12 - _CHARACTER * max(width(bar.text) for bar in chart.bars)
    least = min(sum(min(value, 0) for value in bar.values) for bar in chart.bars)
    most = max(sum(max(value, 0) for value in bar.values) for bar in chart.bars)
    scale = max(room, 100) / (most - least or 1)
    zero, height = left - least * scale, step * len(chart.bars)
    shapes = []
    for index, (bar, label) in enumerate(zip(chart.bars, labels, strict=True)):
        top, low, high = index * step + 4, zero, zero
        shapes.append(f"<g><title>{escaped(bar.label)}</title>{_text(left - 8, top + 13.5, label, 'end')}")
        for value, colour in zip(bar.values, itertools.cycle([_MUTED] if bar.muted else _COLOURS)):
            length = abs(value) * scale
            x, low, high = (low - length, low - length, high) if value < 0 else (high, low, high + length)
            if value:
                shapes.append(
                    f'<rect x="{x:.1f}" y="{top}" width="{length:.1f}" height="{thickness}" fill="{colour}"/>'
                )
        shapes.append(f"{_text(high + 6, top + 13.5, bar.text)}</g>")
    shapes.append(f'<path d="M{zero:.1f} 0V{height}" stroke="{_AXIS}"/>')
    legend = [(name, f"height:12px;background:{c}") for name, c in zip(chart.parts, itertools.cycle(_COLOURS))]
    return _figure(chart.title, legend, height, shapes)


def line_chart(chart: LineChart) -> str:
    band = chart.band.points if chart.band else ()
    days = [point[0] for line in chart.lines for point in line.points] + [point[0] for point in band]
    values = [value for line in chart.lines for _, value in line.points if value is not None]
    values += [value for _, low, high in band for value in (low, high)]
    if not values:
        return ""
    ticks = _ticks(min(0, *values), max(0, *values))
    first, span = min(days), (max(days) - min(days)).days
    left, right, top, bottom = 16 + _CHARACTER * max(3, *map(len, ticks.values())), _WIDTH - 44, 10, 240

    def x(day: date) -> float:
        return left + (right - left) * ((day - first).days / span if span else 0.5)

    def y(value: float) -> float:
        return bottom - (bottom - top) * (value - min(ticks)) / (max(ticks) - min(ticks))

    def joined(points: Iterable[tuple[date, float]]) -> str:
        return " ".join(f"{x(day):.1f},{y(value):.1f}" for day, value in points)

    shapes, legend = [], []
    for tick, label in ticks.items():
        shapes.append(f'<path d="M{left:.1f} {y(tick):.1f}H{right}" stroke="{_GRID if tick else _AXIS}"/>')
        shapes.append(_text(left - 8, y(tick) + 4, label, "end"))
    for day, label in _day_ticks(first, span, chart.day_zero):
        shapes.append(f'<path d="M{x(day):.1f} {bottom}v5" stroke="{_AXIS}"/>')
        shapes.append(_text(x(day), bottom + 20, label, "middle"))
    if band:
        outline = [*((day, high) for day, _, high in band), *((day, low) for day, low, _ in reversed(band))]
        shapes.append(f'<polygon points="{joined(outline)}" fill="{_BAND}" fill-opacity="0.8"/>')
    for line, colour in zip(chart.lines, itertools.cycle(_LINE_COLOURS)):
        legend.append((line.name, f"border-top:2px {'dashed' if line.dashed else 'solid'} {colour}"))
        dashes = ' stroke-dasharray="6 4"' if line.dashed else ""
        for _, group in itertools.groupby(line.points, key=lambda point: point[1] is None):
            run = [(day, value) for day, value in group if value is not None]
            if len(run) == 1:
                shapes.append(f'<circle cx="{x(run[0][0]):.1f}" cy="{y(run[0][1]):.1f}" r="3" fill="{colour}"/>')
            elif run:
                shapes.append(
                    f'<polyline points="{joined(run)}" fill="none" stroke="{colour}" stroke-width="2"{dashes} '
                    'stroke-linejoin="round"/>'
                )
    if chart.band:
        legend.append((chart.band.name, f"height:12px;background:{_BAND}"))
    return _figure(chart.title, legend, bottom + 28, shapes)


def curve_chart(chart: CurveChart) -> str:
    points = [point for curve in chart.curves for point in curve.points]
    if not points:
        return ""
    across = _ticks(0, max(x for x, _ in points))
    up = _ticks(0, max(*(y for _, y in points), chart.limit[1] if chart.limit else 0))
    left, right, top, bottom = 16 + _CHARACTER * max(map(len, up.values())), _WIDTH - 70, 32, 320

    def placed(x: float, y: float) -> tuple[float, float]:
        return left + (right - left) * x / max(across), bottom - (bottom - top) * y / max(up)

    shapes, legend = [_text(0, 14, chart.y_title), _text((left + right) / 2, bottom + 42, chart.x_title, "middle")], []
    for tick, label in up.items():
        _, y = placed(0, tick)
        shapes.append(f'<path d="M{left:.1f} {y:.1f}H{right}" stroke="{_GRID if tick else _AXIS}"/>')
        shapes.append(_text(left - 8, y + 4, label, "end"))
    for tick, label in across.items():
        x, _ = placed(tick, 0)
        shapes.append(f'<path d="M{x:.1f} {bottom}v5" stroke="{_AXIS}"/>{_text(x, bottom + 20, label, "middle")}')
    if chart.limit:
        _, y = placed(0, chart.limit[1])
        shapes.append(f'<path d="M{left:.1f} {y:.1f}H{right}" stroke="{_AXIS}" stroke-dasharray="6 4"/>')
        shapes.append(_text(left + 4, y - 5, chart.limit[0]))
    layers = []
    for curve, colour in zip(chart.curves, itertools.cycle(_LINE_COLOURS)):
        legend.append((curve.name, f"border-top:2px solid {colour}"))
        spots = [placed(*point) for point in curve.points]
        joined = " ".join(f"{x:.1f},{y:.1f}" for x, y in spots)
        dots = "".join(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" fill="{colour}"/>' for x, y in spots)
        layers.append(f'<polyline points="{joined}" fill="none" stroke="{colour}" stroke-width="2"/>{dots}')
    shapes += reversed(layers)  # the first curve on top
    for index, (point, label) in enumerate(zip(chart.curves[0].points, chart.labels, strict=True)):
        x, y = placed(*point)
        if chart.marked and index == chart.marked[1]:
            shapes.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="8" fill="none" stroke="{_MARK}" stroke-width="2"/>')
            label = f"{label}: {chart.marked[0]}"
        text = _text(x + 11, min(y + 14, bottom - 3), label)
        shapes.append(f'<g stroke="#fff" stroke-width="4" paint-order="stroke">{text}</g>')  # legible over a line
    return _figure(chart.title, legend, bottom + 50, shapes)


def _ticks(least: float, most: float) -> dict[float, str]:
    """About five round values that span the range, with their labels."""
    most = most if most - least > 1e-9 else least + 1
    power = 10.0 ** math.floor(math.log10((most - least) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= (most - least) / 5.5)
    decimals = max(0, -math.floor(math.log10(step)))
    counts = range(math.floor(least / step), math.ceil(most / step) + 1)
    return {count * step: f"{count * step:,.{decimals}f}" for count in counts}


def _day_ticks(first: date, span: int, zero: date | None) -> Iterator[tuple[date, str]]:
    days = [first + timedelta(days=offset) for offset in range(span + 1)]
    if zero:
        yield from ((day, f"day {(day - zero).days}") for day in days[:: span // 9 + 1])
    elif span > 100:
        starts = [day for day in days if day.day == 1]
        yield from ((day, f"{day:%b %Y}") for day in starts[:: math.ceil(len(starts) / 9)])
    else:
        yield from ((day, f"{day.day} {day:%b}") for day in days[:: 1 if span < 10 else 7 if span < 64 else 14])


def _shortened(text: str, room: int) -> str:
    """The text without its middle if it is too wide, since long names often differ only at their ends."""
    keep = room // 2
    short = text
    while width(short) > room:
        short = f"{text[:keep]}…{text[-keep:]}"
        keep -= 1
    return short


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escaped(text)}</text>'


def _figure(title: str, legend: list[tuple[str, str]], height: float, shapes: list[str]) -> str:
    keys = "".join(f'<span><i style="{style}"></i>{escaped(name)}</span>' for name, style in legend)
    return (
        f'<figure><figcaption>{escaped(title)}</figcaption><p class="legend">{keys}</p>\n'
        f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escaped(title)}">\n'
        + "\n".join(shapes)
        + "\n</svg></figure>"
    )
