"""The dashboards that the sources fill, over a simulated fleet with several faults at once."""

import pytest

from fleetgen.model import SimPod
from fleetgen.sim import build
from tests.support.dashboards import dashboards, interpolated, panel, query_variables, targets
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


def test_a_node_without_a_job_can_be_investigated(results):
    assert labels(results[1][6], "node") == [("spare",)]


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
