"""Each example goes into a real API server, and so does each ordinary change to a spec. The DRA exporter reads it.

The server runs no controller, so the StatefulSets that the operator would make are judged by their claim templates.
"""

import copy
import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import closing
from functools import partial
from urllib.parse import urlsplit

import pytest
import yaml

from fleetgen.commands.diff.leftovers import leftovers
from fleetgen.commands.diff.volumes import volume_risks
from fleetgen.process import programs, servers
from tests.support import EXAMPLES, POOL, ROOT, compiled, dra, example, spec, spec_changes
from tests.support.backends import BACKENDS
from tests.support.installs import Installer, ObjectId, applied_in, apply_lines, commands_under, sections
from tests.support.kubernetes import api_server
from tests.support.outputs import claim_templates

pytestmark = pytest.mark.long(seconds=60)

MANAGED_BY = "app.kubernetes.io/managed-by"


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


@pytest.fixture(scope="module")
def server(kubectl, kubeconfig):
    with closing(Installer(kubeconfig)) as installer:
        yield installer


@pytest.fixture(scope="module")
def shell(kubeconfig, program, tmp_path_factory):
    """Runs a README's commands in a folder that has the output's manifests."""
    path = os.pathsep.join([str(program("kubectl").parent), os.environ["PATH"]])
    environment = {"KUBECONFIG": str(kubeconfig), "HOME": str(tmp_path_factory.mktemp("home")), "PATH": path}

    def run(result, commands):
        out = unpack_manifests(result, tmp_path_factory.mktemp("output"))
        done = subprocess.run(["sh", "-ec", commands], cwd=out, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def unpack_manifests(result, folder):
    """Writes only the manifests, since the rules' tests take seconds to render."""
    servers.unpack({path: result.files[path] for path in result.files if "/manifests/" in path}, folder)
    return folder


def update(server, old, new, cluster):
    """Applies `new` over `old`, and deletes what has left. Returns the server's complaints."""
    was, now = applied_in(old, cluster), applied_in(new, cluster)
    complaints = server.apply(now)
    gone, said = was.keys() - now.keys(), "\n".join(leftovers(old, new))
    pruned = sections(new).get("Remove what an update drops", "").replace(",", " ").split()
    for key in gone:
        ours = key.name.startswith("fleetgen-") and was[key]["metadata"]["labels"][MANAGED_BY] == "fleetgen"
        assert f"`{key.name}`" in said or (ours and server.resource(key)["name"] in pruned), key
    server.delete(gone)
    return complaints


def there_and_back(server, before, after):
    for cluster in (cluster.name for cluster in before.plan.clusters):
        assert server.apply(applied_in(before, cluster)) == {}
        assert update(server, before, after, cluster) == {}
        assert update(server, after, before, cluster) == {}
    was, now = claim_templates(before), claim_templates(after)
    assert {place: now.get(place, template) for place, template in was.items()} == was


class SpecLoader(yaml.SafeLoader):
    """Leaves a time as the text that it is."""


SpecLoader.add_constructor("tag:yaml.org,2002:timestamp", SpecLoader.construct_scalar)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_installed_and_gains_and_loses_nodes_a_team_a_source_a_label_and_tiers(server, path, tmp_path):
    before, data = example(path), yaml.load(path.read_text(), SpecLoader)
    kustomizations = {file.rpartition("/")[0] for file in before.files if file.endswith("/kustomization.yaml")}
    assert {line.split()[-1] for line in apply_lines(before.files["README.md"].decode())} == kustomizations
    for change in (spec_changes.grow, spec_changes.add_team, spec_changes.add_source, spec_changes.add_pod_label):
        change(data)
    if all(cluster.stack.kube_prometheus for cluster in before.plan.fleet.clusters):
        spec_changes.add_tiers(data)
    there_and_back(server, before, compiled(shutil.copytree(ROOT / "specs", tmp_path / "specs"), data))
    # The next test's fleet is another, and may have other claim templates.
    applied = (key for cluster in before.plan.clusters for key in applied_in(before, cluster.name))
    server.delete({key for key in applied if key.kind == "StatefulSet"})


def test_a_misspelt_field_is_refused(server, tmp_path):
    objects = applied_in(compiled(tmp_path, spec()), "east")
    (key,) = (key for key in objects if key.kind == "ServiceMonitor")
    misspelt = json.loads(json.dumps(objects[key]).replace("sourceLabels", "source_labels"))
    assert "source_labels" in server.apply({key: misspelt})[key]


THANOS = spec(
    {"train": POOL | {"nodes": 64, "gpus_per_node": 8}},
    teams={"vision": {"namespaces": ["vision"]}},
    hub={"cluster": "east"},
    retention=BACKENDS["thanos"],
)
COMPACTOR = ObjectId("apps/v1", "StatefulSet", "monitoring", "fleetgen-thanos-compact")
REPLACE_STEP = "Make way for Thanos' StatefulSets"
CHANGES = {
    "ten times the nodes": partial(spec_changes.grow, factor=10),
    "a pool": spec_changes.add_pool,
    "a cluster": spec_changes.add_cluster,
    "a receiver": spec_changes.add_receiver,
    "longer retention": spec_changes.keep_longer,
    "isolated teams": spec_changes.setting(isolation={}),
    "another backend": spec_changes.setting(retention={}),
    "a shorter interval": spec_changes.setting(collection={"interval": "15s"}),
    "other nodes and images": spec_changes.setting(deploy={"registry": "r.example.com", "node_selector": {"a": "b"}}),
    "no hub": lambda data: data.pop("hub"),
}


@pytest.fixture(scope="module")
def thanos(tmp_path_factory):
    """Compiles a spec with Thanos, after some changes."""

    def changed(*changes):
        data = copy.deepcopy(THANOS)
        for change in changes:
            change(data)
        return compiled(tmp_path_factory.mktemp("spec"), data)

    return changed


@pytest.fixture(scope="module")
def plain_thanos(thanos):
    return thanos()


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_and_its_opposite_apply_without_any_step(server, plain_thanos, thanos, change):
    there_and_back(server, plain_thanos, thanos(CHANGES[change]))


def test_a_new_size_and_class_apply_after_the_step_that_diff_names(server, shell, plain_thanos, thanos):
    sizes = {"thanos_compact": 1024, "thanos_ruler": 5, "raw": 50}
    after = thanos(spec_changes.setting(budgets={"volumes_gib": sizes}, deploy={"storage_class": "fast"}))
    assert server.apply(applied_in(plain_thanos, "east")) == {}
    refused = update(server, plain_thanos, after, "east")
    assert sorted(key.name for key in refused) == ["fleetgen-thanos-compact", "fleetgen-thanos-store"]
    for key in refused:
        assert any(key.name in line and REPLACE_STEP in line for line in volume_risks(plain_thanos, after))
    shell(after, commands_under(after, REPLACE_STEP))
    assert server.apply(applied_in(after, "east")) == {}
    server.delete(refused)


def bound_claim(name, labels, size):
    claim = {"storageClassName": "grows", "volumeName": name, "accessModes": ["ReadWriteOnce"]}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "monitoring", "labels": labels},
        "spec": claim | {"resources": {"requests": {"storage": size}}},
        "status": {"phase": "Bound"},
    }


