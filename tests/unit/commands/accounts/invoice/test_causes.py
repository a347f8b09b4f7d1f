"""How real providers write their bills, and the cause that each kind of row must get.

Every scene has its own machines, so one reconciliation serves them all. A node has 2 GPUs at 2.00, or 4.00 an hour.
"""

from collections import defaultdict

import pytest

from fleetgen.commands.accounts.invoice import reconciler
from tests.support import spec, write_spec
from tests.support.accounts import hourly
from tests.support.invoices import charge, differences, machine, running, write_bill
from tests.support.reports import Books

DAY = "2026-11-01"
PERIOD = ("--from", DAY, "--to", "2026-11-02")
HELD = {"vision": 2}
SCALE_SET = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets"
WATCHED = {"hours": hourly(DAY, 24)}


def node(name, start=DAY, hours=24, **more):
    return machine(name, start, hours, HELD, **more)


def member(name, number):
    return node(f"{name}-{number}", provider_id=f"azure://{SCALE_SET}/{name}/virtualMachines/{number}")


def day(resource, cost=96, **columns):
    return running(resource, DAY, 1, cost, 24, **columns)


def covered(name, status="Used"):
    return {"CommitmentDiscountId": name, "CommitmentDiscountStatus": status}


# Each scene has its nodes, its rows, and the amount of each cause under the names that have the scene's in them.
SCENES = {
    "aws": ([node("aws", provider_id="aws:///us-east-1a/i-0abc")], day("arn:aws:ec2:r:1:instance/i-0abc"), {}),
    "google": (
        [node("google", provider_id="gce://lab/us-central1-a/gke-7")],
        [
            *day("8812", 80, ResourceName="gke-7", ChargeDescription="Nvidia L4 GPU running in X", ConsumedQuantity=48),
            *day("8812", 22, ResourceName="gke-7", ChargeDescription="G2 Instance Core", ConsumedQuantity=576),
        ],
        {"price": 6},
    ),
    "elsewhere": (
        [node("elsewhere", provider_id="gce://lab/us-central1-a/gke-elsewhere")],
        day("//compute/projects/other/zones/us-central1-a/instances/gke-elsewhere", 50, ChargeDescription="L4 GPU"),
        {"node_never_monitored": 50, "unexplained": -96},
    ),
    "wholeset": (
        [member("wholeset", 0), member("wholeset", 1)],
        day(f"{SCALE_SET}/wholeset".lower(), 200, ConsumedQuantity=48),
        {"price": 8},
    ),
    "members": (
        [member("members", 0)],
        [row for n in (0, 1) for row in day(f"{SCALE_SET}/members", x_SkuDetails=f'{{"VMName": "members_{n}"}}')],
        {"node_never_monitored": 96},
    ),
    "anonymous": ([node("anonymous", provider_id=None)], day("anonymous"), {}),
    "reused": (
        [
            node("reused", hours=4, provider_id="aws:///z/i-1"),
            node("reused", f"{DAY}T12", 2, provider_id="aws:///z/i-2"),
        ],
        running("i-1", DAY, 4, 4) + running("i-2", f"{DAY}T12", 2, 5),
        {"price": 2},
    ),
    "gpuhours": ([node("gpuhours")], day("vm-gpuhours", ConsumedQuantity=48, ConsumedUnit="GPU-Hours"), {}),
    "cardhours": ([node("cardhours")], day("vm-cardhours", 98, ConsumedQuantity=48), {"price": 2}),
    "seconds": ([node("seconds")], day("vm-seconds", ConsumedQuantity=86_400, ConsumedUnit="Seconds"), {}),
    "licence": ([node("licence")], day("vm-licence") + day("vm-licence", 12, ChargeDescription="OS"), {"price": 12}),
    "disk": (
        [node("disk")],
        day("vm-disk") + day("vm-disk", 3, ChargeDescription="Data transfer", ConsumedUnit="GB"),
        {"not_a_gpu": 3},
    ),
    "cpu": ([], day("vm-cpu", 9, ChargeDescription="c5.2xlarge Instance Hour"), {"not_a_gpu": 9}),
    "stray": ([], day("vm-stray", 30, ChargeDescription="Standard_NC24ads_A100_v4"), {"node_never_monitored": 30}),
    "unpriced": ([node("unpriced", price=None)], day("vm-unpriced"), {"price": 96}),
    "unbilled": ([node("unbilled")], [], {"unexplained": -96}),
    # Ten hours were recorded, and a quarter of an hour more is billed, at 4.40.
    "slow": (
        [node("slow", f"{DAY}T05", 10)],
        day("vm-slow", 45.1, ConsumedQuantity=10.25),
        {"price": 4, "boot_time": 1.1},
    ),
    "uncounted": (
        [node("uncounted", f"{DAY}T05", 2)],
        [charge(cost, f"{DAY}T0{hour}", ResourceId="vm-uncounted") for hour, cost in ((4, 1), (5, 4), (6, 4))],
        {"boot_time": 1},
    ),
    # The node left at 04:00, in a cluster that was still watched. Only the next hour can be its shutdown.
    "zombie": ([node("zombie", hours=4)], running("vm-zombie", DAY, 24, 4), {"boot_time": 4, "unexplained": 76}),
    "away": ([node("away", hours=4), node("away", f"{DAY}T07", 17)], day("vm-away"), {"gap_in_monitoring": 12}),
    "moved": (
        [node("moved", hours=1, seconds=1500, pool=pool) for pool in ("old", "new")] + [node("moved", f"{DAY}T01", 23)],
        day("vm-moved"),
        {"boot_time": 0.67},  # the first hour lacks 600 s
    ),
    "doubled": ([node("doubled")], day("vm-doubled") * 2, {"unexplained": 96}),
    "plan": (
        [node("plan", pricing="committed")],
        [
            *day("vm-plan", 0, EffectiveCost=30, ConsumedQuantity=12, **covered("plan")),
            *day("vm-plan", 70, ConsumedQuantity=12),
        ],
        {"price": 4, "prepaid_in_another_period": -30},
    ),
    # The bill gives a block's hours no value, so the spec's prices stand: 96 used, and 24 h x 1.00 unused.
    "block": (
        [
            node("block", pricing="committed", pool="block"),
            {"unused_commitments": hourly(DAY, 24, pool="block", gpu_seconds=1800, cost=1)},
        ],
        day("vm-block", 0),
        {"unused_commitment": 24, "prepaid_in_another_period": -120},
    ),
    # One pool has a reservation, whose 10 unused the bill shows, and a block. The accounts have 24 unused of both.
    "twofold": (
        [
            *(node(f"twofold-{n}", pricing="committed", pool="twofold") for n in (0, 1)),
            {"unused_commitments": hourly(DAY, 24, pool="twofold", gpu_seconds=1800, cost=1)},
        ],
        [
            *day("vm-twofold-0", 0),
            *day("vm-twofold-1", 0, EffectiveCost=96, **covered("twofold")),
            *day("twofold", 0, EffectiveCost=10, **covered("twofold", "Unused")),
        ],
        {"unused_commitment": 24, "prepaid_in_another_period": -96 - 96 - 24},
    ),
    "databases": (
        [],
        [
            *day("vm-databases", 0, EffectiveCost=5, ChargeDescription="db.r5.large", **covered("databases")),
            charge(150, ChargeCategory="Purchase", EffectiveCost=0, ResourceId="databases", **covered("databases", "")),
        ],
        {"not_a_gpu": 150},
    ),
    "refund": (
        [node("refund")],
        [*day("vm-refund"), charge(-20, ResourceId="vm-refund")],
        {"credits_and_tax": -20},
    ),
    "corrected": (
        [node("corrected")],
        [*day("vm-corrected"), charge(7, ResourceId="vm-corrected", ChargeClass="Correction")],
        {"prepaid_in_another_period": 7},
    ),
    "late": (
        [node("late")],
        [
            *day("vm-late"),
            *running("vm-late", "2026-10-31T23", 1, 4, BillingPeriodStart=DAY, BillingPeriodEnd="2026-12-01"),
        ],
        {"prepaid_in_another_period": 4},
    ),
    "odd": ([], [charge(5, ResourceId="odd", ChargeCategory="Fee")], {"unexplained": 5}),
}


