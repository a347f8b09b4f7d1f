"""With one source spoiled, each figure of the ledger is right, absent, accompanied by an alert, or unrevealable.

These tests run a sample of the trials. FLEETGEN_SPOIL_SEED chooses another sample, and `all` there runs every trial.
"""

import os
import random
import re
from pathlib import Path

import pytest

from tests.conformance.spoiled import unrevealable
from tests.conformance.spoiled.placements import POOLS
from tests.conformance.spoiled.spoilings import sources_of
from tests.conformance.spoiled.trials import CLUSTER, NODES, NODES_IN_A_RUN, Trial, Trials, build

pytestmark = pytest.mark.long(seconds=80)

SEED = os.environ.get("FLEETGEN_SPOIL_SEED", "1")
GUIDE = Path(__file__).parents[3] / "docs/guides/trust.md"


@pytest.fixture(scope="module")
def trials(runner, promtool3):
    return Trials(build(runner), promtool3)


def sample(trials, count):
    """Draws up to a third of the sample from the unrevealable trials, and the rest from the others."""
    if SEED == "all":
        return trials
    listed, draw = set(unrevealable.TRIALS), random.Random(SEED)
    known = [trial for trial in trials if trial in listed]
    known = draw.sample(known, min(len(known), count // 3))
    return known + draw.sample([trial for trial in trials if trial not in listed], count - len(known))


def test_with_nothing_spoiled_the_ledger_is_right_and_only_the_node_that_is_down_alerts(trials):
    assert trials.control.wrong == {}
    assert trials.control.alerts == {("GPUNodeNotReady", "not-ready-0")}
    assert trials.control.absent == []
    assert len(trials.rules.figures) >= 45


def test_sources_spoiled_on_one_node(trials):
    chosen = sample([trial for trial in trials.all if trial.where != CLUSTER], NODES_IN_A_RUN)
    assert list(unrevealable.surprises(trials.run(chosen))) == []


def test_sources_spoiled_in_the_whole_cluster(trials):
    chosen = sample([trial for trial in trials.all if trial.where == CLUSTER], 1)
    assert list(unrevealable.surprises(trials.run(chosen))) == []


def test_a_wrong_figure_counts_as_silent_once_its_alert_is_taken_away(trials, monkeypatch):
    trial = Trial("dcgm-exporter", "drop", "whole")
    groups = [
        group | {"rules": [rule for rule in group["rules"] if rule.get("alert") != "GPUExporterAbsent"]}
        for group in trials.rules.groups
    ]
    monkeypatch.setattr(trials.rules, "groups", groups)
    ((_, result),) = results = list(trials.run([trial]))
    assert result.wrong["node", "gpus_unmeasured", "whole-0"] == (3, 0)
    (surprise,) = unrevealable.surprises(results)
    assert surprise.startswith("dcgm-exporter / drop / whole is wrong in silence")


def test_a_listed_trial_that_is_revealed_is_reported(trials):
    (surprise,) = unrevealable.surprises([(unrevealable.TRIALS[0], trials.control)])
    assert "take it out of unrevealable.csv" in surprise


def test_every_source_that_the_ledger_reads_is_tried(trials):
    """If this fails, the mixed fleet does not publish a new input. Add that to `placements.py` or `series.py`."""
    assert {trial.source for trial in trials.all} == {source.name for source in sources_of(trials.rules)}
    assert {trial.where for trial in trials.all} == {CLUSTER, *NODES} > set(POOLS)


def test_the_table_lists_only_trials_and_each_once(trials):
    listed = unrevealable.TRIALS
    assert [trial for trial in listed if trial not in trials.all or listed.count(trial) > 1] == []


def test_the_guide_gives_these_counts_and_that_table(trials):
    text = GUIDE.read_text(encoding="utf-8")
    counts = {label: int(count) for label, count in re.findall(r"(?m)^\| ([A-Z][^|]+) \| (\d+) \|$", text)}
    assert counts == {
        "Sources": len(sources_of(trials.rules)),
        "Trials": len(trials.all),
        "Every figure is right, absent or accompanied by an alert": len(trials.all) - len(unrevealable.TRIALS),
        "Wrong in silence, and no other source could reveal it": len(unrevealable.TRIALS),
    }
    assert f"---|\n{unrevealable.markdown()}\n\n" in f"{text}\n"
