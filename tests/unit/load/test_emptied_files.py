"""A team file or a values file with nothing left in it builds, with a warning."""

import pytest

from fleetgen.compiler import all_sections
from fleetgen.load import load
from tests.support import spec, write_spec

EMPTY = ["", "\n\n", "\ufeff", "# moved\n# teams:\n", "---\n", "null\n"]
VALUES_KEYS = {
    "stack": {"stack": {"values_files": "mine.yaml"}},
    "gpu_operator": {"gpu_operator": {"values_files": ["mine.yaml"]}},
    "exporter": {"gpu_operator": None, "exporter": {"install": "chart", "values_files": "mine.yaml"}},
}
POOLS = {"train": {"model": "h100", "nodes": 2, "gpus_per_node": 4, "selector": {"pool": "train"}}}


def problems(folder, text, **keys):
    (folder / "mine.yaml").write_text(text, encoding="utf-8")
    return load(write_spec(folder, spec(POOLS, **keys)), all_sections())[1]


@pytest.mark.parametrize("text", [*EMPTY, "{}\n", "teams:\n", "teams: {}\n", "teams: []\n", "teams:\n  # vision: {}\n"])
def test_a_team_file_without_teams(tmp_path, text):
    (tmp_path / "more.yaml").write_text("teams: {speech: {namespaces: speech}}")
    (problem,) = problems(tmp_path, text, include="m*.yaml")
    assert (problem.id, problem.warning, str(problem.at)) == ("include/empty", True, f"{tmp_path}/mine.yaml:1:1")


@pytest.mark.parametrize("text", ["team: {vision: {namespaces: vision}}", "- vision", "teams: vision", "teams: ["])
def test_a_team_file_with_an_error_gets_only_the_error(tmp_path, text):
    assert [problem.warning for problem in problems(tmp_path, text, include="mine.yaml")] == [False]


@pytest.mark.parametrize("text", EMPTY)
@pytest.mark.parametrize("cluster", VALUES_KEYS.values(), ids=VALUES_KEYS)
def test_a_values_file_without_values(tmp_path, cluster, text):
    (problem,) = problems(tmp_path, text, cluster=cluster)
    assert (problem.id, problem.warning) == ("values/empty", True)
    assert "mine.yaml" in problem.at.source_line


def test_braces_say_that_a_stack_was_installed_with_no_values(tmp_path):
    assert problems(tmp_path, "{}\n", cluster=VALUES_KEYS["stack"]) == []


def test_a_key_with_nothing_after_it_is_a_value_since_helm_removes_its_default(tmp_path):
    assert problems(tmp_path, "grafana:\n", cluster=VALUES_KEYS["stack"]) == []
