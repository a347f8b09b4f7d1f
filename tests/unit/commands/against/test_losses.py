"""What `check --against` finds, and that each line it suggests changes the output as it says."""

import re

import pytest
import yaml

from fleetgen.cli import main
from fleetgen.commands.against.review import review
from fleetgen.sim.relabel import relabeled
from fleetgen.targets.merge import merged
from tests.support import POOL, ROOT, compiled, example, refusal, spec, unpack

FAN, LICENSE, TEMP = "DCGM_FI_DEV_FAN_SPEED", "DCGM_FI_DEV_VGPU_LICENSE_STATUS", "DCGM_FI_DEV_GPU_TEMP"
ONE_FIELD = ("DCGM_FI_PROF_FP16_UTIL_RATIO", "DCGM_FI_PROF_PIPE_FP16_ACTIVE")  # the old and the new name
MINIMAL = ROOT / "specs/minimal.yaml"
EXISTING_STACK = {"stack": {"mode": "existing"}}
CHART = {"gpu_operator": None, "exporter": {"install": "chart"}}


def east(cluster):
    data = spec(cluster=cluster)
    data["clusters"]["east"] = {key: value for key, value in data["clusters"]["east"].items() if value}
    return data


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("plain"), spec())


def reviewed(folder, result, *rules):
    """Each rule is a mapping, or an alert's expression."""
    listed = [{"alert": f"A{i}", "expr": rule} if isinstance(rule, str) else rule for i, rule in enumerate(rules)]
    (path := folder / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "g", "rules": listed}]}, width=999))
    return review(result, folder / "fleet.yaml", [path])


def kinds(found):
    return [problem.id.removeprefix("against/") for problem in found.problems]


def pasted(data, fix):
    """The spec with the lines of a fix, read from its text as a user would."""
    lines = re.findall(r"Under `([^`]+)`, (?:add|set) `([^`]+)`", fix)
    assert lines
    for path, line in lines:
        part = yaml.safe_load(line)
        for key in reversed(path.split(".")):
            part = {key: part}
        data = merged(data, part)
    return data


def values(result, chart):
    return result.deployment.values["east", chart]


def scraped(result, name):
    """The labels that the emitted ServiceMonitor stores for a held card's series, or none if it drops the series."""
    (monitor,) = (m for m in result.deployment.manifests if m.file == "dcgm-exporter-monitor.yaml")
    (endpoint,) = monitor.objects[0]["spec"]["endpoints"]
    steps = [*endpoint["relabelings"], *endpoint["metricRelabelings"]]
    plain = [{re.sub("L", "_l", key): value for key, value in step.items()} for step in steps]
    count = len(endpoint["relabelings"])
    return relabeled(relabeled({}, plain[:count]) | {"__name__": name, "pod": "train-0"}, plain[count:]) or {}


def counters(result):
    return values(result, "gpu-operator")["dcgmExporter"]["config"]["data"]


def allowed(result, key="metricLabelsAllowlist"):
    return " ".join(values(result, "kube-prometheus-stack")["kube-state-metrics"].get(key, ()))


KEPT = {
    "a field": ({}, f"{FAN} < 1", lambda out: f"{FAN}, gauge" in counters(out) and scraped(out, FAN)),
    "a field beside the default ones": (EXISTING_STACK, FAN, lambda out: FAN in counters(out) and scraped(out, FAN)),
    "a field of the chart": (CHART, FAN, lambda out: FAN in values(out, "dcgm-exporter")["customMetrics"]),
    "a field for their scrape": ({"exporter": {"scraped_elsewhere": True}}, FAN, lambda out: FAN in counters(out)),
    "a field of their exporter": ({"exporter": {"install": "existing"}}, LICENSE, lambda out: scraped(out, LICENSE)),
    "a label row": (
        {"exporter": {"counters": "theirs.csv", "keep_fields": False}},
        f"max by (DCGM_FI_DEV_SERIAL) ({TEMP})",
        lambda out: "DCGM_FI_DEV_SERIAL, label" in counters(out),
    ),
    "the holder": ({}, f'{TEMP}{{exported_pod="x"}}', lambda out: scraped(out, TEMP).get("exported_pod") == "train-0"),
    "a job": ({}, 'up{job="gpu-dcgm-exporter"} == 0', lambda out: scraped(out, TEMP)["job"] == "gpu-dcgm-exporter"),
    "a well-known label": (
        EXISTING_STACK,
        f"{TEMP} * on (node) group_left (label_topology_kubernetes_io_zone) kube_node_labels",
        lambda out: re.search(r"nodes=\[[^]]*topology.kubernetes.io/zone", allowed(out)),
    ),
    "a label of uncertain key": ({}, 'kube_pod_labels{label_cost_center="7"}', lambda out: "pods=[*]" in allowed(out)),
    "a resource": ({}, "count(kube_ingress_labels)", lambda out: "ingresses=[*]" in allowed(out)),
    "an annotation": (
        {},
        "count by (annotation_owner) (kube_namespace_annotations)",
        lambda out: "namespaces=[owner]" in allowed(out, "metricAnnotationsAllowList"),
    ),
}


