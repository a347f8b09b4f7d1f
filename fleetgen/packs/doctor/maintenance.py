"""Doctor's check of the spec's `maintenance` windows, by the server's clock."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding, Remark
from fleetgen.model.queries import nodes_matching
from fleetgen.packs.doctor.common import Findings
from fleetgen.spec.sections.maintenance import Window, windows_in
from fleetgen.spec.terms import format_time


def _named(window: Window) -> str:
    return f"{window.subject} until {format_time(window.term.end)} (line {window.at.line})"


def _windows(doctor: DoctorContext) -> Findings:
    windows = windows_in(doctor.context.fleet, doctor.context.name)
    if ended := [window for window in windows if window.term.end <= doctor.now]:
        fix = "They silence nothing now. Remove them from `maintenance`, or move `until` if the work goes on."
        yield Finding("These maintenance windows have ended", fix, list(map(_named, ended)), warning=True)
    coming = [window for window in windows if window.term.end > doctor.now]
    listed = doctor.by("node", "group by (node) (kube_node_status_capacity)")
    if unknown := sorted({node for window in coming for node in window.nodes} - listed.keys()):
        fix = "Correct their names in `maintenance`, unless they have been taken out of the cluster for the repair."
        yield Finding("A maintenance window names nodes that Kubernetes does not list", fix, unknown, warning=True)
    queries = {_named(window): nodes_matching(window.selector) for window in coming if window.selector}
    unmatched = {query for query in set(queries.values()) if not doctor.ask(f"group({query})")}
    if empty := [name for name, query in queries.items() if query in unmatched]:
        fix = (
            "Correct the `selector`, or install the output's values, with which kube-state-metrics publishes its keys."
        )
        yield Finding("No node matches these maintenance windows", fix, empty, warning=True)
    now_open = sum(doctor.now in window.term for window in windows)
    yield Remark(f"windows: {now_open} open, {len(coming) - now_open} to come")


PACK = Pack(
    "doctor-maintenance",
    (DoctorCheck("maintenance", 125, _windows, needs=("inventory",)),),
    enabled=lambda context: bool(windows_in(context.fleet, context.name)),
)
