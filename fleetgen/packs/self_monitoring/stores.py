"""The servers that fleetgen runs for the hub and the long-term tiers: whether they answer, and have room."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Pack, Record, Runbook, TestContext
from fleetgen.model.storage import runs_stores, store_services, stores
from fleetgen.packs.self_monitoring.common import (
    DASHBOARD_GROUP,
    OUR_STORES,
    broken_and_healthy_cases,
    is_hub_cluster,
    store_metric,
)
from fleetgen.promql.text import constants

_TEST_STORE = names.object_name("1h")
_STORE_PODS = "```sh\nkubectl get prometheus,pods,pvc -A | grep fleetgen\n```"
# A store gateway that cannot list its bucket answers for half a minute after each restart, but never becomes ready.
_NOT_READY = f'max by (instance) (thanos_status{{{OUR_STORES}, check="ready"}}) == 0'


def _answering(context: ClusterContext) -> str:
    """1 for each server that answers, by `instance`, and 0 for the others. A Pending pod has no `up` series."""
    expected = constants("instance", dict.fromkeys(store_services(context.fleet), 0))
    return f"(max by (instance) (up{{{OUR_STORES}}}) unless {_NOT_READY})\nor\n{expected}"


def _down_cases(test: TestContext) -> Iterator[AlertTest]:
    services = store_services(test.context.fleet)
    healthy = {f'up{{{OUR_STORES}, instance="{name}"}}': (1, 1) for name in services}
    last, labels = list(healthy)[-1], {"instance": services[-1]}
    yield AlertTest("a store does not answer", True, given={**healthy, last: (1, 0)}, labels=labels)
    yield AlertTest("a store has no target", True, given={**healthy, last: (1, None)}, labels=labels, settle=5 * MINUTE)
    yield AlertTest("nothing is wrong", False, given=healthy)


PACK = Pack(
    "stores",
    (
        store_metric("prometheus_tsdb_size_retentions_total", "counter"),
        store_metric("thanos_status", "gauge", of=names.object_name("thanos"), healthy=1, check="ready"),
        Record(
            "cluster:store_up:bool",
            "1 for each long-term store that fleetgen runs in the cluster and that answers, by `store`; "
            "0 if it does not, or has no target.",
            lambda context: f'min by (store) (label_replace({_answering(context)}, "store", "$1", "instance", "(.+)"))',
            lambda context: max(len(list(stores(context.fleet))) + 1, len(store_services(context.fleet))),
            basis="upper bound",
            group=DASHBOARD_GROUP,
        ),
        Alert(
            "GPUStoreDown",
            "A server that fleetgen runs for the hub or the long-term tiers, or a Thanos component, does not answer "
            "or has no target.",
            "critical",
            15 * MINUTE,
            lambda context: f"({_answering(context)}) == 0",
            labels=("instance",),
            summary="{{ $labels.instance }} is down.",
            description="The data in {{ $labels.instance }} cannot be read or added to.",
            runbook=Runbook(
                means="The store's pod is Pending or missing, is out of memory or disk, or is still replaying its "
                "write-ahead log. Thanos' store gateway also stays down while its bucket refuses it.",
                affects="The dashboards that read this store. If it is `fleetgen-live` or the Thanos ruler, "
                "the fleet's alerts are affected too.",
                confirm=_STORE_PODS,
                act="If the pod is Pending, its events say why. If it runs and `up` lacks it, apply the cluster's "
                "manifests again. If it was killed for memory or its volume is full, bring the spec's pools, teams and "
                "`budgets.assume` up to date, build again, and grow the volume as the output's README says under "
                '"Volumes". Senders catch up if the store is back within two hours.',
            ),
            cases=_down_cases,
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
                act="Give the tier a larger size in `budgets.volumes_gib`, build and apply again, and grow the claim "
                'as the output\'s README says under "Volumes".',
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
