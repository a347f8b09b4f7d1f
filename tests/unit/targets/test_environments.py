"""The output for an exporter or a stack that runs already, for managed Kubernetes, and for air-gapped clusters."""

import json
import re
import shutil

import pytest

from tests.support import POOL, ROOT, compiled, example, manifests, refusal, spec
from tests.support.charts import counters, environment, monitor, values_of
from tests.support.outputs import under_key


def kept(result):
    relabelings = monitor(result)["spec"]["endpoints"][0]["metricRelabelings"]
    (keep,) = (step["regex"].split("|") for step in relabelings if step["action"] == "keep")
    return set(keep), {step.get("targetLabel") for step in relabelings} - {None}


def test_an_existing_exporter_is_expected_to_have_only_the_fields_of_a_real_default_one(shared):
    (cluster,) = example(ROOT / "specs/existing-exporter.yaml").plan.clusters
    capture = (shared / "real/captures/whole-l40s-idle.prom").read_text()
    assert {field.name for field in cluster.exporter_metrics} <= set(re.findall(r"^DCGM_\w+", capture, re.M))


def test_default_fields_and_labels_stay_and_are_budgeted_unless_dropped(tmp_path, shared):
    defaults = set(re.findall(r"^DCGM_\w+", (shared / "real/captures/whole-l40s-idle.prom").read_text(), re.M))
    stays = compiled(tmp_path, spec(cluster={"stack": {"mode": "existing"}}))
    exporter = {"keep_fields": False, "keep_exported_labels": False}
    drops = compiled(tmp_path, spec(cluster={"stack": {"mode": "existing"}, "exporter": exporter}))
    assert kept(stays)[0] >= defaults <= {row[0] for row in counters(values_of(stays, "gpu-operator")[0])}
    assert kept(stays)[1] == {"exported_namespace", "exported_pod", "exported_container"}
    assert ("DCGM_FI_DEV_ENC_UTIL" in kept(drops)[0], kept(drops)[1]) == (False, set())
    assert re.search(r"stops publishing.*`DCGM_FI_DEV_ENC_UTIL`", drops.files["README.md"].decode())
    more, less = (json.loads(result.files["budget.json"])["clusters"]["east"] for result in (stays, drops))
    assert more["metrics"]["DCGM_FI_DEV_ENC_UTIL"] == 2 * 4
    assert more["series"] - less["series"] == 2 * 4 * len(kept(stays)[0] - kept(drops)[0])


def test_a_second_monitor_is_left_on_and_budgeted(tmp_path):
    stack = {"mode": "existing"}
    once, twice = (
        compiled(tmp_path, spec(cluster={"stack": stack, "exporter": {"scraped_elsewhere": e}})) for e in (False, True)
    )
    assert "serviceMonitor" not in values_of(twice, "gpu-operator")[0]["dcgmExporter"]
    less, more = (json.loads(result.files["budget.json"])["clusters"]["east"]["series"] for result in (once, twice))
    assert more - less > 2 * 4 * 10


def test_an_autoscaler_does_not_read_zero_once_shared_cards_name_each_pod(tmp_path):
    pools = {"a": POOL | {"sharing": {"replicas": 2}}}
    result = compiled(tmp_path, spec(pools, {"stack": {"mode": "existing"}}))
    assert (
        values_of(result, "gpu-operator")[0]["dcgmExporter"].items() >= {"hostPID": True, "enablePodUID": True}.items()
    )
    assert "exporter/per-pod-series" in [warning.id for warning in result.warnings]
    (values,) = values_of(
        compiled(tmp_path, spec(pools, {"stack": {"mode": "existing"}, "exporter": {"virtual_gpus": False}})),
        "gpu-operator",
    )
    assert ("hostPID" in values["dcgmExporter"], list(environment(values))) == (False, ["DCGM_EXPORTER_INTERVAL"])


