"""A table's columns, and how wide each is on the narrowest screen that the dashboards are made for."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from fleetgen.dataclass import dataclass
from fleetgen.model.dashboards import HIDDEN
from fleetgen.plan.dashboards.model import PlannedPanel, PlannedSeries
from fleetgen.spec.fleet import Fleet

SCREEN = 1366  # all widths are in pixels
_PAGE_MARGINS, _GAP, _FRAME = 32, 8, 20  # the last is a panel's border and its table's scroll bar
_LETTER, _PADDING, _ICON, _NARROWEST = 7, 20, 22, 50
_MARGIN = 12  # for another font, where there is room
_CELL_EDGES = 14
# About the widths of letters in Grafana's font, Inter at 14 pixels.
_LETTERS = dict.fromkeys("ijlI ,.:", 4.0) | dict.fromkeys("ftr()", 5.5) | dict.fromkeys("mwMW%", 12.5)
_CAPITAL, _SMALL_LETTER = 10.5, 8.4
_NAME = 140
# The labels whose values are seldom longer than so many letters. Any other has names, and takes the room that is left.
_SHORT_LABELS = {"gpu": 2, "GPU_I_ID": 3, "xid": 3, "check": 5, "scope": 13, "UUID": 45}
_NAMES = {"alertname": 235, "modelName": 215, "pod": 190, "node": 170, "workload": 160, "cluster": 95, "pool": 110}
_NAMES["model_name"] = 260  # such as meta-llama/Llama-3.1-70B-Instruct
_SENTENCES = {"action": 380, "reason": 200}  # these wrap
_FIGURE_LETTERS = {"percentunit": 6, "percent": 6, "celsius": 6, "bool_yes_no": 3}
_LETTERS_OF_A_FIGURE, _LETTERS_OF_MONEY = 9, 13


@dataclass(frozen=True)
class TableColumn:
    title: str
    source: str | PlannedSeries  # the label or the query that fills it
    width: int  # 0 if it is not shown: links still read it
    grows: bool = False  # its width is only the least
    wraps: bool = False  # its cells may have several lines
    title_wraps: bool = False
    filterable: bool = False


def room(grid_width: int) -> int:
    """The width that a table has for its columns, in a panel that is so many 24ths of the screen wide."""
    return (SCREEN - _PAGE_MARGINS + _GAP) * grid_width // 24 - _GAP - _FRAME


def columns(fleet: Fleet, panel: PlannedPanel, grid_width: int) -> list[TableColumn]:
    """The labels' columns, and then the queries'. Titles wrap where they must, and names share the spare room."""
    found = list(_least(fleet, panel, title_wraps=False))
    if sum(column.width for column in found) > room(grid_width):
        found = list(_least(fleet, panel, title_wraps=True))
    shown = [column.width for column in found if column.width]
    margin = min(_MARGIN, max(0, room(grid_width) - sum(shown)) // len(shown))
    found = [replace(column, width=column.width and column.width + margin) for column in found]
    # Grafana gives the growing columns equal shares, so one that needs more than its share would push others out.
    growing = [column for column in found if column.grows] or [column for column in found if column.width]
    spare = room(grid_width) - sum(column.width for column in found if column not in growing)
    growing.sort(key=lambda column: column.width)
    while len(growing) > 1 and growing[-1].width * len(growing) > spare:
        spare -= growing.pop().width
    return [replace(column, grows=column in growing) for column in found]


def _least(fleet: Fleet, panel: PlannedPanel, title_wraps: bool) -> Iterator[TableColumn]:
    def fitting(title: str, cells: int, icons: int) -> int:
        return max(cells, _widest(title.split() if title_wraps else [title]) + icons * _ICON)

    labels = panel.declared.columns
    for label, title in labels.items():
        says_nothing = label == "cluster" and len(fleet.clusters) == 1 and sum(map(bool, labels.values())) > 1
        if title == HIDDEN or says_nothing:
            yield TableColumn(title or label, label, 0)
        elif label in _SHORT_LABELS:
            yield TableColumn(title, label, fitting(title, _width(_SHORT_LABELS[label]), 0), title_wraps=title_wraps)
        else:
            width = fitting(title, (_NAMES | _SENTENCES).get(label, _NAME), 1)
            yield TableColumn(title, label, width, True, label in _SENTENCES, title_wraps, filterable=True)
    for series in panel.series:
        for title in series.titles:
            width = series.declared.width or fitting(title, _cells(series), series is panel.series[0])
            yield TableColumn(title, series, width, grows=bool(series.declared.across), title_wraps=title_wraps)


def _cells(series: PlannedSeries) -> int:
    """The width that a query's values need."""
    if series.states:
        return _widest(word for word, _ in series.states.values())
    money = series.format.unit.startswith(("currency", "prefix:"))
    return _width(_LETTERS_OF_MONEY if money else _FIGURE_LETTERS.get(series.format.unit, _LETTERS_OF_A_FIGURE))


def _widest(texts: Iterable[str]) -> int:
    """The width of a column that has room for each of these texts."""
    # `sum` rounds differently from Python 3.12 on, and the output must not depend on the interpreter.
    widths = (math.fsum(_LETTERS.get(c, _CAPITAL if c.isupper() else _SMALL_LETTER) for c in text) for text in texts)
    return max(_NARROWEST, math.ceil(max(widths)) + _CELL_EDGES)


def _width(letters: int) -> int:
    return max(_NARROWEST, letters * _LETTER + _PADDING)
