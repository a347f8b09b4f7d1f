"""The alert on held GPUs that stay unmeasured although their exporter seems healthy."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Fault, Pack, Record, Remedy, Runbook, TestContext
from fleetgen.model.queries import on_pools
from fleetgen.packs.allocation.providers import untraced
from fleetgen.promql.text import bracket, combined, substitute
from fleetgen.spec.allocation import DEVICE_PLUGIN
from fleetgen.spec.vendor import Vendor

UNATTRIBUTED = Fault(
    "pods-unattributed", "node", {"attributes_pods": False}, "The exporter cannot tell who holds its cards."
)
IMPOSSIBLE = Fault("impossible-values", "card", {"impossible_values": 1}, "The card reports a utilization of 2619%.")


def _naming_one_holder(context: ClusterContext) -> list[Vendor]:
    return [exporter.vendor for exporter in context.exporters if not exporter.names_every_holder(context)]


def _unexplained(context: ClusterContext) -> str:
    """Held GPUs that are unmeasured for no known reason.

    Every new pod is unmeasured for a moment, and absent, missing, frozen and stuck telemetry have their own alerts.
    """
    pods = "pod:gpus_unmeasured:sum > 0.001 and pod:gpus_unmeasured:sum offset $window > 0.001"
    if untraced(context):
        pods += "\nunless on ($pod) pod:gpu_untraced:info"
    expr = substitute(
        """
        sum by (node) $pods
        and on (node) max by (node) (node:gpus_reporting:sum) >= on (node) $cards
        and on (node) node:gpu_watched:info
        unless on (node) gpu:frozen:info
        unless on (node) gpu:activity_stuck:info{field="profiling"}
        """,
        pods=bracket(pods),
        cards=combined("min", "node", ["node:gpus_expected:sum", "node:gpu_cards:max"]),
    )
    # An exporter that is not told of sharing credits each card to one of its holders, by design.
    if vendors := _naming_one_holder(context):
        pools = [pool for pool in context.pools_by(DEVICE_PLUGIN) if pool.vendor in vendors]
        shared = on_pools(context, "node:gpu_replicas:max > 1", pools)
        return f"{expr}\nunless on (node) {shared}"
    return expr


def _cases(test: TestContext) -> Iterator[AlertTest]:
    if not test.pool or test.pool.plugin_replicas == 1 or test.pool.vendor not in _naming_one_holder(test.context):
        if not test.pool or not test.context.providers[test.pool.allocation.name].holders:
            yield AlertTest("the exporter sees no pods", True, (UNATTRIBUTED,), settle=2 * MINUTE)
        yield AlertTest("a card's values are impossible", True, (IMPOSSIBLE,), settle=2 * MINUTE)
        yield AlertTest("nothing is wrong", False)


PACK = Pack(
    "unmeasured",
    (
        *(UNATTRIBUTED, IMPOSSIBLE),
        Record(
            "node:gpus_unexplained:sum",
            "Held GPUs that stay unmeasured while all of the node's cards report. No series while there are none.",
            _unexplained,
            lambda context: 0,
        ),
        Alert(
            "GPUUsageUnmeasured",
            "All of a node's cards report, but the exporter does not say who holds them, or gives impossible values.",
            "warning",
            10 * MINUTE,
            "node:gpus_unexplained:sum > 0",
            labels=("node",),
            summary="The use of held GPUs on {{ $labels.node }} is not measured.",
            description="{{ $value | humanize }} GPUs on {{ $labels.node }} are held and report, but give no "
            "usable activity.",
            runbook=Runbook(
                means="The GPU exporter's series name no pod or the wrong one, or give an activity that is impossible: "
                "outside 0-100%, or 0 on a card that draws the power of a working one.",
                affects="The pods' teams are billed, but nobody can tell whether their GPUs are busy or stranded.",
                confirm="`fleetgen doctor` names the cause.",
                act="- If the series have no `pod` label, the exporter cannot reach the kubelet, or the device "
                "plugin's ids are not those that it expects.\n"
                "- If they have `exported_pod` instead, another monitor scrapes the exporter in place of the generated "
                "one.\n- If the values are impossible, delete the exporter's pod. No job is disturbed.",
            ),
            remedy=Remedy("configure"),
            cases=_cases,
            dashboard="pipeline",
            slow=True,
        ),
    ),
)
