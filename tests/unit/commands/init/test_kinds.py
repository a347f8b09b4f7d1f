"""`fleetgen init` recognises each vendor and each way to hand out GPUs.

The nodes are invented. Their labels, annotations and resources are spelt as in each project's source.
"""

import json

import pytest

from fleetgen.commands.init.first_spec import from_nodes
from fleetgen.commands.init.nodes import read_nodes
from fleetgen.problems import RefusedError
from tests.support import compiled
from tests.support.init_nodes import A100, H100, TYPE, discovered, init, nvidia, pools

GUESS, DISAGREE, UNSUPPORTED = "init/guess", "init/sources-disagree", "init/unsupported"
MI300X, T4, NFD = "AMD_Instinct_MI300X_OAM", "Tesla-T4", "feature.node.kubernetes.io/"
DRA_MODE = nvidia({"gpu.present": "true", "gpu.deploy.dra-driver": "true", "gpu.deploy.dcgm-exporter-dra": "true"})
SANDBOX = nvidia({"gpu.present": "true", "gpu.deploy.sandbox-validator": "true"})
VMS = SANDBOX | nvidia({"gpu.workload.config": "vm-passthrough"})
REGISTER = "hami.io/node-nvidia-register"


def node(labels, capacity=None, allocatable=None, annotations=None, name="n"):
    sides = {"capacity": capacity or {}, "allocatable": capacity or {} if allocatable is None else allocatable}
    status = {side: {"cpu": "8", **{key: str(n) for key, n in counts.items()}} for side, counts in sides.items()}
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}, "annotations": annotations}
    return {"kind": "Node", "metadata": metadata, "status": status}


def amd(product=MI300X, **facts):
    facts = {"product-name": product, **{key.replace("_", "-"): value for key, value in facts.items()}}
    return {f"{NFD}amd-gpu": "true", **{f"amd.com/gpu.{key}": str(value) for key, value in facts.items() if value}}


def gpus(count):
    return {"amd.com/gpu": count}


def devices_of(*devices, driver="gpu.nvidia.com", name="n", generation=1, slices=1):
    listed = [{"attributes": {key: {"string": value} for key, value in device.items()}} for device in devices]
    pool = {"name": name, "generation": generation, "resourceSliceCount": slices}
    return {"kind": "ResourceSlice", "spec": {"driver": driver, "nodeName": name, "pool": pool, "devices": listed}}


def card(index, product="NVIDIA H100 80GB HBM3"):
    return {"type": "gpu", "uuid": f"GPU-{index}", "productName": product}


def instance(parent, profile, **more):
    product = "NVIDIA A100-SXM4-40GB"
    return {"type": "mig", "parentUUID": f"GPU-{parent}", "profile": profile, "productName": product, **more}


def registered(cards, split, model="NVIDIA-Tesla T4"):
    return {REGISTER: json.dumps([{"id": f"GPU-{n}", "count": split, "type": model} for n in range(cards)])}


def pod(on="n", **metadata):
    return {"kind": "Pod", "metadata": metadata, "spec": {"nodeName": on}}


def reading(pool):
    cards = pool.gpus_per_node.fixed
    parts = dict(pool.mig.profiles) if pool.mig else pool.partitions * pool.replicas
    return pool.models[0].product, cards, pool.allocation.name, parts


