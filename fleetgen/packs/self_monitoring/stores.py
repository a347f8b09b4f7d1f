"""The servers that fleetgen runs for the hub and the long-term tiers: whether they answer, and have room."""

from __future__ import annotations

from fleetgen import names
from fleetgen.durations import MINUTE
from fleetgen.model import Alert, Pack, Record, Runbook
from fleetgen.model.storage import runs_stores, stores
from fleetgen.packs.self_monitoring.common import (
    DASHBOARD_GROUP,
    OUR_STORES,
    broken_and_healthy_cases,
    is_hub_cluster,
    server_metric,
)

_TEST_STORE = names.object_name("1h")
_STORE_PODS = "```sh\nkubectl get prometheus,pods,pvc -A | grep fleetgen\n```"

PACK = Pack(
    "stores",
    (
        server_metric("prometheus_tsdb_size_retentions_total", "counter"),
        Record(
            "cluster:store_up:bool",
            "1 for each long-term store that fleetgen runs in the cluster and that answers, by `store`; "
            "0 if it does not.",
            f'min by (store) (label_replace(up{{{OUR_STORES}}}, "store", "$1", "instance", "(.+)"))',
            lambda context: len(list(stores(context.fleet))) + 1,
            basis="upper bound",
            group=DASHBOARD_GROUP,
        ),
        Alert(
            "GPUStoreDown",
            "A server that fleetgen runs for the hub or the long-term tiers, or a Thanos component, does not answer.",
            "critical",
            15 * MINUTE,
            f"max by (instance) (up{{{OUR_STORES}}}) == 0",
            labels=("instance",),
            summary="{{ $labels.instance }} is down.",
            description="The data in {{ $labels.instance }} cannot be read or added to.",
            runbook=Runbook(
                means="The store's pod does not answer: it is out of memory or disk, or is still replaying its "
                "write-ahead log.",
                affects="The dashboards that read this store. If it is `fleetgen-live` or the Thanos ruler, "
                "the fleet's alerts are affected too.",
                confirm=_STORE_PODS,
                act="If the pod was killed for memory or its volume is full, bring the spec's pools, "
                "teams and `budgets.assume` up to date and build again. Senders catch up if the store is back "
                "within two hours.",
            ),
            cases=broken_and_healthy_cases(
                f'up{{{OUR_STORES}, instance="{_TEST_STORE}"}}', healthy=1, broken=0, instance=_TEST_STORE
            ),
            dashboard="pipeline",
        ),
        Alert(
            "GPUStoreFull",
            "A server of the hub or of a long-term tier deletes data before its retention ends, to fit its volume.",
            "warning",
            5 * MINUTE,
            f"max by (instance) (increase(prometheus_tsdb_size_retentions_total{{{OUR_STORES}}}[2h])) > 0",
            labels=("instance",),
            summary="{{ $labels.instance }} deletes history early.",
            description="The volume of {{ $labels.instance }} is too small for its retention.",
            runbook=Runbook(
                means="The store holds more series than `budget.json` expects, and has reached its size limit.",
                affects="The oldest GPU-hours, costs and trends, which are lost.",
                confirm=_STORE_PODS,
                act="Enlarge the store's PersistentVolumeClaim, set the same size in `budgets.volumes_gib`, "
                "and build again.",
            ),
            cases=broken_and_healthy_cases(
                f'prometheus_tsdb_size_retentions_total{{{OUR_STORES}, instance="{_TEST_STORE}"}}',
                healthy=0,
                broken=0.01,
                instance=_TEST_STORE,
            ),
            dashboard="pipeline",
        ),
    ),
    enabled=lambda context: runs_stores(context.fleet) and is_hub_cluster(context),
)
