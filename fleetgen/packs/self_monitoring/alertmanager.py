"""Whether a cluster's Prometheus has an Alertmanager, through which to reach the spec's receivers."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, Pack, Runbook
from fleetgen.model.storage import STORE_JOB
from fleetgen.packs.self_monitoring.common import broken_and_healthy_cases, has_prometheus, server_metric
from fleetgen.promql.text import quote
from fleetgen.spec.sections.receivers import RECEIVERS

_DISCOVERED = "prometheus_notifications_alertmanagers_discovered"

PACK = Pack(
    "alertmanager",
    (
        server_metric(_DISCOVERED, "gauge", series=1),
        Alert(
            "GPUAlertmanagerAbsent",
            "The cluster's Prometheus knows no Alertmanager, so none of its alerts is delivered.",
            "critical",
            10 * MINUTE,
            f"max({_DISCOVERED}{{job!={quote(STORE_JOB)}}}) == 0",
            labels=(),
            summary="Prometheus has no Alertmanager.",
            description="No alert of this cluster reaches a receiver.",
            runbook=Runbook(
                means="Alertmanager has no pod with an address. Its pod waits for ever if a receiver's Secret is "
                "missing.",
                affects="Every page and ticket of the cluster, this one too. It shows only in Prometheus and on the "
                "dashboards, so give the spec a `watchdog`, whose receiver notices the silence.",
                confirm="```sh\nkubectl describe pods -n STACK_NAMESPACE -l app.kubernetes.io/name=alertmanager\n```",
                act="Create the Secrets that the output's README names, or mend what the pod's events say.",
            ),
            cases=broken_and_healthy_cases(_DISCOVERED, healthy=1, broken=0),
            dashboard="pipeline",
        ),
    ),
    enabled=lambda context: bool(RECEIVERS.of(context.fleet)) and has_prometheus(context),
    group="pipeline",
)