def existing_exporter(folder, counters_text=None, **more):
    if counters_text is not None:
        (folder / "c.csv").write_text(counters_text)
    return spec(cluster={"exporter": {"install": "existing", "version": "4.4.0", "counters": "c.csv", **more}})


def rule_names(result):
    return {rule.name for rule in result.plan.clusters[0].rules}


def test_a_real_counters_file_and_the_lines_that_complete_it(tmp_path, shared):
    shutil.copy(shared / "real/counters-soperator.csv", tmp_path / "c.csv")
    result = compiled(tmp_path, existing_exporter(tmp_path, port=9400))
    whole = compiled(tmp_path, spec(cluster={"gpu_operator": {"version": "v25.3.4"}}))
    (endpoint,) = monitor(result)["spec"]["endpoints"]
    assert (endpoint["targetPort"], "port" in endpoint) == (9400, False)
    rename = {"regex": "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", "replacement": "DCGM_FI_DEV_CLOCKS_EVENT_REASONS"}
    assert endpoint["metricRelabelings"][0].items() >= (rename | {"targetLabel": "__name__"}).items()
    assert {"gpu:sm_active:ratio", "GPUPowerBrake"} <= rule_names(result)

    def panels(built):
        return {panel.declared.title for dashboard in built.plan.dashboards for panel in dashboard.panels}

    readme, said = result.files["README.md"].decode(), " ".join(warning.cause for warning in result.warnings)
    lost = (rule_names(whole) - rule_names(result)) | (panels(whole) - panels(result))
    assert {"GPUXidHardware", "GPUUncorrectableMemoryError"} <= lost
    assert panels(whole) > panels(result)
    lost = {name for name in lost if not name.startswith("condition:")}  # each goes with its alert
    assert [name for name in lost if name not in readme or name not in said] == []

    lines = re.search(r"```csv\n(.*?)```", readme, re.S)[1]
    mended = compiled(tmp_path, existing_exporter(tmp_path, f"{(tmp_path / 'c.csv').read_text()}\n{lines}"))
    assert (rule_names(mended), panels(mended), mended.warnings) == (rule_names(whole), panels(whole), ())


def test_a_field_that_is_only_a_label_is_not_a_series(tmp_path):
    text = "DCGM_FI_DEV_POWER_USAGE, gauge,\nDCGM_FI_DEV_GPU_TEMP, label,\n"
    assert kept(compiled(tmp_path, existing_exporter(tmp_path, text)))[0] == {"DCGM_FI_DEV_POWER_USAGE"}


@pytest.mark.parametrize(
    ("text", "where"),
    [
        ("# a\nDCGM_FI_DEV_GPU_TEMP, gauge, Hot, or not\n", ("c.csv", 2)),
        ("DCGM_FI_DEV_GPU_TEMP, gague, Hot\n", ("c.csv", 1)),
        ("a|b, gauge, Hot\n", ("c.csv", 1)),
        ("# nothing\n", ("fleet.yaml", 18)),
    ],
)
def test_a_counters_file_that_no_exporter_could_load_is_refused(tmp_path, text, where):
    (problem,) = refusal(tmp_path, existing_exporter(tmp_path, text))
    assert (problem.id, problem.at.file) == ("exporter/counters", str(tmp_path / where[0]))
    assert problem.at.line == where[1] or "counters: c.csv" in problem.at.source_line


@pytest.mark.parametrize(
    ("cluster", "check"),
    [
        ({"exporter": {"install": "chart"}}, "exporter/no-effect"),
        ({"exporter": {"port": "metrics"}}, "exporter/no-effect"),
        ({"exporter": {"install": "existing", "values": {"a": 1}}}, "exporter/no-effect"),
        ({"exporter": {"install": "existing", "port": 70000}}, "spec/bad-value"),
        ({"exporter": {"install": "existing", "version": "latest"}}, "spec/bad-value"),
        ({"exporter": {"scraped_elsewhere": True, "keep_exported_labels": True}}, "exporter/doubled"),
        ({"stack": {"prometheus_url": "http://p:9090"}}, "stack/no-effect"),
        ({"deploy": {"tolerations": [{"value": "a"}]}}, "deploy/toleration"),
        ({"deploy": {"registry": "https://registry.example.com"}}, "spec/bad-value"),
    ],
)
def test_keys_that_cannot_hold_together_are_refused(tmp_path, cluster, check):
    assert [problem.id for problem in refusal(tmp_path, spec(cluster=cluster))] == [check]


