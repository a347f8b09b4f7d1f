"""All that a pack declares with. A pack holds data and pure functions, and imports no later stage."""

from fleetgen.kit.cases import Case, Trial
from fleetgen.kit.pack import Item, Pack
from fleetgen.kit.panels import Board, Panel
from fleetgen.kit.scenes import Card, Device, Fault, Node, Pod, Reading, Scene, Target, Unit
from fleetgen.kit.signals import Alert, Field, KubeLabels, Metric, Record, Runbook, Source, Threshold
from fleetgen.kit.site import Site

__all__ = [
    "Alert",
    "Board",
    "Card",
    "Case",
    "Device",
    "Fault",
    "Field",
    "Item",
    "KubeLabels",
    "Metric",
    "Node",
    "Pack",
    "Panel",
    "Pod",
    "Reading",
    "Record",
    "Runbook",
    "Scene",
    "Site",
    "Source",
    "Target",
    "Threshold",
    "Trial",
    "Unit",
]
