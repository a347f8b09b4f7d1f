"""What the first screens of the researcher, a team and the platform team say of one small cluster, on promtool."""

import pytest

from fleetgen.model import Fault, SimCluster, SimPod
from fleetgen.sim import history
from fleetgen.sim.build import add_node, free_units, start_pod
from tests.support import ask, compiled, simulate, spec
from tests.support.dashboards import dashboards, interpolated, panel

SPEC = spec(
    {"train": {"model": "h100", "nodes": 4, "gpus_per_node": 4, "cost_per_gpu_hour": 2}},
    teams={"lab": {"namespaces": "lab", "quota_gpus": 20}},
    collection={"interval": "1m"},
)
# Each pod's node, cards and SM activity. `resting` works until ten minutes before the end.
PODS = {
    "training": ("a", 4, 0.75),
    "forgotten": ("b", 1, 0),
    "tiny": ("b", 1, 0.05),
    "resting": ("b", 1, 0.8),
    "victim": ("c", 2, 0.8),
    "neighbour": ("c", 1, 0.8),
    "unseen": ("d", 1, 0.8),
}
MINUTES = 38
JOBS, SHARES = "Jobs, the most urgent first", "Shares of the installed GPUs, now"
NODES = "Nodes with idle, unmeasured or unavailable GPUs, now"
ASKED = [
    *((name, JOBS, "") for name in ("researcher", "teams/lab")),
    *(("researcher", title, pod) for title in ("GPUs now", "Firing alerts") for pod in ("", "victim", "neighbour")),
    *(("platform", title, "") for title in (SHARES, "What can be reclaimed now", NODES)),
    ("teams/lab", "GPUs now", ""),
]


@pytest.fixture(scope="module")
def shown(tmp_path_factory, program):
    """Returns a function that gives a panel's values, by its legend or column and then by one label."""
    folder = tmp_path_factory.mktemp("screens")
    result = compiled(folder, SPEC)
    (cluster,), emitted, sim = result.plan.clusters, dashboards(result), SimCluster()
    faults = {fault.name: fault for fault in cluster.declared(Fault)}
    nodes = {name: add_node(sim, name, cluster.context.pools[0]) for name in "abcd"}
    pods = {
        name: start_pod(sim, "lab", name, nodes[node], free_units(nodes[node])[:cards], activity)
        for name, (node, cards, activity) in PODS.items()
    }
    sim.pods.append(SimPod("lab", "huge", requests={"nvidia.com/gpu": 5}))
    history.start_fault(nodes["d"], faults["exporter-down"])
    events = {
        MINUTES - 10: lambda: history.start_fault(pods["resting"], faults["idle-pod"]),
        MINUTES - 3: lambda: history.start_fault(nodes["c"].cards[0], faults["xid-hardware"]),
    }
    queries = {
        (name, title, pod): {
            target["legendFormat"]: (MINUTES, interpolated(emitted[name], target["expr"], pod=pod or ".*"))
            for target in panel(emitted[name], title)["targets"]
        }
        for name, title, pod in ASKED
    }
    every = list(dict.fromkeys(query for columns in queries.values() for query in columns.values()))
    answers = ask(program("promtool"), folder, result, simulate(result, sim, events, MINUTES), every)

    def figures(name, title, by="", pod=""):
        words = {
            override["matcher"]["options"]: setting["value"][0]["options"]
            for override in panel(emitted[name], title)["fieldConfig"]["overrides"]
            for setting in override["properties"]
            if setting["id"] == "mappings"
        }
        found = {
            column: {
                labels.get(by): words[column][f"{value:g}"]["text"] if column in words else value
                for labels, value in answers[query]
            }
            for column, query in queries[name, title, pod].items()
        }
        return found if by else {column: values[None] for column, values in found.items()}

    return figures


@pytest.mark.parametrize("dashboard", ["researcher", "teams/lab"])
def test_each_job_has_what_it_holds_and_uses_and_one_thing_to_do(shown, dashboard):
    jobs = shown(dashboard, JOBS, "workload")
    assert jobs["What to do"] == {
        "victim": "Hit by a hardware fault: restart it on other nodes",
        "forgotten": "Holds idle GPUs: stop it, or ask for fewer",
        "huge": "No node suits it: check its request and selectors",
        "resting": "Does nothing just now: stop it if you are done",
        "tiny": "Low use: profile it, or ask for fewer GPUs",
        "unseen": "Not known: its use is not measured",
        "training": "Nothing",
        "neighbour": "Nothing",
    }
    assert jobs["GPUs held"] == {name: cards for name, (_, cards, _) in PODS.items()}
    measured = {name: activity for name, (node, _, activity) in PODS.items() if node != "d"}
    assert jobs["SM activity"] == pytest.approx(measured | {"resting": 0})


def test_the_gpus_held_are_those_of_the_chosen_pod(shown):
    assert shown("researcher", "GPUs now") == {"Held": 11, "Idle": 1, "Awaited": 5}
    assert shown("researcher", "GPUs now", pod="victim") == {"Held": 2, "Idle": 0, "Awaited": 0}


def test_a_pod_whose_card_has_an_xid_has_an_alert_and_its_neighbour_has_none(shown):
    def alerts(pod):
        return set(shown("researcher", "Firing alerts", "alertname", pod)["Severity"])

    assert alerts("") == {"GPUJobHitByFault", "GPUPodUnschedulable"}
    assert alerts("victim") == {"GPUJobHitByFault"}
    assert alerts("neighbour") == set()


def test_only_the_idle_pod_can_be_reclaimed(shown):
    """The training pod strands a whole GPU too."""
    reclaimed = shown("platform", "What can be reclaimed now", "pod")
    assert reclaimed == {"Idle GPUs": {"forgotten": 1}, "Cost an hour": {"forgotten": 2}}


def test_only_the_nodes_with_gpus_to_see_to_are_listed(shown):
    nodes = shown("platform", NODES, "node")
    assert (nodes["Idle"], nodes["Unmeasured"]) == ({"b": 1, "d": 0}, {"b": 0, "d": 1})


def test_the_shares_are_of_the_installed_gpus(shown):
    gpus = {"Held": 11, "Busy": 3 + 0.05 + 3 * 0.8, "Idle": 1, "Unmeasured": 1, "Free": 5, "Unavailable": 0}
    shares = {name: count / 16 for name, count in gpus.items()}
    assert shown("platform", SHARES) == pytest.approx(shares | {"GPUs installed": 16})


def test_a_team_sees_how_much_of_its_quota_it_holds(shown):
    assert shown("teams/lab", "GPUs now") == pytest.approx({"Held": 11, "Quota": 20, "Quota used": 0.55})
