"""Reads what kubectl prints about nodes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import yaml

from fleetgen.load.limits import MAX_DEPTH
from fleetgen.load.read import FAST_LOADER
from fleetgen.problems import Check, Position, RefusedError

NOT_NODES = Check("init/not-nodes", "`--from-nodes` reads a list of nodes, one Node, or one node's labels.")

_FIX = "Give `--from-nodes` the output of `kubectl get nodes -o json`."
_LABEL = re.compile(r"([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")


@dataclass(frozen=True, eq=False)
class KubernetesNode:
    name: str
    labels: Mapping[str, str]
    capacity: Mapping[str, int]  # the resources that it counts, without those that linger at 0
    allocatable: Mapping[str, int] | None = None  # what pods can have of them; None if the input does not say
    has_status: bool = False  # whether the input gives the node's resources, and not only its labels

    def number(self, *keys: str) -> int:
        """The value of the first of these labels that holds a count, or 0 if none does."""
        return next(filter(None, (_count(self.labels.get(key, "")) for key in keys)), 0)


def listed(entries: Mapping[str, object]) -> str:
    """Labels or resources, as a message shows them."""
    return ", ".join(f"`{key}={value}`" for key, value in entries.items())


def read_nodes(text: str, file: str) -> list[KubernetesNode]:
    """The nodes in JSON or YAML text: a list of nodes, one Node, or one node's labels."""
    nodes = [node for document in _documents(text, file) for node in _nodes(document)]
    if not nodes:
        raise RefusedError(NOT_NODES(None, f"{file} holds no Kubernetes node", _FIX))
    return nodes


def _documents(text: str, file: str) -> list[Any]:
    try:
        return [json.loads(text)]
    except (ValueError, RecursionError):
        pass
    try:
        steps = (
            isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            for event in yaml.parse(text, FAST_LOADER)
        )
        if any(depth > MAX_DEPTH for depth in accumulate(steps)):
            raise RefusedError(NOT_NODES(None, f"{file} is nested more deeply than any node", _FIX))
        return list(yaml.load_all(text, FAST_LOADER))
    except yaml.YAMLError as error:
        if excerpt := _excerpt(text):
            return [excerpt]
        mark = getattr(error, "problem_mark", None)
        at = Position(file, mark.line + 1, mark.column + 1) if mark else Position(file)
        cause = f"the file is neither JSON nor YAML: {getattr(error, 'problem', 'it has a control character')}"
        raise RefusedError(NOT_NODES(at, cause, _FIX)) from None


def _excerpt(text: str) -> dict[str, str]:
    """The labels in lines that `grep` picked out of one node's JSON. A file that was cut short gives none."""
    pairs = re.findall(r'(?m)^[ \t]*"([^"\n]+)": "([^"\n]*)",?$', text)
    return dict(pairs) if len(dict(pairs)) == len(pairs) and not text.lstrip().startswith(("{", "[")) else {}


def _nodes(document: Any) -> Iterator[KubernetesNode]:
    listed = document.get("items", [document]) if isinstance(document, dict) else document
    for index, entry in enumerate(listed if isinstance(listed, list) else [], 1):
        if not isinstance(entry, dict) or entry.get("kind", "Node") != "Node":
            continue
        labels = _texts(_under(entry, "metadata", "labels") or _under(entry, "labels") or entry)
        capacity, allocatable = (_texts(_under(entry, "status", key)) for key in ("capacity", "allocatable"))
        name = _texts(_under(entry, "metadata")).get("name") or labels.get("kubernetes.io/hostname", f"node {index}")
        usable = {key: value for key, value in labels.items() if _LABEL.fullmatch(key) and _is_value(value)}
        counts, offered = _counts(capacity or allocatable or labels), _counts(allocatable) if allocatable else None
        yield KubernetesNode(name, usable, counts, offered, has_status=bool(capacity or allocatable))


def _counts(resources: Mapping[str, str]) -> dict[str, int]:
    return {resource: count for resource, text in resources.items() if (count := _count(text))}


def _under(data: Any, *path: str) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _texts(data: Any) -> dict[str, str]:
    entries = data.items() if isinstance(data, dict) else ()
    return {key: v if isinstance(v, str) else json.dumps(v) for key, v in entries if isinstance(v, str | int)}


def _is_value(text: str) -> bool:
    return "/" not in text and bool(_LABEL.fullmatch(text))


def _count(text: str) -> int:
    """Kubernetes writes a capacity of 1000 as `1k`."""
    return int(text.replace("k", "000")) if re.fullmatch(r"[0-9]{1,15}k?", text) else 0
