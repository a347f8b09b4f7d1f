"""A demand file gives the same series however it was saved, or a message that names the cell and the cause."""

from datetime import date

import pytest

from fleetgen.commands.accounts.forecast.from_csv import read_series
from fleetgen.problems import RefusedError

PLAIN = "day,train,café\n2026-01-12,1234.5,7\n2026-01-13,1300,0\n"
MONDAY = date(2026, 1, 12).toordinal()
SERIES = {"train": {MONDAY: 1234.5, MONDAY + 1: 1300}, "café": {MONDAY: 7, MONDAY + 1: 0}}


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "demand.csv"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_series(file)

    return read


def values(history):
    return {name: series.values for name, series in history.series.items()}


def days_as(first, second):
    return PLAIN.replace("2026-01-12", first).replace("2026-01-13", second)


SAME = {
    "plain": PLAIN,
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "decimal comma": "day;train;café\n2026-01-12;1.234,5;7\n2026-01-13;1.300;0\n",
    "no-break spaces": "day;train;café\n2026-01-12;1\u00a0234,5;7\n2026-01-13;1\u202f300;0\n",
    "thousands": 'day, train, café\n2026-01-12, "1,234.5", 7\n2026-01-13, "1,300", 0\n',
    "exponent": PLAIN.replace("1234.5", "1.2345E+03"),
    "full-width digits": PLAIN.replace("1300", "\uff11\uff13\uff10\uff10"),
    "Markdown fence": f"```csv\n{PLAIN}```\n",
    "all quoted": "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in PLAIN.split()),
    "title": "Demand, by team\n" + PLAIN,
    "details": "Exported,2026-02-01\nBy,finance\n\n" + PLAIN,
    "empty rows and columns": PLAIN.replace("\n", ",\n,,,\n  \n"),
    "unsorted and repeated": "day,train,café\n2026-01-13,1300,0\n2026-01-12,1234.5,7\n2026-01-13,1300.0,0\n",
    "days last": "café,train,day\n7,1234.5,2026-01-12\n0,1300,2026-01-13\n",
    "unnamed days": PLAIN.removeprefix("day"),
    "day first": days_as("12/01/2026", "13/01/2026"),
    "month first": days_as("1/12/26", "1/13/26"),
    "month's name": days_as('"January 12, 2026"', '"Jan 13, 2026"'),
    "compact": days_as("20260112", "20260113"),
    "serial": days_as("46034", "46035"),
    "Unix time": days_as("1768176000", "1768262400"),
    "midnight in a zone": days_as("2026-01-12T00:00:00+09:00", "2026-01-13T00:00:00+09:00"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_saved_another_way_gives_the_same_series(read, content):
    history = read(content)
    assert (values(history), history.warnings) == (SERIES, ())
    assert list(history.series["train"].values) == [MONDAY, MONDAY + 1]


@pytest.mark.parametrize(
    ("content", "place", "cause"),
    [
        ("", "1:1", "empty"),
        ("day,train\n", "1:1", "no row has a day"),
        (PLAIN.encode("cp1252"), "1:14", "not UTF-8"),
        (PLAIN.partition("\n")[2], "1:1", "names the columns"),
        (PLAIN.replace("café\n", "café\n(UTC),GPUs,GPUs\n"), "2:1", "both this row and line 1"),
        (PLAIN.replace("café", "train"), "1:11", "two columns are named `train`"),
        (days_as("01/02/2026", "02/02/2026"), "2:1", "could be 2026-01-02 or 2026-02-01"),
        (days_as("13/01/2026", "01/14/2026"), "3:1", "not written like the other days"),
        (days_as("2026-02-28", "2026-02-30"), "3:1", "`2026-02-30` is not a day"),
        (days_as("2026-02-30", "2026-03-01"), "2:1", "write its day like"),
        (days_as("2026-01-12", "2026-01-12"), "3:1", "also on line 2"),
        ("day;a\n2026-01-12;1.234\n", "2:12", "could be 1.234 or 1234"),
        (PLAIN.replace("1300", "1,300"), "3:18", "beyond the last name"),
        (PLAIN.replace("1300", "#REF!"), "3:12", "`#REF!` is not a number"),
        (PLAIN.replace("1300", "1300*"), "3:12", "`1300*` is not a number"),
        (PLAIN.replace("1300", "inf"), "3:12", "`inf` is not a number"),
        (PLAIN.replace("1300", "-"), "3:12", "`-` is not a number"),
        (PLAIN.replace("1300", "1e999"), "3:12", "not a number"),
        (PLAIN.replace("1300", "-4"), "3:12", "negative"),
    ],
)
def test_a_file_that_cannot_be_read_safely_is_refused_at_its_cell(read, content, place, cause):
    with pytest.raises(RefusedError) as refusal:
        read(content)
    (problem,) = refusal.value.problems
    assert str(problem.at).endswith(f"demand.csv:{place}")
    assert cause in f"{problem.cause} {problem.fix}"


@pytest.mark.parametrize(
    ("content", "expected", "warning"),
    [
        (PLAIN + "Total,2534.5,7\n", SERIES, "this row is no day"),
        ("day,a,note\n1,5,x\n2,6,y\n", {"a": {1: 5, 2: 6}}, "`note` has no numbers"),
        ("day,a,b\n1,,1\n2,n/a,2\n3,4,3\n", {"a": {3: 4}, "b": {1: 1, 2: 2, 3: 3}}, "2 cells without a figure"),
        ("day,a\n1,1.234\n", {"a": {1: 1.234}}, "read as 1.234 and not as 1234"),
    ],
)
def test_what_is_left_out_or_assumed_is_reported(read, content, expected, warning):
    history = read(content)
    assert values(history) == expected
    assert [warning in problem.cause for problem in history.warnings] == [True]


def test_hours_give_each_days_mean_and_a_part_of_a_day_is_missing(read):
    rows = [f"2026-01-{12 + hour // 24} {hour % 24:02}:00,{hour}" for hour in range(54)]
    assert values(read("\n".join(["hour,a", *rows]))) == {"a": {MONDAY: 11.5, MONDAY + 1: 35.5}}
