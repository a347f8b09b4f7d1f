"""A mistake in one of our own packs fails loudly, and never drops an alert or a panel in silence."""

from dataclasses import replace

import pytest

from fleetgen.commands.simulate.faults import injector_for
from fleetgen.compiler import all_packs
from fleetgen.model import Alert, Dashboard, Fault, Pack, Panel, Record, TestContext
from fleetgen.model.dashboards import AlertLimit, Series, Text
from fleetgen.model.doctor import DoctorCheck
from fleetgen.model.evidence import Evidence
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.pack import declared_by
from fleetgen.model.rules import VendorSteps
from fleetgen.model.simulation import SimObject
from fleetgen.plan.model import alerts_in
from fleetgen.plan.planner import packs_for
from fleetgen.plan.references import reference_problems
from fleetgen.plan.rule_tests.builder import case_parameters
from fleetgen.sim.core import SimExporters
from fleetgen.sim.history import fault_targets
from tests.support import EXAMPLES, POOL, compiled, example, refusal, spec
from tests.support.factory import factory

HEAT = next(alert for alert in declared_by(all_packs(), Alert) if alert.name == "GPUThermalThrottle")
PANEL = Panel("Heat", "gpu", "stat", "celsius", {"": "gpu:temperature_celsius:max{$uuid}"}, "Heat.", "Low.", "Cool it.")


@pytest.mark.parametrize(
    ("mistaken", "names", "meant"),
    [
        (replace(HEAT, name="GPUHot", dashboard="gpus"), "dashboard `gpus`", "gpu"),
        (replace(PANEL, dashboard=("gpu", "platfrom")), "dashboard `platfrom`", "platform"),
        (Text("Note", "overveiw", "Text."), "dashboard `overveiw`", "overview"),
        (
            replace(PANEL, limits=AlertLimit(HEAT.name, "shares")),
            f"threshold `{HEAT.name}.shares`",
            f"{HEAT.name}.share",
        ),
        (
            replace(PANEL, queries={"": Series("vector(1)", limits=AlertLimit("GPUThermalThrotle", "share"))}),
            "threshold `GPUThermalThrotle.share`",
            f"{HEAT.name}.share",
        ),
        (Inhibit(("GPUMising",), (HEAT.name,)), "alert `GPUMising`", "GPUMissing"),
        (Inhibit((HEAT.name,), ("GPUMising",)), "alert `GPUMising`", "GPUMissing"),
        (Inhibit((HEAT.name,), (), equal=("nodes",)), f"alert label `{HEAT.name}.nodes`", f"{HEAT.name}.node"),
        (Evidence("GPUMising", "compute", "node", 1, "Act."), "alert `GPUMising`", "GPUMissing"),
        (VendorSteps(("GPUMising",), act="Act."), "alert `GPUMising`", "GPUMissing"),
        (DoctorCheck("fans", 1, lambda doctor: (), needs=("inventroy",)), "doctor layer `inventroy`", "inventory"),
        (Record("node:a:sum", "A.", "vector(1)", lambda context: 1, group="legder"), "rule group `legder`", "ledger"),
    ],
    ids=lambda value: type(value).__name__ if not isinstance(value, str) else "",
)
def test_a_misspelt_reference_is_found_even_while_its_pack_is_off(tmp_path, mistaken, names, meant):
    pack = Pack("mistaken", (mistaken,), enabled=lambda context: False)
    (problem,) = refusal(tmp_path, spec(), [*all_packs(), pack])
    assert (problem.id, problem.cause) == (
        "pack/unknown-reference",
        f"the pack `mistaken` names the {names}, which nothing declares",
    )
    assert problem.fix.startswith(f"Did you mean `{meant}`?")


def test_the_built_in_packs_refer_only_to_what_is_declared():
    fleet = example(EXAMPLES[0]).plan.fleet
    assert list(reference_problems(packs_for(fleet, all_packs()))) == []
    mistaken = Pack("cards", (), optional_inputs=("node:bmc_powerd:bool",))
    (problem,) = reference_problems(packs_for(fleet, [*all_packs(), mistaken]))
    assert problem.fix.startswith("Did you mean `node:bmc_powered:bool`?")


def test_a_second_dashboard_of_one_name_is_found(tmp_path):
    pack = Pack("second", (Dashboard("gpu", "Cards", "Which cards?"),), enabled=lambda context: False)
    (problem,) = refusal(tmp_path, spec(), [*all_packs(), pack])
    assert problem.cause == "several packs declare the dashboard `gpu`"


def other_pools(*allocations):
    return {name: {**POOL, "model": "a10", "selector": {"pool": name}, "allocation": name} for name in allocations}


