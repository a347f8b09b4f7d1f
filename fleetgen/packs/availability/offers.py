"""Alerts on a node whose device plugin offers fewer GPUs than the node has, or more."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Fault, Pack, Remedy, Runbook, TestContext
from fleetgen.model.queries import on_pools
from fleetgen.packs.allocation import units
from fleetgen.packs.allocation.providers import except_on
from fleetgen.packs.availability.common import CARD_LOST
from fleetgen.packs.common import NOT_READY, POD_ENDED
from fleetgen.promql.text import bracket, combined, first_of, substitute

WITHDRAWN = Fault(
    "card-unhealthy", "card", {"unhealthy": True}, "The device plugin withdraws the card, which goes on reporting."
)
NO_PLUGIN = Fault("device-plugin-absent", "node", {"device_plugin": "absent"}, "The node advertises no GPUs.")
RESTART = Fault(
    "device-plugin-restart",
    "node",
    {"device_plugin": "restarting"},
    "The device plugin restarts, and for three minutes none of the node's GPUs is allocatable.",
    lasts=3 * MINUTE,
)
INFLATED = Fault(
    "capacity-inflated",
    "node",
    {"units_per_device": 20},
    "The node advertises each GPU 20 times, and no label says so.",
)
CORDONED = Fault("node-cordoned", "node", {"cordoned": True}, "The node is cordoned.")

_CARDS = "max by (node) (node:gpu_cards:max)"
_OFFERED = "max by (node) (node:gpus_offered:sum)"
# Looks back, so that a few failed scrapes do not restart the alert's wait.
_REPORTING = "max by (node) (max_over_time(node:gpus_reporting:sum[$window]))"
# An exporter may hide the cards that nobody holds, so all count as present while it reports as many as it must.
_PRESENT = f"""(
  {_CARDS} and {_REPORTING} >= on (node) node:gpus_expected:sum
  or {_REPORTING}
)"""
_RESOURCES = """\
```sh
kubectl get node NODE -o jsonpath='{.status.capacity}{"\\n"}{.status.allocatable}{"\\n"}'
kubectl get pods -A -o wide --field-selector spec.nodeName=NODE | grep device-plugin
```"""


def _in_cards(of_units: str) -> str:
    return f"sum by (node) ({of_units} * on (node, resource) node:gpu_unit_share:ratio)"


def _not_offered(context: ClusterContext) -> str:
    """The cards that are present and not offered. What a layout of partitions leaves uncarved does not count."""
    partitioned = ["node:gpu_device_share:ratio < 1 and on (node, resource) node:gpu_units:sum > 0"]
    if pools := [pool for pool in context.pools if pool.mig]:
        partitioned.append(on_pools(context, "node:gpu_units:sum > 0", pools, undeclared=False))
    # A capacity that the cards cannot explain has a former resource in it.
    capacity = f"({_in_cards('node:gpu_units:sum')} <= {_CARDS} + 0.001 or {_in_cards(units.LIVE_UNITS)} < {_CARDS})"
    by_capacity = f"({capacity} - ({_CARDS} - {_PRESENT}))\nand on (node) {bracket(first_of(partitioned))}"
    whole = f"{_PRESENT}\nunless on (node) {bracket(first_of([*partitioned, *units.carved(context)]))}"
    listed = [
        f"{bracket(provider.listed(context))} - ({_CARDS} - {_PRESENT})"
        for provider in context.providers.values()
        if provider.listed
    ]
    return substitute(
        """
        $short
        and on (node) node:gpu_watched:info
        and on (node) node:gpu_schedulable:info
        """,
        short=f"{combined('max', 'node', [whole, by_capacity, *units.carved(context), *listed])}\n- {_OFFERED} > 0.001",
    )


def _overstated(context: ClusterContext) -> str:
    """How many times its cards a node advertises or has handed out, under the most sharing that is declared for it."""
    declared = combined("max", "node", ["node:gpu_replicas_declared:max", *units.replicas_in_spec(context)])
    ratios = [
        f"max by (node) (node:gpu_replicas:max) / {declared}",
        f"{_in_cards(units.LIVE_UNITS)} / ({_CARDS} > 0)",
        f"{_in_cards('node:gpu_units_allocatable:sum')} / ({_CARDS} > 0)",
        "node:gpu_overcommit:ratio",
    ]
    return substitute(
        """
        $excess
        and on (node) kube_node_status_condition{condition="Ready", status="true"} > 0
        """,
        excess=except_on(
            context, f"{combined('max', 'node', ratios)} > 1.001", lambda provider: not provider.by_plugin
        ),
    )


def _by_plugin(test: TestContext) -> bool:
    return not test.pool or test.context.providers[test.pool.allocation.name].by_plugin


def _not_allocatable_cases(test: TestContext) -> Iterator[AlertTest]:
    if _by_plugin(test):
        yield AlertTest("the device plugin withdraws a card", True, (WITHDRAWN,), clears=10 * MINUTE)
    else:  # a claim keeps a tainted card, which counts as offered until it is released
        yield AlertTest("the driver withdraws a free card", True, (WITHDRAWN, POD_ENDED), clears=10 * MINUTE)
    yield AlertTest("the node has no device plugin", True, (NO_PLUGIN,))
    cards = (test.pool and test.pool.gpus_per_node.fixed) or 2
    yield AlertTest("a card is lost, and does not report", False, (CARD_LOST,), cards=cards)
    yield AlertTest("the node is cordoned", False, (CORDONED,))


def _mismatch_cases(test: TestContext) -> Iterator[AlertTest]:
    if _by_plugin(test):
        yield AlertTest("each GPU is advertised 20 times", True, (INFLATED,), clears=10 * MINUTE)
        yield AlertTest("a card is lost", False, (CARD_LOST,))
        yield AlertTest("the node is NotReady", False, (INFLATED, NOT_READY))


NOT_ALLOCATABLE = Alert(
    "GPUNotAllocatable",
    "Cards report, and their Ready node does not offer them to pods. A cordoned node does not count, nor does what a "
    "layout of partitions leaves uncarved.",
    "warning",
    20 * MINUTE,
    _not_offered,
    labels=("node",),
    summary="{{ $labels.node }} does not offer all of its GPUs.",
    description="{{ $value | humanize }} GPUs are in {{ $labels.node }}, but Kubernetes cannot give them to a pod.",
    runbook=Runbook(
        means="The device plugin has marked a card unhealthy, does not run on the node, or serves another layout of "
        "partitions than the cards have. A node whose GPUs are handed out by Dynamic Resource Allocation "
        "raises this alert if its pool lacks `allocation: dra`. So does the loss of a card that nobody holds, "
        "on a node whose exporter hides such cards.",
        affects="The cards count as unavailable. Pods that hold them run on, but no new pod gets them.",
        confirm="Compare the node's capacity with what is allocatable, and find its device plugin:\n\n"
        f"{_RESOURCES}\n\n"
        "If the capacity is 0 or missing, the plugin is not running, or has not registered with the kubelet. If less "
        "is allocatable than the capacity, the plugin's log names the unhealthy card:\n\n```sh\n"
        "kubectl logs -n PLUGIN_NAMESPACE PLUGIN_POD --all-containers | grep -i unhealthy\n```",
        act="If the card has a hardware alert, follow that alert's runbook first. Otherwise delete the device plugin's "
        "pod, which disturbs no running job: a plugin may never offer a card again after a passing error.\n\n"
        "```sh\nkubectl delete pod -n PLUGIN_NAMESPACE PLUGIN_POD\n```",
    ),
    remedy=Remedy("restart"),
    cases=_not_allocatable_cases,
    dashboard="node",
    slow=True,
)
MISMATCH = Alert(
    "GPUInventoryMismatch",
    "A node offers more GPUs, or its pods hold more, than its cards and the sharing in its labels or its pool explain.",
    "warning",
    30 * MINUTE,
    _overstated,
    labels=("node",),
    summary="{{ $labels.node }} offers more GPUs than it has.",
    description="{{ $labels.node }} offers or has handed out {{ $value | humanize }} times what its cards and their "
    "declared sharing explain.",
    runbook=Runbook(
        means="The node's cards are shared, and neither its labels nor its pool in the spec say so. Or two device "
        "plugins advertise the same cards, under one resource name or two.",
        affects="Pods that ask for a whole GPU may share one. The ledger divides the real cards among the units that "
        "are advertised, so the node's allocated GPUs and their cost are estimates.",
        confirm='`node:gpu_cards_claimed:max{node="NODE"}` gives the cards according to each source, and '
        '`node:gpu_replicas:max{node="NODE"}` the replicas that the ledger assumes. These show what the node '
        f"advertises, and which device plugins run on it:\n\n{_RESOURCES}",
        act="If the sharing is meant, give the node's pool `sharing: {replicas: N}` in the spec, and build again. "
        "Otherwise correct the device plugin's configuration, or remove the second plugin.",
    ),
    remedy=Remedy("configure"),
    cases=_mismatch_cases,
    dashboard="node",
    slow=True,
)

PACK = Pack(
    "offers", (WITHDRAWN, NO_PLUGIN, RESTART, INFLATED, CORDONED, NOT_ALLOCATABLE, MISMATCH), group="availability"
)
