"""Which machine each GPU node is. `export` keeps that, so that an invoice's lines can be matched to nodes."""

from __future__ import annotations

from fleetgen.model import Metric, Pack, Record
from fleetgen.model.queries import KUBE_STATE

PACK = Pack(
    "machines",
    (
        Metric(
            "kube_node_info",
            KUBE_STATE,
            ("node", "provider_id"),
            lambda context: context.nodes,
            lambda target: (
                ({"node": node.name, "provider_id": f"simulated:///{target.context.name}/{node.name}"}, 1)
                for node in (*target.sim.nodes, target.sim.control)
            ),
        ),
        Record(
            "node:gpu_machine:info",
            "1 for each GPU node, with the cloud's name for its machine, if it has one, as `provider_id`.",
            "group by (node, provider_id) (kube_node_info) and on (node) node:gpu_pool:info",
            lambda context: context.nodes,
        ),
        Record(
            "node:gpu_created_seconds:max",
            "When the GPU node joined the cluster, as a Unix time.",
            "max by (node) (kube_node_created) and on (node) node:gpu_pool:info",
            lambda context: context.nodes,
        ),
    ),
    group="inventory",
)