PLUGIN, CARDS = "device-plugin", [card(n) for n in range(4)]
STATIC = [instance(n, p, uuid=f"MIG-{n}{i}") for n in (0, 1) for i, p in enumerate(("3g.20gb", "1g.5gb", "1g.5gb"))]
PLAIN_H100 = node(discovered(H100, 4), {"nvidia.com/gpu": 4})
# Each has the objects, the pool's model, cards, allocation and parts of a card, and the ids of the warnings.
CASES = {
    "whole MI300X": ([node(amd(cu_count=304, vram="192G"), gpus(8))], (MI300X, 8, PLUGIN, 1), []),
    "CPX by its label": ([node(amd(compute_memory_partition="cpx_nps4"), gpus(64))], (MI300X, 8, PLUGIN, 8), []),
    "CPX by compute units": ([node(amd(cu_count=38), gpus(64))], (MI300X, 8, PLUGIN, 8), []),
    "one card in CPX": ([node(amd(cu_count=38), gpus(8))], (MI300X, 1, PLUGIN, 8), []),
    "DPX by memory": (
        [node(amd("AMD_Instinct_MI355_OAM", vram="144G"), gpus(16))],
        ("AMD_Instinct_MI355_OAM", 8, PLUGIN, 2),
        [],
    ),
    "CPX by the capacity alone": ([node(amd(), gpus(64))], (MI300X, 8, PLUGIN, 8), [GUESS]),
    "mixed names": ([node(amd(), {"amd.com/cpx_nps4": 64})], (MI300X, 8, PLUGIN, 8), []),
    "mixed names of whole cards": ([node(amd(), {"amd.com/spx_nps1": 8})], (MI300X, 8, PLUGIN, 1), []),
    "two modes": ([node(amd(), {"amd.com/spx_nps1": 5, "amd.com/cpx_nps1": 24})], (MI300X, 8, PLUGIN, 8), [GUESS]),
    "the old name lingers": (
        [node(amd(), gpus(8) | {"amd.com/qpx_nps1": 32}, {"amd.com/qpx_nps1": 32})],
        (MI300X, 8, PLUGIN, 4),
        [DISAGREE],
    ),
    "stale labels": ([node(amd(cu_count=304), {"amd.com/cpx_nps4": 64})], (MI300X, 8, PLUGIN, 8), [DISAGREE]),
    "the plugin misses partitions": (
        [node(amd(cu_count=38, device_id="74a1") | {"beta.amd.com/gpu.device-id.74a1": "8"}, gpus(8))],
        (MI300X, 8, PLUGIN, 8),
        [DISAGREE],
    ),
    "an unhealthy device": ([node(amd(cu_count=304), gpus(8), gpus(7))], (MI300X, 8, PLUGIN, 1), [DISAGREE]),
    "no device plugin": ([node(amd(cu_count=304))], (MI300X, None, PLUGIN, 1), [GUESS, DISAGREE]),
    "virtual functions without a name": (
        [node({f"{NFD}amd-vgpu": "true", "amd.com/gpu.device-id": "74b5", "amd.com/gpu.cu-count": "304"}, gpus(8))],
        (MI300X, 8, PLUGIN, 1),
        [],
    ),
    "unlike cards": (
        [node({f"amd.com/gpu.product-name.AMD_Instinct_{m}": n for m, n in (("MI100", "1"), ("MI210", "2"))}, gpus(3))],
        ("AMD_Instinct_MI210", 3, PLUGIN, 1),
        [GUESS],
    ),
    "no labeller": ([node({f"{NFD}amd-gpu-mi210": "true"}, gpus(16))], ("AMD_Instinct_MI210", 16, PLUGIN, 1), []),
    "only a machine type": ([node({TYPE: "Standard_ND96isr_MI300X_v5"}, gpus(8))], (MI300X, 8, PLUGIN, 1), [GUESS]),
    "only a capacity": ([node({}, gpus(2))], ("unknown-AMD", 2, PLUGIN, 1), [GUESS, GUESS]),
    "an unlisted model in CPX": (
        [node(amd("AMD_Instinct_MI300A", device_id="74a0") | {"beta.amd.com/gpu.device-id.74a0": "4"}, gpus(24))],
        ("AMD_Instinct_MI300A", 4, PLUGIN, 6),
        [GUESS],
    ),
    "AMD for virtual machines": ([node(amd(mode="pf-passthrough"), gpus(8))], (MI300X, 8, "passthrough", 1), []),
    "DRA mode": ([node(DRA_MODE), devices_of(*CARDS)], (H100, 4, "dra", 1), []),
    "DRA mode without slices": ([node(DRA_MODE)], ("unknown-NVIDIA", None, "dra", 1), [GUESS] * 3),
    "DRA mode in a cloud": ([node(DRA_MODE | {TYPE: "p5.48xlarge"})], (H100, 8, "dra", 1), [GUESS]),
    "DRA without a label": ([node({"pool": "claims"}), devices_of(*CARDS)], (H100, 4, "dra", 1), []),
    "DRA after the device plugin": (
        [node(discovered(H100, 4), {"nvidia.com/gpu": 4}, {}), devices_of(*CARDS)],
        (H100, 4, "dra", 1),
        [],
    ),
    "DRA has lost a card": ([node(discovered(H100, 8)), devices_of(*CARDS)], (H100, 8, "dra", 1), [DISAGREE]),
    "an older generation": (
        [node(DRA_MODE), devices_of(*CARDS[:2], generation=2), devices_of(*CARDS)],
        (H100, 2, "dra", 1),
        [],
    ),
    "a slice is missing": ([node(DRA_MODE), devices_of(*CARDS, slices=2)], (H100, 4, "dra", 1), [GUESS]),
    "static MIG": ([node(DRA_MODE), devices_of(*STATIC)], (A100, 2, "dra", {"1g.5gb": 2, "3g.20gb": 1}), []),
    "dynamic MIG": (
        [node(DRA_MODE), devices_of(*(instance(0, profile) for profile in ("7g.40gb", "3g.20gb", "3g.20gb")))],
        (A100, 1, "dra", 1),
        [GUESS],
    ),
    "IMEX alone": ([PLAIN_H100, devices_of({}, driver="compute-domain.nvidia.com")], (H100, 4, PLUGIN, 1), []),
    "DRA beside the device plugin": ([PLAIN_H100, devices_of(*CARDS)], (H100, 4, PLUGIN, 1), [DISAGREE]),
    "HAMi": ([node({"gpu": "on"}, {"nvidia.com/gpu": 20}, None, registered(2, 10))], (T4, 2, "hami", 10), []),
    "an older HAMi": (
        [node({"gpu": "on"}, {"nvidia.com/gpu": 4}, None, {REGISTER: "GPU-0,4,23034,100,NVIDIA-NVIDIA L4,0,true:"})],
        ("NVIDIA-L4", 1, "hami", 4),
        [],
    ),
    "HAMi's label": ([node(discovered(T4, 2) | {"gpu": "on"}, {"nvidia.com/gpu": 20})], (T4, 2, "hami", 10), [GUESS]),
    "HAMi is down": ([node({"gpu": "on"}, {}, None, registered(2, 10))], (T4, 2, "hami", 10), [DISAGREE]),
    "HAMi has gone": (
        [node(discovered(T4, 2) | {"gpu": "on"}, {"nvidia.com/gpu": 2}, None, registered(2, 10))],
        (T4, 2, PLUGIN, 1),
        [],
    ),
    "time-slicing with HAMi's label": (
        [node(discovered(f"{T4}-SHARED", 2, {"gpu.replicas": 4}) | {"gpu": "on"}, {"nvidia.com/gpu": 8})],
        (T4, 2, PLUGIN, 4),
        [],
    ),
    "KAI's reservation": ([PLAIN_H100, pod(namespace="kai-resource-reservation")], (H100, 4, "kai", 1), []),
    "KAI's fraction": ([PLAIN_H100, pod(annotations={"gpu-fraction": "0.5"})], (H100, 4, "kai", 1), []),
    "another tool's annotation": ([PLAIN_H100, pod(annotations={"gpu-memory": "2000"})], (H100, 4, PLUGIN, 1), []),
    "passthrough": ([node(VMS, {"nvidia.com/GA102GL_A10": 4})], ("NVIDIA-A10", 4, "passthrough", 1), []),
    "passthrough with switches": (
        [node(SANDBOX, {"nvidia.com/GH100_H100_SXM5_80GB": 8, "nvidia.com/GH100_H100_NVSWITCH": 4})],
        (H100, 8, "passthrough", 1),
        [],
    ),
    "KubeVirt alone": ([node({"pool": "vms"}, {"nvidia.com/TU104GL_TESLA_T4": 2})], (T4, 2, "passthrough", 1), []),
    "vGPUs": (
        [node(SANDBOX | nvidia({"gpu.workload.config": "vm-vgpu"}), {"nvidia.com/NVIDIA_A10-12Q": 8})],
        ("unknown-NVIDIA", None, "passthrough", 1),
        [GUESS] * 3,
    ),
    "the workload label has no effect": (
        [node(discovered(H100, 4, {"gpu.workload.config": "vm-passthrough"}), {"nvidia.com/gpu": 4})],
        (H100, 4, PLUGIN, 1),
        [DISAGREE],
    ),
    "the CPU's own graphics": (
        [node(discovered(H100, 4), {"nvidia.com/gpu": 4, "gpu.intel.com/i915": 1})],
        (H100, 4, PLUGIN, 1),
        [],
    ),
}


