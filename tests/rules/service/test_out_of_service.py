"""Out of service, on written series: what it keeps quiet, what it must never hide, and the records that go on.

Each node of one cluster tells its own story over 80 minutes. GPURowRemapFailure has a `for` of 2 minutes, GPUMissing
and GPUExporterAbsent one of 10, and every alert keeps firing for 5.
"""

import pytest

from tests.support import compiled, spec
from tests.support.service import ALWAYS, POOL, Cluster, Node, since

OUT = "node:gpu_out_of_service:info"
FIRING = 'ALERTS{alertstate="firing", node!=""}'
EVER = f"max_over_time({FIRING}[2h])"
FAULT = "node:gpu_fault:info"
SECONDS = "node:gpu_out_of_service_seconds:max"
GOOD = "cluster:gpu_telemetry_good:ratio"
REASON = 'RMA "4711" \\ $1 $node {{ .Value }} é'


def at(minute):
    return f"1970-01-01T{minute // 60:02}:{minute % 60:02}:00Z"


def window(start, end, **which):
    return {"from": at(start), "until": at(end), **which}


def stories():
    def node(name, pool="train", **more):
        return Node(name, pool, remap_failed=since(5), **more)

    yield node("in-service")
    yield node("drained", cordoned=since(20), pod=range(25))
    yield node("tainted", tainted=since(20))
    yield node("still-busy", cordoned=since(20), pod=ALWAYS)
    yield node("pod-finished", cordoned=since(20), pod=ALWAYS, finished=since(25))
    yield node("checked", cordoned=since(20), pod=since(30), pod_name="fleetgen-check-diag-x7k2p")
    yield node("unlisted-pod", cordoned=since(20), pod=ALWAYS, pod_listed=())
    yield node("plugin-gone", cordoned=since(20), pod=ALWAYS, capacity=range(10))
    yield node("returned", cordoned=range(20, 50))
    yield node("named", pod=ALWAYS)
    yield node("of-pool", "spare", pod=ALWAYS)
    yield node("selected", pod=ALWAYS, labels={"rack": "r7"})
    yield Node("repaired", cordoned=range(20, 50), remap_failed=range(5, 30))
    yield Node("passing", cordoned=ALWAYS, exporter=[*range(30), *range(36, 81)])
    yield Node("card-lost", cordoned=ALWAYS, card=range(20))
    yield Node("no-exporter", cordoned=ALWAYS, exporter=range(20))
    yield Node("deleted", cordoned=since(22), xids={48: 20}, listed=range(30), exporter=range(30))


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    windows = [
        window(20, 50, nodes=["named", "no.such"], reason=REASON),
        window(20, 40, pool="spare"),
        window(35, 50, pool="spare", reason="longer"),
        window(20, 50, selector={"rack": ["r7", "r8"]}),
        window(0, 80, nodes="in.service"),
    ]
    pools = {"train": POOL, "spare": POOL | {"selector": {"pool": "spare"}}}
    alerts = {"GPUNodeOutOfService": {"thresholds": {"days": 0.025}, "for": "0s"}}  # 36 minutes
    return compiled(tmp_path_factory.mktemp("service"), spec(pools, maintenance=windows, alerts=alerts))


@pytest.fixture(scope="module")
def cluster(promtool3, result, tmp_path_factory):
    """Each group reads the others a minute late, as it may on a real Prometheus."""
    queries = (OUT, FIRING, EVER, FAULT, "node:gpu_maintenance_left_seconds:max", "alert:gpu_clue:weight")
    folder = tmp_path_factory.mktemp("asked")
    return Cluster(promtool3, folder, result, stories(), (15, 27, 42, 65, 80), queries, lagging=True)


