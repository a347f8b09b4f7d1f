"""The parts of a document."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

NOTHING = "-"  # shown for a figure that is not known

# Control characters, and those that reorder the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def printable(text: str) -> str:
    """The text on one line, without the characters that would steer a terminal or reorder what follows."""
    return _UNPRINTABLE.sub(" ", text)


def width(text: str) -> int:
    """How many columns of a terminal the text takes."""
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


@dataclass(frozen=True)
class Number:
    """A figure in a table. CSV gets the bare number, and a percentage as a share from 0 to 1."""

    value: float | Decimal | None
    decimals: int = 0
    percent: bool = False  # the value is a share, and is shown times 100
    signed: bool = False

    def __str__(self) -> str:
        if self.value is None:
            return NOTHING
        return f"{self.value:{'+' if self.signed else ''}z,.{self.decimals}{'%' if self.percent else 'f'}}"


Cell = str | Number


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    caution: bool = False  # set apart, since it limits what the figures mean


@dataclass(frozen=True)
class Preformatted:
    """Lines to copy as they are."""

    text: str


@dataclass(frozen=True)
class KeyFigure:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class KeyFigures:
    """The few figures that a reader should see first."""

    figures: Sequence[KeyFigure]


@dataclass(frozen=True)
class DataTable:
    """A table. A column that has a Number is aligned to the right."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    total: Sequence[Cell] | None = None
    title: str = ""

    @property
    def all_rows(self) -> list[Sequence[Cell]]:
        return [*self.rows, *([self.total] if self.total else [])]

    @property
    def numeric(self) -> list[bool]:
        rows = self.all_rows
        return [any(isinstance(row[index], Number) for row in rows) for index in range(len(self.columns))]


@dataclass(frozen=True)
class Bar:
    label: str
    values: Sequence[float]  # one for each part of the chart, stacked. A negative one goes to the left
    text: str = ""  # written at the bar's end
    muted: bool = False  # grey, for a bar of another kind than the rest


@dataclass(frozen=True)
class BarChart:
    """Horizontal bars. Only HTML draws charts, so a table or a paragraph should have their figures too."""

    title: str
    bars: Sequence[Bar]
    parts: Sequence[str] = ()  # the legend, for bars of several values


@dataclass(frozen=True)
class Line:
    name: str
    points: Sequence[tuple[date, float | None]]  # None breaks the line
    dashed: bool = False


@dataclass(frozen=True)
class Band:
    name: str
    points: Sequence[tuple[date, float, float]]  # the day, the low and the high


@dataclass(frozen=True)
class LineChart:
    """Lines over days, on an axis that includes zero."""

    title: str
    lines: Sequence[Line]
    band: Band | None = None
    day_zero: date | None = None  # if given, the axis counts the days from it, and shows no dates


@dataclass(frozen=True)
class Curve:
    name: str
    points: Sequence[tuple[float, float]]  # joined in this order, so the curve may turn back


@dataclass(frozen=True)
class CurveChart:
    """Curves over two axes of figures, which both start at zero."""

    title: str
    x_title: str
    y_title: str
    curves: Sequence[Curve]
    labels: Sequence[str]  # one for each point of the first curve
    marked: tuple[str, int] | None = None  # a name for one of those points, and its index
    limit: tuple[str, float] | None = None  # a level line's name and height


Block = Heading | Paragraph | Preformatted | KeyFigures | DataTable | BarChart | LineChart | CurveChart


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]
    subtitle: str = ""
