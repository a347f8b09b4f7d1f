"""Doctor's checks of what AMD's exporter publishes: its cards, their fields, and the fields' values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from fleetgen.durations import format_duration
from fleetgen.model import Metric, Pack
from fleetgen.model.doctor import Candidate, DoctorCheck, DoctorContext, Finding
from fleetgen.packs.amd import metrics
from fleetgen.packs.amd.doctor.common import LISTING, AmdNode, answering, listed, nodes_with, ours
from fleetgen.packs.doctor.common import Findings, counted, detail, some
from fleetgen.packs.doctor.relabeling import Absence, absences
from fleetgen.promql.text import quote
from fleetgen.spec.fleet import Pool, Range
from fleetgen.spec.hardware import Model
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER
from fleetgen.vendors.amd.models import GENERATIONS
from fleetgen.vendors.amd.vendor import AMD, amd_settings

_OFF_THE_BUS = Candidate(
    "A card is off the bus, or its driver failed to start it.",
    "`amd-smi list` on the node then lacks it too, and `dmesg` has an `amdgpu` error. Drain the node and "
    "power-cycle it.",
)
_NOT_SEEN = Candidate(
    "The exporter started before the cards or their partitions were there, or is told to watch only some.",
    "`amd-smi list` then has them all. Remove any `Selector` from its `config.json`, and delete its pod.",
)
_MISCOUNTED = Candidate(
    "The node was built with fewer cards.", "`lspci -d 1002:` then agrees with the exporter. Correct the spec."
)
_NAME_PREFIX = "Save its `config.json`, name that file in `amd_exporter.config`, and build again."
_PREFIXED = Candidate(
    "The exporter puts a prefix before its metrics' names, and the monitor does not know it.",
    f"Its `config.json` then has a `MetricsFieldPrefix`. {_NAME_PREFIX}",
)
_NOT_ASKED_FOR = Candidate(
    "The `Fields` of the exporter's `config.json` lack them.",
    "Add them in capitals, or have the exporter use the output's ConfigMap, as the README says.",
)
_NOT_OFFERED = Candidate(
    "The card, its driver or this version of the exporter does not offer them.",
    "The exporter's log names the unsupported fields when it starts. Virtual functions lack many.",
)
_READ_ZERO = Candidate(
    "The exporter first read them as 0, and then leaves them out until it restarts.", "Delete the exporter's pod."
)


def _cards(doctor: DoctorContext) -> Findings:
    nodes = answering(doctor)
    for node in nodes:
        if not node.devices:
            yield _no_devices(doctor, node)
        elif shortfall := node.shortfall:
            shown, wanted, noun = shortfall
            evidence, causes = f"AMD's exporter shows {shown:g} of {counted(wanted, noun)}", [_OFF_THE_BUS, _NOT_SEEN]
            if noun == "card" and node.capacity <= len(node.devices):
                causes.append(_MISCOUNTED)
            yield Finding.caused_by(evidence, causes, [node.name])
    if nodes:
        yield f"{counted(sum(node.cards for node in nodes), 'AMD card')} reporting"


def _no_devices(doctor: DoctorContext, node: AmdNode) -> Finding:
    evidence = "AMD's exporter answers, and Prometheus has no card from it"
    if node.name in nodes_with(doctor, listed(doctor)):
        fix = "Remove the metric relabeling that drops it, or the rules cannot tell the devices apart."
        return Finding("The series of AMD's exporter lack the label `gpu_id`", fix, [node.name])
    absence = next(_absences(doctor, [metrics.MEMORY_USED.name], node))
    if not absence.dropped and (foreign := _foreign_names(doctor)):
        evidence += f". Another scrape has `{foreign[0]}`, with a prefix that the monitor does not know"
        return Finding(evidence, _NAME_PREFIX, [node.name])
    # The monitor drops the metrics that have an unknown prefix, so there is none where it drops nothing.
    prefixed = [] if _keeps_all(doctor, node) else [_PREFIXED]
    causes = absence.causes([*prefixed, _NOT_ASKED_FOR, _OFF_THE_BUS, _NOT_SEEN])
    evidence += f": it lacks {some([metric.name for metric in LISTING])}"
    return Finding.caused_by(evidence + absence.evidence, causes, [node.name])


def _keeps_all(doctor: DoctorContext, node: AmdNode) -> bool:
    job = f"{{job={quote(AMD_EXPORTER.job(doctor.context))}}}"
    return node.name in nodes_with(doctor, f"scrape_samples_scraped{job} == scrape_samples_post_metric_relabeling{job}")


def _prefixes(doctor: DoctorContext) -> tuple[str, ...]:
    """Those with which the monitor takes a metric."""
    return "", *AMD_EXPORTER.scrape_job(doctor.context).prefixes


def _foreign_names(doctor: DoctorContext) -> list[str]:
    """The names, with an unknown prefix, under which other scrapes store one of the exporter's metrics."""
    if detail(doctor.targets) is None:  # the server may hold other clusters, whose series say nothing of this one
        return []
    name = metrics.MEMORY_USED.name
    stored = doctor.by("__name__", f'group by (__name__) ({{__name__=~".+{name}", gpu_id!=""}})')
    return sorted(stored.keys() - {prefix + name for prefix in _prefixes(doctor)})


