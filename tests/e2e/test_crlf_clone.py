"""A spec and its committed output, in a clone where Git turns every line ending into CRLF."""

import os
import subprocess

import pytest
import yaml

from tests.support import fleetgen

SOURCES = {
    "fleet.yaml": """\
name: lab
include: teams.yaml
clusters:
  east:
    stack: {values_files: stack.yaml}
    exporter: {counters: counters.csv}
    pools:
      train: {model: h100, nodes: 2, gpus_per_node: 4}
""",
    "teams.yaml": "teams:\n  vision:\n    namespaces: [vision]\n",
    "stack.yaml": "grafana:\n  notes: |\n    one\n    two\n",
    "counters.csv": "# Fans\nDCGM_FI_DEV_FAN_SPEED, gauge, Fan speed.\n",
}


@pytest.fixture
def git(program):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def run(folder, *arguments):
        command = [program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True).stdout

    return run


def build(folder, *flags):
    return fleetgen("build", folder / "fleet.yaml", "-o", folder / "out", *flags)


def test_a_clone_with_autocrlf_is_up_to_date_until_its_spec_changes(git, tmp_path):
    origin, clone = tmp_path / "origin", tmp_path / "clone"
    origin.mkdir()
    for name, text in SOURCES.items():
        (origin / name).write_text(text)
    assert build(origin).returncode == 0
    for command in ("init",), ("add", "."), ("commit", "-m", "Add the fleet"):
        git(origin, *command)
    git(tmp_path, "clone", "--config", "core.autocrlf=true", origin, clone)
    assert all(b"\r\n" in (clone / name).read_bytes() for name in [*SOURCES, "out/README.md", "out/.fleetgen.json"])

    checked = build(clone, "--check")
    assert checked.returncode == 0, checked.stderr
    for path in (clone / "out/clusters/east/values").iterdir():  # these hold the counters file and a block scalar
        assert yaml.safe_load(path.read_bytes()) == yaml.safe_load((origin / path.relative_to(clone)).read_bytes())

    (clone / "stack.yaml").write_bytes(b"grafana:\r\n  notes: three\r\n")
    values = "out/clusters/east/values/kube-prometheus-stack.yaml"
    checked = build(clone, "--check")
    assert (checked.returncode, checked.stderr.count("output/stale")) == (1, 1)
    assert values in checked.stderr

    assert build(clone).returncode == 0
    assert git(clone, "status", "--porcelain").splitlines() == [f" M {values}", " M stack.yaml"]
    assert build(clone, "--check").returncode == 0
