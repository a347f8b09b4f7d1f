"""All that a pack declares with. A pack holds data and pure functions, and imports no later stage."""

from fleetgen.model.alert_tests import Case, Trial
from fleetgen.model.context import Site
from fleetgen.model.dashboards import Board, Panel
from fleetgen.model.pack import Item, Pack
from fleetgen.model.signals import Alert, Field, KubeLabels, Metric, Record, Runbook, Source, Threshold
from fleetgen.model.simulation import Card, Device, Fault, Node, Pod, Reading, Scene, Target, Unit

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
