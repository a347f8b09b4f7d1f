"""Includes, models, and the overlaps between pools and between teams."""

import pytest

from tests.support import POOL, compiled, refusal, spec


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def team_file(name):
    return f"teams:\n  {name}:\n    namespaces: [{name}]\n"


def team_names(folder, data):
    return [team.name for team in compiled(folder, data).plan.fleet.teams]


def ids(folder, data):
    return [problem.id for problem in refusal(folder, data)]


def test_includes_add_each_visible_file_once(tmp_path):
    files = {"t/a.yaml": team_file("a"), "t/deep/b.yaml": team_file("b"), "t/._a.yaml": "\0", "t/empty.yaml": ""}
    put(tmp_path, files)
    (tmp_path / "t/loop").symlink_to(tmp_path / "t")
    data = spec(include=["t/**/*.yaml", "./t/a.yaml", "*.yaml"], teams={"c": {"namespaces": "c"}})
    assert team_names(tmp_path, data) == ["a", "b", "c"]


def test_problems_of_all_files_come_in_one_run_with_their_own_positions(tmp_path):
    put(tmp_path, {"t/a.yaml": "teams: [", "t/b.yaml": "name: x\n" + team_file("c")})
    found = refusal(tmp_path, spec(include="t/*.yaml", teams={"c": {"namespaces": "d"}}, budgets={"series": "x"}))
    assert [(problem.id, problem.at.file.rpartition("/")[2]) for problem in found] == [
        ("spec/bad-value", "fleet.yaml"),
        ("yaml/syntax", "a.yaml"),
        ("spec/unknown-key", "b.yaml"),
        ("team/duplicate", "b.yaml"),
    ]
    assert (found[3].at.line, found[3].at.column, found[3].at.source_line) == (3, 3, "  c:")


@pytest.mark.parametrize("pattern", ["taems/*.yaml", ".", "a**b", "x" * 5000], ids=range(4))
def test_an_include_that_matches_nothing_is_an_error(tmp_path, pattern):
    assert ids(tmp_path, spec(include=pattern)) == ["include/no-match"]


def test_an_include_reaches_all_of_the_repository_and_no_further(tmp_path):
    put(tmp_path, {"repo/.git/HEAD": "", "repo/teams/a.yaml": team_file("a"), "other.yaml": team_file("x")})
    folder = tmp_path / "repo/specs"
    folder.mkdir()
    (folder / "link.yml").symlink_to(tmp_path / "other.yaml")
    assert team_names(folder, spec(include="../teams/*.yaml")) == ["a"]
    for pattern in ("../../other.yaml", str(tmp_path / "other.yaml"), "link.yml", "*.yml", "../*/../../*.yaml"):
        assert ids(folder, spec(include=pattern)) == ["include/outside"]


def test_includes_are_limited_in_number_and_in_their_values_together(tmp_path):
    put(tmp_path, {f"many/{n}.yaml": "" for n in range(2001)})
    put(tmp_path, {f"big/{n}.yaml": f"[&a [{'x,' * 200}], {'*a,' * 200}]" for n in range(3)})
    assert ids(tmp_path, spec(include="many/*")) == ["include/limit"]
    assert ids(tmp_path, spec(include="big/*")) == ["file/limit"]


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("h10o", "Did you mean `h100`?"),
        ("a100", "`NVIDIA-A100-SXM4-80GB`"),
        ("Tesla-T4-SHARED", "Write `Tesla-T4`"),
        ("NVIDIA Z9", "models: {NVIDIA-Z9:"),
    ],
)
def test_an_unknown_model_gets_advice(tmp_path, model, advice):
    (problem,) = refusal(tmp_path, spec({"p": POOL | {"model": model}}))
    assert problem.id == "pool/unknown-model"
    assert advice in problem.fix


