"""The longest release name that a spec may have is the longest that Helm takes."""

import subprocess

import pytest

from fleetgen.spec.kubernetes_names import MAX_RELEASE_LENGTH


@pytest.mark.parametrize(("length", "taken"), [(MAX_RELEASE_LENGTH, True), (MAX_RELEASE_LENGTH + 1, False)])
def test_helm_agrees_on_the_limit(program, tmp_path, length, taken):
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: empty, version: 1.0.0}")
    run = subprocess.run([program("helm"), "template", "a" * length, tmp_path], capture_output=True, check=False)
    assert (run.returncode == 0) == taken, run.stderr
