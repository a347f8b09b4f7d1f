"""Who pays for what, and how much of the period that covers. Each figure is worked out in a comment."""

import csv
import shutil
from datetime import timedelta
from decimal import Decimal

import pytest

from fleetgen.commands.accounts.period import current_hour
from fleetgen.commands.accounts.report.answers import shown_coverage
from fleetgen.commands.accounts.report.money import apportion
from tests.support import spec, write_spec
from tests.support.accounts import hourly
from tests.support.reports import Books, use, words

FIRST = ("--from", "2026-11-01", "--to", "2026-11-02")


def node(name, hour, seconds, hours=1, created=None):
    """A node of 8 GPUs at 2 each, which is charged for at least an hour."""
    life = {"recorded_seconds": seconds, "cost": 16 * seconds / 3600, "created": created or f"{hour}:00"}
    return hourly(hour, hours, node=name, gpus=8, minimum_seconds=3600, **life)


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    return Books(
        tmp_path_factory.mktemp("charges"),
        {"gpu_seconds": use("2026-10-31", 24, "busy", 4, team="vision") + use("2026-10-31", 24, "free", 4)},
        {
            "gpu_seconds": [
                *use("2026-11-01", 24, "busy", 3, team="vision"),
                *use("2026-11-01", 24, "stranded", 2, team="vision", idle_gpu_seconds=3600),
                *use("2026-11-01", 24, "unmeasured", 1, team="speech"),
                *use("2026-11-01", 24, "free", 1),
                *use("2026-11-01", 24, "unavailable", 1),
            ],
            "unused_commitments": hourly("2026-11-01", 24, gpu_seconds=7200, cost=3),
            "node_hours": [
                *node("brief", "2026-11-01T05", 600),
                *node("over-two-hours", "2026-11-01T07", 2000, hours=2),
                *node("old", "2026-11-01T09", 600, created="2026-06-01"),
                *node("perhaps-still-there", "2026-11-01T23", 600),
            ],
        },
    )


def amount(gpu_hours, cost, unpriced=0):
    return {"gpu_hours": pytest.approx(gpu_hours), "cost": cost, "unpriced_gpu_hours": unpriced}


def test_teams_pay_for_what_they_held_and_the_platform_for_the_rest(books):
    data = books.data(*FIRST)
    assert (data["coverage"], data["currency"]) == (1, "USD")
    assert data["teams"] == {
        "vision": amount(120, 240) | {"shared_cost": 0},  # 5 GPUs for 24 hours at 2
        "speech": amount(24, 48) | {"shared_cost": 0},
    }
    assert data["unheld"] == {
        "free": amount(24, 48),
        "unavailable": amount(24, 48),
        "unused_commitments": amount(48, 72),
        "minimum_charges": amount(8 * 50 / 60, 13.33),  # only `brief` is known to have left 50 minutes unused
    }
    assert (data["platform"]["cost"], data["total"]["cost"]) == (181.33, 469.33)
    assert data["previous"]["teams"]["vision"]["cost"] == 192
    assert data["utilization"]["gpu_hours"] == {
        "installed": 192,
        "held": 144,
        "free": 24,
        "unavailable": 24,
        "busy": 72,
        "stranded": 48,
        "idle": 24,
        "unmeasured": 24,
    }
    # Busy is 72 of 192 installed and of 120 measured. With the 24 unmeasured it would be 96 of 192.
    for figure in (
        "75% were held",
        "38% of the installed",
        "60% of the time that was held",
        "17% is unmeasured",
        "busy, 50%",
    ):
        assert figure in data["utilization"]["summary"]


