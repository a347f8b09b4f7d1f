"""A simulated November at two invented providers, with each cause planted once. Each figure is worked out by hand."""

import csv
import gzip
import io

import pytest

from tests.support import spec, write_spec
from tests.support.accounts import hourly
from tests.support.invoices import charge, csv_text, machine, running, write_bill
from tests.support.reports import Books, words

FIRST = "2026-11-01"
SHARED_NODE = {"vision": 5, "speech": 2, "free": 1}
RESERVED = {"CommitmentDiscountId": "reservation-1", "PricingCategory": "Committed"}

# vision: 5 x 2.00 x 715 h on a, and 8 x 1.50 x 720 h on c = 15,790.
# speech: 2 x 2.00 x 715 h on a, 4 x 3.00 x 10 h on b, and 2 x 1.00 x 720 h on d = 4,420.
LEDGER = 20_210
# Nimbus: 11,520 + 122 + 450 + 37.25 + 900.10 - 250 = 12,779.35. Stratus: 21,960 + 1,584 + 12.34 = 23,556.34.
INVOICE = 36_335.69
DIFFERENCES = {
    "nobody_held_it": 1430,  # 1 x 2.00 x 715 h
    "unused_commitment": 2160,  # 2 x 1.50 x 720 h
    "price": 144,  # 2 x 0.10 x 720 h
    "boot_time": 2,  # 10 minutes at 12.00
    "node_never_monitored": 450,  # 100 h at 4.50
    "gap_in_monitoring": 80,  # 5 h at 16.00
    "credits_and_tax": 650.10,  # 900.10 - 250
    "not_a_gpu": 37.25,
    "prepaid_in_another_period": 11_160,  # December's part of the fee: 10 x 1.50 x 744 h
    "unexplained": 12.34,
}


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    west = {"cluster": "west"}
    return Books(
        tmp_path_factory.mktemp("month"),
        machine("a", FIRST, 216, SHARED_NODE),
        machine("a", "2026-11-10T05", 499, SHARED_NODE),  # after 5 hours in which nothing was recorded
        machine("b", "2026-11-20T10", 10, {"speech": 4}, 3),
        machine("c", FIRST, 720, {"vision": 8}, 1.5, **west, provider_id="stratus://hosts/C", pricing="committed"),
        machine("d", FIRST, 720, {"speech": 2}, 1, **west, provider_id="stratus://hosts/D"),
        {"unused_commitments": hourly(FIRST, 720, **west, gpu_seconds=7200, cost=3)},
    )


@pytest.fixture(scope="module")
def invoices(books):
    nimbus = [
        *running("vm-a", FIRST, 720, 16),
        *running("vm-b", "2026-11-20T09", 1, 2, ConsumedQuantity=0.16666667),
        *running("vm-b", "2026-11-20T10", 10, 12),
        *running("vm-forgotten", "2026-11-03", 100, 4.5, ChargeDescription="1x H100 machine"),
        charge(37.25, FIRST, 720, ResourceId="vm-a", ServiceCategory="Storage", ConsumedUnit="GB-Months"),
        charge(900.10, FIRST, 720, ChargeCategory="Tax"),
        charge(-250, FIRST, 720, ChargeCategory="Credit"),
    ]
    stratus = [
        charge(21_960, ChargeCategory="Purchase", EffectiveCost=0, ResourceId="reservation-1", **RESERVED),
        *running("hosts/c", FIRST, 30, 0, 24, EffectiveCost=288, CommitmentDiscountStatus="Used", **RESERVED),
        *running("reservation-1", FIRST, 30, 0, 24, EffectiveCost=72, CommitmentDiscountStatus="Unused", **RESERVED),
        *running("hosts/d", FIRST, 30, 52.8, 24),
        charge(12.34, "2026-11-30", ChargeCategory="Adjustment"),
    ]
    (books.path / "nimbus.csv.gz").write_bytes(gzip.compress(csv_text(nimbus).encode()))
    write_bill(books.path / "stratus.parquet", stratus)
    return "--month", "2026-11", "--invoice", books.path / "nimbus.csv.gz", "--invoice", books.path / "stratus.parquet"


def test_each_cause_is_found_to_the_cent(books, invoices):
    report = books.data(*invoices)
    found = report["reconciliation"]
    assert {team: amount["cost"] for team, amount in report["teams"].items()} == {"vision": 15_790, "speech": 4420}
    assert (found["ledger"], found["differences"], found["invoice"]) == (LEDGER, DIFFERENCES, INVOICE)
    assert found["cautions"] == []
    named = {cause: [item["name"] for item in items] for cause, items in found["largest"].items()}
    assert [named[cause] for cause in ("price", "boot_time", "node_never_monitored", "unused_commitment")] == [
        ["west/d"],
        ["east/b"],
        ["vm-forgotten"],
        ["reservation-1"],
    ]


def test_what_the_teams_share_is_in_the_ledger_and_is_no_difference(books, invoices, tmp_path):
    report = books.data(*invoices, spec=write_spec(tmp_path, spec(accounts={"unheld_paid_by": "teams"})))
    found = report["reconciliation"]
    assert found["ledger"] == LEDGER + 1430 + 2160 == pytest.approx(sum(t["cost"] for t in report["teams"].values()))
    assert found["differences"] == DIFFERENCES | {"nobody_held_it": 0, "unused_commitment": 0}
    assert [item["amount"] for item in found["largest"]["unused_commitment"]] == [2160, -2160]


def test_the_table_leads_from_the_ledger_to_the_invoice(books, invoices):
    text = words(books.text(*invoices))
    for line in ("teams are charged 20,210.00", "Boot time +2.00", "Unexplained +12.34", "Invoice 36,335.69"):
        assert line in text


def test_csv_has_the_steps_in_a_column_of_their_own(books, invoices):
    rows = list(csv.DictReader(io.StringIO(books.text(*invoices, "--format", "csv"))))
    steps = {row["item"]: float(row["reconciliation"]) for row in rows if row["reconciliation"]}
    assert steps == {"ledger": LEDGER, **DIFFERENCES, "invoice": INVOICE}
    assert sum(float(row["cost"] or 0) for row in rows) == LEDGER + 1430 + 2160
