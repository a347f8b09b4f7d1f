"""Alerts on missing exporters, cards and nodes. Each node is checked against Kubernetes and the spec."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import HOUR, MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    KubeLabels,
    Pack,
    Record,
    Remedy,
    Runbook,
    TestContext,
)
from fleetgen.model.evidence import Evidence
from fleetgen.model.exporters import EXPORTER
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.pages import TEAM_NOTICE, asked, listing
from fleetgen.model.queries import from_pools, on_pools
from fleetgen.packs.allocation.providers import except_on
from fleetgen.packs.availability.common import CARD_LOST, NO_INVENTORY
from fleetgen.packs.common import CHECK_CARD, NOT_READY
from fleetgen.promql.text import bracket, constants, first_of, quote, substitute
from fleetgen.spec.allocation import ALLOCATIONS, DRA
from fleetgen.vendors import all_vendors

ABSENT = Fault("exporter-absent", "node", {EXPORTER: "absent"}, "Prometheus has no target for the node's exporter.")
DOWN = Fault("exporter-down", "node", {EXPORTER: "down"}, "The node's exporter does not answer.")
FROZEN = Fault("exporter-frozen", "node", {EXPORTER: "frozen"}, "The exporter repeats its last values.")
PAUSED = Fault(
    "exporter-paused",
    "node",
    {
        "labels": {vendor.pause_label: "paused-for-driver-upgrade" for vendor in all_vendors() if vendor.pause_label},
        EXPORTER: "absent",
    },
    "The vendor's operator takes the exporter away for an upgrade.",
)
REPARTITIONED = Fault(
    "cards-repartitioned",
    "node",
    {
        "labels": {vendor.pause_label: "paused-for-mig-change" for vendor in all_vendors() if vendor.pause_label},
        EXPORTER: "absent",
        "device_plugin": "absent",
    },
    "The vendor's operator stops the exporter and the device plugin for ten minutes, to partition the cards anew.",
    lasts=10 * MINUTE,
)
PASSTHROUGH = Fault(
    "vm-passthrough",
    "node",
    {
        "labels": dict(vendor.passthrough_label for vendor in all_vendors() if vendor.passthrough_label),
        EXPORTER: "absent",
        "device_plugin": "absent",
    },
    "The node's cards go to virtual machines, so it runs no exporter and no device plugin.",
)
UNLABELLED = Fault("node-unlabelled", "node", {"unlabelled": True}, "The node loses the labels that put it in a pool.")

_NO_DATA = "The node's jobs run on, but their GPUs count as unmeasured, and no hardware alert can fire for its cards."


def _expected_cards(context: ClusterContext) -> str:
    cards = first_of(
        [*from_pools(context, lambda pool: pool.gpus_per_node.fixed), "max by (node) (node:gpu_cards:max)"], "node"
    )
    hiding = [exporter.vendor for exporter in context.exporters if exporter.hides_free_cards(context)]
    if hiding:
        # Such an exporter is sure to report only the held cards. All are expected where Kubernetes shows a loss: it
        # counts fewer cards than the spec, or has an unhealthy device while a pod's card does not report.
        # A resource with nothing allocatable is a former one, or its device plugin is restarting.
        held = """
            (
              (ceil(max by (node) (node:gpus_allocated:sum) - 0.001) > 0 or group by (node) (pod:gpu_share:ratio))
              unless on (node) node:gpu_cards:max < on (node) node:gpu_cards_claimed:max{source="spec"}
              unless on (node) (
                (node:gpu_units_allocatable:sum > 0) < on (node, resource) node:gpu_units:sum
                and on (node) sum by (node) (pod:gpu_share:ratio) < max by (node) (node:gpus_allocated:sum) - 0.001
              )
            )
            """
        cards = first_of(
            [on_pools(context, substitute(held), [pool for pool in context.pools if pool.vendor in hiding]), cards],
            on="node",
        )
    for unseen in _unseen(context):
        cards = first_of([f"{bracket(cards)} - on (node) {unseen}", cards], on="node")
    return f"{bracket(cards)}\nand on (node) node:gpu_watched:info"


def _unseen(context: ClusterContext) -> list[str]:
    return [provider.unseen(context) for provider in context.providers.values() if provider.unseen]


def _pause_labels(context: ClusterContext) -> list[str]:
    labels = [vendor.pause_label for vendor in context.cluster.vendors]
    labels += [pool.vendor.dra_pause_label for pool in context.pools_by(DRA)]
    return list(dict.fromkeys(filter(None, labels)))


def _paused(context: ClusterContext) -> str:
    labels = map(names.state_label, _pause_labels(context))
    return first_of([f'group by (node) (kube_node_labels{{{label}=~"paused-.*"}})' for label in labels])


def _watched(context: ClusterContext) -> str:
    nodes = """
        group by (node) (node:gpu_pool:info)
        and on (node) kube_node_status_condition{condition="Ready", status="true"} > 0
        unless on (node) time() - kube_node_created < 15 * 60
        unless on (node) node:gpu_passthrough:info
        unless on (node) node:gpu_exporter_disabled:info
        unless on (node) (node:gpu_exporter_paused:info unless node:gpu_exporter_paused:info offset 1h)
        """
    with_cards = substitute(nodes) + "".join(
        f"\nunless on (node) ({unseen} unless {unseen} < max by (node) (node:gpu_cards:max))"
        for unseen in _unseen(context)
    )
    return except_on(context, with_cards, lambda provider: not ALLOCATIONS[provider.name].has_exporter)


def _fault_and_health(fault: Fault, name: str) -> tuple[AlertTest, ...]:
    return AlertTest(name, True, (fault,), clears=10 * MINUTE), AlertTest("nothing is wrong", False)


def _absent_cases(test: TestContext) -> Iterator[AlertTest]:
    yield from _fault_and_health(ABSENT, "the exporter is gone")
    vendor = (test.pool or test.context.pools[0]).vendor
    if vendor.passthrough_label:
        yield AlertTest("the node's cards go to virtual machines", False, (PASSTHROUGH,))
    pause_label = vendor.pause_label
    # A pause would take a node out of a pool that selects on the pause label, so that pool has no such test.
    if pause_label and not (test.pool and pause_label in test.pool.selector):
        yield AlertTest("the operator's pause outlasts an hour", True, (PAUSED,), grace=HOUR)


def _missing_cases(test: TestContext) -> tuple[AlertTest, ...]:
    cards = (test.pool and test.pool.gpus_per_node.fixed) or 2
    return (
        AlertTest("a card stops reporting", True, (CARD_LOST,), cards=cards),
        AlertTest("the exporter is down", False, (DOWN,), cards=cards),
    )


def _minimum_cases(test: TestContext) -> Iterator[AlertTest]:
    if test.pool and (least := test.pool.nodes.min):
        series = f"pool:gpu_nodes:sum{{pool={quote(test.pool.name)}}}"
        yield AlertTest("a node is gone", True, given={series: (least, least - 1)}, labels={"pool": test.pool.name})
        yield AlertTest("the pool is at its minimum", False, given={series: (least + 1, least)})


EXPORTER_ABSENT = Alert(
    "GPUExporterAbsent",
    "Prometheus has no GPU exporter to scrape on a Ready GPU node. A node's first 15 minutes do not count, "
    "nor does the first hour for which the vendor's operator pauses the exporter. Nor does a node that has no exporter "
    "by design: one for virtual machines, or one whose label switches the exporter off.",
    "critical",
    10 * MINUTE,
    "max by (node) (node:gpu_watched:info) unless on (node) up{$exporter}",
    labels=("node",),
    summary="GPU node {{ $labels.node }} has no exporter.",
    description="Kubernetes lists {{ $labels.node }} as a Ready GPU node, but Prometheus has no target on it.",
    runbook=Runbook(
        means="Prometheus does not try to scrape a GPU exporter on this node. Either no exporter pod runs on it or, "
        "if every GPU node alerts, Prometheus does not select the exporter's ServiceMonitor.",
        affects=_NO_DATA,
        confirm="Check that the exporter's ServiceMonitor exists, with the labels that Prometheus selects:\n\n```sh\n"
        "kubectl get servicemonitor -A --show-labels | grep fleetgen\n```",
        act="If every GPU node alerts, make `stack.release` and the exporter's namespace in the spec match the "
        "cluster. If only some do, find out why they run no exporter pod.",
    ),
    remedy=Remedy("configure"),
    cases=_absent_cases,
    dashboard="pipeline",
)
EXPORTER_DOWN = Alert(
    "GPUExporterDown",
    "A Ready GPU node's exporter does not answer.",
    "critical",
    10 * MINUTE,
    "max by (node) (up{$exporter}) == 0 and on (node) node:gpu_watched:info",
    labels=("node",),
    summary="The GPU exporter on {{ $labels.node }} does not answer.",
    description="Every scrape of the exporter on {{ $labels.node }} fails, although the node is Ready.",
    runbook=Runbook(
        means="Prometheus tries to scrape the node's GPU exporter, but the exporter is crashing, hung, unreachable, "
        "or over the scrape's sample limit.",
        affects=_NO_DATA,
        confirm="Prometheus' Targets page gives the error of the last scrape.",
        act="Restart the exporter's pod, which disturbs no job. If the GPU driver hangs, drain the node and reboot it.",
    ),
    remedy=Remedy("restart", drain="if-confirmed", checks=("diag",), otherwise="reboot"),
    cases=lambda test: (
        AlertTest("the exporter does not answer", True, (DOWN,), clears=10 * MINUTE),
        AlertTest("the whole node is down", False, (NOT_READY,)),
    ),
    dashboard="pipeline",
)
MISSING = Alert(
    "GPUMissing",
    "A node's GPU exporter reports fewer cards than its pool's `gpus_per_node` or, if that varies, than the node "
    "advertises to Kubernetes.",
    "critical",
    10 * MINUTE,
    """
    max by (node) (node:gpus_reporting:sum)
    * on (node) group_left (expected) count_values by (node) ("expected", node:gpus_expected:sum)
    < on (node) group_left () node:gpus_expected:sum
    and on (node) max by (node) (up{$exporter}) == 1
    """,
    labels=("node",),
    summary="Only {{ $value }} of {{ $labels.expected }} GPUs report on {{ $labels.node }}.",
    description="The exporter on {{ $labels.node }} answers, but shows {{ $value }} of {{ $labels.expected }} cards. "
    f"{{{{ with {asked('gpu:missing:info{node=%[1]q}', 'node', order=('gpu',))} }}}}"
    f"Missing: {listing('GPU {{ .Labels.gpu }} ({{ .Labels.UUID }})')}."
    "{{ else }}The last day's telemetry does not tell which is missing.{{ end }}",
    runbook=Runbook(
        means="A card has dropped off the PCIe bus or failed to initialise, the exporter has stopped reading the "
        "driver after a GPU error, or `gpus_per_node` is wrong for this node.",
        affects="A job on a lost card has crashed or hangs, and jobs that need the whole node cannot start. If only "
        "the exporter has lost the cards, their jobs run on unmeasured.",
        confirm='`node:gpu_cards_claimed:max{node="NODE"}` gives the cards according to each source. Compare the cards '
        "that the GPU driver lists with those on the PCIe bus, and read the kernel's log. If all the cards went at "
        "once, suspect the driver or the exporter before the bus.",
        act="If the node was built with fewer cards, correct its pool in the spec. If the driver lists every card and "
        "the kernel's log has no GPU error, restart the exporter's pod. Otherwise drain the node and reboot it, and "
        "power-cycle it if that does not help. If the card is still missing, have it reseated or replaced.",
    ),
    remedy=Remedy("reboot", drain="now", checks=("diag", "nccl"), otherwise="inspect"),
    cases=_missing_cases,
    dashboard="node",
)
STALE = Alert(
    "GPUTelemetryStale",
    "A node's GPU exporter answers, but its values have stopped changing.",
    "warning",
    10 * MINUTE,
    "count by (node) (gpu:frozen:info) > 0",
    labels=("node",),
    summary="GPU telemetry on {{ $labels.node }} is frozen.",
    description="The energy counters of {{ $value }} cards on {{ $labels.node }} have stopped, so all their "
    "values are old.",
    runbook=Runbook(
        means="The GPU exporter gets no new samples from the cards, and serves its last values as if they were new.",
        affects=_NO_DATA,
        confirm='`gpu:energy_joules:total{node="NODE"}` is flat, while the cards themselves show a '
        "changing power draw.",
        act="Delete the exporter's pod. No job is disturbed.",
    ),
    remedy=Remedy("restart", drain="if-confirmed", checks=("diag",), otherwise="reboot"),
    cases=lambda test: (
        *_fault_and_health(FROZEN, "the values stop changing"),
        *(
            AlertTest(f"the values stop with the fault {fault.name}", True, (fault,), cards=1)
            for fault in test.context.declared(Fault)
            if fault is not FROZEN and FROZEN.sets.items() <= fault.sets.items()
        ),
    ),
    dashboard="pipeline",
)
INVENTORY_ABSENT = Alert(
    "GPUInventoryAbsent",
    "kube-state-metrics reports no node data, so the alerts on absent exporters and missing cards cannot fire.",
    "critical",
    10 * MINUTE,
    "absent(cluster:gpu_inventory:info)",
    labels=(),
    summary="Kubernetes' node data is missing.",
    description="kube-state-metrics gives no node capacity, conditions or labels, so GPUs cannot be counted and a lost "
    "one goes unnoticed.",
    runbook=Runbook(
        means="kube-state-metrics is down or not scraped, or its label allow-list has been replaced.",
        affects="Everyone: nothing is billed, and a dead exporter or lost card raises no alert.",
        confirm="Query `kube_node_status_capacity` and `kube_node_labels` to see which is missing, and check the "
        "pod:\n\n```sh\nkubectl get pods -A -l app.kubernetes.io/name=kube-state-metrics\n"
        "kubectl logs -n STACK_NAMESPACE -l app.kubernetes.io/name=kube-state-metrics --tail=50\n```",
        act="If only `kube_node_labels` is missing, a later values file has replaced `metricLabelsAllowlist`: "
        "Helm does not merge lists. If the pod was OOMKilled, raise its memory limit.",
    ),
    cases=lambda test: _fault_and_health(NO_INVENTORY, "kube-state-metrics is gone"),
    dashboard="pipeline",
)
NODE_NOT_READY = Alert(
    "GPUNodeNotReady",
    "A GPU node is NotReady.",
    "warning",
    15 * MINUTE,
    """
    max by (node) (kube_node_status_condition{condition="Ready", status="true"}) == 0
    and on (node) node:gpu_pool:info
    """,
    labels=("node",),
    summary="GPU node {{ $labels.node }} is NotReady.",
    description="{{ $labels.node }} does not answer Kubernetes. Its free cards are unavailable, and its held "
    "ones unmeasured.",
    runbook=Runbook(
        means="The host is off or cut off, or its kubelet or container runtime has stopped.",
        affects="The node's pods are evicted or stuck, and a distributed job with a rank on it has stopped.",
        confirm="```sh\nkubectl describe node NODE\nkubectl get pods -A -o wide --field-selector spec.nodeName=NODE\n"
        "```",
        act="Check the node's power and console through its BMC or the cloud provider, "
        "then read `journalctl -u kubelet` on the host. Reboot or replace the node, and delete it from Kubernetes if "
        "it will not come back.",
    ),
    remedy=Remedy("reboot", drain="if-confirmed", checks=("diag",), otherwise="inspect"),
    cases=lambda test: _fault_and_health(NOT_READY, "the node is NotReady"),
    dashboard="node",
)
BELOW_MINIMUM = Alert(
    "GPUPoolBelowMinimum",
    "A pool has fewer nodes than the spec declares.",
    "warning",
    20 * MINUTE,
    "max by (pool) (pool:gpu_nodes:sum) < on (pool) pool:gpu_nodes_declared:min",
    labels=("pool",),
    summary="The GPU pool {{ $labels.pool }} is short of nodes.",
    description="{{ $labels.pool }} has {{ $value }} nodes, which is fewer than the spec declares.",
    runbook=Runbook(
        means="Nodes have left Kubernetes or lost the pool's labels. A node that is gone raises no alert of its own.",
        affects="Everyone who queues for this pool.",
        confirm='Compare `node:gpu_pool:info{pool="POOL"}` with the same query at `offset 1h`.\n\n```sh\n'
        "kubectl get events -A --field-selector involvedObject.kind=Node\n```",
        act="Bring the nodes back, or look at the autoscaler's quota and capacity errors. "
        "If the pool is meant to be smaller, lower `nodes`, or give `nodes: {min, max}`.",
    ),
    cases=_minimum_cases,
    dashboard="platform",
)
IN_NO_POOL = Alert(
    "GPUNodeInNoPool",
    "A GPU node matches no pool of the spec.",
    "warning",
    30 * MINUTE,
    f"""
    group by (node) (node:gpu_pool:info{{pool="{names.NO_POOL}"}})
    and on () cluster:gpu_inventory:info
    """,
    labels=("node",),
    summary="GPU node {{ $labels.node }} is in no pool.",
    description="{{ $labels.node }} has GPUs, but matches no pool's selector. It is counted, with no price or budget.",
    runbook=Runbook(
        means="The spec and the cluster disagree: this is new hardware, or the node's labels, partitions or "
        "sharing changed.",
        affects="Cost figures lack its GPUs, and the series budget does not allow for them.",
        confirm="```sh\nkubectl get node NODE --show-labels | tr , '\\n'\n```",
        act="Add a pool for it to the spec, widen a pool's `selector`, or correct the node's labels.",
    ),
    by_pool=False,
    remedy=Remedy("configure"),
    cases=lambda test: _fault_and_health(UNLABELLED, "the node loses its labels") if test.pool else (),
    dashboard="node",
)

PACK = Pack(
    "absence",
    (
        *(ABSENT, DOWN, FROZEN, PAUSED, REPARTITIONED, PASSTHROUGH, CARD_LOST, NOT_READY, UNLABELLED, NO_INVENTORY),
        KubeLabels("nodes", _pause_labels),
        Record(
            "node:gpu_exporter_paused:info",
            "1 for each node from which the GPU vendor's operator has taken the exporter, as it does during a "
            "driver upgrade.",
            _paused,
            lambda context: 0,
        ),
        Record(
            "node:gpu_watched:info",
            "1 for each GPU node that should have telemetry: it is Ready, at least 15 minutes old, meant to run an "
            "exporter, and not in the first hour of a pause of that exporter.",
            _watched,
            lambda context: context.nodes,
        ),
        Record(
            "node:gpus_expected:sum",
            "How many cards the GPU exporter must report, on each node that should have telemetry.",
            _expected_cards,
            lambda context: context.nodes,
        ),
        Record(
            "pool:gpu_nodes_declared:min",
            "The fewest nodes that the spec allows the pool. A pool whose minimum is 0 has no series.",
            lambda context: constants("pool", {pool.name: pool.nodes.min for pool in context.pools if pool.nodes.min}),
            lambda context: sum(bool(pool.nodes.min) for pool in context.pools),
        ),
        *(EXPORTER_ABSENT, EXPORTER_DOWN, MISSING, STALE, INVENTORY_ABSENT, NODE_NOT_READY, BELOW_MINIMUM, IN_NO_POOL),
        Inhibit((NODE_NOT_READY.name,), (), equal=("node",), spares=(TEAM_NOTICE,)),
        Evidence("GPUNodeNotReady", "node hardware", "node", 98, "Restart the job without the node.", "breaks"),
        Evidence("GPUMissing", "node hardware", "lost card", 94, CHECK_CARD, "breaks"),
    ),
    group="availability",
)
