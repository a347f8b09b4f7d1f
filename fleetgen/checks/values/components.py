"""The values that keep the stack's other components from doing what the output relies on them for."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fleetgen.checks.guards import is_off, is_on
from fleetgen.checks.values.node_choice import node_choice_hazards
from fleetgen.checks.values.patterns import regex
from fleetgen.checks.values.quantities import above
from fleetgen.checks.values.relabeling import Example, relabeling_hazards, unknown
from fleetgen.checks.values.settings import Hazard, Setting, always, words
from fleetgen.checks.values.stack import StackValues
from fleetgen.model.queries import KUBE_STATE
from fleetgen.model.storage import hub_clusters, stores
from fleetgen.plan.model import alerts_in
from fleetgen.plan.routing import routes
from fleetgen.spec.sections.retention import RETENTION

_SYSTEM_NAMESPACES = {"kube-system", "kube-public", "kube-node-lease"}


def hazards(values: StackValues) -> Iterator[Hazard]:
    yield from _operator(values)
    yield from _state_metrics(values)
    yield from _state_metric_lists(values)
    yield from _node_exporter(values)
    yield from _grafana(values)
    yield from _alertmanager(values)


def _other_than(*wanted: str) -> Callable[[object], bool]:
    return lambda value: str(value) not in ("", *wanted)


def _operator(values: StackValues) -> Iterator[Hazard]:
    operator, namespace = values["prometheusOperator"], values.stack.namespace
    effect = f"the operator ignores `{namespace}`, which has Prometheus and the output's monitors and rules"
    fix = f"Let it watch `{namespace}`."

    def lacks(listed: object) -> bool:
        return bool(words(listed)) and namespace not in words(listed) and "{{" not in str(listed)

    if not operator["namespaces.releaseNamespace"].data:
        yield Hazard(operator["namespaces.additional"], lacks, effect, fix)
    arguments = operator["extraArgs"]
    if not operator["namespaces"].filled:  # a repeated flag adds to the first
        yield Hazard(arguments.flag("namespaces"), lacks, effect, fix)
    instances = operator["prometheusInstanceNamespaces"].filled or arguments.flag("prometheus-instance-namespaces")
    yield Hazard(instances, lacks, effect, fix)
    for denied in (operator["denyNamespaces"], arguments.flag("deny-namespaces")):
        yield Hazard(denied, lambda listed: namespace in words(listed), effect, fix)
    if values.stack.managed:
        yield Hazard(operator["enabled"], is_off, "no Prometheus starts, unless another operator watches the namespace")


def _state_metrics(values: StackValues) -> Iterator[Hazard]:
    chart = values["kube-state-metrics"]
    arguments, monitor = chart["extraArgs"], chart["prometheus.monitor"]
    unseen = "the ledger does not count the GPUs that pods hold in"
    yield Hazard(arguments.flag("namespaces"), words, f"{unseen} any other namespace")
    for denied in (chart["namespacesDenylist"], arguments.flag("namespaces-denylist")):
        yield Hazard(denied, lambda listed: {*words(listed)} - _SYSTEM_NAMESPACES, f"{unseen} those namespaces")
    part = "kube-state-metrics describes only some of the pods and nodes, and the ledger counts too few GPUs"
    yield Hazard(arguments.flag("node"), words, part)
    yield Hazard(arguments.flag("track-unscheduled-pods"), is_on, part)
    if not chart["autosharding.enabled"].data:
        yield Hazard(arguments.flag("total-shards"), above(1), part, "Use `autosharding.enabled` and `replicas`.")
    nothing = "kube-state-metrics describes no nodes, and the ledger is empty"
    yield Hazard(arguments.flag("custom-resource-state-only"), is_on, nothing)
    yield Hazard(chart["replicas"], is_off, nothing)
    if not chart["rbac.useExistingRole"].filled:
        yield Hazard(chart["rbac.useClusterRole"], is_off, nothing)
    effect = "that file outranks the generated flags of kube-state-metrics, and fleetgen cannot read it"
    yield Hazard(arguments.flag("config"), always, effect, "Move its settings to the chart's values.")
    if chart["collectors"].data == [] and not chart["collectorsExtra"].filled:  # else the chart's flag adds to theirs
        effect = "kube-state-metrics leaves out the nodes or the pods, which the ledger reads"
        yield Hazard(arguments.flag("resources"), lambda listed: {"nodes", "pods"} - {*words(listed)}, effect)
    own = str(chart["namespaceOverride"].data or values.stack.namespace)
    effect = f"the monitor misses kube-state-metrics, which runs in `{own}`, and the ledger is empty"
    searched = monitor["namespaceSelector"].filled
    yield Hazard(searched, lambda listed: own not in words(listed) and "{{" not in own, effect)
    if not chart["kubeRBACProxy.enabled"].data and not arguments.flag("tls-config") and not chart["containers"].filled:
        effect = "the scrape of kube-state-metrics, which serves plain HTTP, fails, and the ledger is empty"
        if not (monitor["http.tlsConfig"].filled or monitor["tlsConfig"].filled):  # as for a service mesh
            yield Hazard(monitor["http.scheme"].filled or monitor["scheme"], lambda scheme: scheme == "https", effect)
    tokens = (monitor[f"{where}bearerToken{kind}"].filled for where in ("", "http.") for kind in ("File", "Secret"))
    if not any(tokens):
        effect = "kube-state-metrics turns away the stack's scrape, which has no token, and the ledger is empty"
        fix = f"Set `{monitor.name}.http.bearerTokenFile`."
        for guard in (chart["kubeRBACProxy.enabled"], chart["authFilter.enabled"], arguments.flag("auth-filter")):
            yield Hazard(guard, is_on, effect, fix)


def _state_metric_lists(values: StackValues) -> Iterator[Hazard]:
    """kube-state-metrics finds a list's patterns anywhere in a metric's name, and takes only one kind of list."""
    chart, read = values["kube-state-metrics"], values.cluster.read_from(KUBE_STATE)
    flags = list(chart["extraArgs"].flags())
    denials = [*chart["metricDenylist"], *(flag for name, flag in flags if name == "metric-denylist")]
    allowances = [flag for name, flag in flags if name == "metric-allowlist"]
    for denial in denials:
        if hit := [name for name in read if _listed(name, denial)]:
            yield Hazard(denial, always, f"the rules lose {', '.join(hit)}", "Narrow it, with `^` and `$`.")
    if denials and (allowances or chart["metricAllowlist"].filled):
        effect = "kube-state-metrics has both an allow-list and a deny-list, and does not start"
        yield Hazard(denials[0], always, effect, "Keep one of the two.")
    elif allowances and not chart["metricAllowlist"].filled:
        hit = [name for name in read if not any(_listed(name, allowance) for allowance in allowances)]
        fix = f"Move its entries to `{chart.name}.metricAllowlist`, where they are merged."
        yield Hazard(allowances[0], lambda value: hit, f"the rules lose {', '.join(hit)}", fix)


def _listed(metric: str, patterns: Setting) -> bool:
    return any(pattern and pattern.search(metric) for pattern in map(regex, words(patterns.data)))


def _node_exporter(values: StackValues) -> Iterator[Hazard]:
    chart, stack = values["prometheus-node-exporter"], values.stack
    scrapes = [scrape for scrape in values.cluster.scrapes if "collect[]" in scrape.declared.params]
    if not scrapes:
        return
    sources = ", ".join(f"`{scrape.name}`" for scrape in scrapes)
    effect = f"the output's monitors of {sources} cannot scrape the chart's node-exporter"
    yield Hazard(values["nodeExporter.enabled"], is_off, effect)
    yield Hazard(chart["service.enabled"], is_off, effect)
    yield Hazard(chart["service.portName"], _other_than("http-metrics"), effect)
    yield Hazard(chart["nameOverride"], _other_than("prometheus-node-exporter"), effect)
    yield Hazard(chart["namespaceOverride"], _other_than(stack.namespace), effect)
    yield Hazard(chart["kubeRBACProxy.enabled"], is_on, effect)
    arguments = chart["extraArgs"]
    yield Hazard(arguments.flag("web.telemetry-path"), _other_than("/metrics"), effect)
    yield Hazard(arguments.flag("web.config.file"), words, f"{effect} if that file asks for TLS or a password")
    for scrape in scrapes:
        added = scrape.declared.node_exporter_collectors if stack.managed else ()
        for name in scrape.declared.params["collect[]"]:
            effect = f"node-exporter answers the scrape of `{scrape.name}`, which asks for `{name}`, with an error"
            yield Hazard(arguments.flag(f"no-collector.{name}"), always, effect)
            if name not in added and not arguments.flag(f"collector.{name}"):
                yield Hazard(arguments.flag("collector.disable-defaults"), always, effect, f"Add `--collector.{name}`.")
    pools = [
        pool
        for pool in values.cluster.context.pools
        if any(s.source.covers(values.cluster.context, pool.name) for s in scrapes)
    ]
    yield from node_choice_hazards(chart, pools, "node-exporter")
    taints = {None, "", *(pool.vendor.resource for pool in pools)}
    if not any(str(entry["key"].data or "") in taints for entry in chart["tolerations"]):
        effect = "the chart's toleration of every taint is replaced, and tainted GPU nodes get no node-exporter"
        yield Hazard(chart["tolerations"], always, effect, "Add `{effect: NoSchedule, operator: Exists}`.")


def _grafana(values: StackValues) -> Iterator[Hazard]:
    fleet, stack, chart = values.plan.fleet, values.stack, values["grafana"]
    if not any(cluster.name == values.cluster.name for cluster in hub_clusters(fleet)):
        return
    if is_off(chart["enabled"].data):
        if stack.managed:
            fix = "Remove it, or have your own Grafana load the ConfigMaps with the label `grafana_dashboard`."
            yield Hazard(chart["enabled"], always, "the stack has no Grafana to show the dashboards", fix)
        return
    yield from _sidecar(values, "dashboards", "grafana_dashboard", everywhere=True)
    if not chart["dashboardProviders"].filled:
        effect = "the sidecar fetches the output's dashboards, and Grafana has no provider that loads them"
        yield Hazard(chart["sidecar.dashboards.SCProvider"], is_off, effect)
    if any(store.uid not in ("prometheus", RETENTION.of(fleet).datasource) for store in stores(fleet)):
        yield from _sidecar(values, "datasources", "grafana_datasource", everywhere=False)
    if stack.managed:
        sidecar, effect = chart["sidecar.dashboards"], "the output's dashboards do not get their folders"
        yield Hazard(sidecar["folderAnnotation"], _other_than("grafana_folder"), effect)
        yield Hazard(sidecar["provider.foldersFromFilesStructure"], is_off, effect)
    if any(store.uid == "prometheus" for store in stores(fleet)):
        effect = "the dashboards open on another data source than the stack's `prometheus`"
        sidecar, fix = chart["sidecar.datasources"], "Remove it, or choose yours in each dashboard."
        added = [*chart["additionalDataSources"]]
        added += [one for _, file in chart["datasources"].value.items() for one in Setting("", file)["datasources"]]
        if not any(one["uid"].data == "prometheus" for one in added):
            yield Hazard(sidecar["uid"], _other_than("prometheus"), effect, fix)
            if stack.managed:
                yield Hazard(sidecar["defaultDatasourceEnabled"], is_off, effect, fix)


def _sidecar(values: StackValues, kind: str, label: str, *, everywhere: bool) -> Iterator[Hazard]:
    """`everywhere` says whether the chart's default is to search all namespaces, and not only Grafana's."""
    sidecar, namespace = values[f"grafana.sidecar.{kind}"], values.stack.namespace
    effect = f'Grafana does not load the output\'s {kind}: ConfigMaps in `{namespace}` with `{label}: "1"`'
    yield Hazard(sidecar["enabled"], is_off, effect)
    yield Hazard(sidecar["label"], _other_than(label), effect)
    yield Hazard(sidecar["labelValue"], _other_than("1"), effect)
    yield Hazard(sidecar["resource"], _other_than("both", "configmap"), effect)
    yield Hazard(sidecar["resourceName"].filled, always, f"{effect}, unless it names them all")
    searched, fix = sidecar["searchNamespace"].filled, f"Add `{namespace}` to `{sidecar.name}.searchNamespace`."
    yield Hazard(searched, lambda listed: {"ALL", namespace}.isdisjoint(words(listed)), effect, fix)
    rbac = values["grafana.rbac"]
    searches_all = "ALL" in words(searched.data) if searched else everywhere and not sidecar["searchNamespace"].value
    if searches_all and not (rbac["extraClusterRoleRules"].filled or is_off(rbac["create"].data)):
        denied = f"the sidecar may not search all namespaces, and {effect}"
        yield Hazard(rbac["namespaced"], is_on, denied, f"Set `{sidecar.name}.searchNamespace` to `{namespace}`.")
    if not searched and not everywhere:
        yield Hazard(values["grafana.namespaceOverride"], _other_than(namespace), effect, fix)


def _alertmanager(values: StackValues) -> Iterator[Hazard]:
    chart, cluster = values["alertmanager"], values.cluster
    labels = unknown("node", "namespace", "team", "owner") | {"cluster": cluster.name}
    needed = frozenset(("alertname", "severity", "cluster", "owner", "team"))
    alerts = (
        Example(f"the alert {alert.name}", labels | {"alertname": alert.name, "severity": alert.severity}, needed)
        for alert in alerts_in(cluster.groups)
    )
    yield from relabeling_hazards(values.field("additionalAlertRelabelConfigs"), alerts)
    if not any(routes(values.plan)):
        return
    unsent = "the spec's `receivers` get no alert"
    yield Hazard(values.field("disableAlerting"), is_on, unsent)
    yield Hazard(chart["enabled"], is_off, unsent)
    yield Hazard(chart["alertmanagerSpec.replicas"], is_off, unsent)
    endpoints = values.appended("alerting") or values.field("alertingEndpoints")
    own = ("alertmanager-operated", f"{values.stack.service_prefix}-alertmanager")
    effect = f"Prometheus sends its alerts there and not to the stack's Alertmanager, and {unsent}"
    yield Hazard(endpoints, lambda given: given and not any(name in str(given) for name in own), effect)
    if values.stack.managed:
        effect = f"it replaces the generated Alertmanager configuration, and {unsent}"
        fix = "Move your routes and receivers to `alertmanager.config`, where they are merged."
        yield Hazard(chart["alertmanagerSpec.useExistingSecret"], is_on, effect, fix)
        generated = f"alertmanager-{values.stack.service_prefix}-alertmanager"
        yield Hazard(chart["alertmanagerSpec.configSecret"], _other_than(generated), effect, fix)
        yield Hazard(chart["alertmanagerSpec.alertmanagerConfiguration.name"], bool, effect, fix)
        if chart["tplConfig"].data:
            yield Hazard(chart["stringConfig"].filled.opaque, always, effect, fix)
