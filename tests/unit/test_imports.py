"""A build imports only what its spec needs, and gives what it would give with every pack."""

import subprocess
import sys

import pytest

from fleetgen.compiler import all_packs
from tests.support import ROOT, compiled, spec, write_spec

SOURCES = ROOT / "fleetgen/packs/sources"
BUILD = "import sys, fleetgen.cli; assert not fleetgen.cli.main(sys.argv[1:]); print(*sys.modules)"
BMC = {"protocol": "ipmi", "exporter": "ipmi:9290", "address": "{node}-bmc"}


@pytest.mark.parametrize("sources", [{}, {"bmc": BMC, "host": False}], ids=["none", "bmc"])
def test_of_a_source_that_is_off_only_the_spec_key_is_imported(tmp_path, sources):
    path = write_spec(tmp_path, spec(None, {"sources": sources}))
    command = [sys.executable, "-c", BUILD, "build", path, "-o", tmp_path / "out"]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    bodies = {
        f"fleetgen.packs.sources.{file.parent.name}.{file.stem}": file.parent.name
        for file in SOURCES.glob("*/*.py")
        if file.stem not in ("__init__", "keys")
    }
    assert len(set(bodies.values())) >= 9
    assert imported & bodies.keys() == {module for module, source in bodies.items() if sources.get(source)}
    assert not imported & {"jsonschema", "ruamel.yaml", "fleetgen.cli.doctor", "fleetgen.targets.alloy"}


def test_every_source_is_a_folder_with_its_key():
    declaring = [file for file in SOURCES.rglob("*.py") if "= Pack(" in file.read_text()]
    assert len(declaring) >= 12
    assert [file for file in declaring if not file.with_name("keys.py").exists()] == []


@pytest.mark.parametrize(
    "top",
    [
        {"alerts": {"GPUJobHung": {"for": "1h"}}},
        {"custom": {"records": {"cluster:inlet:max": {"expr": "max(node:inlet_celsius:max)", "series": 1}}}},
    ],
    ids=["alert", "record"],
)
def test_a_spec_may_name_what_a_source_that_is_off_declares(tmp_path, top):
    found, expected = (compiled(tmp_path, spec() | top, packs) for packs in (None, all_packs()))
    assert found.problems == expected.problems
    assert found.plan.clusters[0].records.keys() == expected.plan.clusters[0].records.keys()
