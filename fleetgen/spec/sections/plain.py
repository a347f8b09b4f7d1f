"""`stack.plain`: how a Prometheus that runs without the operator reaches its cluster, and where its files are."""

from __future__ import annotations

from fleetgen.dataclass import dataclass
from fleetgen.durations import format_duration
from fleetgen.problems import Check
from fleetgen.spec import schema as s
from fleetgen.spec.fleet import Cluster, Selector
from fleetgen.spec.keys import labels, resolve_selector
from fleetgen.spec.kubernetes_names import check_object_name
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

PLAIN_KEYS = Check(
    "stack/plain-keys", "`mode: plain` has no Helm release and no operator, and no other stack would read its keys."
)

# What a cluster's `stack` may say only of a Helm release or the operator, with what takes its place.
_OF_OTHER_STACKS = {
    "release": "Remove it.",
    "labels": "Remove it. `prometheus.yml` names each job and rule file, so nothing is selected by label.",
    "values": "Remove it. Name your own jobs and rules in `stack.plain.scrape_config_files` and `rule_files`.",
    "values_files": "Remove it. Name your own jobs and rules in `stack.plain.scrape_config_files` and `rule_files`.",
}


@dataclass(frozen=True)
class ScrapedService:
    """The Service of an exporter that the user runs."""

    namespace: str | None  # None: the stack's
    selector: Selector
    port: str


@dataclass(frozen=True)
class Plain:
    """The settings of a cluster whose stack is `plain`. Each path is as its server sees it."""

    service_account: str | None  # None: the output creates one
    kubeconfig: str | None  # None: Prometheus runs in the cluster
    local_url: str
    alertmanagers: tuple[str, ...]  # empty for the default
    retention: int | None  # seconds
    scrape_config_files: tuple[str, ...]
    rule_files: tuple[str, ...]
    secrets_folder: str
    dashboards_folder: str
    kube_state_metrics: ScrapedService | None  # None: the output runs one
    node_exporter: ScrapedService


def _service(value: Value, *names: str) -> ScrapedService:
    selector = resolve_selector(value["selector"]) or {"app.kubernetes.io/name": names}
    return ScrapedService(value["namespace"].scalar, selector, value["port"].scalar)


def _resolve(value: Value) -> Plain:
    def texts(key: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(entry.scalar for entry in value[key]))

    check_object_name(value["service_account"], "ServiceAccount")
    state_metrics = value["kube_state_metrics"]
    return Plain(
        service_account=value["service_account"].scalar,
        kubeconfig=value["kubeconfig"].scalar,
        local_url=value["local_url"].scalar or "http://localhost:9090",
        alertmanagers=texts("alertmanagers"),
        retention=value["retention"].scalar,
        scrape_config_files=texts("scrape_config_files"),
        rule_files=texts("rule_files"),
        secrets_folder=value["secrets_folder"].scalar,
        dashboards_folder=value["dashboards_folder"].scalar,
        kube_state_metrics=_service(state_metrics, "kube-state-metrics") if state_metrics else None,
        node_exporter=_service(value["node_exporter"], "prometheus-node-exporter", "node-exporter"),
    )


def _path(description: str, default: str | None = None) -> s.Schema:
    shape = "an absolute path of letters, digits, `.`, `_` and `-`, with no slash at its end"
    return s.text(description, default, pattern=r"^(/[A-Za-z0-9._-]+)+$", shape=shape)


def _files(description: str) -> s.Schema:
    shape = "an absolute path of letters, digits, `.`, `_` and `-`, whose last part may have one `*`"
    return s.one_or_more(
        description, s.text(pattern=r"^(/[A-Za-z0-9._-]+)*/(?=.)[A-Za-z0-9._-]*\*?[A-Za-z0-9._-]*$", shape=shape)
    )


def _server(description: str) -> s.Schema:
    """A URL that splits into the scheme, address and path of a target."""
    host = r"([A-Za-z0-9._-]+|\[[0-9A-Fa-f]*:[0-9A-Fa-f:]+\])(:[0-9]{1,5})?"
    shape = "an http or https URL of a host, with any port and path"
    return s.text(description, pattern=rf"^https?://{host}(/[A-Za-z0-9._~/-]*)?$", shape=shape)


