"""The spec's `sources.fabric` key."""

from __future__ import annotations

from dataclasses import dataclass

from fleetgen.model import ClusterContext
from fleetgen.packs.sources.common import (
    POOLS_SCHEMA,
    PoolFilter,
    coverage_row,
    node_count,
    pools_of,
    source_key,
    source_settings,
)
from fleetgen.spec import schema as s


@dataclass(frozen=True)
class FabricSettings:
    ports: int
    bytes_per_second: float
    devices: tuple[str, ...]
    pools: PoolFilter


FABRIC = source_key(
    "fabric",
    s.record(
        "InfiniBand or RoCE ports, from node-exporter.",
        {
            "ports_per_node": s.integer("How many ports of a node must be active.", minimum=1, maximum=64),
            "gbps": s.integer("The speed of each port, in gigabits a second.", minimum=1, maximum=10_000),
            "devices": s.one_or_more("The devices that count, such as `mlx5_0`. The default is all.", s.name()),
            "pools": POOLS_SCHEMA,
        },
        required=("ports_per_node", "gbps"),
    ),
    lambda value: FabricSettings(
        value["ports_per_node"].scalar,
        value["gbps"].scalar * 1e9 / 8,
        tuple(device.scalar for device in value["devices"]),
        pools_of(value),
    ),
)
CATEGORY = coverage_row(40, "InfiniBand and RoCE ports", FABRIC, "node-exporter")


def fabric_settings(context: ClusterContext) -> FabricSettings:
    return source_settings(FABRIC, context)


def fabric_node_count(context: ClusterContext) -> int:
    return node_count(fabric_settings(context).pools, context)


def port_count(context: ClusterContext) -> int:
    return fabric_node_count(context) * fabric_settings(context).ports