def test_which_nodes_are_out_of_service_and_why(cluster):
    always = {"passing", "card-lost", "no-exporter"}
    drained = {"drained", "tainted", "pod-finished", "checked"}
    assert cluster.pairs(15, OUT, "why") == {(node, "cordoned") for node in always}
    assert cluster.pairs(42, OUT, "why") == {
        *((node, "cordoned") for node in always | drained | {"returned", "repaired", "deleted"}),
        *((node, "maintenance") for node in ("named", "of-pool", "selected")),
    }
    assert cluster.nodes(65, OUT) == always | drained


def test_a_fault_pages_until_its_node_is_out_and_again_when_it_returns(cluster):
    def paging(minute):
        return cluster.nodes(minute, FIRING, alertname="GPURowRemapFailure")

    never_quiet = {"in-service", "still-busy", "unlisted-pod", "plugin-gone"}
    back = {"returned", "named", "of-pool", "selected"}
    assert paging(15) == never_quiet | back | {"drained", "tainted", "pod-finished", "checked", "repaired"}
    assert paging(42) == never_quiet
    assert paging(65) == never_quiet | back


def test_a_fault_that_begins_out_of_service_never_pages_and_is_recorded_after_its_for(cluster):
    quiet = {"card-lost", "no-exporter", "passing"}
    assert {alert for node, alert in cluster.pairs(80, EVER, "alertname") if node in quiet} == {"GPUNodeOutOfService"}
    assert not cluster.nodes(27, FAULT) & quiet
    recorded = {pair for pair in cluster.pairs(42, FAULT, "fault") if pair[0] in quiet}
    assert recorded == {("card-lost", "GPUMissing"), ("no-exporter", "GPUExporterAbsent")}


def test_the_fault_record_has_the_alerts_labels_and_ends_with_the_fault(cluster):
    card = {"__name__": FAULT, "cluster": "east", "gpu": "0"}
    assert cluster.rows(42, FAULT, node="drained") == [
        (card | {"node": "drained", "UUID": "GPU-drained-0", "fault": "GPURowRemapFailure"}, 1)
    ]
    assert cluster.rows(27, FAULT, node="deleted") == [
        (card | {"node": "deleted", "UUID": "GPU-deleted-0", "fault": "GPUXidHardware", "xid": "48"}, 1)
    ]
    assert "repaired" in cluster.nodes(27, FAULT)
    assert "repaired" not in cluster.nodes(42, FAULT) | cluster.nodes(65, FIRING)


def test_a_node_that_is_deleted_after_its_drain_does_not_page_for_its_last_xid(cluster):
    assert "deleted" in cluster.nodes(42, FAULT)
    assert "deleted" not in cluster.nodes(42, FIRING)


def test_a_windows_reason_stays_text(cluster):
    rows = cluster.rows(42, "node:gpu_maintenance_left_seconds:max")
    assert {labels["node"]: (labels.get("reason"), value) for labels, value in rows} == {
        "named": (REASON, 480),
        "of-pool": ("longer", 480),
        "selected": (None, 480),
    }


def test_a_quiet_fault_still_explains_a_slow_job(cluster):
    assert {"named", "in-service"} <= cluster.nodes(42, "alert:gpu_clue:weight", alertname="GPURowRemapFailure")


def test_a_node_that_stays_out_raises_a_ticket(cluster):
    def tickets(minute):
        return cluster.nodes(minute, FIRING, alertname="GPUNodeOutOfService", severity="warning")

    always = {"passing", "card-lost", "no-exporter"}
    assert tickets(27) == set()
    assert tickets(42) == always
    assert tickets(80) == always | {"drained", "tainted", "pod-finished", "checked"}


def test_the_fault_record_begins_and_ends_as_the_alert_does(promtool3, result, tmp_path):
    """A `for` of 2 minutes from minute 10, and 5 more minutes after minute 20. One minute of fault is too short."""
    nodes = [Node("lasting", remap_failed=range(10, 20)), Node("brief", remap_failed=[10, 11])]
    cluster = Cluster(promtool3, tmp_path, result, nodes, range(8, 30), (FIRING, FAULT))
    firing, recorded = ([m for m in range(8, 30) if cluster.nodes(m, query)] for query in (FIRING, FAULT))
    assert firing == list(range(12, 25))
    assert recorded == firing


