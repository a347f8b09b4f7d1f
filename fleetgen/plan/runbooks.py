"""Completes the alerts' runbooks with the commands of each vendor that the fleet has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fleetgen.model import Alert, Pack, Runbook
from fleetgen.model.pack import declared_by
from fleetgen.model.rules import VendorSteps


def runbooks(packs: Sequence[Pack]) -> dict[str, Runbook]:
    """Each alert's runbook, by the alert's name. Where there are several vendors, each one's steps name it."""
    found = {alert.name: alert.runbook for alert in declared_by(packs, Alert)}
    several = len({pack.vendor for pack in packs if pack.vendor}) > 1
    for pack in packs:
        heading = f"On {pack.vendor.title} nodes:" if several and pack.vendor else ""
        for steps in declared_by([pack], VendorSteps):
            for name in found.keys() & steps.alerts:
                found[name] = replace(
                    found[name],
                    confirm=_extended(found[name].confirm, heading, steps.confirm),
                    act=_extended(found[name].act, heading, steps.act),
                )
    return found


def _extended(text: str, heading: str, more: str) -> str:
    return "\n\n".join(filter(None, (text, heading, more))) if more else text
