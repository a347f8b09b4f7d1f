"""A pool's `allocation`: how Kubernetes hands out its GPUs."""

from __future__ import annotations

from fleetgen.spec import schema as s
from fleetgen.spec.section import Section

DEVICE_PLUGIN = "device-plugin"

# Each choice is the name of an AllocationProvider that a pack declares.
ALLOCATION = Section(
    "allocation",
    s.choice("How Kubernetes hands out the pool's GPUs.", (DEVICE_PLUGIN,), DEVICE_PLUGIN),
    lambda value: str(value.scalar),
    scopes=("pool",),
)
