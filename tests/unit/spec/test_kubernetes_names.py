"""Names that the schema accepts and that Helm or Kubernetes does not. The verdicts are those of kube-apiserver 1.34."""

import pytest

from fleetgen.compiler import all_sections
from fleetgen.load import load
from tests.support import POOL, spec, write_spec

WARNING = [("spec/refused-name", True)]


def problems(folder, data):
    return load(write_spec(folder, data), all_sections())[1]


def verdict(folder, data):
    return [(problem.id, problem.warning) for problem in problems(folder, data)]


def hub(url="https://hub.example.com", **ingress):
    return spec(hub={"cluster": "east", "url": url, "ingress": {"class": "nginx", **ingress}})


def test_a_release_that_helm_cannot_install_is_refused_with_the_reason(tmp_path):
    assert problems(tmp_path, spec(cluster={"stack": {"release": "a" * 53}})) == []
    (problem,) = problems(tmp_path, spec(cluster={"stack": {"release": "a" * 54}}))
    assert (problem.id, problem.warning) == ("stack/long-release", False)
    assert problem.cause == "`release` has 54 characters, and Helm takes at most 53"
    assert "release: aaa" in problem.at.source_line


@pytest.mark.parametrize(
    ("mode", "release", "expected"),
    [
        ("existing", "a" * 53, []),
        ("existing", "a" * 54, WARNING),  # it may be only a label, and have worked
        ("managed", "1kps", WARNING),
        ("existing", "1kps", []),
        ("managed", "a" * 64, [("spec/bad-value", False)]),
        ("exsting", "a" * 54, [("spec/bad-value", False)]),
    ],
)
def test_other_release_names(tmp_path, mode, release, expected):
    assert verdict(tmp_path, spec(cluster={"stack": {"mode": mode, "release": release}})) == expected


OBJECT_NAMES = {
    "storage class": lambda name: spec(deploy={"storage_class": name}),
    "a cluster's storage class": lambda name: spec(cluster={"deploy": {"storage_class": name}}),
    "pull secret": lambda name: spec(deploy={"pull_secrets": ["fine", name]}),
    "ingress class": lambda name: hub(**{"class": name}),
}


@pytest.mark.parametrize("using", OBJECT_NAMES.values(), ids=OBJECT_NAMES)
def test_the_name_of_an_object(tmp_path, using):
    for name in "gp3", "a.b-c":
        assert verdict(tmp_path, using(name)) == []
    for name in "Fast", "fast_ssd", "a..b", "a.-b":
        assert verdict(tmp_path, using(name)) == WARNING


LABEL_KEYS = {
    "stack label": lambda key: spec(cluster={"stack": {"labels": {key: "x"}}}),
    "pool selector": lambda key: spec({"train": POOL | {"selector": {key: "x"}}}),
    "toleration": lambda key: spec(deploy={"tolerations": [{"key": key}]}),
    "annotation": lambda key: hub(annotations={key: "x"}),
    "team label": lambda key: spec(team_label=key),
}


@pytest.mark.parametrize("using", LABEL_KEYS.values(), ids=LABEL_KEYS)
def test_the_prefix_of_a_key(tmp_path, using):
    for key in "a..b", "a.b-c/Name":
        assert verdict(tmp_path, using(key)) == []
    for key in "a..b/x", "a-.b/x":
        assert verdict(tmp_path, using(key)) == WARNING
    assert verdict(tmp_path, using("Upper/x")) == [("spec/bad-value", False)]


@pytest.mark.parametrize("host", ["10.0.0.1:8443", "[::1]", "Hub.example.com", "hub_1.example.com", "example.com."])
def test_the_host_of_the_hubs_ingress(tmp_path, host):
    assert verdict(tmp_path, hub(f"https://{host}/gpu")) == WARNING
    assert verdict(tmp_path, spec(hub={"cluster": "east", "url": f"https://{host}"})) == []


def test_a_host_with_a_port_and_a_path_is_fine(tmp_path):
    assert verdict(tmp_path, hub("https://hub.example.com:8443/GPU_data")) == []


@pytest.mark.parametrize(
    ("length", "selector", "expected"), [(56, None, []), (57, None, WARNING), (57, {"a": "b"}, [])]
)
def test_a_product_label_that_its_suffix_makes_too_long(tmp_path, length, selector, expected):
    pool = POOL | {"model": "X" * length, "sharing": {"replicas": 2}, "selector": selector}  # which adds `-SHARED`
    assert verdict(tmp_path, spec({"train": pool}, models={"X" * length: {"profiling": True}})) == expected


def test_an_unknown_model_gets_only_its_error(tmp_path):
    assert verdict(tmp_path, spec({"train": POOL | {"model": "NVIDIA Z9"}})) == [("pool/unknown-model", False)]
