"""The coverage matrix's rows for what is always collected, and for what never is."""

from __future__ import annotations

from fleetgen.model import ClusterContext
from fleetgen.model.evidence import TelemetryCategory
from fleetgen.spec.sections.alloy import KERNEL_LOG


def _exporters(context: ClusterContext) -> str:
    return ", ".join(
        f"{exporter.title} (no {exporter.never_reports})" if exporter.never_reports else exporter.title
        for exporter in context.exporters
    )


def _logs(context: ClusterContext) -> str | None:
    if KERNEL_LOG.of(context.cluster):
        return "Only the GPU nodes' kernel log, where the GPU driver writes: journald, by Alloy to Loki"
    return None


GPUS = TelemetryCategory(10, "GPU use and health", _exporters)
KUBERNETES = TelemetryCategory(20, "Nodes, pods and who holds which GPU", lambda context: "kube-state-metrics")
SWITCHES = TelemetryCategory(200, "Switches and fabric managers", lambda context: None)
LOGS = TelemetryCategory(210, "Logs", _logs)
SYSLOG = TelemetryCategory(220, "Syslog and BMC event logs", lambda context: None)
TRACES = TelemetryCategory(230, "Traces and profiles", lambda context: None)