def test_an_install_whose_templates_followed_the_fleet_is_taken_over_and_keeps_its_claims(
    server, kubectl, shell, thanos
):
    """The first release wrote the same StatefulSets, but sized their claim templates from the fleet."""
    after = thanos(lambda data: data["clusters"]["east"]["pools"]["train"].update(nodes=160))
    objects, store = applied_in(after, "east"), COMPACTOR._replace(name="fleetgen-thanos-store")
    released = copy.deepcopy(objects[COMPACTOR])
    released["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] = "130Gi"
    server.delete([COMPACTOR])
    assert server.apply({COMPACTOR: released, store: objects[store]}) == {}
    growing = {"metadata": {"name": "grows"}, "provisioner": "example.com/none", "allowVolumeExpansion": True}
    create(
        kubectl,
        {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", **growing},
        bound_claim("compact", released["spec"]["selector"]["matchLabels"], "130Gi"),
        bound_claim("store", objects[store]["spec"]["selector"]["matchLabels"], "1Ti"),
        bound_claim("raw", {"operator.prometheus.io/name": "kps-kube-prometheus-stack-prometheus"}, "10Gi"),
        bound_claim("another", {"operator.prometheus.io/name": "another"}, "1Gi"),
    )
    assert list(server.apply(objects)) == [COMPACTOR]

    assert shell(after, commands_under(after, REPLACE_STEP)).count("deleted") == 1
    assert (bool(server.get(COMPACTOR)), bool(server.get(store))) == (False, True)
    assert server.apply(objects) == {}
    # A StatefulSet starts no pod while one of its name exists, and takes over the claim of its name.
    replaced = server.get(COMPACTOR)["spec"]
    assert (replaced["replicas"], replaced["volumeClaimTemplates"][0]["metadata"]["name"]) == (1, "data")
    assert replaced["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Retain"

    said = shell(after, "exec 2>&1\n" + commands_under(after, "Volumes"))
    assert re.findall("No claim has the label (.*) yet", said) == ["thanos-ruler=fleetgen-thanos-ruler"]
    claims = json.loads(kubectl("get", "pvc", "-n", "monitoring", "-o", "json").stdout)["items"]
    east = json.loads(after.files["budget.json"])["clusters"]["east"]
    assert {claim["metadata"]["name"]: claim["spec"]["resources"]["requests"]["storage"] for claim in claims} == {
        "compact": f"{east['tiers']['thanos compact']['volume_gib']}Gi",
        "raw": f"{east['volume_gib']}Gi",
        "store": "1Ti",
        "another": "1Gi",
    }
    assert (east["tiers"]["thanos compact"]["volume_gib"] > 130, east["volume_gib"] > 10) == (True, True)


def as_stdin(objects):
    return "".join(map(json.dumps, objects))


def namespace(name, labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def create(kubectl, *objects):
    """Creates objects. The server takes a claim's status only in a request of its own."""
    kept = "name", "namespace", "labels"
    named = [o | {"metadata": {key: o["metadata"].get(key) for key in kept}} for o in objects]
    kubectl("create", "-f", "-", stdin=as_stdin(named))
    if allocated := [item for item in named if item.get("status")]:
        kubectl("replace", "--subresource=status", "-f", "-", stdin=as_stdin(allocated))


@pytest.fixture(scope="module")
def dra_installed(kubectl, tmp_path_factory):
    """A cluster's manifests with the DRA exporter, applied in a namespace that admits only restricted pods."""
    stack = {"stack": {"namespace": "restricted"}}
    folder = tmp_path_factory.mktemp("dra")
    out = unpack_manifests(result := compiled(folder, spec({"claims": dra.DRA_POOL}, stack)), folder)
    levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    kubectl("apply", "--server-side", "-f", "-", stdin=as_stdin([namespace("restricted", levels)]))
    kubectl(*shlex.split(apply_lines(result.files["README.md"].decode())[0])[1:], "--validate=strict", cwd=out)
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
    kubectl, server, shell, dra_installed, tmp_path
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
    result = compiled(tmp_path, spec(None, {"stack": {"namespace": "restricted"}}))
    objects = applied_in(result, "east")
    assert server.apply(objects, store_all=True) == {}
    shell(result, commands_under(result, "Remove what an update drops"))
    assert all(map(server.get, objects))
    assert left() == 0
