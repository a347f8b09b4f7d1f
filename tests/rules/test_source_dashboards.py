"""The dashboards that the sources fill, over a simulated fleet with several faults at once."""

import pytest

from fleetgen.model import SimPod
from fleetgen.sim import build
from tests.support.dashboards import boards, interpolated, panel, query_variables, targets
from tests.support.factory import Stage, factory, labels, values

BOARDS = ("investigate", "training", "inference", "facility")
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
def stage(tmp_path_factory):
    return Stage(tmp_path_factory.mktemp("boards"), factory())


@pytest.fixture(scope="module")
def shown(stage, program):
    """The rows of each query with nothing chosen, by title; and those of each of CHOICES."""
    emitted = boards(stage.result)
    asked = [
        (f"{name}: {its['title']}", interpolated(emitted[name], target["expr"]))
        for name in (*BOARDS, "platform")
        for its, target in targets(emitted[name])
        if name in BOARDS or its["title"] in ("Queues", "Who is waiting")
    ]
    for name in BOARDS:
        asked += [
            (f"{name}: ${v}", interpolated(emitted[name], among)) for v, among, _ in query_variables(emitted[name])
        ]
    board = emitted["investigate"]
    chosen = [interpolated(board, panel(board, title)["targets"][0]["expr"], **choice) for title, choice in CHOICES]
    sim = stage.sim()
    build.add_node(sim, "spare", stage.cluster.context.pools[0]).state["powered"] = 0
    sim.pods.append(SimPod("llm", "waiting", requests={"nvidia.com/gpu": 1}))
    queries = list(dict.fromkeys([*(query for _, query in asked), *chosen]))
    rows = stage.play(program("promtool"), FAULTS, [(9, " ".join(query.split())) for query in queries], sim=sim)
    answers = dict(zip(queries, rows, strict=True))
    return [(title, answers[query]) for title, query in asked], [answers[query] for query in chosen]


def test_every_query_has_data(shown):
    assert [title for title, rows in shown[0] if not rows] == []


def test_choosing_a_job_or_a_node_narrows_the_investigation(shown):
    of_job, of_sound_node, domains, cpu, power, lost = shown[1][:6]
    assert values(of_job, "workload", "domain") == {"big/network": 2}
    assert of_sound_node == []
    evidence = {domain for domain, state in values(domains, "domain").items() if state == 2}
    assert evidence == {"compute", "network", "node hardware"}
    assert labels(cpu, "node") == [("sim-train-0",), ("sim-train-2",)]
    assert labels(power, "rack") == [("r1",)]
    assert values(lost, "pod", "node") == {"big-0/sim-train-0": 2, "big-1/sim-train-2": 2}


def test_a_node_without_a_job_can_be_investigated(shown):
    assert labels(shown[1][6], "node") == [("spare",)]


def test_a_job_has_the_marks_of_its_own_nodes_and_of_racks(stage, program):
    board, sim = boards(stage.result)["investigate"], stage.sim()
    sim.nodes[3].state["leak"] = 1
    (marks,) = board["annotations"]["list"]
    queries = [(9, " ".join(interpolated(board, marks["expr"], workload=job).split())) for job in ("big", "small")]
    answers = stage.play(program("promtool"), FAULTS, queries, sim=sim)
    big, small = (labels(rows, "alertname", "node") for rows in answers)
    assert small == [("GPUCoolantLeak", "")]
    assert big == [*small, ("GPUFabricPortDown", "sim-train-0"), ("GPUNodePartFailing", "sim-train-0")]
