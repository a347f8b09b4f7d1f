"""`fleetgen simulate --list-faults` names each fault and its alert."""

from fleetgen.cli import main
from tests.support import spec, write_spec
from tests.support.fleets import NODE_FAULTS


def test_the_faults_are_listed_with_or_without_a_spec(tmp_path, capsys):
    def listed(*given):
        assert main(["simulate", *given, "--list-faults"]) == 0
        return capsys.readouterr().out

    bare, full = listed(), listed(str(write_spec(tmp_path, spec())))
    assert NODE_FAULTS.keys() <= {line.split()[0] for line in bare.splitlines()}
    lines = {line.split()[0]: line for line in full.splitlines()}
    assert all((alert or "") in lines[fault] for fault, (alert, _) in NODE_FAULTS.items())
