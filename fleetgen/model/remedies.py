"""What mends the fault behind a node's or card's alert. Runbooks and `fleetgen remediate` both follow from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from fleetgen.dataclass import dataclass

# `now`: the node's jobs are evicted. `when-free`: it is cordoned, and its jobs may finish. `if-confirmed`: the alert
# has harmless causes too, so a person decides. `never`: the fault is mended while the jobs run.
Drain = Literal["now", "when-free", "if-confirmed", "never"]
Action = Literal["reset", "reboot", "inspect", "replace", "restart", "configure", "investigate"]
# An active check, named as in the label `fleetgen/check`: the cards' diagnostics, or their communication test.
ReturnCheck = Literal["diag", "nccl"]

ACTIONS: Mapping[Action, str] = {
    "reset": "reset the card",
    "reboot": "reboot the node",
    "inspect": "have the hardware inspected",
    "replace": "have the faulty part replaced",
    "restart": "restart the pod that is at fault",
    "configure": "correct the configuration",
    "investigate": "find the cause",
}


@dataclass(frozen=True)
class Remedy:
    """What a person does about a fault, whether the node is drained for it, and which checks return it to service."""

    action: Action
    drain: Drain = "never"
    checks: tuple[ReturnCheck, ...] = ()
    otherwise: Action | None = None  # what a person does if the fault stays or comes back
    label: str = ""  # the alert's label, such as `xid`, whose value may call for another remedy
    by_value: Mapping[str, Remedy] = field(default_factory=dict)  # those other remedies

    def __post_init__(self) -> None:
        if bool(self.checks) == (self.drain == "never"):
            raise ValueError("a remedy has checks if, and only if, it may drain the node")
        if bool(self.label) != bool(self.by_value):
            raise ValueError("a remedy has both `label` and `by_value`, or neither")

    def for_labels(self, labels: Mapping[str, str]) -> Remedy:
        """The remedy for one alert, or for one series of `node:gpu_fault:info`."""
        return self.by_value.get(labels.get(self.label, ""), self)

    @property
    def drains(self) -> bool:
        """Whether the alert alone is reason enough to take the node out of service."""
        return self.drain in ("now", "when-free")


@dataclass(frozen=True)
class RemedySteps:
    """How one vendor's cards are reset and tested, in Markdown, for each runbook whose remedy calls for that."""

    reset: str
    checks: str = ""
