"""`retention`: how long each resolution is kept, and where."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from fleetgen.durations import DAY, spell
from fleetgen.problems import Check, Position
from fleetgen.spec import schema as s
from fleetgen.spec.auth import AUTH, Auth, SecretKey, auth_of
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

OUT_OF_ORDER = Check("retention/order", "A coarser tier that ends before a finer one holds nothing of use.")
NEVER_DOWNSAMPLED = Check(
    "retention/downsampling", "Thanos makes each tier from large blocks of the one before, which must live long enough."
)
BACKEND_KEYS = Check("retention/backend", "Each backend has keys that it needs, and would ignore those of another.")

Backend = Literal["prometheus", "thanos", "remote_write", "existing"]
_READ_KEYS = ("datasource", "query_url")
_OWN_KEYS = {"thanos": ("bucket",), "remote_write": ("remote_write", *_READ_KEYS), "existing": _READ_KEYS}
_THANOS_RAW, _THANOS_LOCAL = 14 * DAY, 2 * DAY
# The least retention, the tier that is made from it, and the span of the blocks that it is made from.
_THANOS_LEAST = {"raw": (3 * DAY, "5m", "40 hours"), "5m": (21 * DAY, "1h", "10 days")}
_STORE_LIMITS = {"mimir": (150_000, 30), "grafana-cloud": (150_000, 30), "victoriametrics": (None, 40)}


@dataclass(frozen=True)
class RemoteStore:
    kind: str
    url: str
    auth: Auth
    tenant: str | None
    also: dict[str, Position]  # metrics to send besides the rollups and what dashboards read
    series: int | None
    labels_per_series: int
    at: Position


@dataclass(frozen=True)
class Retention:
    backend: Backend | None  # None without tiers
    raw: int  # in a cluster's own Prometheus
    five_minutes: int
    one_hour: int
    at: Position
    bucket_raw: int = 0  # in Thanos' bucket
    bucket: SecretKey | None = None
    remote: RemoteStore | None = None
    query_url: str | None = None
    datasource: str | None = None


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
    for key in ("bucket", "remote_write", *_READ_KEYS):
        if value[key] and key not in _OWN_KEYS.get(backend, ()):
            cause = f"the `{backend}` backend has no use for `{key}`"
            value[key].report(BACKEND_KEYS, cause, "Remove it, or change `backend`.")
    if backend == "remote_write" and not value["remote_write"]:
        value.report(BACKEND_KEYS, "nothing says where to write", "Add `remote_write: {url: https://...}`.")
    if backend == "remote_write" and not (value["datasource"] or value["query_url"]):
        fix = "Add `datasource`, the uid that Grafana knows the store by, or `query_url`."
        value.report(BACKEND_KEYS, "nothing says where dashboards can read the store", fix)


def _check_lengths(value: Value, backend: str, kept: dict[str, int]) -> None:
    for finer, coarser in (("raw", "5m"), ("5m", "1h")):
        if kept[coarser] < kept[finer]:
            cause = f"`{coarser}` is kept for {spell(kept[coarser])}, and the finer `{finer}` for {spell(kept[finer])}"
            (value[coarser] or value[finer]).report(OUT_OF_ORDER, cause, f"Keep `{coarser}` at least as long.")
    for key, (least, made, span) in _THANOS_LEAST.items() if backend == "thanos" else ():
        if kept[key] < least:
            cause = (
                f"Thanos makes {made} data only from `{key}` blocks that span {span} or more, and with `{key}` kept "
                f"for {spell(kept[key])} blocks are deleted before they grow that large: that {made} data is never made"
            )
            value[key].report(NEVER_DOWNSAMPLED, cause, f"Keep `{key}` for {spell(least)} or more.")


def _resolve(value: Value) -> Retention:
    if not value:
        return Retention(None, 15 * DAY, 0, 0, value.at)
    backend = value["backend"].scalar
    raw = value["raw"].scalar or (_THANOS_RAW if backend == "thanos" else 7 * DAY)
    kept = {"raw": raw, "5m": value["5m"].scalar or raw, "1h": value["1h"].scalar or raw}
    if not value.flawed:
        _check_keys(value, backend)
        _check_lengths(value, backend, kept)
    bucket = SecretKey(
        value["bucket"]["secret"].scalar or "thanos-bucket", value["bucket"]["key"].scalar or "bucket.yaml"
    )
    return Retention(
        backend,
        min(raw, _THANOS_LOCAL) if backend == "thanos" else raw,
        kept["5m"],
        kept["1h"],
        value.key_at,
        bucket_raw=raw,
        bucket=bucket if backend == "thanos" else None,
        remote=_remote(value["remote_write"]) if backend == "remote_write" else None,
        query_url=value["query_url"].scalar,
        datasource=value["datasource"].scalar,
    )


_METRIC = s.text(pattern=r"^[A-Za-z_:][A-Za-z0-9_:]*$", shape="a metric's name")
_REMOTE = {
    "url": s.url("The store's remote-write endpoint."),
    "store": s.choice("What it is, which sets the default limits.", tuple(_STORE_LIMITS), "mimir"),
    "auth": AUTH,
    "tenant": s.name("Sent as `X-Scope-OrgID`."),
    "also": s.one_or_more("Metrics to send besides the rollups and what dashboards read.", _METRIC),
    "series": s.integer("Its limit on active series. By default 150,000, and none for VictoriaMetrics.", least=1),
    "labels_per_series": s.integer("Its limit on labels. By default 30, and 40 for VictoriaMetrics.", least=1),
}
RETENTION = Section(
    "retention",
    s.record(
        "Long-term tiers. Without it nothing more is installed, and each Prometheus keeps 15 days.",
        {
            "backend": s.choice(
                "What holds the tiers.", ("prometheus", "thanos", "remote_write", "existing"), "prometheus"
            ),
            "raw": s.duration("How long every sample is kept: by default 7d, or 14d in Thanos' bucket.", least="2h"),
            "5m": s.duration("How long 5-minute rollups are kept.", "90d", least="1d"),
            "1h": s.duration("How long hourly trends and the teams' accounts are kept.", "3y", least="1d"),
            "bucket": s.secret("For `thanos`: its object storage file. By default `bucket.yaml` in `thanos-bucket`."),
            "remote_write": s.record("For `remote_write`: the store.", _REMOTE, required=("url",)),
            "datasource": s.text(
                "For `remote_write` and `existing`: the uid of the store's data source in Grafana.",
                pattern=r"^[A-Za-z0-9_-]{1,40}$",
                shape="a Grafana uid: up to 40 letters, digits, `_` and `-`",
            ),
            "query_url": s.url(
                "For `remote_write` and `existing`: the store's query API. Without `datasource`, one is made for it."
            ),
        },
    ),
    _resolve,
)
