"""Refuses a node that is not drained. A check takes all of a card's memory and power, and would break any job on it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fleetgen.commands.operations.cluster import KubeClient, KubeObject, KubernetesError
from fleetgen.commands.operations.diag.jobs import is_check, is_over
from fleetgen.commands.operations.diag.request import CheckRequest
from fleetgen.commands.operations.diag.suites import SUITES
from fleetgen.problems import Check, RefusedError
from fleetgen.vendors import all_vendors

NOT_CORDONED = Check("diag/not-cordoned", "A node that takes pods could be given a job in the middle of a check.")
BUSY = Check("diag/busy", "A check takes all of a card's memory and power, and would break a job that runs there.")

# HAMi's record of a pod's cards, and KAI's requests for a fraction of one.
_ANNOTATIONS = ("hami.io/vgpu-devices-allocated", "gpu-fraction", "gpu-memory")
_MAX_NAMED = 10


def refuse_unless_drained(client: KubeClient, node: KubeObject, request: CheckRequest) -> list[KubeObject]:
    """Raises RefusedError unless the node is cordoned and no pod holds a GPU there. Returns its pods."""
    name = node["metadata"]["name"]
    if not node.get("spec", {}).get("unschedulable"):
        fix = f"Take it out of service first, with `fleetgen remediate` or `kubectl drain {name}`."
        raise RefusedError(NOT_CORDONED(None, f"Node {name} is not cordoned.", fix))
    pods = list(client.list("pods", fields=f"spec.nodeName={name}"))
    holders = [
        f"{pod['metadata']['namespace']}/{pod['metadata']['name']} ({how})"
        for pod in pods
        if not is_over(pod) and not is_check(pod) and (how := next(holdings(client, pod, request), None))
    ]
    if holders:
        more = f" and {len(holders) - _MAX_NAMED} more" if len(holders) > _MAX_NAMED else ""
        cause = f"Pods hold GPUs on node {name}: {', '.join(holders[:_MAX_NAMED])}{more}."
        raise RefusedError(BUSY(None, cause, "Let them finish or evict them, and wait until they are gone."))
    return pods


def holdings(client: KubeClient, pod: KubeObject, request: CheckRequest) -> Iterator[str]:
    """Each sign that the pod has a GPU."""
    spec, metadata = pod["spec"], pod["metadata"]
    containers = [*spec.get("containers", ()), *spec.get("initContainers", ())]
    domains = tuple(f"{vendor.resource.partition('/')[0]}/" for vendor in all_vendors())
    for container in containers:
        for kind in ("limits", "requests"):
            for resource, amount in container.get("resources", {}).get(kind, {}).items():
                by_class = resource.startswith("deviceclass.resource.kubernetes.io/")
                if (by_class or resource.startswith(domains) or resource in request.resources) and str(amount) != "0":
                    yield resource
    yield from (f"annotation {key}" for key in _ANNOTATIONS if key in metadata.get("annotations", {}))
    # Exporters and device plugins see every card, and run on a drained node too.
    is_agent = any(owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences", ()))
    made = {entry["name"]: entry for entry in pod.get("status", {}).get("resourceClaimStatuses", ())}
    for entry in spec.get("resourceClaims", ()):
        claim = entry.get("resourceClaimName") or made.get(entry["name"], {}).get("resourceClaimName")
        has_gpu = _claim_has_gpu(client, claim, metadata["namespace"]) if claim else None
        if has_gpu or (has_gpu is None and not is_agent):
            yield f"claim {claim or entry['name']}"
    if (suite := SUITES.get(request.vendor)) and not is_agent:
        for variable in (variable for container in containers for variable in container.get("env", ())):
            unset = "valueFrom" not in variable and re.fullmatch("|void|none", variable.get("value", ""))
            if variable["name"] == suite.devices_variable and not unset:
                yield suite.devices_variable


def _claim_has_gpu(client: KubeClient, name: str, namespace: str) -> bool | None:
    """Whether a ResourceClaim has a GPU for work and not for monitoring, or None if that cannot be read."""
    try:
        claim = client.get("resourceclaims.resource.k8s.io", name, namespace) or {}
    except KubernetesError as error:
        if error.code != 403:
            raise
        return None
    devices = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results")
    if not devices:
        return None
    drivers = {vendor.dra_driver for vendor in all_vendors()}
    return any(device["driver"] in drivers and not device.get("adminAccess") for device in devices)
