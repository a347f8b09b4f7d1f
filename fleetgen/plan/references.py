"""Checks the names by which one declaration refers to another, in fleetgen's own packs as in a spec.

A pack may refer to one that is off in this fleet, so these checks need all packs. A build makes them only if it
has imported every source, and a test makes them for all.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from fleetgen import names
from fleetgen.model import Alert, Dashboard, Declaration, Pack, Panel, Record
from fleetgen.model.allocation import AllocationProvider
from fleetgen.model.dashboards import AlertLimit, Series, Text, dashboards_of
from fleetgen.model.doctor import DoctorCheck
from fleetgen.model.evidence import Evidence
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.pack import declared_by
from fleetgen.model.rules import StackSteps, VendorSteps
from fleetgen.problems import Check, Problem, suggest
from fleetgen.spec.allocation import ALLOCATIONS

UNKNOWN = Check(
    "pack/unknown-reference",
    "A built-in pack refers to a name that no pack declares, and what refers to it would be dropped.",
)
DUPLICATE = Check("pack/duplicate-dashboard", "Two built-in dashboards have one name, and one would replace the other.")
_REPORT = "This is a bug in fleetgen, not in the spec."


def reference_problems(packs: Sequence[Pack]) -> Iterator[Problem]:
    alerts = declared_by(packs, Alert)
    dashboards = Counter(dashboard.name for dashboard in declared_by(packs, Dashboard))
    for name in (name for name, count in dashboards.items() if count > 1):
        yield DUPLICATE(None, f"several packs declare the dashboard `{name}`", f"Rename one of them. {_REPORT}")
    declared: Mapping[str, Collection[str]] = {
        "alert": {alert.name for alert in alerts},
        "threshold": {f"{alert.name}.{threshold}" for alert in alerts for threshold in alert.thresholds},
        "alert label": {f"{alert.name}.{label}" for alert in alerts for label in alert.labels},
        "record": {record.name for record in declared_by(packs, Record)},
        "dashboard": dashboards,
        "doctor layer": {check.layer for check in declared_by(packs, DoctorCheck)},
        "rule group": {*names.RULE_FILE_NUMBERS, *(pack.name for pack in packs if not pack.group)},
        "`allocation` choice": ALLOCATIONS,
    }
    for pack in packs:
        references = [reference for entry in pack.declarations for reference in _references(entry)]
        references += [("record", name) for name in pack.optional_inputs]
        for kind, name in [("rule group", pack.group or pack.name), *references]:
            if name not in declared[kind]:
                cause = f"the pack `{pack.name}` names the {kind} `{name}`, which nothing declares"
                yield UNKNOWN(None, cause, f"{suggest(name, declared[kind], 'Declare it.')} {_REPORT}")


def _references(entry: Declaration) -> Iterator[tuple[str, str]]:
    """The kind and name of all that a declaration refers to. The spec's panels are checked as they are planned."""
    if isinstance(entry, Record | Alert) and entry.group:
        yield "rule group", entry.group
    match entry:
        case Alert():
            yield "dashboard", entry.dashboard
        case Panel(custom=False):
            yield from (("dashboard", name) for name in dashboards_of(entry))
            limits = [entry.limits, *(query.limits for query in entry.queries.values() if isinstance(query, Series))]
            for limit in limits:
                if isinstance(limit, AlertLimit):
                    yield "threshold", f"{limit.alert}.{limit.threshold}"
        case Text():
            yield from (("dashboard", name) for name in dashboards_of(entry))
        case Inhibit():
            for name in (*entry.sources, *entry.targets, *entry.spares):
                yield "alert", name
                yield from (("alert label", f"{name}.{label}") for label in entry.equal)
        case VendorSteps() | StackSteps():
            yield from (("alert", name) for name in entry.alerts)
        case Evidence():
            yield "alert", entry.alert
        case DoctorCheck():
            yield from (("doctor layer", layer) for layer in entry.needs)
        case AllocationProvider():
            yield "`allocation` choice", entry.name