@pytest.fixture(scope="module")
def causes(tmp_path_factory):
    """The amount of each cause, for each scene."""
    path = tmp_path_factory.mktemp("scenes")
    books = Books(path, WATCHED, *(part for nodes, _, _ in SCENES.values() for part in nodes))
    bill = write_bill(path / "bill.csv", [row for _, rows, _ in SCENES.values() for row in rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reconciler, "_LISTED_ITEMS", 100)
        largest = books.data(*PERIOD, "--invoice", bill)["reconciliation"]["largest"]
    found = defaultdict(lambda: defaultdict(float))
    for cause, items in largest.items():
        for item in items:
            [scene] = [name for name in SCENES if name in item["name"]]
            found[scene][cause] += item["amount"]
    return found


@pytest.mark.parametrize("scene", SCENES)
def test_a_scene_has_its_causes(causes, scene):
    assert causes[scene] == pytest.approx(SCENES[scene][2])


def test_a_minimum_charge_is_boot_time_unless_the_teams_share_it(tmp_path):
    # Ten minutes of a node that is charged for an hour, at 6.00.
    brief = node("brief", f"{DAY}T05", 1, price=3, seconds=600, minimum_seconds=3600, created=f"{DAY}T05:10")
    books = Books(tmp_path, WATCHED, brief)
    arguments = "--invoice", write_bill(tmp_path / "bill.csv", running("vm-brief", f"{DAY}T05", 1, 6))
    found = books.data(*arguments)["reconciliation"]
    assert (found["ledger"], differences(found)) == (1, {"boot_time": 5})
    write_spec(tmp_path, spec(accounts={"unheld_paid_by": "teams"}))
    found = books.data(*arguments)["reconciliation"]
    assert (found["ledger"], differences(found)) == (6, {})


@pytest.mark.parametrize("shown", [0, 24, 10])
def test_the_commitment_of_a_pool_without_nodes_is_unused_once_whether_or_not_the_bill_says_so(tmp_path, shown):
    books = Books(tmp_path, WATCHED, {"unused_commitments": hourly(DAY, 24, gpu_seconds=3600, cost=1)})
    fee = charge(24, DAY, 24, ChargeCategory="Purchase", EffectiveCost=0, ResourceId="ri", **covered("ri", ""))
    unused = day("ri", 0, EffectiveCost=shown, **covered("ri", "Unused")) if shown else []
    found = books.data("--invoice", write_bill(tmp_path / "bill.csv", [fee, *unused]))["reconciliation"]
    assert differences(found) == {"unused_commitment": 24}


def test_a_bill_with_only_the_required_columns_is_not_said_to_be_for_no_gpu(tmp_path):
    bill = write_bill(tmp_path / "bill.csv", [charge(100, DAY, 24)])
    assert differences(Books(tmp_path, node("a")).data("--invoice", bill)["reconciliation"]) == {"unexplained": 4}


def test_only_the_periods_bill_counts_and_without_a_period_all_of_it(tmp_path):
    books = Books(tmp_path, node("a"))
    bill = write_bill(tmp_path / "bill.csv", day("vm-a") + running("vm-a", "2026-12-01", 1, 4))
    month = books.data("--month", "2026-11", "--invoice", bill)["reconciliation"]
    assert (month["invoice"], month["left_out"], differences(month)) == (96, {"rows": 1, "cost": 4}, {})
    whole = books.data("--invoice", bill)["reconciliation"]
    assert (whole["invoice"], differences(whole)) == (100, {"gap_in_monitoring": 4})


def test_an_hour_without_nodes_does_not_make_a_machine_unmonitored(tmp_path):
    facts = hourly(DAY, 2, node=None, team="vision", state="busy", gpu_seconds=7200, cost=4)
    books = Books(tmp_path, {"hours": hourly(DAY, 2, tier="1h"), "gpu_seconds": facts})
    bill = write_bill(tmp_path / "bill.csv", running("vm-a", DAY, 2, 4.5, ChargeDescription="2 GPUs"))
    found = books.data("--invoice", bill)["reconciliation"]
    assert differences(found) == {"unexplained": 1}
    assert "long-term tier" in found["largest"]["unexplained"][0]["why"]
