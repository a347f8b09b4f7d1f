"""The vendors whose nodes `init` can read."""

from __future__ import annotations

from fleetgen.commands.init.amd import reader as amd
from fleetgen.commands.init.nvidia import reader as nvidia

READERS = (nvidia.READER, amd.READER)
STARTER_CLUSTER = nvidia.STARTER_CLUSTER  # the starter spec is an example with the first vendor's cards
STARTER_POOL = nvidia.STARTER_POOL
