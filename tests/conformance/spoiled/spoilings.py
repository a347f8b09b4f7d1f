"""The ways to spoil a source. A source is a metric, a label, the exporter's pod labels or a whole exporter.

A scrape is {labels: value}, where labels are sorted pairs. Each function here is given the true scrape of this minute
and, as `earlier`, the true scrape that a frozen or delayed source shows in its place.
"""

from dataclasses import dataclass
from functools import cache

from tests.conformance.output import EXPORTER_APP

SPOILINGS = ("drop", "freeze", "zero", "double", "delay")
POD_LABELS = "exporter's pod labels"
EXPORTERS = {"dcgm-exporter": EXPORTER_APP, "kube-state-metrics": "kube-state-metrics"}  # with the job of each

_HOLDER = ("namespace", "pod", "container", "vgpu")


@dataclass(frozen=True, order=True)
class Source:
    name: str

    @property
    def per_node(self):
        """Whether it can fail on one node alone. One kube-state-metrics serves the whole cluster."""
        return not self.name.startswith("kube")

    def covers(self, labels):
        """Whether spoiling this source can change the series that has these labels."""
        labels = _as_dict(labels)
        if self.name in EXPORTERS:
            return labels["job"] == EXPORTERS[self.name]
        if self.name == POD_LABELS:
            return labels["__name__"].startswith("DCGM_")
        return self.name in (labels["__name__"], *labels)

    def spoil(self, how, now, earlier):
        """Returns what is stored in place of `now`, which holds only the series that this source covers."""
        if self.name in EXPORTERS:
            return _spoil_exporter(how, now, earlier)
        if self.name == POD_LABELS:
            return _spoil_holders(how, now, earlier)
        if self.name.startswith("label_"):
            return _spoil_label(self.name, how, now, earlier)
        return _spoil_values(how, now, earlier)


def sources_of(rules):
    return [Source(name) for name in sorted({*rules.ledger_metrics, *rules.ledger_labels, POD_LABELS, *EXPORTERS})]


def _spoil_values(how, now, earlier):
    if how in ("freeze", "delay"):
        return earlier
    return {} if how == "drop" else {labels: value * (2 if how == "double" else 0) for labels, value in now.items()}


def _spoil_exporter(how, now, earlier):
    """A dropped exporter has no target, and a doubled one has two. Otherwise its scrapes go on succeeding."""
    if how == "drop":
        return {}
    if how == "double":
        copies = ((_with(labels, instance=f"second-{_as_dict(labels)['instance']}"), labels) for labels in now)
        return now | {copy: now[labels] for copy, labels in copies}
    reports = {labels: value for labels, value in now.items() if not _as_dict(labels)["__name__"].startswith(_EXPORTED)}
    return _spoil_values(how, now, earlier) | reports


_EXPORTED = ("kube_", "DCGM_")


def _spoil_label(name, how, now, earlier):
    """Zeroes or doubles a label that is a number, and makes `true` false. Other text has no zero and no double."""
    before = {_subject(labels): _as_dict(labels)[name] for labels in earlier}

    def spoiled(labels):
        text = _as_dict(labels)[name]
        if how in ("freeze", "delay"):
            return before.get(_subject(labels), text)
        if how == "drop":
            return ""
        if text.isdigit():
            return str(int(text) * (2 if how == "double" else 0))
        return "false" if (how, text) == ("zero", "true") else text

    return {_with(labels, **{name: spoiled(labels)}): value for labels, value in now.items()}


def _subject(labels):
    return _as_dict(labels).get("node") or _as_dict(labels)["namespace"]


def _spoil_holders(how, now, earlier):
    """The readings stay live, and name no pod, the earlier pods, or each pod and a second one that does not exist."""
    if how == "zero":
        return now
    if how == "double":
        held = (labels for labels in now if "pod" in _as_dict(labels))
        return now | {_with(labels, pod=f"{_as_dict(labels)['pod']}-twin"): now[labels] for labels in held}
    readings, named = {}, {}
    for labels, value in now.items():
        readings[_unheld(labels)] = max(value, readings.get(_unheld(labels), value))
    for labels in () if how == "drop" else earlier:
        named.setdefault(_unheld(labels), []).append(labels)
    return {labels: value for device, value in readings.items() for labels in named.get(device, [device])}


@cache
def _unheld(labels):
    return _with(labels, **dict.fromkeys(_HOLDER, ""))


@cache
def _with(labels, /, **changes):
    return tuple(sorted((name, value) for name, value in (dict(labels) | changes).items() if value))


_as_dict = cache(dict)
