"""Runs, resumes and refuses checks on a cluster in memory, whose controllers and kubelet the tests play."""

import json
from dataclasses import replace

import pytest

from fleetgen.commands.operations.cluster import KubernetesError
from fleetgen.commands.operations.diag.jobs import objects_for
from fleetgen.commands.operations.diag.request import CheckRequest
from fleetgen.commands.operations.diag.verification import record_own_check, verify
from fleetgen.problems import RefusedError
from tests.support.check_results import BAD_MEMORY, all_reduce, dcgm4, styled
from tests.support.clusters import FakeCluster, node, pod

JOBS, START = "jobs.batch", 1_800_000_000  # 2027-01-15T08:00:00Z
REQUEST = CheckRequest("NVIDIA", 3, True, 2, namespace="ops", image="a", communication_image="b", access="runtime")
AMD = CheckRequest("AMD", 3, True, 2, unsupported="Not supported.")
GOOD = {"diag": styled(dcgm4()), "nccl": all_reduce()}


class Site(FakeCluster):
    def __init__(self, *items):
        super().__init__(node("a", gpus=0, unschedulable=True), *items)
        self.time = START

    def step(self, request=REQUEST, **options):
        return verify(self, "a", request, **{"wait": 0, "now": lambda: self.time} | options)

    def refusal(self, request=REQUEST):
        with pytest.raises(RefusedError) as raised:
            self.step(request)
        return raised.value.problems[0]

    def run_pod(self, check, status):
        job = self.get(JOBS, f"fleetgen-check-{check}-a", "ops")
        owner = {"kind": "Job", "uid": job["metadata"]["uid"]}
        template = job["spec"]["template"]
        metadata = template["metadata"] | {"name": f"{check}-pod", "namespace": "ops", "ownerReferences": [owner]}
        self.add({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"], "status": status})

    def finish(self, check, output=None, status=0):
        ended = {"terminated": {"exitCode": status, "finishedAt": "2027-01-15T08:10:00Z"}}
        self.run_pod(check, {"phase": "Failed" if status else "Succeeded", "containerStatuses": [{"state": ended}]})
        self.pod_logs["ops", f"{check}-pod"] = GOOD[check] if output is None else output

    def pass_all(self, request=REQUEST):
        for check in request.checks:
            assert self.step(request) is None
            self.finish(check)
        return self.step(request)

    @property
    def created(self):
        return [name.split("-")[2] for verb, kind, name in self.writes if (verb, kind) == ("create", JOBS)]

    @property
    def labels(self):
        return self.get("nodes", "a")["metadata"]["labels"]


def test_the_checks_run_one_after_the_other_are_resumed_and_are_recorded():
    site = Site()
    assert [site.step(), site.step(), site.created] == [None, None, ["diag"]]
    site.finish("diag")
    assert [site.step(), site.step(), site.created, site.labels] == [None, None, ["diag", "nccl"], {}]
    site.finish("nccl")
    assert site.step().verdict == "passed"
    assert site.labels == {
        "fleetgen/diag-verdict": "passed",
        "fleetgen/diag-time": "1800000600",
        "fleetgen/nccl-verdict": "passed",
        "fleetgen/nccl-time": "1800000600",
    }
    assert site.pass_all().verdict == "passed"
    assert site.created == ["diag", "nccl"] * 2, "a reported result must not answer for a new run"


@pytest.mark.parametrize("killed_at", range(1, 21))
def test_a_run_that_is_killed_at_any_request_makes_each_job_once(killed_at):
    site, requests = Site(), []

    def kill(*request):
        requests.append(request)
        if len(requests) == killed_at:
            raise KeyboardInterrupt

    def kubelet(_):
        site.before, before = lambda *_: None, site.before
        site.finish(site.created[-1])
        site.before = before

    site.before = kill
    with pytest.raises(KeyboardInterrupt):
        site.step(wait=60, sleep=kubelet)
    verdict = site.step(wait=60, sleep=kubelet)
    assert (verdict.verdict, site.created) == ("passed", ["diag", "nccl"])


def test_two_callers_share_one_run():
    site = Site()

    def other_caller(_):
        site.finish("diag")
        site.step()
        site.finish("nccl")
        assert site.step().verdict == "passed"

    assert (site.step(wait=60, sleep=other_caller).verdict, site.created) == ("passed", ["diag", "nccl"])


def test_a_failed_diagnostic_ends_the_run():
    site = Site()
    site.step()
    site.finish("diag", styled(dcgm4(changed={("memory", 1): ("Fail", BAD_MEMORY)})), 205)
    verdict = site.step()
    assert (verdict.verdict, site.created, site.labels["fleetgen/diag-verdict"]) == ("failed", ["diag"], "failed")
    recorded = json.loads(site.get("nodes", "a")["metadata"]["annotations"]["fleetgen/last-check"])
    assert "GPU 1 (serial 1651): memory: A memory mismatch" in recorded["summary"]


def test_one_card_needs_no_communication_test_but_cards_that_the_spec_does_not_know_do():
    site, one = Site(), replace(REQUEST, cards=1)
    site.step(one)
    site.finish("diag", styled(dcgm4(cards=1)))
    assert (site.step(one).verdict, site.created) == ("passed", ["diag"])
    site.step(one)
    site.finish("diag")
    assert (site.step(one), site.created) == (None, ["diag", "diag", "nccl"])


def test_the_nodes_count_label_can_show_a_missing_card():
    site = Site()
    site.change("nodes", "a", {"metadata": {"labels": {"nvidia.com/gpu.count": "4"}}})
    site.step()
    site.finish("diag")
    assert "2 of the 4 cards" in site.step().summary


def waiting(reason):
    return {"phase": "Pending", "containerStatuses": [{"state": {"waiting": {"reason": reason, "message": "denied"}}}]}


@pytest.mark.parametrize(
    ("status", "patience", "words"),
    [
        (None, 300, "has no pod"),
        (waiting("ImagePullBackOff"), 300, "The image a did not start: ImagePullBackOff: denied"),
        (waiting("InvalidImageName"), None, "InvalidImageName"),
        (waiting("ContainerCreating"), 5100, "deadline"),
        ({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False"}]}, 300, "not placed"),
        ({"phase": "Failed", "reason": "Evicted"}, None, "Evicted"),
        (
            {"phase": "Failed", "containerStatuses": [{"state": {"terminated": {"reason": "StartError"}}}]},
            None,
            "not run",
        ),
    ],
)
def test_a_job_that_cannot_run_is_no_pass_and_cannot_start_later(status, patience, words):
    site = Site()
    site.step()
    if status:
        site.run_pod("diag", status)
    if patience:
        site.time += patience
        assert site.step() is None
        site.time += 1
    verdict = site.step()
    assert verdict.verdict == site.labels["fleetgen/diag-verdict"] == "could-not-run"
    assert [card.verdict for card in verdict.checks[0].cards] == ["could-not-run"] * 2
    assert words in verdict.summary
    assert bool(site.list(JOBS)) == (status is not None and status["phase"] == "Failed")


def test_a_job_past_its_deadline_is_no_pass():
    site = Site()
    site.step()
    failed = {"type": "Failed", "status": "True", "reason": "DeadlineExceeded"}
    site.set_status(JOBS, "fleetgen-check-diag-a", {"conditions": [failed]}, "ops")
    assert site.step().summary == "diag: could-not-run. The Job ended, and left no pod with a result: DeadlineExceeded."


def with_container(key="containers", owner="Job", **fields):
    made = pod("user", "lab", "a", gpus=0, owner=owner)
    made["spec"][key] = [{"name": "main", **fields}]
    return made


def claiming(owner="Job", **device):
    made = pod("user", "lab", "a", gpus=0, owner=owner)
    made["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "template"}]
    made["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": "claim"}]
    claim = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": "claim", "namespace": "lab"},
        "status": {"allocation": {"devices": {"results": [{"driver": "gpu.nvidia.com", **device}]}}},
    }
    return [made, claim]


ALL_CARDS = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
BUSY = {
    "device plugin": [pod("user", "lab", "a")],
    "terminating": [pod("user", "lab", "a", deletionTimestamp="2027-01-15T08:00:00Z")],
    "starting": [pod("user", "lab", "a", phase="Pending")],
    "DaemonSet": [pod("user", "lab", "a", owner="DaemonSet")],
    "sidecar": [with_container("initContainers", resources={"limits": {"nvidia.com/gpu": "1"}})],
    "MIG": [with_container(resources={"limits": {"nvidia.com/mig-1g.10gb": "1"}})],
    "renamed": [with_container(resources={"limits": {"example.com/slice": "1"}})],
    "HAMi": [with_container(resources={"limits": {"nvidia.com/gpumem": "3k"}})],
    "KAI": [pod("user", "lab", "a", gpus=0, annotations={"gpu-fraction": "0.5"})],
    "DRA": claiming(),
    "DRA DaemonSet": claiming("DaemonSet"),
    "DRA unknown": claiming()[:1],
    "variable": [with_container(env=ALL_CARDS)],
}
IDLE = {
    "no GPU": [pod("user", "lab", "a", gpus=0)],
    "zero": [with_container(resources={"limits": {"nvidia.com/gpu": "0"}})],
    "finished": [pod("user", "lab", "a", phase="Succeeded")],
    "elsewhere": [pod("user", "lab", "b")],
    "exporter": [with_container(owner="DaemonSet", env=ALL_CARDS)],
    "monitoring claim": claiming("DaemonSet", adminAccess=True),
    "other driver": claiming(driver="dra.net"),
}


@pytest.mark.parametrize("kind", BUSY)
def test_a_busy_node_is_refused(kind):
    site = Site(*BUSY[kind])
    problem = site.refusal(replace(REQUEST, resources=("example.com/slice",)))
    assert (problem.id, "lab/user" in problem.cause, site.writes) == ("diag/busy", True, [])


@pytest.mark.parametrize("kind", IDLE)
def test_a_pod_without_a_gpu_does_not_hold_a_check_up(kind):
    assert Site(*IDLE[kind]).pass_all().verdict == "passed"


def test_a_check_stops_when_its_node_is_uncordoned_or_gets_a_gpu_pod():
    for change, expected in (
        (lambda site: site.change("nodes", "a", {"spec": {"unschedulable": None}}), "diag/not-cordoned"),
        (lambda site: site.add(pod("user", "lab", "a")), "diag/busy"),
    ):
        site = Site()
        site.step()
        site.run_pod("diag", {"phase": "Running"})
        change(site)
        assert (site.refusal().id, site.list(JOBS), site.labels) == (expected, (), {})


def test_a_node_that_is_not_ready_or_not_there_is_refused():
    site = Site()
    site.set_status("nodes", "a", {"conditions": [{"type": "Ready", "status": "Unknown"}]})
    assert site.refusal().id == "diag/not-ready"
    site.remove("nodes", "a")
    assert (site.refusal().id, site.writes) == ("diag/no-node", [])


def test_a_job_of_another_level_is_never_read_as_this_one_and_a_strangers_is_left_alone():
    site = Site()
    site.step(replace(REQUEST, level=1))
    assert site.refusal().id == "diag/other-job"
    site.finish("diag")
    assert (site.step(), site.created) == (None, ["diag", "diag"])
    site.finish("diag")
    site.change(JOBS, "fleetgen-check-diag-a", {"metadata": {"labels": None}}, "ops")
    assert (site.refusal().id, len(site.list(JOBS))) == ("diag/other-job", 1)


@pytest.mark.parametrize(
    "change",
    [
        {"status": {"nodeInfo": {"bootID": "new"}}},
        {"spec": {"taints": [{"key": "node.kubernetes.io/unschedulable", "timeAdded": "2027-01-16T00:00:00Z"}]}},
    ],
)
def test_a_result_from_before_a_reboot_or_a_new_cordon_does_not_count(change):
    unreported, reported = Site(), Site()
    unreported.step()
    unreported.finish("diag")
    reported.pass_all()
    for site in (unreported, reported):
        site.change("nodes", "a", change)
        assert (site.step(since=START), site.created[-1], site.created.count("diag")) == (None, "diag", 2)


@pytest.mark.parametrize(
    ("ran", "since", "stands_in"),
    [
        (REQUEST, START, True),
        (REQUEST, START + 1, False),
        (replace(REQUEST, level=1), START, False),
        (replace(REQUEST, communication=False), START, False),
    ],
)
def test_a_recorded_pass_stands_in_only_if_it_is_recent_and_as_thorough(ran, since, stands_in):
    site = Site()
    site.pass_all(ran)
    verdict = site.step(since=since)
    assert (verdict and verdict.verdict) == ("passed" if stands_in else None)


def test_a_new_job_waits_for_the_pod_of_an_earlier_one():
    old = pod("old", "ops", "a", gpus=0, labels={"fleetgen/check": "diag"}, deletionTimestamp="2027-01-15T08:00:00Z")
    site = Site(old)
    assert (site.step(), site.created) == (None, [])
    site.time += 301
    assert "does not stop" in site.refusal().cause


def test_a_log_that_cannot_be_read_loses_no_result():
    site = Site()
    site.step()
    site.finish("diag")

    def no_logs(verb, *_):
        if verb == "logs":
            raise KubernetesError("read the log", 500, "the kubelet does not answer")

    site.before = no_logs
    assert site.refusal().id == "kubernetes/failed"
    site.before = lambda *_: None
    assert (site.step(), site.created) == (None, ["diag", "nccl"])


def test_an_unsupported_node_returns_on_a_persons_record():
    site = Site()
    verdict = site.step(AMD, since=START)
    assert (verdict.verdict, site.writes) == ("could-not-run", [])
    assert "--record passed --by NAME" in verdict.summary
    for word in ("failed", "passed"):
        record_own_check(site, "a", AMD, word, "on-call", "ran the vendor's suite", START + 5)
        verdict = site.step(AMD, since=START)
        assert (verdict.verdict, "on-call checked the node" in verdict.summary) == (word, True)
    assert site.labels == {"fleetgen/diag-verdict": "passed", "fleetgen/diag-time": "1800000005"}
    assert site.step(AMD, since=START + 6).verdict == "could-not-run"


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"verdict": "passed", "started": "x", "outage": "", "summary": ""}'])
def test_a_damaged_record_is_no_record(text):
    site = Site()
    site.change("nodes", "a", {"metadata": {"annotations": {"fleetgen/last-check": text}}})
    assert (site.step(since=0), site.created) == (None, ["diag"])


@pytest.mark.parametrize(
    ("cordoned", "ready", "counts"),
    [("07:00", "06:00", True), ("09:00", "06:00", False), ("07:00", "09:00", False)],
    ids=["current", "cordoned-since", "rebooted-since"],
)
def test_a_job_that_was_made_from_print_counts_only_in_its_own_outage(cordoned, ready, counts):
    job = objects_for("diag", "a", REQUEST)[-1]
    job["metadata"]["creationTimestamp"] = "2027-01-15T08:00:00Z"
    site = Site(job)
    site.finish("diag")
    taint = {"key": "node.kubernetes.io/unschedulable", "timeAdded": f"2027-01-15T{cordoned}:00Z"}
    condition = {"type": "Ready", "status": "True", "lastTransitionTime": f"2027-01-15T{ready}:00Z"}
    site.change("nodes", "a", {"spec": {"taints": [taint]}, "status": {"conditions": [condition]}})
    verdict = site.step(replace(REQUEST, communication=False))
    assert (verdict and verdict.verdict, site.created) == (("passed", []) if counts else (None, ["diag"]))
