"""What a change does to volumes and claim templates, and the steps that it then takes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from fleetgen.compiler import Compiled
from fleetgen.targets.kube_prometheus.storage.volumes import HEADING, REPLACE_STEP, Volume, volumes

_BYTES = {"": 1} | {u + i: base**n for n, u in enumerate("KMGTP", 1) for i, base in (("", 1000), ("i", 1024))}
_IN_README = f'the output\'s README, under "{HEADING}"'
_REPLACE = f'run the README\'s step "{REPLACE_STEP}" before the apply. It deletes the StatefulSet and keeps its claim.'


def volume_risks(old: Compiled, new: Compiled) -> Iterator[str]:
    yield from _sizes(old, new)
    yield from _templates(old, new)


def _by_name(compiled: Compiled) -> dict[tuple[str, str, str], Volume]:
    found = volumes(compiled.plan, compiled.cost, compiled.deployment)
    return {(volume.cluster.name, volume.cluster.stack.namespace, volume.server): volume for volume in found}


def _sizes(old: Compiled, new: Compiled) -> Iterator[str]:
    after, clusters = _by_name(new), {cluster.name for cluster in new.plan.clusters}
    for (cluster, namespace, server), was in _by_name(old).items():
        name, before = f"`{server}` in `{cluster}`", was.sizing.volume_gib
        if not (now := after.get((cluster, namespace, server))):
            if cluster in clusters and was.sizing.tier != "raw":
                delete = f"kubectl delete pvc --namespace {namespace} --selector {was.selector}"
                yield f"The claim of {name} stays, with its data, until you run `{delete}`."
            continue
        size = now.sizing.volume_gib
        if size > max(before, was.sizing.claim_gib):
            yield f"The volume of {name} must grow to {size:,} GiB. The command is in {_IN_README}."
        elif size > before:
            yield (
                f"The volume of {name} must have {size:,} GiB, up from {before:,}. Its claim template has that, but "
                f"an older claim may not. The command that grows one is in {_IN_README}."
            )
        elif size < before and now.sizing.disk_bytes:
            yield (
                f"{name} is limited to a volume of {size:,} GiB, down from {before:,}, and deletes the oldest history "
                f"that does not fit. `{now.key}: {before}` keeps it."
            )
        if was.outgrown and not was.by_operator and now.sizing.claim_gib == was.sizing.claim_gib:
            yield f"If a fleetgen that sized claim templates from the fleet installed {name}, {_REPLACE}"


def _claims(data: Any, path: str = "") -> Iterator[tuple[str, str, str | None]]:
    """The place, size and storage class of each volume claim in Helm values or an object."""
    if isinstance(data, list):
        data = dict(enumerate(data))
    if not isinstance(data, dict):
        return
    for key, value in data.items():
        if key == "resources" and isinstance(value, dict) and "storage" in (value.get("requests") or ()):
            yield path, str(value["requests"]["storage"]), data.get("storageClassName")
        else:
            yield from _claims(value, path or str(key))


def _all_claims(compiled: Compiled) -> dict[tuple[str, str], tuple[str, str | None]]:
    """The size and storage class of each claim template, by its owner's kind (empty in Helm values) and name."""
    found = {
        ("", f"`{part}` in `{cluster}`"): (size, storage_class)
        for (cluster, _), values in compiled.deployment.values.items()
        for part, size, storage_class in _claims(values)
    }
    return found | {
        (data["kind"], f"`{data['metadata']['name']}` in `{manifest.cluster or 'fleet'}`"): (size, storage_class)
        for manifest in compiled.deployment.manifests
        for data in manifest.objects
        for _, size, storage_class in _claims(data)
    }


def _templates(old: Compiled, new: Compiled) -> Iterator[str]:
    after = _all_claims(new)
    for (kind, name), (size, storage_class) in _all_claims(old).items():
        new_size, new_class = after.get((kind, name), (size, storage_class))
        changes = []
        if _bytes(new_size) != _bytes(size):
            effect = "a volume cannot shrink" if _bytes(new_size) < _bytes(size) else "no claim grows with it"
            changes.append(f"goes from {size} to {new_size}, but {effect}")
        if new_class != storage_class:
            changes.append("changes storage class, which an existing claim cannot do")
        if changes:
            replaced = "The operator replaces the StatefulSet, which restarts its pods."
            steps = f"The API server refuses that, so {_REPLACE}" if kind == "StatefulSet" else replaced
            yield f"The claim template of {name} {'; it also '.join(changes)}: see {_IN_README}. {steps}"


def _bytes(quantity: str) -> float:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([KMGTP]i?)?", quantity)
    return float(match[1]) * _BYTES[match[2] or ""] if match else 0
