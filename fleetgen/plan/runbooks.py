"""Completes the alerts' runbooks with the steps of their remedies, and the commands of each vendor and stack."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleetgen.model import Alert, Pack, Record, Remedy, Runbook
from fleetgen.model.pack import declared_by
from fleetgen.model.remedies import ACTIONS, Drain, RemedySteps, ReturnCheck
from fleetgen.model.rules import StackSteps, VendorSteps
from fleetgen.plan import clouds
from fleetgen.plan.pages import needs_hands
from fleetgen.spec.fleet import LEAN, Fleet

DRAIN = """\
A drain ends every job on the node, and a distributed job loses its other ranks too. Before a drain, stop new work, see
which pods would be evicted, and tell their owners:

```sh
kubectl cordon NODE
kubectl drain NODE --ignore-daemonsets --delete-emptydir-data --dry-run=server
```

The query `pod:gpus_allocated:sum{node="NODE"}` lists the pods that hold the node's GPUs. When they can be stopped,
repeat the drain without `--dry-run`. If it refuses pods that have no controller, add `--force`: nothing will start
those pods again. Once the cordoned node holds no GPU pod it is out of service, and its alerts stop within ten minutes.
`node:gpu_fault:info{node="NODE"}` goes on listing its faults.

`fleetgen remediate` can drain, check and return the node instead. From the fleet's SPEC and its Prometheus' URL it
first writes a plan, for a person to approve:

```sh
fleetgen remediate SPEC --prometheus URL --node NODE$confirm -o plan.yaml
```"""
_TEST = """\
`fleetgen diag` runs the checks on the drained node, and records their verdict in its labels. Where it cannot test the
cards, it says how to record a check of your own. Return the node only if the verdict is `passed`.

```sh
fleetgen diag SPEC NODE
```"""

_TAKE_OUT: dict[Drain, str] = {
    "now": "drain the node now",
    "when-free": "cordon the node, and let its jobs finish",
}
_CHECKS: dict[ReturnCheck, str] = {"diag": "the cards' diagnostics", "nccl": "a communication test"}
_UNCORDON = "`kubectl uncordon NODE`"


def runbooks(fleet: Fleet, packs: Sequence[Pack]) -> dict[str, Runbook]:
    """Each alert's runbook, by the alert's name. Where there are several vendors, each one's steps name it."""
    of_stacks = declared_by(packs, StackSteps)
    found = {alert.name: _for_stacks(fleet, alert, of_stacks) for alert in declared_by(packs, Alert)}
    several = len({pack.vendor for pack in packs if pack.vendor}) > 1

    def heading(pack: Pack) -> str:
        return f"On {pack.vendor.title} nodes:" if several and pack.vendor else ""

    for pack in packs:
        for steps in declared_by([pack], VendorSteps):
            for name in found.keys() & steps.alerts:
                found[name] = replace(
                    found[name],
                    confirm=_extended(found[name].confirm, heading(pack), steps.confirm),
                    act=_extended(found[name].act, heading(pack), steps.act),
                )
    for pack in packs:
        vendors = [other for other in packs if pack.vendor in (None, other.vendor)]
        how = [(heading(other), steps) for other in vendors for steps in declared_by([other], RemedySteps)]
        for alert in declared_by([pack], Alert):
            if alert.remedy:
                parts = (_outline(alert.remedy), found[alert.name].act, *_procedures(alert.remedy, how))
                found[alert.name] = replace(found[alert.name], act="\n\n".join(filter(None, parts)))
    return _for_lean(found, packs) if fleet.detail == LEAN else found


def _for_lean(found: dict[str, Runbook], packs: Sequence[Pack]) -> dict[str, Runbook]:
    """The runbooks, each with a word on the records that it names and a lean fleet lacks."""
    optional = sorted({record.name for record in declared_by(packs, Record) if record.optional})

    def noted(runbook: Runbook) -> Runbook:
        lacking = [f"`{name}`" for name in optional if name in runbook.confirm]
        note = f"A lean fleet does not record {' or '.join(lacking)}. Read the exporter's own series instead."
        return replace(runbook, confirm=_extended(runbook.confirm, "", note)) if lacking else runbook

    return {name: noted(runbook) for name, runbook in found.items()}


