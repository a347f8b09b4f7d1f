"""The promtool tests that are emitted with the rules can fail, and pass on unusual fleets."""

import pytest

from fleetgen.compiler import all_packs
from fleetgen.model import Alert
from scripts.break_alerts import verdicts
from tests.support import EXAMPLES, POOL, compiled, example, spec
from tests.support.emitted import failures

pytestmark = pytest.mark.long(seconds=140)

MIG = {"model": "a100-80gb", "nodes": 1, "gpus_per_node": 1, "mig": {"strategy": "single", "profiles": {"3g.40gb": 2}}}


def test_breaking_any_alert_fails_its_test(program):
    program("promtool")
    results = list(verdicts(map(example, EXAMPLES)))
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
    files = compiled(tmp_path, fleet).files
    assert sum("/tests/" in path for path in files) > 25
    assert failures(files) == []


def damaged(files, path, old, new):
    assert old in files[path]
    return files | {path: files[path].replace(old, new)}


def test_an_evaluation_that_has_passed_is_left_out_only_while_nothing_that_it_reads_changes(program, tmp_path):
    """The alert under test reads none of the damaged records, which only share its groups."""
    program("promtool")
    records = {
        "node:copy:sum": {"expr": "sum by (node) (up)", "series": 1},
        "node:joined:sum": {"expr": "node:copy:sum * on () node:copy:sum", "series": 1},
    }
    examples = {"firing": {'up{node="a"}': 0}, "quiet": {'up{node="a"}': 1}}
    custom = {"records": records, "alerts": {"Mine": {"expr": "up == 0", "summary": "x", "examples": examples}}}
    files = compiled(tmp_path, spec(custom=custom)).files
    files = {path: data for path, data in files.items() if "/tests/" not in path or "Mine" in path}
    rules, test = "clusters/east/rules/70-custom.yaml", "clusters/east/tests/Mine.yaml"
    assert failures(files) == []

    two_nodes = b'sum by (node) (up or label_replace(up, "node", "b", "", ""))'
    second_series = b'  input_series:\n  - {series: \'up{node="b"}\', values: "1x99"}\n'
    for changed in (
        damaged(files, rules, b"sum by (node) (up)", two_nodes),
        damaged(files, test, b"  input_series:\n", second_series),
    ):
        for _ in range(2):  # a failure must not count as an evaluation that has passed
            assert "node:joined:sum" in "".join(failures(changed))
    assert "exp:" in "".join(failures(damaged(files, rules, b"up == 0", b"up == 2")))
