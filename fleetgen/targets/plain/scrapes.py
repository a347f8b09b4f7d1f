"""The jobs of `prometheus.yml`: the plan's scrapes, and those that kube-prometheus-stack would have brought."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.model import Source
from fleetgen.model.plain import PROMETHEUS_ACCOUNT, STATE_METRICS
from fleetgen.model.queries import CADVISOR, KUBE_STATE, PROMETHEUS
from fleetgen.model.scrapes import Pods, Relabel, Services
from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.scrapes import PlannedScrape
from fleetgen.plan.stack_metrics import state_metrics_read
from fleetgen.spec.auth import Auth, SecretKey
from fleetgen.spec.sections.plain import PLAIN, split_url
from fleetgen.targets.artifacts import Data
from fleetgen.targets.kubernetes import TOKEN_FILE
from fleetgen.targets.merge import merged
from fleetgen.targets.plain.secrets import SecretFiles
from fleetgen.targets.plain.state_metrics import PORT_NAME
from fleetgen.targets.prometheus.configuration import relabel_configs, scrape_config
from fleetgen.targets.prometheus.discovery import Discovery, discovery_configs, kubernetes_configs, selection

NODE_NAME = "__meta_kubernetes_node_name"
_CADVISOR_PATH = "/metrics/cadvisor"


def scrape_configs(cluster: ClusterPlan, secrets: SecretFiles) -> Iterator[Data]:
    settings = PLAIN.of(cluster.context.cluster)
    for scrape in cluster.scrapes:
        yield _discovering(
            cluster, scrape.declared.discovery, scrape_config(scrape) | _request(cluster, scrape, secrets)
        )
    yield _discovering(cluster, _state_metrics(cluster), stack_scrape(cluster, KUBE_STATE))
    if cluster.read_from(CADVISOR):
        # A kubelet signs its own certificate, unless the cluster is set up otherwise.
        request = {"scheme": "https", "metrics_path": _CADVISOR_PATH, "tls_config": {"insecure_skip_verify": True}}
        nodes = kubernetes_configs("node", settings.kubeconfig, {})
        yield stack_scrape(cluster, CADVISOR) | request | _own_token(cluster, secrets) | nodes
    scheme, address, path = split_url(settings.local_url)
    request = {"scheme": scheme, "metrics_path": f"{path}/metrics"}
    yield stack_scrape(cluster, PROMETHEUS) | request | {"static_configs": [{"targets": [address]}]}


def stack_scrape(cluster: ClusterPlan, source: Source) -> Data:
    """The job, without its discovery, of a source that the plan leaves to the stack.

    Its targets get no `namespace` or `pod`, so the series keep their own without `honor_labels`.
    """
    steps = [Relabel.set("job", source.job(cluster.context)), Relabel.set("cluster", cluster.name)]
    if source is CADVISOR:
        steps += [Relabel.copy(NODE_NAME, "node"), Relabel.set("metrics_path", _CADVISOR_PATH)]
    kept = {KUBE_STATE: state_metrics_read(cluster), CADVISOR: cluster.read_from(CADVISOR)}.get(source)
    return {
        # The job's name is not its `job`, so that it cannot clash with one in the user's own files.
        "job_name": names.object_name(source.name),
        "honor_labels": False,
        "relabel_configs": relabel_configs(steps),
        "metric_relabel_configs": relabel_configs([Relabel.keep("__name__", "|".join(kept))] if kept else []),
    }


def _state_metrics(cluster: ClusterPlan) -> Services | Pods:
    namespace = cluster.context.cluster.stack.namespace
    if theirs := PLAIN.of(cluster.context.cluster).kube_state_metrics:
        return Services(theirs.selector, theirs.port, (theirs.namespace or namespace,))
    return Pods({"app.kubernetes.io/name": (STATE_METRICS,)}, PORT_NAME, (namespace,))


def _discovering(cluster: ClusterPlan, discovery: Discovery, config: Data) -> Data:
    found = discovery_configs(cluster.context, discovery, PLAIN.of(cluster.context.cluster).kubeconfig)
    return config | found | {"relabel_configs": [*relabel_configs(selection(discovery)), *config["relabel_configs"]]}


def _request(cluster: ClusterPlan, scrape: PlannedScrape, secrets: SecretFiles) -> Data:
    """What Prometheus asks each target for, and as whom."""
    declared = scrape.declared
    request: Data = {"scheme": "https" if declared.https else "http", "metrics_path": declared.path}
    request |= {"params": dict(declared.params)} if declared.params else {}
    request |= {} if declared.verify else {"tls_config": {"insecure_skip_verify": True}}
    request |= _own_token(cluster, secrets) if declared.own_token else {}
    auth: Auth = dict(zip(("username", "password"), declared.login or (), strict=False))
    auth |= {"ca": declared.ca} if declared.ca else {}
    return dict(merged(request, secrets.http_settings(auth, f"the source `{scrape.name}`")))


def _own_token(cluster: ClusterPlan, secrets: SecretFiles) -> Data:
    """Sends the token of Prometheus' service account, which only a pod is given."""
    path = TOKEN_FILE
    if PLAIN.of(cluster.context.cluster).kubeconfig:
        path = secrets.path(SecretKey(PROMETHEUS_ACCOUNT, "token"), "a token of Prometheus' service account")
    return {"authorization": {"credentials_file": path}}
