"""What an output installs for AMD's exporter. The expected names are those of AMD's charts and operator, v1.5.1."""

import json
import re
import shlex

import pytest

from fleetgen.commands.diff.risks import risks
from tests.support import POOL, ROOT, compiled, documents, example, refusal
from tests.support.charts import nested, values_of

MI300X = {"model": "mi300x", "nodes": 2, "gpus_per_node": 8}
SELECTED = MI300X | {"selector": {"pool": "amd"}}
EXPORTER = "deviceConfig.spec.metricsExporter"
PHYSICAL, VIRTUAL = "feature.node.kubernetes.io/amd-gpu", "feature.node.kubernetes.io/amd-vgpu"
MIRROR = {"registry": "mirror.example.com/hub", "pull_secrets": ["one", "two"]}
OWN_CONFIG = {
    "CommonConfig": {"MetricsFieldPrefix": "acme_"},
    "GPUConfig": {"Fields": ["gpu_vcn_activity"], "HealthThresholds": {"GPU_ECC_UNCORRECT_UMC": 3}},
}


def amd(pool=MI300X, top=(), **cluster):
    return {"name": "lab", "clusters": {"east": {"pools": {"train": pool}, **cluster}}, **dict(top)}


def operator(flat, pool=MI300X, **cluster):
    return amd(pool, amd_gpu_operator={"values": nested(flat)}, **cluster)


def chart(flat, **keys):
    return amd(SELECTED, amd_exporter={"install": "chart", "values": nested(flat)}, **keys)


def config_map(result):
    return documents(result, "clusters/east/amd-exporter/manifests/config.yaml")[0]


def config(result):
    return json.loads(config_map(result)["data"]["config.json"])


def monitor(result):
    return documents(result, "clusters/east/manifests/scrape-amd-exporter.yaml")[0]["spec"]


def readme(result):
    return result.files["README.md"].decode()


def patches(result):
    """The DeviceConfig and the patch of each `kubectl patch` in the README, as a shell would read them."""
    commands = map(shlex.split, re.findall(r"^kubectl patch .*\\\n.*", readme(result), re.M))
    return [(words[3], json.loads(words[-1])) for words in commands]


def warnings(result):
    """All but the one that every AMD pool gets."""
    return [(problem.id, problem.cause) for problem in result.warnings if problem.id != "hardware/no-sm-activity"]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("amd"), amd())


def test_a_model_alone_installs_the_operator_and_touches_only_its_exporter(plain):
    exporter = {
        "enable": True,
        "image": "docker.io/rocm/device-metrics-exporter:v1.5.1",
        "config": {"name": config_map(plain)["metadata"]["name"]},
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
        "prometheus": {"serviceMonitor": {"enable": False}},
    }
    assert values_of(plain, "amd-gpu-operator") == [nested({EXPORTER: exporter})]
    assert patches(plain)[0] == ("default", {"spec": {"metricsExporter": exporter}})
    assert monitor(plain)["selector"] == {"matchLabels": {"app.kubernetes.io/service": "default-metrics-exporter"}}
    assert monitor(plain)["endpoints"][0]["port"] == "exporter-port"
    assert monitor(plain)["namespaceSelector"]["matchNames"] == [config_map(plain)["metadata"]["namespace"]]
    assert warnings(plain) == []


def test_the_configuration_asks_for_what_the_rules_read_and_no_more(plain):
    rules = "".join(text.decode() for path, text in plain.files.items() if "east/rules/" in path)
    read = set(re.findall(r'\b(\w+)\{job="fleetgen-amd-exporter"', rules)) - {"up"}
    fields = config(plain)["GPUConfig"]["Fields"]
    assert "gpu_health" in read
    assert {name.upper() for name in read if not name.startswith("scrape_")} <= set(fields)
    assert [name for name in fields if name.startswith("GPU_PROF_") or name == "GPU_VCN_ACTIVITY"] == []
    assert config(plain).keys() == {"GPUConfig"}
    assert {"KFD_PROCESS_ID", "POD_UUID"}.isdisjoint(config(plain)["GPUConfig"]["Labels"])


def test_the_readme_brings_what_the_operator_needs_first_and_takes_it_away_last(plain):
    order = ["-k clusters/east/amd-exporter/manifests", "helm install cert-manager", "install amd-gpu-operator"]
    order += ["# helm uninstall amd-gpu-operator", '"config": null', "delete --ignore-not-found --namespace kube-amd"]
    places = [readme(plain).index(words) for words in order]
    assert places == sorted(places)
    assert not re.search("(?i)nvidia|dcgm", readme(plain))
    assert [path for path in plain.files if "/values/" in path] == [
        "clusters/east/values/amd-gpu-operator.yaml",
        "clusters/east/values/kube-prometheus-stack.yaml",
    ]


