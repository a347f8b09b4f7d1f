"""dcgm-exporter's values, monitor and warnings for pools that NVIDIA's device plugin does not hand out."""

import re
from itertools import product

import pytest
import yaml

from fleetgen.commands.diff.nvidia_risks import exporter_risks
from tests.support import POOL, ROOT, compiled, example, spec

CLAIMS = POOL | {"selector": {"pool": "claims"}, "allocation": "dra"}
SLICED = CLAIMS | {"mig": {"strategy": "mixed", "profiles": {"3g.40gb": 2}}}
PLUGIN = POOL | {"selector": {"pool": "plugin"}}
BESIDE = {"claims": CLAIMS, "plugin": PLUGIN}
DRA_MODE = {"gpuCluster": {"deployCR": True}, "clusterPolicy": {"deployCR": False}}
PLUGIN_OFF = {"devicePlugin": {"enabled": False}}
DRA_ON = {"name": "KUBERNETES_ENABLE_DRA", "value": "true"}


def operator(values=None, version="v26.7.0"):
    return {"gpu_operator": {"version": version, **({"values": values} if values else {})}}


def chart(**keys):
    return {"exporter": {"install": "chart", **keys}}


def build(folder, pools, cluster):
    data = spec(pools)
    data["clusters"]["east"] = {"pools": pools, **cluster}
    return compiled(folder, data)


def read(result, path, cluster="east"):
    return list(yaml.safe_load_all(result.files[f"clusters/{cluster}/{path}"]))


def warnings(result):
    return [f"{problem.id}: {problem.cause} {problem.fix}" for problem in result.warnings]


@pytest.fixture(scope="module")
def both():
    return example(ROOT / "specs/dra.yaml")


