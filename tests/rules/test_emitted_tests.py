"""The promtool tests that are emitted with the rules can fail, and pass on unusual fleets."""

import pytest

from fleetgen.commands.test.verify import verify
from fleetgen.compiler import all_packs
from fleetgen.model import Alert
from scripts.break_alerts import verdicts
from tests.support import EXAMPLES, POOL, compiled, spec

MIG = {"model": "a100-80gb", "nodes": 1, "gpus_per_node": 1, "mig": {"strategy": "single", "profiles": {"3g.40gb": 2}}}


def test_breaking_any_alert_fails_its_test(program):
    program("promtool")
    results = list(verdicts(EXAMPLES))
    assert [result for result in results if not result.noticed] == []
    declared = {item.name for pack in all_packs() for item in pack.declarations if isinstance(item, Alert)}
    assert declared <= {result.alert for result in results}


@pytest.mark.parametrize(
    "fleet",
    [
        spec({"sliced": MIG}, {"gpu_operator": {"version": "v25.3.4"}}, collection={"interval": "2m"}),
        spec(
            {"shared": POOL | {"sharing": {"replicas": 2}}},
            {"gpu_operator": {}},
            collection={"interval": "5s"},
            teams={"all": {"namespaces": "*"}},
        ),
    ],
    ids=["only-mig-slow", "only-shared-fast"],
)
def test_they_pass_on_other_hardware_and_intervals(program, tmp_path, fleet):
    program("promtool")
    outcomes = list(verify(compiled(tmp_path, fleet).files))
    assert len(outcomes) > 25
    assert [outcome.problem.cause for outcome in outcomes if outcome.problem] == []
