"""The last step of a cluster's install."""

from __future__ import annotations

from fleetgen.spec.fleet import Cluster
from fleetgen.targets.artifacts import Step


def check_step(cluster: Cluster, where: str, *commands: str) -> Step:
    """The step that checks the install. `where` says where to query, and `commands` make that possible."""
    wait = "ten" if cluster.stack.mode == "alloy" else "two"  # a hosted ruler's groups run behind, one after another
    text = (
        f"After {wait} minutes, `cluster:gpus_installed:sum` and `cluster:gpus_reporting:sum` {where} should both be "
        "your number of physical cards. If they are not, `fleetgen doctor SPEC --prometheus URL` finds the layer "
        "where the metrics stop."
    )
    if not all(pool.allocation.has_exporter for pool in cluster.pools):
        text += " The second figure lacks the cards that go to virtual machines, as no exporter sees them."
    return Step(cluster.name, 90, "Check it", text, commands)
