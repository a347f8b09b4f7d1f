"""The values that limit, slow or relabel a scrape that the rules read, be it the chart's or the output's."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from fleetgen import names
from fleetgen.checks.guards import is_off
from fleetgen.checks.values.quantities import above, below, duration
from fleetgen.checks.values.relabeling import Example, relabeling_hazards, unknown
from fleetgen.checks.values.settings import Hazard, Setting
from fleetgen.checks.values.stack import StackValues
from fleetgen.dataclass import dataclass
from fleetgen.durations import MINUTE, format_duration
from fleetgen.model import Metric, Source
from fleetgen.model.queries import KUBE_STATE, PROMETHEUS
from fleetgen.plan.model import ClusterPlan

_OPERATOR_LABELS = ("job", "instance", "namespace", "pod", "container", "service", "endpoint")
_SPARE_LABELS = {"uid", "unit", "job", "instance", "cluster"}  # the rules set these, or give the same results without
_STATE_SERIES_OF_POD, _DAEMONS_ON_NODE, _BYTES_OF_SAMPLE, _LONGEST_NAME = 40, 4, 100, 63
_DEFAULT_INTERVAL = 30


@dataclass(frozen=True)
class _Monitor:
    """A ServiceMonitor of the chart's own."""

    source: str
    limits: Setting  # the mapping that has its limits
    switches: Sequence[Setting]  # it does not exist if one of these is off
    interval: Setting
    timeout: Setting | None  # None where the chart has no key for it
    relabelings: Setting
    metric_relabelings: Setting


def hazards(values: StackValues) -> Iterator[Hazard]:
    cluster, monitors = values.cluster, {monitor.source: monitor for monitor in _monitors(values)}
    by_source: dict[Source, list[Metric]] = {}
    for metric in cluster.scraped:
        if metric.name != "ALERTS":  # Prometheus writes it without a scrape
            by_source.setdefault(metric.source, []).append(metric)
    yield from _limits(values, by_source, monitors)
    every = duration(values.field("scrapeInterval").data) or _DEFAULT_INTERVAL
    effect = f"it is above the `scrapeInterval` of {format_duration(every)}, and the operator writes no configuration"
    yield Hazard(values.field("scrapeTimeout"), above(every, duration), effect, "Make it no longer than the interval.")
    for source, metrics in by_source.items():
        if monitor := monitors.get(source.name):
            yield from _monitor(values, monitor, metrics)
    for scrape_class in values.field("scrapeClasses"):
        if scrape_class["default"].data or (values.stack.managed and scrape_class["name"].data == "fleetgen"):
            metrics = [metric for metrics in by_source.values() for metric in metrics]
            yield from relabeling_hazards(scrape_class["metricRelabelings"], _examples(cluster, metrics))
            yield from relabeling_hazards(scrape_class["relabelings"], _targets("every target"))


def _monitors(values: StackValues) -> Iterator[_Monitor]:
    state = values["kube-state-metrics.prometheus.monitor"]
    switches = [] if values["kube-state-metrics.prometheus.scrapeconfig.enabled"].data else [state["enabled"]]
    keys = ("interval", "scrapeTimeout", "relabelings", "metricRelabelings")
    yield _Monitor(KUBE_STATE.name, state, switches, *(state[f"http.{key}"].filled or state[key] for key in keys))
    own = values["prometheus.serviceMonitor"]
    yield _Monitor(
        PROMETHEUS.name, own, [own["selfMonitor"]], own["interval"], None, own["relabelings"], own["metricRelabelings"]
    )
    kubelet = values["kubelet.serviceMonitor"]
    yield _Monitor(
        "cadvisor",
        kubelet,
        [
            values["kubernetesServiceMonitors.enabled"],
            values["kubelet.enabled"],
            kubelet["enabled"],
            kubelet["cAdvisor"],
        ],
        kubelet["interval"].filled or kubelet["cAdvisorInterval"],
        kubelet["scrapeTimeout"],
        kubelet["cAdvisorRelabelings"],
        kubelet["cAdvisorMetricRelabelings"],
    )


def _monitor(values: StackValues, monitor: _Monitor, metrics: Sequence[Metric]) -> Iterator[Hazard]:
    fleet, title = values.plan.fleet, monitor.source
    for switch in monitor.switches:
        yield Hazard(switch, is_off, f"the stack does not scrape {title}, whose `{metrics[0].name}` the rules read")
    interval = monitor.interval.filled
    if not interval and title != "cadvisor":  # the chart gives cAdvisor an interval of its own
        interval = values.field("scrapeInterval")
    if title == KUBE_STATE.name:
        longest, effect = max(MINUTE, fleet.interval), "the ledger misses pods that are shorter, and alerts come late"
    else:
        longest, effect = fleet.window // 2, f"rates over {format_duration(fleet.window)} of {title}'s series have gaps"
    yield Hazard(interval, above(longest, duration), effect, f"Scrape {title} every {longest}s or more often.")
    every = duration(interval.data) or (10 if title == "cadvisor" else _DEFAULT_INTERVAL)
    effect = f"the operator rejects the monitor of {title}, whose interval is {format_duration(every)}"
    if monitor.timeout:
        yield Hazard(monitor.timeout, above(every, duration), effect, "Make it no longer than the interval.")
    if title == "cadvisor":
        yield Hazard(monitor.limits["honorLabels"], is_off, "cAdvisor's series lose their pod's `namespace`")
    yield from relabeling_hazards(monitor.metric_relabelings, _examples(values.cluster, metrics))
    yield from relabeling_hazards(monitor.relabelings, _targets(f"the target of {title}"))


