"""Runs an Alertmanager for a simulation."""

from __future__ import annotations

from contextlib import AbstractContextManager

from fleetgen import names
from fleetgen.commands.simulate.harness import PrometheusHarness
from fleetgen.commands.simulate.scrapes import Data
from fleetgen.compiler import Compiled
from fleetgen.model.plain import ALERTMANAGER_FILE
from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.routing import NOBODY, routes
from fleetgen.process import servers
from fleetgen.process.servers import Server, as_json
from fleetgen.promapi.client import Client
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.alertmanager.configuration import configuration, receivers_of
from fleetgen.targets.hosted.alertmanager import ALERTMANAGER_PATH
from fleetgen.targets.merge import value_at


def silent_config(compiled: Compiled, cluster: ClusterPlan) -> Data:
    """The output's routes and inhibitions. The receivers have only names, so nobody is paged and no Secret is read."""
    given = _emitted(compiled, cluster)
    if not ((given.get("route") or {}).get("receiver") and given.get("receivers")):
        return {"route": {"receiver": NOBODY}, "receivers": [{"name": NOBODY}]}
    kept = ("route", "inhibit_rules", "time_intervals", "mute_time_intervals")
    receivers = [{"name": receiver["name"]} for receiver in given["receivers"]]
    return {key: given[key] for key in kept if key in given} | {"receivers": receivers}


def _emitted(compiled: Compiled, cluster: ClusterPlan) -> Data:
    """The configuration that the output gives the cluster's Alertmanager."""
    plan, deployment, mode = compiled.plan, compiled.deployment, cluster.context.cluster.stack.mode
    if mode == "managed":
        return value_at(deployment.values[cluster.name, STACK_CHART], "alertmanager.config") or {}
    if mode == "existing":  # it gets the same routes as an object, which only the operator can read
        tree = list(routes(plan))
        return configuration(cluster, tree, receivers_of(plan.fleet, tree), NOBODY)
    path = ALERTMANAGER_PATH if mode == "alloy" else f"{names.folder(cluster.name)}/{ALERTMANAGER_FILE}"
    return next((file.data for file in deployment.data_files if file.path == path), {})


def running(harness: PrometheusHarness) -> AbstractContextManager[Server]:
    (harness.folder / "alertmanager.yml").write_bytes(as_json(silent_config(harness.compiled, harness.cluster)))
    address = f"{servers.HOST}:{servers.free_port()}"
    flags = ("--config.file=alertmanager.yml", "--storage.path=alertmanager", "--cluster.listen-address=")
    return servers.running(
        "alertmanager",
        *flags,
        f"--web.listen-address={address}",
        folder=harness.folder,
        client=Client(f"http://{address}"),
        ready="-/ready",
    )
