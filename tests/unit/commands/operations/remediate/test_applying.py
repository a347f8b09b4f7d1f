"""Applying a plan, on a cluster in memory."""

import itertools

import pytest

from fleetgen.commands.operations.cluster import KubernetesError
from fleetgen.commands.operations.diag.verification import record_own_check
from fleetgen.durations import DAY, HOUR
from fleetgen.problems import RefusedError
from tests.support.clusters import pod
from tests.support.repairs import BAD_LINK, BROKEN, FAIL, HOT, LABEL, NO_RUN, PASS, World, gpu_node

WHOLE_COURSE = ["Labelled", "Cordoned", "Drained", "Repaired", "Checking", "Verified", "Returned"]
TWENTY = [f"n{number:02}" for number in range(20)]


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def faulty(world, fault=BAD_LINK, **job):
    world.job("llm", "a", "b", **job)
    world.faults["a"] = [fault]
    world.plan()
    return world


def changes(events):
    return [event for event in events if event in WHOLE_COURSE]


def refusal(world, *arguments, **options):
    with pytest.raises(RefusedError) as caught:
        world.apply(*arguments, **options)
    return caught.value.problems[0].id


def test_a_node_is_drained_waits_for_its_reboot_and_returns_after_both_checks(world):
    world.drained()
    assert (world.cordoned(), world.running()) == (["a"], ["llm-1"])
    assert "reboot the node" in world.last["a"].message
    assert "systemctl reboot" in world.last["a"].how
    world.faults.clear()  # the drain took away the traffic that showed the errors
    assert (world.apply(), world.cluster.list("jobs.batch")) == ({"a": "person"}, ())
    world.reboot()
    assert (world.apply(), world.cordoned(), world.step()) == ({"a": "done"}, [], None)
    assert [job["metadata"]["labels"]["fleetgen/check"] for job in world.cluster.list("jobs.batch")] == ["diag", "nccl"]
    assert changes(world.events()) == changes(line["event"] for line in world.audit()) == WHOLE_COURSE
    assert {line["approver"] for line in world.audit()} == {"on-call"}
    world.cluster.writes.clear()
    assert (world.apply(), world.cluster.writes) == ({"a": "done"}, [])


class KilledError(BaseException):
    pass


def test_it_resumes_after_a_kill_before_or_after_any_request(tmp_path):
    def course(world):
        for _ in range(5):
            try:
                if world.apply() == {"a": "done"}:
                    return
                assert world.running() == ["llm-1"]
                world.cluster.before, before = (lambda *request: None), world.cluster.before
                world.reboot()
                world.cluster.before = before
            except KilledError:
                world.killed = True
        raise AssertionError(world.last)

    for fatal in itertools.count():
        (folder := tmp_path / str(fatal)).mkdir()
        world = faulty(World(folder))
        world.killed, moments = False, itertools.count()

        class Mortal:
            def __getattr__(self, verb, world=world, moments=moments, fatal=fatal):
                def request(*arguments, **options):
                    if verb in ("get", "list", "logs"):  # a kill there leaves what one after the last write leaves
                        return getattr(world.cluster, verb)(*arguments, **options)
                    if next(moments) == fatal:
                        raise KilledError
                    answer = getattr(world.cluster, verb)(*arguments, **options)
                    if next(moments) == fatal:
                        raise KilledError
                    return answer

                return request

        world.kube = Mortal()
        course(world)
        assert (world.cordoned(), world.step()) == ([], None), fatal
        assert changes(world.events()) == changes(line["event"] for line in world.audit()) == WHOLE_COURSE, fatal
        assert [write[0] for write in world.cluster.writes if write[1] in ("jobs.batch", "pods")] == [
            *("evict", "create", "create")
        ], fatal
        if not world.killed:
            break
    assert fatal > 4 * len(WHOLE_COURSE)


# What went wrong for the users of other remediators.


def test_a_fault_on_every_node_cordons_only_the_pools_share(tmp_path):
    world = World(tmp_path, TWENTY)
    world.faults = {name: [BROKEN] for name in TWENTY}
    plan, _ = world.plan()
    assert world.cluster.writes == []
    assert [bool(node.notes) for node in plan.nodes] == [False] * 2 + [True] * 18
    assert list(world.apply().values()) == ["person"] * 2 + ["held"] * 18
    assert world.cordoned() == ["n00", "n01"]


