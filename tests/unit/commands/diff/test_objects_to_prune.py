"""`fleetgen diff` names the Kubernetes objects that leave the output."""

import pytest

from fleetgen.commands.diff.changes import changes
from tests.support import compiled, manifests, spec


def with_teams(*names, **more):
    return spec(teams={name: {"namespaces": [name]} for name in names}, **more)


@pytest.fixture
def removal(tmp_path):
    """The lines about removed objects, and the kind and name of each object that the new files no longer hold."""

    def compare(before, after):
        old, new = compiled(tmp_path, before), compiled(tmp_path, after)
        was, now = (
            {(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]) for o in manifests(side)}
            for side in (old, new)
        )
        lines = [line for line in changes(old, new).risks if line.startswith("Removed from")]
        return lines, sorted((kind, name) for kind, _, name in was - now)

    return compare


def test_a_removed_team_leaves_its_dashboard_s_config_map(removal):
    lines, ((kind, name),) = removal(with_teams("vision", "speech"), with_teams("vision"))
    assert (kind, "speech" in name) == ("ConfigMap", True)
    assert lines == [f"Removed from `fleet`, namespace `monitoring`: ConfigMap `{name}`."]


def test_an_added_team_leaves_nothing(removal):
    assert removal(with_teams("vision"), with_teams("vision", "speech")) == ([], [])


def test_many_objects_of_a_kind_are_counted_and_hide_no_other_kind(removal):
    teams = [f"team-{number}" for number in range(41)]
    lines, gone = removal(with_teams(*teams, retention={}), with_teams(teams[0]))
    config_maps = sum(kind == "ConfigMap" for kind, _ in gone)
    assert config_maps >= 40
    assert any(line.endswith(f" and {config_maps - 12} more.") for line in lines)
    assert max(map(len, lines)) < 800
    assert [name for kind, name in gone if kind != "ConfigMap" and f"`{name}`" not in "".join(lines)] == []
    assert len({kind for kind, _ in gone}) > 1


def test_objects_that_move_to_another_namespace_are_left_in_the_old_one(removal):
    lines, gone = removal(spec(), spec(cluster={"stack": {"namespace": "metrics"}}))
    assert {kind for kind, _ in gone} >= {"ConfigMap", "PrometheusRule", "ServiceMonitor"}
    assert {line.split(": ")[1].split()[0] for line in lines} == {kind for kind, _ in gone}
    assert all("namespace `monitoring`" in line for line in lines)