@pytest.mark.parametrize("backend", ["prometheus", "thanos"])
def test_every_pod_and_volume_follows_the_deploy_settings(tmp_path, backend):
    deploy = {"registry": "r.example.com:5000/m", "pull_secrets": "login", "storage_class": "slow"}
    deploy |= {"tolerations": [{"key": "infra"}], "node_selector": {"role": "infra"}}
    result = compiled(
        tmp_path, spec(cluster={"deploy": {"storage_class": "fast"}}, deploy=deploy, retention={"backend": backend})
    )
    workloads = [
        item
        for item in manifests(result)
        if list(under_key(item, "containers")) or item["kind"] in ("Prometheus", "ThanosRuler")
    ]
    assert workloads
    for item in workloads:
        pod = item["spec"]["template"]["spec"] if "template" in item["spec"] else item["spec"]
        assert (pod["imagePullSecrets"], pod["nodeSelector"]) == ([{"name": "login"}], {"role": "infra"})
        assert pod["tolerations"] == [{"key": "infra", "operator": "Exists"}]
        images = list(under_key(item, "image"))
        assert images
        for image in images:
            assert re.fullmatch(r"r\.example\.com:5000/m/[a-z/-]+:v.+", image)
            assert f"| `{image}` |" in result.files["README.md"].decode()
    everything = [*workloads, *values_of(result, "kube-prometheus-stack")]
    volumes = list(under_key(everything, "accessModes"))
    assert list(under_key(everything, "storageClassName")) == ["fast"] * len(volumes) != []


def test_without_a_hub_the_fleets_pods_need_one_setting(tmp_path):
    data = spec(retention={"backend": "prometheus"})
    data["clusters"]["west"] = data["clusters"]["east"] | {"deploy": {"storage_class": "fast"}}
    assert [problem.id for problem in refusal(tmp_path, data)] == ["deploy/differs"]


def test_the_air_gapped_commands_name_no_public_host_and_undo_what_they_did():
    readme = example(ROOT / "specs/air-gapped.yaml").files["README.md"].decode()
    assert set(re.findall(r"://([\w.-]+)", "".join(re.findall(r"```sh(.*?)```", readme, re.S)))) == {
        "registry.example.com"
    }
    install, uninstall = readme.split("## Uninstall")
    assert set(re.findall(r"apply .*-k (\S+)", install)) == set(re.findall(r"delete .*-k (\S+)", uninstall))
    assert re.findall(r"helm uninstall (\S+)", uninstall) == re.findall(r"upgrade --install (\S+)", install)[::-1]
    assert "/values/" not in uninstall.split("## What is here")[0]


@pytest.mark.parametrize(
    ("plugin", "id_type", "warned"),
    [({}, None, True), ({"enabled": True}, None, False), ({"enabled": False}, "device-name", False)],
)
def test_the_operator_on_gke_keeps_uuids_unless_its_plugin_is_off(tmp_path, plugin, id_type, warned):
    pools = {"a": POOL | {"selector": {"cloud.google.com/gke-nodepool": "a"}}}
    result = compiled(tmp_path, spec(pools, {"gpu_operator": {"values": {"devicePlugin": plugin}}}))
    assert environment(values_of(result, "gpu-operator")[0]).get("DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE") == id_type
    assert ("exporter/device-plugin" in [warning.id for warning in result.warnings]) == warned