def split_url(url: str) -> tuple[str, str, str]:
    """The scheme, the address, and the path with no slash at its end."""
    scheme, _, address, *path = url.rstrip("/").split("/")
    return scheme.removesuffix(":"), address, "/".join(["", *path])


def _service_keys(description: str, selector: str, port: str) -> s.Schema:
    keys = {
        "namespace": s.dns_label("The namespace of its Service. The default is the stack's."),
        "selector": labels(f"The labels of its Service. By default, `app.kubernetes.io/name` is {selector}."),
        "port": s.dns_label("The name of the port on its Service.", port),
    }
    return s.record(description, keys)


PLAIN = Section(
    "stack.plain",
    s.record(
        "With `plain`: how your Prometheus reaches the cluster, and where the servers find their files.",
        {
            "service_account": s.name(
                "The service account, in the stack's namespace, that Prometheus runs as. The output binds the rights "
                "for discovery to it. By default, the output creates `fleetgen-prometheus`."
            ),
            "kubeconfig": _path("For a Prometheus outside the cluster: the kubeconfig of that service account."),
            "local_url": _server("The URL at which Prometheus scrapes itself. The default is `http://localhost:9090`."),
            "alertmanagers": s.one_or_more(
                "The URL of each Alertmanager replica. "
                "The default is port 9093 of the Service `alertmanager` in the stack's namespace.",
                _server(""),
            ),
            "retention": s.duration(
                "How long this Prometheus keeps its samples, in a fleet without `retention`. The default is 15d.",
                minimum="2h",
            ),
            "scrape_config_files": _files("Files with your own `scrape_configs`, which `prometheus.yml` includes."),
            "rule_files": _files("Your own rule files, which `prometheus.yml` loads too."),
            "secrets_folder": _path(
                "Where Prometheus and Alertmanager read each Secret that the spec names, as `SECRET/KEY`.",
                "/etc/fleetgen/secrets",
            ),
            "dashboards_folder": _path(
                "Where Grafana reads the output's `dashboards/`.", "/var/lib/grafana/dashboards/fleetgen"
            ),
            "kube_state_metrics": _service_keys(
                "A kube-state-metrics that you run, and give the flags in the output's README. "
                "Without this key, the output runs one.",
                "`kube-state-metrics`",
                "http",
            ),
            "node_exporter": _service_keys(
                "The node-exporter that you run, for the sources that read it.",
                "`prometheus-node-exporter` or `node-exporter`",
                "metrics",
            ),
        },
    ),
    _resolve,
    scopes=("cluster",),
)


def plain_settings(cluster: Cluster) -> Plain | None:
    """The cluster's settings, or None if its stack is not `plain`."""
    return PLAIN.of(cluster) if cluster.stack.mode == "plain" else None


def check_plain_keys(stack: Value, retention: Value) -> None:
    """Reports the keys of a cluster's `stack` that its mode would ignore. `retention` is the fleet's key."""
    if stack["mode"].flawed:
        return
    if stack["mode"].scalar != "plain":
        if stack["plain"]:
            fix = "Remove it, or set `stack.mode: plain`."
            stack["plain"].report(PLAIN_KEYS, "`plain` applies only to the `plain` stack", fix, key=True)
        return
    for key in (key for key in _OF_OTHER_STACKS if stack[key]):
        cause = f"`{key}` has no effect, since the `plain` stack has no chart and no operator"
        stack[key].report(PLAIN_KEYS, cause, _OF_OTHER_STACKS[key], key=True)
    if (own := stack["plain"]["retention"]) and retention and not own.flawed:
        fix = f"Remove it, and set `retention.raw: {format_duration(own.scalar)}`."
        own.report(PLAIN_KEYS, "the fleet's `retention` says how long each Prometheus keeps its samples", fix, key=True)
