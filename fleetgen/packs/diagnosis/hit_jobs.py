"""Remembers which pods a hardware fault has hit, and tells their teams.

The platform's alerts name no job in their labels, so they go on unchanged while jobs come and go. Their descriptions
read `pod:gpu_hit:info`, and each team gets an alert of its own, which has nothing of another team's.
"""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import format_duration
from fleetgen.model import Alert, AlertTest, ClusterContext, Pack, Record, Runbook, TestContext
from fleetgen.model.evidence import Evidence, Scope
from fleetgen.model.pages import HIT, HIT_MEMORY, TEAM_NOTICE, asked, listing
from fleetgen.names import NO_TEAM, OUT_OF_SERVICE
from fleetgen.packs.allocation.rack_layout import RACKS, TOPOLOGY
from fleetgen.packs.diagnosis.common import LACKING_CARDS, weighted
from fleetgen.promql.text import bracket, first_of, labelled, quote, substitute

_NEAR = "pod:gpu_near_fault:info"


def _harmful(context: ClusterContext, *scopes: Scope) -> str:
    """The pending and firing alerts of these scopes that harm jobs, with their `effect`. Empty if there are none."""
    by_effect: dict[str, list[Evidence]] = {}
    for evidence in context.declared(Evidence):
        if evidence.effect and evidence.scope in scopes:
            by_effect.setdefault(evidence.effect, []).append(evidence)
    branches = [labelled(weighted(alike), "effect", effect) for effect, alike in by_effect.items()]
    return bracket(first_of(branches)) if branches else ""


def _of_racks(context: ClusterContext) -> str:
    """The heaviest harmful alert of each node's rack. Empty if there are none, or racks are unknown."""
    if not (alerts := _harmful(context, "rack")) or not TOPOLOGY.of(context.cluster).rack:
        return ""
    return f"({RACKS} * on (rack) group_left (alertname, effect) topk by (rack) (1, {alerts}))"


def _lately(context: ClusterContext) -> str:
    """How far back a slow rule looks for a pod that a fault killed. An XID takes four intervals to become a clue."""
    window, interval, slow = context.fleet.window, context.fleet.interval, context.slow_interval
    return format_duration(max(window, 4 * interval + slow) if slow > interval else window)


def _near(context: ClusterContext) -> str:
    faults = filter(None, [_harmful(context, "card", "lost card", "node"), _of_racks(context)])
    template = """
        group by ($pod, workload, team) (last_over_time(pod:gpu_workload:info[$lately]))
        and on (node) $faults
        """
    return substitute(template, faults=bracket(first_of(list(faults))), lately=_lately(context))


def _hit(context: ClusterContext) -> str:
    def on_nodes(pods: str, alerts: str, more: str = "") -> str:
        return f"{pods}\n* on (node) group_left (alertname, effect{more}) topk by (node) (1, {alerts})"

    branches, of_cards = [], [_harmful(context, "card")]
    if lost := _harmful(context, "lost card"):
        of_cards.append(on_nodes("gpu:missing:info", lost))
        branches.append(on_nodes(f"({_NEAR} and on ($pod) {LACKING_CARDS})", lost))
    if of_nodes := _harmful(context, "node"):
        # The empty `UUID` lets the alert join on that label where the exporter names no card at all.
        branches.append(on_nodes(labelled(_NEAR, "UUID", ""), of_nodes))
    if of_racks := _of_racks(context):
        branches.append(on_nodes(_NEAR, of_racks, ", rack"))
    holders = """
        group by ($card, namespace, pod) (last_over_time(pod:gpu_share:ratio[$lately]))
        * on ($pod) group_left (workload, team) topk by ($pod) (1, $near)
        * on ($card) group_left (alertname, effect) topk by ($card) (1, $alerts)
        """
    alerts = bracket(first_of(list(filter(None, of_cards))))
    branches.append(substitute(holders, near=_NEAR, alerts=alerts, lately=_lately(context)))
    labels = "alertname, effect, $card, namespace, pod, workload, team" + (", rack" if of_racks else "")
    return f"group by ({labels}) {bracket(first_of(branches))}"


