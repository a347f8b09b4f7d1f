"""Completes each hardware alert's description with the jobs that it hits, and with what to do where its node runs.

The text comes from queries in the alert's template, which Prometheus runs only while the alert is pending or firing.
Labels would not do: a job that came or went would end the alert, and start another. The queries have only set
operators, which cannot fail on duplicate series and so cost the alert its description.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fleetgen.durations import format_duration
from fleetgen.model import Alert, Pack, Remedy
from fleetgen.model.evidence import HARDWARE_DOMAINS, Evidence, Scope
from fleetgen.model.pack import Declaration, declared_by
from fleetgen.model.pages import HIT, HIT_MEMORY, asked, listing
from fleetgen.model.remedies import ACTIONS, Action, Drain
from fleetgen.plan.clouds import CLOUDS, Cloud
from fleetgen.spec.fleet import Fleet

_HANDS_ON: tuple[Action, ...] = ("inspect", "replace")
_JOB = ("team", "namespace", "workload")
_JOBS = listing("{{ .Labels.namespace }}/{{ .Labels.workload }} ({{ .Labels.team }})")
_STEPS: dict[Drain, str] = {
    "now": "drain the node now, and {}",
    "when-free": "cordon the node, let its jobs finish, and {}",
    "if-confirmed": "confirm the fault by the runbook, and {}",
    "never": "{}",
}


def needs_hands(remedy: Remedy | None) -> bool:
    """Whether the remedy may call for work on the hardware."""
    remedies = [remedy, *remedy.by_value.values()] if remedy else []
    return any(action in _HANDS_ON for each in remedies for action in (each.action, each.otherwise))


def with_pages(fleet: Fleet, packs: Sequence[Pack]) -> list[Pack]:
    """The packs, with the whole description of each built-in alert on the hardware of a card, node or rack."""
    scopes = {e.alert: e.scope for e in declared_by(packs, Evidence) if e.domain in HARDWARE_DOMAINS}

    def completed(entry: Declaration) -> Declaration:
        if not isinstance(entry, Alert) or entry.custom or not (entry.name in scopes or needs_hands(entry.remedy)):
            return entry
        scope: Scope = "card" if "UUID" in entry.labels else scopes.get(entry.name, "node")
        jobs = _jobs(entry.name, scope, format_duration(fleet.window))
        return replace(entry, description=entry.description + jobs + (_advice(entry.remedy) if entry.remedy else ""))

    return [replace(pack, declarations=tuple(map(completed, pack.declarations))) for pack in packs]


def _jobs(alert: str, scope: Scope, window: str) -> str:
    """Lines that name the jobs on the faulty part, even one that the fault has killed, and the node's other jobs."""

    def line(title: str, pods: str, *labels: str, otherwise: str = "") -> str:
        jobs = asked(f"group by ({', '.join(_JOB)}) ({pods})", *labels, order=_JOB)
        fallback = f"{{{{ else }}}}\n{otherwise}" if otherwise else ""
        return f"{{{{ with {jobs} }}}}\n{title} {_JOBS}.{fallback}{{{{ end }}}}"

    def hit(matchers: str) -> str:
        return f"last_over_time({HIT}{{{matchers}}}[{HIT_MEMORY}])"

    on_node = "pod:gpu_workload:info{node=%[1]q}"
    by_alert = hit(f'node=%[1]q, alertname="{alert}"')
    if scope == "rack":
        pods = f"{hit('rack=%[1]q')} or pod:gpu_workload:info and on (node) node:gpu_rack:info{{rack=%[1]q}}"
        return line("Jobs in the rack:", pods, "rack")
    if scope == "node":
        return line("Jobs on the node:", f"{by_alert} or {on_node}", "node", otherwise="No job is known on the node.")
    pods, labels = by_alert, ["node"]
    if scope == "card":
        # An alert without a `for` is sent before any record can have followed it, so the holders are read as well.
        card = "node=%[1]q, UUID=%[2]q"
        holders = f"last_over_time(pod:gpu_share:ratio{{{card}}}[{window}])"
        pods = f"{hit(card)} or last_over_time({on_node}[{window}]) and on (namespace, pod) {holders}"
        labels.append("UUID")
    others = f"{on_node} unless on (namespace, workload) ({pods})"
    return line("Jobs on the card:", pods, *labels, otherwise="No job is known on the card.") + line(
        "A drain would also end", others, *labels
    )


def _advice(remedy: Remedy) -> str:
    """A line with the remedy's steps. On a cloud it has the node replaced, where others have the hardware worked on."""
    by_steps: dict[str, list[str]] = {}
    for value, other in remedy.by_value.items():
        by_steps.setdefault(_steps(other), []).append(f'"{value}"')
    steps = _steps(remedy)
    if by_steps:
        branches = (f"if eq $labels.{remedy.label} {' '.join(values)} }}}}{text}" for text, values in by_steps.items())
        steps = "{{ " + "{{ else ".join(branches) + f"{{{{ else }}}}{steps}{{{{ end }}}}"
    if not needs_hands(remedy):
        return f"\nTo do: {steps}"
    known = "|".join(cloud.provider_id for cloud in CLOUDS)
    machine = asked(f'node:gpu_machine:info{{node=%[1]q, provider_id=~"{known}"}}', "node", order=())
    return (
        f"{{{{ $cloud := {machine} }}}}\nTo do: {steps}"
        "{{ with $cloud }}{{ with (first .).Labels.provider_id }}\nTo replace the drained node on "
        "{{ " + "{{ else ".join(map(_replacement, CLOUDS)) + "{{ end }}{{ end }}{{ end }}"
    )


def _replacement(cloud: Cloud) -> str:
    """The branch of a template that turns the `provider_id` in `.` into this cloud's command."""
    pattern = f"`^{cloud.provider_id}$`"
    command = f'{{{{ reReplaceAll {pattern} "{cloud.command}" . }}}}' if cloud.names else cloud.command
    return f"if match {pattern} . }}}}{cloud.title}: `{command.replace(' NODE', ' {{ $labels.node }}')}`"


def _steps(remedy: Remedy) -> str:
    def act(action: Action) -> str:
        if action not in _HANDS_ON:
            return ACTIONS[action]
        return f"{{{{ if $cloud }}}}replace the node{{{{ else }}}}{ACTIONS[action]}{{{{ end }}}}"

    first = _STEPS[remedy.drain].format(act(remedy.action)) + "."
    if not remedy.otherwise:
        return first
    then = f" If the fault stays or comes back, {act(remedy.otherwise)}."
    if remedy.action in _HANDS_ON:  # on a cloud, the node is gone by then
        then = f"{{{{ if not $cloud }}}}{then}{{{{ end }}}}"
    return first + then
