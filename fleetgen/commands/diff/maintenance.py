"""Describes the `maintenance` windows that a change adds or removes."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.commands.diff.wording import code, first_few
from fleetgen.spec.fleet import Fleet, selector_text
from fleetgen.spec.sections.maintenance import Window, windows_in


def _described(window: Window, cluster: str) -> str:
    if window.nodes:
        nodes = first_few(window.nodes)
    elif window.pool:
        nodes = f"every node of the pool {code(window.pool)}"
    else:
        nodes = f"every node with {code(selector_text(window.selector))}"
    return f"{nodes} in {code(cluster)}, {window.term}" + (f" ({code(window.reason)})" if window.reason else "")


def _windows(fleet: Fleet) -> dict[tuple[str, tuple[str, ...]], str]:
    """Each window in words. The key has all its nodes, of which the words name only the first few."""
    found = ((_described(w, c.name), w.nodes) for c in fleet.clusters for w in windows_in(fleet, c.name))
    return {(text, nodes): text for text, nodes in found}


def window_changes(old: Fleet | None, new: Fleet) -> Iterator[str]:
    """A window that changes is shown as one removed and one added."""
    before, after = _windows(old) if old else {}, _windows(new)
    yield from (f"Added: {text}. Node and card alerts are quiet then." for k, text in after.items() if k not in before)
    yield from (f"Removed: {text}." for key, text in before.items() if key not in after)
