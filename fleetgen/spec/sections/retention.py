"""`retention`: how long each resolution is kept, and where."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from fleetgen.dataclass import dataclass
from fleetgen.durations import DAY, YEAR
from fleetgen.problems import Check, Position
from fleetgen.spec import schema as s
from fleetgen.spec.auth import AUTH, Auth, SecretKey, auth_of
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

BACKEND_KEYS = Check(
    "retention/backend", "Each retention backend needs its own keys, and would ignore another backend's."
)

Backend = Literal["prometheus", "thanos", "remote_write", "existing"]
_READ_KEYS = ("datasource", "query_url")
_KEYS_OF_BACKEND = {
    "thanos": ("local", "bucket"),
    "remote_write": ("remote_write", *_READ_KEYS),
    "existing": _READ_KEYS,
}
# Each store's default limits on active series, and on the labels of one series.
_STORE_LIMITS = {"mimir": (150_000, 30), "grafana-cloud": (150_000, 30), "victoriametrics": (None, 40)}


@dataclass(frozen=True)
class RemoteStore:
    """A long-term store that someone else runs, and that takes the rollups by remote write."""

    kind: str
    url: str
    auth: Auth
    tenant: str | None
    also: dict[str, Position]  # metrics to send besides the rollups
    series: int | None
    labels_per_series: int
    at: Position


@dataclass(frozen=True)
class Retention:
    backend: Backend | None  # None without tiers
    kept: Mapping[str, int]  # seconds, by `raw`, `5m` and `1h`
    kept_at: Mapping[str, Position]  # the position of each of those that the spec gives
    at: Position
    local: int | None = None  # with Thanos: seconds that Prometheus keeps raw samples; the bucket has the rest
    bucket: SecretKey | None = None
    remote: RemoteStore | None = None
    query_url: str | None = None
    datasource: str | None = None

    @property
    def raw(self) -> int:
        """How long a cluster's own Prometheus keeps its samples."""
        return min(self.kept["raw"], self.local or self.kept["raw"])


def _remote(value: Value) -> RemoteStore:
    series, labels = _STORE_LIMITS.get(value["store"].scalar, _STORE_LIMITS["mimir"])
    return RemoteStore(
        value["store"].scalar,
        value["url"].scalar or "",
        auth_of(value["auth"]),
        value["tenant"].scalar,
        {name.scalar: name.at for name in value["also"]},
        value["series"].scalar or series,
        value["labels_per_series"].scalar or labels,
        value.key_at,
    )


def _check_keys(value: Value, backend: str) -> None:
    for key in ("local", "bucket", "remote_write", *_READ_KEYS):
        if value[key] and key not in _KEYS_OF_BACKEND.get(backend, ()):
            cause = f"the `{backend}` backend has no use for `{key}`"
            value[key].report(BACKEND_KEYS, cause, "Remove it, or change `backend`.")
    if backend == "remote_write" and not value["remote_write"]:
        fix = "Add `remote_write: {url: https://...}`, and `datasource` or `query_url` for the dashboards."
        value.report(BACKEND_KEYS, "nothing says where to write", fix)


def _resolve(value: Value) -> Retention:
    kept = {"raw": 7 * DAY, "5m": 90 * DAY, "1h": 3 * YEAR}
    if not value:
        return Retention(None, kept | {"raw": 15 * DAY}, {}, value.at)
    if not value.flawed:
        _check_keys(value, value["backend"].scalar)
    backend, bucket = value["backend"].scalar, value["bucket"]
    if backend == "thanos":
        kept["raw"] = 14 * DAY
    return Retention(
        backend,
        {tier: value[tier].scalar or default for tier, default in kept.items()},
        {tier: value[tier].at for tier in kept if value[tier]},
        value.key_at,
        local=value["local"].scalar if backend == "thanos" else None,
        bucket=SecretKey(bucket["secret"].scalar or "thanos-bucket", bucket["key"].scalar or "bucket.yaml"),
        remote=_remote(value["remote_write"]) if backend == "remote_write" else None,
        query_url=value["query_url"].scalar,
        datasource=value["datasource"].scalar,
    )


_METRIC = s.text(pattern=r"^[A-Za-z_:][A-Za-z0-9_:]*$", shape="a metric's name")
_REMOTE = {
    "url": s.url("The store's remote-write endpoint."),
    "store": s.choice("Which product the store is. This sets the default limits.", tuple(_STORE_LIMITS), "mimir"),
    "auth": AUTH,
    "tenant": s.name("The tenant, sent as `X-Scope-OrgID`."),
    "also": s.one_or_more("Metrics to send besides the rollups.", _METRIC),
    "series": s.integer(
        "The store's limit on active series. By default 150,000, and none for VictoriaMetrics.", minimum=1
    ),
    "labels_per_series": s.integer(
        "The store's limit on a series' labels. By default 30, and 40 for VictoriaMetrics.", minimum=1
    ),
}
RETENTION = Section(
    "retention",
    s.record(
        "Long-term storage, in tiers of resolution. "
        "Without it, no store is installed and each Prometheus keeps 15 days.",
        {
            "backend": s.choice(
                "What stores the tiers.", ("prometheus", "thanos", "remote_write", "existing"), "prometheus"
            ),
            "raw": s.duration("How long every sample is kept: by default 7d, or 14d in Thanos' bucket.", minimum="2h"),
            "5m": s.duration("How long 5-minute rollups are kept.", "90d", minimum="1d"),
            "1h": s.duration("How long hourly trends and the teams' GPU-hours and costs are kept.", "3y", minimum="1d"),
            "local": s.duration("For `thanos`: how long each Prometheus keeps its samples.", "2d", minimum="6h"),
            "bucket": s.secret(
                "For `thanos`: the Secret with its object storage configuration. "
                "By default `bucket.yaml` in `thanos-bucket`."
            ),
            "remote_write": s.record("For `remote_write`: the store to write to.", _REMOTE, required=("url",)),
            "datasource": s.text(
                "For `remote_write` and `existing`: the uid of the store's data source in Grafana.",
                pattern=r"^[A-Za-z0-9_-]{1,40}$",
                shape="a Grafana uid: up to 40 letters, digits, `_` and `-`",
            ),
            "query_url": s.url(
                "For `remote_write` and `existing`: the store's query API. "
                "Without `datasource`, a Grafana data source is generated for it."
            ),
        },
    ),
    _resolve,
)
