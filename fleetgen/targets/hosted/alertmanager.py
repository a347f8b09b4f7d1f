"""The configuration of the tenant's Alertmanager. A host reads no files, so secrets are filled in as it is loaded."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fleetgen import names
from fleetgen.plan.model import Plan
from fleetgen.plan.routing import NOBODY, routes
from fleetgen.spec.sections.receivers import WATCHDOG
from fleetgen.targets.alertmanager.configuration import configuration, receivers_of, secrets_of
from fleetgen.targets.artifacts import Artifact, DataFile, Step

ALERTMANAGER_PATH = "hosted/alertmanager.json"
FROM_ENVIRONMENT = "from_env"  # the only key of a mapping that stands for the value of an environment variable

_FILL_IN = (
    f'walk(if type == "object" and has("{FROM_ENVIRONMENT}") then $ENV[.{FROM_ENVIRONMENT}] // '
    f'error(.{FROM_ENVIRONMENT} + " is not set") else . end)'
)


def artifacts(plan: Plan) -> Iterator[Artifact]:
    if not (tree := list(routes(plan))):
        return
    clusters, watchdog = plan.clusters_on("alloy"), WATCHDOG.of(plan.fleet)
    heartbeat = watchdog.receiver if watchdog else NOBODY
    receivers = receivers_of(plan.fleet, tree, heartbeat)
    variables = _variables(secrets_of(receivers.values()))
    configs = [configuration(cluster, tree, receivers, heartbeat, secrets_folder="") for cluster in clusters]
    inhibitions = {repr(rule): rule for config in configs for rule in config["inhibit_rules"]}
    config = _without_files(configs[0], variables) | {"inhibit_rules": list(inhibitions.values())}
    yield DataFile(ALERTMANAGER_PATH, config)

    text = (
        "**This replaces the tenant's whole Alertmanager configuration.** If `mimirtool alertmanager get` shows one "
        "that you need, add this file's routes, receivers and inhibitions to that one instead. ALERTMANAGER_URL and "
        "ALERTMANAGER_ID are the address and the tenant of the hosted Alertmanager, which on Grafana Cloud are not the "
        "ruler's."
    )
    if variables:
        listed = ", ".join(f"`{name}` (the spec's `{path[1:]}`)" for path, name in variables.items())
        text += f" A host cannot read your Secrets, so export their values first: {listed}."
    commands = (
        "config=$(mktemp) &&",
        f"jq '{_FILL_IN}' \\\n  {ALERTMANAGER_PATH} > \"$config\" &&",
        'mimirtool alertmanager load --address=ALERTMANAGER_URL --id=ALERTMANAGER_ID "$config"',
        'rm -f "$config"',
    )
    yield Step(clusters[0].name, 82, "Load the routes into the hosted Alertmanager", text, commands)


def _variables(secrets: Mapping[str, list[str]]) -> dict[str, str]:
    """An environment variable for each key of a Secret, by the path that the key's file would have."""
    found: dict[str, str] = {}
    for path in (f"/{secret}/{key}" for secret, keys in secrets.items() for key in keys):
        name = "SECRET" + re.sub(r"\W", "_", path).upper()
        found[path] = f"{name}_{names.digest(path).upper()}" if name in found.values() else name
    return found


def _without_files(data: Any, variables: Mapping[str, str]) -> Any:
    """The data with each setting such as `url_file` as `url`, to be taken from the environment."""
    if isinstance(data, list):
        return [_without_files(entry, variables) for entry in data]
    if not isinstance(data, dict):
        return data
    return {
        key.removesuffix("_file"): (
            {FROM_ENVIRONMENT: variables[value]} if key.endswith("_file") else _without_files(value, variables)
        )
        for key, value in data.items()
    }
