"""Each example's manifests go into a real API server, by the commands of its README. The DRA exporter reads it."""

import json
import os
import re
import shlex
import subprocess
from urllib.parse import urlsplit

import pytest

from fleetgen.process import programs
from tests.support import EXAMPLES, compiled, documents, dra, example, spec, unpack
from tests.support.kubernetes import api_server

pytestmark = pytest.mark.long(seconds=60)


@pytest.fixture(scope="module")
def kubeconfig(shared, program, tmp_path_factory):
    for name in ("etcd", "kube-apiserver", "kubectl"):
        program(name)
    with api_server(tmp_path_factory.mktemp("kubernetes")) as config:
        yield config


@pytest.fixture(scope="module")
def kubectl(shared, kubeconfig):
    def run(*arguments, check=True, **options):
        flags = f"--kubeconfig={kubeconfig}", f"--cache-dir={kubeconfig.parent}"
        result = programs.run("kubectl", *flags, *arguments, **options)
        assert not (check and (result.returncode or result.stderr)), result.stderr
        return result

    run("create", "-f", shared / "upstream/crds")
    run("wait", "--for=condition=Established", "--timeout=240s", "crd", "--all")
    return run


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


def as_stdin(objects):
    return "".join(map(json.dumps, objects))


def namespace(name, labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def create(kubectl, *objects):
    """Creates DRA objects. The server takes a claim's status only in a request of its own."""
    named = [o | {"metadata": {key: o["metadata"].get(key) for key in ("name", "namespace")}} for o in objects]
    kubectl("create", "-f", "-", stdin=as_stdin(named))
    if allocated := [item for item in named if item.get("status")]:
        kubectl("replace", "--subresource=status", "-f", "-", stdin=as_stdin(allocated))


@pytest.fixture
def dra_installed(kubectl, tmp_path):
    """A cluster's manifests with the DRA exporter, applied in a namespace that admits only restricted pods."""
    stack = {"stack": {"namespace": "restricted"}}
    out = unpack(result := compiled(tmp_path, spec({"claims": dra.DRA_POOL}, stack)), tmp_path / "with")
    levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    kubectl("apply", "--server-side", "-f", "-", stdin=as_stdin([namespace("restricted", levels)]))
    kubectl(*shlex.split(apply_lines(result)[0])[1:], "--validate=strict", cwd=out)
    return lambda kind: json.loads(kubectl("get", "-n", "restricted", kind, "fleetgen-dra", "-o", "json").stdout)


def test_the_installed_dra_exporter_reads_the_real_server_with_its_own_rights(
    kubectl, kubeconfig, dra_installed, shared, promtool3, tmp_path
):
    admin = {"resource.kubernetes.io/admin-access": "true"}
    namespaces = [namespace("gpu-operator", admin), namespace("vision", {}), namespace("ml", {})]
    kubectl("apply", "--server-side", "-f", "-", stdin=as_stdin(namespaces))
    create(kubectl, *dra.sample_objects(shared))
    account = dra_installed("deployment")["spec"]["template"]["spec"]["serviceAccountName"]
    (token := tmp_path / "token").write_text(kubectl("create", "token", "-n", "restricted", account).stdout)
    server = json.loads(kubeconfig.read_text())["clusters"][0]["cluster"]
    address = urlsplit(server["server"])
    in_a_pod = {"KUBERNETES_SERVICE_HOST": address.hostname, "KUBERNETES_SERVICE_PORT": str(address.port)}
    flags = "--token-file", token, "--ca-file", server["certificate-authority"]

    def total(page, figure):
        return round(sum(dra.samples(page, figure).values()), 9)

    script = dra_installed("configmap")["data"]["dra-exporter.py"]
    with dra.running_exporter(*flags, script=script, env=in_a_pod) as exporter:
        page = exporter.synced_page()
        figures = [total(page, figure) for figure in ("cards", "held_cards", "pending_cards")]
        assert figures == pytest.approx([3, 1 + 3 / 7, 2])
        checked = subprocess.run([promtool3, "check", "metrics"], input=page, capture_output=True, text=True)
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")

        # The watch brings fields that are behind feature gates, as the real server writes them.
        memory = {"memory": {"value": "80Gi"}}
        devices = [
            dra.card("gpu-0", "GPU-a", allowMultipleAllocations=True, capacity=memory),
            dra.card("gpu-1", "GPU-b", taints=dra.taint()),
        ]
        share = {"shareID": "0a1b2c3d-0000-4000-8000-000000000000", "consumedCapacity": {"memory": "20480Mi"}}
        create(
            kubectl,
            dra.resource_slice("n2", devices),
            dra.device_class("own", f"device.driver == '{dra.DRIVER}'"),
            dra.held_claim("quarter", "n2", ["gpu-0"], ["p"], **share),
            dra.pending_claim("by-own-class", dra.request("own", count=5)),
        )
        kubectl("delete", "-n", "vision", "resourceclaim", "waiting", "slice")
        expected = {"cards": 5, "offered_cards": round(2 + 4 / 7 + 1, 9), "held_cards": 1.25, "pending_cards": 5}
        exporter.page_when(lambda page: {figure: total(page, figure) for figure in expected} == expected)
        assert exporter.log.count("Listed") == 3
        assert "Cannot" not in exporter.log

    user = f"--as=system:serviceaccount:restricted:{account}"
    for refused in ("delete resourceclaims", "create resourceslices", "list secrets", "list pods"):
        assert kubectl("auth", "can-i", user, "-A", *refused.split(), check=False).stdout.strip() == "no"


def test_the_dra_exporters_pod_is_restricted_and_is_pruned_with_its_pool(
    kubectl, kubeconfig, dra_installed, program, tmp_path
):
    template = dra_installed("deployment")["spec"]["template"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "exporter"}, "spec": template["spec"]}
    admit = "create", "-n", "restricted", "--dry-run=server", "-f", "-"
    kubectl(*admit, stdin=json.dumps(pod))
    del pod["spec"]["securityContext"]
    assert "violates PodSecurity" in kubectl(*admit, stdin=json.dumps(pod), check=False).stderr

    def left():
        kinds = "clusterroles,clusterrolebindings,serviceaccounts,configmaps,deployments"
        return kubectl("get", "-n", "restricted", kinds, "-o", "name").stdout.count("/fleetgen-dra\n")

    assert left() == 5
    out = unpack(result := compiled(tmp_path, spec(None, {"stack": {"namespace": "restricted"}})), tmp_path / "without")
    for command in apply_lines(result):
        kubectl(*shlex.split(command)[1:], cwd=out)
    (prune,) = re.findall(r"(?s)```sh\n(current=.*?)```", result.files["README.md"].decode())
    path = os.pathsep.join([str(program("kubectl").parent), os.environ["PATH"]])
    environment = {"KUBECONFIG": str(kubeconfig), "HOME": str(tmp_path), "PATH": path}
    subprocess.run(["sh", "-c", prune], cwd=out, env=environment, check=True, capture_output=True)
    assert left() == 0