def test_a_fault_that_cleared_before_anything_was_done_changes_nothing(world):
    faulty(world).faults.clear()
    assert world.apply() == {"a": "done"}
    assert {kind for _, kind, _ in world.cluster.writes} == {"events"}


def test_a_fault_that_clears_under_its_whole_load_calls_the_drain_off(world):
    assert (faulty(world, age=DAY).apply(), world.cordoned()) == ({"a": "waiting"}, ["a"])
    world.faults.clear()
    assert (world.apply(), world.cordoned(), world.step()) == ({"a": "done"}, [], None)
    assert world.running() == ["llm-0", "llm-1"]
    assert "fleetgen/returned-time" not in world.node()["metadata"]["labels"]


def test_a_node_that_a_person_uncordons_is_not_drained_or_cordoned_again(world):
    faulty(world, age=DAY).apply()
    world.cordon("a", False)
    world.now += 13 * HOUR
    assert world.apply() == world.apply() == {"a": "left"}
    assert (world.cordoned(), world.step(), world.running()) == ([], None, ["llm-0", "llm-1"])


def test_an_uncordon_between_the_plan_and_its_application_is_respected_too(world):
    world.cordon("a")
    faulty(world).cordon("a", False)
    assert (world.apply(), world.cordoned()) == ({"a": "left"}, [])


def test_a_drain_is_not_done_while_an_evicted_pod_is_there(world):
    faulty(world).kubelet = False
    assert (world.apply(repaired=["a"]), world.step()) == ({"a": "waiting"}, "drain")
    assert "Drained" not in world.events()
    assert world.cluster.writes.count(("evict", "pods", "llm-0")) == 1
    world.kubelet = True
    assert (world.apply(repaired=["a"]), world.step()) == ({"a": "person"}, "repair"), "said before the drain ended"


def test_a_cordon_that_someone_else_set_stays(world):
    world.cordon("a")
    world.drained().reboot()
    assert (world.apply(), world.cordoned(), world.step()) == ({"a": "done"}, ["a"], None)
    assert "kubectl uncordon a" in world.last["a"].message


def test_nodes_that_waited_their_turn_are_judged_by_their_present_state(world):
    world.faults = {"a": [BAD_LINK], "b": [BAD_LINK], "c": [BAD_LINK]}
    world.plan()
    assert world.apply() == {"a": "person", "b": "held", "c": "held"}
    del world.faults["b"]
    world.reboot("a")
    assert (world.apply(), world.cordoned()) == ({"a": "done", "b": "done", "c": "person"}, ["c"])
    assert "Labelled" not in world.events("b")


def test_a_repaired_node_returns_although_its_pool_is_over_its_share(world):
    world.drained().reboot()
    world.cordon("b"), world.cordon("c")
    assert (world.apply(), world.cordoned()) == ({"a": "done"}, ["b", "c"])


@pytest.mark.parametrize(("days", "relapse"), [(6, True), (8, False)])
def test_a_relapse_goes_to_a_person_and_no_reboot_returns_it(world, days, relapse):
    world.drained().reboot()
    world.apply()
    world.now += days * DAY
    world.faults["a"] = [BAD_LINK]
    (planned,) = world.plan()[0].nodes
    assert world.apply() == {"a": "person"}
    assert ("relapsed" in "".join(planned.notes)) == ("inspected" in world.last["a"].message) == relapse
    world.reboot()
    assert world.apply() == {"a": "person" if relapse else "done"}
    assert (world.apply(repaired=["a"]), world.cordoned()) == ({"a": "done"}, [])


# The fault, checked again.


@pytest.mark.parametrize("how", ["ended", "evicted"])
def test_a_fault_that_vanishes_with_part_of_its_load_has_not_cleared(world, how):
    world.job("short", "a")
    faulty(world, age=DAY).apply()
    if how == "ended":
        world.cluster.remove("pods", "short-0", "vision")
    else:
        world.cluster.evict("short-0", "vision", world.cluster.get("pods", "short-0", "vision")["metadata"]["uid"])
    world.faults.clear()
    assert (world.apply(), world.cordoned()) == ({"a": "waiting"}, ["a"])
    world.plan()  # which has only the rest of the load
    assert (world.apply(), world.cordoned()) == ({"a": "waiting"}, ["a"])