@pytest.mark.parametrize("cluster", ["all-dra", "beside"])
def test_one_monitor_finds_the_exporter_in_either_mode_and_no_value_chooses_the_mode(both, cluster):
    (monitor,) = read(both, "manifests/dcgm-exporter-monitor.yaml", cluster)
    apps = ["nvidia-dcgm-exporter", "nvidia-dcgm-exporter-dra"]
    assert monitor["spec"]["selector"] == {"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]}
    assert [endpoint["port"] for endpoint in monitor["spec"]["endpoints"]] == ["gpu-metrics"]
    assert list(read(both, "values/gpu-operator.yaml", cluster)[0]) == ["dcgmExporter"]
    assert warnings(both) == []


@pytest.mark.parametrize(
    ("pod", "holds"),
    [
        ("nvidia-dcgm-exporter-dra-b2x9z", False),
        ("nvidia-dcgm-dra-7kq2m", False),
        ("nvidia-dra-validator-x4d8n", False),
        ("trainer-0", True),
    ],
)
def test_the_operators_pods_with_admin_claims_are_stored_as_no_holder(both, pod, holds):
    (monitor,) = read(both, "manifests/dcgm-exporter-monitor.yaml", "all-dra")
    labels = {"namespace": "ns", "pod": pod, "container": "main"}
    for step in monitor["spec"]["endpoints"][0]["metricRelabelings"]:
        if step.get("sourceLabels") == ["pod"] and re.fullmatch(step["regex"], labels["pod"]):
            labels[step["targetLabel"]] = step["replacement"]
    assert list(map(bool, labels.values())) == [holds] * 3


def test_an_operator_that_may_be_in_dra_mode_is_only_patched_with_the_users_values(both, tmp_path):
    unsaid = build(tmp_path, {"claims": CLAIMS}, operator())
    for result, name, theirs in (
        (both, "all-dra", "SPEC_DIR/dra/gpu-operator.yaml"),
        (unsaid, "east", "YOUR_VALUES.yaml"),
    ):
        commands = re.findall(r"helm upgrade[^\n]* gpu-operator .*\n.*", result.files["README.md"].decode())
        (patch,) = (command for command in commands if f"clusters/{name}/" in command)
        assert "--install" not in patch
        assert f"-f {theirs} -f clusters/{name}/" in patch
        assert DRA_ON not in read(result, "values/gpu-operator.yaml", name)[0]["dcgmExporter"]["env"]
        assert f"clusters/{name}/manifests/dcgm-exporter-rights.yaml" not in result.files


def test_beside_the_device_plugin_the_exporter_gets_its_rights_before_its_variable(both):
    values = read(both, "values/gpu-operator.yaml", "beside")[0]["dcgmExporter"]
    assert values["env"].count(DRA_ON) == 1
    assert values["enablePodUID"] is True
    role, binding = read(both, "manifests/dcgm-exporter-rights.yaml", "beside")
    assert role["rules"] == [
        {"apiGroups": ["resource.k8s.io"], "resources": ["resourceslices"], "verbs": ["get", "list", "watch"]}
    ]
    assert binding["roleRef"]["name"] == role["metadata"]["name"]
    assert binding["subjects"] == [
        {"kind": "ServiceAccount", "name": "nvidia-dcgm-exporter", "namespace": "gpu-operator"}
    ]
    readme = both.files["README.md"].decode()
    assert readme.count("nvidia.com/gpu.deploy.device-plugin=false") == 1
    assert readme.index("beside/manifests/dcgm-exporter-rights.yaml") < readme.index("-f clusters/beside/values/gpu-op")


@pytest.mark.parametrize(
    ("pools", "cluster", "enabled", "warned"),
    [
        ({"claims": CLAIMS}, operator(DRA_MODE), False, None),
        ({"claims": CLAIMS}, operator(PLUGIN_OFF), True, None),
        (BESIDE, operator({"dcgmExporter": {"env": [DRA_ON]}}), True, None),
        (BESIDE, operator({"dcgmExporter": {"enablePodUID": False}}), False, None),
        (BESIDE | {"claims": SLICED}, operator(version="v26.3.3"), False, "equal-instances: .* 4.8.3"),
        ({"claims": SLICED}, chart(version="4.8.3"), True, None),
        ({"claims": CLAIMS}, chart(), False, None),
        ({"claims": CLAIMS}, chart(values={"kubernetesDRA": {"enabled": True}}), True, "may never start"),
        ({"claims": SLICED}, operator(DRA_MODE), False, "no-whole-card: .*`claims`"),
        ({"claims": CLAIMS}, operator(DRA_MODE | {"dcgmExporter": {"env": [DRA_ON]}}), True, "twice"),
        (BESIDE, operator(DRA_MODE), False, "no device plugin for `plugin`"),
        ({"claims": CLAIMS}, operator({"gpuCluster": {"deployCR": True}}, "v26.3.3"), False, "has no DRA mode"),
        ({"claims": CLAIMS}, operator({"gpuCluster": {"deployCR": True}}), False, "refuses to render"),
        ({"claims": POOL | {"allocation": "dra"}}, operator(), False, "unlabelled-pool: .*`selector`"),
    ],
)
def test_claims_are_named_only_where_the_exporter_is_sure_to_start(tmp_path, pools, cluster, enabled, warned):
    result = build(tmp_path, pools, cluster)
    (values,) = read(result, f"values/{'dcgm-exporter' if 'exporter' in cluster else 'gpu-operator'}.yaml")
    environment = values["extraEnv"] if "exporter" in cluster else values["dcgmExporter"]["env"]
    assert environment.count(DRA_ON) + values.get("kubernetesDRA", {}).get("enabled", 0) == enabled
    given = cluster.get("gpu_operator", {}).get("values", {})
    assert [values.get(key) for key in DRA_MODE] == [given.get(key) for key in DRA_MODE]
    found = [text for text in warnings(result) if not re.search("missing-field|unseen-lists|row remaps", text)]
    assert len(found) == bool(warned), found
    assert not warned or re.search(warned, found[0])


def test_diff_names_a_change_of_the_operators_mode(tmp_path):
    sides = [build(tmp_path, {"claims": CLAIMS}, operator(values)) for values in (PLUGIN_OFF, DRA_MODE)]
    (risk,) = exporter_risks(*(side.plan.fleet.clusters[0] for side in sides), *sides)
    assert "replaces its device plugin with the DRA driver" in risk


def test_hamis_replicas_are_not_the_exporters(tmp_path):
    result = build(tmp_path, {"split": PLUGIN | {"allocation": "hami"}}, operator())
    assert b"VIRTUAL_GPUS" not in result.files["clusters/east/values/gpu-operator.yaml"]
    assert warnings(result) == []


def test_the_chart_runs_on_claimed_nodes_and_keeps_off_those_for_virtual_machines(tmp_path):
    vms = POOL | {"allocation": "passthrough"}
    pools = {
        "first": POOL | {"selector": {"rack": "a"}},
        "vms": vms | {"selector": {"use": "vm", "zone": "x"}},
        "claims": CLAIMS,
        "more-vms": vms | {"selector": {"use": "kata"}},
    }
    affinity = read(build(tmp_path, pools, chart()), "values/dcgm-exporter.yaml")[0]["affinity"]["nodeAffinity"]
    terms = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]

    def holds(rule, labels):
        if rule["operator"] == "Exists":
            return bool(labels.get(rule["key"]))
        return (labels.get(rule["key"]) in rule["values"]) == (rule["operator"] == "In")

    choices = {
        "rack": ["a"],
        "use": ["vm", "kata"],
        "zone": ["x"],
        "pool": ["claims"],
        "nvidia.com/gpu.present": ["true"],
    }
    for picked in product(*([*values, None] for values in choices.values())):
        labels = dict(zip(choices, picked, strict=True))
        owner = next((name for name, pool in pools.items() if pool["selector"].items() <= labels.items()), None)
        wanted = owner in ("first", "claims") if owner else bool(labels["nvidia.com/gpu.present"])
        assert any(all(holds(rule, labels) for rule in term["matchExpressions"]) for term in terms) == wanted, labels
