"""What an AMD pool is refused for, and what its output reads, scrapes and says."""

import re

import pytest

from fleetgen.plan.rule_tests.builder import test_files as emitted_files
from fleetgen.promql.tree import RATES
from fleetgen.sim.relabel import relabeled
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER, EXTRA_LABELS
from tests.support import compiled, operator_model, refusal, spec
from tests.support.amd_series import ALWAYS_LABELLED, FACTS, LABELLED_IF_ASKED
from tests.support.dashboards import dashboards, targets

AMD = {"model": "mi300x", "nodes": 2, "gpus_per_node": 8}
CUDA = {"model": "h100", "nodes": 2, "gpus_per_node": 8}
SOURCES = {
    "training": True,
    "power": {"exporter": "snmp:9116", "module": "apcups", "racks": {"r1": {"watts": 1000, "pdus": "pdu"}}},
}


def without_nvidia(pools, **cluster):
    return {"version": 1, "name": "lab", "clusters": {"east": {"pools": pools, **cluster}}}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    data = without_nvidia({"amd": AMD}, sources=SOURCES) | {"teams": {"a": {"namespaces": ["a"]}}, "retention": {}}
    return compiled(tmp_path_factory.mktemp("amd"), data)


@pytest.mark.parametrize(
    ("keys", "id", "said"),
    [
        ({"model": "mi210", "partitions": 2}, "pool/partitions", "cannot be partitioned"),
        ({"model": ["mi300x", "mi250"], "partitions": 8}, "pool/partitions", "MI250"),
        ({"partitions": 3}, "pool/partitions", "2 or 4 or 8"),
        ({"sharing": {"replicas": 2}}, "pool/unsupported", "`sharing`"),
        ({"allocation": "dra"}, "pool/unsupported", "Dynamic Resource Allocation"),
        ({"mig": {"strategy": "single", "profiles": {"1g.10gb": 7}}}, "pool/unsupported", "`partitions`"),
    ],
)
def test_what_a_model_cannot_do_is_refused(tmp_path, keys, id, said):
    (problem,) = refusal(tmp_path, without_nvidia({"amd": AMD | keys}))
    assert problem.id == id
    assert said in f"{problem.cause} {problem.fix}"


def test_a_model_selects_each_label_that_its_boards_get(alone):
    (pool,) = alone.plan.clusters[0].context.pools
    assert {"AMD_Instinct_MI300X_OAM", "AMD_Instinct_MI300X_VF"} <= set(pool.selector["amd.com/gpu.product-name"])


def test_each_metric_and_label_that_is_read_is_upstreams(alone):
    (cluster,) = alone.plan.clusters
    read = [metric for metric in cluster.scraped if metric.source is AMD_EXPORTER]
    assert len(read) > 20
    assert set(EXTRA_LABELS) <= LABELLED_IF_ASKED
    for metric in read:
        facts = FACTS[metric.name]
        assert set(metric.labels) <= {*ALWAYS_LABELLED, *EXTRA_LABELS, *facts["labels"].split()}, metric.name
        assert (metric.kind == "counter") == facts["unit"].endswith("counted"), metric.name


def test_no_rate_is_taken_of_a_series_that_a_new_holder_ends(alone):
    selectors = [selector for rule in alone.plan.clusters[0].rules for selector in rule.query.selectors]
    assert [selector.metric for selector in selectors if selector.metric in FACTS and selector.function in RATES] == []


@pytest.mark.parametrize(
    ("series", "stored"),
    [
        ({"__name__": "amd_gpu_health", "kfd_process_id": "1,2"}, {"__name__": "gpu_health"}),
        ({"__name__": "amd_pcie_replay_count"}, {"__name__": "pcie_replay_count"}),
        ({"__name__": "gpu_clock", "clock_type": "GPU_CLOCK_TYPE_SYSTEM"},) * 2,
        ({"__name__": "gpu_clock", "clock_type": "video"}, None),
        ({"__name__": "amd_gpu_ecc_correct_umc"}, None),
    ],
)
def test_the_scrape_takes_the_prefix_off_and_keeps_only_what_is_read(alone, series, stored):
    config = operator_model.scrape_config(alone, alone.plan.clusters[0], AMD_EXPORTER)
    assert relabeled(series, config["metric_relabel_configs"]) == stored


