"""Doctor on answers that a test makes up: whose fault a failure is, and what counts as drift."""

import copy
import json
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetgen import compiler
from fleetgen.cli import main
from fleetgen.commands.doctor import examine
from fleetgen.model import Pack
from fleetgen.model.doctor import DoctorCheck, Finding, PrometheusApiError
from fleetgen.promapi import access
from fleetgen.promapi.client import Client
from tests.support import compiled, spec, write_spec

NOW = 1_700_000_000
JOB = "nvidia-dcgm-exporter"
INVENTORY = {
    "group(kube_": [({}, 1)],
    "kube_node_labels": [({"node": n, "label_nvidia_com_gpu_product": "NVIDIA-H100-80GB-HBM3"}, 1) for n in "ab"],
    "max by (node, resource)": [({"node": node, "resource": "nvidia_com_gpu"}, 4) for node in "ab"],
}
A_IS_NOT_READY = {"max by (node) (kube_node_status_condition": [({"node": "a"}, 0), ({"node": "b"}, 1)]}
BOTH_DOWN = {f'max by (node) (up{{job="{JOB}"}})': [({"node": node}, 0) for node in "ab"]}


@dataclass(frozen=True)
class Scripted(Client):
    """`series` has the labels and values for each start of a query, and `paths` the data or error of other paths."""

    url: str = "http://127.0.0.1:0"
    series: dict = field(default_factory=dict)
    paths: dict = field(default_factory=dict)

    def api(self, path, query="", time=None):
        if query == "time()":
            return {"resultType": "scalar", "result": [NOW, str(NOW)]}
        if query:
            rows = next((rows for start, rows in self.series.items() if query.startswith(start)), [])
            return {"resultType": "vector", "result": [{"metric": m, "value": [NOW, str(v)]} for m, v in rows]}
        answer = self.paths.get(path, PrometheusApiError("Not found.", "", 404))
        if isinstance(answer, Exception):
            raise answer
        return answer


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("doctor"), spec(teams={"vision": {"namespaces": ["vision"]}}))


def layers(result, series=(), paths=()):
    client = Scripted(series=dict(series), paths=dict(paths))
    return {layer.name: layer for layer in examine(result, result.plan.clusters[0], client)}


def found(layer):
    return [(finding.evidence, *finding.subjects) for finding in layer.findings]


@pytest.fixture
def with_check(tmp_path, monkeypatch, capsys):
    """Runs the command with one more check, on a server on which only that check has anything to look at."""

    def run(check, *flags):
        packs = [
            Pack(pack.name, tuple(d for d in pack.declarations if not isinstance(d, DoctorCheck)))
            if any(isinstance(d, DoctorCheck) for d in pack.declarations) and "doctor" in pack.name
            else pack
            for pack in compiler.all_packs()
        ]
        others = [DoctorCheck(name, 2, lambda doctor: ["fine"], needs=("fans",)) for name in ("inventory", "after")]
        packs.append(Pack("fans", (DoctorCheck("fans", 1, check), *others)))
        monkeypatch.setattr(compiler, "all_packs", lambda: packs)
        monkeypatch.setattr(compiler, "optional_folders", lambda package: set())  # so that it takes them all
        monkeypatch.setattr(access, "client", lambda url, **flags: Scripted())
        status = main(["doctor", str(write_spec(tmp_path, spec())), "--prometheus", "http://127.0.0.1:1", *flags])
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize("error", [KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError, AssertionError])
def test_a_bug_in_a_check_is_fleetgen_s_own_and_the_other_layers_are_examined(with_check, error):
    def check(doctor):
        yield "all is well"
        raise error("oops")

    status, out, err = with_check(check)
    assert status == 1
    assert "[doctor/check-failed]: fleetgen has a bug in its check of the layer `fans`: " in err
    assert f"{error.__name__}('oops') at unit/commands/test_doctor_answers.py:" in err
    assert "skipped fans         fleetgen's own check failed" in out
    assert "ok      after" in out
    assert out.endswith("No broken layer was found, but fleetgen failed to check `fans`.\n")


