"""The types that packs declare with. A pack holds data and pure functions, and imports no later stage."""

from fleetgen.model.alert_tests import AlertTest, TestContext
from fleetgen.model.context import ClusterContext
from fleetgen.model.dashboards import Dashboard, Panel
from fleetgen.model.metrics import KubeLabels, Metric, Source
from fleetgen.model.pack import Declaration, Pack
from fleetgen.model.remedies import Remedy
from fleetgen.model.rules import Alert, Record, Runbook, Threshold
from fleetgen.model.simulation import Fault, Sample, SimCard, SimCluster, SimDevice, SimNode, SimPod, SimTarget, SimUnit

__all__ = [
    "Alert",
    "AlertTest",
    "ClusterContext",
    "Dashboard",
    "Declaration",
    "Fault",
    "KubeLabels",
    "Metric",
    "Pack",
    "Panel",
    "Record",
    "Remedy",
    "Runbook",
    "Sample",
    "SimCard",
    "SimCluster",
    "SimDevice",
    "SimNode",
    "SimPod",
    "SimTarget",
    "SimUnit",
    "Source",
    "TestContext",
    "Threshold",
]
