"""A spec over budget is shown the ways under, and pasting one saves what it says."""

import json
import re

import pytest
import yaml

from fleetgen import compiler
from fleetgen.cli import main
from fleetgen.compiler import compile_spec
from fleetgen.load.patches import spec_lines
from fleetgen.load.read import parse_yaml
from tests.support import POOL, compiled, spec, write_spec
from tests.support.pasting import pasted
from tests.support.specs import hosted

FABRIC = {"ports_per_node": 8, "gbps": 400}
STORE = {
    "backend": "remote_write",
    "datasource": "mimir",
    "remote_write": {"url": "https://m.example.com", "series": 9},
}
EXISTING = {"stack": {"mode": "existing"}}


@pytest.fixture
def run(tmp_path, capsys):
    def call(command, data, *arguments):
        status = main([command, str(write_spec(tmp_path, data)), *arguments])
        return status, *capsys.readouterr()

    return call


def ways(printed):
    """The text of each way, by its number."""
    found = re.findall(r"^(\d+)\. (.+?)\n\n", printed, re.MULTILINE | re.DOTALL)
    return {int(number): text for number, text in found}


def said_to_be_enough(printed):
    """The text with the lines to paste: that of the one way, or what follows the verdict on several."""
    verdict = re.search(r"^(?:Way (\d+) is|Ways .+ together are) enough", printed, re.MULTILINE)
    return ways(printed)[int(verdict[1])] if verdict[1] else printed[verdict.end() :]


def after(folder, data, *texts):
    text = pasted(yaml.safe_dump(data, sort_keys=False), "\n".join(texts))
    return compile_spec(write_spec(folder, text), tolerate="over budget")


def is_over(result):
    return any(problem.id.startswith("budget/") for problem in result.problems)


def series(result, cluster=0):
    return result.cost.clusters[cluster].raw.series


def as_written(folder, data):
    return compile_spec(write_spec(folder, data), tolerate="over budget")


def test_each_pasted_way_saves_what_it_says_and_the_least_loss_is_first(run, tmp_path):
    cluster = {"sources": {"fabric": FABRIC}, "exporter": {"extra_fields": ["DCGM_FI_DEV_FAN_SPEED"]}}
    data = spec(cluster=cluster, pod_labels={"app": {"values": 3}}, retention={"raw": "7d"}, budgets={"series": 1000})
    status, out, err = run("check", data)
    before = series(as_written(tmp_path, data))
    assert (status, out) == (1, "")
    assert f"over budget by {before - 1000:,} series in east" in err
    keys = [re.search(r"^   (\S+):.*  # ", text, re.MULTILINE)[1] for text in ways(err).values()]
    assert (keys[0], set(keys[1:3])) == ("stack", {"extra_fields", "pod_labels"})
    assert keys[3:] == ["collection", "fabric", "models", "retention"]
    for text in ways(err).values():
        assert text.startswith(f"Saves {before - series(after(tmp_path, data, text)):,} series in east"), text
    left = series(after(tmp_path, data, *ways(err).values())) - 1000
    assert f"not enough: with all of them, it is still over by {left:,} series" in err
    assert "GPUFabricOutage" in ways(err)[keys.index("fabric") + 1]


def test_the_ways_that_are_called_enough_are_so_and_none_of_them_is_needless(run, tmp_path):
    sources = {"host": True, "fabric": FABRIC}
    data = spec(cluster=EXISTING | {"sources": sources}, pod_labels={"app": {"values": 3}}, budgets={"series": "1M"})
    without = spec(cluster=EXISTING, pod_labels={"app": {"values": 3}}, budgets={"series": "1M"})
    for each in (data, without):  # these would be ways of less loss
        each["collection"] = {"detail": "lean"}
        each["clusters"]["east"]["exporter"] = {"keep_fields": False}
    data["budgets"]["series"] = series(compiled(tmp_path, without))
    out = run("budget", data)[1]
    chosen = said_to_be_enough(out)
    assert re.findall(r"^   (.+)  #", chosen, re.MULTILINE) == ["host: null", "fabric: null"]
    assert "pod_labels" in ways(out)[1]
    assert not is_over(after(tmp_path, data, chosen))


def test_dropping_unread_metrics_lowers_a_measured_base_too(run, tmp_path):
    data = spec(budgets={"series": "95k", "assume": {"base_series": {"east": "100k"}}})
    status, _, err = run("build", data, "-o", str(tmp_path / "out"))
    text = said_to_be_enough(err)
    assert (status, (tmp_path / "out").exists()) == (1, False)
    assert "drop_unread_metrics: true" in text
    assert not is_over(after(tmp_path, data, text))


def test_a_way_that_would_break_the_specs_own_rule_is_not_offered(run):
    custom = {"records": {"app:pods:count": {"expr": "count by (label_app) (pod:gpu_labels:info)", "series": 3}}}
    data = spec(pod_labels={"app": {"values": 3}}, custom=custom, budgets={"series": 1000})
    err = run("check", data)[2]
    assert ways(err)
    assert "pod_labels" not in err


