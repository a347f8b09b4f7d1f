"""Merges Helm values. Helm would replace a list; here none loses an entry."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Path = tuple[str, ...]  # keys and, within a list, an entry's identity
Settle = Callable[[Path, Any, Any], Any]  # decides between two values that cannot be merged

_ONE_SETTING = ("group_by", "accessModes", "nodeSelectorTerms")  # lists that would mean something else if joined


def identity(entry: object) -> str | None:
    """The key by which a list's entries are merged: a mount point, a name or a flag. None if the entry has none."""
    if isinstance(entry, dict):
        return next((f"[{entry[key]}]" for key in ("mountPath", "name") if key in entry), None)
    if isinstance(entry, str) and entry.startswith("--") and "=" in entry:
        return entry.partition("=")[0]
    return None


def merged(first: Any, second: Any, settle: Settle = lambda path, first, second: second, path: Path = ()) -> Any:
    """Merges two values deeply. `settle` chooses between two that cannot be merged, by default the second."""
    if isinstance(first, dict) and isinstance(second, dict):
        if "valueFrom" in first and "value" in second:  # Kubernetes refuses a variable that has both
            return second | {"value": settle((*path, "valueFrom"), first["valueFrom"], second["value"])}
        both = {key: merged(first[key], second[key], settle, (*path, key)) for key in first if key in second}
        return first | second | both
    key = path[-1] if path else ""
    if isinstance(first, list) and isinstance(second, list) and key not in _ONE_SETTING:
        if key in ("metricLabelsAllowlist", "metricAnnotationsAllowList"):
            return _allowlist([*first, *second])
        entries = list(first)
        places = {name: index for index, entry in enumerate(first) if (name := identity(entry))}
        for entry in (entry for entry in second if entry not in first):
            if (name := identity(entry)) and name in places:
                entries[places[name]] = merged(entries[places[name]], entry, settle, (*path, name))
            else:
                entries.append(entry)
        return entries
    return first if first == second else settle(path, first, second)


def _allowlist(entries: Iterable[object]) -> list[str]:
    """Merges the entries of an allow-list of labels or annotations.

    kube-state-metrics takes one entry for a resource, reads `*` only as the first label, and lets the resource `*`
    replace all others.
    """
    allowed: dict[str, list[str]] = {}
    for resource, keys in re.findall(r"([^\s,=\[\]]+)\s*=\s*\[([^\]]*)\]", ",".join(map(str, entries))):
        allowed.setdefault(resource, []).extend(filter(None, map(str.strip, keys.split(","))))
    if "*" in allowed:
        allowed = {"*": [key for keys in allowed.values() for key in keys]}
    return [f"{name}=[{'*' if '*' in keys else ','.join(dict.fromkeys(keys))}]" for name, keys in allowed.items()]


def minimal_patch(values: dict[str, Any], base: dict[str, Any]) -> dict[str, Any]:
    """The smallest patch that Helm must apply over `base` to get `values`."""
    patch = {}
    for key, value in values.items():
        if key not in base or value != base[key]:
            nested = isinstance(value, dict) and isinstance(base.get(key), dict)
            patch[key] = minimal_patch(value, base[key]) if nested else value
    return patch


def value_at(values: Any, path: str) -> Any:
    """What is at a dotted path, or None."""
    for key in path.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return values


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each scalar and list, with its dotted path as one line that is safe between backticks."""
    if isinstance(value, dict) and value:
        for key, child in value.items():
            yield from leaves(child, f"{path}.{key}" if path else key)
    elif path:
        yield " ".join(path.replace("`", "'").split()), value