@pytest.mark.parametrize(("cluster", "query", "has_it"), KEPT.values(), ids=KEPT)
def test_the_suggested_line_removes_the_finding_and_changes_the_output(tmp_path, plain, cluster, query, has_it):
    (tmp_path / "theirs.csv").write_text(f"{TEMP}, gauge, Heat.\nDCGM_FI_DEV_SERIAL, label, Serial.\n")
    data = east(cluster)
    before = compiled(tmp_path, data) if cluster else plain
    found = reviewed(tmp_path, before, query)
    (problem,) = found.problems
    assert not problem.warning
    assert not has_it(before)

    changed = pasted(data, problem.fix)
    assert changed == merged(data, yaml.safe_load(found.additions))
    after = compiled(tmp_path, changed)
    assert reviewed(tmp_path, after, query).problems == ()
    assert has_it(after)


@pytest.mark.parametrize(
    ("query", "expected", "fix"),
    [
        (f"{TEMP} > 85", [], ""),
        ('sum by (exported_pod, service) (rate(http_requests_total{job="web"}[5m])) or up{job="web"}', [], ""),
        ("kube_pod_info or kube_hpa_labels or DCGM_FI_DEV_FAN_SPEED:avg", [], ""),
        ("count by (label_nvidia_com_gpu_product) (kube_node_labels)", [], ""),
        (f'sum by (pod, gpu, modelName) ({TEMP}{{job=~".*dcgm.*", service=~".*", cluster="main"}})', [], ""),
        (f'sum by (service) (label_replace({TEMP}, "service", "$1", "pod", "(.*)-.*"))', [], ""),
        (f"sum by (service) ({TEMP} * on (pod) group_left (service) other)", [], ""),
        (f"sum by (service) (other and on (pod) {TEMP})", [], ""),
        (f"sum without (service) ({TEMP})", [], ""),
        (f'{TEMP}{{pod!="", pod!~".*dcgm-exporter.*"}}', [], ""),
        (f'{TEMP}{{instance=~"(?:a|b)-1|ip-10-0-0-1.ec2.internal"}}', [], ""),
        ('{__name__=~"raid_.*"} or limitk(2, mad_over_time(x[300]))', [], ""),
        (f"sum by (service) (other * on (pod) group_right {TEMP})", ["lost-label"], 'job="nvidia-dcgm-exporter"'),
        (f"other and on (endpoint) topk(1, {TEMP})", ["lost-label"], "Remove it"),
        (f'label_replace({TEMP}, "pod", "$1", "exported_pod", "(.*)")', ["lost-label"], "keep_exported_labels"),
        (f"max by (kubernetes_node) ({TEMP})", ["lost-label"], "Use `node`"),
        (f"max by (rack) ({TEMP})", ["unsure-label"], "relabeling"),
        (f"max by (Hostname) ({TEMP})", ["unsure-label"], "gpu_operator.version"),
        ('up{service="nvidia-dcgm-exporter"}', ["lost-label"], "job="),
        (f'{TEMP}{{instance=~"10.0.0.1:9400"}}', ["changed-label"], "Use `node`"),
        (f'label_replace({TEMP}, "ip", "$1", "instance", "(.*):.*")', ["changed-label"], "Use `node`"),
        (f'{TEMP}{{namespace="gpu-operator"}}', ["changed-label"], "job="),
        (f'{TEMP}{{pod!~"nvidia-dcgm.*"}}', ["changed-label"], 'pod!=""'),
        (f'{TEMP}{{cluster="prod"}}', ["changed-label"], "rename the cluster"),
        (f'{TEMP}{{job="kubernetes-pods"}}', ["changed-label"], "scraped_elsewhere"),
        ("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", ["lost-metric"], "Read DCGM_FI_DEV_CLOCKS_EVENT_REASONS."),
        ("DCGM_EXP_XID_ERRORS_TOTAL", ["lost-metric"], "gpu_operator.version"),
        ("DCGM_FI_DEV_GPU_TMP", ["lost-metric"], "spelling"),
        ('{__name__=~"DCGM_FI_DEV_(GPU_TEMP|FAN_SPEED)"}', ["lost-metric"], f"[{FAN}]"),
        ('{__name__=~"DCGM_.*"}', ["unchecked"], "by hand"),
        ('{__name__=~"raid_.*|.*TEMP"}', ["unchecked"], "by hand"),
    ],
)
def test_what_a_query_loses(tmp_path, query, expected, fix):
    found = reviewed(tmp_path, example(MINIMAL), query)
    assert kinds(found) == expected
    assert all(fix in problem.fix for problem in found.problems)