def test_an_output_without_nvidia_does_not_name_its_tools(alone):
    assert [path for path, data in alone.files.items() if re.search(rb"(?i)nvidia|dcgm", data)] == []


@pytest.mark.parametrize("alert", ["GPUUncorrectableMemoryError", "GPUThermalThrottle", "GPUUnhealthy", "GPUMissing"])
def test_a_runbook_has_amds_commands_and_says_where_they_run(alone, alert):
    text = alone.files[f"runbooks/{alert}.md"].decode()
    assert text.index("kubectl exec -it -n GPU_NAMESPACE EXPORTER_POD") < text.index("\namd-smi ")


def test_what_is_not_reported_is_stated_and_not_drawn(alone):
    unreported = r"sm_active|sm_occupancy|gpu.power_of_limit|nvlink|pcie_lanes|all_xids|row_remap"
    boards = dashboards(alone)
    assert [
        p["title"] for board in boards.values() for p, t in targets(board) if re.search(unreported, t["expr"])
    ] == []
    for name in "overview", "platform", "gpu", "researcher", "teams/a", "finance", "history", "investigate":
        assert any("no SM activity" in p.get("options", {}).get("content", "") for p in boards[name]["panels"]), name
    assert re.search(r"(?s)Left out in `east`.*SM activity.*power limit.*Link state", alone.files["README.md"].decode())
    assert "hardware/no-sm-activity" in [warning.id for warning in alone.warnings]


def test_nothing_that_amd_reports_is_named_after_what_it_does_not(alone):
    drawn = {panel["title"] for board in dashboards(alone).values() for panel, _ in targets(board)}
    assert "Activity" in drawn
    assert "SM activity" not in drawn
    assert b'"MIG instance"' not in alone.files["dashboards/researcher.json"]
    assert b"NVLink" not in alone.files["README.md"]


def test_a_mixed_cluster_tests_each_alert_on_the_vendors_that_can_raise_it(tmp_path):
    cluster = compiled(tmp_path, spec({"amd": AMD, "cuda": CUDA})).plan.clusters[0]
    files = {file.alert: file for file in emitted_files(cluster)}

    def exporters(alert):
        series = " ".join(selector for test in files[alert].tests for selector in test().series)
        return set(re.findall(r'job="\w+-(amd|dcgm)-exporter"', series))

    assert exporters("GPUUncorrectableMemoryError") == {"amd", "dcgm"}
    assert exporters("GPUPowerMismatch") == exporters("GPURowRemapFailure") == {"dcgm"}
    assert exporters("GPUUnhealthy") == {"amd"}


def test_an_alert_that_only_amd_keeps_alive_is_listed_as_lost_to_nvidia(tmp_path):
    result = compiled(tmp_path, spec({"amd": AMD, "cuda": CUDA}, {"exporter": {"install": "existing"}}))
    assert "GPUUncorrectableMemoryError" in [alert.name for alert in result.plan.alerts]
    assert re.search(r"Without .*ECC_DBE_VOL_TOTAL.*GPUUncorrectableMemoryError", result.files["README.md"].decode())


def test_a_spec_without_amd_keeps_its_own_uses_of_amds_names(tmp_path):
    alert = {
        "expr": "gpu:healthy:bool < $own",
        "thresholds": {"own": 1},
        "subject": ["node"],
        "summary": "Ours.",
        "runbook": {"act": "Call us."},
        "examples": {"firing": {'gpu:healthy:bool{node="a"}': 0}, "quiet": {'gpu:healthy:bool{node="a"}': 1}},
    }
    custom = {
        "metrics": {"gpu_health": {"type": "gauge", "labels": ["node"], "series": {"per_gpu": 1}}},
        "records": {"gpu:healthy:bool": {"expr": "min by (node) (gpu_health)", "series": {"per_gpu": 1}}},
        "alerts": {"GPUUnhealthy": alert},
    }
    result = compiled(tmp_path, spec(custom=custom, alerts={"GPUUnhealthy": {"thresholds": {"own": 2}}}))
    (rule,) = (rule for rule in result.plan.clusters[0].rules if rule.name == "GPUUnhealthy")
    assert rule.expr == "gpu:healthy:bool < 2"
    assert b"Call us." in result.files["runbooks/GPUUnhealthy.md"]