@pytest.mark.parametrize("started", [False, True])
def test_a_fault_that_vanishes_with_its_telemetry_neither_drains_nor_frees_the_node(world, started):
    faulty(world, age=DAY)
    if started:
        world.apply()
    world.faults.clear()
    world.unseen.add("a")
    assert (world.apply(), world.cordoned()) == ({"a": "waiting"}, ["a"] if started else [])
    assert "telemetry" in world.last["a"].message


def test_no_check_starts_while_a_fault_shows_or_is_about_to(world):
    world.drained().reboot(cures=False)
    assert world.apply() == {"a": "waiting"}
    world.pending, world.faults = world.faults, {}
    assert (world.apply(), world.cluster.list("jobs.batch")) == ({"a": "waiting"}, ())
    world.pending, world.faults = {}, {"a": ["GPUNodeStranded"]}  # which no drain mends
    assert world.apply() == {"a": "done"}


def test_a_fault_that_only_the_checks_load_shows_keeps_the_node_out(world):
    world.drained().reboot()
    world.diagnostic = None
    assert (world.apply(), world.last["a"].message) == ({"a": "waiting"}, "Its checks are running.")
    world.faults["a"], world.diagnostic = [HOT], PASS
    assert world.apply() == {"a": "person"}
    world.faults.clear()
    assert (world.apply(), world.cordoned()) == ({"a": "person"}, ["a"])


def test_a_pass_returns_no_node_without_telemetry_and_does_not_outlast_a_reboot(world):
    world.drained().reboot()
    world.unseen.add("a")
    assert (world.apply(), world.step()) == ({"a": "waiting"}, "return")
    world.unseen.clear()
    world.reboot()
    world.diagnostic = FAIL
    assert (world.apply(), world.cordoned()) == ({"a": "person"}, ["a"])


def test_a_failed_check_needs_a_new_repair_and_one_that_could_not_run_is_tried_again(world):
    world.drained(BROKEN).reboot()
    assert world.apply() == {"a": "person"}, "a reboot replaces no card"
    world.diagnostic = NO_RUN
    assert (world.apply(repaired=["a"]), world.step()) == ({"a": "person"}, "verify")
    world.diagnostic = FAIL
    assert (world.apply(), world.step()) == ({"a": "person"}, "repair")
    assert "GPU 1" in next(line["message"] for line in world.audit() if line["event"] == "CheckFailed")
    world.diagnostic = PASS
    assert (world.apply(), world.cordoned()) == ({"a": "person"}, ["a"])
    assert (world.apply(repaired=["a"]), world.cordoned()) == ({"a": "done"}, [])


@pytest.mark.parametrize("how", ["rebooted", "started again"])
def test_pods_of_the_same_names_do_not_return_a_node_without_a_check(world, how):
    faulty(world, age=DAY).apply()
    if how == "rebooted":
        world.reboot()
    else:
        world.job("llm", "a")
        world.faults.clear()
    assert (world.apply(), world.cordoned()) == ({"a": "waiting"}, ["a"])


@pytest.mark.parametrize("gpus", [0, 1])
def test_the_load_that_counts_is_the_one_at_the_cordon(world, gpus):
    world.job("ends", "a")
    faulty(world, gpus=gpus, owner=None).cluster.remove("pods", "ends-0", "vision")
    assert (world.apply(), world.cordoned()) == ({"a": "person"}, ["a"])
    world.faults.clear()
    assert (world.apply(), world.cordoned(), world.running()) == ({"a": "done"}, [], ["llm-0", "llm-1"])


# A person who steps in.


def test_an_uncordon_between_two_evictions_saves_the_second_pod(world):
    world.job("other", "a")
    faulty(world).cluster.before = lambda verb, kind, name: verb == "evict" and world.cordon("a", False)
    assert (world.apply(), world.running()) == ({"a": "left"}, ["llm-1", "other-0"])


def test_a_cordon_that_was_lifted_and_set_again_cancels_the_drain(world):
    faulty(world, age=DAY).apply()
    setter = {"manager": "kubectl", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}
    world.cluster.change("nodes", "a", {"metadata": {"managedFields": [setter]}})
    world.now += 13 * HOUR
    assert (world.apply(), world.cordoned(), world.running()) == ({"a": "left"}, ["a"], ["llm-0", "llm-1"])


