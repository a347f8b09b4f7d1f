"""The example pack in docs/development/architecture.md builds, and passes its own promtool test."""

import re

from fleetgen.commands.test.verify import verify
from fleetgen.compiler import all_packs
from fleetgen.model import Pack
from tests.support import ROOT, compiled, spec


def test_the_example_pack_is_all_that_a_subject_takes(program, tmp_path):
    program("promtool")
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/development/architecture.md").read_text(), re.S)
    exec(source, scope := {})
    assert isinstance(scope["PACK"], Pack)
    files = compiled(tmp_path, spec(), [*all_packs(), scope["PACK"]]).files
    for path in ("clusters/east/values/gpu-operator.yaml", "budget.json"):
        assert b"DCGM_FI_DEV_FAN_SPEED" in files[path]
    assert "runbooks/GPUFanStopped.md" in files
    assert b"gpu:fan_speed:ratio" in files["dashboards/gpu.json"]
    outcomes = list(
        verify({path: data for path, data in files.items() if "/tests/" not in path or "GPUFanStopped" in path})
    )
    assert any("GPUFanStopped" in outcome.name for outcome in outcomes)
    assert [outcome.problem for outcome in outcomes if outcome.problem] == []
