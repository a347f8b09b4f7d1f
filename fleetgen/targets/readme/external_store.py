"""The README's notes on what the user must set up in a store that fleetgen does not run."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import format_duration
from fleetgen.model.storage import stores
from fleetgen.plan.model import Plan
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.targets.artifacts import LONG_TERM_STORAGE, Note


def artifacts(plan: Plan) -> Iterator[Note]:
    retention, hub = RETENTION.of(plan.fleet), HUB.of(plan.fleet)
    if retention.backend not in ("remote_write", "existing"):
        return
    kept = format_duration(retention.kept["1h"])
    text = f"The store's retention is not set from here. Dashboards expect it to keep {kept}."
    if retention.backend == "existing":
        text += (
            " Nothing is installed or sent: each Prometheus must already feed the store,"
            " `*:*` records and `ALERTS` too."
        )
    yield Note(LONG_TERM_STORAGE, text)
    if hub and not stores(plan.fleet).live.server and not plan.clusters_on("alloy"):
        labels = ", ".join(f"`{key}: {value}`" for key, value in hub.rule_labels.items())
        how = "load the files in `fleet/rules/`"
        if plan.hub.context.cluster.stack.kube_prometheus:
            how = f"have it select the PrometheusRules labelled {labels}, or {how}"
        yield Note(
            LONG_TERM_STORAGE,
            "The fleet's rules, with the alert for a silent cluster, run only if the store's own ruler takes them: "
            f"{how}.",
        )