def test_a_mixed_cluster_has_each_vendors_release_and_monitor():
    result = example(ROOT / "specs/amd.yaml")
    releases = {release.name: release.namespace for release in result.deployment.releases("main")}
    assert releases == {"kps": "monitoring", "gpu-operator": "gpu-operator", "amd-gpu-operator": "kube-amd-gpu"}
    objects = result.deployment.objects_in(result.plan.fleet, result.plan.fleet.clusters[0])
    assert len({entry["metadata"]["name"] for entry in objects if entry["kind"] == "ServiceMonitor"}) == 2
    assert "node-feature-discovery.enabled" in readme(result)


def test_the_exporters_chart_runs_on_the_pools_nodes_and_pulls_from_the_mirror(tmp_path):
    result = compiled(tmp_path, chart({}, top={"deploy": MIRROR}))
    (values,) = values_of(result, "amd-exporter")
    assert values["image"] == {
        "repository": "mirror.example.com/hub/rocm/device-metrics-exporter",
        "initContainerImage": "mirror.example.com/hub/library/busybox:1.36",
        "pullSecrets": "one",
    }
    terms = values["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert [term["matchExpressions"][0]["key"] for term in terms] == ["pool", PHYSICAL, VIRTUAL]
    assert "helm upgrade --install amd-exporter " in readme(result)
    assert monitor(result)["selector"] == {"matchLabels": {"app": "amd-exporter-amdgpu-metrics-exporter"}}
    assert monitor(result)["endpoints"][0]["port"] == "http"
    assert "| `docker.io/rocm/device-metrics-exporter:v1.5.1` |" in readme(result)
    assert "cert-manager" not in readme(result)
    assert [name for name, _ in warnings(result)] == ["amd-exporter/one-pull-secret"]


def test_the_operator_pulls_the_exporter_from_the_mirror_and_the_patch_has_the_users_values(tmp_path):
    theirs = {f"{EXPORTER}.podAnnotations.note": "it's", f"{EXPORTER}.selector": {}, "kmm.enabled": False}
    result = compiled(tmp_path, operator(theirs, top={"deploy": MIRROR}))
    patch = patches(result)[0][1]["spec"]["metricsExporter"]
    assert patch["image"] == "mirror.example.com/hub/rocm/device-metrics-exporter:v1.5.1"
    assert (patch["imageRegistrySecret"], patch["podAnnotations"]) == ({"name": "one"}, {"note": "it's"})
    assert "selector" not in patch
    assert "docker-registry two --namespace kube-amd-gpu" in readme(result)
    assert "Install cert-manager" not in readme(result)


def test_an_operator_that_runs_already_keeps_its_image_monitor_and_settings(tmp_path, plain):
    (tmp_path / "config.json").write_text(json.dumps(OWN_CONFIG))
    theirs = {"config": {"name": "ours"}, "prometheus": {"serviceMonitor": {"enable": True}}}
    (tmp_path / "values.yaml").write_text(json.dumps(nested({EXPORTER: theirs})))
    keys = {"stack": {"mode": "existing"}, "amd_gpu_operator": {"values_files": "values.yaml", "device_config": "gpus"}}
    assert [problem.id for problem in refusal(tmp_path, amd(**keys))] == ["values/unseen-config"]

    result = compiled(tmp_path, amd(**keys, amd_exporter={"config": "config.json"}))
    exporter = {"enable": True, "config": {"name": config_map(result)["metadata"]["name"]}}
    assert values_of(result, "amd-gpu-operator") == [nested({EXPORTER: exporter})]
    assert patches(result)[0] == ("gpus", {"spec": {"metricsExporter": exporter}})
    assert monitor(result)["selector"] == {"matchLabels": {"app.kubernetes.io/service": "gpus-metrics-exporter"}}
    assert config(result)["CommonConfig"] == {"MetricsFieldPrefix": "acme_"}
    assert config(result)["GPUConfig"]["HealthThresholds"] == {"GPU_ECC_UNCORRECT_UMC": 3}
    assert config(result)["GPUConfig"]["Fields"] == ["GPU_VCN_ACTIVITY", *config(plain)["GPUConfig"]["Fields"]]
    assert "acme_" in json.dumps(monitor(result)["endpoints"][0]["metricRelabelings"])

    assert "Fields" not in config(compiled(tmp_path, amd(stack={"mode": "existing"})))["GPUConfig"]


@pytest.mark.parametrize(
    "data", [amd(amd_exporter={"install": "existing"}), amd(SELECTED | {"allocation": "passthrough"})]
)
def test_nothing_is_installed_for_an_existing_exporter_or_for_virtual_machines(tmp_path, data):
    result = compiled(tmp_path, data)
    assert [release.name for release in result.deployment.releases("east")] == ["kps"]
    assert [path for path in result.files if "/amd-exporter/" in path] == []


@pytest.mark.parametrize(
    ("data", "check"),
    [
        (operator({f"{EXPORTER}.enable": False}), "values/clash"),
        (operator({f"{EXPORTER}.prometheus.serviceMonitor.enable": True}), "values/clash"),
        (operator({f"{EXPORTER}.rbacConfig.enable": True}), "values/breaks-rules"),
        (chart({"monitor.resources.gpu": False}), "values/breaks-rules"),
        (chart({"configMap": "ours"}), "values/unseen-config"),
        (amd(amd_exporter={"port": "http"}), "amd-exporter/no-effect"),
        (chart({}, amd_gpu_operator={"namespace": "amd"}), "amd-exporter/no-effect"),
    ],
)
def test_a_setting_that_would_leave_the_rules_empty_is_refused(tmp_path, data, check):
    assert [problem.id for problem in refusal(tmp_path, data)] == [check]


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"a": NaN}', '{"GPUConfig": 1}', '{"GPUConfig": {"Fields": [1]}}', "[" * 5000]
)
def test_a_config_that_the_exporter_could_not_read_is_refused(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    problems = refusal(tmp_path, amd(amd_exporter={"config": "config.json"}))
    assert [problem.id for problem in problems] == ["amd-exporter/config"]


def test_each_harmful_setting_of_the_operator_or_the_config_gets_a_warning(tmp_path):
    harmful = {
        "crds.defaultCR.install": False,
        f"{EXPORTER}.enabled": True,
        "deviceConfig.spec.devicePlugin.enableNodeLabeller": False,
        "deviceConfig.spec.devicePlugin.enableDevicePlugin": False,
        "deviceConfig.spec.driver.driverType": "pf-passthrough",
        "deviceConfig.spec.selector": {VIRTUAL: "true"},
    }
    own = {"CommonConfig": {"HealthService": {}}, "GPUConfig": {"Selector": "0-3", "CustomLabels": {"POD": "x"}}}
    (tmp_path / "config.json").write_text(json.dumps(own))
    found = warnings(compiled(tmp_path, operator(harmful, amd_exporter={"config": "config.json"})))
    named = sorted(re.search("`([^`]+)`", cause)[1] for _, cause in found)
    assert named == sorted([*harmful, "CommonConfig.HealthService", "GPUConfig.Selector", "GPUConfig.CustomLabels.POD"])


def test_the_fields_that_an_existing_exporter_leaves_out_are_named(tmp_path):
    (tmp_path / "config.json").write_text('{"GPUConfig": {"Fields": ["gpu_used_vram"]}}')
    result = compiled(tmp_path, amd(amd_exporter={"install": "existing", "config": "config.json"}))
    (fix,) = (problem.fix for problem in result.warnings if problem.id == "amd-exporter/harmful-config")
    assert "GPU_HEALTH" in fix
    assert "GPU_USED_VRAM" not in fix


def test_virtual_functions_need_the_operators_selector_changed(tmp_path):
    pool = MI300X | {"selector": {VIRTUAL: "true"}}
    assert [name for name, _ in warnings(compiled(tmp_path, amd(pool)))] == ["amd-exporter/virtual-functions"]
    selector = {VIRTUAL: "true", PHYSICAL: None}
    result = compiled(tmp_path, operator({"deviceConfig.spec.selector": selector}, pool))
    assert warnings(result) == []
    assert values_of(result, "amd-gpu-operator")[0]["deviceConfig"]["spec"]["selector"] == selector


def test_a_device_config_of_the_users_needs_the_charts_own_switched_off(tmp_path):
    data = amd(amd_gpu_operator={"device_config": "gpus"})
    assert [name for name, _ in warnings(compiled(tmp_path, data))] == ["amd-exporter/two-device-configs"]
    data = amd(amd_gpu_operator={"device_config": "gpus", "values": nested({"crds.defaultCR.install": False})})
    assert warnings(compiled(tmp_path, data)) == []


def test_a_vendors_keys_get_a_warning_where_it_has_no_pool(tmp_path):
    data = amd(gpu_operator={"version": "v26.7.0"})
    data["clusters"]["west"] = {"pools": {"train": POOL}, "amd_exporter": {"install": "chart"}}
    unused = [cause for name, cause in warnings(compiled(tmp_path, data)) if name == "spec/unused-vendor-key"]
    assert [cause.split()[0] for cause in unused] == ["`gpu_operator`", "`amd_exporter`"]


def test_diff_names_what_a_change_does_to_the_exporter(tmp_path, plain):
    def said(data, old=plain):
        return " ".join(
            risk for risk in risks(old, compiled(tmp_path, data)) if "AMD" in risk or "DeviceConfig" in risk
        )

    assert said(amd(MI300X | {"nodes": 3})) == ""
    assert said(operator({f"{EXPORTER}.port": 5001})).startswith("AMD's exporter restarts")
    assert "by hand: `deviceConfig.spec.driver.enable`" in said(operator({"deviceConfig.spec.driver.enable": True}))
    assert "Helm resets the DeviceConfig" in said(operator({"crds.defaultCR.upgrade": True}))
    assert "is replaced" in said(chart({}))
    (tmp_path / "config.json").write_text(json.dumps(OWN_CONFIG))
    forgotten = said(amd(), old=compiled(tmp_path, amd(amd_exporter={"config": "config.json"})))
    assert [
        words for words in ("`gpu_vcn_activity`", "its prefix", "health thresholds") if words not in forgotten
    ] == []
