"""Which alerts make others redundant."""

from __future__ import annotations

from fleetgen.dataclass import dataclass


@dataclass(frozen=True)
class Inhibit:
    """While one of `sources` fires, Alertmanager mutes the cluster's `targets` that have the same `equal` labels."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]  # empty for every other alert that has the `equal` labels
    equal: tuple[str, ...] = ()
    spares: tuple[str, ...] = ()  # with no `targets`: the alerts that are not muted
