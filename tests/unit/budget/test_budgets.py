"""Each gate refuses what is over it and passes what is not, and `fleetgen budget` prices changes."""

import json
import re

import pytest

from fleetgen.cli import main
from tests.support import POOL, compiled, documents, manifests, refusal, spec, write_spec

GIB = 2**30
PRICED = {"train": POOL | {"cost_per_gpu_hour": 2}}  # 8 GPUs: $11,680 in a month of 730 hours
STORE = {"backend": "remote_write", "datasource": "mimir", "remote_write": {"url": "https://mimir.example.com/push"}}


def budget(result):
    return json.loads(result.files["budget.json"])


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("plain"), spec(PRICED, retention={}))


@pytest.fixture
def command(tmp_path, capsys):
    def run(*arguments, data=None):
        status = main(["budget", str(write_spec(tmp_path, data or spec(PRICED, retention={}))), *arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def what_if(command):
    def run(*arguments, data=None):
        answer = json.loads(command("--format", "json", *arguments, data=data)[1])
        return answer["before"]["clusters"]["east"], answer["clusters"]["east"]

    return run


def only(problems, id):
    assert [problem.id for problem in problems] == [id]
    return problems[0]


def test_the_series_gate_is_exact_to_one_series(plain, tmp_path):
    # The budget itself becomes a record, which is one series more.
    series = budget(plain)["clusters"]["east"]["series"] + 1
    compiled(tmp_path, spec(PRICED, retention={}, budgets={"series": series}))
    over = {"series": series - 1, "assume": {"api_servers": 3}}  # the default; the first release had no such key
    problem = only(refusal(tmp_path, spec(PRICED, retention={}, budgets=over)), "budget/series")
    assert "1 over its budget" in problem.cause
    assert "base stack" in problem.cause


def test_a_team_is_refused_by_the_smallest_units_that_its_quota_buys(tmp_path):
    pools = {"whole": POOL | {"nodes": 20}, "shared": {"model": "l4", "nodes": 2, "gpus_per_node": 4}}
    teams = {"large": {"namespaces": ["a"], "quota_gpus": 8}, "small": {"namespaces": ["b"], "quota_gpus": 1}}
    compiled(tmp_path, spec(pools, teams=teams, budgets={"series_per_team": 1000}))
    pools["shared"]["sharing"] = {"replicas": 10}
    problem = only(refusal(tmp_path, spec(pools, teams=teams, budgets={"series_per_team": 1000})), "budget/team-series")
    assert "`large`" in problem.cause


@pytest.mark.parametrize(
    ("over", "within", "id", "named"),
    [
        (
            {"pod_labels": {"job": {"values": 10_001}}},
            {"pod_labels": {"job": {"values": 10_000}}},
            "label-values",
            "job",
        ),
        ({"budgets": {"label_values": 7}}, {"budgets": {"label_values": 8}}, "label-values", "8 values"),
        ({"budgets": {"labels_per_series": 12}}, {"budgets": {"labels_per_series": 30}}, "labels-per-series", "DCGM_"),
        ({"budgets": {"volumes_gib": {"5m": 50}}}, {"budgets": {"volumes_gib": {"raw": 50}}}, "no-such-volume", "5m"),
        ({"budgets": {"assume": {"base_series": {"eats": 1}}}}, {}, "no-such-cluster", "eats"),
        ({"budgets": {"memory_gib": 0.5}}, {"budgets": {"memory_gib": 1}}, "memory", "Prometheus of east"),
        ({"budgets": {"cost_share": 0.0001}}, {"budgets": {"cost_share": 0.005}}, "cost", "$11,680"),
        (
            {"pod_labels": {"a.b": {"values": 1}, "a-b": {"values": 1}}},
            {"pod_labels": {"a.b": {"values": 1}, "a-c": {"values": 1}}},
            "pod-label-clash",
            "label_a_b",
        ),
        (
            {"retention": STORE | {"remote_write": STORE["remote_write"] | {"series": 10}}},
            {"retention": STORE},
            "store-series",
            "takes 10",
        ),
        (
            {"retention": STORE, "pod_labels": {f"key{n}": {"values": 2} for n in range(26)}},
            {"retention": STORE, "pod_labels": {f"key{n}": {"values": 2} for n in range(25)}},
            "labels-per-series",  # with its name, cluster, namespace, pod and team
            "31 labels, and the remote store allows 30",
        ),
    ],
)
def test_a_gate(tmp_path, over, within, id, named):
    problem = only(refusal(tmp_path, spec(PRICED, **over)), f"budget/{id}")
    assert named in problem.cause
    assert problem.at.line > 1
    compiled(tmp_path, spec(PRICED, **within))


@pytest.mark.parametrize(("tier", "retention"), [("raw", {"raw": "60d"}), ("1h", {"1h": "30y"})])
def test_a_volume_that_is_too_small_is_refused_with_the_size_that_fits(tmp_path, tier, retention):
    def with_volume(size):
        return spec(retention=retention, budgets={"volumes_gib": {tier: size}})

    needed = int(re.search(r"at least (\d+)", only(refusal(tmp_path, with_volume(2)), "budget/volume").fix)[1])
    east = budget(compiled(tmp_path, with_volume(needed)))["clusters"]["east"]
    assert east["tiers"].get(tier, east)["volume_gib"] == needed


def test_a_cost_over_one_percent_is_a_warning_until_the_spec_accepts_it(plain, tmp_path):
    cheap = {"train": POOL | {"cost_per_gpu_hour": 0.05}}
    assert [problem.id for problem in compiled(tmp_path, spec(cheap)).warnings] == ["budget/costly"]
    assert compiled(tmp_path, spec(cheap, budgets={"cost_share": 0.2})).warnings == plain.warnings == ()


def test_dollars_are_the_requests_and_volumes_at_the_given_prices(tmp_path):
    prices = {"cpu_core": 1000, "memory_gib": 1024, "disk_gib": 1}
    result = compiled(tmp_path, spec(PRICED, retention={}, budgets={"prices": prices}))
    values = documents(result, "clusters/east/values/kube-prometheus-stack.yaml")[0]["prometheus"]["prometheusSpec"]
    servers = [values, *(found["spec"] for found in manifests(result) if found["kind"] == "Prometheus")]
    claims = [(server.get("storage") or server["storageSpec"])["volumeClaimTemplate"]["spec"] for server in servers]
    amounts = [amount for one in (*servers, *claims) for amount in one["resources"]["requests"].values()]
    dollars = sum(int(amount.rstrip("mMGi")) for amount in amounts)
    assert len(servers) == 3
    assert budget(result)["fleet"]["dollars_per_month"] == pytest.approx(dollars)
    assert budget(result)["fleet"]["cost_share"] == pytest.approx(dollars / 11_680, rel=0.01)


def test_requests_volumes_and_limits_have_headroom(plain):
    east = budget(plain)["clusters"]["east"]
    assert int(east["requests"]["memory"].removesuffix("Mi")) * 2**20 >= 1.2 * east["memory_bytes"]
    assert east["volume_gib"] * GIB >= 1.2 * east["disk_bytes"]
    groups = [found["spec"]["groups"][0] for found in manifests(plain) if found["kind"] == "PrometheusRule"]
    assert min(group["limit"] for group in groups) >= 5000 * 8 * 7  # a full cluster that no pool declares, all sliced


def test_someone_elses_prometheus_is_not_sized(tmp_path):
    result = compiled(tmp_path, spec(cluster={"stack": {"mode": "existing"}}, retention={}))
    values = documents(result, "clusters/east/values/kube-prometheus-stack.yaml")[0]
    assert list(values["prometheus"]["prometheusSpec"]) == ["remoteWrite"]


def test_assumptions_replace_the_defaults(tmp_path):
    assume = {"base_series": {"east": 1234}, "pod_lifetime": "1h", "namespaces_per_glob": 2, "other_namespaces": 1}
    result = compiled(tmp_path, spec(teams={"a": {"namespaces": ["a", "a-*"]}}, budgets={"assume": assume}))
    east = budget(result)["clusters"]["east"]
    fields = sum(count for name, count in east["metrics"].items() if name.startswith("DCGM_"))
    assert east["sources"]["base stack"]["series"] == 1234
    assert east["sources"]["exporter"]["churn_per_day"] == 24 * fields
    assert east["sources"]["exporter"]["series"] == fields + 2 * 5
    assert east["metrics"]["namespace:gpus_allocated:sum"] == 4


def test_a_label_that_churns_adds_no_active_series_and_one_that_multiplies_does(what_if):
    before, churned = what_if("--add-label", "job_id=30m")
    fields = sum(count for name, count in before["metrics"].items() if name.startswith("DCGM_"))
    assert churned["series"] == before["series"]
    assert churned["churn_per_day"] == before["churn_per_day"] + 48 * fields
    assert churned["memory_bytes"] > before["memory_bytes"]
    _, multiplied = what_if("--add-label", "model_name=20", "--add-label", "version=3")
    assert multiplied["series"] == before["series"] + 59 * fields


def test_a_what_if_gives_the_figures_of_the_edited_spec(what_if, tmp_path):
    changes = "--nodes east/train=5 --grow 2 --interval 1m --keep raw=3d --keep 1h=5y --pod-label app=7"
    _, after = what_if(*changes.split())
    edited = spec(
        {"train": PRICED["train"] | {"nodes": 10}},
        collection={"interval": "1m"},
        retention={"raw": "3d", "1h": "5y"},
        pod_labels={"app": {"values": 7}},
    )
    assert after == budget(compiled(tmp_path, edited))["clusters"]["east"]


def test_the_table_is_printed_even_over_budget_and_marks_each_figure(command):
    status, out, err = command("--grow", "100", data=spec(PRICED, retention={}, budgets={"series": "100k"}))
    assert status == 1
    assert "[budget/series]" in err
    assert re.search(r"^  base stack +~[\d,]+ ", out, re.M)
    assert re.search(r"^  exporter +<=[\d,]+ ", out, re.M)
    assert re.search(r"^1h +3y ", out, re.M)
    assert re.search(r"^east raw +\+[\d,]+ ", out, re.M)


def test_the_other_formats(command, plain):
    assert command("--format", "json")[:2] == (0, plain.files["budget.json"].decode())
    rows = [line for line in command("--format", "markdown")[1].splitlines() if line.startswith("|")]
    assert len(rows) > 5
    assert {row.count("|") for row in rows} == {10}


@pytest.mark.parametrize(
    ("arguments", "id"),
    [
        (["--nodes", "trian=3"], "budget/unknown-pool"),
        (["--keep", "5m=2d"], "retention/order"),
        (["--pod-label", "uid=50000"], "budget/label-values"),
    ],
)
def test_a_what_if_is_checked_as_a_spec_is(command, arguments, id):
    status, _, err = command(*arguments)
    assert (status, re.findall(r"error \[(.+?)\]", err)) == (1, [id])


@pytest.mark.parametrize(
    "wrong",
    [
        "--add-label=1x",
        "--add-label=a=0",
        "--add-label=a=5parsecs",
        "--grow=0",
        "--grow=nan",
        "--interval=1h",
        "--keep=2m=1d",
        "--nodes=train",
    ],
)
def test_a_wrong_what_if_is_a_wrong_call(command, wrong):
    with pytest.raises(SystemExit, match="2"):
        command(wrong)
