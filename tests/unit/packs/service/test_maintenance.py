"""The spec's `maintenance`: its errors, the size of its rule, and what `diff` and doctor say of it."""

from types import SimpleNamespace

import pytest

from fleetgen.commands.diff.maintenance import window_changes
from fleetgen.commands.doctor import _context
from fleetgen.model.doctor import Row
from fleetgen.packs.doctor.maintenance import _windows
from tests.support import POOL, compiled, refusal, spec

TERM = {"from": "2027-01-10T22:00:00Z", "until": "2027-01-12T06:00:00Z"}
START, END = 1799618400, 1799733600
RULE = "node:gpu_maintenance_left_seconds:max"
WINDOWS = [
    {"nodes": ["train-7", "trian-8"], "reason": "RMA `4711`", **TERM},
    {"pool": "train", "from": "2027-01-01", "until": "2027-01-02"},
    {"selector": {"example.com/rack": "r7"}, "from": "2027-02-01T09:00:00+01:00", "until": "2027-02-02"},
]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("maintenance"), spec(maintenance=WINDOWS))


@pytest.mark.parametrize(
    ("window", "words"),
    [
        (TERM, "does not say which nodes"),
        (TERM | {"nodes": "a", "pool": "train"}, "both `nodes` and `pool`"),
        (TERM | {"pool": "trian"}, "has no pool `trian`"),
        (TERM | {"nodes": "a", "cluster": "west"}, "west"),
        (TERM | {"nodes": ["train-*"]}, "no wildcard"),
        (TERM | {"nodes": []}, "nodes"),
        (TERM | {"selector": {}}, "selector"),
        (TERM | {"nodes": "a", "reason": "x" * 201}, "201 characters"),
        (TERM | {"nodes": "a", "reason": "two\nlines"}, "one line"),
        (TERM | {"nodes": "a", "until": "2027-01-10"}, "not after `from`"),
        (TERM | {"nodes": "a", "until": "2027-01-12 06:00"}, "no time zone"),
        ({"nodes": "a", "from": "2027-01-10"}, "until"),
    ],
)
def test_a_window_that_is_not_plain_is_refused_once_at_its_place(tmp_path, window, words):
    (problem,) = refusal(tmp_path, spec(maintenance=[window]))
    assert words in f"{problem.cause} {problem.fix}"
    lines = (tmp_path / "fleet.yaml").read_text().splitlines()
    assert problem.at.line > lines.index("maintenance:")


def test_a_window_is_for_one_cluster(tmp_path):
    data = spec(maintenance=[TERM | {"nodes": "a"}])
    data["clusters"]["west"] = {"pools": {"train": dict(POOL)}}
    (problem,) = refusal(tmp_path, data)
    assert "which cluster" in problem.cause
    data["maintenance"][0]["cluster"] = "west"
    assert [cluster.name for cluster in compiled(tmp_path, data).plan.clusters if RULE in cluster.records] == ["west"]


def test_a_selectors_keys_are_published(result):
    assert "example.com/rack" in result.plan.clusters[0].allowlist["nodes"]


def test_hundreds_of_windows_make_one_small_rule(tmp_path, result):
    def windows(count):
        return [
            {"from": f"{2027 + n % 900}-01-10", "until": "2999-01-01", "reason": f"RMA {n}"}
            | ({"nodes": f"train-{n}"} if n % 5 else {"pool": "train"})
            for n in range(count)
        ]

    cluster, few = compiled(tmp_path, spec(maintenance=windows(500))).plan.clusters[0], result.plan.clusters[0]
    assert [rule.expr for rule in cluster.rules if rule.name != RULE] == [r.expr for r in few.rules if r.name != RULE]
    assert len(cluster.records[RULE].expr) < 100_000
    assert cluster.records[RULE].expr.count("node:gpu_pool:info") == 1


def test_a_rule_that_the_operator_would_not_take_is_refused(tmp_path):
    window = TERM | {"nodes": [f"{'n' * 240}-{number}" for number in range(1300)]}
    assert [problem.id for problem in refusal(tmp_path, spec(maintenance=[window]))] == ["maintenance/too-many"]


def test_diff_shows_each_window_that_comes_or_goes(tmp_path, result):
    old = compiled(tmp_path, spec(maintenance=[WINDOWS[1], WINDOWS[2] | {"until": "2027-02-03"}]))
    quiet, rack = "Node and card alerts are quiet then.", "every node with `example.com/rack=r7` in `east`"
    assert list(window_changes(old.plan.fleet, result.plan.fleet)) == [
        "Added: `train-7`, `trian-8` in `east`, from 2027-01-10T22:00:00Z until 2027-01-12T06:00:00Z "
        f"(`` RMA `4711` ``). {quiet}",
        f"Added: {rack}, from 2027-02-01T08:00:00Z until 2027-02-02. {quiet}",
        f"Removed: {rack}, from 2027-02-01T08:00:00Z until 2027-02-03.",
    ]


def test_doctor_names_the_windows_that_have_ended_or_match_nothing(result):
    def examined(now):
        def query(expr, at):
            return [Row({"node": "train-7"}, 1)] if "capacity" in expr else []

        doctor = _context(result, result.plan.clusters[0], SimpleNamespace(api=None, query=query), now, shared=False)
        *findings, summary = _windows(doctor)
        assert all(finding.warning for finding in findings)
        return [[subject.partition(" (line")[0] for subject in finding.subjects] for finding in findings], summary

    pool, rack = "the pool train until 2027-01-02", "the nodes with example.com/rack=r7 until 2027-02-02"
    assert examined(START) == ([[pool], ["trian-8"], [rack]], "windows: 1 open, 1 to come")
    ended = ["the nodes train-7, trian-8 until 2027-01-12T06:00:00Z", pool]
    assert examined(END) == ([ended, [rack]], "windows: 0 open, 1 to come")
