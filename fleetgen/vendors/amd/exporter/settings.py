"""How AMD's device-metrics-exporter runs in one cluster, as the spec says."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from fleetgen.dataclass import dataclass
from fleetgen.problems import Position
from fleetgen.spec.raw import RawValues

OPERATOR_CHART = "gpu-operator-charts"
EXPORTER_CHART = "device-metrics-exporter-charts"
OPERATOR_RELEASE = "amd-gpu-operator"
EXPORTER_RELEASE = "amd-exporter"
TESTED_VERSION = "v1.5.1"  # of both charts and of the exporter, which AMD releases together
DEFAULT_DEVICE_CONFIG = "default"  # the only name that the operator's chart gives
# It does not start with `fleetgen-`, so that the README's command for pruning the stack's namespace spares it.
CONFIG_MAP = "amd-exporter-fleetgen"

# Paths in the charts' values.
OPERATOR_EXPORTER = "deviceConfig.spec.metricsExporter"
OPERATOR_CONFIG = f"{OPERATOR_EXPORTER}.config.name"
CHART_CONFIG = "configMap"


@dataclass(frozen=True)
class AmdSettings:
    """How AMD's exporter runs in one cluster."""

    install: Literal["operator", "chart", "existing"]
    job: str  # the `job` label of the generated scrape
    namespace: str
    selector: Mapping[str, str]  # its Service's labels
    port: str | int  # that Service's port by name, or the container's by number
    at: Position
    version: str | None  # of the chart that installs it, if the spec names one
    device_config: str  # the name of the operator's DeviceConfig that runs it
    raw: RawValues  # the user's values for the chart that installs it
    config: Mapping[str, Any]  # the user's own config.json; empty if the spec names none
    prefix: str  # what it puts before each metric's name, which the scrape takes off
    # The cluster may have queries on it already, so it keeps its fields and any monitor that it has.
    has_other_readers: bool
