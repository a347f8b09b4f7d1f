"""The overview's last checks and errors on promtool, and what a change of a node's labels does to the other rules."""

import pytest

from fleetgen.model import Fault, SimCluster
from fleetgen.sim import history
from fleetgen.sim.build import add_node, free_units, start_pod
from tests.support import ask, compiled, simulate, spec
from tests.support.dashboards import dashboards, interpolated, panel

POOL = {"model": "h100", "nodes": 2, "gpus_per_node": 2, "cost_per_gpu_hour": 2}
SPEC = spec({"train": POOL}, collection={"interval": "1m"})
LAST, NODES, ERRORS = "Last run of each check", "Checked nodes, worst first", "Cards with errors"
OUT = "Nodes out of service"
END = 9
ALL_ELSE = '{__name__=~".+:.+|ALERTS", __name__!~"node:gpu_check.*"}'
NOW = 1_800_000_000  # promtool's clock starts at 0, so the queries get this one


def labels(check, verdict, age):
    return {f"fleetgen/{check}-verdict": verdict, f"fleetgen/{check}-time": str(NOW - age)}


def play(result, with_checks):
    sim, cluster = SimCluster(), result.plan.clusters[0]
    a, b = (add_node(sim, name, cluster.context.pools[0]) for name in "ab")
    faults = {fault.name: fault for fault in cluster.declared(Fault)}
    start_pod(sim, "lab", "job", a, free_units(a), 0.5)

    def check(node, *runs):
        return lambda: with_checks and [node.labels.update(run) for run in runs]

    def break_cards():
        history.start_fault(b, faults["node-cordoned"])
        for card in (a.cards[0], b.cards[0]):
            history.start_fault(card, faults["row-remap-pending"])
        for name in ("row-remap-failure", "double-bit-error"):
            history.start_fault(b.cards[1], faults[name])
        history.start_fault(a.cards[1], faults["xid-hardware"])

    events = {
        3: check(a, labels("diag", "failed", 98_765), labels("nccl", "could-not-run", 500)),
        4: check(b, labels("diag", "failed", 4_000), {"fleetgen/bench-verdict": "maybe"}),
        5: check(a, labels("diag", "passed", 60)),
        6: break_cards,
        8: check(b, {"fleetgen/nccl-verdict": "failed", "fleetgen/nccl-time": "today"}),
    }
    # With no stale marker, as across a restart, a node's old series stay beside its new one for five minutes.
    return {
        selector: values.replace("stale", "_") if selector.startswith("kube_node_labels") else values
        for selector, values in simulate(result, sim, events, END).items()
    }


@pytest.fixture(scope="module")
def seen(promtool3, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checks")
    result = compiled(folder, SPEC)
    board = dashboards(result)["overview"]
    queries = {
        title: [interpolated(board, t["expr"]).replace("time()", str(NOW)) for t in panel(board, title)["targets"]]
        for title in (LAST, NODES, ERRORS, OUT)
    }
    others = [(minute, ALL_ELSE) for minute in range(3, END + 1)]
    asked = [(minute, query) for minute in (2, 4, 5, END) for group in queries.values() for query in group]
    asked += [(5, 'count(kube_node_labels{node="a"})'), *((20, query) for query in queries[LAST] + queries[ERRORS])]
    answers = ask(promtool3, folder, result, play(result, True), asked + others)
    return board, queries, answers, ask(promtool3, folder, result, play(result, False), others)


def table(seen, title, minute, *key):
    _, queries, answers, _ = seen
    columns = [{tuple(row[k] for k in key): value for row, value in answers[minute, q]} for q in queries[title]]
    return {" ".join(row): [column.get(row) for column in columns] for row in columns[0]}


def test_a_check_that_never_ran_reads_so_and_has_no_age(seen):
    (override,) = (
        o for o in panel(seen[0], LAST)["fieldConfig"]["overrides"] if o["matcher"]["options"] == "Last verdict"
    )
    words = next(p["value"][0]["options"] for p in override["properties"] if p["id"] == "mappings")
    assert [words[code]["text"] for code in "0123"] == ["Never run", "Passed", "Could not run", "Failed"]
    assert table(seen, LAST, 2, "check") == {check: [0, None, 0, 0, 0] for check in ("diag", "nccl", "bench")}
    assert table(seen, NODES, 2, "node", "check") == {}
    assert table(seen, LAST, 20, "check") == {}, "without Kubernetes' data, nothing is known"


def test_the_latest_run_counts_while_a_node_has_several_series(seen):
    assert seen[2][5, 'count(kube_node_labels{node="a"})'] == [({}, 3)]
    assert table(seen, LAST, 4, "check")["diag"] == [3, 4_000, 0, 2, 0]
    assert table(seen, LAST, 5, "check") == {
        "diag": [1, 60, 1, 1, 0],
        "nccl": [2, 500, 0, 0, 1],
        "bench": [0, None, 0, 0, 0],
    }
    assert table(seen, NODES, END, "node", "check") == {
        "a diag": [1, 60],
        "a nccl": [2, 500],
        "b diag": [3, 4_000],
        "b nccl": [3, None],
    }


def test_changing_labels_changes_no_other_record_or_alert(seen):
    _, _, answers, without_checks = seen
    for asked, expected in without_checks.items():
        assert answers[asked] == expected
        held = [value for row, value in expected if row["__name__"] == "cluster:gpus_installed:sum"]
        assert held == [4]


def test_the_errors_count_cards_and_are_absent_without_telemetry(seen):
    board, queries, answers, _ = seen
    names = [target["legendFormat"] for target in panel(board, ERRORS)["targets"]]

    def figures(minute):
        return {name: value for name, q in zip(names, queries[ERRORS], strict=True) for _, value in answers[minute, q]}

    assert figures(5) == dict.fromkeys(names, 0)
    faulty = {"XIDs": 1, "Uncorrectable ECC": 1, "Corrected ECC": 0, "Remap pending": 2, "Remap failed": 1}
    assert figures(END) == faulty | {"Awaiting a reset": 4}
    assert figures(20) == {"XIDs": 1, "Uncorrectable ECC": 1, "Awaiting a reset": 4}
    assert [answers[minute, queries[OUT][0]] for minute in (5, END)] == [[({}, 0)], [({}, 1)]]
