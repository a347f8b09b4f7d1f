"""A model's name decides its vendor, and another maker's accelerator is said to be unsupported."""

import pytest

from fleetgen.compiler import all_sections
from fleetgen.load import load
from fleetgen.vendors import all_vendors
from fleetgen.vendors.unsupported import maker_of_model, maker_of_node
from tests.support import POOL, compiled, spec, write_spec

FACTS = {"profiling": False}


def loaded(folder, pool, **more):
    data = {"name": "lab", "clusters": {"east": {"pools": {"p": POOL | pool}}}, **more}
    fleet, problems = load(write_spec(folder, data), all_sections())
    return fleet.clusters[0].pools[0], [one for one in problems if one.id.startswith("pool/") or not one.warning]


@pytest.mark.parametrize(
    ("model", "maker"),
    [
        ("gaudi3", "Intel Gaudi"),
        ("HL-225", "Intel Gaudi"),
        ("Intel-Data-Center-GPU-Max-1550", "Intel"),
        ("Flex_170", "Intel"),
        ("tpu-v5e", "Google TPU"),
        ("tpu7x", "Google TPU"),
        ("v4-8", "Google TPU"),
        ("ct5lp-hightpu-4t", "Google TPU"),
        ("ct6e-standard-4t", "Google TPU"),
        ("Enflame-S60", "Enflame"),
        ("trainium", "AWS Neuron"),
        ("inf2", "AWS Neuron"),
        ("ascend-910b", "Huawei Ascend"),
        ("Ascend910B3", "Huawei Ascend"),
        ("MLU370-X4", "Cambricon"),
    ],
)
def test_another_maker_s_model_is_refused_without_a_hint_to_describe_it(tmp_path, model, maker):
    _, (problem,) = loaded(tmp_path, {"model": model})
    assert (problem.id, problem.warning) == ("pool/unsupported-model", False)
    assert problem.cause.endswith(f"no {maker} accelerators")
    assert "models" not in problem.fix


@pytest.mark.parametrize(
    ("resource", "maker"),
    [("hygon.com/hcunum", "Hygon"), ("enflame.com/drs-gcu", "Enflame"), ("vastaitech.com/va", "Vastai")],
)
def test_another_maker_s_resource_is_recognised(resource, maker):
    assert maker_of_node(resources=["cpu", resource]).title == maker


def test_no_listed_model_looks_like_another_maker_s():
    names = [name for vendor in all_vendors() for model in vendor.models() for name in (model.product, *model.aliases)]
    assert [name for name in names if maker_of_model(name)] == []


def test_a_described_one_still_builds_with_a_warning_unless_it_claims_a_vendor(tmp_path):
    pool, (problem,) = loaded(tmp_path, {"model": "gaudi3", "sharing": {"replicas": 2}}, models={"gaudi3": FACTS})
    assert (problem.id, problem.warning) == ("pool/collects-nothing", True)
    assert pool.selector == {"nvidia.com/gpu.product": ("gaudi3-SHARED",)}
    _, problems = loaded(tmp_path, {"model": "gaudi3"}, models={"gaudi3": FACTS | {"vendor": "amd"}})
    assert [problem.id for problem in problems if not problem.warning] == ["pool/unsupported-model"]


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("Z9", "holds only for NVIDIA and AMD cards"),
        ("MI300A", "{MI300A: {vendor: amd, "),
        ("AMD Radeon PRO W7900", "{AMD_Radeon_PRO_W7900: {vendor: amd, "),
    ],
)
def test_the_hint_for_an_unknown_model_names_the_vendor(tmp_path, model, advice):
    _, (problem,) = loaded(tmp_path, {"model": model})
    assert (problem.id, advice in problem.fix) == ("pool/unknown-model", True)


@pytest.mark.parametrize(
    ("name", "stated", "vendor", "product"),
    [
        ("Z9", {}, "NVIDIA", "Z9"),
        ("Z9", {"vendor": "amd"}, "AMD", "Z9"),
        ("MI300A", {}, "AMD", "MI300A"),
        ("AMD Radeon PRO W7900", {}, "AMD", "AMD_Radeon_PRO_W7900"),
        ("mi300x", {"vendor": "amd"}, "AMD", "AMD_Instinct_MI300X_OAM"),
        ("MI300A", {"vendor": "nvidia"}, "NVIDIA", "MI300A"),
    ],
)
def test_a_described_model_has_the_vendor_that_it_states_or_that_its_name_shows(
    tmp_path, name, stated, vendor, product
):
    pool, problems = loaded(tmp_path, {"model": name, "selector": {"pool": "p"}}, models={name: FACTS | stated})
    assert (pool.vendor.title, pool.products[0], list(problems)) == (vendor, product, [])


