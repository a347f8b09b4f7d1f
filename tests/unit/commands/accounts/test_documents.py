"""Periods, and the forms of a document."""

import csv
import re
from datetime import date, datetime
from html.parser import HTMLParser

from fleetgen.commands.accounts.documents import (
    Band,
    Bar,
    BarChart,
    DataTable,
    Document,
    Line,
    LineChart,
    Number,
    as_csv,
    as_html,
    as_text,
)
from fleetgen.commands.accounts.period import Period, parse_month
from tests.support.odd_text import ODD
from tests.support.reports import Books, job

NAMES = [*ODD, "<b>R&D</b>", "=1+1", "O'Brien, labs", "x'); DROP TABLE days; --", "</svg><script>", "red\x1b[31m\nline"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_in_every_form_of_a_report(tmp_path):
    path = tmp_path / "it's [odd]" / "team=finance"
    path.mkdir(parents=True)
    books = Books(path, *(job(name, "2026-11-01", 24, 1, 0, idle=True, team=name, input_tokens=1) for name in NAMES))
    shown = [*NAMES[:-1], "red [31m line"]

    assert set(books.data()["teams"]) == set(NAMES)
    text = books.text()
    assert [name for name in shown if name not in text] == []
    assert "\x1b" not in text

    page = Page(html := books.text("--format", "html"))
    assert set(shown) <= set(page.texts)
    assert "svg" in page.tags
    assert page.tags.isdisjoint({"b", "script", "link", "img"})
    assert page.attributes.isdisjoint({"src", "href"})
    assert not re.search(r"url\(|@import|https?:", html)

    rows = list(csv.reader(books.text("--format", "csv").splitlines()))
    assert {len(row) for row in rows} == {12}
    assert {row[1] for row in rows if row[2] == "held"} == {*shown, "'=1+1"} - {"=1+1"}


def test_csv_has_bare_numbers_and_no_total():
    rows = [["-x", Number(-1234.5, 2), Number(0.256, 1, percent=True)], ["@y", Number(None), Number(-1e-9, 1)]]
    assert as_csv(DataTable(["a", "b", "c"], rows, rows[0])) == "a,b,c\n'-x,-1234.50,0.256\n'@y,,0.0\n"


def test_a_terminals_columns_allow_for_wide_characters():
    table = DataTable(["Team", "Cost"], [["视觉", Number(5)], ["speech", Number(12345)]])
    assert as_text(Document("T", [table])).splitlines()[2:] == ["Team      Cost", "视觉         5", "speech  12,345"]


def test_bars_are_to_scale_and_a_negative_one_goes_left():
    html = as_html(Document("T", [BarChart("Bars", [Bar("a", [30]), Bar("b", [-10]), Bar("c", [0])])]))
    (zero, long), (left, short) = (map(float, m) for m in re.findall(r'rect x="(\S+)" y="\d+" width="(\S+)"', html))
    assert (round(long / short, 2), round(left + short - zero)) == (3, 0)


def test_a_line_breaks_at_a_missing_day():
    points = [(date(2026, 11, day), value) for day, value in enumerate([1, 2, None, 0, None, 3, 3], 1)]
    band = Band("range", [(day, 0, 4) for day, _ in points])
    html = as_html(Document("T", [LineChart("Days", [Line("held", points)], band)]))
    assert [html.count(f"<{shape} ") for shape in ("polyline", "circle", "polygon")] == [2, 1, 1]


def test_the_period_before_is_of_calendar_months_or_else_as_long():
    assert parse_month("2026-03").before() == Period(datetime(2026, 2, 1), datetime(2026, 3, 1))
    assert str(Period(datetime(2026, 1, 1), datetime(2026, 4, 1)).before()) == "October 2025 to December 2025"
    assert str(Period(datetime(2026, 3, 1), datetime(2026, 3, 8)).before()) == "22 February 2026 to 28 February 2026"
