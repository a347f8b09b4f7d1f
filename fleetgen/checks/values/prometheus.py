"""The values that take disk, history or memory from the stack's Prometheus, or change how it evaluates the rules."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from fleetgen.budget.sizing import GIB, Sizing, cluster_sizing, server_sizing
from fleetgen.checks.guards import is_off, is_on
from fleetgen.checks.stack_values import STACK_GUARDS
from fleetgen.checks.values.quantities import above, amount, below, duration
from fleetgen.checks.values.settings import UNDERSIZED, Hazard, always
from fleetgen.checks.values.stack import SPEC, StackValues
from fleetgen.durations import MINUTE, format_duration
from fleetgen.plan.remote_write import remote_writes
from fleetgen.spec.sections.retention import RETENTION

_CLAIM = "volumeClaimTemplate.spec.resources.requests.storage"
_OPERATORS_FLAGS = ("config.file", "storage.tsdb.path", "web.route-prefix", "web.enable-lifecycle")


def hazards(values: StackValues) -> Iterator[Hazard]:
    if not values["prometheus"]:
        return
    sizing = _sizing(values)
    yield from _volume(values, sizing)
    yield from _history(values, sizing)
    yield from _resources(values, sizing)
    yield from _appended(values)
    yield from _server(values)
    yield from _queries(values)


def _sizing(values: StackValues) -> Sizing:
    """What the cluster's Prometheus needs. An existing one keeps the retention that its values give it."""
    sizing = cluster_sizing(values.cluster)
    if values.stack.managed or not (kept := duration(values.field("retention").data)):
        return sizing
    return server_sizing(values.plan.fleet, sizing.tier, sizing.loads, kept, values.cluster)


def _volume(values: StackValues, sizing: Sizing) -> Iterator[Hazard]:
    """The operator takes the first that is given of `emptyDir`, `ephemeral` and `volumeClaimTemplate`."""
    storage, managed = values.field("storage", "storageSpec"), values.stack.managed
    needs = f"{values.cluster.name} needs {sizing.volume_gib}Gi for {format_duration(sizing.retention)}"
    if temporary := storage["emptyDir"] or storage["ephemeral"]:
        size = (temporary["sizeLimit"] or temporary[_CLAIM]).value.scalar
        room = "memory" if temporary["medium"].data == "Memory" else "disk"
        room = str(size) if size else f"what is left of its node's {room}"
        outranks = "the generated claim is ignored: " if managed else ""
        effect = f"{outranks}Prometheus has {room} and loses its history with its pod, and {needs}"
        fix = "Remove it." if managed else f"Put a `volumeClaimTemplate` of {sizing.volume_gib}Gi in its place."
        yield Hazard(temporary, always, effect, fix, UNDERSIZED)
    else:
        too_small = below(sizing.volume_gib * GIB if managed else sizing.disk_bytes)
        fix = "Raise it, or shorten the retention."
        yield Hazard(storage[_CLAIM], too_small, f"the volume is too small: {needs}", fix, UNDERSIZED)
    for mount in (*values.field("volumeMounts"), *values.container["volumeMounts"]):
        effect = f"Prometheus writes to that mount and not to its claim, and {needs}"
        yield Hazard(mount["mountPath"], lambda path: str(path).rstrip("/") == "/prometheus", effect)


def _history(values: StackValues, sizing: Sizing) -> Iterator[Hazard]:
    cluster, managed = values.cluster, values.stack.managed
    cap = values.field("retentionSize").filled or values.flag("storage.tsdb.retention.size")
    needed = f"{math.ceil(10 * sizing.disk_bytes / GIB) / 10}GiB"
    effect = f"the history is cut short: {cluster.name} needs {needed} for {format_duration(sizing.retention)}"
    yield Hazard(cap, below(sizing.disk_bytes), effect, "Raise it, or shorten the retention.", UNDERSIZED)
    claimed = max(sizing.volume_gib, sizing.claim_gib)
    volume = values.field("storage", "storageSpec")[_CLAIM].data or (f"{claimed}Gi" if managed else "")
    if amount(volume):
        effect = f"nothing deletes old data before the volume of {volume} is full"
        yield Hazard(cap, above(amount(volume)), effect, "Set it to 85% of the volume or less.")
        yield Hazard(cap, lambda size: managed and not amount(size), effect)
    if managed:
        return
    retention = RETENTION.of(values.plan.fleet)
    reach = max((selector.lookback for rule in cluster.rules for selector in rule.query.selectors), default=0)
    least, reader = max(
        (reach, "the rules look back"),
        (retention.raw if retention.backend == "prometheus" or retention.kept_at.get("raw") else 0, "the spec keeps"),
    )
    effect = f"Prometheus keeps less than the {format_duration(least)} that {reader}"
    fix = "Raise it, or make the spec's `retention` agree with it."
    yield Hazard(values.field("retention"), below(least, duration), effect, fix, UNDERSIZED)