def _absences(doctor: DoctorContext, names: Sequence[str], node: AmdNode) -> Iterator[Absence]:
    """What the scrape shows of absent metrics. The targets describe them with the prefix that the monitor takes off."""
    job = AMD_EXPORTER.job(doctor.context)

    def in_use(prefix: str) -> bool:
        targets = (detail(partial(doctor.publishers, job, prefix + metric.name)) or () for metric in LISTING)
        return any(labels.get("node") == node.name for found in targets for labels in found)

    prefix = next(filter(in_use, _prefixes(doctor)), "")
    for absence in absences(doctor, job, [prefix + name for name in names], node.name):
        yield replace(absence, metrics=[name.removeprefix(prefix) for name in absence.metrics])


def _fields(doctor: DoctorContext) -> Findings:
    wanted = [metric for metric in doctor.scraped if metric.source is AMD_EXPORTER]
    present = {metric.name: nodes_with(doctor, ours(doctor, metric)) for metric in wanted}
    nodes = [node for node in answering(doctor) if node.devices]
    pools = {pool.name: pool for pool in doctor.context.pools}
    reported = cache(lambda pool, model: _reported(doctor, pools[pool], model, wanted))
    for node in nodes:
        if not (pool := node.node.pool):
            continue
        expected = set.intersection(*(reported(pool.name, model.product) for model in pool.models))
        # The rules take whichever power a card has, and a partition's activity from its dies.
        if any(node.name in present.get(power.name, ()) for power in metrics.POWER):
            expected -= {power.name for power in metrics.POWER}
        if node.cards < len(node.devices):
            expected.discard(metrics.ACTIVITY.name)
            expected |= present.keys() & {metrics.DIE_ACTIVITY.name}
        if missing := sorted(name for name in expected if node.name not in present[name]):
            measured = any(node.name in present.get(one.name, ()) for one in (metrics.ACTIVITY, metrics.DIE_ACTIVITY))
            yield from _missing_fields(doctor, node, missing, measured)
    if nodes:
        yield f"{counted(len(wanted), 'AMD field')} looked for"


def _reported(doctor: DoctorContext, pool: Pool, product: str, wanted: Sequence[Metric]) -> set[str]:
    """The metrics that the budget counts a series of, for a node with one of the pool's models."""
    models = tuple(_at_least(model) for model in pool.models if model.product == product)
    alone = replace(doctor.context.cluster, pools=(replace(pool, models=models, nodes=Range(1, 1)),))
    context = replace(doctor.context, cluster=alone)
    return {metric.name for metric in wanted if metric.series(context)}


def _at_least(model: Model) -> Model:
    """The model with only what it is sure to report. The generation of one that the spec describes is unknown."""
    return replace(model, lacks=model.lacks | GENERATIONS) if model.lacks.isdisjoint(GENERATIONS) else model


def _missing_fields(doctor: DoctorContext, node: AmdNode, missing: Sequence[str], measured: bool) -> Iterator[Finding]:
    """Hardware differs, so a field breaks the layer only if the ledger needs it, or a rule on physical cards."""
    essential = {metrics.HEALTH.name, metrics.MEMORY_USED.name}
    if not measured or node.cards < len(node.devices):
        essential |= {metrics.ACTIVITY.name, metrics.DIE_ACTIVITY.name}
    for absence in _absences(doctor, missing, node):
        names, rules = absence.metrics, doctor.silenced(absence.metrics)
        effect = f", which silences {some(rules)}" if rules else ""
        lack = "AMD's exporter lacks" if absence.dropped is False else "From AMD's exporter, Prometheus lacks"
        powers = any(power.name in names for power in metrics.POWER)
        yield Finding.caused_by(
            f"{lack} {some(names, 5)}{effect}{absence.evidence}",
            absence.causes([_NOT_ASKED_FOR, _NOT_OFFERED, *([_READ_ZERO] if powers else [])]),
            [node.name],
            warning=essential.isdisjoint(names) and not absence.dropped and (node.virtual or not rules),
        )


def _values(doctor: DoctorContext) -> Findings:
    energy, period = ours(doctor, metrics.ENERGY), format_duration(3 * doctor.context.fleet.interval)
    namespace = amd_settings(doctor.context.cluster).namespace
    restart = f"Delete the node's exporter, which `kubectl get pods -n {namespace} -o wide` lists."
    if frozen := nodes_with(doctor, f"{energy} == {energy} offset {period} > 0"):
        evidence = f"AMD's values are frozen: energy counters have stood still for {period}"
        yield Finding(evidence, f"{restart} If they stay so, look in `dmesg` for `amdgpu` errors.", sorted(frozen))
    beyond = " or ".join(f"{ours(doctor, metric)} > 101" for metric in (metrics.ACTIVITY, metrics.DIE_ACTIVITY))
    if impossible := nodes_with(doctor, beyond):
        fix = f"{restart} Meanwhile those cards count as unmeasured."
        yield Finding("An AMD card reports an activity of over 100%", fix, sorted(impossible))
    if nodes_with(doctor, energy):
        yield "AMD's energy counters rise, and no activity is over 100%"


PACK = Pack(
    "amd-doctor-telemetry",
    (
        DoctorCheck("cards", 50, _cards, needs=("inventory",)),
        DoctorCheck("fields", 52, _fields, needs=("inventory",)),
        DoctorCheck("values", 54, _values),
    ),
    vendor=AMD,
)