@pytest.mark.parametrize("error", [KeyError("oops"), PrometheusApiError("No answer.", "Wait.")])
def test_what_a_check_found_before_an_error_is_kept(with_check, error):
    def check(doctor):
        yield Finding("A fan has stopped", "Replace it.")
        raise error

    _, out, _ = with_check(check, "--format=json")
    fans = next(layer for layer in json.loads(out)["layers"] if layer["name"] == "fans")
    assert (fans["status"], fans["findings"][0]["evidence"]) == ("broken", "A fan has stopped")
    assert set(fans) - {"bug"} == {"name", "status", "summary", "findings"}


RULE = {"name": "a", "query": "a"}
GROUP = {"name": "fleetgen.ledger", "interval": 30, "rules": [RULE]}


@pytest.mark.parametrize(
    "data",
    [
        7,
        {"groups": "none"},
        {"groups": [7]},
        *({"groups": [GROUP | wrong]} for wrong in ({"name": []}, {"interval": "30s"}, {"lastEvaluation": "today"})),
        *({"groups": [GROUP | {"rules": [RULE | wrong]}]} for wrong in ({"query": None}, {"labels": {"a": []}})),
        *({"groups": [GROUP | {"rules": [RULE | {key: []}]}]} for key in ("duration", "keepFiringFor", "health")),
        {"groups": [GROUP | {"interval": 10**400}]},
    ],
)
def test_a_malformed_list_of_rules_is_the_server_s_fault(result, data):
    layer = layers(result, paths={"rules": data})["rules"]
    assert (layer.status, layer.bug) == ("broken", None)
    assert layer.findings[0].evidence.startswith("The server's answer is JSON, but not a list of rule groups: ")


@pytest.mark.parametrize("row", [({"node": 7}, 1), ([["node", "a"]], 1), ({"node": "a"}, "many")])
def test_a_malformed_series_is_the_server_s_fault(result, row):
    layer = layers(result, INVENTORY | {"kube_node_labels": [row]})["inventory"]
    assert (layer.status, layer.bug) == ("broken", None)
    assert "not the result of a query" in layer.findings[0].evidence


LABELS = st.dictionaries(
    st.sampled_from(["node", "resource", "namespace", "pod", "team", "remote_name", "label_nvidia_com_gpu_count"]),
    st.sampled_from(["a", "4", "nvidia_com_gpu"]),
)


@given(st.lists(st.tuples(LABELS, st.sampled_from([0, 1, -1, 0.5, "NaN", "+Inf"])), min_size=1, max_size=3))
def test_no_well_formed_series_trips_a_check(result, rows):
    # The label is there in any answer to a query that selects by it.
    renamed = {"group by (node, instance, pod, exported_pod)": [(m | {"exported_pod": "p"}, v) for m, v in rows]}
    inventory = {start: rows + INVENTORY[start] for start in INVENTORY}
    examined = layers(result, inventory | renamed | {"": rows})
    assert examined["inventory"].status == "ok"
    assert [layer.bug for layer in examined.values() if layer.bug] == []


@pytest.fixture(scope="module")
def listed(result):
    """The planned rules, as the API lists them."""
    return [
        {
            "name": group.name,
            "interval": group.interval,
            "rules": [
                {"name": r.name, "query": r.expr, "labels": dict(r.labels)}
                | ({} if ":" in r.name else {"duration": r.for_, "keepFiringFor": r.keep_firing})
                for r in group.rules
            ],
        }
        for group in (*result.plan.clusters[0].groups, *result.plan.hub.groups)
    ]


@pytest.mark.parametrize(
    ("key", "before", "after"),
    [
        ("query", "sum by (", "sum without ("),
        ("query", " > 0", " > bool 0"),
        ("query", " and on (", " and ignoring ("),
        ("query", "group_left", "group_right"),
        ("query", "time() - ", "time() - -"),
        ("keepFiringFor", None, 1234),
        ("duration", None, 1234),
    ],
)
def test_one_changed_part_of_one_rule_is_drift(result, listed, key, before, after):
    groups = copy.deepcopy(listed)
    group, rule = next(
        (group, rule)
        for group in groups
        for rule in group["rules"]
        if key in rule and (before is None or before in rule[key])
    )
    rule[key] = after if before is None else rule[key].replace(before, after, 1)
    layer = layers(result, paths={"rules": {"groups": groups}})["rules"]
    assert found(layer) == [("These rule groups differ from what the spec gives now", group["name"])]


