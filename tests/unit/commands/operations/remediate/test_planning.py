"""What a plan says, its file, and the command line."""

import re

import pytest
import yaml

from fleetgen.cli import main
from fleetgen.commands.operations.cluster import failure
from fleetgen.commands.operations.remediate.plan_file import read_plan, write_plan
from fleetgen.commands.operations.remediate.readings import ClusterReader
from fleetgen.durations import DAY, HOUR
from fleetgen.model.doctor import PrometheusApiError, Row
from fleetgen.problems import RefusedError
from tests.support import compiled, documents, spec
from tests.support.repairs import BAD_LINK, BROKEN, HOT, World


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    world.job("llm", "a", "b", "c", age=DAY + 3 * HOUR)
    world.job("short", "a", age=600)
    world.faults["a"] = [BAD_LINK]
    return world


def refusal(call, *arguments):
    with pytest.raises(RefusedError) as caught:
        call(*arguments)
    return caught.value.problems[0]


def test_the_file_has_the_evidence_the_steps_and_each_job_with_its_other_ranks(world):
    world.plan()
    data = yaml.safe_load((world.folder / "plan.yaml").read_text())
    (node,) = data["nodes"]
    assert (data["format"], data["made"], data["expires"]) == (1, "2027-01-10T12:00:01Z", "2027-01-10T13:00:01Z")
    assert [(entry["fault"], entry["labels"]) for entry in node["evidence"]] == [(BAD_LINK, {"gpu": "1"})]
    assert list(node["steps"]) == ["label", "cordon", "drain", "repair", "verify", "return"]
    assert node["steps"]["drain"].startswith("Wait up to 12h for vision/llm to end.")
    assert [(job["job"], job["team"], job["age"], job["other_ranks"]) for job in node["jobs_lost"]] == [
        ("vision/llm", "vision", "1d3h", ["llm-1 on b", "llm-2 on c"]),
        ("vision/short", "vision", "10m", []),
    ]


@pytest.mark.parametrize(
    ("policy", "faults", "waits"),
    [
        ({}, [BAD_LINK], True),
        ({}, [BAD_LINK, BROKEN], False),
        ({"let_finish": "always"}, [BROKEN], True),
        ({"let_finish": "never"}, [BAD_LINK], False),
        ({"long_job": "3h"}, [BAD_LINK], False),
    ],
)
def test_the_policy_says_when_a_long_job_may_finish(tmp_path, policy, faults, waits):
    world = World(tmp_path, **policy)
    world.job("llm", "a", age=2 * HOUR)
    world.faults["a"] = faults
    assert world.plan()[0].nodes[0].jobs_lost[0].let_finish == waits


def test_a_fault_that_takes_no_node_out_is_listed_and_a_person_can_confirm_one(world):
    world.faults = {"a": [HOT], "b": ["GPUNodeStranded"], "c": ["NoSuchAlert"]}
    plan, _ = world.plan()
    assert (plan.nodes, list(plan.not_planned)) == ((), ["a", "b", "c"])
    assert [node.node for node in world.plan(confirmed=world.names)[0].nodes] == ["a"]
    assert refusal(world.plan, ["aa"]).id == "remediate/unknown-node"


def test_the_node_that_cannot_wait_goes_first(world):
    world.faults["c"] = [BROKEN]
    assert [(node.node, bool(node.notes)) for node in world.plan()[0].nodes] == [("c", False), ("a", True)]


def test_a_node_without_telemetry_is_never_called_healthy(world):
    world.faults, world.unseen = {}, {"b"}
    assert world.plan()[0].no_telemetry == ("b",)
    assert [warning.id for warning in world.warnings] == ["remediate/no-telemetry"]
    world.unseen = set(world.names)
    assert refusal(world.plan).id == "remediate/no-data"


class OneNode:
    """A Prometheus with one node, whose list of rules is `group`."""

    url = "http://prometheus.invalid"

    def __init__(self, group):
        self.group = group

    def query(self, expr, at=None):
        return [Row({"node": "a"}, 1_800_000_000)] if "time()" in expr else []

    def api(self, path, **parameters):
        if self.group is None:
            raise PrometheusApiError("The server answered HTTP 404.", "", 404)
        rule = {"name": "node:gpu_fault:info", "query": "x", "labels": {"cluster": "east"}, "health": "ok"}
        group = {"name": "faults", "interval": 30, "lastEvaluation": "2027-01-15T07:59:40Z"} | self.group
        return {"groups": [group | {"rules": [rule | self.group.get("rule", {})]}]}


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        (None, "HTTP 404"),
        ({"rule": {"name": "other"}}, "does not evaluate"),
        ({"rule": {"labels": {"cluster": "west"}}}, "does not evaluate"),
        ({"rule": {"health": "err", "lastError": "many-to-many"}}, "many-to-many"),
        ({"lastEvaluation": "2027-01-15T07:57:00Z"}, "has not run lately"),
        ({"interval": 240, "lastEvaluation": "2027-01-15T07:54:50Z"}, "has not run lately"),
    ],
)
def test_no_fault_series_means_no_faults_only_if_their_rule_works(group, cause):
    assert ClusterReader(OneNode({}), "east", 30).snapshot().nodes["a"].faults == ()
    assert cause in refusal(ClusterReader(OneNode(group), "east", 30).snapshot).cause


