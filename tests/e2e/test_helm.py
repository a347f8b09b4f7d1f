"""`fleetgen test` runs the real Helm, here on stand-in charts that insist on the values which they need."""

from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from fleetgen.commands.test.helm import render_charts
from fleetgen.process import programs
from tests.support import compiled, fleetgen, spec, write_spec
from tests.support.servers import http_server

STACK, OPERATOR = "kube-prometheus-stack", "gpu-operator"


@pytest.fixture(autouse=True)
def own_helm(program, tmp_path, monkeypatch):
    """A Helm that knows no repository."""
    program("helm")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"HELM_{name}_HOME", str(tmp_path / "helm"))


def chart(folder, name, version, needs):
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text(f"{{apiVersion: v2, name: {name}, version: {version}}}")
    (folder / "templates/check.yaml").write_text(f'{{{{ $_ := required "it needs {needs}" (.Values).{needs} }}}}')
    return folder


def test_charts_come_from_a_folder_and_the_spec_s_version_is_preferred(tmp_path):
    chart(tmp_path / "charts" / STACK, STACK, "1.0.0", "prometheus.prometheusSpec.retention")
    chart(tmp_path / "charts" / OPERATOR, OPERATOR, "1.0.0", "somethingElse")
    chart(tmp_path / "charts" / f"{OPERATOR}-v26.7.0", OPERATOR, "v26.7.0", "dcgmExporter.config.data")
    assert [(o.name, o.problem, o.skipped) for o in render_charts(compiled(tmp_path, spec()), tmp_path / "charts")] == [
        (f"helm template clusters/east/values/{STACK}.yaml ({STACK})", None, ""),
        (f"helm template clusters/east/values/{OPERATOR}.yaml ({OPERATOR}-v26.7.0)", None, ""),
    ]


def test_a_patch_is_rendered_on_top_of_the_user_s_own_values(tmp_path):
    chart(tmp_path / STACK, STACK, "1.0.0", "theirOwn")
    (tmp_path / "theirs.yaml").write_text("theirOwn: 1")
    stack = {"mode": "existing", "release": "obs", "values_files": ["theirs.yaml"]}
    rendered = next(render_charts(compiled(tmp_path, spec(cluster={"stack": stack})), tmp_path))
    assert (rendered.problem, rendered.skipped) == (None, "")


def test_charts_come_from_a_repository_only_once_it_is_added(tmp_path):
    served = tmp_path / "repository"
    source = chart(tmp_path / "source", OPERATOR, "v26.7.0", "dcgmExporter.env")
    programs.run("helm", "package", source, "--destination", served)
    programs.run("helm", "repo", "index", served)
    with http_server(partial(SimpleHTTPRequestHandler, directory=served)) as url:
        result = compiled(tmp_path, spec(deploy={"charts": url}))
        before = list(render_charts(result, None))
        programs.run("helm", "repo", "add", "ours", url)
        stack, operator = render_charts(result, None)
    assert {outcome.skipped for outcome in before} == {f"Helm has no repository for {url}; add it, or give --charts"}
    assert stack.skipped.startswith("Helm could not fetch the chart")
    assert (operator.problem, operator.skipped) == (None, "")


def test_the_command_fails_on_a_chart_that_rejects_the_values_and_says_what_it_skipped(tmp_path, monkeypatch):
    chart(tmp_path / "charts" / STACK, STACK, "1.0.0", "somethingElse")
    (tmp_path / "promtool").symlink_to(programs.require("true"))  # the rules have tests of their own
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    run = fleetgen("test", write_spec(tmp_path, spec()), "--charts", tmp_path / "charts")
    assert run.returncode == 1
    assert "it needs somethingElse" in run.stderr
    assert f"skip helm template clusters/east/values/{OPERATOR}.yaml: {tmp_path}/charts has no " in run.stdout
    assert run.stdout.endswith(" passed, 1 failed, 1 skipped\n")
    assert fleetgen("test", tmp_path / "fleet.yaml", "--charts", tmp_path / "none").returncode == 2
