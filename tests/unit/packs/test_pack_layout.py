"""A stranger finds a declaration where the tree says that it is, and one pack does not depend on another's presence."""

import importlib
from dataclasses import replace

import pytest

from fleetgen import names
from fleetgen.compiler import all_packs
from fleetgen.model import Alert, Dashboard, Record
from fleetgen.model.evidence import Evidence
from fleetgen.model.pack import declared_by
from fleetgen.plan.planner import packs_for
from tests.support import ROOT, compiled, spec

SHARED_MODULES = {"__init__", "common", "health", "jobs", "periods"}
DASHBOARD_MODULES = {path.stem for path in (ROOT / "fleetgen/packs/dashboards").glob("*.py")} - SHARED_MODULES
SOURCES = {
    "bmc": {"protocol": "ipmi", "exporter": "ipmi:9290", "address": "{node}-bmc"},
    "cooling": {"racks": {"r1": "cdu"}, "leak": "cdu_leak"},
    "power": {"exporter": "snmp:9116", "module": "apcups", "racks": {"r1": {"watts": 1000, "pdus": "pdu"}}},
    "training": True,
    "inference": {"selector": {"app": "vllm"}, "replicas": 1},
    "host": True,
}


def test_each_dashboard_is_declared_in_the_module_of_its_name_and_no_rule_is(tmp_path):
    fleet = compiled(tmp_path, spec()).plan.fleet
    declared = [dashboard.name for dashboard in declared_by(packs_for(fleet, all_packs()), Dashboard)]
    assert sorted(declared) == sorted({*DASHBOARD_MODULES, "custom"})  # that one holds the spec's own panels
    for name in DASHBOARD_MODULES:
        packs = packs_for(fleet, [importlib.import_module(f"fleetgen.packs.dashboards.{name}").PACK])
        assert [dashboard.name for dashboard in declared_by(packs, Dashboard)] == [name]
        assert declared_by(packs, Record) + declared_by(packs, Alert) == []


@pytest.mark.parametrize(
    ("source", "added"),
    [
        ("bmc", {"facility"}),
        ("cooling", {"facility"}),
        ("power", {"facility"}),
        ("training", {"training"}),
        ("inference", {"inference"}),
        ("host", set()),
    ],
)
def test_a_source_brings_its_own_dashboard_and_no_other(tmp_path, source, added):
    plan = compiled(tmp_path, spec(None, {"sources": {source: SOURCES[source]}})).plan
    assert {planned.declared.name for planned in plan.dashboards} & {"facility", "training", "inference"} == added


def test_evidence_stands_in_the_pack_of_its_alert():
    for pack in all_packs():
        alerts = {alert.name for alert in declared_by([pack], Alert)}
        assert {evidence.alert for evidence in declared_by([pack], Evidence)} <= alerts, pack.name


def test_every_built_in_rule_is_declared_without_a_spec_so_that_the_reference_lists_it(tmp_path):
    fleet = compiled(tmp_path, spec(None, {"sources": SOURCES})).plan.fleet
    for kind in Record, Alert:
        listed = {rule.name for rule in declared_by(all_packs(), kind)}
        # The reference describes the alerts' conditions together.
        listed |= {names.CONDITIONS, *(names.condition_record(a.name) for a in declared_by(all_packs(), Alert))}
        assert {rule.name for rule in declared_by(packs_for(fleet, all_packs()), kind)} - listed == set()


def test_nvlink_domains_need_no_alert_about_nvlink(tmp_path):
    """A vendor may have none."""

    def blast_radius(packs):
        result = compiled(tmp_path, spec(None, {"topology": {"nvlink_domain_label": "clique"}}), packs)
        return next(rule.expr for rule in result.plan.clusters[0].rules if rule.name == "workload:gpu_blast:info")

    def without_nvlink_evidence(pack):
        kept = (entry for entry in pack.declarations if not (isinstance(entry, Evidence) and entry.scope == "nvlink"))
        return replace(pack, declarations=tuple(kept))

    assert '"nvlink domain"' in blast_radius(all_packs())
    assert '"nvlink domain"' not in blast_radius([without_nvlink_evidence(pack) for pack in all_packs()])
