"""The dashboards that the sources fill, over a simulated fleet with several faults at once."""

import pytest

from fleetgen.model import Fault, SimPod
from fleetgen.sim import build, history
from tests.support import ask
from tests.support.dashboards import dashboards, interpolated, panel, query_variables, settings, targets
from tests.support.factory import FactoryFleet, factory, labels, values

DASHBOARDS = ("investigate", "training", "inference", "facility")
FAULTS = ("straggler", "fan-failed", "fabric-port-down")
CHOICES = [
    ("Suspect and action", {"workload": "big"}),
    ("Suspect and action", {"node": "sim-train-1"}),
    ("Domains", {"node": "sim-train-2"}),
    ("Waiting for CPU", {"workload": "big"}),
    ("Rack power", {"workload": "small"}),
    ("If the chosen nodes failed", {"node": "sim-train-2"}),
    ("Waiting for CPU", {"node": "spare"}),
]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return FactoryFleet(tmp_path_factory.mktemp("dashboards"), factory())


@pytest.fixture(scope="module")
def results(fleet, program):
    """The rows of each query with nothing chosen, by title; and those of each of CHOICES."""
    emitted = dashboards(fleet.result)
    asked = [
        (f"{name}: {shown['title']}", interpolated(emitted[name], target["expr"]))
        for name in (*DASHBOARDS, "platform")
        for shown, target in targets(emitted[name])
        if name in DASHBOARDS or shown["title"] in ("Queues", "Who is waiting")
    ]
    for name in DASHBOARDS:
        asked += [
            (f"{name}: ${v}", interpolated(emitted[name], selector))
            for v, selector, _ in query_variables(emitted[name])
        ]
    dashboard = emitted["investigate"]
    chosen = [
        interpolated(dashboard, panel(dashboard, title)["targets"][0]["expr"], **choice) for title, choice in CHOICES
    ]
    sim = fleet.sim()
    build.add_node(sim, "spare", fleet.cluster.context.pools[0]).state["powered"] = 0
    sim.pods.append(SimPod("llm", "waiting", requests={"nvidia.com/gpu": 1}))
    queries = list(dict.fromkeys([*(query for _, query in asked), *chosen]))
    rows = fleet.play(program("promtool"), FAULTS, [(9, " ".join(query.split())) for query in queries], sim=sim)
    answers = dict(zip(queries, rows, strict=True))
    return [(title, answers[query]) for title, query in asked], [answers[query] for query in chosen]


def test_every_query_has_data(results):
    assert [title for title, rows in results[0] if not rows] == []


def test_choosing_a_job_or_a_node_narrows_the_investigation(results):
    of_job, of_sound_node, domains, cpu, power, lost = results[1][:6]
    assert values(of_job, "workload", "domain") == {"big/network": 2}
    assert of_sound_node == []
    evidence = {domain for domain, state in values(domains, "domain").items() if state == 2}
    assert evidence == {"compute", "network", "node hardware"}
    assert labels(cpu, "node") == [("sim-train-0",), ("sim-train-2",)]
    assert labels(power, "rack") == [("r1",)]
    assert values(lost, "pod", "node") == {"big-0/sim-train-0": 2, "big-1/sim-train-2": 2}


def test_a_suspect_is_listed_with_how_busy_its_job_is(results):
    """The straggler's job waits at an SM activity of 0.3."""
    _, busy = (rows for title, rows in results[0] if title == "investigate: Suspect and action")
    assert values(busy, "workload") == pytest.approx({"big": 0.3}, abs=0.02)


def test_a_node_without_a_job_can_be_investigated(results):
    assert labels(results[1][6], "node") == [("spare",)]


def test_a_training_job_on_faulty_or_unmeasured_cards_is_not_called_sound(fleet, program):
    dashboard, sim = dashboards(fleet.result)["training"], fleet.sim()
    table, faults = panel(dashboard, "Jobs, the worst first"), {f.name: f for f in fleet.cluster.declared(Fault)}
    query = " ".join(interpolated(dashboard, table["targets"][0]["expr"]).split())
    events = {
        3: lambda: history.start_fault(sim.nodes[1], faults["exporter-down"]),
        8: lambda: history.start_fault(sim.nodes[2].cards[0], faults["xid-hardware"]),
    }
    asked = [(minute, query) for minute in (1, 7, 10)]
    answers = fleet.play(program("promtool"), ("power-brake",), asked, sim=sim, events=events)
    words = settings(table, "Finding")["mappings"][0]["options"]
    found = [{job: words[f"{level:g}"]["text"] for job, level in values(rows, "workload").items()} for rows in answers]
    assert found[0] == {"big": "Nothing found", "small": "Nothing found"}
    assert found[1]["big"] == "Slowed by its hardware"
    assert found[2] == {"big": "Hit by a hardware fault", "small": "A rank is not measured"}


def test_a_chosen_node_keeps_the_alerts_about_its_clusters_pipeline(fleet, program):
    dashboard = dashboards(fleet.result)["pipeline"]
    query = interpolated(dashboard, panel(dashboard, "Firing alerts")["targets"][0]["expr"], node="a")
    firing = [("GPUExporterDown", "a"), ("GPURuleGroupFailing", ""), ("GPUExporterDown", "b")]
    series = {
        f'ALERTS{{alertstate="firing", severity="warning", cluster="dc1", alertname="{name}", node="{node}"}}': "1"
        for name, node in firing
    }
    (rows,) = ask(program("promtool"), fleet.folder, fleet.result, series, [(0, " ".join(query.split()))]).values()
    assert labels(rows, "alertname", "node") == firing[:2]


def test_a_job_has_the_annotations_of_its_own_nodes_and_of_racks(fleet, program):
    dashboard, sim = dashboards(fleet.result)["investigate"], fleet.sim()
    sim.nodes[3].state["leak"] = 1
    (annotation,) = dashboard["annotations"]["list"]
    queries = [
        (9, " ".join(interpolated(dashboard, annotation["expr"], workload=job).split())) for job in ("big", "small")
    ]
    answers = fleet.play(program("promtool"), FAULTS, queries, sim=sim)
    big, small = (labels(rows, "alertname", "node") for rows in answers)
    assert small == [("GPUCoolantLeak", "")]
    in_wet_rack = ("GPUJobHitByFault", "sim-train-2")
    assert big == [*small, ("GPUFabricPortDown", "sim-train-0"), in_wet_rack, ("GPUNodePartFailing", "sim-train-0")]