@pytest.mark.parametrize(("how", "state"), [("uncordon", "left"), ("own check", "done"), ("fault", "person")])
def test_no_check_is_left_running_when_the_step_ends(world, how, state):
    world.drained().reboot()
    world.diagnostic = None
    assert (world.apply(), len(world.cluster.list("jobs.batch"))) == ({"a": "waiting"}, 1)
    if how == "uncordon":
        world.cordon("a", False)
    elif how == "own check":
        record_own_check(world.cluster, "a", world.latest[0].pools["train"].checks, "passed", "Bo", "fine", world.now)
    else:
        world.faults["a"] = [HOT]
    assert (world.apply(), world.cluster.list("jobs.batch")) == ({"a": state}, ())


def test_a_node_does_not_return_under_someone_elses_check(world):
    world.drained().reboot()
    world.unseen.add("a")
    world.apply()
    world.unseen.clear()
    world.cluster.add(pod("fleetgen-check-0", "ops", "a", 0, labels={"fleetgen/check": "diag"}))
    assert (world.apply(), world.cordoned()) == ({"a": "waiting"}, ["a"])
    world.cluster.remove("pods", "fleetgen-check-0", "ops")
    assert (world.apply(), world.cordoned()) == ({"a": "done"}, [])


# Jobs and pods.


@pytest.mark.parametrize(("driver", "left"), [("gpu.nvidia.com", ["llm-0", "llm-1", "x-0"]), ("dra.net", ["llm-1"])])
def test_only_a_claim_of_a_gpu_needs_the_approver(world, driver, left):
    item = pod("x-0", "ops", "a", 0)
    item["spec"]["resourceClaims"] = [{"name": "device", "resourceClaimName": "x"}]
    claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "x", "namespace": "ops"}}
    world.cluster.add(item, claim | {"status": {"allocation": {"devices": {"results": [{"driver": driver}]}}}})
    assert (faulty(world).apply(), world.running()) == ({"a": "person"}, left)


