"""`fleetgen forecast`, from accounts and from CSV files."""

import csv
import io
import json
import random
from datetime import date, timedelta

import pytest

from fleetgen.cli import main
from fleetgen.commands.accounts.forecast.from_accounts import read_demand
from fleetgen.compiler import all_sections
from fleetgen.load import load
from tests.support.accounts import hourly, write_accounts

SPEC = """
version: 1
name: acme
clusters:
  east:
    pools:
      train: {model: h100, nodes: 4, gpus_per_node: 8}
  west:
    pools:
      train: {model: h100, nodes: 1, gpus_per_node: 8}
      serve: {model: l4, nodes: 1, gpus_per_node: 4}
teams:
  research: {namespaces: [research], quota_gpus: 30}
  vision: {namespaces: [vision]}
"""


def held(day, gpus, hours=24, **row):
    return hourly(f"2026-11-{day:02}", hours, **{"state": "busy", "gpu_seconds": gpus * 3600, **row})


def fleet_of(tmp_path):
    (tmp_path / "fleet.yaml").write_text(SPEC)
    return load(tmp_path / "fleet.yaml", all_sections())[0]


def november(series):
    return {date.fromordinal(day).day: gpus for day, gpus in series.values.items()}


def write_csv(path, names, rows, first=date(2026, 1, 1)):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["day", *names], *([first + timedelta(i), *row] for i, row in enumerate(rows))])
    return path


@pytest.fixture
def forecast(capsys):
    def run(*arguments, status=0):
        assert main(["forecast", *map(str, arguments)]) == status
        return capsys.readouterr()

    return run


def test_demand_is_each_recorded_days_mean_and_a_poorly_recorded_day_is_missing(tmp_path):
    rows = [
        *held(1, 6, team="research"),
        *held(1, 2, team="research", state="stranded"),
        *held(1, 24, state="free"),
        *held(2, 10, hours=20, team="research"),
        *held(3, 10, hours=6, team="research"),
        *held(4, 32, state="free"),
        *(row for day in (1, 2, 3, 4) for row in held(day, 16, cluster="west", team="vision", state="unmeasured")),
    ]
    pending = hourly("2026-11-01", 12, team="research", gpu_seconds=4 * 3600)
    history = read_demand(fleet_of(tmp_path), write_accounts(tmp_path / "d", gpu_seconds=rows, pending=pending).path)
    assert {name: november(series) for name, series in history.series.items()} == {
        "fleet": {1: 26, 2: 26, 4: 16},
        "east/train": {1: 8, 2: 10, 4: 0},
        "west/train": {1: 16, 2: 16, 3: 16, 4: 16},
        "serve": {1: 0, 2: 0, 3: 0, 4: 0},
        "research": {1: 10, 2: 10, 4: 0},
        "vision": {1: 16, 2: 16, 3: 16, 4: 16},
    }
    assert {name: (s.limit.gpus, s.limit.source) for name, s in history.series.items() if s.limit} == {
        "fleet": (32 + 16 + 4, "spec"),
        "east/train": (32, "spec"),
        "west/train": (16, "installed"),
        "serve": (4, "spec"),
        "research": (30, "quota"),
    }


@pytest.mark.parametrize(("other", "fleet"), [("west", {1: 7}), ("retired", {1: 7, 2: 5})])
def test_a_cluster_whose_export_stops_is_missing_unless_the_spec_has_dropped_it(tmp_path, other, fleet):
    rows = [*held(1, 5, team="fleet"), *held(2, 5, team="fleet"), *held(1, 2, cluster=other, team="vision")]
    history = read_demand(fleet_of(tmp_path), write_accounts(tmp_path / "d", gpu_seconds=rows).path)
    assert november(history.series["(fleet)"]) == fleet
    assert november(history.series["fleet"]) == {1: 5, 2: 5}


def test_steady_growth_runs_out_on_the_day_that_it_reaches_the_quota_and_the_pool(tmp_path, forecast):
    fleet_of(tmp_path)
    rows = [row for day in range(1, 9) for row in held(day, 10 + day, team="research")]
    call = tmp_path / "fleet.yaml", "--data", write_accounts(tmp_path / "d", gpu_seconds=rows).path, "--days", 30
    printed = forecast(*call, "--format", "json")
    series = json.loads(printed.out)["series"]
    runs_out = {name: series[name]["capacity"]["runs_out"] for name in ("research", "train")}
    assert (runs_out["research"]["likely"], runs_out["train"]["likely"]) == ("2026-11-20", "2026-11-22")
    assert "2026-11-09" < runs_out["research"]["earliest"] < "2026-11-20"
    assert "no recorded day of the cluster `west`" in printed.err
    lines = forecast(*call).out.split("\n")
    assert any(line.startswith("research") and line.endswith("2026-11-20") for line in lines)
    assert "First likely to run out 2026-11-20 research" in (" ".join(line.split()) for line in lines)
    assert "Capacity (quota)" in forecast(*call, "--format", "html").out


