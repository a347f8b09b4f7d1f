"""Records a sweep's verdict and time in the labels of nodes, from which the overview dashboard reads them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fleetgen.commands.operations.cluster import KubeClient
from fleetgen.problems import Problem, RefusedError

VERDICT_LABEL, TIME_LABEL = "fleetgen/bench-verdict", "fleetgen/bench-time"


def labellable_nodes(client: KubeClient, names: Sequence[str]) -> dict[str, str]:
    """Each node's UID. An empty patch changes nothing, but fails without the node or the right to label it."""
    return {name: client.patch("nodes", name, {})["metadata"]["uid"] for name in names}


def record(client: KubeClient, nodes: Mapping[str, str], verdict: str, moment: int) -> list[Problem]:
    """Labels every node that it can. The UID keeps the labels off another node of the same name."""
    problems: list[Problem] = []
    for name, uid in nodes.items():
        labels = {VERDICT_LABEL: verdict, TIME_LABEL: str(moment)}
        try:
            client.patch("nodes", name, {"metadata": {"uid": uid, "labels": labels}})
        except RefusedError as error:
            problems += error.problems
    return problems
