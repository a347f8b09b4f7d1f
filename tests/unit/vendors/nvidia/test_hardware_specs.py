"""What a spec's models and DCGM version change: the fields that are collected and counted, and the warnings."""

import json

import pytest

from tests.support.specs import compiled, spec

ONE_LINK, BLANKED = "exporter/one-nvlink", "exporter/blank-fields"


def pool(model):
    return {"gpus": {"model": model, "nodes": 2, "gpus_per_node": 1}}


def budget(result):
    return json.loads(result.files["budget.json"])["clusters"]["east"]["metrics"]


@pytest.mark.parametrize(
    ("model", "operator", "warnings"),
    [
        ("gb200", {"version": "v25.10.0"}, {ONE_LINK, BLANKED}),  # DCGM 4.4.1
        ("b300", {"version": "v26.3.1"}, {ONE_LINK}),  # 4.5.1
        ("b200", {"version": "v26.3.3"}, set()),  # 4.5.3
        ("b200", {"version": "v26.3.3", "values": {"dcgm": {"enabled": True}}}, {ONE_LINK}),  # 4.5.2, in its own pod
        ("gb200", {}, {ONE_LINK, BLANKED}),
        ("h100", {"version": "v25.10.0"}, set()),
    ],
)
def test_a_dcgm_that_misreads_nvlink_5_is_warned_of(tmp_path, model, operator, warnings):
    result = compiled(tmp_path, spec(pool(model), {"gpu_operator": operator}))
    assert {problem.id for problem in result.problems} & {ONE_LINK, BLANKED} == warnings
    assert bool(budget(result).get("DCGM_FI_DEV_NVLINK_COUNT_RX_ERRORS")) == (model != "h100")


def test_a_gb10_that_the_spec_describes_builds_and_is_budgeted_without_the_fields_that_it_lacks(tmp_path):
    described = {"NVIDIA-GB10": {"profiling": False, "row_remap": True}}
    counts = budget(compiled(tmp_path, spec(pool("NVIDIA-GB10"), models=described)))
    assert counts["DCGM_FI_DEV_POWER_USAGE"] == counts["gpu:utilization:ratio"] == 2
    lacking = ("DEV_FB_USED", "DEV_ROW_REMAP_FAILURE", "DEV_RETIRED_PENDING", "PROF_SM_ACTIVE")
    assert not any(counts.get(f"DCGM_FI_{field}") for field in lacking)
    derived = ("device:gpu_memory_used:ratio", "holder:gpu_memory_used:ratio", "holder:gpu_power_of_limit:ratio")
    assert [counts[name] for name in derived] == [0, 0, 0]


def test_a_model_that_joined_the_catalogue_keeps_the_name_under_which_a_spec_describes_it(tmp_path):
    products = {
        "NVIDIA-B300": "NVIDIA-B300",
        "NVIDIA-B300-SXM6-AC": "NVIDIA-B300-SXM6-AC",
        "gb10": "gb10",
        "h100": "NVIDIA-H100-80GB-HBM3",  # the first release listed this one
    }
    pools = {f"pool-{index}": pool(name)["gpus"] for index, name in enumerate(products)}
    result = compiled(tmp_path, spec(pools, models={name: {"profiling": True} for name in products}))
    selectors = [one.selector for one in result.plan.fleet.clusters[0].pools]
    assert selectors == [{"nvidia.com/gpu.product": (product,)} for product in products.values()]
    assert "DCGM_FI_DEV_NVLINK_COUNT_RX_ERRORS" in budget(result)  # although no description says `nvlink`
