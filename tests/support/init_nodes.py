"""Invented nodes for `fleetgen init`, and the pools that it makes of them."""

import json

from fleetgen.commands.init.first_spec import from_nodes
from fleetgen.commands.init.nodes import read_nodes
from fleetgen.compiler import all_sections
from fleetgen.load import load
from tests.support import write_spec

H100, A100 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-40GB"
TYPE, GKE = "node.kubernetes.io/instance-type", "cloud.google.com/gke-"
MIXED = {"mig-1g.5gb.count": 8, "mig-3g.20gb.count": 2, "gpu.replicas": 0}


def nvidia(entries):
    return {f"nvidia.com/{key}": str(value) for key, value in entries.items()}


def node(labels, capacity=None, name="n"):
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}}
    status = {} if capacity is None else {"capacity": {"cpu": "8", **nvidia(capacity)}}
    return {"kind": "Node", "metadata": metadata, "status": status}


def discovered(product, count, more=None):
    return nvidia({"gpu.product": product, "gpu.count": count, **(more or {})})


def init(*nodes):
    return from_nodes(read_nodes(json.dumps({"kind": "List", "items": nodes}), "nodes"))


def pools(folder, text):
    fleet, problems = load(write_spec(folder, text), all_sections())
    assert [problem for problem in problems if not problem.warning] == []
    return fleet.clusters[0].pools


def reading(pool):
    mig = pool.mig and ("single" if pool.mig.single else "mixed", pool.mig.profiles)
    shared = pool.replicas > 1 and (pool.replicas, pool.shared_resource.removeprefix("nvidia.com/"))
    return (pool.models[0].product, pool.gpus_per_node.fixed, *filter(None, [mig, shared]))
