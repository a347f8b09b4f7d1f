"""The README's step that creates a cluster's Secrets, each with one command for all its keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen.targets.artifacts import Deployment, SecretUse, Step
from fleetgen.targets.kubernetes import create_namespace, create_secret

_TEXT = (
    "The output refers to these Secrets, and what needs a missing one does not start or is left out. Each FILE holds "
    "one key's value, with no final newline. Do this once, and skip a Secret that exists or that another tool makes."
)


def secrets_steps(deployment: Deployment) -> Iterator[Step]:
    for cluster in dict.fromkeys(use.cluster for use in deployment.secrets):
        yield _step(cluster, [use for use in deployment.secrets if use.cluster == cluster])


def _step(cluster: str, uses: Sequence[SecretUse]) -> Step:
    secrets: dict[tuple[str, str], dict[str, list[str]]] = {}
    for use in sorted(dict.fromkeys(uses), key=lambda use: (use.namespace, use.key.secret, use.key.key)):
        secrets.setdefault((use.namespace, use.key.secret), {}).setdefault(use.key.key, []).append(use.holds)
    kinds = {(use.namespace, use.key.secret): f" --type={use.kind}" for use in uses if use.kind}
    rows = ["| Namespace | Secret | Key | What it holds |", "|---|---|---|---|"]
    commands = []
    for (namespace, name), keys in secrets.items():
        rows += (f"| `{namespace}` | `{name}` | `{key}` | {', and '.join(holds)} |" for key, holds in keys.items())
        create = create_secret(name, namespace, dict.fromkeys(keys, "FILE")) + kinds.get((namespace, name), "")
        commands += [create_namespace(namespace), create]
    return Step(cluster, 10, "Create the Secrets", "\n".join([_TEXT, "", *rows]), tuple(dict.fromkeys(commands)))