def _limits(
    values: StackValues, by_source: dict[Source, list[Metric]], monitors: dict[str, _Monitor]
) -> Iterator[Hazard]:
    """A monitor's own limit outranks Prometheus' default for it, and an enforced limit caps both."""
    cluster = values.cluster
    own_limit = {scrape.source for scrape in cluster.scrapes if scrape.declared.sample_limit}
    worst: dict[str, tuple[int, Hazard]] = {}
    for source, metrics in by_source.items():
        for key, (needed, what) in _needs(cluster, source, metrics).items():
            limit = values.field(key)
            if (monitor := monitors.get(source.name)) and key != "bodySizeLimit":
                limit = monitor.limits[key].filled or limit
            limits = [] if key == "sampleLimit" and source in own_limit else [limit]
            for setting in (*limits, values.field(f"enforced{key[0].upper()}{key[1:]}")):
                effect = f"Prometheus discards whole scrapes of {source.name}, which has {what.format(f'{needed:,}')}"
                if needed > worst.get(setting.name, (0,))[0]:
                    worst[setting.name] = needed, Hazard(setting, below(needed), effect, "Raise it, or remove it.")
    return (hazard for _, hazard in worst.values())


def _needs(cluster: ClusterPlan, source: Source, metrics: Sequence[Metric]) -> dict[str, tuple[int, str]]:
    """What one scrape of a source needs of each limit, with the words for it."""
    context, targets = cluster.context, max(1, source.target_count(cluster.context))
    samples = sum(cluster.metrics[metric.name].series for metric in metrics) // targets
    if source is KUBE_STATE:  # it also describes each pod in ways that no rule reads
        samples = max(samples, _STATE_SERIES_OF_POD * (context.pods + _DAEMONS_ON_NODE * context.nodes))
    added = _OPERATOR_LABELS if source.in_stack else ()
    allowed = {names.state_label(key) for keys in cluster.allowlist.values() for key in keys}
    stored = (cluster.metrics[metric.name].labels for metric in metrics)
    labels = [{"__name__", *added, *(n for n in one if n in allowed or not n.startswith("label_"))} for one in stored]
    return {
        "sampleLimit": (samples, "about {} samples"),
        "bodySizeLimit": (samples * _BYTES_OF_SAMPLE, "about {} bytes"),
        "targetLimit": (targets, "up to {} targets"),
        "labelLimit": (max(map(len, labels)) + source.unread_labels, "up to {} labels on a series"),
        "labelNameLengthLimit": (max(len(name) for one in labels for name in one), "label names of {} characters"),
        "labelValueLengthLimit": (_LONGEST_NAME, "label values of up to {} characters, such as a pod's name"),
    }


def _targets(title: str) -> list[Example]:
    return [Example(title, unknown(*_OPERATOR_LABELS, "__address__"))]


def _examples(cluster: ClusterPlan, metrics: Sequence[Metric]) -> Iterator[Example]:
    """Series of each metric, with the values that the rules ask for, the pools' resources and the teams' namespaces."""
    context = cluster.context
    asked: dict[tuple[str, str], dict[str, None]] = {}
    for selector in (selector for rule in cluster.rules for selector in rule.query.selectors):
        for matcher in selector.matchers:
            choices = {"=": [matcher.value], "=~": matcher.value.split("|")}.get(matcher.operator, [])
            plain = (choice for choice in choices if choice.replace("_", "").replace("-", "").isalnum())
            asked.setdefault((selector.metric, matcher.label), {}).update(dict.fromkeys(plain))
    owned = (pattern.replace("*", "x") for team in context.fleet.teams for pattern in team.patterns(cluster.name))
    known = {
        "namespace": list(dict.fromkeys(owned)) or ["a-team"],
        "resource": sorted({names.sanitized(resource) for pool in context.pools for resource in pool.shares}),
    }
    read = set(re.findall(r"\w+", " ".join(rule.expr for rule in cluster.rules))) - _SPARE_LABELS
    for metric in metrics:
        needed = cluster.metrics[metric.name].labels & read
        labels = unknown(*_OPERATOR_LABELS, *sorted(cluster.metrics[metric.name].labels))
        labels |= {"__name__": metric.name, "job": metric.source.job(context), "cluster": cluster.name}
        varied = {name: known.get(name) or list(asked.get((metric.name, name), ())) for name in sorted(needed)}
        first = {name: choices[0] for name, choices in varied.items() if choices}
        others = ({name: choice} for name, choices in varied.items() for choice in choices[1:])
        for change in ({}, *others):
            yield Example(f"series of `{metric.name}`", labels | first | change, needed | {"__name__"})
