"""FOCUS files as providers and spreadsheets write them give the same rows, or a refusal that names the cause."""

import csv
import gzip
import io
from datetime import datetime
from decimal import Decimal
from html import escape

import pytest

from fleetgen.commands.accounts.folder import connect
from fleetgen.commands.accounts.invoice.charges import read_charges
from fleetgen.commands.accounts.period import parse_month
from fleetgen.problems import RefusedError
from tests.support.invoices import charge, csv_text, differences, machine, running, write_bill
from tests.support.reports import Books

ROWS = [
    charge(1624.5, "2026-11-01T05", ResourceId="vm-é", ChargeDescription='One "GPU", or;\nmore'),
    charge(-0.25, "2026-11-13", 24, ResourceId="", ChargeDescription="A credit"),
]
READ = [
    (Decimal("1624.5"), datetime(2026, 11, 1, 5), datetime(2026, 11, 1, 6), "vm-é"),
    (Decimal("-0.25"), datetime(2026, 11, 13), datetime(2026, 11, 14), None),
]
TEXT = csv_text(ROWS)
HEADER, BODY = TEXT.split("\n", 1)


def changed(row, **columns):
    return csv_text([cells | columns if number == row else cells for number, cells in enumerate(ROWS)])


def read(folder, *contents):
    """The rows of some files, and the cautions. A file's name says nothing of its kind, and is no pattern."""
    paths = [folder / f"it's [{number}]*.txt" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    with connect() as database:
        database.execute("SET preserve_insertion_order = false")  # as the report has it
        cautions = read_charges(database, paths, parse_month("2026-11"), "USD", folder)
        query = (
            "SELECT billed, used_from, used_to, ResourceId FROM charges JOIN labels USING (label) ORDER BY file, row"
        )
        return database.execute(query).fetchall(), cautions


def refusal(folder, *contents):
    with pytest.raises(RefusedError) as refused:
        read(folder, *contents)
    return refused.value.problems[0]


SAME = {
    "plain": TEXT,
    "gzip": gzip.compress(TEXT.encode()),
    "Windows": csv_text(ROWS, lineterminator="\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": csv_text(ROWS, delimiter="\t").encode("utf-16"),
    "semicolons": csv_text(ROWS, delimiter=";", quoting=csv.QUOTE_ALL),
    "a title and empty rows": f"November's bill\n\n{HEADER}\n,,,\n{BODY}\n\n",
    "other order and case": csv_text([{name.lower(): row[name] for name in reversed(row)} for row in ROWS]),
    "ways to write null": changed(1, ResourceId="NULL", EffectiveCost="N/A"),
    "spaces and an exponent": changed(0, BilledCost=" 1.6245E3 ", BillingCurrency="usd"),
    "times": changed(0, ChargePeriodStart="2026-11-01 05:00:00", ChargePeriodEnd="2026-10-31T22:00:00.000-08:00"),
}


@pytest.mark.parametrize("form", SAME)
def test_another_form_gives_the_same_rows(tmp_path, form):
    assert read(tmp_path, SAME[form]) == (READ, [])


def test_parquet_gives_the_same_rows(tmp_path):
    assert read(tmp_path, write_bill(tmp_path / "bill.parquet", ROWS).read_bytes()) == (READ, [])


# The first row takes lines 2 and 3.
REFUSED = {
    "another currency": (changed(1, BillingCurrency="EUR"), "invoice/currency", 4, "billed in `EUR`"),
    "no currency": (changed(1, BillingCurrency=""), "invoice/value", 4, "no BillingCurrency"),
    "a decimal comma": (changed(1, BilledCost="1,234"), "invoice/value", 4, "`1,234`, which is not a number"),
    "NaN": (changed(0, BilledCost="NaN"), "invoice/value", 2, "`NaN`"),
    "a quantity with its unit": (changed(0, ConsumedQuantity="3 h"), "invoice/value", 2, "ConsumedQuantity is `3 h`"),
    "a spreadsheet's day": (changed(0, ChargePeriodStart="01/11/2026"), "invoice/value", 2, "`01/11/2026`"),
    "a row of totals": (f"{TEXT}1624.25{',' * HEADER.count(',')}\n", "invoice/value", 5, "no ChargePeriodStart"),
    "an end before the start": (changed(1, ChargePeriodEnd="2026-11-01"), "invoice/value", 4, "is before"),
    "a row cut short": (TEXT[:-40], "invoice/unreadable", 4, "cells"),
    "gzip cut short": (gzip.compress(TEXT.encode())[:-9], "invoice/unreadable", 1, "cut short"),
    "Parquet cut short": (b"PAR1\0\0\0", "invoice/unreadable", 1, "cut short"),
    "another encoding": (TEXT.encode("cp1252"), "invoice/unreadable", 2, "not UTF-8"),
    "a workbook": (b"PK\x03\x04", "invoice/unreadable", 1, "workbook"),
    "empty": ("", "invoice/unreadable", 1, "empty"),
    "only a header": (HEADER, "invoice/empty", 1, "no rows"),
    "no cost": (TEXT.replace("BilledCost", "Cost"), "invoice/not-focus", 1, "lacks FOCUS's mandatory BilledCost"),
    "AWS's own": ("lineItem/UnblendedCost,x\n1,2\n", "invoice/not-focus", 1, "Cost and Usage Report"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_fault_is_refused_with_its_line(tmp_path, fault):
    content, check, line, cause = REFUSED[fault]
    problem = refusal(tmp_path, content)
    assert (problem.id, problem.at.line) == (check, line)
    assert cause in problem.cause


def test_a_file_beside_its_own_copy_is_refused(tmp_path):
    assert refusal(tmp_path, TEXT, SAME["gzip"]).id == "invoice/twice"


def test_files_that_overlap_are_read_with_a_caution(tmp_path):
    rows, [caution] = read(tmp_path, TEXT, csv_text(ROWS[:1]))
    assert rows == [*READ, READ[0]]
    assert "more than one file count each time: 1." in caution


def test_a_null_cost_is_read_with_a_caution(tmp_path):
    rows, [caution] = read(tmp_path, changed(1, BilledCost="NULL"))
    assert [row[0] for row in rows] == [Decimal("1624.5"), None]
    assert caution.endswith(".txt:4.")


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    return Books(tmp_path_factory.mktemp("files"), machine("a", "2026-11-01", 1, {"vision": 1}))


def test_the_foundations_sample_reads_whole(books, shared):
    sample = shared / "real/samples/focus-1.0-sample-excerpt.csv"
    found = books.data("--month", "2024-09", "--invoice", sample)["reconciliation"]
    assert (found["rows"], found["invoice"]) == (179, 17.21)
    # Its ten GPU rows come to 12.126, and its credit to -2.614.
    assert differences(found) == {"node_never_monitored": 12.13, "credits_and_tax": -2.61, "not_a_gpu": 7.69}


def test_a_refusal_prints_no_report(books, tmp_path):
    bill = write_bill(tmp_path / "bill.csv", [charge(1, BillingCurrency="EUR")])
    status, out, err = books.run("--invoice", bill)
    assert (status, out) == (1, "")
    assert f"{bill}:2:1" in err


def test_an_invoices_text_stays_text(books, tmp_path):
    name = "=1+1<script>x</script>');--\x1b[2J"
    bill = write_bill(tmp_path / "bill.csv", running(name, "2026-11-01", 1, 5, ChargeDescription="GPU"))
    page = books.text("--invoice", bill, "--format", "html")
    assert escape(name[:22]) in page
    assert "<script" not in page
    table = books.text("--invoice", bill)
    assert name[:27] in table
    assert "\x1b" not in table
    cells = [cell for row in csv.reader(io.StringIO(books.text("--invoice", bill, "--format", "csv"))) for cell in row]
    assert not [cell for cell in cells if cell.startswith("=")]
