"""`maintenance`: the windows during which nodes are out of service. No clock is read here: the rules read their own."""

from __future__ import annotations

from dataclasses import field

from fleetgen.dataclass import dataclass
from fleetgen.problems import Check, Position
from fleetgen.spec import schema as s
from fleetgen.spec.fleet import Fleet, Selector, selector_text
from fleetgen.spec.keys import resolve_selector, selector, term_keys
from fleetgen.spec.section import Section
from fleetgen.spec.terms import Term, resolve_term
from fleetgen.spec.value import Value

WHICH_NODES = Check(
    "maintenance/which-nodes", "A window silences its nodes' alerts, so it must be plain which nodes those are."
)
LONG_REASON = Check("maintenance/long-reason", "A window's reason is a label of a series for each of its nodes.")
_TARGETS = ("nodes", "pool", "selector")
_MAX_REASON = 200


@dataclass(frozen=True)
class Window:
    """A time during which some nodes are out of service. It has exactly one of `nodes`, `pool` and `selector`."""

    cluster: str | None  # None in a fleet of one cluster
    nodes: tuple[str, ...]
    pool: str | None
    selector: Selector
    term: Term
    reason: str
    at: Position = field(compare=False)
    pool_at: Position = field(compare=False)

    @property
    def subject(self) -> str:
        """The window's nodes, in words."""
        if self.nodes:
            return f"the node{'s' if len(self.nodes) > 1 else ''} {', '.join(self.nodes)}"
        return f"the pool {self.pool}" if self.pool else f"the nodes with {selector_text(self.selector)}"


def _window(entry: Value) -> Window:
    given = [key for key in _TARGETS if entry[key]]
    if not given:
        entry.report(WHICH_NODES, "the window does not say which nodes it is for", "Add `nodes`, `pool` or `selector`.")
    for key in given[1:]:
        cause = f"the window has both `{given[0]}` and `{key}`"
        entry[key].report(WHICH_NODES, cause, "Keep one, or write a window for each.", key=True)
    reason = entry["reason"].scalar or ""
    if len(reason) > _MAX_REASON:
        cause = f"the reason has {len(reason):,} characters"
        entry["reason"].report(LONG_REASON, cause, f"Shorten it to {_MAX_REASON}, or name a ticket.")
    return Window(
        entry["cluster"].scalar,
        tuple(sorted({node.scalar for node in entry["nodes"]})),
        entry["pool"].scalar,
        resolve_selector(entry["selector"]),
        resolve_term(entry),
        reason,
        entry.at,
        entry["pool"].at,
    )


_NODE = s.text(
    pattern=r"^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$",
    shape="a node's name as `kubectl get nodes` prints it: lower-case letters, digits, `.` and `-`, with no wildcard",
)
MAINTENANCE = Section(
    "maintenance",
    s.sequence(
        "Windows during which nodes are out of service: their alerts are quiet, and they use no error budget.",
        s.record(
            "",
            {
                "cluster": s.name("The nodes' cluster. A fleet of one cluster may leave it out.")
                | {"x-names": "clusters"},
                "nodes": s.one_or_more("The nodes' names. Give this, `pool` or `selector`.", _NODE),
                "pool": s.name("A pool, all of whose nodes are meant."),
                "selector": selector("The labels of the nodes.") | {"minProperties": 1},
                **term_keys("the window"),
                "reason": s.line("Why the nodes are out of service. The platform dashboard shows it."),
            },
            required=("from", "until"),
        ),
    ),
    lambda value: tuple(map(_window, value)),
)


def windows_in(fleet: Fleet, cluster: str) -> list[Window]:
    """One cluster's windows."""
    return [window for window in MAINTENANCE.of(fleet) if (window.cluster or fleet.clusters[0].name) == cluster]