def test_an_unknown_model_is_usable_once_described(tmp_path):
    data = spec({"p": POOL | {"model": "nvidia z9"}}, models={"NVIDIA Z9": {"profiling": False}})
    (pool,) = compiled(tmp_path, data).plan.fleet.clusters[0].pools
    assert (pool.products, pool.models[0].profiling) == (("NVIDIA-Z9",), False)


@pytest.mark.parametrize(
    ("first", "second"),
    [({}, {}), ({}, {"pool": "b"}), ({"pool": ["a", "b"]}, {"pool": "b"}), ({"a": "1"}, {"a": "1", "b": "2"})],
)
def test_a_pool_that_could_never_have_a_node_is_refused(tmp_path, first, second):
    pools = {"first": POOL | {"selector": first}, "second": POOL | {"selector": second}}
    assert ids(tmp_path, spec(pools)) == ["pool/overlap"]


def test_a_narrow_pool_may_come_before_a_broad_one(tmp_path):
    pools = {"narrow": POOL | {"selector": {"pool": "a"}}, "broad": POOL}
    assert [pool.name for pool in compiled(tmp_path, spec(pools)).plan.fleet.clusters[0].pools] == ["narrow", "broad"]


def test_a_misspelt_selector_is_not_also_an_overlap(tmp_path):
    assert ids(tmp_path, spec({"a": POOL, "b": POOL | {"selecter": {"pool": "b"}}})) == ["spec/unknown-key"]


@pytest.mark.parametrize(
    ("change", "problem_id"),
    [
        ({"nodes": {"min": 3, "max": 2}}, "pool/range"),
        ({"mig": {"strategy": "mixed", "profiles": {"3g.40gb": 3}}}, "pool/mig"),
        ({"mig": {"strategy": "single", "profiles": {"3g.40gb": 1, "1g.10gb": 1}}}, "pool/mig"),
        ({"model": "t4", "mig": {"strategy": "single", "profiles": {"1g.10gb": 1}}}, "pool/mig"),
        ({"cost_per_gpu_hour": [{"cost": 1}, {"selector": {"a": "b"}, "cost": 2}]}, "pool/unreachable-price"),
    ],
)
def test_a_pool_that_cannot_exist_is_refused(tmp_path, change, problem_id):
    assert ids(tmp_path, spec({"p": POOL | change})) == [problem_id]


def two_teams(first, second):
    data = spec(teams={"one": {"namespaces": first}, "two": {"namespaces": second}})
    data["clusters"]["west"] = {"pools": {"p": dict(POOL)}}
    return data


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [("a", "a", "a"), ("a", "east/a", "a"), ("ml-*", "*-dev", "ml-dev"), ("ml*", "ml-?", "ml-x"), ("*", "*", "x")],
)
def test_a_namespace_that_two_teams_could_own_is_refused_with_an_example(tmp_path, first, second, both):
    (problem,) = refusal(tmp_path, two_teams(first, second))
    assert problem.id == "team/overlap"
    assert f"called `{both}`" in problem.cause


@pytest.mark.parametrize(("first", "second"), [("ml-*", "ml-a"), ("east/a", "west/a"), ("*-a", "*-b"), ("a?", "a??")])
def test_namespace_patterns_that_cannot_tie_are_accepted(tmp_path, first, second):
    assert team_names(tmp_path, two_teams(first, second)) == ["one", "two"]


def test_names_that_mean_something_else_are_refused(tmp_path):
    data = spec({"undeclared": POOL}, teams={"unassigned": {"namespaces": "eats/a"}}, hub={"cluster": "West"})
    assert ids(tmp_path, data) == ["pool/reserved-name", "team/reserved-name", "spec/unknown-name", "spec/unknown-name"]


def test_a_team_name_that_the_dashboards_cannot_filter_by_is_a_warning(tmp_path):
    result = compiled(tmp_path, spec(teams={"Lab`s": {"namespaces": "lab"}}))
    assert [problem.id for problem in result.warnings] == ["team/backtick"]
