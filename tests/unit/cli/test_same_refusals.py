"""`budget` and `diff` refuse what `check` refuses, but still show the figures of a spec that is only over budget."""

import json
import re

import pytest

from fleetgen.cli import main
from tests.support import POOL, spec

OVER_BUDGET = {"budgets": {"series": 1000}}
CLASH = {"stack": {"values": {"prometheus": {"prometheusSpec": {"externalLabels": {"cluster": "other"}}}}}}


def alert(expr):
    return spec(custom={"alerts": {"Mine": {"expr": expr, "summary": "Mine."}}})


BAD = {
    "alerts/unknown-alert": spec(alerts={"GPUMising": {"for": "5m"}}),
    "alerts/threshold": spec(alerts={"GPUThermalThrottle": {"thresholds": {"nonesuch": 1}}}),
    "values/clash": spec(cluster=CLASH),
    "query/syntax": alert("gpu:utilization:ratio >"),
    "query/unknown-metric": alert("gpu:utilisation:ratio > 1"),
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a call, with `new.json` as given, and returns its status, its output and the ids of its errors."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.json").write_text(json.dumps(spec()))

    def call(words, new):
        (tmp_path / "new.json").write_text(json.dumps(new))
        status = main(words.split())
        out, err = capsys.readouterr()
        return status, out, set(re.findall(r"error \[(.+?)\]", err))

    return call


@pytest.mark.parametrize("problem", BAD)
@pytest.mark.parametrize(
    "call", ["check new.json", "budget new.json", "budget new.json --grow 2", "diff old.json new.json"]
)
def test_a_spec_with_an_error_is_refused_without_figures(run, call, problem):
    assert run(call, BAD[problem]) == (1, "", {problem})


@pytest.mark.parametrize("call", ["check new.json", "budget new.json", "diff old.json new.json"])
def test_being_over_budget_too_excuses_no_error(run, call):
    assert run(call, BAD["values/clash"] | OVER_BUDGET) == (1, "", {"values/clash", "budget/series"})


def test_a_spec_that_is_only_over_budget_gets_its_figures_and_fails(run):
    new = spec({"train": POOL | {"nodes": 20}}, **OVER_BUDGET)
    assert run("check new.json", new) == (1, "", {"budget/series"})
    status, out, errors = run("budget new.json --format json", new)
    assert (status, errors) == (1, {"budget/series"})
    assert json.loads(out)["clusters"]["east"]["series"] > 1000
    status, out, errors = run("diff old.json new.json", new)
    assert (status, errors) == (1, {"budget/series"})
    assert "Size and cost" in out
    assert "GPUs 8 -> 80" in out


def test_a_what_if_can_bring_a_spec_back_within_its_budget(run):
    new = spec({"train": POOL | {"nodes": 2000}}, budgets={"series": "500k"})
    assert [run(f"budget new.json {what_if}", new)[0] for what_if in ("", "--nodes train=2")] == [1, 0]


def test_a_what_if_that_mends_an_error_gets_its_figures(run):
    new = alert("avg_over_time(up[20d]) < 1")
    assert run("budget new.json --keep raw=16d", new) == (1, "", {"query/long-window"})
    status, out, errors = run("budget new.json --keep raw=30d --format json", new)
    assert (status, errors, "before" in json.loads(out)) == (0, set(), True)