def test_accounts_without_a_whole_day_or_with_a_damaged_file_are_refused(tmp_path, forecast):
    fleet_of(tmp_path)
    folder = write_accounts(tmp_path / "d", gpu_seconds=held(1, 4, hours=3, team="vision")).path
    assert "forecast/no-history" in forecast(tmp_path / "fleet.yaml", "--data", folder, status=1).err
    (folder / "gpu_seconds/east/2026-11-01.parquet").write_text("damaged")
    assert "2026-11-01.parquet" in forecast(tmp_path / "fleet.yaml", "--data", folder, status=1).err


def test_another_fleets_accounts_are_not_held_against_this_fleets_capacity(tmp_path, forecast):
    fleet_of(tmp_path)
    folder = write_accounts(tmp_path / "d", "other", gpu_seconds=held(1, 4, team="vision")).path
    assert "accounts/other-fleet" in forecast(tmp_path / "fleet.yaml", "--data", folder, status=1).err


def test_a_csv_gets_90_days_after_its_last_and_a_warning_if_it_is_shorter(tmp_path, forecast):
    file = write_csv(tmp_path / "demand.csv", ["train"], [[8]] * 31)
    printed = forecast("--csv", file, "--format", "json")
    days = json.loads(printed.out)["series"]["train"]["days"]
    assert days[0] == {"day": "2026-02-01", "low": 8, "median": 8, "high": 8}
    assert (len(days), days[-1]["day"]) == (90, "2026-05-01")
    assert "the horizon (90 days) is longer than the history (31 days)" in printed.err
    assert forecast("--csv", file, "--days", 31).err == ""


def test_numbered_days_go_on_counting_and_a_gap_is_named(tmp_path, forecast):
    (file := tmp_path / "demand.csv").write_text("day,a\n0,4\n1,4\n5,4\n")
    printed = forecast("--csv", file, "--days", 2, "--format", "json")
    assert [day["day"] for day in json.loads(printed.out)["series"]["a"]["days"]] == [6, 7]
    assert "the longest gap is 3 days from day 2" in printed.err
    assert ">day 0</text>" in forecast("--csv", file, "--format", "html").out


def test_a_horizon_beyond_the_days_that_are_used_gets_a_warning_however_long_the_history(tmp_path, forecast):
    file = write_csv(tmp_path / "demand.csv", ["train"], [[8]] * 500)
    assert "forecast/long-horizon" in forecast("--csv", file, "--days", 366).err


def test_a_result_that_stands_alone_says_where_a_cell_was_missing(tmp_path, forecast):
    file = write_csv(tmp_path / "demand.csv", ["train"], [[8], [""], [8]])
    for form in ("json", "html"):
        assert "demand.csv, line 3: 1 cell without a figure" in forecast("--csv", file, "--format", form).out


def test_a_columns_name_stays_text(tmp_path, forecast):
    file = write_csv(tmp_path / "demand.csv", ["=1+1", "<b>x</b>"], [[8, 2]] * 30)
    rows = list(csv.reader(io.StringIO(forecast("--csv", file, "--days", 1, "--format", "csv").out)))
    assert [row[:2] for row in rows] == [["series", "day"], ["'=1+1", "2026-01-31"], ["<b>x</b>", "2026-01-31"]]
    assert float(rows[1][3]) == 8
    page = forecast("--csv", file, "--format", "html").out
    assert "<b>" not in page
    assert "&lt;b&gt;x" in page


@pytest.mark.parametrize("label", ["%Y-%m", "%b %Y", "%Y-%m-28"])
def test_a_monthly_driver_is_compared_with_each_months_mean(tmp_path, forecast, label):
    chance = random.Random(3)
    revenue = {date(2025 + m // 12, m % 12 + 1, 1): 1000 + 50 * m + chance.randrange(200) for m in range(18)}
    days = [date(2025, 1, 1) + timedelta(offset) for offset in range(546)]
    demand = write_csv(tmp_path / "demand.csv", ["a"], [[revenue[day.replace(day=1)] / 10] for day in days], days[0])
    driver = tmp_path / "revenue.csv"
    driver.write_text("month,revenue\n" + "".join(f"{month:{label}},${value}\n" for month, value in revenue.items()))
    data = json.loads(forecast("--csv", demand, "--driver", driver, "--format", "json").out)
    found = data["series"]["a"]["drivers"]["revenue"]
    assert (found["grain"], found["changes"], found["correlation"], found["slope"]) == ("month", 17, 1, 0.1)
    assert "does not show a cause" in data["driver"]["note"]
    assert "does not show a cause" in forecast("--csv", demand, "--driver", driver).out


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("2020-01-01,1\n2020-01-02,2", "no figure from"), ("1,1\n2,2", "counts its days"), ("2026-01,1\n2026-04,2", "90")],
)
def test_a_driver_that_cannot_be_lined_up_is_refused(tmp_path, forecast, rows, cause):
    demand = write_csv(tmp_path / "demand.csv", ["a"], [[8]] * 5)
    (driver := tmp_path / "driver.csv").write_text(f"day,orders\n{rows}\n")
    assert cause in forecast("--csv", demand, "--driver", driver, status=1).err


@pytest.mark.parametrize("call", ["", "a.yaml", "--data d", "a.yaml --csv f", "--csv f --days 0"])
def test_a_wrong_call_exits_with_2(forecast, call):
    with pytest.raises(SystemExit, match="2"):
        forecast(*call.split())
