"""The verdicts on the dashboards, on promtool: the pill, each card's health, and why a pod waits."""

import pytest

from fleetgen.model import Fault, SimCluster, SimPod
from fleetgen.sim import history
from fleetgen.sim.build import add_node, free_units, start_pod
from tests.support import ask, compiled, simulate, spec
from tests.support.dashboards import dashboards, interpolated, panel, settings

SPEC = spec(
    {"train": {"model": "h100", "nodes": 2, "gpus_per_node": 2}},
    collection={"interval": "1m"},
    alerts={"GPUNodeStranded": {"for": "1m"}, "GPUExporterDown": {"for": "1m"}, "GPURowRemapPending": {"for": "1m"}},
)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("states"), SPEC)


def two_nodes(result):
    sim, (pool,) = SimCluster(), result.plan.clusters[0].context.pools
    return sim, add_node(sim, "a", pool), add_node(sim, "b", pool)


def first_query(result, name, title):
    dashboard = dashboards(result)[name]
    return panel(dashboard, title), interpolated(dashboard, panel(dashboard, title)["targets"][0]["expr"])


def test_the_pill_and_the_cards_go_through_every_state(result, promtool, tmp_path):
    sim, a, b = two_nodes(result)
    faults = {fault.name: fault for fault in result.plan.clusters[0].declared(Fault)}
    start_pod(sim, "lab", "idle", a, free_units(a), 0)
    undo = []

    def start_faults(name, *subjects):
        return lambda: undo.extend(history.start_fault(subject, faults[name]) for subject in subjects)

    def heal():
        while undo:
            undo.pop()()

    start_faults("exporter-absent", a, b)()
    events = {
        2: heal,
        12: start_faults("card-lost", b.cards[1]),
        15: heal,
        18: start_faults("row-remap-pending", a.cards[0]),
        22: start_faults("row-remap-failure", b.cards[0]),
        27: start_faults("exporter-down", a, b),
    }
    pill, health = first_query(result, "overview", "Health"), first_query(result, "overview", "Cards, worst first")
    stranded = (11, 'ALERTS{alertname="GPUNodeStranded", alertstate="firing"}')
    minutes = (1, 11, 14, 17, 21, 26, 30)
    queries = [stranded, *((minute, query) for minute in minutes for _, query in (pill, health))]
    overview, node, card = (dashboards(result)[name] for name in ("overview", "node", "gpu"))

    def of(board, title, number=0, **chosen):
        return interpolated(board, panel(board, title)["targets"][number]["expr"], **chosen)

    grid = "Nodes, worst first, with each card's utilization or fault"
    more = {
        "the pill of the other node": (14, of(overview, "Health", node="a")),
        "nodes": (26, of(overview, grid)),
        "slots": (14, of(overview, grid, 1)),
        "the node's alerts": (26, of(node, "Firing alerts", node="b")),
        "the node's holders": (26, of(node, "Who holds them", node="a")),
        "the lost card": (14, of(card, "Health", uuid="GPU-b-1")),
        "alerts of a card's node": (30, of(card, "Firing alerts", uuid="GPU-b-1")),
    }
    answers = ask(promtool, tmp_path, result, simulate(result, sim, events, 30), [*queries, *more.values()])

    def rows(name, *labels):
        return {" ".join(found.get(label, "") for label in labels): value for found, value in answers[more[name]]}

    assert rows("the pill of the other node") == {"": 0}
    assert rows("nodes", "node") == {"a": 4, "b": 5}
    assert rows("slots", "node", "gpu") == {"a 0": 0, "a 1": 0, "b 0": 0, "b 1": 6}
    assert rows("the node's alerts", "alertname", "gpu") == {"GPURowRemapFailure 0": 3}
    assert rows("the node's holders", "namespace", "pod") == {"lab idle": 2}
    assert rows("the lost card") == {"": 6}
    assert rows("alerts of a card's node", "alertname") == {"GPUExporterDown": 3}
    assert answers[stranded], "waste must be firing while the pill is healthy"

    defaults = settings(pill[0], "A")
    words = defaults["mappings"][0]["options"]
    shown = [[words[f"{v:g}"]["text"] for _, v in answers[m, pill[1]]] for m in minutes]
    assert shown == [[], ["Healthy"], ["Telemetry gaps"], ["Healthy"], ["Reset needed"], ["Critical"], []]
    assert "metrics are missing" in defaults["noValue"]
    assert "fleetgen doctor" in defaults["noValue"]

    words = settings(health[0], "Health")["mappings"][0]["options"]
    cards = {m: {labels["UUID"][4:]: words[f"{v:g}"]["text"] for labels, v in answers[m, health[1]]} for m in minutes}
    fine = dict.fromkeys(("a-0", "a-1", "b-0", "b-1"), "Healthy")
    assert cards[1] == {}
    assert cards[11] == cards[17] == fine
    assert cards[14] == fine | {"b-1": "Missing"}
    assert cards[26] == fine | {"a-0": "Awaits a reset", "b-0": "Critical"}
    assert cards[30]["a-1"] == cards[30]["b-1"] == "No telemetry"


def test_why_a_pod_is_pending(result, promtool, tmp_path):
    sim, *nodes = two_nodes(result)
    nodes.append(add_node(sim, "c", result.plan.clusters[0].context.pools[0], cards=4))
    for node, held in zip(nodes, (1, 1, 3), strict=True):
        start_pod(sim, "lab", f"on-{node.name}", node, free_units(node)[:held], 0.5)
    asked = {"fussy": 1, "pair": 2, "four": 4, "huge": 5, "gated": 1}
    sim.pods += [SimPod("lab", name, requests={"nvidia.com/gpu": count}) for name, count in asked.items()]
    sim.pods[-1].state["gated"] = True
    series = simulate(result, sim, minutes=2)
    new = 'kube_pod_container_resource_requests{namespace="lab", pod="new", uid="1", resource="nvidia_com_gpu"}'
    query = (2, first_query(result, "researcher", "Why pods are pending")[1])
    rows = ask(promtool, tmp_path, result, series | {new: "1x2"}, [query])[query]
    assert {labels["pod"]: (labels["state"], value) for labels, value in rows} == {
        "fussy": ("no node with free GPUs suits it", 1),
        "pair": ("free GPUs are scattered over nodes", 2),
        "four": ("too few GPUs are free", 4),
        "huge": ("larger than any present node", 5),
        "gated": ("held by a scheduling gate", 1),
        "new": ("not tried by a scheduler yet", 1),
    }