def test_a_server_that_does_not_list_keep_firing_for_shows_no_drift(result, listed):
    groups = copy.deepcopy(listed)
    assert layers(result, paths={"rules": {"groups": groups}})["rules"].status == "ok"
    assert any([rule.pop("keepFiringFor", 0) for group in groups for rule in group["rules"]])  # noqa: C419
    assert layers(result, paths={"rules": {"groups": groups}})["rules"].status == "ok"


def test_nodes_whose_condition_is_not_collected_are_not_called_not_ready(result):
    assert found(layers(result, INVENTORY | BOTH_DOWN)["up"]) == [("The exporter does not answer on 2 nodes", "a", "b")]


def test_the_scrape_error_that_is_quoted_is_of_a_node_that_is_named(result):
    errors = {"a": "no route to host", "b": "connection refused"}
    targets = {"activeTargets": [{"labels": {"job": JOB, "node": n}, "lastError": e} for n, e in errors.items()]}
    layer = layers(result, INVENTORY | A_IS_NOT_READY | BOTH_DOWN, {"targets?state=active": targets})["up"]
    assert found(layer)[0] == ("The exporter does not answer (connection refused) on 1 node", "b")


@pytest.mark.parametrize("answer", [PrometheusApiError("Too slow.", "Wait."), 7])
def test_a_finding_stands_if_the_request_for_its_details_fails(result, answer):
    layer = layers(result, INVENTORY | A_IS_NOT_READY | BOTH_DOWN, {"targets?state=active": answer})["up"]
    assert found(layer)[0] == ("The exporter does not answer on 1 node", "b")
    layer = layers(result, INVENTORY | A_IS_NOT_READY, {"status/config": answer})["targets"]
    assert found(layer) == [("The ServiceMonitor `fleetgen-dcgm-exporter` does not scrape any GPU node", "b")]


@pytest.mark.parametrize(("suffix", "says"), [("", "finds no exporter"), ("-old", "not in Prometheus' configuration")])
def test_a_monitor_whose_name_only_starts_like_ours_is_not_ours(result, suffix, says):
    config = {"yaml": f"scrape_configs:\n- job_name: serviceMonitor/monitoring/fleetgen-dcgm-exporter{suffix}/0\n"}
    layer = layers(result, INVENTORY | A_IS_NOT_READY, {"status/config": config})["targets"]
    assert says in layer.findings[0].evidence


def test_the_json_output_marks_only_the_layer_whose_check_has_a_bug(with_check):
    _, out, _ = with_check(lambda doctor: {}["oops"], "--format", "json")
    assert [layer["name"] for layer in json.loads(out)["layers"] if "bug" in layer] == ["fans"]


@pytest.mark.parametrize(
    ("stack", "words"),
    [
        ({"mode": "plain"}, ["`prometheus.yml`", "name=fleetgen-kube-state-metrics", "`forbidden`", "promtool check"]),
        (
            {"mode": "alloy", "destination": {"store": "mimir", "url": "https://mimir.example.com/api/v1/push"}},
            ["name=fleetgen-collector", "`mimirtool`"],
        ),
    ],
)
def test_the_advice_suits_a_stack_that_has_no_prometheus_operator(tmp_path, stack, words):
    own = compiled(tmp_path, spec(cluster={"stack": stack, "sources": {"host": True}}))
    found = (layer for series in ({}, INVENTORY) for layer in layers(own, series).values())
    text = " ".join(f"{finding.evidence} {finding.fix}" for layer in found for finding in layer.findings)
    assert [word for word in words if word not in text] == []
    assert [word for word in ("Prometheus operator", "kubectl get prometheus", "kube-prometheus") if word in text] == []
