"""`fleetgen diff` says what a change of vendor, `allocation` or `partitions` does."""

import pytest

from fleetgen.commands.diff.changes import changes
from tests.support import POOL, compiled, spec

AMD = {"model": "mi300x"}
OLD = {"a": {}, "b": {}, "c": AMD, "d": {}}
NEW = {"a": {"allocation": "dra"}, "b": AMD, "c": AMD | {"partitions": 8}, "d": {}, "e": {"allocation": "kai"}}


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    specs = (
        spec({name: POOL | {"selector": {"pool": name}} | keys for name, keys in side.items()}) for side in (OLD, NEW)
    )
    return [compiled(tmp_path_factory.mktemp("side"), data) for data in specs]


def line_with(lines, start):
    (line,) = (line for line in lines if line.startswith(start))
    return line


def test_the_pools_show_each_change(sides):
    assert changes(*sides).others["Pools"] == [
        "`east/e` is added: 8 x `NVIDIA-H100-80GB-HBM3`, under KAI Scheduler.",
        "`east/a`: allocation `device-plugin` -> `dra`.",
        "`east/b`: vendor NVIDIA -> AMD; model `NVIDIA-H100-80GB-HBM3` -> `AMD_Instinct_MI300X_OAM`.",
        "`east/c`: partitions 1 -> 8.",
    ]


def test_figures_that_change_meaning_and_the_new_exporter_are_risks(sides):
    risks = changes(*sides).risks
    assert "ResourceClaims hold the cards" in line_with(risks, "`east/a` is counted under Dynamic")
    assert "do not compare" in line_with(risks, "`east/b` goes from NVIDIA's cards to AMD's")
    assert line_with(risks, "One device of").startswith("One device of `east/c` is 1/8 of a card, and was a whole card")
    assert "`fleetgen-dra` in `monitoring`" in line_with(risks, "`east` gets the DRA exporter")
    assert "`clusterrole/fleetgen-dra`" in line_with(risks, "Applying `east`")
    assert [line for line in risks if "east/d" in line] == []


def test_the_exporter_s_cluster_wide_objects_are_pruned_with_the_last_dra_pool(sides):
    risks = changes(*reversed(sides)).risks
    assert "no longer billed" in line_with(risks, "`east` loses the DRA exporter")
    for kind in ("ClusterRole", "ClusterRoleBinding"):
        assert "`fleetgen-dra`" in line_with(risks, f"Removed from `east`: {kind} ")
    assert "Removed from `east`, namespace `monitoring`: Deployment `fleetgen-dra`." in risks


def test_an_unchanged_spec_has_no_risks(sides):
    assert changes(sides[1], sides[1]).risks == []