@pytest.mark.parametrize(("objects", "right", "ids"), CASES.values(), ids=list(CASES))
def test_each_kind_is_recognised(tmp_path, objects, right, ids):
    text, warnings = init(*objects)
    assert ([reading(pool) for pool in pools(tmp_path, text)], [warning.id for warning in warnings]) == ([right], ids)


def renamed(objects, name):
    return json.loads(json.dumps(objects).replace('"n"', f'"{name}"'))


def test_a_cluster_of_every_kind_builds_and_each_node_is_in_the_pool_of_its_kind(tmp_path):
    # KAI's pods would also decide for the other cases' nodes, which are like theirs.
    cases = [
        (renamed(objects, f"n{n}"), right) for n, (objects, right, _) in enumerate(CASES.values()) if "kai" not in right
    ]
    others = [node({"pool": "claims"}, name="cpu"), node({"gpu": "on"}, {"habana.ai/gaudi": 8}, name="gaudi")]
    text, _ = init(*(one for objects, _ in cases for one in objects), *others)
    found = compiled(tmp_path, text).plan.fleet.clusters[0].pools

    def pool_of(one):
        labels = one["metadata"]["labels"]
        return next((p for p in found if all(labels.get(key) in values for key, values in p.selector.items())), None)

    assert [reading(pool_of(objects[0])) for objects, _ in cases] == [right for _, right in cases]
    assert [pool_of(one) for one in others] == [None, None]


