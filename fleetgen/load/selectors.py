"""Tells how the nodes of two selectors relate."""

from __future__ import annotations

from fleetgen.spec.fleet import Selector


def covers(broad: Selector, narrow: Selector) -> bool:
    """Whether `broad` matches every node that `narrow` matches."""
    return all(key in narrow and set(narrow[key]) <= set(values) for key, values in broad.items())


def disjoint(first: Selector, second: Selector) -> bool:
    """Whether no node can match both."""
    return any(key in second and set(values).isdisjoint(second[key]) for key, values in first.items())
