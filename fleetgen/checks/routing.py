"""Refuses routing that would lose notifications."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem, suggest
from fleetgen.spec.sections.receivers import NOTIFY, RECEIVERS, WATCHDOG

UNKNOWN = Check("routing/unknown-receiver", "Alertmanager refuses a route to a receiver that it does not have.")
UNROUTED = Check(
    "routing/unrouted", "Once there are receivers, a page or ticket that reaches none of them is a mistake."
)
UNUSED = Check("routing/unused-receiver", "No alert goes to this receiver, so it is left out.", warning=True)


def problems(plan: Plan) -> Iterator[Problem]:
    fleet = plan.fleet
    receivers = RECEIVERS.of(fleet)
    references = [*NOTIFY.of(fleet).values(), *(r for team in fleet.teams for r in NOTIFY.of(team).values())]
    references += filter(None, [WATCHDOG.of(fleet)])
    for reference in references:
        if reference.receiver not in receivers:
            fix = suggest(reference.receiver, receivers, "Declare it under `receivers`.")
            yield UNKNOWN(reference.at, f"there is no receiver called `{reference.receiver}`", fix)
    used = {reference.receiver for reference in references}
    for name, receiver in receivers.items():
        if name not in used:
            yield UNUSED(receiver.at, f"nothing is sent to `{name}`", "Name it under `notify`, or remove it.")
    if receivers and (lost := [severity for severity in ("critical", "warning") if severity not in NOTIFY.of(fleet)]):
        at = next((reference.at for reference in NOTIFY.of(fleet).values()), next(iter(receivers.values())).at)
        fix = f"Add `notify: {next(iter(receivers))}` at the top level, or give it a receiver for each severity."
        yield UNROUTED(at, f"the platform's {' and '.join(lost)} alerts would reach nobody", fix)
