"""The promtool tests that are emitted with the rules can fail, follow the spec, and stay small."""

import pytest

from fleetgen.commands.test.verify import verify
from fleetgen.compiler import all_packs
from fleetgen.model import Alert
from scripts.break_alerts import verdicts
from tests.support import EXAMPLES, POOL, compiled, documents, spec

MIG = {"model": "a100-80gb", "nodes": 1, "gpus_per_node": 1, "mig": {"strategy": "single", "profiles": {"3g.40gb": 2}}}


def emitted(result):
    return {
        path.rpartition("/")[2].removesuffix(".yaml"): documents(result, path)[0]
        for path in result.files
        if "/tests/" in path
    }


def test_breaking_any_alert_fails_its_test(program):
    program("promtool")
    results = list(verdicts(EXAMPLES))
    assert [result for result in results if not result.noticed] == []
    declared = {item.name for pack in all_packs() for item in pack.declarations if isinstance(item, Alert)}
    assert declared <= {result.alert for result in results}


def test_each_alert_has_a_firing_and_a_quiet_case_of_the_same_size_for_any_fleet(tmp_path):
    small, large = (emitted(compiled(tmp_path, spec({"train": POOL | {"nodes": nodes}}))) for nodes in (2, 20000))
    for alert, file in small.items():
        assert {test["name"].partition(":")[0] for test in file["tests"]} == {"fires", "quiet"}, alert
        sizes = [[len(test["input_series"]) for test in files[alert]["tests"]] for files in (small, large)]
        assert sizes[0] == sizes[1]
        assert max(sizes[0]) <= 60, alert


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
