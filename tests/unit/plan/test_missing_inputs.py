"""What becomes of a rule or panel that reads a metric which a cluster does not have."""

import pytest

from fleetgen.compiler import compile_spec
from fleetgen.plan.rules import prune_dead_rules
from fleetgen.promql.tree import Call, Select, walk
from tests.support import EXAMPLES, POOL, compiled, refusal, spec

PRICE = "node:gpu_hourly_price:max"
COST_ROLLUP = "cluster:gpu_cost_per_hour:avg1h"
TIERS = {"backend": "prometheus"}


def alert(expr):
    return {"alerts": {"Mine": {"expr": expr, "summary": "It happened."}}}


def rule_names(cluster):
    return {rule.name for rule in cluster.rules}


def warnings(result):
    return {warning.id: warning for warning in result.warnings if warning.id != "custom/untested"}


@pytest.mark.parametrize(
    ("expr", "kept"),
    [
        (f"absent({PRICE})", True),
        (f"absent_over_time({PRICE}[1h])", True),
        (f"absent_over_time({PRICE}[30d])", True),
        (f"absent_over_time(max({PRICE})[1h:5m])", True),
        (f"absent(sum({PRICE} > 0) * cluster:gpus_busy:sum)", True),
        (f"cluster:gpus_busy:sum > 0 and on () max(absent({PRICE}))", True),
        (f"{PRICE} > 9 or absent({PRICE})", True),
        (f"(count({PRICE}) or vector(0)) == 0", True),
        (f"absent({PRICE}) and on () {PRICE}", False),
        (f"{PRICE} unless on () absent(up)", False),
    ],
)
def test_absent_has_a_result_without_its_metric(tmp_path, expr, kept):
    result = compiled(tmp_path, spec(custom=alert(expr)))
    assert ("Mine" in rule_names(result.plan.clusters[0])) == kept
    assert list(warnings(result)) == ["rule/always-absent" if kept else "rule/no-input"]


def test_so_have_a_record_what_reads_it_and_a_panel(tmp_path):
    panel = {"queries": {"none": f"absent({PRICE})"}, "shows": "Prices.", "good": "Empty.", "when_bad": "Set one."}
    records = {"cluster:unpriced:info": {"expr": f"absent({PRICE})", "series": 1}}
    custom = alert("cluster:unpriced:info > 0") | {"records": records, "panels": {"No price": panel}}
    result = compiled(tmp_path, spec(custom=custom))
    assert {"Mine", "cluster:unpriced:info"} <= rule_names(result.plan.clusters[0])
    assert b"No price" in result.files["dashboards/custom.json"]
    assert list(warnings(result)) == ["rule/always-absent"]


def two_clusters(expr, east, **more):
    """A spec with the alert `Mine`, whose cluster `east` has more settings than its cluster `west`."""
    data = spec(custom=alert(expr), **more)
    (plain,) = data["clusters"].values()
    return data | {"clusters": {"east": plain | east, "west": plain}}


def clusters_with_the_alert(result):
    return [cluster.name for cluster in result.plan.clusters if "Mine" in rule_names(cluster)]


def test_the_warning_on_a_test_that_is_always_true_names_the_metric_and_the_clusters(tmp_path):
    priced = {"pools": {"train": POOL | {"cost_per_gpu_hour": 9}}}
    result = compiled(tmp_path, two_clusters(f"absent({PRICE}) or absent(up)", priced))
    assert clusters_with_the_alert(result) == ["east", "west"]
    (warning,) = warnings(result).values()
    assert warning.cause == f"Mine always finds {PRICE} absent in west, where the spec does without it"


@pytest.mark.parametrize("expr", ["absent_over_time(vllm:num_requests_waiting[10m])", "absent(node:inlet_celsius:max)"])
def test_absent_of_a_source_stays_out_of_the_clusters_without_that_source(tmp_path, expr):
    bmc = {"protocol": "ipmi", "exporter": "ipmi.monitoring:9290", "address": "{node}-bmc.example.com"}
    sources = {"inference": {"selector": {"app": "vllm"}, "replicas": 2}, "bmc": bmc}
    result = compiled(tmp_path, two_clusters(expr, {"sources": sources}))
    assert (clusters_with_the_alert(result), warnings(result)) == (["east"], {})


def test_absent_of_a_record_of_the_hub_is_left_out_with_a_warning(tmp_path):
    hub = {"cluster": "east", "url": "https://metrics.example.com"}
    result = compiled(tmp_path, two_clusters("absent(fleet:gpus_installed:sum)", {}, hub=hub))
    assert (clusters_with_the_alert(result), list(warnings(result))) == ([], ["rule/no-input"])


