"""The coverage matrix's rows for what is always collected, and for what never is."""

from __future__ import annotations

from fleetgen.model.evidence import Category

GPUS = Category(10, "GPU use, health, NVLink and PCIe", lambda context: ", ".join(e.title for e in context.exporters))
KUBERNETES = Category(20, "Nodes, pods and who holds which GPU", lambda context: "kube-state-metrics")
SWITCHES = Category(200, "Switches and fabric managers", lambda context: None)
LOGS = Category(210, "Logs", lambda context: None)
SYSLOG = Category(220, "Syslog and BMC event logs", lambda context: None)
TRACES = Category(230, "Traces and profiles", lambda context: None)
