"""A cluster's `alertmanager.yml`, and the README's step that runs it."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.model.plain import ALERTMANAGER_FILE
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.routing import NOBODY, routes
from fleetgen.spec.sections.plain import PLAIN
from fleetgen.spec.sections.receivers import WATCHDOG
from fleetgen.targets.alertmanager.configuration import configuration, receivers_of, receivers_secrets, secrets_of
from fleetgen.targets.artifacts import Artifact, DataFile, Step, listed
from fleetgen.targets.plain.prometheus import alertmanager_urls

_REPEAT_INTERVAL = "12h"  # kube-prometheus-stack's, so that every stack of a fleet reminds alike


def artifacts(plan: Plan, cluster: ClusterPlan) -> Iterator[Artifact]:
    where = f"Prometheus sends its alerts to {listed(list(alertmanager_urls(cluster)))}."
    if not (tree := list(routes(plan))):
        yield Step(cluster.name, 55, "Have an Alertmanager ready", f"{where} `stack.plain.alertmanagers` changes that.")
        return
    heartbeat = watchdog.receiver if (watchdog := WATCHDOG.of(plan.fleet)) else NOBODY
    receivers, folder = receivers_of(plan.fleet, tree, heartbeat), PLAIN.of(cluster.context.cluster).secrets_folder
    config = configuration(cluster, tree, receivers, heartbeat, secrets_folder=folder)
    config["route"] = {"repeat_interval": _REPEAT_INTERVAL, **config["route"]}
    path = f"{names.folder(cluster.name)}/{ALERTMANAGER_FILE}"
    yield DataFile(path, config)
    yield from receivers_secrets(cluster, receivers)
    paragraphs = [
        f"{where} **`{ALERTMANAGER_FILE}` takes the place of yours**, and routes your own alerts by their `severity` "
        "too. To keep your file, copy this one's routes, receivers and inhibitions into it."
    ]
    files = [f"- `{folder}/{secret}/{key}`" for secret, keys in secrets_of(receivers.values()).items() for key in keys]
    if files:
        paragraphs += [
            "Alertmanager reads these files only when it sends, so it starts without them. In a pod, mount each "
            "Secret at its folder.",
            "\n".join(files),
        ]
    commands = (f"alertmanager --config.file={path} --storage.path=DATA_FOLDER",)
    yield Step(cluster.name, 55, "Run Alertmanager", "\n\n".join(paragraphs), commands)