def test_a_job_is_not_suggested_if_it_would_break_another_query(tmp_path):
    found = reviewed(tmp_path, example(MINIMAL), 'up{job="dcgm"}', f'{TEMP}{{job="nvidia-dcgm-exporter"}}')
    assert (kinds(found), found.additions) == (["changed-label"], "")


def test_only_one_name_of_a_field_is_suggested(tmp_path, plain):
    names = list(ONE_FIELD)
    found = reviewed(tmp_path, plain, *names)
    assert yaml.safe_load(found.additions)["clusters"]["east"]["exporter"] == {"extra_fields": names[:1]}
    assert found.problems[1].fix.startswith(f"Read {names[0]},")


def test_a_loss_reaches_the_readers_of_records_even_round_a_cycle(tmp_path):
    found = reviewed(
        tmp_path,
        example(MINIMAL),
        "b:fan:max < 1",
        {"record": "b:fan:max", "expr": "max(a:fan:max)"},
        {"record": "a:fan:max", "expr": f"{FAN} or b:fan:max"},
        {"record": "a:heat:raw", "expr": TEMP, "labels": {"service": "gpu"}},
        {"alert": "Hot", "expr": 'a:heat:raw{service="gpu"}', "annotations": {"summary": "{{ $labels.exported_pod }}"}},
    )
    assert kinds(found) == ["lost-input", "lost-input", "lost-metric", "lost-label"]
    assert all(f"extra_fields: [{FAN}]" in problem.fix for problem in found.problems[:3])
    assert "summary" in found.problems[3].at.source_line


def test_with_two_scrapes_nothing_is_lost_and_an_unfiltered_sum_doubles(tmp_path):
    apart = [
        f"sum({TEMP}{{{matcher}}})" for matcher in ('exported_pod!=""', 'job="x"', 'job!="fleetgen-dcgm-exporter"')
    ]
    queries = [f"sum({TEMP})", *apart, f"max by (service, Hostname) ({TEMP})", FAN]
    found = reviewed(tmp_path, example(ROOT / "specs/existing-exporter.yaml"), *queries)
    assert [(p.id, p.cause.split("`")[1], p.warning) for p in found.problems] == [("against/seen-twice", "A0", True)]


def test_the_scrape_of_amds_exporter_doubles_only_the_names_that_it_stores(tmp_path):
    found = reviewed(tmp_path, example(ROOT / "specs/amd.yaml"), "sum(gpu_used_vram)", "sum(amd_gpu_used_vram)")
    assert kinds(found) == ["seen-twice"]


def test_an_existing_stack_with_its_values_keeps_the_usual_queries(tmp_path):
    queries = [f'sum({LICENSE}{{exported_pod="x", Hostname="n"}})', 'kube_pod_labels{label_app="x"}']
    assert kinds(reviewed(tmp_path, example(ROOT / "specs/eks-karpenter.yaml"), *queries)) == ["unsure-label"]


def test_each_cluster_that_a_query_reads_is_checked(tmp_path):
    data = spec()
    data["clusters"]["west"] = {"gpu_operator": {"version": "v26.3.3"}, "pools": {"serve": POOL}}
    queries = [FAN, f'{FAN}{{cluster="west"}}', f"max by (Hostname) ({TEMP})"]
    both, west, host = reviewed(tmp_path, compiled(tmp_path, data), *queries).problems
    assert re.findall(r"clusters\.(\w+)", both.fix) == ["east", "west"]
    assert re.findall(r"clusters\.(\w+)", west.fix) == ["west"]
    assert (host.id, host.cause[:12]) == ("against/lost-label", "in east, the")


def test_the_outputs_own_rules_and_dashboards_lose_nothing(tmp_path):
    found = review(example(MINIMAL), MINIMAL, [unpack(example(MINIMAL), tmp_path)])
    assert found.problems == ()
    assert int(found.summary.split()[1].replace(",", "")) > 500


@pytest.mark.parametrize(
    ("exporter", "expected"),
    [
        ({"extra_fields": "DCGM_FI_DEV_FAN_SPED"}, "exporter/extra-field"),
        ({"extra_fields": list(ONE_FIELD)}, "exporter/extra-field"),
        ({"install": "chart", "extra_fields": "DCGM_EXP_XID_ERRORS_TOTAL"}, "exporter/extra-field"),
        ({"install": "existing", "extra_fields": FAN}, "exporter/no-effect"),
        ({"job": "dcgm", "scraped_elsewhere": True}, "exporter/shared-job"),
    ],
)
def test_keys_that_would_break_the_exporter_or_the_rules_are_refused(tmp_path, exporter, expected):
    data = east({"exporter": exporter} | ({"gpu_operator": None} if "install" in exporter else {}))
    assert [problem.id for problem in refusal(tmp_path, data)] == [expected]