def test_each_built_in_rule_and_panel_is_in_some_example(tmp_path):
    """One that reads what can never exist where it runs, such as a cluster's alert on a `fleet:` record, is in none."""
    plans = [example(path).plan for path in EXAMPLES]
    plans.append(compiled(tmp_path, spec(other_pools("hami", "kai"))).plan)
    packs = [pack for plan in plans for pack in packs_for(plan.fleet, all_packs())]
    rules = {rule.name for plan in plans for rule_set in plan.rule_sets.values() for rule in rule_set.rules}
    assert {rule.name for rule in (*declared_by(packs, Alert), *declared_by(packs, Record))} - rules == set()
    drawn = {panel.declared.title for plan in plans for dashboard in plan.dashboards for panel in dashboard.panels}
    assert {panel.title for panel in declared_by(packs, Panel)} - drawn == set()


def test_a_tuple_that_lacks_its_star_is_no_declaration():
    with pytest.raises(TypeError, match="the pack `nested` holds a tuple"):
        Pack("nested", ((HEAT, PANEL),))


def test_what_a_pack_declares_for_a_spec_is_checked_too(tmp_path):
    with pytest.raises(TypeError, match="the pack `nested` holds a list"):
        compiled(tmp_path, spec(), [*all_packs(), Pack("nested", (), from_spec=lambda fleet: [[PANEL]])])


class Watched(dict):
    """The state of a simulated object, which notes each key that is read."""

    read = frozenset()

    def _note(self, key):
        Watched.read |= {key}
        return key

    def get(self, key, default=None):
        return super().get(self._note(key), default)

    def __getitem__(self, key):
        return super().__getitem__(self._note(key))

    def __contains__(self, key):
        return super().__contains__(self._note(key))


@pytest.fixture(scope="module")
def state_keys(tmp_path_factory):
    """The keys that faults set, that healthy objects have, and that anything reads, with every source on."""
    data = factory()
    data["clusters"]["dc1"]["pools"]["old"] = {"model": "t4", "nodes": 1, "gpus_per_node": 1}  # it retires pages
    data["clusters"]["dc1"]["pools"] |= other_pools("dra") | {"amd": {**POOL, "model": "mi300x"}}
    data["clusters"]["dc1"]["stack"] = {  # the collectors have faults of their own
        "mode": "alloy",
        "destination": {"url": "https://mimir.example.com/api/v1/push", "store": "mimir"},
        "kernel_log": {"url": "https://loki.example.com/loki/api/v1/push"},
    }
    cluster = compiled(tmp_path_factory.mktemp("states"), data).plan.clusters[0]
    healthy = set()

    def watch(self, name, value):
        object.__setattr__(self, name, Watched(value) if name == "state" else value)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SimObject, "__setattr__", watch)
        injector = injector_for(cluster)
        sim, exporters = injector.sim, SimExporters(cluster.context, cluster.scraped, cluster.allowlist)
        objects = [sim.control, *sim.nodes, *sim.pods, *(card for node in sim.nodes for card in node.cards)]
        healthy.update(*(sim_object.state for sim_object in objects))
        faults = cluster.declared(Fault)
        for fault in faults:
            sim.derived_states.insert(
                0, lambda sim, fault=fault: [(sim_object, fault.sets) for sim_object in fault_targets(sim, fault)]
            )
            exporters.scrape(sim, 0)
            del sim.derived_states[0]
    return faults, healthy, Watched.read


def test_each_state_that_a_test_case_sets_is_read(state_keys, tmp_path):
    """A quiet case whose fault sets a misspelt state would pass, and test nothing."""
    cluster = compiled(tmp_path, factory()).plan.clusters[0]
    states = {
        (alert.name, key)
        for alert in alerts_in(cluster.groups)
        for settings in cluster.alert_settings[alert.name]
        for pool in cluster.context.pools
        for case in alert.cases(TestContext(cluster.context, pool, None, case_parameters(settings, cluster)))
        for fault in case.faults
        for key in fault.sets
    }
    assert ("GPUMissing", "lost") in states
    assert {(name, key) for name, key in states if key not in state_keys[2]} == set()


def test_each_state_that_a_fault_sets_is_read(state_keys):
    faults, _, read = state_keys
    assert {fault.name for fault in faults} == {fault.name for fault in declared_by(all_packs(), Fault)}
    assert [(fault.name, key) for fault in faults for key in fault.sets if key not in read] == []


def test_each_state_that_is_read_can_be_set(state_keys):
    faults, healthy, read = state_keys
    unset = read - healthy - {key for fault in faults for key in fault.sets}
    # No listed fault sets these: only tests, or the healthy week, do. `prometheus` is that source's own status.
    assert unset == {
        "cadvisor",
        "congestion_notices",
        "created",
        "energy_gone",
        "lingers",
        "powered",
        "prometheus",
        "sm_activity_reads",
    }
