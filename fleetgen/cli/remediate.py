"""Plan the repair of faulty nodes, or carry out an approved plan: cordon, drain, verify and return.

With SPEC it only reads Prometheus, and writes a plan. With --apply it changes nodes, evicts pods and runs Jobs. It
never reboots or resets. It is safe to stop it, and the same command resumes. Secrets come from files, or from
FLEETGEN_TOKEN and FLEETGEN_PASSWORD. Exit status 1 means a refusal, or that a node is not finished.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from fleetgen import durations
from fleetgen.cli import kubernetes, prometheus
from fleetgen.cli.messages import one_line, report, tell

if TYPE_CHECKING:
    from fleetgen.commands.operations.remediate.plan import RepairPlan

_AUDIT = "fleetgen-audit.jsonl"
_WAIT = 30 * durations.MINUTE
_OF_PLANNING = ("spec", "output", "cluster", "node", "confirm")
_OF_APPLYING = ("approved_by", "repaired", "audit", "wait", "kubeconfig", "context")
_STATES = {"done": "done", "left": "left alone", "waiting": "waits", "held": "waits its turn", "person": "needs you"}


def _person(text: str) -> str:
    if not (text.isprintable() and len(text) <= 100 and any(map(str.isalnum, text))):
        raise argparse.ArgumentTypeError("give a person's name, on one line of at most 100 characters")
    return text.strip()


def _duration(text: str) -> int:
    if (seconds := durations.seconds(text)) is None:
        raise argparse.ArgumentTypeError("give a duration such as `0`, `90s` or `12h`")
    return seconds


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("spec", metavar="SPEC", type=Path, nargs="?", help="the fleet's YAML file, to plan")
    text = "its address, with any path prefix; with --apply, the plan's by default"
    add("--prometheus", metavar="URL", type=prometheus.server_address, help=text)
    add("-o", "--output", metavar="PLAN", type=Path, help="the plan's file")
    add("--cluster", help="the cluster that this Prometheus is in, if the spec has several")
    add("--node", action="append", help="plan only for this node; may be repeated")
    text = "also plan for this node's faults that have harmless causes too; may be repeated"
    add("--confirm", metavar="NODE", action="append", help=text)
    add("--apply", metavar="PLAN", type=Path, help="carry out this plan")
    add("--approved-by", metavar="NAME", type=_person, help="who has read the plan and agreed to it")
    text = "you have done to this drained node what was asked; may be repeated"
    add("--repaired", metavar="NODE", action="append", help=text)
    add("--audit", metavar="FILE", type=Path, help=f"the audit file ({_AUDIT}, beside the plan)")
    add("--wait", metavar="DURATION", type=_duration, help="how long to wait for jobs, pods and checks (30m)")
    kubernetes.add_access(parser)
    prometheus.add_access(parser, timeout=30)


def run(options: argparse.Namespace) -> int:
    for name in _OF_PLANNING if options.apply else _OF_APPLYING:
        if getattr(options, name) is not None:
            flag = "SPEC" if name == "spec" else f"--{name.replace('_', '-')}"
            options.wrong_call(
                f"{flag} is for planning, and not for --apply" if options.apply else f"{flag} needs --apply"
            )
    if options.apply and not options.approved_by:
        options.wrong_call("--apply needs --approved-by NAME")
    if not options.apply and not (options.spec and options.prometheus and options.output):
        options.wrong_call("give SPEC --prometheus URL -o PLAN to plan, or --apply PLAN --approved-by NAME to act")
    return _apply(options) if options.apply else _plan(options)


def _plan(options: argparse.Namespace) -> int:
    from fleetgen.commands.clusters import cluster_named
    from fleetgen.commands.operations.remediate.plan_file import write_plan
    from fleetgen.commands.operations.remediate.planner import make_plan
    from fleetgen.commands.operations.remediate.readings import ClusterReader
    from fleetgen.compiler import compile_spec
    from fleetgen.spec.sections.ruler import records_delay

    client = prometheus.client(options, options.prometheus)
    compiled = compile_spec(options.spec)
    report(compiled.warnings)
    clusters = [cluster.name for cluster in compiled.plan.clusters]
    if len(clusters) > 1 and not options.cluster:
        options.wrong_call(f"the spec has several clusters; give --cluster with one of: {', '.join(clusters)}")
    cluster = cluster_named(compiled.plan, options.cluster or clusters[0])
    fleet = compiled.plan.fleet
    reader = ClusterReader(client, cluster.name, fleet.interval, records_delay(fleet, cluster.context.cluster))
    plan, warnings = make_plan(cluster, reader, options.node or (), options.confirm or ())
    write_plan(plan, options.output)
    for line in _summary(plan):
        _say(line)
    _say(f"Wrote {options.output}, which expires at {plan.expires}. Nothing in the cluster was changed.")
    report(warnings)
    return 0


def _summary(plan: RepairPlan) -> Iterator[str]:
    for node in plan.nodes:
        yield f"{node.node}: {', '.join(node.faults) or 'no fault shows now'}"
        for job in node.jobs_lost:
            fate = "may finish first" if job.let_finish else "would be lost"
            yield f"  {job.job} {fate}: team {job.team}, age {job.age}"
        yield from (f"  {note}" for note in node.notes)
    for name, reasons in plan.not_planned.items():
        yield from (f"{name} is not planned for this: {reason}" for reason in reasons)
    if not plan.nodes:
        yield "No node with telemetry needs a drain." if plan.no_telemetry else "No node needs a drain."


def _apply(options: argparse.Namespace) -> int:
    from fleetgen.commands.operations.remediate.applier import apply_plan
    from fleetgen.commands.operations.remediate.audit import AuditTrail
    from fleetgen.commands.operations.remediate.plan_file import read_plan
    from fleetgen.commands.operations.remediate.readings import ClusterReader
    from fleetgen.commands.operations.remediate.steps import Application

    plan, plan_id = read_plan(options.apply)
    client, kube = prometheus.client(options, options.prometheus or plan.prometheus), kubernetes.client(options)
    about = {"cluster": plan.cluster, "plan": plan_id, "approver": options.approved_by}
    audit = AuditTrail(options.audit or options.apply.parent / _AUDIT, kube, about, tell)
    reader = ClusterReader(client, plan.cluster, plan.interval_seconds, plan.delay_seconds)
    application = Application(plan, plan_id, options.approved_by, kube, reader, audit)
    standings = apply_plan(application, options.repaired or (), _WAIT if options.wait is None else options.wait)
    for standing in standings:
        _say(f"{standing.node} [{_STATES[standing.state]}] {standing.message}")
        if standing.how:
            print(f"\n{standing.how}\n")
    if not standings:
        _say("The plan has no node.")
    if any(standing.state in ("waiting", "held") for standing in standings):
        # The flag would also vouch for a node that has just failed its checks.
        _say(f"Run the same command{', without --repaired,' if options.repaired else ''} to go on.")
    return 0 if all(standing.state == "done" for standing in standings) else 1


def _say(text: str) -> None:
    print(one_line(text), flush=True)