OLD_NAME, OLD_LABEL = "AMD-Instinct-MI300X", "nvidia.com/gpu.product"


@pytest.mark.parametrize(
    ("keys", "vendor", "selector", "ids"),
    [
        ({}, "AMD", {OLD_LABEL: (OLD_NAME,)}, ["pool/kept-selector"]),
        ({"selector": {"pool": "p"}}, "AMD", {"pool": ("p",)}, []),
        ({"sharing": {"replicas": 2}}, "NVIDIA", {OLD_LABEL: (f"{OLD_NAME}-SHARED",)}, ["pool/collects-nothing"]),
        ({"model": ["t4", OLD_NAME]}, "NVIDIA", {OLD_LABEL: ("Tesla-T4", OLD_NAME)}, ["pool/collects-nothing"]),
    ],
)
def test_an_amd_card_that_an_earlier_release_built_keeps_its_nodes(tmp_path, keys, vendor, selector, ids):
    pool, problems = loaded(tmp_path, {"model": OLD_NAME} | keys, models={OLD_NAME: FACTS})
    assert (pool.vendor.title, pool.selector) == (vendor, selector)
    assert [(p.id, p.warning, "`vendor: amd`" in p.fix) for p in problems] == [(one, True, True) for one in ids]


def test_that_warning_s_fix_selects_the_nodes_by_amd_s_label(tmp_path):
    pool, problems = loaded(tmp_path, {"model": OLD_NAME}, models={OLD_NAME: FACTS | {"vendor": "amd"}})
    assert ("AMD_Instinct_MI300X_OAM" in pool.selector["amd.com/gpu.product-name"], list(problems)) == (True, [])


OWN_RECORD = {"expr": "max by (node, gpu, UUID) (DCGM_FI_DEV_MEMORY_TEMP)", "series": {"per_gpu": 1}}
STORE = {"store": "mimir", "url": "https://mimir.example.com/api/v1/push", "also": ["DCGM_FI_DEV_GPU_TEMP"]}


@pytest.mark.parametrize(
    "keys",
    [
        {"custom": {"records": {"gpu:memory_heat:max": OWN_RECORD}}},
        {"retention": {"backend": "remote_write", "query_url": "https://mimir.example.com", "remote_write": STORE}},
    ],
)
def test_it_stays_as_it_was_where_the_spec_names_the_first_vendor_s_metrics(tmp_path, keys):
    result = compiled(tmp_path, spec({"p": POOL | {"model": OLD_NAME}}, models={OLD_NAME: FACTS}, **keys))
    (warning,) = (one for one in result.warnings if one.id == "pool/collects-nothing")
    assert warning.fix == "To monitor them, add `vendor: amd` under `models`."


def test_a_radeon_is_amd_s(tmp_path):
    pool, _ = loaded(tmp_path, {"model": "Radeon-PRO-W7900"}, models={"Radeon-PRO-W7900": FACTS})
    assert pool.vendor.title == "AMD"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"selector": {"cloud.google.com/gke-tpu-accelerator": "tpu7x"}}, "Google TPU"),
        ({"selector": {"accelerator": "huawei-Ascend910"}}, "Huawei Ascend"),
        ({"selector": {"node.kubernetes.io/instance-type": "trn1.32xlarge"}}, "AWS Neuron"),
        ({"sharing": {"replicas": 2, "resource": "gpu.intel.com/i915"}}, "Intel"),
        ({"selector": {"amd.com/gpu.device-id": "74a1"}}, "AMD's cards"),
        ({"selector": {"cpu": "intel", "pool": "inf1", "feature.node.kubernetes.io/amd-gpu": "false"}}, None),
    ],
)
def test_a_selector_or_resource_that_shows_another_maker_is_told(tmp_path, keys, words):
    _, problems = loaded(tmp_path, keys)
    found = [(problem.id, problem.warning, words in problem.cause) for problem in problems]
    assert found == ([("pool/collects-nothing", True, True)] if words else [])
