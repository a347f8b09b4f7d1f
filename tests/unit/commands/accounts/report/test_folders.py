"""What the report does with a folder that is empty, another's, damaged or newer."""

import copy
import shutil

import pytest

from fleetgen.commands.accounts.folder import AccountsFolder, connect
from fleetgen.commands.accounts.month_summaries import write_missing_summaries
from fleetgen.commands.accounts.tables import TABLES
from tests.support.accounts import hourly, write_accounts
from tests.support.reports import Books, job

FACTS = "gpu_seconds/east/2026-11-01.parquet"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return Books(tmp_path_factory.mktemp("folders"), job("train", "2026-11-01", 24, 2, 0.75))


def copied(original, path):
    books = copy.copy(original)
    books.folder = AccountsFolder(shutil.copytree(original.folder.path, path))
    return books


def marker(text):
    return lambda path: (path / "accounts.json").write_text(text)


def without_hours(path):
    shutil.rmtree(path / "hours")


def cut_short(path):
    (path / FACTS).write_bytes((path / FACTS).read_bytes()[:100])


def zero_a_page(file):
    file.write_bytes(b"PAR1" + bytes(300) + file.read_bytes()[304:])


def of_another_table(path):
    shutil.copy(path / "pending/east/2026-11-01.parquet", path / FACTS)


def with_a_spare_copy(path):
    for table in TABLES:
        shutil.copytree(path / table.name / "east", path / table.name / "east.old")


@pytest.mark.parametrize(
    ("harm", "phrases"),
    [
        (shutil.rmtree, ["accounts/folder", "no readable accounts.json"]),
        (marker("[1"), ["accounts/folder", "no readable accounts.json"]),
        (marker('{"format": 2, "fleet": "lab"}'), ["the format 2", "Upgrade fleetgen"]),
        (marker('{"format": 1, "fleet": "shop"}'), ["accounts/other-fleet", "`shop`", "`lab`"]),
        (without_hours, ["report/no-hours", "fleetgen export"]),
        (cut_short, ["report/unreadable", f"{FACTS} cannot be read", "backup"]),
        (lambda path: zero_a_page(path / FACTS), [f"{FACTS} cannot be read"]),
        (of_another_table, [f"{FACTS} cannot be read"]),
        (lambda path: zero_a_page(*path.glob("summaries/east/*")), ["summaries/east/2026-11-01.", "only a cache"]),
        (with_a_spare_copy, ["2026-11-01 00:00 of the cluster `east` twice"]),
    ],
)
def test_a_folder_that_cannot_be_trusted_is_refused_with_its_cause(original, tmp_path, harm, phrases):
    books = copied(original, tmp_path / "accounts")
    harm(books.folder.path)
    status, out, err = books.run()
    assert (status, out, [phrase for phrase in phrases if phrase not in err]) == (1, "", [])
    assert err.count("fix:") == 1


def test_a_day_that_lacks_a_file_is_missing_and_not_zero(original, tmp_path):
    books = copied(original, tmp_path / "accounts")
    (books.folder.path / FACTS).unlink()
    data = books.data("--from", "2026-11-01", "--to", "2026-11-02")
    assert (data["coverage"], data["teams"], "total" in data) == (0, {}, False)


def test_a_folders_name_is_no_pattern_for_its_neighbours(original, tmp_path):
    books = copied(original, tmp_path / "books*")
    copied(original, tmp_path / "books-backup")
    assert books.data()["teams"]["vision"]["gpu_hours"] == 48  # from the summary
    assert books.data("--to", "2026-11-01T10:00")["teams"]["vision"]["gpu_hours"] == 20  # from the facts


def summarize(folder):
    with connect() as database:
        write_missing_summaries(database, folder)


def test_an_old_summary_is_replaced_and_a_users_file_is_kept(original, tmp_path):
    folder = copied(original, tmp_path / "accounts").folder
    (current,) = folder.path.glob("summaries/east/*")
    current.rename(current.with_name("2026-11-01.0123abcd.parquet"))
    (notes := current.with_name("2026-11-01.notes.txt")).touch()
    summarize(folder)
    assert set(folder.path.glob("summaries/east/2026-11-01.*")) == {current, notes}


def test_the_summaries_of_months_change_no_figure_and_never_outlive_their_days(tmp_path):
    """A job and a node run over the month's end, and neither half alone gives the right answer."""
    node = {"gpus": 8, "minimum_seconds": 3600, "recorded_seconds": 900, "cost": 4, "created": "2026-10-31T23:45"}
    books = Books(
        tmp_path,
        job("hung", "2026-10-31", 24, 2, 0.75, input_tokens=1e6),
        job("hung", "2026-11-01", 24, 2, 0, idle=True, input_tokens=0),
        {"node_hours": hourly("2026-10-31T23", 2, **node)},
    )
    from_days = books.data()
    assert [(w["activity"], w["wasted"]["gpu_hours"]) for w in from_days["waste"]["worst"]] == [(0.375, 48)]
    assert from_days["unheld"]["minimum_charges"]["cost"] == 8  # half an hour of 16
    summarize(books.folder)
    for file in (days := list(books.folder.path.glob("summaries/east/????-??-??.*"))):
        file.write_bytes(b"not read while the months are current")
    assert (len(days), books.data()) == (2, from_days)

    write_accounts(books.folder.path, "lab", **job("later", "2026-11-01", 24, 1, 0.75, team="speech"))
    assert {team: paid["cost"] for team, paid in books.data()["teams"].items()} == {"vision": 96, "speech": 48}
    summarize(books.folder)
    assert len(list(books.folder.path.glob("summaries/east/2026-11.*"))) == 3
