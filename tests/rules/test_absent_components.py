"""Each component that an output runs raises its alerts when Prometheus has no target for it at all."""

import pytest

from fleetgen.durations import MINUTE
from fleetgen.model import Alert
from fleetgen.sim import build
from tests.support import ask, compiled, dra, manifests, simulate, spec
from tests.support.backends import BACKENDS, HUB

STORE_DOWN = "GPUStoreDown"
# For each component: a word of the series that vanish with it, and the alerts that must then name it.
COMPONENTS = {
    "fleetgen-live": ("fleetgen-live", [STORE_DOWN]),
    "fleetgen-5m": ("fleetgen-5m", [STORE_DOWN]),
    "fleetgen-1h": ("fleetgen-1h", [STORE_DOWN]),
    "fleetgen-thanos-query": ("thanos-query", [STORE_DOWN]),
    "fleetgen-thanos-ruler": ("thanos-ruler", [STORE_DOWN]),
    "fleetgen-thanos-store": ("thanos-store", [STORE_DOWN, "GPUThanosStoreFailing"]),
    "fleetgen-thanos-compact": (
        "thanos-compact",
        [STORE_DOWN, "GPUThanosCompactorHalted", "GPUThanosCompactorFailing"],
    ),
    "fleetgen-proxy-vision": ("proxy-vision", ["GPUTeamProxyDown"]),
    "fleetgen-dra": ("fleetgen_dra", ["GPUClaimInventoryAbsent"]),
    "sidecar": ("thanos_shipper", ["GPUThanosUploadFailing"]),
    "alertmanager": ("alertmanagers_discovered", ["GPUAlertmanagerAbsent"]),
    "west": ('cluster="west"', ["GPUClusterSilent"]),
}
WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "Prometheus", "ThanosRuler")
DISCOVERED = "prometheus_notifications_alertmanagers_discovered"
MINUTES = 32  # the longest `for` of these alerts is 30m


@pytest.fixture(scope="module", params=["prometheus", "thanos"])
def result(request, tmp_path_factory):
    data = spec(
        {"claims": dra.DRA_POOL},
        teams={"vision": {"namespaces": ["vision"]}},
        isolation={"allow": {"namespaces": "ingress-nginx"}},
        hub=HUB,
        retention=BACKENDS[request.param],
        receivers={"ops": {"slack": {"url": {"secret": "slack", "key": "ops"}}}},
        notify=dict.fromkeys(("critical", "warning", "info"), "ops"),
    )
    data["clusters"]["west"] = spec()["clusters"]["east"]
    return compiled(tmp_path_factory.mktemp("spec"), data)


def test_every_workload_of_the_output_is_listed_here(result):
    assert {data["metadata"]["name"] for data in manifests(result) if data["kind"] in WORKLOADS} <= COMPONENTS.keys()


def test_every_alert_on_a_components_own_metrics_is_listed_here(result):
    """`GPUStoreFull` is not: it says that history was deleted, which is not true of a store that does not run."""
    east = result.plan.clusters[0]
    own = {metric.name for metric in east.scraped if metric.source.name in ("stores", "thanos-sidecar")}
    alerts = {r.name for r in east.rules if isinstance(r.declared, Alert) and not own.isdisjoint(r.query.metrics)}
    assert alerts - {name for _, names in COMPONENTS.values() for name in names} == {"GPUStoreFull"}


def test_the_alerts_are_quiet_while_all_run_and_name_each_component_that_has_no_target(result, promtool3, tmp_path):
    east = result.plan.clusters[0]
    present = {data["metadata"]["name"] for data in manifests(result)} | {"alertmanager", "west"}
    present |= {"sidecar"} if "fleetgen-thanos-store" in present else set()
    components = {name: entry for name, entry in COMPONENTS.items() if name in present}
    alerts = {alert for _, names in components.values() for alert in names}
    assert all(rule.for_ < MINUTES * MINUTE for rule in east.rules if rule.name in alerts)

    healthy = simulate(result, build.empty_cluster(east.context), minutes=MINUTES)
    heartbeats = (f'cluster:heartbeat:info{{cluster="{name}"}}' for name in ("east", "west"))
    healthy |= dict.fromkeys((DISCOVERED, *heartbeats), f"1x{MINUTES}")
    # Prometheus itself counts its Alertmanagers, so that series stays.
    gone = {name: values for name, values in healthy.items() if not any(w in name for w, _ in components.values())}
    gone[DISCOVERED] = f"0x{MINUTES}"

    def firing(series):
        query = MINUTES, f'ALERTS{{alertname=~"{"|".join(sorted(alerts))}", alertstate="firing"}}'
        answer = ask(promtool3, tmp_path, result, series, [query])[query]
        return sorted((labels["alertname"], labels.get("instance", "")) for labels, _ in answer)

    assert firing(healthy) == []
    by_instance = (STORE_DOWN, "GPUThanos")
    assert firing(gone) == sorted(
        (alert, name if alert.startswith(by_instance) else "")
        for name, (_, names) in components.items()
        for alert in names
    )
