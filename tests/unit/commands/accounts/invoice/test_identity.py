"""Ledger + differences = invoice, for fleets and bills that are drawn from a seed."""

import random
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal

import pytest

from tests.support.accounts import hourly
from tests.support.invoices import CAUSE_KEYS, charge, machine, running, write_bill
from tests.support.reports import Books

START = datetime(2026, 11, 30)  # so that the two days are in two months


def at(hour):
    return (START + timedelta(hours=hour)).isoformat()


def drawn_fleet(draw):
    """Nodes, their bill, and the true amount of each cause, which is kept as each is planted."""
    nodes, rows, truth = [{"hours": hourly(at(0), 48)}], [], dict.fromkeys(CAUSE_KEYS, 0.0)
    for name in map(str, range(30)):
        holders = {holder: draw.randint(1, 4) for holder in draw.sample(["a", "b", "c", "free", "unavailable"], 3)}
        price, gpus = draw.uniform(0.1, 9), sum(holders.values())
        rate = gpus * price * draw.choice([1, draw.uniform(0.7, 1.3)])
        first, gap_from, gap_to, last = sorted(draw.sample(range(1, 48), 4))
        gap_to, boot = draw.choice([gap_from, gap_to]), draw.uniform(0.01, 0.9)
        nodes += [machine(name, at(a), b - a, holders, price) for a, b in ((first, gap_from), (gap_to, last))]

        used, step = {first - 1: boot} | dict.fromkeys(range(first, last), 1), draw.choice([1, 24])
        for start in range(0, 48, step):
            if hours := sum(used.get(hour, 0) for hour in range(start, start + step)):
                rows += running(f"vm-{name}", at(start), 1, hours * rate, step, ConsumedQuantity=hours)
        recorded = last - first - (gap_to - gap_from)
        truth["nobody_held_it"] += recorded * price * (holders.get("free", 0) + holders.get("unavailable", 0))
        truth["price"] += recorded * (rate - gpus * price)
        truth["boot_time"] += boot * rate
        truth["gap_in_monitoring"] += (gap_to - gap_from) * rate
    return nodes, rows, truth


def drawn_nonsense(draw):
    """A row with any mixture of columns, as no provider should write it."""
    choices = {
        "ResourceId": [f"vm-{draw.randrange(40)}"] * 4 + ["", "plan"],
        "ChargeCategory": ["Usage"] * 8 + ["Purchase", "Tax", "Credit", "Adjustment", "Other"],
        "ChargeClass": [""] * 9 + ["Correction"],
        "ChargeDescription": ["", "Compute", "H100 GPU", "Disk", "Cores"],
        "EffectiveCost": ["", 0, draw.uniform(-9, 90)],
        "ConsumedQuantity": ["", 0, -1, draw.uniform(0, 50)],
        "ConsumedUnit": ["", "Hours", "Hours", "GPU-Hours", "Seconds", "GB"],
        "CommitmentDiscountId": ["", "", "plan"],
        "CommitmentDiscountStatus": ["", "", "", "Used", "Unused"],
    }
    cost = draw.choice([0, draw.uniform(-20, 200), draw.uniform(0, 0.01)])
    columns = {column: draw.choice(values) for column, values in choices.items()}
    return charge(cost, at(draw.uniform(-30, 70)), draw.choice([0, 0.5, 1, 24, 100]), **columns)


def exactly(amounts):
    return sum(Decimal(str(amount)) for amount in amounts)


def test_planted_causes_are_found_within_their_rounding(tmp_path):
    nodes, rows, truth = drawn_fleet(random.Random(0))
    found = Books(tmp_path, *nodes).data("--invoice", write_bill(tmp_path / "bill.csv", rows))["reconciliation"]
    # The ledger and the unheld GPUs are rounded for each month, and `price` takes what that leaves.
    assert found["differences"] == pytest.approx(truth, abs=0.04)
    assert found["differences"]["unexplained"] == 0


@pytest.mark.parametrize("seed", range(4))
def test_any_bill_adds_up(tmp_path, seed):
    draw = random.Random(seed)
    nodes, rows, _ = drawn_fleet(draw)
    rows = draw.sample(rows, len(rows) * 3 // 4) + [drawn_nonsense(draw) for _ in range(400)]
    books = Books(
        tmp_path,
        *nodes,
        machine("30", at(3), 30, {"a": 2}, None),
        machine("31", at(3), 30, {"a": 2}, pricing="committed"),
        machine("32", at(9), 1, {"a": 2}, seconds=77, minimum_seconds=600),
        {"unused_commitments": hourly(at(0), 48, gpu_seconds=3600, cost=draw.random())},
        accounts={"unheld_paid_by": "teams" if seed % 2 else "platform"},
    )
    month = ("--month", "2026-12") if seed % 4 > 1 else ()
    report = books.data(*month, "--invoice", write_bill(tmp_path / "bill.csv", rows))
    found = report["reconciliation"]

    billed = exactly(row["BilledCost"] for row in rows if not month or row["BillingPeriodStart"].startswith(month[1]))
    assert exactly([found["invoice"]]) == billed.quantize(Decimal("0.01"), ROUND_HALF_UP)
    assert exactly([found["ledger"]]) == exactly(team["cost"] for team in report["teams"].values())
    assert exactly([found["ledger"], *found["differences"].values()]) == exactly([found["invoice"]])
    # The identity would also hold if a fault's amount were put under `unexplained`.
    assert not [caution for caution in found["cautions"] if "no cause accounts" in caution]
