"""The choices of a pool's `allocation`: how Kubernetes hands out its GPUs."""

from __future__ import annotations

from fleetgen.dataclass import dataclass


@dataclass(frozen=True)
class Allocation:
    """What one way of handing out GPUs means for a pool. An `AllocationProvider` of the same name has its queries."""

    name: str
    title: str
    refused_keys: tuple[str, ...] = ()  # the pool's keys that have no meaning with it
    default_replicas: int = 1
    has_exporter: bool = True  # the nodes run their vendor's GPU exporter
    named_by_exporter: bool = True  # that exporter can tell which pod holds a device


DEVICE_PLUGIN = Allocation("device-plugin", "the vendor's device plugin")
DRA = Allocation("dra", "Dynamic Resource Allocation", refused_keys=("sharing",))
# HAMi's replicas are its chart's `deviceSplitCount`.
HAMI = Allocation("hami", "HAMi", refused_keys=("mig",), default_replicas=10, named_by_exporter=False)
KAI = Allocation("kai", "KAI Scheduler", refused_keys=("sharing",))
PASSTHROUGH = Allocation(
    "passthrough", "passthrough to virtual machines", refused_keys=("mig", "sharing", "partitions"), has_exporter=False
)

ALLOCATIONS = {allocation.name: allocation for allocation in (DEVICE_PLUGIN, DRA, HAMI, KAI, PASSTHROUGH)}
