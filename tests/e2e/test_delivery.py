"""fleetgen as others get it: installed outside the checkout, as a GitHub Action, and as pre-commit hooks."""

import hashlib
import json
import os
import re
import shutil
import sys
import tarfile
import venv
from pathlib import Path

import pytest
import yaml

from fleetgen.cli import main
from tests.support import POOL, ROOT, compiled, spec, write_spec
from tests.support.commands import call
from tests.support.git import commit, git

pytestmark = pytest.mark.long(seconds=50)

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


def status_and_log(*command, **options):
    run = call(*command, **options)
    return run.returncode, run.stdout + run.stderr


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A spec with one alert left on, since `fleetgen test` takes its time over each."""
    alerts = compiled(tmp_path_factory.mktemp("small"), spec()).plan.alerts
    return spec(alerts={alert.name: {"enabled": False} for alert in alerts if alert.name != "GPUExporterDown"})


@pytest.fixture
def environment(program):
    tools = [str(program(name).parent) for name in ("promtool", "amtool")]
    return os.environ | {"PATH": os.pathsep.join([*tools, os.environ["PATH"]]), "PYTHONPATH": ""}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_builds_and_tests_a_spec(tmp_path, environment, small, source):
    project = tmp_path / "project"
    shutil.copytree(ROOT / "fleetgen", project / "fleetgen")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, project)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    if source == "wheel":
        assert status_and_log(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, project)[0] == 0
        (requirement,) = tmp_path.glob("fleetgen-*.whl")
    else:
        git(project, "init")
        commit(project)
        requirement = f"git+{project.as_uri()}"
    venv.create(tmp_path / "venv")
    status, said = status_and_log(
        *pip, "--python", tmp_path / "venv/bin/python", "install", "--no-compile", requirement
    )
    assert status == 0, said
    shutil.rmtree(project)

    expected = compiled(tmp_path, small).files
    for command in ("--version", "init", "build fleet.yaml -o out", "test fleet.yaml"):
        status, said = status_and_log(tmp_path / "venv/bin/fleetgen", *command.split(), cwd=tmp_path, env=environment)
        assert status == 0, said
    assert "GPUExporterDown" in said
    assert {path: (tmp_path / "out" / path).read_bytes() for path in expected} == expected


def run_action(folder, environment, base, **inputs):
    """Runs the shell steps that follow the installs as a runner would, with this fleetgen in place of its own."""
    temp = folder.parent / "runner"
    (temp / "fleetgen").mkdir(parents=True, exist_ok=True)
    if not (temp / "fleetgen/bin").exists():
        (temp / "fleetgen/bin").symlink_to(Path(sys.executable).parent)
    context = {f"inputs.{name}": inputs.get(name, entry["default"]) for name, entry in ACTION["inputs"].items()}
    context["github.event.pull_request.base.sha"] = base
    runner = {"RUNNER_TEMP": str(temp), "GITHUB_WORKSPACE": str(folder), "GITHUB_STEP_SUMMARY": str(temp / "summary")}
    log = ""
    for step in ACTION["runs"]["steps"]:
        if "run" in step and not step["name"].startswith("Install") and (base or "if" not in step):
            own = {name: context[value.strip("${} ")] for name, value in step["env"].items()}
            status, said = status_and_log(
                "bash", "-eo", "pipefail", "-c", step["run"], cwd=folder, env=environment | runner | own
            )
            log += said
    return status, log


def test_the_action_shows_the_diff_annotates_and_fails_on_stale_output(tmp_path, environment, small):
    origin, clone = tmp_path / "origin", tmp_path / "clone"
    origin.mkdir()
    git(origin, "init")
    write_spec(origin, small)
    base = commit(origin)
    write_spec(origin, small | {"clusters": spec({"train": POOL | {"nodes": 3}})["clusters"]})
    commit(origin)
    git(tmp_path, "clone", "--depth", "1", origin.as_uri(), "clone")

    status, log = run_action(clone, environment, base, output="my output", write="true")
    assert (status, " 0 failed" in log, (clone / "my output/README.md").exists()) == (0, True, True), log
    assert "- `east/train`: GPUs 8 -> 12" in (tmp_path / "runner/summary").read_text()
    write_spec(clone, small)
    status, log = run_action(clone, environment, None, output="my output")
    assert (status, "[output/stale]" in log) == (1, True)
    write_spec(clone, "name: lab\nclusterz: {}\n")
    status, log = run_action(clone, environment, base)
    assert (status, "::error file=fleet.yaml,line=2,col=1,title=spec/unknown-key::" in log) == (1, True)


def test_the_hooks_pass_on_a_first_commit_and_fail_on_a_bad_spec(tmp_path, monkeypatch, environment, small):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", environment["PATH"])
    git(tmp_path, "init")
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    for data, status in ((small, 0), (small | {"nmae": "x"}, 1)):
        write_spec(tmp_path, data)
        assert [main([*hook["entry"].split()[1:], *hook["args"]]) for hook in hooks] == [status] * 4


def test_the_documented_workflow_passes_actionlint_against_this_action(tmp_path, program):
    blocks = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/guides/gitops.md").read_text())
    (workflow,) = (block for block in blocks if "jobs:" in block)
    git(tmp_path, "init")
    shutil.copy(ROOT / "action.yml", tmp_path)
    (tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".github/workflows/fleet.yml").write_text(re.sub(r"\S+/fleetgen@\S+", "./", workflow))
    assert status_and_log(program("actionlint"), cwd=tmp_path) == (0, "")


def test_the_documented_commands_and_paths_work(tmp_path, environment, program):
    page = (ROOT / "docs/guides/gitops.md").read_text()
    labels = {"nvidia.com/gpu.product": "NVIDIA-L4", "nvidia.com/gpu.count": "2"}
    script = f"kubectl() {{ echo '{json.dumps(labels)}'; }}\n" + "".join(re.findall(r"(?s)```sh\n(.*?)```", page))
    script = f'fleetgen() {{ "{sys.executable}" -m fleetgen "$@"; }}\n' + script.replace(
        "fleetgen diff", "git add . && git -c user.name=a -c user.email=a@example.com commit -qm a\nfleetgen diff", 1
    )
    git(tmp_path, "init")
    status, said = status_and_log("bash", "-eo", "pipefail", "-c", script, cwd=tmp_path, env=environment)
    assert (status, said.count("does not change")) == (0, 2), said
    assert [path for path in re.findall(r"monitoring/[\w/.-]+", page) if not (tmp_path / path).exists()] == []

    (gitops,) = (block for block in re.findall(r"(?s)```yaml\n(.*?)```", page) if block.startswith("gitops:"))
    with (tmp_path / "fleet.yaml").open("a") as file:
        file.write(gitops.replace("argo_cd: true ", "flux: true "))
    build = (sys.executable, "-m", "fleetgen", "build", "fleet.yaml", "-o", "monitoring")
    assert status_and_log(*build, cwd=tmp_path)[0] == 0
    (stages,) = tmp_path.glob("monitoring/**/stages.yaml")
    folders = [tmp_path / path for path in re.findall(r"path: (\S+)", stages.read_text())]
    for folder in (folder for folder in folders if not (folder / "kustomization.yaml").exists()):  # as Flux does
        (folder / "kustomization.yaml").write_text(json.dumps({"resources": [f.name for f in folder.glob("*.yaml")]}))
    rendered = [status_and_log(program("kubectl"), "kustomize", folder) for folder in folders]
    assert {status for status, _ in rendered} == {0}, rendered
    assert any("HelmRelease" in said and "prometheusSpec" in said for _, said in rendered)


@pytest.mark.parametrize("genuine", [True, False])
def test_the_action_unpacks_only_an_archive_with_its_checksum(tmp_path, genuine):
    """A shell function stands in for curl, and gives an archive that is made here."""
    (script,) = (step["run"] for step in ACTION["runs"]["steps"] if "curl" in step.get("run", ""))
    archive, tools = tmp_path / "given.tar.gz", tmp_path / "fleetgen/bin"
    tools.mkdir(parents=True)
    with tarfile.open(archive, "w:gz") as tar:
        for program, project, version in re.findall(r"(?m)^fetch (\S+) (\S+) (\S+)", script):
            tar.addfile(tarfile.TarInfo(f"{project}-{version}.linux-amd64/{program}"))
    if genuine:
        script = re.sub("[0-9a-f]{64}", hashlib.sha256(archive.read_bytes()).hexdigest(), script)
    stubs = 'command() { false; }\ncurl() { while [ "$1" != --output ]; do shift; done; cp given.tar.gz "$2"; }\n'
    runner = {"RUNNER_TEMP": str(tmp_path), "RUNNER_OS": "Linux", "RUNNER_ARCH": "X64"}
    status, said = status_and_log(
        "bash", "-eo", "pipefail", "-c", stubs + script, cwd=tmp_path, env=os.environ | runner
    )
    unpacked = sorted(path.name for path in tools.iterdir())
    assert (status, unpacked) == ((0, ["amtool", "promtool"]) if genuine else (1, [])), said
