"""Which alerts make others redundant."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Inhibit:
    """While one of `sources` fires, the `targets` of its cluster with the same `equal` labels are held back."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]  # none: every other alert that has those labels
    equal: tuple[str, ...] = ()
