"""Reads what kubectl prints about nodes, with any ResourceSlices and pods beside them."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate
from typing import Any

import yaml

from fleetgen.commands.init.objects import SliceDevices, kai_nodes, slice_devices, texts, under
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
    annotations: Mapping[str, str] = field(default_factory=dict)
    slices: Mapping[str, SliceDevices] = field(default_factory=dict)  # by DRA driver
    kai_pods: bool | None = None  # whether pods have KAI Scheduler's fractions here; None if the input has no pods

    def offers(self, resources: str) -> bool:
        """Whether pods can have a resource that this regex matches. A plugin that has gone leaves its capacity."""
        return any(
            re.fullmatch(resources, name) for name in (self.capacity if self.allocatable is None else self.allocatable)
        )

    def number(self, *keys: str) -> int:
        """The value of the first of these labels that holds a count, or 0 if none does."""
        return next(filter(None, (_count(self.labels.get(key, "")) for key in keys)), 0)


def listed(entries: Mapping[str, object]) -> str:
    """Labels or resources, as a message shows them."""
    return ", ".join(f"`{key}={value}`" for key, value in entries.items())


def read_nodes(text: str, file: str) -> list[KubernetesNode]:
    """The nodes in JSON or YAML text: a list of nodes, one Node, or one node's labels."""
    return nodes_in(_documents(text, file), file)


def nodes_in(documents: Iterable[Any], file: str) -> list[KubernetesNode]:
    objects = defaultdict(list)
    for document in documents:
        for kind, entry in _objects(document):
            objects[kind].append(entry)
    if not objects["Node"]:
        raise RefusedError(NOT_NODES(None, f"{file} holds no Kubernetes node", _FIX))
    slices, with_kai = slice_devices(objects["ResourceSlice"]), kai_nodes(objects["Pod"])
    return [
        replace(node, slices=slices.get(node.name, {}), kai_pods=node.name in with_kai if objects["Pod"] else None)
        for node in (_node(entry, index) for index, entry in enumerate(objects["Node"], 1))
    ]


def _json_documents(text: str) -> Iterator[Any]:
    """The JSON values in a text, which has several if the output of several commands was joined."""
    text = text.strip()
    while text:
        document, end = json.JSONDecoder().raw_decode(text)
        yield document
        text = text[end:].lstrip()


def _documents(text: str, file: str) -> list[Any]:
    try:
        return list(_json_documents(text))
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


def _objects(document: Any) -> Iterator[tuple[str, Any]]:
    """Each object with its kind. The items of a list from the API, such as a `PodList`, do not state their own."""
    listed = document.get("items", [document]) if isinstance(document, dict) else document
    usual = texts(document).get("kind", "").removesuffix("List") or "Node"
    for entry in listed if isinstance(listed, list) else []:
        if isinstance(entry, dict):
            yield texts(entry).get("kind", usual), entry


def _node(entry: Any, index: int) -> KubernetesNode:
    labels = texts(under(entry, "metadata", "labels") or under(entry, "labels") or entry)
    capacity, allocatable = (texts(under(entry, "status", key)) for key in ("capacity", "allocatable"))
    return KubernetesNode(
        name=texts(under(entry, "metadata")).get("name") or labels.get("kubernetes.io/hostname", f"node {index}"),
        labels={key: value for key, value in labels.items() if _is_label(key, value)},
        capacity=_counts(capacity or allocatable or labels),
        allocatable=_counts(allocatable) if allocatable else None,
        has_status=bool(capacity or allocatable),
        annotations=texts(under(entry, "metadata", "annotations")),
    )


def _counts(resources: Mapping[str, str]) -> dict[str, int]:
    return {resource: count for resource, text in resources.items() if (count := _count(text))}


@lru_cache(maxsize=4096)  # nodes share most of their labels
def _is_label(key: str, value: str) -> bool:
    return "/" not in value and bool(_LABEL.fullmatch(key) and _LABEL.fullmatch(value))


def _count(text: str) -> int:
    """Kubernetes writes a capacity of 1000 as `1k`."""
    return int(text.replace("k", "000")) if re.fullmatch(r"[0-9]{1,15}k?", text) else 0