def _to_tell(context: ClusterContext) -> str:
    """A fault's alert may fire long after the job died. A node that is out of service tells nobody."""
    firing = {"node, UUID": "", "node": ', UUID=""'}
    if _of_racks(context):
        firing["rack"] = ', rack!=""'
    branches = [
        f"last_over_time({HIT}[{HIT_MEMORY}])\n"
        f'and on (alertname, {part}) alert:gpu_clue:weight{{alertstate="firing"{matcher}}}'
        for part, matcher in firing.items()
    ]
    return f"group by (node, namespace, team) {bracket(first_of(branches))}\nunless on (node) {OUT_OF_SERVICE}"


def _told(effect: str, before: str, after: str) -> str:
    """A line about the namespace's jobs on which the faults have this effect, if there are any."""
    own = f'last_over_time({HIT}{{node=%[1]q, namespace=%[2]q, team=%[3]q, effect="{effect}"}}[{HIT_MEMORY}])'
    jobs, faults = (
        f"{{{{ with {asked(f'group by ({label}) ({own})', 'node', 'namespace', 'team', order=(label,))} }}}}"
        for label in ("workload", "alertname")
    )
    return (
        f"{jobs}{before} {listing('{{ .Labels.workload }}')}, by {faults}{listing('{{ .Labels.alertname }}')}"
        f"{{{{ end }}}}. {after}\n{{{{ end }}}}"
    )


def _cases(test: TestContext) -> Iterator[AlertTest]:
    team = test.team.name if test.team else NO_TEAM
    card = 'alertname="GPUUncorrectableMemoryError", node="node-0", gpu="0", UUID="card-0"'
    job = f'{HIT}{{{card}, effect="breaks", namespace="lab", pod="job", workload="job", team={quote(team)}}}'
    for state in ("firing", "pending"):
        given = {job: (None, 1.0), f'alert:gpu_clue:weight{{{card}, alertstate="{state}"}}': (None, 95.0)}
        labels = {"node": "node-0", "namespace": "lab", "team": team}
        yield AlertTest(f"the alert of a job's card is {state}", state == "firing", given=given, labels=labels)


NOTICE = Alert(
    TEAM_NOTICE,
    "A hardware fault for which the platform team has an alert breaks or slows a team's jobs. The alert names a job "
    "even if the fault killed it.",
    "info",
    0,
    _to_tell,
    labels=("node", "namespace", "team"),
    summary="A hardware fault hits the jobs of {{ $labels.namespace }} on {{ $labels.node }}.",
    description=_told("breaks", "Hit:", "If a job has crashed or hangs, restart it from a checkpoint on another node.")
    + _told("slows", "Slowed:", "A job runs on, and a distributed one at the pace of this node.")
    + "The platform team has been told, and may drain the node.",
    runbook=Runbook(
        means="The node, its rack, or a card that one of these jobs held has a fault. The job did not cause it.",
        affects="The jobs that the alert names, and the other ranks of a distributed job.",
        confirm="See whether the pods still run, and read their logs:\n\n```sh\n"
        "kubectl get pods -n NAMESPACE -o wide --field-selector spec.nodeName=NODE\n"
        "kubectl logs -n NAMESPACE POD --tail=50\n```",
        act="Save a checkpoint of a job that still runs, since a drain would end it. Restart a job that has crashed "
        "or hangs. Until the node is cordoned, the scheduler may put the job there again.",
    ),
    cases=_cases,
    owner="team",
    dashboard="researcher",
)

PACK = Pack(
    "hit-jobs",
    (
        Record(
            _NEAR,
            "1 for each pod that holds, or has just held, GPUs of a node with a pending or firing alert on a fault "
            "that harms jobs.",
            _near,
            lambda context: 0,
            basis="estimate",
            slow=True,
        ),
        Record(
            HIT,
            "1 for each pod that holds, or has just held, the card, node or rack of such an alert, with the "
            "`alertname` and its `effect`: it `breaks` or `slows` the job.",
            _hit,
            lambda context: 0,
            basis="estimate",
            slow=True,
        ),
        NOTICE,
    ),
    group="diagnosis",
)
