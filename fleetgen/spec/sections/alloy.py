"""The keys of `stack` that only `mode: alloy` has: the hosted store, the gateway, and the kernel log."""

from __future__ import annotations

from fleetgen.dataclass import dataclass
from fleetgen.problems import Check, Position
from fleetgen.spec import schema as s
from fleetgen.spec.auth import AUTH, Auth, auth_of
from fleetgen.spec.fleet import Cluster
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

ALLOY_KEYS = Check("stack/alloy-keys", "`mode: alloy` needs a destination, and no other stack would read its keys.")
ONE_SECRET = Check(
    "stack/one-secret", "The k8s-monitoring chart reads all of a destination's credentials from one Secret."
)
NO_LOGIN = Check("stack/no-login", "Grafana Cloud refuses every write that has no credentials.")
WRONG_PATH = Check(
    "stack/destination-path",
    "A store answers 404 at the wrong path, and a collector drops what it could not send there.",
    warning=True,
)

ALLOY_CHART, ALLOY_CHART_VERSION = "k8s-monitoring", "4.4.0"
ALLOY_INTERVAL = 60  # seconds. A host bills each further point a minute as another series.
# The paths in the chart's values that say by which labels Alloy selects monitors.
ALLOY_SELECTORS = tuple(f"prometheusOperatorObjects.{kind}Monitors.labelSelectors" for kind in ("service", "pod"))
GRAFANA_CLOUD, MIMIR = "grafana-cloud", "mimir"
REMOTE_WRITE, OTLP = "remote_write", "otlp"

# The names of the chart's collectors. Each is also the name of its workload and Service, and the `job` of its metrics.
COLLECTOR, LOG_COLLECTOR = "fleetgen-collector", "fleetgen-kernel-log"
DESTINATION_NAME = "fleetgen"  # in the chart's values, and so the label of the components that send
LOG_DESTINATION_NAME = "fleetgen-logs"
KERNEL_LOG_JOB = "fleetgen-kernel"  # the `job` of the kernel log's streams


@dataclass(frozen=True)
class Endpoint:
    """Where a collector sends, and as whom."""

    url: str
    auth: Auth
    tenant: str | None
    at: Position


@dataclass(frozen=True)
class Destination(Endpoint):
    """The hosted store that takes a cluster's metrics and evaluates its rules, and the limits of its tenant."""

    store: str
    protocol: str
    series: int
    samples_per_second: int
    labels_per_series: int

    def same_tenant(self, other: Destination) -> bool:
        """Whether the two can be one tenant, as far as the spec shows. Its two protocols may have different hosts."""
        same_host = self.url.split("/")[2] == other.url.split("/")[2] or self.protocol != other.protocol
        return same_host and (self.store, self.tenant) == (other.store, other.tenant)


@dataclass(frozen=True)
class KernelLog(Endpoint):
    """The Loki that takes the GPU nodes' kernel log."""

    datasource: str  # the uid of its data source in Grafana


def _endpoint(value: Value) -> tuple[str, Auth, str | None, Position]:
    auth = auth_of(value["auth"])
    if len(secrets := sorted({entry.secret for entry in auth.values()})) > 1:
        cause = f"`auth` names the Secrets {' and '.join(f'`{name}`' for name in secrets)}"
        value["auth"].report(ONE_SECRET, cause, "Put all of its keys in one Secret.")
    return value["url"].scalar or "", auth, value["tenant"].scalar, value.key_at


def _check_path(url: Value, protocol: str) -> None:
    path = (url.scalar or "").rstrip("/")
    if protocol == OTLP and path.endswith(("/push", "/write", "/v1/metrics")):
        fix = "Give the OTLP endpoint's base, which ends in `/otlp` on Grafana Cloud and Mimir."
        url.report(WRONG_PATH, f"the collector would post OTLP to `{path}/v1/metrics`", fix)
    elif protocol == REMOTE_WRITE and not path.endswith(("/push", "/write")):
        fix = "Grafana Cloud's ends in `/api/prom/push`, and Mimir's in `/api/v1/push`. For OTLP, set `protocol: otlp`."
        url.report(WRONG_PATH, f"`{path}` does not look like a remote-write endpoint", fix)


def _destination(value: Value) -> Destination | None:
    if not value:
        return None
    store, protocol = value["store"].scalar, value["protocol"].scalar
    if not value["protocol"].flawed:
        _check_path(value["url"], protocol)
    limits = (value[key].scalar for key in ("series", "samples_per_second", "labels_per_series"))
    return Destination(*_endpoint(value), store, protocol, *limits)


