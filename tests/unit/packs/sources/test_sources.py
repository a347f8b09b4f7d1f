"""The optional sources: what they emit and what they refuse."""

import re

import pytest

from tests.support import compiled, refusal
from tests.support.factory import RACKS, SOURCE_SETTINGS, FactoryFleet, factory, only, scrape

SIGNS = {
    "host": "node_pressure_|container_cpu_cfs|GPUHost",
    "fabric": "node_infiniband_|GPUFabric",
    "storage": "mountstats|lustre_|vast_|GPUStorage",
    "bmc": "ipmi_|GPUBMC|GPUNodeInletHot",
    "power": "rPDU2|GPURackPower",
    "cooling": "cdu_|GPUCool",
    "scheduler": "kueue_pending|kai_queue|volcano_queue|GPUQueue",
    "inference": "vllm:|GPUInference",
    "training": r'jobset|GPUJob(?!HitByFault|Hung\\")',  # every fleet's table of jobs looks for that alert
}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return FactoryFleet(tmp_path_factory.mktemp("factory"), factory())


@pytest.mark.parametrize(
    "on", [(), ("host", "storage", "power", "scheduler"), ("fabric", "bmc", "inference"), ("cooling", "training")]
)
def test_a_source_is_in_the_output_only_while_it_is_on(tmp_path, on):
    files = compiled(tmp_path, only(*on)).files
    text = "".join(data.decode() for path, data in files.items() if path != "README.md")
    assert {name for name, sign in SIGNS.items() if re.search(sign, text)} == set(on)
    dashboards = {
        "investigate": True,
        "facility": {"bmc", "power", "cooling"} & set(on),
        "inference": "inference" in on,
        "training": "training" in on,
    }
    assert {name for name in dashboards if f"dashboards/{name}.json" in files} == {
        name for name in dashboards if dashboards[name]
    }


def test_the_coverage_matrix_says_what_is_collected_where(tmp_path):
    data = only("host")
    data["clusters"]["dc2"] = only("host", "bmc")["clusters"]["dc1"]
    readme = compiled(tmp_path, data).files["README.md"].decode()
    for row in (
        "| Host CPU, memory and disk | Yes | node-exporter, cAdvisor |",
        "| Fans, power supplies, DIMMs and inlet air | In `dc2` | ipmi_exporter |",
        "| Rack power | No | Set `sources.power` on a cluster |",
        "| Logs | Not covered |",
    ):
        assert row in readme


def test_a_scrape_keeps_what_is_read_and_holds_secrets_only_by_reference(fleet):
    assert set(scrape(fleet.result, "pdu")["metricRelabelings"][0]["regex"].split("|")) == {"rPDU2DeviceStatusPower"}
    assert "idrac" not in scrape(fleet.result, "bmc")["metricRelabelings"][0]["regex"]
    assert scrape(fleet.result, "vast")["basicAuth"]["password"] == {"name": "vast-metrics", "key": "password"}


@pytest.mark.parametrize(
    ("sources", "problem", "said"),
    [
        ({"fabric": SOURCE_SETTINGS["fabric"] | {"pools": "trian"}}, "sources/unknown-pool", "Did you mean `train`?"),
        ({"fabric": {"gbps": 400}}, "spec/missing-key", "ports_per_node"),
        (
            {"storage": {"vast": SOURCE_SETTINGS["storage"]["vast"], "pools": "trian"}},
            "sources/unknown-pool",
            "`trian`",
        ),
        ({"storage": {"nfs": False}}, "sources/no-storage-system", "names no system"),
        ({"bmc": SOURCE_SETTINGS["bmc"] | {"address_label": "bmc"}}, "sources/bmc-address", "exactly one"),
        ({"bmc": SOURCE_SETTINGS["bmc"] | {"address": "$1.{node}"}}, "spec/bad-value", "{node}"),
        ({"bmc": SOURCE_SETTINGS["bmc"] | {"exporter": "http://admin:pw@host"}}, "spec/bad-value", "no scheme"),
        ({"power": SOURCE_SETTINGS["power"] | {"module": "raritan_pdu2"}}, "sources/pdu-scale", "watts_per_unit"),
        (
            {"power": SOURCE_SETTINGS["power"] | {"racks": RACKS | {"r2": RACKS["r1"]}}},
            "sources/shared-address",
            "pdu-1",
        ),
        ({"inference": SOURCE_SETTINGS["inference"] | {"ttft_seconds": 2}}, "sources/not-a-bucket", "Use 1 or 2.5."),
        ({"inference": SOURCE_SETTINGS["inference"] | {"port": 8000}}, "spec/bad-value", "a number will not do"),
        ({"cooling": {"racks": {"r1": "cdu"}}}, "sources/cooling-signal", "no signal"),
        ({"cooling": {"leak": "a) or (b"}}, "sources/cooling-signal", "`leak` cannot be used"),
        ({"cooling": {"racks": {"r1": "cdu"}, "leak": "up"}}, "rule/duplicate", "called up"),
        ({"cooling": {"leak": "nobody_scrapes_this"}}, "query/unknown-metric", "custom.metrics"),
        ({"cooling": {"racks": {"r1": "cdu"}, "leak": "sum(wet)"}}, "query/unknown-label", "`rack`"),
        ({"scheduler": {"slurm": "hpc"}}, "spec/bad-value", "kueue"),
    ],
)
def test_bad_settings_are_refused_at_their_line(tmp_path, sources, problem, said):
    found = refusal(tmp_path, only(**sources))
    assert [p.id for p in found if p.at and said in f"{p.cause} {p.fix}"][:1] == [problem], found


def test_a_bad_cooling_query_is_reported_in_its_own_cluster(tmp_path):
    data = only("cooling")
    data["clusters"]["dc2"] = only(cooling={"leak": "misspelt"})["clusters"]["dc1"]
    assert {problem.at.source_line.strip() for problem in refusal(tmp_path, data)} == {"leak: misspelt"}
