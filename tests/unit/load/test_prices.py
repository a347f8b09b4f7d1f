"""The spec's dates, prices, commitments and currency: how they are read, refused, budgeted and compared."""

import json

import pytest

from fleetgen.commands.diff.changes import changes
from fleetgen.compiler import all_sections
from fleetgen.load import load
from fleetgen.spec.sections.accounts import ACCOUNTS
from tests.support.specs import compiled, write_spec

HEAD = """\
name: lab
clusters:
  east:
    pools:
      train:
        model: h100
        nodes: {max: 2}
        gpus_per_node: 8
"""
NEW_YEAR = (57 * 365 + 14) * 86400  # 2027, which is 57 years and 14 leap days after 1970


def text(prices=(), commitments=(), more="", top=""):
    """A spec whose first list entry is on line 10, from column 13."""
    lists = (
        f"        {key}:\n" + "".join(f"          - {{{entry}}}\n" for entry in entries)
        for key, entries in (("cost_per_gpu_hour", prices), ("commitments", commitments))
        if entries
    )
    return HEAD + "".join(lists) + f"        {more}\n{top}\n"


def loaded(folder, *args, **keys):
    fleet, problems = load(write_spec(folder, text(*args, **keys)), all_sections())
    return fleet, fleet.clusters[0].pools[0], problems


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("1970-01-01", 0),
        ("2027-01-01", NEW_YEAR),
        ('"2027-01-01"', NEW_YEAR),
        ("2027-01-01T00:00:00.000Z", NEW_YEAR),
        ("2027-01-01t01:30z", NEW_YEAR + 5400),
        ("2027-01-01 00:00:07 UTC", NEW_YEAR + 7),
        ("2027-01-01 05:30:00+05:30", NEW_YEAR),
        ("2026-12-31T16:00-08", NEW_YEAR),
    ],
)
def test_a_date_or_time_is_read_as_typed(tmp_path, typed, seconds):
    _, pool, problems = loaded(tmp_path, [f"cost: 1, from: {typed}"])
    assert (problems, pool.prices[0].term.start) == ([], seconds)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("01/02/2027", "is not a date"),
        ("2027-01", "is not a date"),
        ("1798761600", "is not a date"),
        ("2027-02-29", "no such day"),
        ("2027-01-01T00:00+25:00", "no such day or time"),
        ("2027-01-01T10:00:00", "no time zone"),
        ("1969-12-31", "out of range"),
        ("0001-01-01T00:00+01:00", "out of range"),
        ("[2027-01-01]", "takes a date"),
    ],
)
def test_an_unclear_date_is_refused_once_where_it_stands(tmp_path, typed, cause):
    *_, (problem,) = loaded(tmp_path, [f"cost: 1, from: {typed}, until: 1970-01-01", "cost: 2"])
    assert (problem.id, problem.at.line, problem.at.column) == ("spec/bad-value", 10, 29)
    assert cause in problem.cause


SPOT = "cost: 1, pricing: spot, selector: {c: spot}"
ALL = "gpus: 16, cost: 2"


@pytest.mark.parametrize(
    ("prices", "commitments", "found"),
    [
        (["cost: 1, from: 2027-02-01, until: 2027-01-01", "cost: 2"], [], ("spec/empty-term", 10, "not after")),
        ([], ["gpus: 1, prepaid: 5, from: 2027-01-01, until: 2027-01-01"], ("spec/empty-term", 10, "not after")),
        (["cost: 1", "cost: 2, from: 2027-01-01"], [], ("pool/unreachable-price", 11, "from 2027-01-01")),
        (
            ["cost: 1, until: 2027-01-01", "cost: 2, from: 2027-01-01", SPOT],
            [],
            ("pool/unreachable-price", 12, "every node"),
        ),
        (
            ["cost: 2, from: 2027-01-01", "cost: 1, until: 2026-12-31"],
            [],
            ("pool/price-gap", 10, "from 2026-12-31 until 2027-01-01"),
        ),
        (
            [f"{SPOT}, until: 2026-12-31", f"{SPOT}, from: 2027-01-01", "cost: 3"],
            [],
            ("pool/price-gap", 11, "no spot price"),
        ),
        ([], ["gpus: 16"], ("pool/commitment-cost", 10, "no price")),
        ([], ["gpus: 16, prepaid: 9, from: 2027-01-01"], ("pool/commitment-cost", 10, "needs a term")),
        ([], ["gpus: 0, prepaid: 9"], ("spec/bad-value", 10, "cannot be 0")),
        ([], [ALL, "gpus: 1, cost: 2, from: 2027-01-01"], ("pool/commitment-too-large", 11, "17 GPUs")),
        ([], ["gpus: 8, cost: 2", "gpus: 8, cost: 2, until: 2027-01-01"], ("pool/unpriced-overflow", 11, "8 GPUs")),
        (["cost: 1, pricing: spot"], [ALL], ("pool/unreachable-commitment", 12, "spot")),
        ([SPOT, "cost: 3"], [f"{ALL}, selector: {{c: spot}}"], ("pool/unreachable-commitment", 13, "spot")),
        ([], [f"{ALL}, selector: {{pool: other}}"], ("pool/unreachable-commitment", 10, "no node")),
        (
            [],
            ["gpus: 8, cost: 2, selector: {a: b}", "gpus: 8, cost: 2, selector: {c: d}"],
            ("pool/commitment-overlap", 11, "line 10"),
        ),
    ],
)
def test_nonsense_is_reported_once_at_its_line(tmp_path, prices, commitments, found):
    *_, (problem,) = loaded(tmp_path, prices, commitments, "selector: {pool: train}")
    assert (problem.id, problem.at.line) == found[:2]
    assert found[2] in problem.cause


