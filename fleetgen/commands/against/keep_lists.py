"""What queries lose on an `alloy` or `plain` stack, which stores only what fleetgen reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen.checks.alloy_values import collects_more
from fleetgen.checks.values.patterns import regex
from fleetgen.commands.against.losses import CHANGED_LABEL, LOST_METRIC, UNSURE_METRIC, Loss, SpecLine
from fleetgen.commands.against.uses import Use, matches
from fleetgen.compiler import Compiled
from fleetgen.model import Source
from fleetgen.model.queries import CADVISOR, KUBE_STATE
from fleetgen.plan.collect import OF_EVERY_TARGET
from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.stack_metrics import ENUMERATED, UNREAD_MARK, state_metrics_read, values_read
from fleetgen.spec.sections.alloy import ALLOY_CHART
from fleetgen.spec.sections.plain import PLAIN
from fleetgen.targets.merge import value_at

_SOURCES = {"kube": KUBE_STATE, "container": CADVISOR}  # by the first word of their metrics' names


def losses(compiled: Compiled, cluster: ClusterPlan, uses: Sequence[Use]) -> Iterator[tuple[Use, Loss]]:
    stack = cluster.context.cluster.stack
    if stack.kube_prometheus:
        return
    stored = {*cluster.metrics, *compiled.plan.hub.records, *OF_EVERY_TARGET, "ALERTS", "ALERTS_FOR_STATE"}
    if stack.mode == "alloy":
        has_own, values = collects_more(stack.raw), values_read(compiled.plan, cluster)
    else:
        has_own, values = bool(PLAIN.of(cluster.context.cluster).scrape_config_files), {}
    # Another module follows the exporters' fields, and a `plain` Prometheus keeps all of its own metrics.
    elsewhere = tuple(exporter.metric_prefix for exporter in cluster.context.exporters if exporter.metric_prefix)
    elsewhere += ("prometheus_",) if stack.mode == "plain" else ()
    for use in (use for use in uses if not use.label):
        name, loss = use.select.metric, None
        if not (source := _SOURCES.get(name.partition("_")[0])):
            if not (has_own or name in stored or name.startswith(elsewhere)):
                cause = f"reads {name}, which the output does not collect"
                loss = Loss(UNSURE_METRIC, name, cause, "Keep the scrape or the rule that gives it.")
        elif stack.mode == "plain":
            loss = _on_plain(cluster, use, source, has_own)
        else:
            loss = _on_alloy(compiled, cluster, use, source, values.get(name, ())) or _other_job(use, source)
        if loss:
            yield use, loss


def _takes(use: Use, label: str, value: str) -> bool:
    return all(matches(matcher, value) is not False for matcher in use.select.matchers if matcher.label == label)


def _on_plain(cluster: ClusterPlan, use: Use, source: Source, has_own_jobs: bool) -> Loss | None:
    name, job = use.select.metric, source.job(cluster.context)
    kept = name in (state_metrics_read(cluster) if source is KUBE_STATE else cluster.read_from(source))
    if not _takes(use, "job", job):
        if has_own_jobs:
            return None  # it reads one of those
        if kept:
            return _changed_job(name, job)
    elif kept:
        return None
    advice = "Keep a job of yours for it in `stack.plain.scrape_config_files`, and name its `job` in your queries."
    cause = f"reads {name}, which `prometheus.yml` does not keep of {source.name}"
    return Loss(UNSURE_METRIC if has_own_jobs else LOST_METRIC, name, cause, advice)


def _on_alloy(compiled: Compiled, cluster: ClusterPlan, use: Use, source: Source, values: Sequence[str]) -> Loss | None:
    """`values` are those of the metric's enumerating label that fleetgen reads, if it reads only some."""
    name, feature = use.select.metric, compiled.deployment.values[cluster.name, ALLOY_CHART]["clusterMetrics"]
    part, path = feature.get(source.name, {}), ("clusters", cluster.name, "stack", "values", "clusterMetrics")
    listed = value_at(part, "metricsTuning.includeMetrics") or ()
    if not any((pattern := regex(str(entry))) and pattern.fullmatch(name) for entry in listed):
        if part.get("enabled") is False:
            cause = f"reads {name}, and Alloy does not scrape {source.name}"
            return Loss(LOST_METRIC, name, cause, "Set `clusterMetrics.enabled: true` in `stack.values`.")
        line = SpecLine((*path, source.name, "metricsTuning", "includeMetrics"), (name,))
        if value_at(part, "metricsTuning.useDefaultAllowList") is not False:
            cause = f"reads {name}, which is sent only if the chart's default list for {source.name} has it"
            return Loss(UNSURE_METRIC, name, cause, line=line)
        return Loss(LOST_METRIC, name, f"reads {name}, which Alloy does not send", line=line) if listed else None
    label = ENUMERATED.get(name, "")
    named = any(m.label == label and m.operator == "=" and m.value in values for m in use.select.matchers)
    if values and not named and UNREAD_MARK in part.get("extraMetricProcessingRules", ""):
        cause = f"reads {name}, of which Alloy sends only the {label} {', '.join(values)}"
        return Loss(LOST_METRIC, name, cause, line=SpecLine((*path, "enabled"), True))
    return None


def _other_job(use: Use, source: Source) -> Loss | None:
    job = f"integrations/kubernetes/{source.name}"  # the chart's default
    return None if _takes(use, "job", job) else _changed_job(use.select.metric, job)


def _changed_job(metric: str, job: str) -> Loss:
    return Loss(CHANGED_LABEL, "job", f"expects another `job` of {metric} than `{job}`", f'Select `job="{job}"`.')
