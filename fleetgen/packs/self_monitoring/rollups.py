"""Whether the rollups that the long-term tiers keep are being recorded."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Pack, Runbook, TestContext
from fleetgen.spec.sections.retention import RETENTION


def _rollup_cases(test: TestContext) -> Iterator[AlertTest]:
    live, rollup = "cluster:gpus_installed:sum", "cluster:gpus_installed:avg5m"
    yield AlertTest(
        "the rollups stop", True, given={live: (8, 8), rollup: (8, None)}, grace=10 * MINUTE, settle=5 * MINUTE
    )
    yield AlertTest("the rollups are recorded", False, given={live: (8, 8), rollup: (8, 8)})


PACK = Pack(
    "rollup-health",
    (
        Alert(
            "GPURollupsAbsent",
            "A cluster records the GPU ledger, but not the rollups of it that the long-term tiers keep.",
            "warning",
            30 * MINUTE,
            "count(cluster:gpus_installed:sum) unless count(last_over_time(cluster:gpus_installed:avg5m[15m]))",
            labels=(),
            summary="No rollups are being recorded.",
            description="Nothing new reaches the long-term tiers, so GPU-hours and costs have a gap.",
            runbook=Runbook(
                means="The group `fleetgen.rollups-5m` is not loaded, or it fails.",
                affects="GPU-hours and costs over long ranges.",
                confirm="```sh\nkubectl get prometheusrule -A | grep fleetgen-rollups-5m\n```",
                act="Apply the cluster's manifests again. If the object is there, look for an event on it from the "
                "Prometheus operator.",
            ),
            cases=_rollup_cases,
            dashboard="pipeline",
        ),
    ),
    enabled=lambda context: RETENTION.of(context.fleet).backend is not None,
)
