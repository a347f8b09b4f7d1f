"""The series that were added since release 9141874 refuse no spec that fitted its budgets then.

Each expected figure is what that release's `fleetgen budget` printed.
"""

import pytest

from fleetgen.compiler import compile_spec
from scripts.record_release import RELEASES
from tests.support import compiled, refusal, spec

RELEASED_SERIES = {
    "existing": {"site-a": 338_552},
    "factory": {"dc1": 168_604},
    "hub": {"main": 68_097},
    "minimal": {"main": 67_931},
    "remote-write": {"east": 68_139, "west": 62_958},
    "thanos": {"east": 626_091, "west": 259_787},
}


@pytest.mark.parametrize("name", RELEASED_SERIES)
def test_no_stored_spec_needs_more_series_than_it_did(name):
    """If this fails, name the new metrics and records in `fleetgen.plan.later_names`."""
    cost = compile_spec(RELEASES / "9141874/specs" / f"{name}.yaml").cost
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