def _kernel_log(value: Value) -> KernelLog | None:
    return KernelLog(*_endpoint(value), value["datasource"].scalar) if value else None


_AUTH = AUTH | {"description": "How the collector logs in: with `username` and `password`, or with `token`."}
_TENANT = s.name("The tenant, sent as `X-Scope-OrgID`. Grafana Cloud takes none: it goes by the user name.")

DESTINATION = Section(
    "stack.destination",
    s.record(
        "With `alloy`: the hosted store that takes the cluster's metrics.",
        {
            "url": s.url("The store's remote-write endpoint or, with `otlp`, the base of its OTLP endpoint."),
            "store": s.choice("Which product the store is.", (GRAFANA_CLOUD, MIMIR), GRAFANA_CLOUD),
            "protocol": s.choice("How the metrics are sent. `otlp` is over HTTP.", (REMOTE_WRITE, OTLP), REMOTE_WRITE),
            "auth": _AUTH,
            "tenant": _TENANT,
            "series": s.integer("The tenant's limit on active series.", 150_000, minimum=1),
            "samples_per_second": s.integer("The tenant's limit on its ingestion rate.", 10_000, minimum=1),
            "labels_per_series": s.integer("The tenant's limit on a series' labels.", 30, minimum=1),
        },
        required=("url",),
    ),
    _destination,
    scopes=("cluster",),
)
GATEWAY: Section[int | None] = Section(
    "stack.gateway",
    s.record(
        "With `alloy`: run the collector as a cluster of replicas, which share the scrapes and are the only pods that "
        "send anything out. Without it, there is one replica.",
        {"replicas": s.integer("How many replicas the gateway has.", 2, minimum=2, maximum=50)},
    ),
    lambda value: value["replicas"].scalar if value else None,
    scopes=("cluster",),
)
KERNEL_LOG = Section(
    "stack.kernel_log",
    s.record(
        "With `alloy`: send the GPU nodes' kernel log, where the GPU driver writes, to Loki.",
        {
            "url": s.url("Loki's push endpoint, which ends in `/loki/api/v1/push`."),
            "auth": _AUTH,
            "tenant": _TENANT,
            "datasource": s.text(
                "The uid of that Loki's data source in Grafana, for the dashboards' link to the log.",
                "grafanacloud-logs",
                pattern=r"^[A-Za-z0-9_-]{1,40}$",
                shape="a Grafana uid: up to 40 letters, digits, `_` and `-`",
            ),
        },
        required=("url",),
    ),
    _kernel_log,
    scopes=("cluster",),
)


def check_alloy_keys(stack: Value) -> None:
    """Reports the keys of a cluster's `stack` that are missing with `mode: alloy`, or given without it."""
    if stack["mode"].flawed:
        return
    if stack["mode"].scalar != "alloy":
        for key in (key for key in ("destination", "gateway", "kernel_log") if stack[key]):
            fix = "Remove it, or set `stack.mode: alloy`."
            stack[key].report(ALLOY_KEYS, f"`{key}` applies only to the `alloy` stack", fix, key=True)
    elif not stack["destination"]:
        fix = "Add `destination: {url: https://..., auth: ...}` beside `mode`."
        stack["mode"].report(ALLOY_KEYS, "nothing says where Alloy is to send", fix)
    elif not stack["destination"].flawed and stack["destination"]["store"].scalar == GRAFANA_CLOUD:
        for key in (key for key in ("destination", "kernel_log") if stack[key] and not stack[key]["auth"]):
            fix = "Add `auth` with `username` and `password` or, for a Mimir, set `destination.store: mimir`."
            stack[key].report(NO_LOGIN, f"`{key}` has no `auth`", fix)


def destination_of(cluster: Cluster) -> Destination:
    """The destination of a cluster whose stack is `alloy`."""
    destination = DESTINATION.of(cluster)
    assert destination is not None, cluster.name
    return destination


def collector_replicas(cluster: Cluster) -> int:
    return GATEWAY.of(cluster) or 1


def kernel_log_selector(cluster: str, node: str) -> str:
    """The LogQL selector of a node's kernel log. Each argument is a name, or a dashboard's variable."""
    return f'{{job="{KERNEL_LOG_JOB}", cluster="{cluster}", instance="{node}"}}'
