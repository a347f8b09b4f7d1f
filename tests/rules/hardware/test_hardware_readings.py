"""The hardware alerts where a field is blank, stuck or absent. Each situation has a simulated node of its own."""

from collections import defaultdict

import pytest

from fleetgen.model import Fault
from fleetgen.model.simulation import SimCluster
from fleetgen.sim.build import add_node
from fleetgen.sim.history import start_fault
from tests.support import ask, simulate
from tests.support.fleets import start_job
from tests.support.specs import compiled, spec

MINUTES = 40
BLANK_32, BLANK_64 = 0x7FFFFFF2, 0x7FFFFFFFFFFFFFF2  # DCGM's marks for "not supported"
# By node: its model, a fault or the state of its first card from minute 6, and every alert that it must ever raise.
SITUATIONS = {
    "healthy-gb10": ("gb10", {}, set()),
    "healthy-b300": ("b300", {}, set()),
    "healthy-t4": ("t4", {}, set()),
    "one-xid-145": ("gb200", "xid-nvlink", {("GPUXidNVLink", "warning")}),
    "xid-119": ("gb200", {"xid": 119}, {("GPUXidHardware", "critical")}),
    "blank-xid": ("gb200", "xid-blank", set()),
    "bad-page": ("t4", "page-retirement-pending", {("GPUPageRetirementPending", "warning")}),
    "blank-page-flag": ("t4", {"retirement_pending": BLANK_64}, set()),
    "blank-remap-flags": ("gb200", {"remap_failed": BLANK_32, "remap_pending": BLANK_64}, set()),
    "blank-lanes": ("b300", {"pcie_lanes": 0}, set()),
    "blank-clock": ("b300", {"clock_share": 0}, set()),
    "stuck-throttle-counter": ("b300", "thermal-throttle-uncounted", {("GPUThermalThrottle", "warning")}),
    "xid-92-persists": ("gb200", {"xid": 92}, {("GPUCorrectableMemoryErrors", "warning")}),
    "one-xid-92": ("gb200", Fault("once", "card", {"xid": 92}, "", lasts=300), set()),
    "nvlink-5-errors": ("gb200", "nvlink-degraded", {("GPUNVLinkDegraded", "warning")}),
}
CARDS = {"gb10": 1, "t4": 1, "gb200": 1, "b300": 3}
FIRED = f'max_over_time(ALERTS{{alertstate="firing", alertname!="GPUJobHitByFault"}}[{MINUTES}m])'
XIDS = 'gpu:all_xids:count{node=~"blank-xid|healthy-t4"}'
GB10 = '{__name__=~"node:gpus_(busy|unmeasured|reporting):sum", node="healthy-gb10"}'


@pytest.fixture(scope="module")
def answers(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hardware")
    pools = {model: {"model": model, "nodes": {"min": 0, "max": 9}, "gpus_per_node": n} for model, n in CARDS.items()}
    result = compiled(folder, spec(pools, collection={"interval": "1m"}))
    context, sim, events = result.plan.clusters[0].context, SimCluster(), defaultdict(list)
    faults = {fault.name: fault for fault in context.declared(Fault)}
    for name, (model, given, _) in SITUATIONS.items():
        node = add_node(sim, name, next(pool for pool in context.pools if pool.name == model))
        start_job(sim, node, f"lab/{name}", CARDS[model], 0.6)
        fault = faults[given] if isinstance(given, str) else given
        if isinstance(fault, dict):
            fault = Fault(name, "card", fault, "")
        card = node.cards[0]
        events[6].append(lambda card=card, fault=fault: start_fault(card, fault))
        if fault.lasts:
            events[6 + fault.lasts // 60].append(card.state.clear)
    at_once = {minute: lambda due=due: [event() for event in due] for minute, due in events.items()}
    queries = [(MINUTES, query) for query in (FIRED, XIDS, GB10)]
    found = ask(program("promtool"), folder, result, simulate(result, sim, at_once, MINUTES), queries)
    return {query: rows for (_, query), rows in found.items()}


def test_each_situation_raises_its_own_alert_and_no_other(answers):
    fired = {(labels.get("node"), labels["alertname"], labels["severity"]) for labels, _ in answers[FIRED]}
    assert fired == {(node, *alert) for node, (_, _, alerts) in SITUATIONS.items() for alert in alerts}


def test_a_blank_reading_makes_the_count_of_xids_unknown(answers):
    assert {labels["node"]: value for labels, value in answers[XIDS]} == {"healthy-t4": 0}


def test_a_gb10_is_measured_by_its_utilization(answers):
    figures = {labels["__name__"]: value for labels, value in answers[GB10]}
    assert figures == pytest.approx(
        {"node:gpus_reporting:sum": 1, "node:gpus_busy:sum": 0.8, "node:gpus_unmeasured:sum": 0}
    )
