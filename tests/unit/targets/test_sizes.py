"""Objects stay within the limits of the operator and of Kubernetes, and a small change of a spec makes a small diff."""

import hashlib

import pytest

from fleetgen.model import sizes
from tests.support.outputs import documents, operator_bytes
from tests.support.specs import POOL, compiled, refusal, spec

KIB = 1024


def alert(description):
    return {"expr": "gpu:temperature_celsius:max > 90", "summary": "Hot.", "description": description}


@pytest.fixture
def small_limits(monkeypatch):
    for name, kib in {"RULE_FILE": 64, "DATA": 256, "OBJECT": 128}.items():
        monkeypatch.setattr(sizes, name, kib * KIB)


def line_of(problem):
    return problem.at.source_line.strip()


def test_a_group_beyond_the_operators_limit_is_split_and_its_first_part_keeps_its_name(tmp_path, small_limits):
    alerts = {f"Hot{n}": alert("It's a long line that YAML folds. " * 300) for n in range(8)}  # 10 KiB each
    result = compiled(tmp_path, spec(custom={"alerts": alerts}))
    paths = [path for path in result.files if "/manifests/rules-70-custom" in path]
    objects = {entry["metadata"]["name"]: entry for path in paths for entry in documents(result, path)}
    assert sorted(objects) == ["fleetgen-custom", "fleetgen-custom-part2"]
    assert max(map(operator_bytes, objects.values())) <= 64 * KIB
    groups = [group for own in objects.values() for group in own["spec"]["groups"]]
    assert sorted(rule["alert"] for group in groups for rule in group["rules"]) == list(alerts)
    assert {group["name"] for group in groups} == {"fleetgen.custom", "fleetgen.custom-part2"}
    assert {"clusters/east/rules/70-custom.yaml", "clusters/east/rules/70-custom-part2.yaml"} <= set(result.files)


def test_one_rule_beyond_the_limit_is_refused_at_its_line_where_the_operator_would_load_it(tmp_path, small_limits):
    custom = {
        "alerts": {
            "Small": alert("Short."),
            "Huge": alert("x" * 65 * KIB) | {"expr": "gpu:temperature_celsius:max > 95"},
        }
    }
    (problem,) = refusal(tmp_path, spec(custom=custom))
    assert (problem.id, line_of(problem)) == ("size/rule", "expr: gpu:temperature_celsius:max > 95")
    assert not compiled(tmp_path, spec(cluster={"stack": {"mode": "plain"}}, custom=custom)).errors


def test_a_dashboard_beyond_a_config_map_is_refused_at_one_of_its_panels(tmp_path, small_limits):
    def panel(dashboard):
        texts = {"shows": "x" * 90 * KIB, "good": "Flat.", "when_bad": "Ask."}
        return {"queries": {"held": "cluster:gpus_allocated:sum{$cluster}"}, "dashboard": dashboard, **texts}

    panels = {"One": panel("custom"), "Two": panel("custom"), "Three": panel("custom"), "Four": panel("finance")}
    (problem,) = refusal(tmp_path, spec(custom={"panels": panels}))
    assert (problem.id, line_of(problem)) == ("size/dashboard", "Three:")


def routed(count, **cluster):
    """Teams whose receivers have 40 KiB of text that hardly compresses."""

    def url(n):
        return "https://example.com/" + "".join(hashlib.sha256(f"{n} {i}".encode()).hexdigest() for i in range(640))

    return spec(
        cluster=cluster,
        receivers={f"hook-{n}": {"webhook": {"url": url(n)}} for n in range(count)},
        teams={f"team-{n}": {"namespaces": [f"ns-{n}"], "notify": "hook-" + str(n)} for n in range(count)},
        notify="hook-0",
    )


def test_routes_that_outgrow_their_object_are_reported(tmp_path, small_limits):
    assert [problem.id for problem in refusal(tmp_path, routed(7))] == ["size/alertmanager"]
    warnings = compiled(tmp_path, routed(4, stack={"mode": "existing"})).warnings
    assert "AlertmanagerConfig" in next(warning.cause for warning in warnings if warning.id == "size/object")


def test_values_that_may_outgrow_helms_secret_get_a_warning(tmp_path):
    for count, warned in ((7, False), (16, True)):  # 280 KiB of addresses, and 640 KiB
        assert ("size/helm-release" in [w.id for w in compiled(tmp_path, routed(count)).warnings]) == warned


TEAMS = {name: {"namespaces": [name], "quota_gpus": 4} for name in ("language", "speech", "vision")}


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    """Gives the paths that differ from those of a spec with three teams and one pool."""
    folder = tmp_path_factory.mktemp("diffs")
    before = compiled(folder, spec(teams=TEAMS)).files

    def paths(data):
        after = compiled(folder, data).files
        return {path for path in {*before, *after} if before.get(path) != after.get(path)}

    return paths


def test_a_new_team_that_sorts_first_touches_ten_files(changed):
    paths = changed(spec(teams={"aaa": {"namespaces": ["aaa"], "quota_gpus": 2}, **TEAMS}))
    assert "dashboards/teams/aaa.json" in paths
    assert len(paths) <= 10, paths


def test_a_new_team_that_becomes_the_tests_example_touches_only_the_tests_of_alerts_about_teams(changed):
    paths = changed(spec(teams={"a268": {"namespaces": ["a268"], "quota_gpus": 2}, **TEAMS}))  # its digest is low
    assert "clusters/east/tests/GPUAllocatedButIdle.yaml" in paths
    assert len(paths) <= 16, paths


def test_a_pool_that_grows_touches_ten_files(changed):
    assert 0 < len(paths := changed(spec({"train": POOL | {"nodes": 40}}, teams=TEAMS))) <= 10, paths


def test_a_new_pool_that_sorts_first_leaves_the_tests_alone(changed):
    paths = changed(spec({"train": POOL, "aaa": POOL | {"model": "h200"}}, teams=TEAMS))
    assert len([path for path in paths if "/tests/" in path]) <= 3, paths
    assert len(paths) <= 20, paths