def test_teams_may_share_the_unheld_cost_in_proportion(books, tmp_path):
    sharing = write_spec(tmp_path, spec(accounts={"unheld_paid_by": "teams"}))
    data = books.data(*FIRST, spec=sharing)
    # 181.33 is split 5 to 1: 151.108 and 30.222.
    assert data["teams"] == {
        "vision": amount(120, 391.11) | {"shared_cost": 151.11},
        "speech": amount(24, 78.22) | {"shared_cost": 30.22},
    }
    assert (data["platform"]["cost"], data["total"]["cost"]) == (0, 469.33)
    rows = list(csv.DictReader(books.text(*FIRST, "--format", "csv", spec=sharing).splitlines()))
    assert [row["cost"] for row in rows] == ["391.11", "78.22", "0.00", "0.00", "0.00", "0.00"]
    assert sum(Decimal(row["shared_cost"]) for row in rows) == 0
    assert "vision 120.0 240.00 151.11 391.11 96.0 384.00 +1.9%" in words(books.text(*FIRST, spec=sharing))


def test_a_change_is_stated_only_between_two_recorded_periods(books):
    assert "vision 120.0 240.00 96.0 192.00 +25.0% speech 24.0 48.00 0.0 0.00 -" in words(books.text(*FIRST))
    status, out, err = books.run("--month", "2026-11")
    assert (status, "report/coverage" in err, "3.3%" in err) == (0, True, True)  # one day of 30
    assert "By team (coverage 3.3%), against October 2026 (coverage 3.2%)" in out
    assert "vision 120.0 240.00 96.0 192.00 speech" in words(out)


def test_the_default_period_is_all_and_has_each_month(books):
    data = books.data()
    assert data["period"] == {"from": "2026-10-31T00:00:00Z", "to": "2026-11-02T00:00:00Z"}
    assert {month: figures["total"]["cost"] for month, figures in data["months"].items()} == {
        "2026-10": 384,
        "2026-11": 469.33,
    }
    assert (data["teams"]["vision"]["cost"], data["total"]["cost"]) == (432, 853.33)


def test_a_period_may_cut_days(books):
    data = books.data("--from", "2026-10-31T21:30:00Z", "--to", "2026-11-01T03:00:00+01:00")
    assert data["teams"]["vision"]["gpu_hours"] == 3 * 4 + 2 * 5
    assert data["previous"]["teams"]["vision"]["gpu_hours"] == 5 * 4


def test_a_month_that_was_not_recorded_has_no_figures(books):
    data = books.data("--month", "2026-09")
    assert (data["coverage"], data["teams"], "total" in data) == (0, {}, False)
    rows = books.text("--from", "2026-09-01", "--to", "2026-11-01", "--format", "csv").splitlines()
    assert rows[1] == "2026-09,,not_recorded,,,,,,USD,0.000000,2026-09-01T00:00:00Z,2026-10-01T00:00:00Z"
    assert rows[2].startswith("2026-10,vision,held,96.0000,0.0000,192.00,0.00,192.00,USD,0.032258,")
    assert "0.00" not in books.text("--month", "2026-09")


def test_a_summary_that_is_missing_or_old_changes_nothing(books, tmp_path):
    other = Books(tmp_path, {"gpu_seconds": use("2026-11-01", 24, "busy", 1, team="old")})
    (old,) = (other.folder.path / "summaries/east").iterdir()
    shutil.copytree(books.folder.path, other.folder.path, dirs_exist_ok=True, ignore=lambda *_: ["summaries"])
    assert old.exists()
    assert other.data() == books.data()


def test_a_current_summary_is_read_in_place_of_its_day(books, tmp_path):
    other = Books(tmp_path, {"gpu_seconds": use("2026-11-01", 24, "busy", 1, team="old")})
    (summary,) = (other.folder.path / "summaries/east").iterdir()
    shutil.copy(*(books.folder.path / "summaries/east").glob("2026-11-01.*"), summary)
    assert set(other.data()["teams"]) == {"vision", "speech"}


def test_hours_without_a_price_are_not_free(tmp_path):
    facts = use("2026-11-01", 2, "busy", 3, None, team="lab") + use("2026-11-01", 2, "busy", 1, team="vision")
    books = Books(tmp_path, {"gpu_seconds": facts})
    data = books.data()
    assert data["teams"]["lab"] == amount(6, None, unpriced=6) | {"shared_cost": 0}
    assert data["total"] == amount(8, 4, unpriced=6)
    _, out, err = books.run()
    assert "vision 2.0 0.0 4.00 lab 6.0 6.0 - " in words(out)
    assert ("6.0 GPU-hours had no price" in words(out), "report/unpriced" in err) == (True, True)
    assert ",lab,held,6.0000,6.0000,,,,USD," in books.text("--format", "csv")