def test_only_the_cluster_that_is_over_is_changed(run):
    data = spec(cluster={"sources": {"host": True}}, budgets={"series": "1M"})
    data["clusters"]["west"] = spec({"train": POOL | {"nodes": 900}}, {"sources": {"host": True}})["clusters"]["east"]
    advice = json.loads(run("budget", data, "--format", "json")[1])["ways_under"]
    assert [limit["where"] for limit in advice["limits"]] == ["in west"]
    assert {name for way in advice["ways"] for name in way["change"].get("clusters", ())} == {"west"}


def test_a_full_volume_is_shown_shorter_retention(run, tmp_path):
    assume = {"base_series": {"east": "100k"}}
    data = spec(retention={"raw": "60d"}, budgets={"volumes_gib": {"raw": 45}, "assume": assume})
    status, out, _ = run("budget", data)
    before, (text,) = as_written(tmp_path, data), [text for text in ways(out).values() if "raw: 30d" in text]
    shorter = after(tmp_path, data, text)
    saved = (before.cost.clusters[0].raw.disk_bytes - shorter.cost.clusters[0].raw.disk_bytes) / 2**30
    assert (status, shorter.problems) == (1, ())
    assert text.startswith(f"Saves {saved:.0f} GiB of disk in the Prometheus of east")
    assert not is_over(after(tmp_path, data, said_to_be_enough(out)))


def test_what_is_still_over_leaves_out_a_way_that_adds_to_a_limit(run, tmp_path):
    """Without `retention`, Prometheus keeps 15 days."""
    data = spec(retention={"raw": "7d"}, budgets={"series": 1000, "volumes_gib": {"raw": 4}})
    err = run("check", data)[2]
    (adding,) = [text for text in ways(err).values() if "but adds" in text]
    left = after(tmp_path, data, *(text for text in ways(err).values() if text != adding and "interval:" not in text))
    assert "retention: null" in adding
    assert "budget/volume" not in {problem.id for problem in left.problems}
    assert f"add nothing, it is still over by {series(left) - 1000:,} series in east. Raise" in " ".join(err.split())


def test_memory_is_saved_as_the_pasted_spec_has_it(run, tmp_path):
    data = spec({"train": POOL | {"nodes": 100}}, budgets={"memory_gib": 1})
    way = json.loads(run("budget", data, "--format", "json")[1])["ways_under"]["ways"][-1]
    before = as_written(tmp_path, data).cost.clusters[0].raw
    changed = as_written(tmp_path, data | way["change"]).cost.clusters[0].raw
    assert way["saves"] == [pytest.approx(before.memory_bytes - changed.memory_bytes)]
    assert way["series"] == before.series - changed.series > 0


def test_a_hosted_bill_is_halved_by_half_the_points(run, tmp_path):
    pools = {"train": POOL | {"cost_per_gpu_hour": 2}}
    data = hosted(pools, collection={"interval": "30s"}, budgets={"cost_share": 0.003})
    out = run("budget", data)[1]
    (text,) = (text for text in ways(out).values() if "interval: 1m" in text)
    before, slower = as_written(tmp_path, data).cost.dollars, after(tmp_path, data, text).cost.dollars
    assert slower == pytest.approx(before / 2, rel=0.05)
    assert text.startswith(f"Saves ${before - slower:,.2f} a month")
    assert not is_over(after(tmp_path, data, said_to_be_enough(out)))


def tenant_of(series):
    data = hosted()
    data["clusters"]["east"]["stack"]["destination"]["series"] = series
    return data


@pytest.mark.parametrize(
    ("data", "figure"),
    [
        (tenant_of(100), lambda east: east["series"]),
        (spec(teams={"ml": {"namespaces": ["ml"]}}, budgets={"series_per_team": 9}), lambda east: east["teams"]["ml"]),
        (spec(retention=STORE), lambda east: sum(tier["series"] for tier in east["tiers"].values())),
    ],
)
def test_the_other_limits_on_series_have_their_own_savings(run, tmp_path, data, figure):
    before = json.loads(run("budget", data, "--format", "json")[1])
    way = before["ways_under"]["ways"][0]
    changed = json.loads(as_written(tmp_path, data | way["change"]).files["budget.json"])
    assert way["saves"] == [figure(before["clusters"]["east"]) - figure(changed["clusters"]["east"])]


@pytest.mark.parametrize("command", ["check", "budget"])
def test_a_spec_within_its_budget_is_planned_once(run, monkeypatch, command):
    plans, make_plan = [], compiler.make_plan
    monkeypatch.setattr(compiler, "make_plan", lambda *arguments: plans.append(1) or make_plan(*arguments))
    status, out, err = run(command, spec(budgets={"series": "1M"}))
    assert (status, len(plans), "ways under" in out + err) == (0, 1, False)


def test_a_line_goes_into_the_innermost_mapping_that_the_spec_has():
    root = parse_yaml("name: a\nbudgets:\n  series: 1\n  assume:\n", "a.yaml", [])
    patch = {"budgets": {"series": 2, "assume": {"base_series": {"a b": 3}}, "cost_share": 0.5}, "hub": None}
    assert [f"{line.text} # {line.place}" for line in spec_lines(root, patch)] == [
        "series: 2 # under `budgets`, in place of the key at a.yaml:3",
        'assume: {base_series: {"a b": 3}} # under `budgets`, in place of the key at a.yaml:4',
        "cost_share: 0.5 # under `budgets`, at a.yaml:2",
        "hub: null # at the top level",
    ]