def _for_stacks(fleet: Fleet, alert: Alert, of_stacks: Sequence[StackSteps]) -> Runbook:
    """The alert's runbook with each stack's text. Where the clusters' texts differ, each names its clusters."""
    runbook = alert.runbook
    own = [] if alert.custom else [steps for steps in of_stacks if alert.name in steps.alerts]
    for part in ("means", "confirm", "act") if own else ():
        clusters: dict[str, list[str]] = {}
        for cluster in fleet.clusters:
            text = getattr(runbook, part)
            for steps in (steps for steps in own if steps.mode == cluster.stack.mode):
                text = getattr(steps, part) or text
                for old, new in steps.phrases.items():
                    text = text.replace(old, new)
            clusters.setdefault(text, []).append(f"`{cluster.name}`")
        texts = [f"In {', '.join(names)}:\n\n{text}" if len(clusters) > 1 else text for text, names in clusters.items()]
        runbook = replace(runbook, **{part: "\n\n".join(texts)})
    return runbook


def _extended(text: str, heading: str, more: str) -> str:
    return "\n\n".join(filter(None, (text, heading, more))) if more else text


def _steps(remedy: Remedy) -> list[str]:
    """The remedy as sentences, in the order in which a person takes them."""
    action, otherwise = ACTIONS[remedy.action], ACTIONS[remedy.otherwise] if remedy.otherwise else ""
    if remedy.drain == "never":
        steps = [f"{action}, which needs no drain"]
    elif remedy.drain == "if-confirmed" and remedy.action in ("reset", "reboot"):
        steps = [f"if the fault is confirmed, drain the node and {action}"]
    elif remedy.drain == "if-confirmed":
        steps = [f"{action}, and drain the node only if the work needs that"]
    else:
        steps = [_TAKE_OUT[remedy.drain], action]
    if otherwise:
        steps.append(f"if the fault stays or comes back, {otherwise}")
    if remedy.checks:
        checks = " and ".join(_CHECKS[check] for check in remedy.checks)
        steps.append(f"once the drained node has passed {checks}, return it with {_UNCORDON}")
    return [f"{step[0].upper()}{step[1:]}." for step in steps]


def _outline(remedy: Remedy) -> str:
    """The remedy's steps: a list or, if they depend on a label, a table."""
    if not remedy.by_value:
        steps = _steps(remedy)
        return steps[0] if len(steps) == 1 else "\n".join(f"{n}. {step}" for n, step in enumerate(steps, 1))
    values: dict[str, list[str]] = {}
    for value, other in remedy.by_value.items():
        values.setdefault(" ".join(_steps(other)), []).append(value)
    rows = [f"| {', '.join(alike)} | {steps} |" for steps, alike in values.items()]
    rows.append(f"| Any other | {' '.join(_steps(remedy))} |")
    return "\n".join([f"| `{remedy.label}` | Steps |", "|---|---|", *rows])


def _procedures(remedy: Remedy, how: Sequence[tuple[str, RemedySteps]]) -> Iterator[str]:
    """A section on each step of the remedy that has commands."""
    remedies = [remedy, *remedy.by_value.values()]
    if any(each.drain != "never" for each in remedies):
        confirm = "" if all(each.drains for each in remedies) else " --confirm NODE"
        yield f"### Drain the node\n\n{DRAIN.replace('$confirm', confirm)}"
    checked = any(each.checks for each in remedies)
    sections = {
        "Reset the card": [(heading, s.reset) for heading, s in how if any(r.action == "reset" for r in remedies)],
        "Test the cards": [("", _TEST), *((heading, s.checks) for heading, s in how)] if checked else [],
    }
    for title, texts in sections.items():
        if paragraphs := [_extended("", heading, text) for heading, text in texts if text]:
            yield "\n\n".join([f"### {title}", *paragraphs])
    if needs_hands(remedy):
        yield clouds.RUNBOOK_SECTION
