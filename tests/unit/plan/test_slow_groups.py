"""Which rules run every few minutes, and what may be asked of their records."""

import re

import pytest

from fleetgen.model import Record
from fleetgen.promql.tree import RATES
from tests.support import compiled, spec
from tests.support.specs import EXAMPLES, example, hosted

TEMPERATURE, HOTTER = "gpu:temperature_celsius:max", "GPUHotterThanPeers"
TEXTS = dict.fromkeys(("shows", "good", "when_bad"), "Heat.")


def intervals(result):
    return {rule.name: group.interval for group in result.plan.clusters[0].groups for rule in group.rules}


@pytest.mark.parametrize(
    ("collection", "usual", "slow"),
    [
        ({}, 30, 120),
        ({"interval": "45s"}, 45, 90),
        ({"interval": "70s"}, 70, 70),
        ({"detail": "full"}, 30, 30),
        ({"detail": "lean"}, 60, 240),
        ({"detail": "lean", "interval": "15s"}, 15, 240),
    ],
)
def test_a_slow_alert_runs_at_a_multiple_of_the_interval(tmp_path, collection, usual, slow):
    found = intervals(compiled(tmp_path, spec(collection=collection)))
    assert (found["pod:gpus_busy:sum"], found["GPUXidHardware"], found[HOTTER]) == (usual, usual, slow)


def test_a_hosted_ruler_has_no_slow_groups(tmp_path):
    assert set(intervals(compiled(tmp_path, hosted())).values()) == {60}


@pytest.mark.parametrize(
    "own",
    [
        {"records": {"cluster:hottest:max": {"expr": f"max(max_over_time({TEMPERATURE}[1m]))", "series": 1}}},
        {
            "panels": {
                "Heat": {"dashboard": "gpu", "unit": "celsius", **TEXTS, "queries": {"Now": f"max({TEMPERATURE})"}}
            }
        },
    ],
    ids=["record", "panel"],
)
@pytest.mark.parametrize(("detail", "interval"), [("standard", 30), ("lean", 60)])
def test_what_the_spec_reads_is_recorded_at_every_interval(tmp_path, own, detail, interval):
    found = intervals(compiled(tmp_path, spec(custom=own, collection={"detail": detail})))
    assert (found[TEMPERATURE], found[HOTTER]) == (interval, 4 * interval)


def test_an_alert_that_the_spec_hurries_runs_at_every_interval_with_its_inputs(tmp_path):
    found = intervals(compiled(tmp_path, spec(alerts={HOTTER: {"for": "3m"}})))
    assert {found[name] for name in (HOTTER, "condition:gpu_hotter_than_peers:value", TEMPERATURE)} == {30}
    assert found["GPUSlowerThanPeers"] == 120


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_no_query_needs_more_samples_than_a_slow_record_has(path):
    plan = example(path).plan
    rules = [rule for rule_set in plan.rule_sets.values() for rule in rule_set.rules]
    slow = {rule.name for rule in rules if isinstance(rule.declared, Record) and rule.declared.slow}
    assert slow
    assert [name for name in slow if re.fullmatch(r"\w+:gpus_[a-z]+:sum|.+:total", name)] == []
    assert [rule.name for rule in rules if rule.name in slow and rule.declared.rollup] == []
    queries = [*(rule.query for rule in rules), *(query for board in plan.dashboards for query in board.parsed)]
    ranges = {s for query in queries for s in query.selectors if s.metric in slow and s.window}
    assert [s for s in ranges if s.window < 300 or s.function in {*RATES, "sum_over_time", "changes"}] == []
    # A chart's own range can be as short as one interval, so a point must also take the last sample before it.
    shown = (series.query.expr for board in plan.dashboards for panel in board.panels for series in panel.series)
    short = r"([\w:]+)(\{[^\[]*\})?\[\$__(?:rate_)?interval\](?!\) or \1)"
    assert {found[1] for expr in shown for found in re.finditer(short, expr)} & slow == set()


@pytest.mark.parametrize(("detail", "minutes"), [("full", 5), ("standard", 5), ("lean", 8)])
def test_a_job_that_an_xid_killed_is_still_seen_when_the_slow_rules_next_run(tmp_path, detail, minutes):
    """The exporter, the scrape, the alert and its clue each take up to an interval, and the slow group its own."""
    rules = compiled(tmp_path, spec(collection={"detail": detail})).plan.clusters[0].rules
    queries = [rule.query for rule in rules if rule.name in ("pod:gpu_near_fault:info", "pod:gpu_hit:info")]
    ranges = {s.metric: s.window for query in queries for s in query.selectors if s.window}
    assert ranges == {"pod:gpu_workload:info": 60 * minutes, "pod:gpu_share:ratio": 60 * minutes}
