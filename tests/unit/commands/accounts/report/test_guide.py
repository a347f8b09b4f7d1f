"""The SQL in docs/guides/accounts.md gives the figures that are worked out here."""

import re
from datetime import date

import pytest

from fleetgen.commands.accounts.export.dimensions import DimensionWriter
from fleetgen.commands.accounts.export.models import ModelNames
from fleetgen.commands.accounts.folder import connect
from fleetgen.compiler import all_sections
from fleetgen.load import load
from tests.support import ROOT
from tests.support.accounts import hourly
from tests.support.reports import Books, job, use

GUIDE = (ROOT / "docs/guides/accounts.md").read_text(encoding="utf-8")
DAY, MODEL = "2026-11-01", "NVIDIA-H100-80GB-HBM3"


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    """A day of one node of 8 GPUs, at 2 for a GPU-hour."""
    parts = [
        job("train", DAY, 24, 4, 0.75),
        job("notebook", DAY, 18, 2, 0, idle=True, team="speech", kind="interactive"),
        job("notebook", f"{DAY}T18", 6, 2, 1, team="speech", kind="interactive"),
        job("unseen", DAY, 24, 1, None),
        {"gpu_seconds": use(DAY, 24, "free", 1), "node_hours": hourly(DAY, 24, gpus=8, cost=16)},
    ]
    for part in parts:
        part["gpu_seconds"] = [row | {"model": MODEL} for row in part["gpu_seconds"]]
    books = Books(tmp_path_factory.mktemp("guide"), *parts)
    fleet, _ = load(books.spec, all_sections())
    with connect() as database:
        DimensionWriter(database, books.folder, ModelNames(fleet)).write()
    return books


def test_the_three_queries(books, monkeypatch):
    monkeypatch.chdir(books.path)
    with connect() as database:
        by_team, idle, by_model = (database.sql(q).fetchall() for q in re.findall(r"(?s)```sql\n(.*?)```", GUIDE))
    november = date(2026, 11, 1)  # of whose 30 days one was recorded
    assert by_team == [("east", november, "vision", 120, 240, 0.033), ("east", november, "speech", 48, 96, 0.033)]
    assert idle == [("jobs", "notebook", "interactive", 36, 0.75)]
    assert by_model == [(MODEL, 80, 2, 4)]  # 7 measured or free GPUs cost 336, and were busy for 72 + 12 hours


def test_the_invented_invoice_is_explained_in_full(books, monkeypatch):
    monkeypatch.chdir(books.path)
    with connect() as database:
        database.execute(*re.findall(r"(?s)<<'END'\n(.*?)\nEND\n", GUIDE))
    found = books.data("--invoice", "invoice.csv")["reconciliation"]
    # The node costs 384, of which the teams held 336.
    assert (found["ledger"], found["invoice"]) == (336, 491.68)
    differences = {cause: amount for cause, amount in found["differences"].items() if amount}
    assert differences == {"nobody_held_it": 48, "price": 7.68, "credits_and_tax": 100}