def test_one_model_under_each_allocation_is_told_apart_without_host_names(tmp_path):
    labels = discovered(T4, 2)
    text, warnings = init(
        *(node(labels, {"nvidia.com/gpu": 2}, name=name) for name in ("a", "b")),
        node(labels | {"gpu": "on"}, {"nvidia.com/gpu": 20}, None, registered(2, 10), "split"),
        node(labels | VMS, {"nvidia.com/TU104GL_TESLA_T4": 2}, name="vms"),
        node(labels | {"pool": "claims"}, name="claims"),
        devices_of(card(0, "Tesla T4"), card(1, "Tesla T4"), name="claims"),
    )
    assert warnings == []
    assert [(pool.name, list(pool.selector)[1:]) for pool in pools(tmp_path, text)] == [
        ("t4-hami", ["gpu"]),
        ("t4-passthrough", ["nvidia.com/gpu.workload.config"]),
        ("t4-dra", ["pool"]),
        ("t4", []),
    ]


def test_a_device_s_health_is_no_selector():
    sick = node(amd(cu_count=304) | {"metricsexporter.amd.com.gpu.0.state": "unhealthy"}, gpus(8), name="sick")
    assert "metricsexporter" not in init(sick, node(amd(cu_count=304), gpus(4)))[0]


def test_kai_on_one_node_decides_for_its_like_and_is_only_suggested_for_others(tmp_path):
    nodes = [*renamed([PLAIN_H100], "a"), PLAIN_H100, node(discovered(T4, 1), {"nvidia.com/gpu": 1}, name="t4")]
    text, (warning,) = init(*nodes, pod(annotations={"gpu-fraction": "0.5"}))
    assert [(pool.allocation.name, pool.nodes.max) for pool in pools(tmp_path, text)] == [("kai", 2), (PLUGIN, 1)]
    assert warning.cause.startswith("t4: KAI")
    assert ["Nodes do not show KAI" in init(*nodes, *pods)[0] for pods in ([], [pod()])] == [True, False]


@pytest.mark.parametrize(
    ("labels", "line"),
    [(DRA_MODE, "\n    gpu_operator: {version: v26.7.0}"), (VMS, "# gpu_operator"), (amd(), "# amd_gpu_operator")],
)
def test_the_operator_is_recognised(labels, line):
    text, _ = init(node(labels))
    assert (line in text, "install: chart" in text) == (True, False)


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([node({}, {"habana.ai/gaudi": 8})], "Intel Gaudi"),
        ([node({}, {"gpu.intel.com/xe": 2})], "Intel"),
        ([node({"cloud.google.com/gke-tpu-accelerator": "tpu-v6e-slice"})], "Google TPU"),
        ([node({}, {"aws.amazon.com/neuroncore": 32})], "AWS Neuron"),
        ([node({"karpenter.k8s.aws/instance-gpu-name": "gaudi-hl-205"})], "Intel Gaudi"),
        ([node({}, {"metax-tech.com/gpu": 8})], "MetaX"),
        ([node(amd()), devices_of({}, driver="gpu.amd.com")], "AMD's GPUs are not supported under Dynamic"),
    ],
)
def test_an_unsupported_accelerator_is_left_out_and_refused_if_alone(tmp_path, objects, words):
    text, (warning,) = init(*objects, *renamed([PLAIN_H100], "good"))
    assert (warning.id, words in warning.cause, len(pools(tmp_path, text))) == (UNSUPPORTED, True, 1)
    with pytest.raises(RefusedError, match="of a kind that is not supported"):
        init(*objects)


def test_the_api_server_s_own_list_of_slices_may_follow_the_nodes(tmp_path, shared):
    slices = json.loads((shared / "real/samples/dra-objects.json").read_text())["resourceslices"]
    text, _ = from_nodes(read_nodes(json.dumps(node(DRA_MODE, name="n1")) + "\n" + json.dumps(slices), "input"))
    assert [reading(pool) for pool in pools(tmp_path, text)] == [(A100, 3, "dra", {"1g.5gb": 1, "3g.20gb": 1})]


@pytest.mark.parametrize("odd", [None, 3, "x\n: y", [], [[]], {"a": {}}, "[1, {}]", "a,b,c,d,e:"], ids=range(8))
def test_objects_of_an_odd_shape_are_passed_over(tmp_path, odd):
    spec = {"driver": "gpu.nvidia.com", "nodeName": "n", "pool": odd}
    objects = [
        node(discovered(H100, 4), {"nvidia.com/gpu": 4}, None, {REGISTER: odd}),
        *({"kind": "ResourceSlice", "spec": one} for one in (odd, spec | {"devices": odd}, spec | {"devices": [odd]})),
        {"kind": "Pod", "metadata": odd, "spec": odd},
    ]
    assert [reading(pool) for pool in pools(tmp_path, init(*objects)[0])] == [(H100, 4, PLUGIN, 1)]
