"""Diagnosis and blast radius, on the emitted rules over a simulated fleet."""

import pytest

from fleetgen.sim import build
from tests.support.factory import SOURCES, FactoryFleet, factory, labels, values

pytestmark = pytest.mark.long(seconds=20)

SUSPECT, EVIDENCE, BLAST = "workload:gpu_suspect:info", "workload:gpu_evidence:weight", "workload:gpu_blast:info"
DOMAINS = ("compute", "data loading", "network", "node hardware", "power or cooling", "storage")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return FactoryFleet(tmp_path_factory.mktemp("factory"), factory())


@pytest.mark.parametrize(
    ("fault", "domain", "alert", "jobs"),
    [
        ("data-loader-starved", "data loading", "GPUPodCPUThrottled", ["big"]),
        ("fabric-congested", "network", "GPUFabricPortCongested", ["big"]),
        ("storage-slow", "storage", "GPUStorageSlow", ["big", "small"]),
        ("straggler", "compute", "GPUJobStraggler", ["big"]),
        ("rack-overheating", "power or cooling", "GPUCoolantHot", ["big", "small"]),
        ("coolant-leak", "power or cooling", "GPUCoolantLeak", ["big", "small"]),
        ("job-hung", "compute", "GPUJobHung", ["big"]),
    ],
)
def test_a_fault_is_diagnosed_as_its_own_domain_and_no_other(fleet, promtool3, fault, domain, alert, jobs):
    suspects, evidence = fleet.play(promtool3, [fault], [(9, SUSPECT), (9, EVIDENCE)])
    assert labels(suspects, "workload", "team", "domain", "alertname") == [(j, "language", domain, alert) for j in jobs]
    assert labels(evidence, "workload", "domain", "finding") == [
        (job, each, "evidence" if each == domain else "clear") for job in jobs for each in DOMAINS
    ]


def test_a_healthy_fleet_has_no_suspect_and_not_even_a_pending_alert(fleet, promtool):
    queries = [(12, query) for query in (SUSPECT, EVIDENCE, BLAST, "ALERTS", "pod:gpu_workload:info")]
    *nothing, members = fleet.play(promtool, [], queries)
    assert nothing == [[], [], [], []]
    assert labels(members, "workload", "kind") == [
        *[("big", "jobset")] * 2,
        ("chat-a", "pod"),
        ("chat-b", "pod"),
        ("small", "jobset"),
    ]


def test_without_evidence_it_is_unexplained_and_a_silent_source_is_not_observed(fleet, promtool3):
    sim = fleet.sim()
    sim.pods[1].state["activity"] = 0.05
    suspects, evidence = fleet.play(promtool3, ["fabric-down"], [(9, SUSPECT), (9, EVIDENCE)], sim=sim)
    assert labels(suspects, "workload", "domain") == [("big", "unexplained")]
    assert "torch.profiler" in suspects[0][0]["action"]
    assert dict(labels(evidence, "domain", "finding")) == dict.fromkeys(DOMAINS, "clear") | {"network": "not observed"}


def test_with_every_source_off_only_the_gpus_are_observed(tmp_path, promtool3):
    bare = FactoryFleet(tmp_path, factory(**dict.fromkeys(SOURCES)))
    suspects, evidence = bare.play(promtool3, ["idle-pod", "thermal-throttle"], [(9, SUSPECT), (9, EVIDENCE)])
    assert labels(suspects, "workload", "domain") == [("big-0", "power or cooling")]
    seen = {"compute": "clear", "power or cooling": "evidence"}
    assert dict(labels(evidence, "domain", "finding")) == dict.fromkeys(DOMAINS, "not observed") | seen


def test_of_two_causes_both_are_evidence_and_the_heavier_is_the_suspect(fleet, promtool3):
    queries = [(9, SUSPECT), (9, f'{EVIDENCE}{{finding="evidence"}}')]
    suspects, evidence = fleet.play(promtool3, ["data-loader-starved", "fabric-port-down", "fabric-congested"], queries)
    assert labels(suspects, "alertname") == [("GPUFabricPortDown",)]
    assert labels(evidence, "domain") == [("data loading",), ("network",)]


def test_the_blast_radius_of_each_scope_reaches_a_jobs_other_nodes(fleet, promtool3):
    faults = ["nvlink-degraded", "fan-failed", "coolant-leak"]
    queries = [(16, BLAST), (16, "pod:gpu_blast:info"), (16, 'ALERTS{alertname="GPUJobHitByFault"}')]
    jobs, pods, told = fleet.play(promtool3, faults, queries, onset=1)
    assert labels(told, "node", "team") == [("sim-train-0", "language"), ("sim-train-1", "language")]  # of the leak
    assert {row for row in labels(jobs, "scope", "part", "workload", "team") if row[0] != "card"} == {
        ("node", "sim-train-0", "big", "language"),
        *(("nvlink domain", "domain-0", job, "language") for job in ("big", "small")),
        *(("rack", "r1", job, "language") for job in ("big", "small")),
    }
    assert ("card", "GPU-sim-train-0-0", "big") in labels(jobs, "scope", "part", "workload")
    assert labels(pods, "pod", "node") == [
        ("big-0", "sim-train-0"),
        ("big-1", "sim-train-2"),
        ("small-0", "sim-train-1"),
    ]


def test_a_job_that_a_cards_fault_killed_is_still_named_and_its_neighbour_is_not(fleet, promtool3):
    sim = fleet.sim()

    def die():
        sim.nodes[3].cards[0].state["xid"] = 48
        build.remove_pod(sim, sim.pods[3])

    (jobs,) = fleet.play(promtool3, [], [(10, BLAST)], sim=sim, events={7: die})
    assert values(jobs, "alertname", "part", "team", "workload") == {
        "GPUXidHardware/GPU-sim-train-3-0/serving/chat-a": 1
    }
