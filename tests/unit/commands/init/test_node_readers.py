"""Another vendor needs only a reader of its own for `init` to describe its nodes."""

import json

import yaml

from fleetgen.commands.init.first_spec import from_nodes
from fleetgen.commands.init.node_hardware import Hardware, NodeReader
from fleetgen.commands.init.nodes import read_nodes
from fleetgen.commands.init.readers import READERS
from fleetgen.spec.hardware import Model
from fleetgen.spec.vendor import Vendor

ACME = Vendor(
    title="Acme",
    brands=("acme",),
    resource="acme.example/gpu",
    resource_pattern="acme_example_gpu",
    product_label="acme.example/product",
    present_label="acme.example/present",
    count_label="acme.example/count",
)


def acme_hardware(node):
    if not (product := node.labels.get(ACME.product_label)):
        return None
    model = Model(product=product, mig_slices=0, profiling=False, row_remap=False)
    return Hardware(ACME, product, node.capacity[ACME.resource], ACME.product_label, ACME.resource, model)


def node(name, labels, resource, cards):
    return {"metadata": {"name": name, "labels": labels}, "status": {"capacity": {"cpu": "8", resource: str(cards)}}}


def acme_node(name, cards):
    return node(name, {ACME.product_label: "Acme-X1", ACME.count_label: str(cards)}, ACME.resource, cards)


L4 = node("l4", {"nvidia.com/gpu.product": "NVIDIA-L4", "nvidia.com/gpu.count": "1"}, "nvidia.com/gpu", 1)
WITH_ACME = (*READERS, NodeReader(ACME, acme_hardware, r"acme\.example/gpu", lambda labels: "    acme: {}\n"))


def init(nodes, readers):
    text, warnings = from_nodes(read_nodes(json.dumps(nodes), "nodes"), readers)
    return yaml.safe_load(text)["clusters"]["main"], [warning.cause for warning in warnings]


def test_each_vendor_s_nodes_become_pools():
    cluster, warnings = init([acme_node("a", 8), acme_node("b", 8), acme_node("c", 4), L4], WITH_ACME)
    assert (warnings, cluster["acme"]) == ([], {})
    assert {name: (p["nodes"], p["gpus_per_node"], p["selector"]) for name, p in cluster["pools"].items()} == {
        "x1-x8": (2, 8, {ACME.product_label: "Acme-X1", ACME.count_label: "8"}),
        "x1-x4": (1, 4, {ACME.product_label: "Acme-X1", ACME.count_label: "4"}),
        "l4": (1, 1, {"nvidia.com/gpu.product": "NVIDIA-L4"}),
    }


def test_a_vendor_without_nodes_adds_no_lines():
    assert set(init([acme_node("a", 8)], WITH_ACME)[0]) == {"acme", "pools"}
    assert set(init([L4], WITH_ACME)[0]) == {"pools"}


def test_a_node_that_no_reader_knows_is_left_out_with_a_warning():
    cluster, warnings = init([acme_node("a", 8), L4], READERS)
    assert (list(cluster["pools"]), warnings) == (["l4"], ["a: `acme.example/gpu` is not a GPU of NVIDIA or AMD"])
