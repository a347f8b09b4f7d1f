"""A model's name decides its vendor, and another maker's accelerator is said to be unsupported."""

import pytest

from fleetgen.compiler import all_sections
from fleetgen.load import load
from fleetgen.vendors import all_vendors
from fleetgen.vendors.unsupported import maker_of_model
from tests.support import POOL, write_spec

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
