"""The spec's `sources.storage` key."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fleetgen.dataclass import dataclass
from fleetgen.durations import MINUTE
from fleetgen.model import ClusterContext
from fleetgen.model.scrapes import Addresses, Pods, ScrapeJob
from fleetgen.packs.sources.common import (
    POOLS_SCHEMA,
    PoolFilter,
    address_schema,
    coverage_row,
    node_count,
    pod_selector_schema,
    pool_problems,
    pools_of,
    port_name_schema,
    selector_of,
    source_key,
    source_settings,
)
from fleetgen.problems import Check, Problem
from fleetgen.spec import schema as s
from fleetgen.spec.auth import SecretKey
from fleetgen.spec.value import Value

NO_SYSTEM = Check("sources/no-storage-system", "A storage source that names no system would collect nothing.")


@dataclass(frozen=True)
class StorageSettings:
    nfs: bool
    mounts_per_node: int
    lustre: Pods | None
    expect_lustre_traffic: bool
    vast: ScrapeJob | None
    pools: PoolFilter


def _secret(value: Value) -> SecretKey:
    return SecretKey(value["secret"].scalar, value["key"].scalar)


def _vast(value: Value) -> ScrapeJob:
    return ScrapeJob(
        Addresses({value["address"].scalar: {}}),
        path="/api/prometheusmetrics/",
        min_interval=MINUTE,
        https=True,
        ca=_secret(value["ca"]) if value["ca"] else None,
        login=(_secret(value["username"]), _secret(value["password"])),
        prerequisites="VAST 4.7 or later, and a read-only user in the Secrets that the spec names.",
    )


def _resolve(value: Value) -> StorageSettings:
    lustre = value["lustre"]
    if not (value["nfs"].scalar or lustre or value["vast"]):
        value.report(NO_SYSTEM, "`storage` names no system", "Add `nfs: true`, `lustre` or `vast`.")
    return StorageSettings(
        value["nfs"].scalar,
        value["mounts_per_node"].scalar,
        Pods(selector_of(lustre["selector"]), lustre["port"].scalar) if lustre else None,
        bool(lustre and lustre["expect_traffic"].scalar),
        _vast(value["vast"]) if value["vast"] else None,
        pools_of(value),
    )


STORAGE = source_key(
    "storage",
    s.record(
        "Shared storage: any of NFS, Lustre and VAST.",
        {
            "nfs": s.boolean("NFS latency and throughput, from node-exporter's `mountstats`.", False),
            "lustre": s.record(
                "Lustre throughput and health, from lustre_exporter on each node.",
                {
                    "selector": pod_selector_schema("The labels of lustre_exporter's pods."),
                    "port": port_name_schema("metrics"),
                    "expect_traffic": s.boolean(
                        "Whether to alert when the exporter gives no throughput, as the stock one does from Lustre "
                        "2.12.",
                        True,
                    ),
                },
                required=("selector",),
            ),
            "vast": s.record(
                "A VAST array's latency, from the array's own metrics.",
                {
                    "address": address_schema("The array's management address."),
                    "username": s.secret("The name of a read-only user of the array."),
                    "password": s.secret("The password of the array's read-only user."),
                    "ca": s.secret(
                        "The CA certificate that signed the array's certificate, if that is not a public CA."
                    ),
                },
                required=("address", "username", "password"),
            ),
            "mounts_per_node": s.integer(
                "How many exports or file systems a node mounts, which sizes the series budget.",
                2,
                minimum=1,
                maximum=1000,
            ),
            "pools": POOLS_SCHEMA,
        },
    ),
    _resolve,
)


def storage_settings(context: ClusterContext) -> StorageSettings:
    return source_settings(STORAGE, context)


def _collectors(storage: StorageSettings) -> str:
    systems = {"node-exporter (NFS)": storage.nfs, "lustre_exporter": storage.lustre, "VAST": storage.vast}
    return ", ".join(name for name, given in systems.items() if given)


CATEGORY = coverage_row(50, "Shared storage", STORAGE, _collectors)


def has_system(chosen: Callable[[StorageSettings], object]) -> Callable[[ClusterContext], bool]:
    """The `enabled` of one storage system's pack. `chosen` picks that system's part of the settings."""
    return lambda context: (storage := STORAGE.of(context.cluster)) is not None and bool(chosen(storage))


def storage_pools(context: ClusterContext) -> PoolFilter:
    return storage_settings(context).pools


def client_count(context: ClusterContext) -> int:
    return node_count(storage_pools(context), context)


def storage_pool_problems(context: ClusterContext) -> Iterable[Problem]:
    return pool_problems(storage_pools(context), context)
