"""The series that were added since release 9141874 refuse no spec that fitted its budgets then.

Each expected figure is what that release's `fleetgen budget` printed.
"""

import pytest

from fleetgen.budget.additions import without_additions
from fleetgen.budget.cost import estimate_cost
from fleetgen.compiler import compile_spec
from scripts.record_release import RELEASES
from tests.support import compiled, documents, refusal, spec
from tests.support.charts import STACK, nested

RELEASED_SERIES = {
    "existing": {"site-a": 338_552},
    "factory": {"dc1": 168_604},
    "hub": {"main": 68_097},
    "minimal": {"main": 67_931},
    "remote-write": {"east": 68_139, "west": 62_958},
    "thanos": {"east": 626_091, "west": 259_787},
}


@pytest.mark.parametrize("name", RELEASED_SERIES)
def test_no_stored_spec_needs_more_series_by_that_releases_base_stack(name):
    """If this fails, name the new metrics and records in `fleetgen.plan.later_names`."""
    plan = compile_spec(RELEASES / "9141874/specs" / f"{name}.yaml").plan
    cost = estimate_cost(without_additions(plan), as_released=True)
    grown = {
        cluster.plan.name: cluster.raw.series - RELEASED_SERIES[name][cluster.plan.name] for cluster in cost.clusters
    }
    assert max(grown.values()) <= 0, grown


def test_a_budget_that_only_the_added_series_exceed_is_a_warning(tmp_path):
    def with_limit(series):
        budgets = {"series": series, "assume": {"base_series": {"east": 1000}}}
        pools = {"train": {"model": "t4", "nodes": 100, "gpus_per_node": 4}}
        return spec(pools, teams={"ads": {"namespaces": ["ads"]}}, budgets=budgets)

    assert "budget/series" in {warning.id for warning in compiled(tmp_path, with_limit(27_619)).warnings}
    assert "budget/series" in {problem.id for problem in refusal(tmp_path, with_limit(27_618)) if not problem.warning}


def test_a_budget_that_only_the_measured_base_stack_exceeds_is_a_warning_until_the_spec_describes_its_nodes(tmp_path):
    budgets = {"series": 80_000}  # that release's base stack was 62,320
    assert "budget/series" in {warning.id for warning in compiled(tmp_path, spec(budgets=budgets)).warnings}
    described = spec(budgets=budgets | {"assume": {"api_servers": 3}})
    assert [problem.id for problem in refusal(tmp_path, described)] == ["budget/series"]


def test_own_sizes_that_met_that_releases_estimate_still_give_a_prometheus_that_runs(tmp_path):
    """That release asked for 3840Mi and 100Gi."""
    own = {"resources.limits.memory": "4Gi", "storageSpec.volumeClaimTemplate.spec.resources.requests.storage": "100Gi"}
    stack = {"values": nested({"prometheus.prometheusSpec": nested(own)})}
    result = compiled(tmp_path, spec({"train": {"model": "h100", "nodes": 64, "gpus_per_node": 8}}, {"stack": stack}))
    assert [warning.id for warning in result.warnings] == ["values/undersized"] * 2
    prometheus = documents(result, STACK)[0]["prometheus"]["prometheusSpec"]
    assert prometheus["resources"]["requests"]["memory"] == "4Gi"
    assert prometheus["retentionSize"] == f"{100 * 1024 * 85 // 100}MiB"


def test_a_memory_limit_that_met_that_releases_estimate_beside_a_measured_base_is_a_warning(tmp_path):
    stack = {"values": nested({"prometheus.prometheusSpec.resources.limits.memory": "14592Mi"})}
    pools = {"train": {"model": "h100", "nodes": 2000, "gpus_per_node": 8}}
    data = spec(pools, {"stack": stack}, budgets={"assume": {"base_series": {"east": 900_000}}})
    assert "values/undersized" in {warning.id for warning in compiled(tmp_path, data).warnings}


def test_a_cost_that_fitted_is_a_warning_with_a_larger_base_stack_and_a_default_claim(tmp_path):
    """That release gave $7.97 a month, for GPUs that cost $23,360."""
    pools = {"train": {"model": "h100", "nodes": 2, "gpus_per_node": 8, "cost_per_gpu_hour": 2}}
    (warning,) = compiled(tmp_path, spec(pools, budgets={"cost_share": 0.000342})).warnings
    assert (warning.id, "only warns" in warning.cause) == ("budget/cost", True)
    assert [problem.id for problem in refusal(tmp_path, spec(pools, budgets={"cost_share": 0.0003}))] == ["budget/cost"]


def test_a_store_that_fitted_is_a_warning_although_the_hub_now_gets_more_records(tmp_path):
    def with_limit(series):
        store = {"url": "https://m.example.com", "series": series}
        retention = {"backend": "remote_write", "query_url": "https://m.example.com", "remote_write": store}
        pools = {"train": {"model": "h100", "nodes": 100, "gpus_per_node": 8}}
        return spec(pools, hub={"cluster": "east"}, retention=retention)

    assert "budget/store-series" in {warning.id for warning in compiled(tmp_path, with_limit(28_206)).warnings}
    assert "budget/store-series" in {p.id for p in refusal(tmp_path, with_limit(28_000)) if not p.warning}