def test_a_job_that_takes_its_cards_by_a_variable_is_not_evicted_unseen(world):
    item = pod("x-0", "ops", "a", 0)
    item["spec"]["containers"][0]["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    world.cluster.add(item)
    assert (faulty(world).apply(), world.running()) == ({"a": "person"}, ["llm-0", "llm-1", "x-0"])


def test_a_long_job_may_finish_until_the_policys_wait_is_over(world):
    world.job("short", "a")
    faulty(world, age=2 * HOUR).apply(wait=0)
    world.now += 12 * HOUR - 90
    assert (world.apply(), world.running()) == ({"a": "waiting"}, ["llm-0", "llm-1", "short-0"])
    assert (world.apply(wait=90), world.running()) == ({"a": "person"}, ["llm-1"])
    assert world.events().count("Waiting") == 2


def test_a_job_that_the_approver_never_saw_is_not_evicted_until_a_new_plan_lists_it(world):
    old = faulty(world).latest
    world.job("new", "a")
    assert (world.apply(), world.running()) == ({"a": "person"}, ["llm-0", "llm-1", "new-0"])
    world.plan()
    assert (world.apply(), world.running()) == ({"a": "person"}, ["llm-1"])
    assert world.apply(old) == {"a": "left"}


def test_a_drain_leaves_the_pods_that_belong_to_the_node_or_have_ended(world):
    tolerant = pod("late-0", "ops", "a", 0, "ReplicaSet", creationTimestamp="2027-01-10T12:05:00Z")
    tolerant["spec"]["tolerations"] = [{"operator": "Exists"}]
    world.cluster.add(
        pod("exporter-0", "ops", "a", 0, "DaemonSet"),
        pod("static-0", "ops", "a", 0, None, annotations={"kubernetes.io/config.mirror": "1"}),
        pod("crashed-0", "ops", "a", 1, None, phase="Failed"),
        pod("web-0", "ops", "a", 0, "ReplicaSet"),
        tolerant,
    )
    assert world.drained().running() == ["crashed-0", "exporter-0", "late-0", "llm-1", "static-0"]


@pytest.mark.parametrize(("policy", "left"), [({}, ["llm-0", "llm-1"]), ({"evict_ownerless": True}, ["llm-1"])])
def test_a_pod_without_a_controller_is_evicted_only_if_the_policy_says_so(tmp_path, policy, left):
    world = faulty(World(tmp_path, **policy), owner=None)
    assert (world.apply(), world.running()) == ({"a": "person"}, left)


# The pool's share.


@pytest.mark.parametrize(
    ("policy", "out", "taken"),
    [({}, 0, 2), ({}, 1, 1), ({}, 2, 0), ({"max_share": 0}, 0, 1), ({"max_share": 0.35}, 3, 4)],
)
def test_the_share_counts_the_nodes_that_went_out_since_the_plan(tmp_path, policy, out, taken):
    world = World(tmp_path, TWENTY, **policy)
    world.faults = {name: [BROKEN] for name in TWENTY[:8]}
    world.plan()
    ways = [
        {"spec": {"unschedulable": True}},
        {"status": {"conditions": []}},
        {"metadata": {"labels": {LABEL: "cordon"}}},
    ]
    for name, change in zip(reversed(TWENTY), ways[:out], strict=False):
        world.cluster.change("nodes", name, change)
    assert list(world.apply().values()) == ["person"] * taken + ["held"] * (8 - taken)


def test_nodes_that_are_not_ready_for_a_moment_are_not_all_cordoned(world):
    world.faults = {name: [BROKEN] for name in world.names}
    world.plan()
    for name in world.names:
        world.cluster.set_status("nodes", name, {"conditions": []})
    assert (set(world.apply().values()), world.cordoned()) == ({"held"}, [])


def test_a_node_that_the_pool_lacks_counts_as_out(tmp_path):
    world = World(tmp_path, declared=4)
    assert faulty(world).apply() == {"a": "held"}
    assert "1 that the spec has and the cluster lacks" in world.last["a"].message


def test_nodes_that_someone_else_has_cordoned_lose_their_jobs_in_turn(world):
    world.job("llm", "a", "b")
    for name in world.names:
        world.cordon(name)
        world.faults[name] = [BROKEN]
    world.plan()
    assert (world.apply(), world.running()) == ({"a": "person", "b": "held", "c": "person"}, ["llm-1"])


def test_a_second_run_at_any_moment_of_the_first_takes_no_second_node(tmp_path):
    for moment in itertools.count():
        (folder := tmp_path / str(moment)).mkdir()
        world = World(folder)
        world.faults = {"a": [BROKEN], "b": [BROKEN]}
        first, second, requests = world.plan(["a"]), world.plan(["b"]), itertools.count()

        def interrupt(*request, world=world, second=second, requests=requests, moment=moment):
            if next(requests) == moment:
                world.apply(second)

        world.cluster.before = interrupt
        world.apply(first)
        world.cluster.before = lambda *request: None
        assert len(world.cordoned()) == len([name for name in world.names if world.step(name)]) == 1, moment
        if next(requests) <= moment:
            break
    assert moment > 10


def test_a_change_to_the_node_between_its_reading_and_the_cordon_is_seen(world):
    def cordon_first(verb, kind, name):
        if verb == "patch" and world.step() == "cordon" and not world.cordoned():
            world.cordon("a")

    faulty(world).cluster.before = cordon_first
    world.apply()
    world.reboot()
    assert (world.apply(), world.cordoned()) == ({"a": "done"}, ["a"])


# What is refused or left alone.


@pytest.mark.parametrize(
    "mark",
    [
        {"metadata": {"labels": {"k8saas.nvidia.com/cordon-by": "NVSentinel"}}, "spec": {"unschedulable": True}},
        {"status": {"conditions": [{"type": "DrainScheduled", "status": "True"}]}},
        {"spec": {"taints": [{"key": "medik8s.io/remediation", "effect": "NoExecute"}]}},
        {"metadata": {"annotations": {"example.com/repair": "yes"}}},
    ],
)
@pytest.mark.parametrize("started", [False, True])
def test_a_node_that_another_remediator_holds_is_left_alone(tmp_path, mark, started):
    world = faulty(World(tmp_path, leave_alone="example.com/repair"), age=DAY)
    if started:
        world.apply()
        world.now += 13 * HOUR
    world.cluster.change("nodes", "a", mark)
    world.cluster.writes.clear()
    assert world.apply() == {"a": "left"}
    assert {kind for _, kind, _ in world.cluster.writes} == {"events"}


def test_an_expired_plan_is_refused_but_finishes_what_it_began(world):
    world.faults = {"a": [BROKEN], "b": [BROKEN]}
    world.plan()
    world.now += HOUR
    assert (refusal(world), world.cluster.writes) == ("remediate/stale-plan", [])
    world.plan()
    world.apply()
    world.now += 5 * DAY
    world.reboot()
    assert (world.apply(repaired=["a"]), world.cordoned()) == ({"a": "done", "b": "person"}, [])
    assert "expired" in world.last["b"].message


def test_a_new_plan_finishes_a_node_whose_plan_is_lost(world):
    world.drained().reboot()
    world.now += 5 * DAY
    assert world.plan()[0].nodes[0].evidence == ()
    assert (world.apply(), world.cordoned()) == ({"a": "done"}, [])


@pytest.mark.parametrize(
    "change",
    [{"metadata": {"creationTimestamp": "2026-12-01T00:00:01Z"}}, {"status": {"nodeInfo": {"systemUUID": "x"}}}],
)
def test_another_cluster_with_the_same_node_names_is_refused(world, change):
    faulty(world)
    for name in world.names:
        world.cluster.change("nodes", name, change)
    assert (refusal(world), world.cluster.writes) == ("remediate/other-cluster", [])
    assert world.audit()[-1]["event"] == "Stopped"


def test_a_new_node_of_the_same_name_is_not_touched(world):
    faulty(world).cluster.add(gpu_node("a", "2027-01-10T12:00:00Z"))
    assert (world.apply(), world.cluster.writes) == ({"a": "done"}, [])


def test_removing_the_label_ends_a_remediation_and_leaves_the_cordon(world):
    world.drained().cluster.change("nodes", "a", {"metadata": {"labels": {LABEL: None}}})
    assert (world.apply(repaired=["a"]), world.cordoned(), world.step()) == ({"a": "left"}, ["a"], None)


@pytest.mark.parametrize("text", ["", "[]", '{"step": "return"}'])
def test_a_damaged_annotation_goes_to_a_person(world, text):
    world.drained().cluster.change("nodes", "a", {"metadata": {"annotations": {"fleetgen/remediation-progress": text}}})
    assert (world.apply(repaired=["a"]), world.cordoned()) == ({"a": "person"}, ["a"])
    assert "damaged" in world.last["a"].message


def test_a_return_time_that_is_no_date_is_passed_over(world):
    faulty(world).cluster.change("nodes", "a", {"metadata": {"labels": {"fleetgen/returned-time": "1799582400000"}}})
    assert (world.apply(), "reboot the node" in world.last["a"].message) == ({"a": "person"}, True)


def test_a_misspelt_repaired_node_is_refused(world):
    assert refusal(world.drained(), repaired=["aa"]) == "remediate/unknown-node"


# The audit file.


def test_the_audit_file_only_grows_and_survives_a_torn_line(world):
    world.drained()
    world.audit_file.write_bytes(before := world.audit_file.read_bytes() + b'{"time": "2027-01')
    world.reboot()
    world.apply()
    after = world.audit_file.read_bytes()
    assert after.startswith(before + b"\n")
    assert b'"event": "Returned"' in after.splitlines()[-1]


@pytest.mark.parametrize("name", ["plan.yaml", "no-folder/audit", "."])
def test_nothing_is_done_without_an_audit_file(world, name):
    faulty(world).audit_file = world.folder / name
    plan = (world.folder / "plan.yaml").read_bytes()
    assert (refusal(world), world.cluster.writes) == ("remediate/no-audit", [])
    assert (world.folder / "plan.yaml").read_bytes() == plan


def test_a_refused_request_stops_the_run_and_is_in_the_audit_file(world):
    def forbid(verb, kind, name):
        if verb == "evict":
            raise KubernetesError("evict", 403, "forbidden")

    faulty(world).cluster.before = forbid
    assert (refusal(world), world.step()) == ("kubernetes/failed", "drain")
    assert [line["event"] for line in world.audit()[-2:]] == ["Evicting", "Stopped"]