@pytest.mark.parametrize(
    ("mistake", "problem"),
    [
        ("rate(gpu:utilization:ratio[5m])", "query/rate-of-gauge"),
        ('gpu:utilization:ratio{a="b"}', "query/unknown-label"),
    ],
)
def test_a_mistake_in_a_rule_that_only_absent_keeps_is_a_warning(tmp_path, mistake, problem):
    """Release 9141874 left such a rule out, and so built its spec."""
    assert problem in warnings(compiled(tmp_path, spec(custom=alert(f"{mistake} > 0 and on () absent({PRICE})"))))
    assert problem in {found.id for found in refusal(tmp_path, spec(custom=alert(f"{mistake} > 0")))}


def test_a_custom_record_may_stand_in_for_a_rollup_that_is_left_out(tmp_path):
    records = {COST_ROLLUP: {"expr": "cluster:gpus_allocated:sum * 2", "series": 1}}
    result = compiled(tmp_path, spec(custom=alert(f"{COST_ROLLUP} > 1") | {"records": records}, retention=TIERS))
    assert (clusters_with_the_alert(result), warnings(result)) == (["east"], {})


def test_the_alert_on_missing_inventory_is_not_among_those_that_it_silences(tmp_path):
    cluster = compiled(tmp_path, spec()).plan.clusters[0]
    groups, _ = prune_dead_rules(cluster.groups, {"cluster:gpu_inventory:info"})
    assert "GPUInventoryAbsent" in {rule.name for group in groups for rule in group.rules}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_no_built_in_rule_waits_for_a_metric_that_the_spec_does_without(path):
    """Such an alert would fire for ever. Its pack must be off wherever the metric is."""
    for rule_set in compile_spec(path).plan.rule_sets.values():
        nodes = (node for rule in rule_set.rules if not rule.declared.custom for node in walk(rule.query.root))
        calls = (node for node in nodes if isinstance(node, Call) and node.function.startswith("absent"))
        awaited = {node.metric for call in calls for node in walk(call) if isinstance(node, Select)}
        assert awaited.isdisjoint(rule_set.absent)


def test_a_rule_on_a_rollup_is_kept_in_the_clusters_that_record_it(tmp_path):
    data = spec(custom=alert(f"{COST_ROLLUP} > 100"), retention=TIERS)
    data["clusters"]["west"] = spec({"train": POOL | {"cost_per_gpu_hour": 9}})["clusters"]["east"]
    clusters = compiled(tmp_path, data).plan.clusters
    assert {cluster.name: "Mine" in rule_names(cluster) for cluster in clusters} == {"east": False, "west": True}


@pytest.mark.parametrize("rollup", [COST_ROLLUP, "fleet:gpus_busy:avg1h"])
def test_a_rule_on_a_rollup_that_no_cluster_records_is_left_out_with_a_warning(tmp_path, rollup):
    result = compiled(tmp_path, spec(custom=alert(f"{rollup} > 100"), retention=TIERS))
    assert list(warnings(result)) == ["rule/no-input"]


def test_a_rule_on_the_rollup_of_an_unpublished_field_is_named_with_that_field(tmp_path):
    (tmp_path / "counters.csv").write_text("DCGM_FI_DEV_GPU_UTIL, gauge, Use.\nDCGM_FI_DEV_GPU_TEMP, gauge, Heat.\n")
    data = spec(custom=alert("cluster:gpu_power_watts:avg1h > 100"), retention=TIERS)
    data["clusters"]["east"]["exporter"] = {"install": "existing", "counters": "counters.csv"}
    causes = [warning.cause for warning in compiled(tmp_path, data).warnings if warning.id == "exporter/missing-field"]
    (cause,) = (cause for cause in causes if "Mine" in cause)
    assert "DCGM_FI_DEV_POWER_USAGE" in cause
    assert "avg1h" not in cause


@pytest.mark.parametrize("level", ["cluster", "fleet"])
def test_a_rollup_without_tiers_is_refused_with_the_key_that_it_needs(tmp_path, level):
    (problem,) = refusal(tmp_path, spec(custom=alert(f"{level}:gpus_busy:avg1h < 1")))
    assert (problem.id, "`retention.backend`" in problem.fix) == ("query/unknown-metric", True)


def test_a_spec_builds_whichever_fields_an_existing_exporter_lacks(tmp_path):
    """A built-in rule must not be refused for a label that only its branch on the missing field has."""
    read = sorted(name for name in compiled(tmp_path, spec()).plan.clusters[0].metrics if name.startswith("DCGM_FI_"))
    assert len(read) > 20
    data = spec(cluster={"exporter": {"install": "existing", "counters": "counters.csv"}})
    for lacking in ("DCGM_FI_PROF_", *read):
        rows = (f"{name}, gauge, A field.\n" for name in read if not name.startswith(lacking))
        (tmp_path / "counters.csv").write_text("".join(rows))
        assert "exporter/missing-field" in warnings(compiled(tmp_path, data)), lacking