def _resources(values: StackValues, sizing: Sizing) -> Iterator[Hazard]:
    memory, cpu = sizing.requests["memory"], sizing.requests["cpu"]
    rows = [
        ("limits.memory", amount(memory), memory, "may be killed for lack of memory"),
        ("limits.cpu", amount(cpu), cpu, "may be throttled and skip rules"),
    ]
    if values.stack.managed:  # the user's request replaces the generated one
        rows.append(("requests.memory", sizing.memory_bytes, memory, "may get too small a node, and be evicted"))
    for path, least, needed, harm in rows:
        setting = values.container["resources"][path] or values.field("resources")[path]
        effect = f"Prometheus {harm}: {values.cluster.name} needs about {needed}"
        yield Hazard(setting, below(least), effect, "Raise it, or remove it.", UNDERSIZED)
    effect = f"Prometheus spends its time collecting garbage: it holds about {sizing.memory_bytes / 2**20:.0f}MiB"
    yield Hazard(values.container["env"].variable("GOMEMLIMIT"), below(sizing.memory_bytes), effect, check=UNDERSIZED)


def _appended(values: StackValues) -> Iterator[Hazard]:
    """`additionalConfig` and `additionalConfigString` pass by the merge, and by the checks that refuse a key."""
    generated = {"remoteWrite": bool(remote_writes(values.plan, values.cluster))}
    generated["thanos"] = RETENTION.of(values.plan.fleet).backend == "thanos"
    own = ("retention", "retentionSize", "storage", "resources", "externalLabels", "scrapeClasses")
    for field, given in (dict.fromkeys(own, values.stack.managed) | generated).items():
        key = f"{SPEC}.{'storageSpec' if field == 'storage' else field}"
        effect = f"the chart writes `{field}` twice, and yours replaces the generated one whole"
        if given:
            yield Hazard(values.appended(field), always, effect, f"Move it to `{key}`, where it is merged and checked.")
    text = values[f"{SPEC}.additionalConfigString"].parsed()
    for field in (field for field, _ in text.value.items() if field.endswith("Selector") and field != "nodeSelector"):
        effect = "it outranks the chart's selector, and may turn away the output's monitors or rules"
        yield Hazard(text[field], bool, effect, f"Move it to `{SPEC}.{field}`, where it is checked.")
    for path, (harms, why) in STACK_GUARDS.items():
        if path.startswith(SPEC):
            yield Hazard(values.appended(path.removeprefix(f"{SPEC}.")), harms, f"the rules break: {why}")


def _server(values: StackValues) -> Iterator[Hazard]:
    stack, arguments = values.stack, values.field("additionalArgs")
    managed_flags = [*_OPERATORS_FLAGS, "storage.tsdb.retention.time"]
    if stack.managed or values.field("retentionSize").filled:
        managed_flags.append("storage.tsdb.retention.size")
    for name in managed_flags:
        effect = "the operator, which sets that flag itself, stops creating and updating Prometheus"
        fix = "Remove it. The spec's `retention` sets the history." if "retention" in name else "Remove it."
        yield Hazard(arguments.entry(name), always, effect, fix)
    effect = "Prometheus loses all of the operator's flags, with its retention and its configuration file"
    yield Hazard(values.container["args"], bool, effect, f"Add flags in `{SPEC}.additionalArgs`.")
    yield Hazard(values.field("replicas"), is_off, "no Prometheus runs")
    yield Hazard(values.field("paused"), is_on, "the operator applies no change to Prometheus")
    yield Hazard(values.field("listenLocal"), is_on, "Grafana and other pods cannot reach Prometheus on its own port")
    version = values.field("version").filled or values[f"{SPEC}.image.tag"]
    yield Hazard(version, _too_old, "Prometheus may refuse the rules, which need 2.42 or later", "Raise it.")
    if not stack.own_url:
        effect, fix = f"nothing answers at {stack.prometheus_url}", "Give its address in `stack.prometheus_url`."
        yield Hazard(values["prometheus.service.enabled"], is_off, effect, fix)
        yield Hazard(values["prometheus.service.port"], lambda port: str(port) != "9090", effect, fix)
        yield Hazard(values.field("web")["tlsConfig"], bool, effect, fix)


def _too_old(version: object) -> bool:
    match = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})\.", str(version))
    return bool(match and (int(match[1]), int(match[2])) < (2, 42))


def _queries(values: StackValues) -> Iterator[Hazard]:
    cluster, query = values.cluster, values.field("query")
    slowest = max([values.plan.fleet.interval, *(scrape.interval for scrape in cluster.scrapes)])
    lookback = query["lookbackDelta"] or values.flag("query.lookback-delta")
    effect = f"series that are sampled every {format_duration(slowest)} vanish whenever a sample is late"
    yield Hazard(lookback, below(min(2 * slowest, 5 * MINUTE), duration), effect)
    read = {name for rule in cluster.rules for name in rule.query.metrics}
    most = max((cluster.metrics[name].series for name in read if name in cluster.metrics), default=0)
    limit = query["maxSamples"] or values.flag("query.max-samples")
    yield Hazard(limit, below(most), f"rules fail: one of them reads up to {most:,} series", "Raise it.")
    yield Hazard(values.field("ruleQueryOffset"), above(MINUTE, duration), "every alert and figure is that much late")
