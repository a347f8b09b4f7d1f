"""The spec's `sources.fabric` key."""

from __future__ import annotations

from collections.abc import Mapping

from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext
from fleetgen.packs.sources.common import (
    POOLS_SCHEMA,
    PoolFilter,
    coverage_row,
    covers,
    node_count,
    pools_of,
    source_key,
    source_settings,
)
from fleetgen.spec import schema as s
from fleetgen.spec.value import Value


@dataclass(frozen=True)
class Shape:
    """The fabric ports of one node."""

    ports: int
    bytes_per_second: float
    devices: tuple[str, ...]


@dataclass(frozen=True)
class FabricSettings:
    usual: Shape
    by_pool: Mapping[str, Shape]
    pools: PoolFilter
    named: PoolFilter  # every pool that the key names

    def shape_of(self, pool: str | None) -> Shape:
        return self.by_pool.get(pool or "", self.usual)


def _settings(value: Value) -> FabricSettings:
    def shape(own: Value) -> Shape:
        ports, gbps, devices = (own[key] or value[key] for key in _SHAPE)
        return Shape(ports.scalar, gbps.scalar * 1e9 / 8, tuple(device.scalar for device in devices))

    pools, shaped = pools_of(value), value["by_pool"].items()
    named = pools | {name: own.key_at for name, own in shaped}
    return FabricSettings(shape(value), {name: shape(own) for name, own in shaped}, named if pools else {}, named)


_SHAPE = {
    "ports_per_node": s.integer("How many ports of a node must be active.", minimum=1, maximum=64),
    "gbps": s.integer("The speed of each port, in gigabits a second.", minimum=1, maximum=10_000),
    "devices": s.one_or_more("The devices that count, such as `mlx5_0`. The default is all.", s.name()),
}
FABRIC = source_key(
    "fabric",
    s.record(
        "InfiniBand or RoCE ports, from node-exporter.",
        {
            **_SHAPE,
            "pools": POOLS_SCHEMA,
            "by_pool": s.mapping(
                "The pools whose nodes have other ports. They are watched, even if `pools` leaves them out.",
                s.name(),
                s.record("Each key replaces the one above for this pool.", _SHAPE),
            ),
        },
        required=("ports_per_node", "gbps"),
    ),
    _settings,
)
CATEGORY = coverage_row(40, "InfiniBand and RoCE ports", FABRIC, "node-exporter")


def fabric_settings(context: ClusterContext) -> FabricSettings:
    return source_settings(FABRIC, context)


def fabric_node_count(context: ClusterContext) -> int:
    return node_count(fabric_settings(context).pools, context)


def port_count(context: ClusterContext) -> int:
    fabric = fabric_settings(context)
    return sum(
        pool.nodes.max * fabric.shape_of(pool.name).ports for pool in context.pools if covers(fabric.pools, pool)
    )
