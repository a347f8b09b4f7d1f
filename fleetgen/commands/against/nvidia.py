"""What queries on dcgm-exporter's series lose to the generated counters file and scrape."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from fleetgen.commands.against.grafana import ANY_VALUE
from fleetgen.commands.against.losses import CHANGED_LABEL, LOST_LABEL, LOST_METRIC, UNSURE_LABEL, Loss, SpecLine
from fleetgen.commands.against.scrapes import seen_twice
from fleetgen.commands.against.uses import Use, matches
from fleetgen.plan.collect import OF_EVERY_TARGET
from fleetgen.plan.model import ClusterPlan
from fleetgen.promql.tree import Matcher, Select
from fleetgen.targets.artifacts import Deployment
from fleetgen.vendors.nvidia.exporter.counters import Counter
from fleetgen.vendors.nvidia.exporter.counters_file import counters_file
from fleetgen.vendors.nvidia.exporter.fields import fields
from fleetgen.vendors.nvidia.exporter.keys import JOB_PATTERN
from fleetgen.vendors.nvidia.exporter.source import DCGM_EXPORTER, dcgm_fields
from fleetgen.vendors.nvidia.exporter.versions import release
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

_HOLDER = ("namespace", "pod", "container")
_EXPORTED = tuple(f"exported_{label}" for label in _HOLDER)
_OF_TARGET = ("job", "instance", "node", "cluster", "__name__")
# The labels that the exporter itself gives, on all fields or on some. The generated scrape leaves them alone.
_OF_EXPORTER = re.compile(
    r"gpu|device|UUID|pci_bus_id|modelName|[Hh]ostname|GPU_I_(ID|PROFILE)|namespace|pod|container|pod_uid|vgpu|hpc_job"
    r"|dra_\w+|err_(code|msg)|xid|window_size_in_ms|clock_event|health_\w+|peer_gpu|link_status"
    r"|nvlink|nvswitch|gpu_uuid|model_name|cpu|cpucore"
)
_NODE_NAMES = re.compile(r"(kubernetes|k8s)_node(_name)?|node_?name|host", re.IGNORECASE)
_ADDRESS = re.compile(r"(?<!\?):|\d+\\?\.\d+\\?\.")  # a port's colon, or a part of an IP address
_LOWER_CASE_HOST = "4.8.3"  # the first exporter that writes `hostname`
_NAME_COUNTERS = (
    "Name the counters file that has this row in `exporter.counters`, and set `exporter.keep_fields: true`."
)


def losses(cluster: ClusterPlan, deployment: Deployment, uses: Sequence[Use]) -> Iterator[tuple[Use, Loss]]:
    if NVIDIA not in cluster.context.cluster.vendors:
        return
    own = [use for use in uses if _of_exporter(use.select)]
    changes = _Changes(cluster, own)
    for use in own:
        if loss := changes.of_label(use) if use.label else changes.of_metric(use):
            yield use, loss


def _of_exporter(select: Select) -> bool:
    if select.metric in OF_EVERY_TARGET:
        return any(m.operator in ("=", "=~") and m.label != "instance" and "dcgm" in m.value for m in select.matchers)
    return select.metric.upper().startswith("DCGM_") and ":" not in select.metric


class _Changes:
    """What the output changes about one cluster's exporter."""

    def __init__(self, cluster: ClusterPlan, uses: Sequence[Use]) -> None:
        self.cluster, self.exporter = cluster, dcgm_settings(cluster.context.cluster)
        self.existing = self.exporter.install == "existing"
        self.rows = self.exporter.counters if self.existing else counters_file(cluster.context, cluster.scraped)
        self.read = {field.name for field in dcgm_fields(cluster.scraped)}
        scrape = cluster.scrape_of(DCGM_EXPORTER)
        self.stored = self.read | (set(scrape.declared.keep_metrics) - scrape.renamed.keys())
        # The names that the user's queries find: through their own scrape if that stays, and through ours.
        self.found = self.stored | {r.name for r in self.rows if self.exporter.scraped_elsewhere and r.kind != "label"}
        self.asked = sorted({use.select.metric for use in uses})
        self.jobs = [use.matcher for use in uses if use.label == "job" and use.matcher]

    def _line(self, key: str, value: bool | str | tuple[str, ...]) -> SpecLine:
        return SpecLine(("clusters", self.cluster.name, "exporter", key), value)

    def _present(self, name: str) -> bool:
        return any(row.name == name for row in self.exporter.counters)

    def of_metric(self, use: Use) -> Loss | None:
        name, exporter = use.select.metric, self.exporter
        if name in self.stored and exporter.scraped_elsewhere:
            return seen_twice(use, exporter.job, self.cluster.name, lacks=(*_EXPORTED, "service", "endpoint"))
        if name in OF_EVERY_TARGET or name in self.found or (self.existing and exporter.scraped_elsewhere):
            return None
        if other := self._other_name(name):
            return Loss(LOST_METRIC, name, f"reads {name}, a field that is stored only as {other}", f"Read {other}.")
        lacking = "the generated scrape does not keep" if self.existing else "the generated counters file lacks"
        cause, field = f"reads {name}, which {lacking}", fields().get(name)
        if field and not self.existing and exporter.accepts(field) and not exporter.row(field):
            # The exporter publishes a field under one name, so only one of those that the queries read can be added.
            first = next(
                asked for asked in self.asked if _same_field(name, asked) and exporter.accepts(fields()[asked])
            )
            if first != name:
                return Loss(LOST_METRIC, name, cause, f"Read {first}, the name that other queries give this field.")
            return Loss(LOST_METRIC, name, cause, line=self._line("extra_fields", (name,)))
        if self._present(name) and not exporter.keeps_fields:
            return Loss(LOST_METRIC, name, cause, line=self._line("keep_fields", True))
        if field and not self.existing and not exporter.accepts(field):
            versions = ", ".join(version for version in exporter.versions if version in field.rejected_by)
            advice = f"Exporter {versions} does not know it. Name the version that runs in `{self._version_key}`."
            return Loss(LOST_METRIC, name, cause, advice)
        unknown = "" if field else "It is no numeric field of a GPU, so check its spelling. "
        return Loss(LOST_METRIC, name, cause, unknown + _NAME_COUNTERS)

    def _other_name(self, name: str) -> str | None:
        return next((other for other in sorted(self.found) if _same_field(name, other)), None)

    @property
    def _version_key(self) -> str:
        return "gpu_operator.version" if self.exporter.install == "operator" else "exporter.version"

    def of_label(self, use: Use) -> Loss | None:
        label = use.label
        if label in ("Hostname", "hostname"):
            return self._host_label(label)
        if label.startswith("DCGM_"):
            return self._label_row(label)
        if self.exporter.scraped_elsewhere:
            return None
        if use.matcher and (changed := self._changed_value(use.matcher, use.select)):
            return changed
        dropped = f"uses the label `{label}`, which the generated scrape of dcgm-exporter does not give"
        if use.select.metric in OF_EVERY_TARGET and label in _HOLDER:
            return Loss(LOST_LABEL, label, f"{dropped} to `{use.select.metric}`", "Use `job` and `node`.")
        if label in _EXPORTED:
            line = self._line("keep_exported_labels", True)
            advice = f"Or use `{label.removeprefix('exported_')}`, which names the card's holder."
            return None if self.exporter.exported_labels else Loss(LOST_LABEL, label, dropped, advice, line)
        if label in ("service", "endpoint"):
            return Loss(LOST_LABEL, label, dropped, f'Remove it, or select by `job="{self.exporter.job}"`.')
        if label in _OF_TARGET or _OF_EXPORTER.fullmatch(label):
            return None
        return self._foreign_label(label, dropped)

    def _foreign_label(self, label: str, dropped: str) -> Loss:
        """A label that neither the exporter nor its own monitor gives by default."""
        keep = "Or keep the scrape that gives it, and say so with `exporter.scraped_elsewhere: true`."
        if _NODE_NAMES.fullmatch(label):
            return Loss(LOST_LABEL, label, dropped, f"Use `node`. {keep}")
        monitor = "dcgmExporter.serviceMonitor" if self.exporter.install == "operator" else "serviceMonitor"
        steps = (
            step
            for key in ("relabelings", "metricRelabelings")
            for step in self.exporter.raw.entries(f"{monitor}.{key}")
        )
        if any(step["targetLabel"].scalar == label for step in steps):
            return Loss(LOST_LABEL, label, dropped, f"Take it from another metric, by a join on `node`. {keep}")
        advice = f"Ignore this for a pod's label or an external label. If a relabeling gave it, join on `node`. {keep}"
        return Loss(UNSURE_LABEL, label, dropped, advice)

    def _host_label(self, label: str) -> Loss | None:
        lower = label.islower()
        lacking = [v for v in self.exporter.versions if (release(v) >= release(_LOWER_CASE_HOST)) != lower]
        if self.existing or not lacking:
            return None
        other, when = ("Hostname", "before") if lower else ("hostname", "from")
        cause = f"uses the label `{label}`, which dcgm-exporter calls `{other}` {when} {_LOWER_CASE_HOST}"
        advice = f"Use `{other}`." if self.exporter.scraped_elsewhere else "Use `node`, which every version has."
        if len(lacking) == len(self.exporter.versions):
            return Loss(LOST_LABEL, label, cause, advice)
        return Loss(UNSURE_LABEL, label, cause, f"{advice} Or name the version that runs in `{self._version_key}`.")

    def _label_row(self, label: str) -> Loss | None:
        if self.existing or any((row.name, row.kind) == (label, "label") for row in self.rows):
            return None
        cause = f"uses the label `{label}`, for which the generated counters file has no row"
        if self._present(label) and not self.exporter.keeps_fields:
            return Loss(LOST_LABEL, label, cause, line=self._line("keep_fields", True))
        return Loss(LOST_LABEL, label, cause, _NAME_COUNTERS)

    def _changed_value(self, matcher: Matcher, select: Select) -> Loss | None:
        label, job, positive = matcher.label, self.exporter.job, matcher.operator in ("=", "=~")
        asks = f'expects `{label}{matcher.operator}"{matcher.value.replace(ANY_VALUE, "$...")}"`'
        if label == "job" and positive and matches(matcher, job) is False:
            cause, advice = f"{asks}, and the generated scrape's job is `{job}`", f'select `job="{job}"`.'
            if wanted := self._job_for_all():
                advice = f"Remove any other scrape that has this job. Or {advice}"
                return Loss(CHANGED_LABEL, label, cause, advice, self._line("job", wanted))
            keep = "If your scrape stays, set `exporter.scraped_elsewhere: true`. Otherwise,"
            return Loss(CHANGED_LABEL, label, cause, f"{keep} {advice}")
        if label == "cluster" and positive and matches(matcher, self.cluster.name) is False:
            if any(matches(matcher, other.name) for other in self.cluster.context.fleet.clusters):
                return None
            cause = f"{asks}, and the generated scrape sets `cluster` to the cluster's name in the spec"
            return Loss(CHANGED_LABEL, label, cause, "Select that name, or rename the cluster under `clusters`.")
        # A node may be named after its address, but a name has no port, and an IP address has no letters.
        address = _ADDRESS.search(matcher.value) and (":" in matcher.value or not re.search("[a-z]{2}", matcher.value))
        if label == "instance" and address and not matches(matcher, "node-1"):
            cause = f"{asks}, and `instance` becomes the node's name, with no address or port"
            return Loss(CHANGED_LABEL, label, cause, "Use `node`, with the node's name.")
        own = "dcgm" in matcher.value or (label == "namespace" and matcher.value == self.exporter.namespace)
        # A free card had the exporter's pod, and now has none. Excluding that pod is harmless if a holder is required.
        takes_free_cards = all(
            matches(m, "") is not False for m in select.matchers if m.label in (*_HOLDER, *_EXPORTED)
        )
        if label in _HOLDER and own and (positive or takes_free_cards):
            cause = f"{asks}, and `{label}` no longer names the exporter's own pod"
            advice = f'Select by `job="{job}"` instead.' if positive else 'Select the held cards by `pod!=""` instead.'
            return Loss(CHANGED_LABEL, label, cause, advice)
        return None

    def _job_for_all(self) -> str | None:
        """A name that `exporter.job` takes and that suits every query, so that it breaks none which works."""
        names = (matcher.value for matcher in self.jobs if re.fullmatch(JOB_PATTERN, matcher.value))
        plain = (
            name for name in names if any(m.operator == "=" and m.value == name for m in self.jobs) or "." not in name
        )
        return next((name for name in plain if all(matches(m, name) is not False for m in self.jobs)), None)


def _same_field(name: str, other: str) -> bool:
    return other in fields() and Counter(name, "gauge", "").stands_for(fields()[other])