@pytest.mark.parametrize(
    ("ran", "back_for", "observed"),
    [("56:10", 200, False), ("56:10", 240, True), ("59:50", 200, False), ("59:50", 260, True)],
)
def test_a_slow_rule_is_not_late_but_has_seen_only_the_cards_that_were_there(ran, back_for, observed):
    """It is 08:00. The run of ten seconds ago has not reached the fault records, so the one before it counts."""

    class Rebooted(OneNode):
        def query(self, expr, at=None):
            needed = [int(seconds) for seconds in re.findall(r"gpu:reporting:info{[^}]*} offset (\d+)s", expr)]
            return [] if max(needed, default=0) > back_for else super().query(expr, at)

    group = {"interval": 240, "lastEvaluation": f"2027-01-15T07:{ran}Z"}
    assert ClusterReader(Rebooted(group), "east", 60).snapshot().nodes["a"].observed is observed


def test_a_hosted_rulers_records_are_not_stale_for_its_delay():
    class Behind(OneNode):
        def query(self, expr, at=None):
            limit = re.search(r"timestamp\(node:gpu_pool:info.* < (\d+)", expr)
            return [] if limit and int(limit[1]) <= 150 else super().query(expr, at)

    assert "no recent GPU node" in refusal(ClusterReader(Behind({}), "east", 30).snapshot).cause
    assert list(ClusterReader(Behind({}), "east", 30, delay=120).snapshot().nodes) == ["a"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.replace("max_share: 0.1", "max_share: 1.0"), "edited"),
        (lambda text: text.replace("\nnodes:", "\n# no job is lost\nnodes:"), "edited"),
        (lambda text: text + "nodes: []\n", "edited"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace("format: 1", "format: 2"), "format 2"),
        (lambda text: "", "not a plan"),
        (lambda text: "version: 1\n", "not a plan"),
    ],
)
def test_an_edited_or_damaged_plan_is_refused(world, spoil, cause):
    world.plan()
    path = world.folder / "plan.yaml"
    path.write_text(spoil(path.read_text()))
    assert cause in refusal(read_plan, path).cause


def test_a_plan_survives_a_checkout_on_windows(world):
    written, path = world.plan(), world.folder / "plan.yaml"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_plan(path) == written


@pytest.mark.parametrize("name", ["fleet.yaml", "no-folder/plan.yaml", "."])
def test_a_plan_replaces_no_other_file(world, name):
    (world.folder / "fleet.yaml").write_text("version: 1\n")
    assert refusal(write_plan, world.plan()[0], world.folder / name).id == "remediate/cannot-write"
    assert sorted(path.name for path in world.folder.iterdir()) == ["fleet.yaml", "plan.yaml"]
    assert (world.folder / "fleet.yaml").read_text() == "version: 1\n"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ([], "give SPEC"),
        (["--apply", "missing"], "needs --approved-by"),
        (["--apply", "missing", "--approved-by", " "], "a person's name"),
        (["--apply", "missing", "--approved-by", "on-call\nlead"], "a person's name"),
        (["spec", "--apply", "missing", "--approved-by", "on-call"], "SPEC is for planning"),
        (["spec", "-o", "plan", "--approved-by", "on-call"], "needs --apply"),
    ],
)
def test_a_wrong_call(capsys, arguments, says):
    with pytest.raises(SystemExit, match="2"):
        main(["remediate", *arguments])
    assert says in capsys.readouterr().err


def test_the_rights_are_in_no_kustomization_and_follow_the_checks_namespace(tmp_path):
    result = compiled(tmp_path, spec(diagnostics={"namespace": "checks"}))
    path = "clusters/east/optional/remediation-rights.yaml"
    assert [file for file, text in result.files.items() if b"fleetgen-remediate" in text] == ["README.md", path]
    roles = {item["metadata"].get("namespace"): item["rules"] for item in documents(result, path) if "rules" in item}
    assert {scope for scope, rules in roles.items() for rule in rules if "jobs" in rule["resources"]} == {"checks"}


@pytest.mark.parametrize(
    ("stderr", "code"),
    [
        ("Error from server (TooManyRequests): Cannot evict pod\n", 429),
        ('I0110 12:00:00.1  7 round_trippers.go:632] "Response" verb="PATCH" status="422 Unprocessable"\nBad.\n', 422),
        ("I0110 12:00:00.1  7 round_trippers.go:560] GET https://x/api 200 OK in 5 milliseconds\nerror: EOF\n", 0),
    ],
)
def test_the_code_of_a_reply_that_kubectl_logged_no_status_of(stderr, code):
    error = failure("act", stderr)
    assert (error.code, "round_trippers" in error.message) == (code, False)
