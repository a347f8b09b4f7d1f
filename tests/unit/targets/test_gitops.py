"""Argo CD's and Flux's objects install what the README does, in its order."""

import re

import pytest

from tests.support.outputs import documents
from tests.support.specs import POOL, compiled, refusal, spec

GIT = {"repository": "ssh://git@git.example.com/platform.git", "path": "./gpu/out/", "argo_cd": True, "flux": True}
STORE = {"url": "https://store.example.com/api/v1/push", "auth": {"token": {"secret": "store", "key": "token"}}}
STACK = "kube-prometheus-stack"
SPECS = {
    "managed": (
        spec(
            {"train": POOL, "amd": POOL | {"model": "mi300x"}},
            teams={"vision": {"namespaces": ["vision"]}},
            isolation={"grafana": {"vision": {"namespace": "vision"}}},
        ),
        [
            STACK,
            "gpu-operator",
            "amd-exporter-manifests",
            "amd-gpu-operator",
            "manifests",
            "fleet-manifests",
            "grafana-vision",
        ],
    ),
    "existing": (spec(cluster={"stack": {"mode": "existing"}}), ["manifests", "fleet-manifests"]),
    "plain": (
        spec(cluster={"stack": {"mode": "plain"}}),
        ["manifests"],
    ),
    "alloy, mirrored": (
        spec(
            cluster={"stack": {"mode": "alloy", "destination": STORE}},
            deploy={"charts": "oci://mirror.example.com/charts"},
        ),
        ["prometheus-operator-crds", "k8s-monitoring", "gpu-operator", "manifests"],
    ),
}


@pytest.fixture(scope="module", params=SPECS)
def built(request, tmp_path_factory):
    data, order = SPECS[request.param]
    return compiled(tmp_path_factory.mktemp("gitops"), data | {"gitops": GIT}), order


def in_readme(result):
    """What the README's commands install: (release, namespace, version, files) of each chart, and the folders."""
    text = result.files["README.md"].decode().replace("\\\n", "")
    charts = {
        (name, re.search(r"--namespace (\S+)", rest)[1], re.search(r"--version (\S+)", rest)[1], files(rest))
        for name, rest in re.findall(r"(?m)^helm upgrade --install (\S+) (.*)", text)
    }
    return charts, dict(map(reversed, re.findall(r"(?m)^kubectl apply --server-side --namespace (\S+) -k (\S+)", text)))


def files(command):
    return tuple(re.findall(r"(?:-f |--set-file \S+=)(\S+)", command))


def stays(name):
    """Whether pruning must leave it installed."""
    return "operator" in name or name in (STACK, "k8s-monitoring")


def in_output(path):
    return re.fullmatch(r"(?:\$output/|\./)?gpu/out/(.+)", path)[1]


def objects_at(result, path):
    return [
        entry for file in result.files if file.startswith(f"{in_output(path)}/") for entry in documents(result, file)
    ]


def test_argo_cd_installs_what_the_readme_does(built):
    result, order = built
    (root,) = documents(result, "clusters/east/argo-cd.yaml")
    applications = objects_at(result, root["spec"]["source"]["path"])
    charts, folders = set(), {}
    for spec_ in (application["spec"] for application in applications):
        namespace = spec_["destination"]["namespace"]
        if "source" in spec_:
            folders[in_output(spec_["source"]["path"])] = namespace
        else:
            chart, helm = spec_["sources"][0], spec_["sources"][0]["helm"]
            paths = [*helm["valueFiles"], *(entry["path"] for entry in helm.get("fileParameters", ()))]
            charts.add((helm["releaseName"], namespace, chart["targetRevision"], tuple(map(in_output, paths))))
            assert not chart["repoURL"].startswith("oci://")
        assert spec_["syncPolicy"]["automated"]["prune"]
        assert "ServerSideApply=true" in spec_["syncPolicy"]["syncOptions"]
    assert (charts, folders) == in_readme(result)
    own = {entry["metadata"]["name"].removeprefix("fleetgen-lab-east-"): entry["metadata"] for entry in applications}
    assert [own[name]["annotations"]["argocd.argoproj.io/sync-wave"] for name in order] == list(
        map(str, range(len(own)))
    )
    assert all(("finalizers" in metadata) != stays(name) for name, metadata in own.items())


def test_flux_installs_what_the_readme_does(built):
    result, order = built
    _, root = documents(result, "clusters/east/flux.yaml")
    objects = objects_at(result, root["spec"]["path"])
    by_name = {(entry["kind"], entry["metadata"]["name"]): entry.get("spec") for entry in objects}
    namespaces = {name for kind, name in by_name if kind == "Namespace"}
    charts, folders = in_readme(result)
    assert sum(kind == "Kustomization" for kind, _ in by_name) == len(order) == len(charts) + len(folders)
    for before, name in zip([None, *order], order, strict=False):
        stage = by_name["Kustomization", f"fleetgen-{name}"]
        assert (stage["prune"], stage.get("dependsOn")) == (True, before and [{"name": f"fleetgen-{before}"}])
        if namespace := folders.get(in_output(stage["path"])):
            assert namespace in namespaces
            assert name != "fleet-manifests" or stage["targetNamespace"] == namespace
            continue
        values, release = objects_at(result, stage["path"])
        helm = release["spec"]
        source = helm.get("chartRef") or helm["chart"]["spec"]["sourceRef"]
        version = (
            by_name[source["kind"], source["name"]].get("ref", {}).get("semver") or helm["chart"]["spec"]["version"]
        )
        (paths,) = (own[3] for own in charts if own[:3] == (helm["releaseName"], helm["targetNamespace"], version))
        given = [values["data"][entry.get("valuesKey", "values.yaml")] for entry in helm["valuesFrom"]]
        assert given == [result.files[path].decode() for path in paths]
        assert stage["wait"]
        assert ("annotations" in release["metadata"]) == stays(name)
        namespaces.add(helm["targetNamespace"])


def test_the_readme_applies_every_kustomization_server_side(built):
    """A client-side apply copies each object into an annotation, which holds only 256 KiB."""
    result, _ = built
    folders = {path.rpartition("/")[0] for path in result.files if path.endswith("/kustomization.yaml")}
    assert folders == set(in_readme(result)[1])


def test_a_central_argo_cd_sends_a_clusters_applications_to_its_destination(tmp_path):
    result = compiled(tmp_path, spec(gitops=GIT | {"flux": False, "argo_cd": {"destinations": {"east": "prod-1"}}}))
    applications = documents(result, "clusters/east/argo-cd/applications.yaml")
    assert {entry["spec"]["destination"].get("name") for entry in applications} == {"prod-1"}
    assert "server" in documents(result, "clusters/east/argo-cd.yaml")[0]["spec"]["destination"]
    assert not [path for path in result.files if "flux" in path]


@pytest.mark.parametrize(
    ("gitops", "area"),
    [
        ({"repository": GIT["repository"], "path": "out"}, "gitops/no-tool"),
        (GIT | {"argo_cd": {"destinations": {"eats": "prod-1"}}}, "gitops/unknown-cluster"),
        (GIT | {"argo_cd": {"destinations": {"east": "a", "west": "a"}}}, "gitops/destination"),
        (GIT | {"path": "../out"}, "spec/"),
        (GIT | {"repository": "https://user:token@git.example.com/a.git"}, "spec/"),
    ],
)
def test_mistakes_are_refused(tmp_path, gitops, area):
    (problem,) = refusal(tmp_path, spec(gitops=gitops))
    assert problem.id.startswith(area)
