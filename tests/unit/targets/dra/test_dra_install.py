"""The DRA exporter's file and objects in an output."""

import ast
import re
import sys

import pytest

from tests.support import POOL, compiled, documents, spec
from tests.support.dra import DRA_POOL, SCRIPT

MANIFEST = "clusters/east/manifests/dra-exporter.yaml"
DEPLOY = {
    "registry": "mirror.example.com",
    "pull_secrets": ["mirror"],
    "node_selector": {"role": "infra"},
    "tolerations": [{"key": "infra", "operator": "Exists"}],
}


def objects(result):
    return {item["kind"]: item for item in documents(result, MANIFEST)}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    data = spec({"claims": DRA_POOL}, deploy=DEPLOY)
    data["clusters"]["west"] = data["clusters"]["east"] | {"pools": {"train": POOL}}
    return compiled(tmp_path_factory.mktemp("dra"), data)


def test_only_a_cluster_with_a_dra_pool_gets_the_exporter(result):
    assert [path for path in result.files if "dra-exporter" in path] == [SCRIPT, MANIFEST]
    assert "dra-exporter.yaml" in documents(result, "clusters/east/manifests/kustomization.yaml")[0]["resources"]
    assert result.files["README.md"].count(b"kubectl logs --namespace monitoring deployment/fleetgen-dra") == 1


def test_the_pod_runs_the_outputs_script_which_needs_only_the_standard_library(result):
    script, found = result.files[SCRIPT].decode(), objects(result)
    pod = found["Deployment"]["spec"]["template"]["spec"]
    (container,), (volume,) = pod["containers"], pod["volumes"]
    (mount,), (port,) = container["volumeMounts"], container["ports"]
    assert (volume["name"], volume["configMap"]["name"]) == (mount["name"], found["ConfigMap"]["metadata"]["name"])
    *_, file, listen = container["command"]
    assert {f"{mount['mountPath']}/{key}": text for key, text in found["ConfigMap"]["data"].items()} == {file: script}
    assert listen == f"--listen=:{port['containerPort']}"
    imported = set(re.findall(r"(?m)^\s*(?:from|import) (\w+)", ast.unparse(ast.parse(script))))
    assert {"json", "ssl"} <= imported <= sys.stdlib_module_names


def test_the_pod_follows_the_deploy_settings(result):
    pod = objects(result)["Deployment"]["spec"]["template"]["spec"]
    image = pod["containers"][0]["image"]
    (tag,) = re.findall(r"^mirror\.example\.com/library/python:(3\.\d+\.\d+-slim)$", image)
    assert f"| Image | `docker.io/library/python:{tag}` | `{image}` |" in result.files["README.md"].decode()
    assert (pod["nodeSelector"], pod["tolerations"]) == (DEPLOY["node_selector"], DEPLOY["tolerations"])
    assert pod["imagePullSecrets"] == [{"name": "mirror"}]


def test_a_changed_script_restarts_the_pod_and_a_larger_pool_requests_more_memory(result, tmp_path):
    larger = compiled(tmp_path, spec({"claims": DRA_POOL | {"model": "a30", "nodes": 500}}))
    before, after = (objects(each)["Deployment"]["spec"]["template"] for each in (result, larger))
    assert result.files[SCRIPT] != larger.files[SCRIPT]
    assert before["metadata"]["annotations"] != after["metadata"]["annotations"]
    small, large = (
        int(pod["spec"]["containers"][0]["resources"]["requests"]["memory"].removesuffix("Mi"))
        for pod in (before, after)
    )
    assert small < large <= 128