def test_nodes_out_of_service_use_no_error_budget(promtool3, result, tmp_path):
    def faulty(name, **more):
        yield Node(f"{name}-lost", card=range(10), **more)
        yield Node(f"{name}-absent", exporter=range(10), **more)
        yield Node(f"{name}-frozen", frozen=since(10), **more)

    nodes = [Node("well"), *faulty("out", cordoned=ALWAYS), *faulty("back", cordoned=range(40))]
    cluster = Cluster(promtool3, tmp_path, result, nodes, (35, 50), (GOOD,))

    def good(minute):
        return {labels["slo"]: value for labels, value in cluster.rows(minute, GOOD)}

    assert good(35) == {"completeness": 1, "freshness": 1, "continuity": 1}
    # Four nodes of two cards are in service. Five cards report, two of them frozen, from three exporters.
    assert good(50) == pytest.approx({"completeness": 5 / 8, "freshness": 3 / 5, "continuity": 3 / 4})


@pytest.mark.parametrize(("how", "lagging"), [("state", True), ("leases", False)])
def test_without_kubernetes_data_nothing_becomes_out_of_service(promtool3, result, tmp_path, how, lagging):
    """kube-state-metrics is gone from minute 20 to 55, or its leases stop at minute 10 and are too old from 21."""
    known = [*range(20 if how == "state" else 11), *range(55, 81)]
    nodes = [
        Node("busy", cordoned=ALWAYS, pod=ALWAYS, remap_failed=ALWAYS),
        Node("drained", cordoned=since(4), remap_failed=since(12)),
        Node("later", cordoned=since(30), remap_failed=since(12)),
    ]
    ever_out = f"max_over_time({OUT}[2h])"
    queries = (OUT, ever_out, FIRING, SECONDS)
    cluster = Cluster(promtool3, tmp_path, result, nodes, (22, 45, 80), queries, lagging=lagging, **{how: known})
    assert cluster.nodes(22, OUT) == {"drained"}  # a short gap changes nothing
    assert cluster.nodes(45, OUT) == set()
    assert cluster.nodes(45, FIRING, alertname="GPURowRemapFailure") == {"busy", "drained", "later"}
    assert cluster.nodes(80, ever_out) == {"drained", "later"}
    assert [value for _, value in cluster.rows(80, SECONDS, node="drained")] == [76 * 60]


def test_pods_that_kube_state_metrics_no_longer_lists_still_hold_their_node(promtool3, result, tmp_path):
    nodes = [
        Node("idle-pod", cordoned=ALWAYS, pod=ALWAYS, pod_listed=range(10), activity=0),
        Node("e", cordoned=ALWAYS),
    ]
    ever_out = f"max_over_time({OUT}[2h])"
    assert Cluster(promtool3, tmp_path, result, nodes, (30,), (ever_out,)).nodes(30, ever_out) == {"e"}


def test_the_time_out_of_service_outlasts_an_outage_of_prometheus(promtool3, result, tmp_path):
    """The records of an earlier run end at minute 10, and nothing is scraped until minute 50."""
    nodes = [Node(name, cordoned=ALWAYS, listed=since(50), exporter=since(50)) for name in ("still", "again")]
    earlier = {
        'node:gpu_out_of_service_since:max{cluster="east", node="still", run="earlier"}': "120x10",
        'node:gpu_out_of_service_since:max{cluster="east", node="again", run="earlier"}': "-1",
    }
    cluster = Cluster(promtool3, tmp_path, result, nodes, (60,), (SECONDS,), more=earlier, state=since(50))
    assert {labels["node"]: value for labels, value in cluster.rows(60, SECONDS)} == {"still": 58 * 60, "again": 600}
