"""The what-ifs hold for a cluster with each vendor and each way to hand out GPUs."""

import pytest

from fleetgen.budget.tables import budget_text
from fleetgen.budget.what_if import WhatIf
from fleetgen.compiler import compile_spec
from tests.support import POOL, spec, write_spec

KINDS = {name: {"allocation": name} for name in ("dra", "hami", "kai", "passthrough")}
KINDS["amd"] = {"model": "mi300x", "partitions": 8}


@pytest.fixture(scope="module")
def estimate(tmp_path_factory):
    pools = {name: POOL | {"selector": {"pool": name}} | keys for name, keys in KINDS.items()}
    path = write_spec(tmp_path_factory.mktemp("kinds"), spec(pools))
    return lambda **what_if: compile_spec(path, what_if=WhatIf(**what_if))


@pytest.fixture(scope="module")
def as_written(estimate):
    return estimate()


def series(result):
    return {load.source: load.series for load in result.cost.clusters[0].raw.loads}


def test_the_table_names_the_dra_exporter(as_written):
    assert "\n  DRA exporter " in budget_text(as_written.plan.fleet, as_written.cost, markdown=False)


@pytest.mark.parametrize("pool", KINDS)
def test_more_nodes_add_series_only_to_the_exporters_that_they_have(estimate, as_written, pool):
    before, after = series(as_written), series(estimate(nodes={pool: 50}))
    assert after["recorded"] > before["recorded"]
    assert (after["dra"] > before["dra"]) == (pool == "dra")
    # A passthrough node has no readings, and any other has at least ten for each of the 192 added cards.
    added = after["exporter"] - before["exporter"]
    assert added == 0 if pool == "passthrough" else added >= 1920


def test_a_label_multiplies_the_gpu_exporters_of_both_vendors_and_nothing_else(estimate, as_written):
    before, after = (result.plan.clusters[0].metrics for result in (as_written, estimate(multiplying={"model": 3})))
    factors = {name: after[name].series / stored.series for name, stored in before.items() if stored.series}
    assert (factors["DCGM_FI_DEV_GPU_UTIL"], factors["gpu_gfx_activity"]) == (3, 3)
    assert {factor for name, factor in factors.items() if name.startswith(("fleetgen_", "node:", "kube_"))} == {1}