@pytest.mark.parametrize(
    ("prices", "commitments"),
    [
        (["cost: 2, from: 2027-01-01", "cost: 1"], []),
        (["cost: 1, until: 2026-01-01", "cost: 1, from: 2027-01-01", "cost: 2"], []),
        ([], [f"{ALL}, until: 2027-01-01, selector: {{a: b}}", f"{ALL}, from: 2027-01-01, selector: {{c: d}}"]),
        ([], ["gpus: 8, cost: 2, selector: {a: [b, c]}", "gpus: 8, cost: 1, selector: {a: [c, b]}"]),
        ([SPOT], [ALL]),
    ],
)
def test_sensible_lists_raise_nothing(tmp_path, prices, commitments):
    assert loaded(tmp_path, prices, commitments)[2] == []


def test_the_currency_and_who_pays(tmp_path):
    default = ACCOUNTS.of(loaded(tmp_path)[0])
    given = ACCOUNTS.of(loaded(tmp_path, top="accounts: {currency: NOK, unheld_paid_by: teams}")[0])
    assert [(each.currency, each.teams_pay_unheld) for each in (default, given)] == [("USD", False), ("NOK", True)]
    assert [problem.id for problem in loaded(tmp_path, top="accounts: {currency: $}")[2]] == ["spec/bad-value"]


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prices")
    months = [f"cost: 0.{month}, until: 2026-0{month}-01" for month in range(1, 6)]
    commitments = [
        "gpus: 9, cost: 9, until: 2027-01-01",
        "gpus: 10, prepaid: 480, from: 2027-01-01, until: 2027-01-02, selector: {zone: a}",
    ]
    return (
        compiled(folder, text([*months, "cost: 4"])),
        compiled(folder, text([*months, "cost: 3, minimum: 60s"], commitments)),
        compiled(folder, text([*months, "cost: 4"], top="accounts: {currency: JPY, unheld_paid_by: teams}")),
    )


def test_the_budget_takes_the_latest_prices_and_never_mixes_currencies(builds):
    plain, committed, in_yen = (json.loads(build.files["budget.json"])["fleet"] for build in builds)
    assert plain["gpu_dollars_per_month"] == 730 * 16 * 4
    assert committed["gpu_dollars_per_month"] == 730 * (10 * 2 + 6 * 3)
    assert (in_yen["gpu_dollars_per_month"], in_yen["cost_share"], in_yen["unpriced_gpus"]) == (None, None, 0)


def test_only_what_a_spec_uses_is_recorded_and_collected(builds):
    plain, committed, _ = (build.plan.clusters[0] for build in builds)
    assert not [name for name in plain.records if "_commit" in name or "pricing" in name]
    assert {"node:gpu_pricing:info", "pool:gpus_commitment_unused:sum"} <= set(committed.records)
    assert set(committed.allowlist["nodes"]) - set(plain.allowlist["nodes"]) == {"zone"}


def test_a_diff_names_the_prices_commitments_and_currency_that_change(builds):
    plain, committed, in_yen = builds
    assert changes(plain, committed).others["Pools"] == [
        "`east/train`: price 4 or 5 unchanged -> 3 (at least 1m) or 5 unchanged; commitments none -> "
        "10 GPUs at 2 (`zone=a`, from 2027-01-01 until 2027-01-02) and 9 GPUs at 9 (until 2027-01-01)."
    ]
    currency, payer = changes(plain, in_yen).risks
    assert "USD -> JPY" in currency
    assert "platform -> teams" in payer
