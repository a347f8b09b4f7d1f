"""The cards that await a reset: marked by an error, and cleared only by a sign that they have had one."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import HOUR, format_duration
from fleetgen.model import Alert, AlertTest, ClusterContext, KubeLabels, Pack, Record, Runbook, TestContext
from fleetgen.model.queries import CARD
from fleetgen.packs.hardware.common import if_recorded
from fleetgen.packs.service.common import ON_DELETED_NODES, memory
from fleetgen.promql.text import bracket, first_of, labelled, one_of, substitute

# A person says that a node's cards were reset by giving this node label a new value.
RESET_LABEL = "fleetgen/reset"
_STATE, _ERRING, _NOW = "gpu:reset_watch:max", "gpu:needs_reset:info", "gpu:reset_readings:max"
_REMAP_PENDING = "gpu:row_remap_pending:bool"
_BAD_MEMORY = names.condition_record("GPUUncorrectableMemoryError")
# Readings that fall only when the card is reset or its driver is loaded again, as at a reboot.
_READINGS = {
    "energy": ("gpu:energy_joules:total", " > 0"),
    "errors": ("gpu:double_bit_errors:total", ""),
    "remap": (_REMAP_PENDING, ""),
}


def _erring(context: ClusterContext) -> str:
    lately = format_duration(2 * context.fleet.interval)
    errors = ["gpu:hardware_faults:sum", f"present_over_time(gpu:hardware_faults:sum[{lately}])"]
    # The alert's condition also sees an error that was counted during a gap in the scrapes.
    errors += [f"{_BAD_MEMORY} unless {_BAD_MEMORY} offset {lately}"]
    errors += if_recorded(context, _REMAP_PENDING, f"{_REMAP_PENDING} > 0")
    return f"group by ($card) {bracket(first_of(errors))}"


def _marked(context: ClusterContext) -> str:
    return f'group by ($card, reading) (last_over_time({_STATE}{{reading="marked"}}[{memory(context)}]) == 1)'


def _readings(context: ClusterContext) -> str:
    watched = f"and on (node, UUID) ({_ERRING} or {_marked(context)})"
    return first_of(
        [
            labelled(f"max by (node, UUID) ({record}{test} {watched})", "reading", reading)
            for reading, (record, test) in _READINGS.items()
            if record != _REMAP_PENDING or if_recorded(context, record, record)
        ]
    )


def _state(context: ClusterContext) -> str:
    """A card's mark, and its last readings, which must outlast the time for which a node is switched off.

    Cards are matched by UUID, since their indices shift when one is lost. Two exporters may report a card at once, one
    a little behind the other, so a reading must fall by a tenth.
    """
    lately, remembered = format_duration(2 * context.fleet.interval), memory(context)
    label = names.state_label(RESET_LABEL)
    template = """
        $erring
        or
        0 * $marked and on (node, UUID) (
          $readings < 0.9 * $last_readings
          or
          $marked unless on (node, UUID) gpu:reporting:info
          and on (node) node:gpu_uuids:count >= on (node) (node:gpu_cards:max > 0)
          or
          $marked $on_deleted_nodes
          or
          $marked and on (node) (
            $noted unless on (node, $label) last_over_time($noted[$remembered] offset $lately)
          )
        )
        or
        $marked
        or
        ($readings or $last_readings) and on (node, UUID) ($erring or $marked)
        """
    return substitute(
        template,
        erring=labelled(f"group by ($card) ({_ERRING})", "reading", "marked"),
        marked=_marked(context),
        readings=f"max by (node, UUID, reading) ({_NOW})",
        last_readings=f'max by (node, UUID, reading) (last_over_time({_STATE}{{reading!="marked"}}[{remembered}]))',
        on_deleted_nodes=ON_DELETED_NODES,
        noted=f'kube_node_labels{{{label}!=""}}',
        label=label,
        remembered=remembered,
        lately=lately,
    )


def _awaits_reset(context: ClusterContext) -> str:
    retiring = if_recorded(context, "gpu:page_retirement_pending:info", "gpu:page_retirement_pending:info")
    marked = f'{_STATE}{{reading="marked"}} == 1'
    return f"group by ($card) {bracket(first_of([marked, *retiring]))}"


# While one of these fires, it asks for the reset itself.
_MARKING = ("GPUPageRetirementPending", "GPURowRemapPending", "GPUUncorrectableMemoryError", "GPUXidHardware")


def _cases(test: TestContext) -> Iterator[AlertTest]:
    card = 'node="node-0", gpu="0", UUID="card-0"'
    marked = {f"gpu:awaits_reset:info{{{card}}}": (None, 1.0)}
    yield AlertTest("the card stays marked", True, given=marked, labels={"node": "node-0", "UUID": "card-0"})
    out = {f'{names.OUT_OF_SERVICE}{{node="node-0", why="cordoned"}}': (None, 1.0)}
    yield AlertTest("its node is out of service", False, given=marked | out)
    fault = {f'node:gpu_fault:info{{{card}, fault="GPURowRemapPending"}}': (None, 1.0)}
    yield AlertTest("its error's alert still fires", False, given=marked | fault)


# It has no remedy, because `fleetgen remediate` plans from the mark itself.
OVERDUE = Alert(
    "GPUResetOverdue",
    "A card of a node in service still awaits a reset, after its error's alert has ended or was kept quiet.",
    "warning",
    2 * HOUR,
    f"""
    gpu:awaits_reset:info
    unless on (node) {names.OUT_OF_SERVICE}
    unless on (node, UUID) node:gpu_fault:info{{{one_of("fault", _MARKING)}}}
    """,
    labels=CARD,
    summary="GPU {{ $labels.gpu }} of {{ $labels.node }} still awaits a reset.",
    description="{{ $labels.UUID }} had an error that needs a reset, and nothing shows that it has had one. "
    "Its node is in service.",
    runbook=Runbook(
        means="The card logged a hardware XID or an uncorrectable memory error. That alert ends by itself, and does "
        "not fire at all if the error comes while the node is out of service. A reset that moves none of the card's "
        "counters also leaves the mark.",
        affects="The jobs that get the card, which may crash or hang.",
        confirm='`max_over_time(node:gpu_fault:info{node="NODE"}[1d])` names the error. The node\'s events may show '
        "a reboot since:\n\n```sh\nkubectl describe node NODE\n```",
        act="Follow the runbook of that error's alert, or have `fleetgen remediate` plan the repair. A reboot of the "
        "drained node resets every card. If the card has been reset, say so:\n\n"
        f"```sh\nkubectl label node NODE --overwrite {RESET_LABEL}=$(date +%s)\n```",
    ),
    cases=_cases,
    dashboard="gpu",
)

PACK = Pack(
    "resets",
    (
        KubeLabels("nodes", lambda context: [RESET_LABEL]),
        Record(
            _STATE,
            "The state behind `gpu:awaits_reset:info`. The `reading` `marked` is 1 for a marked card, and 0 as it is "
            "cleared. The others are that card's last readings of what a reset makes fall.",
            _state,
            lambda context: 0,
            reads_itself=True,
        ),
        Record(_ERRING, "1 for each card that has just had an error that needs a reset.", _erring, lambda context: 0),
        Record(
            _NOW,
            "Each `reading` that a reset makes fall, of the cards that await one.",
            _readings,
            lambda context: 0,
            feeds=_STATE,
        ),
        Record(
            "gpu:awaits_reset:info",
            "1 for each card that has had a hardware XID, an uncorrectable memory error or a pending remap, and has "
            f"not been reset or replaced since. A new value of the node label `{RESET_LABEL}` clears it too.",
            _awaits_reset,
            lambda context: 0,
        ),
        OVERDUE,
    ),
    group=names.FAULT_GROUP,
)
