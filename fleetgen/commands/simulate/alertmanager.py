"""Runs an Alertmanager for a simulation."""

from __future__ import annotations

from contextlib import AbstractContextManager

from fleetgen import names
from fleetgen.commands.simulate.harness import PrometheusHarness
from fleetgen.commands.simulate.scrapes import Data
from fleetgen.model.plain import ALERTMANAGER_FILE
from fleetgen.process import servers
from fleetgen.process.servers import Server, as_json
from fleetgen.promapi.client import Client
from fleetgen.spec.stack import STACK_CHART


def running(harness: PrometheusHarness) -> AbstractContextManager[Server]:
    """An Alertmanager with the spec's routes and inhibitions. Its receivers have only names, so nobody is paged."""
    values = harness.compiled.deployment.values.get((harness.cluster.name, STACK_CHART), {})
    given = values.get("alertmanager", {}).get("config", {})
    own_file = f"{names.folder(harness.cluster.name)}/{ALERTMANAGER_FILE}"
    given = next((file.data for file in harness.compiled.deployment.data_files if file.path == own_file), given)
    config: Data = {"route": {"receiver": "null"}, "receivers": [{"name": "null"}]}
    if given.get("route", {}).get("receiver") and "receivers" in given:
        kept = ("route", "inhibit_rules", "time_intervals", "mute_time_intervals")
        config = {key: given[key] for key in kept if key in given}
        config["receivers"] = [{"name": receiver["name"]} for receiver in given["receivers"]]
    (harness.folder / "alertmanager.yml").write_bytes(as_json(config))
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
