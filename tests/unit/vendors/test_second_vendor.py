"""A second vendor gets its own scrape, series and runbook steps, and only in a fleet that has its cards."""

import re

import pytest

from fleetgen import vendors
from fleetgen.compiler import all_packs
from fleetgen.spec.allocation import ALLOCATIONS, Allocation
from tests.support import documents, refusal, spec
from tests.support.invented_vendor import PACKS, POOLS, ZETA_EXPORTER, build


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(vendors, "EXPORTERS", [*vendors.EXPORTERS, ZETA_EXPORTER])
    monkeypatch.setitem(ALLOCATIONS, "claims", Allocation("claims", "claims"))


def test_each_vendor_has_its_scrape_its_series_and_its_part_of_a_runbook(tmp_path):
    result = build(tmp_path, POOLS)
    (monitor,) = documents(result, "clusters/east/manifests/scrape-zeta-exporter.yaml")
    assert monitor["spec"]["endpoints"][0]["metricRelabelings"][0]["regex"] == "zeta_busy"
    assert "clusters/east/manifests/dcgm-exporter-monitor.yaml" in result.files
    series = {name: stored.series for name, stored in result.plan.clusters[0].metrics.items()}
    assert (series["DCGM_FI_DEV_POWER_USAGE"], series["zeta_busy"], series["gpu:reporting:info"]) == (4, 4, 8)
    runbook = result.files["runbooks/GPUMissing.md"].decode()
    assert re.search(r"(?s)On NVIDIA nodes:.*nvidia-smi -L.*On Zeta nodes:\n\nRun `zeta list`", runbook)


def test_a_fleet_without_a_vendors_cards_has_no_word_of_that_vendor(tmp_path):
    files = build(tmp_path, {"zeta": POOLS["zeta"]}).files
    assert b"gpus_busy" in files["clusters/east/rules/30-ledger.yaml"]
    assert [path for path, data in files.items() if re.search(rb"(?i)nvidia|dcgm|gpu.operator", data)] == []


def test_a_pool_has_one_vendor(tmp_path):
    (problem,) = refusal(tmp_path, spec({"both": POOLS["nvidia"] | {"model": ["h100", "z1"]}}), [*all_packs(), *PACKS])
    assert (problem.id, problem.cause) == ("pool/two-vendors", "`both` has models of both NVIDIA and Zeta")
