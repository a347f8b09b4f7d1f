"""Doctor's checks of what dcgm-exporter publishes: its cards, their fields, and the fields' values."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from fleetgen.model import ClusterContext, Fault, Pack
from fleetgen.model.doctor import Candidate, DoctorCheck, DoctorContext, ExporterLabels, Finding
from fleetgen.model.exporters import EXPORTER
from fleetgen.packs.doctor.common import Findings, GpuNode, counted, nodes_of, some
from fleetgen.packs.doctor.relabeling import absences
from fleetgen.packs.nvidia.doctor.common import (
    POWER,
    answering_nodes,
    cards_shown,
    frozen_nodes,
    frozen_period,
    lacks_cards,
    recent_xids,
)
from fleetgen.vendors.nvidia.exporter.fields import fields
from fleetgen.vendors.nvidia.exporter.series import series_on_card
from fleetgen.vendors.nvidia.exporter.source import DCGM_EXPORTER, dcgm_fields
from fleetgen.vendors.nvidia.labels import (
    DEPLOY_DRA_EXPORTER_LABEL,
    DEPLOY_EXPORTER_LABEL,
    DEPLOY_OPERANDS_LABEL,
    DEPLOY_SANDBOX_LABEL,
    VM_WORKLOADS,
    WORKLOAD_LABEL,
)
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

_OFF_THE_BUS = Candidate(
    "A card is off the bus, or failed to start.",
    "`nvidia-smi -L` on the node then lacks it too, and `dmesg` has an XID or a driver error. Drain the node and "
    "power-cycle it.",
)
_DCGM_STOPPED = Candidate(
    "DCGM has stopped reading the cards, as versions 4.2.3 to 4.6.0 do for good after XID 119.",
    "`dmesg` on the node then has that XID. Drain the node and reboot it.",
)
_NOT_SELECTED = Candidate(
    "The exporter does not see every card, or is told to watch only some.",
    "`nvidia-smi -L` then lists them all. Look at the exporter's log and its `DCGM_EXPORTER_DEVICES_STR`, and delete "
    "its pod.",
)
_MISCOUNTED = Candidate(
    "The node was built with fewer cards.", "`lspci -d 10de:` then agrees with the exporter. Correct the spec."
)
_NOT_ASKED_FOR = Candidate(
    "The exporter's counters file lacks them.",
    "Install the exporter with the output's values, which hold that file, and have its pods restarted.",
)
_NOT_OFFERED = Candidate(
    "The card or its driver does not offer them.",
    "The counters file then has them, and the exporter's log may name them. Virtual GPUs lack many fields.",
)
_NOT_PROFILED = Candidate(
    "DCGM's profiling has failed, or a profiler such as Nsight holds the cards' counters.",
    "The fields then have series in the past. Delete the exporter's pod once nobody is profiling.",
)


def _cards(doctor: DoctorContext) -> Findings:
    shown, nodes = cards_shown(doctor), answering_nodes(doctor)
    for node in nodes:
        if lacks_cards(doctor, node, count := shown.get(node.name, 0)):
            evidence, causes = _why_fewer(doctor, node, count)
            shortfall = f"The exporter shows {count:.0f} of {counted(node.expected, 'card')}"
            yield Finding.caused_by(shortfall + evidence, causes, [node.name])
    if nodes:
        yield f"{counted(sum(shown.values()), 'card')} reporting"


def _why_fewer(doctor: DoctorContext, node: GpuNode, shown: float) -> tuple[str, Sequence[Candidate]]:
    """More evidence on a node that lacks cards, and the causes that it leaves."""
    xids = recent_xids(doctor).get(node.name, ())
    if "119" in xids:
        return ", after XID 119", [_DCGM_STOPPED, *([_OFF_THE_BUS] if shown else [])]
    if "79" in xids:
        return ", after XID 79", [_OFF_THE_BUS]
    causes = [_OFF_THE_BUS, _NOT_SELECTED, *([] if shown else [_DCGM_STOPPED])]
    if shown and not node.number(NVIDIA.count_label):
        causes.append(_MISCOUNTED)
    absence = next(absences(doctor, DCGM_EXPORTER.job(doctor.context), [POWER], node.name))
    if not shown:
        return absence.evidence, absence.causes(causes)
    # The metric is published, for the other cards, so only the counts of samples can rule a relabeling out.
    return "", [*causes, *(absence.causes(()) if absence.dropped else ())]


def _fields(doctor: DoctorContext) -> Findings:
    context, with_cards = doctor.context, cards_shown(doctor)
    wanted = [field.name for field in dcgm_fields(doctor.scraped)]
    present = {name: nodes_of(doctor, f"{name}{{$exporter}}") for name in wanted}
    for node in answering_nodes(doctor):
        if not node.pool or node.name not in with_cards:
            continue
        models = [model] if (model := node.model(context.fleet.models)) else node.pool.models
        facts = (fields()[name] for name in wanted if node.name not in present[name])
        if missing := [
            f.name for f in facts if series_on_card(context, node.pool, f) and all(map(f.supported_by, models))
        ]:
            yield from _missing_fields(doctor, node, missing, lenient=not all(model.profiling for model in models))
    if with_cards:
        yield f"{counted(len(wanted), 'field')} looked for"


def _missing_fields(doctor: DoctorContext, node: GpuNode, missing: Collection[str], lenient: bool) -> Iterator[Finding]:
    """Hardware differs in what it offers, so a missing field breaks the layer only if a rule cannot do without it.

    With `lenient`, for cards whose fields are not well known, it must also be a relabeling's doing.
    """
    settings = dcgm_settings(doctor.context.cluster)
    stored_as = {row.name if (row := settings.row(fields()[name])) else name: name for name in missing}
    for absence in absences(doctor, DCGM_EXPORTER.job(doctor.context), list(stored_as), node.name):
        names = [stored_as[name] for name in absence.metrics]
        rules = doctor.silenced(names)
        effect = f"which silences {some(rules)}" if rules else "which no rule needs"
        only_profiling = all(name.startswith("DCGM_FI_PROF_") for name in names)
        lack = "Prometheus lacks" if absence.dropped is not False else "The exporter lacks"
        yield Finding.caused_by(
            f"{lack} {some(names, 5)}, {effect}{absence.evidence}",
            absence.causes([_NOT_ASKED_FOR, _NOT_OFFERED, *([_NOT_PROFILED] if only_profiling else [])]),
            [node.name],
            warning=not rules or (lenient and not absence.dropped),
        )


def _values(doctor: DoctorContext) -> Findings:
    if frozen := frozen_nodes(doctor):
        causes = [
            Candidate(
                "DCGM has stopped sampling.",
                "The counters then stay flat. Delete the exporter's pod, and the node's `nvidia-dcgm` pod if it has "
                "one.",
            ),
            Candidate(
                "The exporter samples far less often than it is scraped.",
                "The counters then rise in steps. Set its `DCGM_EXPORTER_INTERVAL` to the spec's "
                "`collection.interval`, in milliseconds.",
            ),
        ]
        evidence = f"The values are frozen: energy counters have stood still for {frozen_period(doctor)}"
        yield Finding.caused_by(evidence, causes, sorted(frozen))
    beyond = "DCGM_FI_DEV_GPU_UTIL{$exporter} > 101 or DCGM_FI_PROF_SM_ACTIVE{$exporter} > 1.01"
    if impossible := nodes_of(doctor, beyond):
        fix = "Restart the exporter's pod. Meanwhile those cards count as unmeasured."
        yield Finding("A card reports a utilization of over 100%", fix, sorted(impossible))
    if doctor.ask("group(DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{$exporter})"):
        yield "energy counters rise, and no utilization is over 100%"


def _switches(context: ClusterContext) -> list[tuple[str, str]]:
    """The exporter's own chart ignores the GPU Operator's labels."""
    by_chart = dcgm_settings(context.cluster).install == "chart"
    labels = (DEPLOY_EXPORTER_LABEL, DEPLOY_DRA_EXPORTER_LABEL, DEPLOY_OPERANDS_LABEL)
    return [] if by_chart else [(label, "false") for label in labels]


PACK = Pack(
    "nvidia-doctor-telemetry",
    (
        Fault(
            "field-dropped",
            "cluster",
            {EXPORTER: "without DCGM_EXP_XID_ERRORS_COUNT"},
            "A metric relabeling drops the exporter's count of XIDs.",
        ),
        ExporterLabels(
            by_design=(*((WORKLOAD_LABEL, workload) for workload in VM_WORKLOADS), (DEPLOY_SANDBOX_LABEL, "true")),
            switched_off=_switches,
        ),
        DoctorCheck("cards", 50, _cards, needs=("inventory",)),
        DoctorCheck("fields", 52, _fields, needs=("inventory",)),
        DoctorCheck("values", 54, _values),
    ),
    vendor=NVIDIA,
)
