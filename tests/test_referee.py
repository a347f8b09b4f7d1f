"""The outside check of the design, on both Prometheus majors."""

import re
import shlex
import subprocess
import sys


def test_the_referee_passes(shared, promtool):
    command = shlex.join([sys.executable, "-m", "fleetgen"])
    arguments = [shared / "referee/run.py", "--fleetgen", command, "--promtool", promtool]
    run = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.search(r"referee: [1-9]\d* passed, 0 failed", run.stdout)
