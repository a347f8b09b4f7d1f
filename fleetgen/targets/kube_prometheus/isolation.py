"""A prom-label-proxy for each team, the Grafana that queries it, and NetworkPolicies that prevent a bypass.

A team's data sources have the uids of the stores behind them, so its dashboard is the same file with or without.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext
from fleetgen.model.storage import Store, hub_clusters, service_url, stores
from fleetgen.plan.dashboards.layout import team_path
from fleetgen.plan.dashboards.team_links import team_uid
from fleetgen.plan.model import Plan
from fleetgen.spec.fleet import Cluster, Fleet
from fleetgen.spec.sections.deploy import deploy_settings
from fleetgen.spec.sections.isolation import ISOLATION, Isolation, TeamGrafana
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.artifacts import GOOD_TO_KNOW, Artifact, Data, Manifest, Note, Step, Values
from fleetgen.targets.kube_prometheus.grafana import config_map_name
from fleetgen.targets.kube_prometheus.helm.charts import grafana_release
from fleetgen.targets.kube_prometheus.storage.common import POD_SECURITY, data_sources_config_map
from fleetgen.targets.kubernetes import NAMESPACE_NAME_LABEL, kube_object, match_expressions
from fleetgen.targets.placement import chart_globals, scheduling
from fleetgen.targets.stores import data_source

_IMAGE = "quay.io/prometheuscommunity/prom-label-proxy:v0.13.0"
_FIRST_PORT = 8080
_NAME = "app.kubernetes.io/name"
_THANOS = [names.object_name("thanos", role) for role in ("query", "store", "compact")]


def artifacts(plan: Plan) -> Iterator[Artifact]:
    fleet = plan.fleet
    if not (isolation := ISOLATION.of(fleet)):
        return
    tiers = {tier for dashboard in plan.dashboards if dashboard.declared.per_team for tier in dashboard.tiers}
    by_cluster = []
    for cluster in hub_clusters(fleet):
        queried = [store for store in stores(fleet, cluster) if store.tier in tiers]
        by_cluster.append(
            [_Tenant(fleet, cluster, team.name, isolation.grafana_of(team.name), queried) for team in fleet.teams]
        )
    for tenants in zip(*by_cluster, strict=True):  # one team, in each cluster that `fleet/` goes to
        file, copies = f"team-{tenants[0].slug}.yaml", {tenant.cluster.name: tenant.objects() for tenant in tenants}
        if all(objects == copies[tenants[0].cluster.name] for objects in copies.values()):
            yield Manifest(None, file, copies[tenants[0].cluster.name])
        else:
            yield from (Manifest(cluster, file, objects) for cluster, objects in copies.items())
    for tenants_here in filter(None, by_cluster):
        yield from _grafanas(tenants_here)
    for cluster in fleet.clusters:
        if policies := tuple(_store_policies(fleet, isolation, cluster)):
            yield Manifest(cluster.name, "stores-policy.yaml", policies)
    yield Note(
        GOOD_TO_KNOW,
        "Teams are isolated only if the cluster's network plugin enforces NetworkPolicies, and only in their own "
        "Grafana or organization. Whoever can log in to the stack's main organization sees every team.",
    )


@dataclass(frozen=True)
class _Tenant:
    """One team in one cluster."""

    fleet: Fleet
    cluster: Cluster
    team: str
    grafana: TeamGrafana
    stores: Sequence[Store]

    @cached_property
    def slug(self) -> str:
        return names.slug(self.team)

    @cached_property
    def name(self) -> str:
        return names.object_name("proxy", self.slug)

    @cached_property
    def ports(self) -> dict[str | None, int]:
        """The proxy's port for each store's URL. A proxy has one upstream, so the pod has a container for each."""
        return {url: _FIRST_PORT + index for index, url in enumerate(dict.fromkeys(s.url for s in self.stores))}

    @property
    def data_sources(self) -> Data:
        urls = {url: service_url(self.name, self.cluster.stack.namespace, port) for url, port in self.ports.items()}
        sources = {s.uid: data_source(self.fleet, replace(s, url=urls[s.url])) for s in self.stores}
        for source in sources.values():
            # The proxy serves no build information, from which Grafana would learn to filter label values.
            source["jsonData"] |= {"prometheusType": "Prometheus", "prometheusVersion": "2.42.0", "manageAlerts": False}
            source |= {"orgId": self.grafana.org or 1, "isDefault": source["uid"] == self.stores[0].uid}
        return {"apiVersion": 1, "datasources": list(sources.values())}

    @property
    def provider(self) -> Data:
        return {
            "name": self.name,
            "orgId": self.grafana.org or 1,
            "options": {"path": f"/var/lib/grafana/dashboards/{self.volume}"},
        }

    @property
    def volume(self) -> str:
        return names.slug(f"team-{self.slug}", limit=40)

    def objects(self) -> tuple[Data, ...]:
        pods, namespace = {_NAME: self.name}, self.cluster.stack.namespace
        pod = {
            "automountServiceAccountToken": False,
            "securityContext": POD_SECURITY,
            "containers": [self._container(url, port) for url, port in self.ports.items()],
        }
        deployment = {"selector": {"matchLabels": pods}, "template": {"metadata": {"labels": pods}, "spec": pod}}
        service = {"selector": pods, "ports": [{"name": f"http-{port}", "port": port} for port in self.ports.values()]}
        client = (
            _in_namespace(self.grafana.namespace)
            if self.grafana.namespace
            else {"podSelector": {"matchLabels": {_NAME: "grafana"}}}
        )
        objects = [
            kube_object("apps/v1", "Deployment", self.name, namespace, {}, spec=deployment),
            kube_object("v1", "Service", self.name, namespace, {}, spec=service),
            _policy(self.name, namespace, {"matchLabels": pods}, [client]),
        ]
        if self.grafana.org:
            objects.append(data_sources_config_map(self.name, namespace, self.data_sources))
        return tuple(objects)

    def _container(self, upstream: str | None, port: int) -> Data:
        args = [
            f"--insecure-listen-address=:{port}",
            f"--upstream={upstream}",
            "--label=team",
            f"--label-value={self.team}",  # without it, the caller would choose
            "--enable-label-apis",
            "--error-on-replace",
        ]
        return {
            "name": f"proxy-{port}",
            "image": _IMAGE,
            "args": [arg.replace("$", "$$") for arg in args],  # Kubernetes expands `$(NAME)`, and reads `$$` as `$`
            "ports": [{"containerPort": port}],
            "readinessProbe": {"httpGet": {"path": "/healthz", "port": port}},
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }


def _grafanas(tenants: Sequence[_Tenant]) -> Iterator[Artifact]:
    fleet, cluster = tenants[0].fleet, tenants[0].cluster
    deploy = deploy_settings(fleet, cluster)
    releases, commands = [], list[str]()
    for tenant in tenants:
        if namespace := tenant.grafana.namespace:
            chart = f"grafana-{tenant.slug}"
            values = {"datasources": {"fleetgen.yaml": tenant.data_sources}, **_providers([tenant])}
            values["rbac"] = {"create": False}  # it needs none, and every team's ClusterRole would have the same name
            yield Values(cluster.name, chart, values | chart_globals(deploy) | scheduling(deploy))
            dashboard = {f"dashboards.{tenant.volume}.gpu.json": team_path(tenant.slug)}
            release = grafana_release(ClusterContext(fleet, cluster), namespace, chart)
            releases.append(replace(release, set_files=dashboard))
            commands += releases[-1].install()
    if releases:
        text = "Each Grafana queries only its team's proxy. Add your own values for logins and an ingress."
        yield Step(
            cluster.name, 60, "Install each team's Grafana", text, tuple(dict.fromkeys(commands)), tuple(releases)
        )
    if in_orgs := [tenant for tenant in tenants if tenant.grafana.org]:
        # The sidecar feeds one organization, so each other gets its dashboard through a volume.
        mounted = {tenant.volume: config_map_name(team_uid(fleet, tenant.slug)) for tenant in in_orgs}
        yield Values(cluster.name, STACK_CHART, {"grafana": {**_providers(in_orgs), "dashboardsConfigMaps": mounted}})
        orgs = ", ".join(f"{tenant.grafana.org} for `{tenant.slug}`" for tenant in in_orgs)
        text = (
            f"These values need the organizations {orgs}, and Grafana does not start without them. On a new stack, "
            "install once without `isolation`, and give Grafana a volume or a database to remember them. Make no "
            "member of a team an Admin, who could add a data source that bypasses the proxy."
        )
        yield Step(cluster.name, 5, "Create the teams' organizations in Grafana", text)


def _providers(tenants: Sequence[_Tenant]) -> Data:
    return {"dashboardProviders": {"fleetgen.yaml": {"apiVersion": 1, "providers": [t.provider for t in tenants]}}}


def _in_namespace(name: str) -> Data:
    return {"namespaceSelector": {"matchLabels": {NAMESPACE_NAME_LABEL: name}}}


def _policy(name: str, namespace: str, pods: Data, clients: list[Data]) -> Data:
    spec = {"podSelector": pods, "policyTypes": ["Ingress"], "ingress": [{"from": clients}]}
    return kube_object("networking.k8s.io/v1", "NetworkPolicy", name, namespace, {}, spec=spec)


def _store_policies(fleet: Fleet, isolation: Isolation, cluster: Cluster) -> Iterator[Data]:
    """The NetworkPolicies that guard a cluster's stores.

    On someone else's stack they cover only the stores that fleetgen runs, since a policy would cut off other clients.
    """
    clients = [
        {"podSelector": {}},
        *map(_in_namespace, isolation.namespaces),
        *({"ipBlock": {"cidr": addresses}} for addresses in isolation.ranges),
    ]
    tier_servers = [store.server for store in stores(fleet) if store.server]
    guarded = {"prometheus": (_NAME, ["prometheus", "alertmanager"])} if cluster.stack.managed else {}
    if cluster in hub_clusters(fleet):
        if RETENTION.of(fleet).backend == "thanos":
            guarded["thanos"] = (_NAME, [*_THANOS, "thanos-ruler"])
        elif tier_servers and not cluster.stack.managed:
            guarded["receivers"] = ("prometheus", tier_servers)
    for name, (label, values) in guarded.items():
        pods = match_expressions({label: tuple(values)})
        yield _policy(names.object_name(name), cluster.stack.namespace, pods, clients)
