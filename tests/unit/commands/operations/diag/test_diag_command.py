"""What `fleetgen diag` does without a cluster, and how its Jobs follow the spec."""

import json

import pytest
import yaml

from fleetgen.cli import main
from fleetgen.commands.operations.diag.jobs import objects_for
from fleetgen.commands.operations.diag.suites import request_for
from fleetgen.compiler import all_sections
from fleetgen.load import load
from fleetgen.vendors.nvidia.exporter.versions import EXPORTER_OF_OPERATOR, STANDALONE_DCGM
from tests.support import spec, write_spec
from tests.support.check_results import all_reduce, dcgm4, styled

POOL = {"model": "h100", "nodes": 2, "gpus_per_node": 2}
DCGM = "nvcr.io/nvidia/cloud-native/dcgm"


def request(folder, cluster=None, pool=None, **top):
    fleet, problems = load(write_spec(folder, spec({"p": POOL | (pool or {})}, cluster, **top)), all_sections())
    assert [problem for problem in problems if not problem.warning] == []
    return request_for(fleet, fleet.clusters[0], fleet.clusters[0].pools[0])


def template(asked, check="diag"):
    return objects_for(check, "a", asked)[-1]["spec"]["template"]


def test_each_operator_brings_its_own_dcgm(tmp_path):
    for operator, exporter in EXPORTER_OF_OPERATOR.items():
        image = request(tmp_path, {"gpu_operator": {"version": operator}}).image
        assert image.startswith(f"{DCGM}:{STANDALONE_DCGM[exporter]}-")


def test_the_jobs_follow_the_mirror_and_the_operators_values(tmp_path):
    deploy = {"registry": "mirror.example.com/all", "pull_secrets": "login", "node_selector": {"role": "monitoring"}}
    values = {"operator": {"runtimeClass": "gpus"}, "dcgm": {"imagePullSecrets": ["ngc"]}}
    operator = {"version": "v25.10.1", "namespace": "nv", "values": values}
    asked = request(tmp_path, {"gpu_operator": operator}, deploy=deploy)
    diag, nccl = (template(asked, check)["spec"] for check in ("diag", "nccl"))
    assert diag["containers"][0]["image"] == "mirror.example.com/all/nvidia/cloud-native/dcgm:4.4.2-1-ubuntu22.04"
    assert nccl["containers"][0]["image"].startswith("mirror.example.com/all/coreweave/nccl-tests:")
    for pod in (diag, nccl):
        assert (pod["imagePullSecrets"], pod["runtimeClassName"]) == ([{"name": "login"}, {"name": "ngc"}], "gpus")
        assert (pod["nodeName"], "nodeSelector" in pod, "resources" in pod["containers"][0]) == ("a", False, False)
    assert asked.namespace == "nv"


def test_the_narrowest_diagnostics_key_wins(tmp_path):
    asked = request(
        tmp_path,
        {"diagnostics": {"namespace": "checks", "min_bus_bandwidth": 20}},
        {"diagnostics": {"min_bus_bandwidth": 300, "runtime_class": "none"}},
        diagnostics={"namespace": "other", "image": "example.com/dcgm:1"},
    )
    assert (asked.namespace, asked.min_bus_bandwidth, asked.image) == ("checks", 300, "example.com/dcgm:1")
    assert "runtimeClassName" not in template(asked)["spec"]


def test_a_pod_gets_its_cards_in_the_clusters_own_way(tmp_path):
    nri = template(request(tmp_path, {"gpu_operator": {"values": {"cdi": {"nriPluginEnabled": True}}}}))
    assert nri["metadata"]["annotations"] == {"nvidia.cdi.k8s.io/container.check": "management.nvidia.com/gpu=all"}
    gke = template(request(tmp_path, {"exporter": {"device_plugin": "gke"}}))
    assert gke["spec"]["volumes"][0]["hostPath"]["path"] == "/home/kubernetes/bin/nvidia"
    assert "runtimeClassName" not in nri["spec"] | gke["spec"]


def test_nodes_with_long_names_get_jobs_of_their_own(tmp_path):
    asked = request(tmp_path)
    found = {objects_for("diag", f"{'ip-10.' * 20}{end}", asked)[-1]["metadata"]["name"] for end in "12"}
    assert [(name.startswith("fleetgen-check-"), len(name) <= 63) for name in found] == [(True, True)] * 2


@pytest.fixture
def diag(tmp_path, capsys):
    pools = {"p": POOL, "one": {"model": "t4", "nodes": 1, "gpus_per_node": 1}, "amd": POOL | {"model": "mi300x"}}
    path = write_spec(tmp_path, spec(pools))

    def call(*arguments):
        status = main(["diag", str(path), "a", *map(str, arguments)])
        return status, *capsys.readouterr()

    return call


def test_print_shows_the_jobs_that_the_node_needs(diag):
    for pool, checks in (("p", ["diag", "nccl"]), ("one", ["diag"])):
        status, out, _ = diag("--print", "--pool", pool)
        assert (status, [job["metadata"]["labels"]["fleetgen/check"] for job in yaml.safe_load_all(out)]) == (0, checks)
    status, out, said = diag("--print", "--pool", "amd")
    assert (status, out, "AMD's cards" in said) == (1, "", True)


def test_a_saved_result_is_read_in_the_forms_that_a_terminal_gives_it(diag, tmp_path):
    saved = tmp_path / "result"
    failed = styled(dcgm4(changed={("pcie", 1): ("Fail", {"warning": "Slow\x1b[2J", "error_id": 30})}))
    saved.write_bytes(failed.replace("\n", "\r\n").encode("utf-16"))
    status, out, _ = diag("--pool", "p", "--result", saved)
    assert (status, out.splitlines()[1:4]) == (
        1,
        ["  GPU 0 (serial 1650): passed", "  GPU 1 (serial 1651): failed", "    pcie: Slow [2J"],
    )
    saved.write_text("".join(f"2027-01-15T08:00:00.123Z {line}\n" for line in all_reduce().splitlines()))
    status, out, _ = diag("--pool", "p", "--result", saved, "--exit-status", 139, "--format", "json")
    assert (status, json.loads(out)["checks"][0]["reasons"]) == (1, ["The test ended with status 139."])
    status, _, said = diag("--pool", "p", "--result", tmp_path)
    assert (status, "diag/unreadable" in said) == (1, True)


def test_a_record_needs_a_name(diag):
    with pytest.raises(SystemExit, match="2"):
        diag("--record", "passed", "--by", " ", "--note", "fine")
