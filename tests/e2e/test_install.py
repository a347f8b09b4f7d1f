"""Each example's manifests go into a real API server, by the commands of its own README."""

import json
import re
import shlex

import pytest

from fleetgen.process import programs
from tests.support import EXAMPLES, compiled, documents, example, spec, unpack
from tests.support.kubernetes import api_server

pytestmark = pytest.mark.long(seconds=60)


@pytest.fixture(scope="module")
def kubectl(shared, program, tmp_path_factory):
    for name in ("etcd", "kube-apiserver", "kubectl"):
        program(name)
    folder = tmp_path_factory.mktemp("kubernetes")
    with api_server(folder) as config:

        def run(*arguments, check=True, **options):
            result = programs.run("kubectl", f"--kubeconfig={config}", f"--cache-dir={folder}", *arguments, **options)
            assert not (check and (result.returncode or result.stderr)), result.stderr
            return result

        run("create", "-f", shared / "upstream/crds")
        run("wait", "--for=condition=Established", "--timeout=240s", "crd", "--all")
        yield run


def apply(kubectl, result, out, command, **options):
    """Runs an `apply` line of the README, strictly and as a dry run, so that no example meets another's objects."""
    words = shlex.split(command)[1:]
    folder = words[-1]
    paths = [path for path in result.files if path.startswith(f"{folder}/") and "kustomization" not in path]
    objects = [document for path in paths for document in documents(result, path)]
    named = {words[words.index("--namespace") + 1]} | {o["metadata"].get("namespace") for o in objects} - {None}
    namespaces = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in named]
    kubectl("apply", "--server-side", "-f", "-", stdin="".join(map(json.dumps, namespaces)))
    return objects, kubectl(*words, "--validate=strict", "--dry-run=server", "-o", "name", cwd=out, **options)


def apply_lines(result):
    return list(
        dict.fromkeys(re.findall(r"^kubectl apply --server-side .*-k \S+$", result.files["README.md"].decode(), re.M))
    )


def test_the_server_takes_every_object_of_every_example_and_refuses_a_misspelt_field(kubectl, tmp_path):
    for path in EXAMPLES:
        result = example(path)
        out, commands = unpack(result, tmp_path / path.stem), apply_lines(result)
        kustomizations = {file.rpartition("/")[0] for file in result.files if file.endswith("/kustomization.yaml")}
        assert {command.split()[-1] for command in commands} == kustomizations, path.name
        for command in commands:
            objects, answer = apply(kubectl, result, out, command)
            taken = sorted(line.partition("/")[2] for line in answer.stdout.split())
            assert taken == sorted(item["metadata"]["name"] for item in objects), (path.name, command)

    result = compiled(tmp_path, spec())
    out = unpack(result, tmp_path / "misspelt")
    monitor = out / "clusters/east/manifests/dcgm-exporter-monitor.yaml"
    monitor.write_text(monitor.read_text().replace("sourceLabels", "source_labels"))
    _, answer = apply(kubectl, result, out, apply_lines(result)[0], check=False)
    assert answer.returncode
    assert "source_labels" in answer.stderr