def test_two_currencies_are_never_added_or_compared(tmp_path):
    hours = hourly("2026-11-01", 2, currency="USD") + hourly("2026-11-01T02", 2, currency="EUR")
    books = Books(tmp_path, {"hours": hours, "gpu_seconds": use("2026-11-01", 4, "busy", 1, team="vision")})
    status, out, err = books.run()
    assert (status, out, "report/currencies" in err) == (1, "", True)
    assert "EUR in 2026-11-01 02:00 to 2026-11-01 04:00 UTC" in err
    text = words(books.text("--from", "2026-11-01T02:00"))
    assert ("Costs are in EUR" in text, "is not compared" in text, "Cost before" in text) == (True, True, False)


def test_coverage_is_over_every_cluster_that_should_have_been_recorded(tmp_path):
    hours = [
        *hourly("2026-10-31", 24, cluster="east"),
        *hourly("2026-10-31", 6, cluster="removed"),
        *hourly("2026-10-31", 24, cluster="half", recorded_seconds=1800),
        *hourly("2026-11-01", 1, cluster="new"),
        *hourly("2026-11-01", 1, cluster="late"),
    ]
    nodes = hourly("2026-11-01", 1, cluster="new", created="2026-11-01")
    nodes += hourly("2026-11-01", 1, cluster="late", created="2026-03-01")
    (east,) = spec()["clusters"].values()
    clusters = dict.fromkeys(("east", "half", "new", "late", "never"), east)
    books = Books(tmp_path, {"hours": hours, "node_hours": nodes}, clusters=clusters)
    data = books.data("--from", "2026-10-31", "--to", "2026-11-01")
    assert data["cluster_coverage"] == {"east": 1, "half": 0.5, "late": 0, "never": 0, "removed": 1}
    assert data["coverage"] == pytest.approx((24 + 12 + 6) / (4 * 24 + 6), abs=1e-6)


def test_a_period_that_is_not_over_is_not_covered(tmp_path):
    start = current_hour() - timedelta(hours=2)
    books = Books(tmp_path, {"hours": hourly(start.isoformat(), 3)})  # the third, in case the hour ends meanwhile
    data = books.data("--from", start.isoformat(), "--to", (start + timedelta(hours=12)).isoformat())
    assert (data["coverage"], data["coverage_so_far"]) == (0.25, 1)


def test_a_small_gap_is_never_shown_as_full_coverage():
    assert [shown_coverage(share) for share in (0.9999, 1, 0.5004)] == [0.999, 1, 0.5]


def test_a_split_loses_no_cent():
    parts = apportion(Decimal("100.00"), {"a": 1, "b": 1, "c": 1, "none": 0})
    assert parts == {"a": Decimal("33.34"), "b": Decimal("33.33"), "c": Decimal("33.33"), "none": 0}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--month", "2026-13"], 2, "not a month"),
        (["--month", "2026-11", "--from", "2026-11-01"], 2, "either --month"),
        (["--from", "2026-11-01", "--to", "2026-11-01"], 2, "at least an hour after"),
        (["--to", "yesterday"], 2, "not a day"),
        (["--api-price", "0,60"], 2, "not a price"),
        (["--from", "2030-01-01"], 1, "within 31 October 2026 to 1 November 2026"),
    ],
)
def test_a_wrong_call_says_why(books, arguments, status, message):
    printed = books.run(*arguments)
    assert (printed.status, printed.out, message in printed.err) == (status, "", True)


def test_without_the_extra_it_says_how_to_install_it(books, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    status, _, err = books.run()
    assert (status, 'pip install ".[accounts]"' in err) == (1, True)