def test_an_extra_field_that_is_stored_under_another_name_gets_a_warning(tmp_path):
    result = compiled(tmp_path, east({"exporter": {"extra_fields": "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS"}}))
    assert "exporter/renamed" in [problem.id for problem in result.warnings]


GUIDE = (ROOT / "docs/guides/moving-in.md").read_text(encoding="utf-8")


def test_the_guides_example_is_what_the_command_prints(tmp_path, monkeypatch, capfd):
    rules, shown = re.search(r"```yaml\n(.*?)```\n\n```console\n\$ [^\n]*\n(.*?)```", GUIDE, re.S).groups()
    (tmp_path / "alerts.yaml").write_text(rules)
    (tmp_path / "specs").symlink_to(ROOT / "specs")
    monkeypatch.chdir(tmp_path)
    assert main(["check", "specs/minimal.yaml", "--against", "alerts.yaml"]) == 1
    out, err = capfd.readouterr()
    first, _, rest = out.partition("\n")
    assert f"{first}\n{err}{rest}" == shown


def test_the_guides_tables_hold(tmp_path):
    result = example(MINIMAL)
    alerts = re.findall(r"(?m)^\| `(.+?)` \| (?:None|`(against/.+?)`) \|", GUIDE)
    assert len(alerts) == 10
    for query, finding in [*alerts, *((field, "") for field in re.findall(r"\| `(DCGM_\w+)` \|", GUIDE))]:
        assert "".join(problem.id for problem in reviewed(tmp_path, result, query).problems) == finding
    named = set(re.findall(r"`(GPU[A-Z]\w+|\w+:\w+:\w+)`", GUIDE))
    assert named - {rule.name for rule in result.plan.clusters[0].rules} == set()


def test_a_warning_passes_and_is_annotated_and_several_specs_are_a_wrong_call(tmp_path, capfd):
    (rules := tmp_path / "rules.yaml").write_text("- {alert: A, expr: up}\n- {alert: B, expr: sum(}\n")
    assert main(["check", str(MINIMAL), "--format", "github", "--against", str(rules)]) == 0
    assert "rules.yaml,line=2,col=20,title=against/unchecked::" in capfd.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        main(["check", str(MINIMAL), str(MINIMAL), "--against", str(rules)])


ALLOY = {"mode": "alloy", "destination": {"url": "https://mimir.example.com/api/v1/push", "store": "mimir"}}
OF_KUBERNETES = (
    'kube_pod_info and kube_node_status_condition{condition="Ready"} and cluster:gpus_installed:sum',
    "kube_deployment_spec_replicas",
    'kube_node_labels{label_zone="a"}',
    'kube_node_status_condition{condition="DiskPressure"}',
    'kube_node_info{job="kube-state-metrics"}',
    "container_memory_rss",
    "node_load1",
)


def by_rule(found):
    return {int(re.search(r"`A(\d)`", p.cause)[1]): kind for p, kind in zip(found.problems, kinds(found), strict=True)}


def test_alloy_loses_what_it_does_not_send_and_the_lines_keep_it(tmp_path):
    data = east({"stack": ALLOY})
    found = reviewed(tmp_path, compiled(tmp_path, data), *OF_KUBERNETES)
    lost = dict.fromkeys((1, 3, 5), "lost-metric")
    assert by_rule(found) == lost | {2: "lost-label", 4: "changed-label", 6: "unsure-metric"}

    result = compiled(tmp_path, merged(data, yaml.safe_load(found.additions)))
    chart = values(result, "k8s-monitoring")
    state = chart["clusterMetrics"]["kube-state-metrics"]
    assert {"kube_deployment_spec_replicas", "kube_pod_info"} <= set(state["metricsTuning"]["includeMetrics"])
    assert "extraMetricProcessingRules" not in state
    (nodes,) = chart["telemetryServices"]["kube-state-metrics"]["metricLabelsAllowlist"]
    assert {"zone", "nvidia.com/gpu.product"} <= set(re.split(r"[][,]", nodes))
    assert by_rule(reviewed(tmp_path, result, *OF_KUBERNETES)) == {4: "changed-label", 5: "unsure-metric"}


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, {1: "lost-metric", 2: "lost-label", 5: "lost-metric", 6: "unsure-metric"}),
        (
            {"scrape_config_files": "/jobs.yaml", "kube_state_metrics": {"namespace": "a"}},
            dict.fromkeys((1, 5), "unsure-metric"),
        ),
    ],
)
def test_a_plain_prometheus_loses_what_its_jobs_do_not_keep(tmp_path, own, expected):
    result = compiled(tmp_path, east({"stack": {"mode": "plain", "plain": own}}))
    found = reviewed(tmp_path, result, *OF_KUBERNETES)
    assert (by_rule(found), found.additions) == (expected, "")
