"""Lists the vendors whose cards fleetgen can check, and turns a pool of the spec into a request."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from fleetgen.commands.operations.diag.nvidia import suite as nvidia
from fleetgen.commands.operations.diag.request import CheckRequest, Suite
from fleetgen.spec.allocation import PASSTHROUGH
from fleetgen.spec.fleet import Cluster, Fleet, Pool
from fleetgen.spec.sections.deploy import deploy_settings
from fleetgen.spec.sections.diagnostics import DIAGNOSTICS

SUITES: Mapping[str, Suite] = {"NVIDIA": nvidia.SUITE}


def request_for(fleet: Fleet, cluster: Cluster, pool: Pool, level: int = 3, communication: bool = True) -> CheckRequest:
    """What to run on a node of the pool. Level 1 puts no load on a card."""
    vendor, deploy = pool.vendor.title, deploy_settings(fleet, cluster)
    request = CheckRequest(vendor, level, communication, max(pool.gpus_per_node.min, 1), tuple(pool.shares))
    if vendor not in SUITES:
        why = f"fleetgen can neither run nor read a diagnostic or a communication test for {vendor}'s cards."
        return replace(request, unsupported=why)
    if pool.allocation is PASSTHROUGH:
        return replace(request, unsupported="The node's cards are bound for virtual machines, so no pod can test them.")
    request = SUITES[vendor].configure(replace(request, pull_secrets=deploy.pull_secrets), cluster, deploy.registry)
    request = replace(request, **{**DIAGNOSTICS.of(fleet), **DIAGNOSTICS.of(cluster), **DIAGNOSTICS.of(pool)})
    return replace(request, runtime_class="") if request.runtime_class == "none" else request
