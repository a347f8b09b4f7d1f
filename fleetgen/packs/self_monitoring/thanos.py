"""Thanos: whether blocks reach the bucket, and are compacted there."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, ClusterContext, Pack, Runbook
from fleetgen.packs.self_monitoring.common import OUR_STORES, broken_and_healthy_cases, is_hub_cluster, server_metric
from fleetgen.spec.sections.retention import RETENTION


def _has_thanos(context: ClusterContext) -> bool:
    return RETENTION.of(context.fleet).backend == "thanos"


COMPACTOR = Pack(
    "thanos-compactor",
    (
        server_metric("thanos_compact_halted", "gauge"),
        Alert(
            "GPUThanosCompactorHalted",
            "The Thanos compactor has stopped working, though it still runs.",
            "warning",
            15 * MINUTE,
            f"max(thanos_compact_halted{{{OUR_STORES}}}) == 1",
            labels=(),
            summary="The Thanos compactor has halted.",
            description="Nothing is compacted, downsampled or deleted.",
            runbook=Runbook(
                means="The compactor met an error that it will not retry, such as overlapping blocks or a full volume.",
                affects="The bucket grows, and the 5m and 1h tiers get nothing new.",
                confirm="```sh\nkubectl get pods -A | grep fleetgen-thanos-compact\n"
                "kubectl logs -n STACK_NAMESPACE fleetgen-thanos-compact-0 | grep -i halt\n```",
                act="Fix the error that the log names, then delete the compactor's pod. "
                "Overlaps come from two clusters with the same external labels, or from a second compactor "
                "on the bucket.",
            ),
            cases=broken_and_healthy_cases(f"thanos_compact_halted{{{OUR_STORES}}}", healthy=0, broken=1),
            dashboard="pipeline",
        ),
    ),
    enabled=lambda context: _has_thanos(context) and is_hub_cluster(context),
)
SIDECAR = Pack(
    "thanos-sidecar",
    (
        server_metric("thanos_shipper_upload_failures_total", "counter"),
        Alert(
            "GPUThanosUploadFailing",
            "A Thanos sidecar or the ruler cannot upload its blocks.",
            "warning",
            30 * MINUTE,
            "max by (instance) (increase(thanos_shipper_upload_failures_total[15m])) > 0",
            labels=("instance",),
            summary="Blocks do not reach the Thanos bucket.",
            description="Uploads from {{ $labels.instance }} fail.",
            runbook=Runbook(
                means="The bucket is unreachable, or refuses the credentials.",
                affects="Every tier: a block that is not uploaded within `retention.local` is lost.",
                confirm="```sh\nkubectl get pods -A -l app.kubernetes.io/name=prometheus\n"
                "kubectl logs -n STACK_NAMESPACE -l app.kubernetes.io/name=prometheus -c thanos-sidecar "
                "--tail=100\n```",
                act="Correct the Secret that `retention.bucket` names, or the bucket's policy, and restart the pod.",
            ),
            cases=broken_and_healthy_cases(
                'thanos_shipper_upload_failures_total{instance="sidecar"}', healthy=0, broken=0.03, instance="sidecar"
            ),
            dashboard="pipeline",
        ),
    ),
    enabled=_has_thanos,
)
