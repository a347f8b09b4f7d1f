"""Changes to a spec that fleetgen proposes: it loads the spec as if they were made, and says where to write them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from fleetgen.dataclass import dataclass
from fleetgen.load.yaml_nodes import YamlNode
from fleetgen.problems import Position

# Nested mappings that are merged into the spec's. A scalar replaces what is there, and None switches its key off.
Patch = Mapping[str, Any]


@dataclass(frozen=True)
class PatchLine:
    """One line of YAML, and its place in a spec."""

    under: tuple[str, ...]  # the keys of the mapping that takes it; none for the top level
    text: str
    replaces: bool  # the mapping has the line's key already
    at: Position  # of that key, or else of the mapping's own

    @property
    def place(self) -> str:
        parent = f"under `{'.'.join(self.under)}`" if self.under else "at the top level"
        if self.replaces:
            return f"{parent}, in place of the key at {self.at.file}:{self.at.line}"
        return f"{parent}, at {self.at.file}:{self.at.line}" if self.under else parent

    def data(self) -> dict[str, Any]:
        where = {"file": self.at.file, "line": self.at.line}
        return {"text": self.text, "under": self.under, "replaces": self.replaces, **where}


def combined(*patches: Patch) -> Patch:
    """One patch that does what these do in turn."""
    result: dict[str, Any] = {}
    for key, value in (entry for patch in patches for entry in patch.items()):
        nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = combined(result[key], value) if nested else value
    return result


def node_at(root: YamlNode, *keys: str) -> YamlNode | None:
    """The value that the spec gives under these keys, if any."""
    for key in keys:
        if not (entry := (root.entries or {}).get(key)):
            return None
        root = entry[1]
    return None if root.null else root


def patched(node: YamlNode, patch: Patch) -> YamlNode:
    """A copy of the node with the patch merged in. What is new has the position of what it is added to."""
    entries = dict(node.entries or {})
    for key, value in patch.items():
        at, old = entries.get(key, (node.at, YamlNode(node.at)))
        if isinstance(value, Mapping):
            entries[key] = at, patched(old, value)
        else:
            entries[key] = at, YamlNode(old.at, value if isinstance(value, str) else _flow(value), plain=True)
    return replace(node, text=None, plain=False, entries=entries, elements=None)


def spec_lines(
    node: YamlNode, patch: Patch, under: tuple[str, ...] = (), at: Position | None = None
) -> Iterator[PatchLine]:
    """The lines that make the patch. Each goes into the innermost mapping that the spec has, so it repeats no key."""
    for key, value in patch.items():
        key_at, old = (node.entries or {}).get(key, (None, None))
        if old and old.entries and isinstance(value, Mapping):
            yield from spec_lines(old, value, (*under, key), key_at)
        else:
            yield PatchLine(under, f"{_flow(key)}: {_flow(value)}", old is not None, key_at or at or node.at)


def _flow(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(inner)}" for key, inner in value.items()) + "}"
    return value if isinstance(value, str) and re.fullmatch(r"\w[\w.-]*", value, re.ASCII) else json.dumps(value)
