"""Each node's BMC, over IPMI or Redfish. It answers while the OS is down."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from fleetgen.durations import MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    Metric,
    Pack,
    Record,
    Runbook,
    Sample,
    SimCluster,
    SimTarget,
    TestContext,
    Threshold,
)
from fleetgen.model.dashboards import AlertLimit, Panel
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding
from fleetgen.model.evidence import Category, CoverageQuery, Evidence
from fleetgen.model.scrapes import Nodes, ScrapeJob, discovered_label
from fleetgen.packs.sources import common as src
from fleetgen.packs.sources.rack_layout import FACILITY, OVERHEATING
from fleetgen.problems import Check
from fleetgen.promql.text import bracket, escape_regex, first_of, labelled, quote
from fleetgen.spec import schema as s
from fleetgen.spec.value import Value

NO_ADDRESS = Check("sources/bmc-address", "A BMC's address comes from a pattern or from a node label, not both.")


@dataclass(frozen=True)
class Bmc:
    ipmi: bool
    scrape: ScrapeJob
    inlet: str
    pools: src.Pools


def _resolve(value: Value) -> Bmc:
    if bool(value["address"]) == bool(value["address_label"]):
        value.report(NO_ADDRESS, "`bmc` needs one of `address` and `address_label`", "Give exactly one of them.")
    nodes = Nodes(value["address"].scalar or "", value["address_label"].scalar or "")
    proxy_exporter, ipmi = value["exporter"].scalar, value["protocol"].scalar == "ipmi"
    if ipmi:
        needs = (
            f"ipmi_exporter at `{proxy_exporter}`, with the BMCs' login and the `ipmi` and `chassis` collectors in "
            "its module."
        )
        params = {"module": [value["module"].scalar]}
        scrape = ScrapeJob(
            nodes, path="/ipmi", params=params, proxy_exporter=proxy_exporter, min_interval=MINUTE, prerequisites=needs
        )
    else:
        needs = (
            f"idrac_exporter at `{proxy_exporter}`, with the BMCs' login and the groups `system`, `sensors`, `power`, "
            "`memory`."
        )
        scrape = ScrapeJob(nodes, proxy_exporter=proxy_exporter, min_interval=2 * MINUTE, prerequisites=needs)
    return Bmc(ipmi, scrape, value["inlet_sensor"].scalar, src.pools_of(value))


SECTION = src.section(
    "bmc",
    s.record(
        "Fans, power supplies, memory modules and inlet air, from each node's BMC.",
        {
            "protocol": s.choice("Through ipmi_exporter, or through idrac_exporter.", ("ipmi", "redfish")),
            "exporter": src.address("That exporter's host and port."),
            "address": s.text(
                "Where a node's BMC is. `{node}` stands for the node's name.",
                pattern=r"^[A-Za-z0-9.-]*\{node\}[A-Za-z0-9.-]*(:[0-9]{1,5})?$",
                shape='a host name with `{node}` in it, in quotes, such as `"{node}-bmc.example.com"`',
            ),
            "address_label": s.label_key("Instead of `address`: a node label whose value is the BMC's address."),
            "module": s.name("ipmi_exporter's module.", "default"),
            "inlet_sensor": s.line("Text in the name of the inlet air sensor, in any case.") | {"default": "inlet"},
            "pools": src.POOLS,
        },
        required=("protocol", "exporter"),
    ),
    _resolve,
)


def _bmc(context: ClusterContext) -> Bmc:
    return src.settings(SECTION, context)


def _described(context: ClusterContext) -> str | None:
    return ("ipmi_exporter" if bmc.ipmi else "idrac_exporter") if (bmc := SECTION.of(context.cluster)) else None


def _nodes(context: ClusterContext) -> int:
    return src.node_count(_bmc(context).pools, context)


def _targets(context: ClusterContext, sim: SimCluster) -> Iterator[SimTarget]:
    bmc = _bmc(context)
    assert isinstance(bmc.scrape.discovery, Nodes)
    for node in (node for node in sim.nodes if src.covers(bmc.pools, node)):
        labels = {bmc.scrape.discovery.label: node.name, **node.labels}
        known = {"__meta_kubernetes_node_name": node.name, **{discovered_label(k): v for k, v in labels.items()}}
        yield SimTarget(context, sim, node, node.name, {"node": node.name}, known, out_of_band=True)


CATEGORY = Category(60, "Fans, power supplies, DIMMs and inlet air", _described, SECTION.key)
BMCS = src.source(
    "bmc",
    lambda context: _bmc(context).scrape,
    per_node=True,
    pools=lambda context: _bmc(context).pools,
    simulate=_targets,
)
_JOB = src.job("bmc")
# What an eight-GPU server is taken to have.
_PARTS, _THERMOMETERS = {"fan": 12, "power supply": 6, "memory": 32}, 20

FAN = Fault("fan-failed", "node", {"fan": 2}, "One of the node's fans stops.")
SUPPLY = Fault("power-supply-failed", "node", {"power supply": 2}, "One of the node's power supplies fails.")
DIMM = Fault("dimm-failed", "node", {"memory": 2}, "One of the node's memory modules fails.")
DOWN = src.outage(BMCS)
_OS_DOWN = Fault("node-not-ready", "node", {"ready": False}, "")


def _health(name: str, kinds: Mapping[str, str]) -> Metric:
    """`kinds` gives each kind of part its IPMI sensor type. A fault strikes the first of its kind."""

    def simulate(target: SimTarget) -> Iterator[Sample]:
        for part, kind in kinds.items():
            for index in range(_PARTS[part]):
                sensor = f"{part} {index}"
                yield {"id": sensor, "name": sensor, "type": kind}, 0 if index else target.node.state.get(part, 0)

    sensors = sum(_PARTS[part] for part in kinds)
    return Metric(name, BMCS, ("id", "name", "type"), lambda context: sensors * _nodes(context), simulate)


def _powered(name: str) -> Metric:
    return Metric(name, BMCS, (), _nodes, lambda target: [({}, target.node.state.get("powered", 1))])


def _temperatures(name: str) -> Metric:
    def simulate(target: SimTarget) -> Iterator[Sample]:
        yield {"id": "0", "name": _bmc(target.context).inlet}, target.node.state.get("inlet_celsius", 23)
        yield from (({"id": str(index), "name": f"#{index}"}, 55) for index in range(1, _THERMOMETERS))

    return Metric(name, BMCS, ("id", "name"), lambda context: _THERMOMETERS * _nodes(context), simulate)


def _either(ipmi: str, redfish: str) -> Callable[[ClusterContext], str]:
    def expr(context: ClusterContext) -> str:
        bmc = _bmc(context)
        inlet = quote(f"(?i).*{escape_regex(bmc.inlet)}.*")
        return (ipmi if bmc.ipmi else redfish).replace("$ours", _JOB).replace("$inlet", inlet)

    return expr


def _failing(parts: Mapping[str, tuple[str, str]]) -> str:
    """Both exporters say 1 for a warning and 2 for a failure, and something else where they do not know."""
    branches = [
        labelled(f'label_join({selector} > 0 <= 2, "sensor", "", "{label}")', "part", part)
        for part, (selector, label) in parts.items()
    ]
    return f"max by (node, part, sensor) {bracket(first_of(branches))}"


_cases = partial(src.only_in, lambda context: _bmc(context).pools)


def _part_cases(test: TestContext) -> Iterator[AlertTest]:
    yield AlertTest("a fan stops", True, (FAN,), labels={"part": "fan", "sensor": "fan 0"})
    yield AlertTest("a memory module fails", True, (DIMM,), labels={"part": "memory"})
    yield AlertTest("a supply fails", True, (SUPPLY,), labels={"part": "power supply"})
    yield AlertTest("a supply fails and the OS is down", True, (_OS_DOWN, SUPPLY), labels={"part": "power supply"})
    yield AlertTest("a sensor's state is unknown", False, (FAN.at(10),))


def _examine(doctor: DoctorContext) -> Iterator[Finding | str]:
    if blind := doctor.ask("node:bmc_reporting:info unless on (node) node:inlet_celsius:max"):
        evidence = f"BMCs have no temperature sensor with `{_bmc(doctor.context).inlet}` in its name"
        fix = "Set `sources.bmc.inlet_sensor` to a word in the name of their inlet air sensor."
        yield Finding(evidence, fix, [row.labels["node"] for row in blind], warning=True)
    if doctor.ask("node:bmc_reporting:info"):
        yield "each BMC has an inlet sensor"


_IPMITOOL = "```sh\nipmitool -I lanplus -H BMC_ADDRESS -U USER -a {}\n```"

PACK = Pack(
    "bmc",
    (
        *(FAN, SUPPLY, DIMM, DOWN, OVERHEATING, FACILITY),
        Metric(
            "ipmi_up",
            BMCS,
            ("collector",),
            lambda s: 2 * _nodes(s),
            lambda t: [({"collector": c}, 1) for c in ("ipmi", "chassis")],
        ),
        _powered("ipmi_chassis_power_state"),
        _health("ipmi_fan_speed_state", {"fan": ""}),
        _health("ipmi_sensor_state", {"power supply": "Power Supply", "memory": "Memory"}),
        _temperatures("ipmi_temperature_celsius"),
        _powered("idrac_system_power_on"),
        _health("idrac_sensors_fan_health", {"fan": ""}),
        _health("idrac_power_supply_health", {"power supply": ""}),
        _health("idrac_memory_module_health", {"memory": ""}),
        _temperatures("idrac_sensors_temperature"),
        Record(
            "node:bmc_expected:info",
            "1 for each node whose BMC should answer, Ready or not.",
            lambda context: src.in_pools(_bmc(context).pools),
            _nodes,
        ),
        Record(
            "node:bmc_reporting:info",
            "1 for each node whose BMC answers.",
            _either(
                'group by (node) (ipmi_up{$ours, collector="ipmi"} == 1)',
                "group by (node) (idrac_system_power_on{$ours})",
            ),
            _nodes,
        ),
        Record(
            "node:bmc_powered:bool",
            "Whether the node is switched on.",
            _either("max by (node) (ipmi_chassis_power_state{$ours})", "max by (node) (idrac_system_power_on{$ours})"),
            _nodes,
        ),
        Record(
            "node:inlet_celsius:max",
            "The temperature of the air that the node draws in.",
            _either(
                "max by (node) (ipmi_temperature_celsius{$ours, name=~$inlet})",
                "max by (node) (idrac_sensors_temperature{$ours, name=~$inlet})",
            ),
            _nodes,
        ),
        Record(
            "node:bmc_part_failing:max",
            "1 for a `sensor` of a `part` that warns, and 2 for one that has failed. A sound one has no series.",
            _either(
                _failing(
                    {
                        "fan": ("ipmi_fan_speed_state{$ours}", "name"),
                        "power supply": ('ipmi_sensor_state{$ours, type="Power Supply"}', "name"),
                        "memory": ('ipmi_sensor_state{$ours, type="Memory"}', "name"),
                    }
                ),
                _failing(
                    {
                        "fan": ("idrac_sensors_fan_health{$ours}", "name"),
                        "power supply": ("idrac_power_supply_health{$ours}", "id"),
                        "memory": ("idrac_memory_module_health{$ours}", "id"),
                    }
                ),
            ),
            lambda context: 0,
        ),
        Alert(
            "GPUNodePartFailing",
            "A node's BMC reports a bad fan, power supply or memory module.",
            "warning",
            5 * MINUTE,
            "node:bmc_part_failing:max > 0",
            labels=("node", "part", "sensor"),
            summary="A {{ $labels.part }} sensor of {{ $labels.node }} reports trouble.",
            description="{{ $labels.sensor }} reads {{ $value }}: 1 is a warning, and 2 a failure.",
            runbook=Runbook(
                means="The part has failed or is out of its range. The BMC says so even while the OS is down.",
                affects="Without a fan or a supply the node may slow its cards. Bad memory can crash it.",
                confirm=_IPMITOOL.format("sel elist last 20"),
                act="Fans and supplies can usually be swapped while the node runs; check a supply's cord and feed "
                "first. For memory, run `kubectl cordon NODE` and replace the module once its jobs have gone.",
            ),
            cases=_cases(_part_cases),
            dashboard="facility",
        ),
        Alert(
            "GPUNodeInletHot",
            "A node draws in air that is too warm.",
            "warning",
            10 * MINUTE,
            "node:inlet_celsius:max > $celsius",
            thresholds={"celsius": Threshold(32, "The inlet air's temperature.", 24, 60)},
            labels=("node",),
            summary="The inlet air of {{ $labels.node }} is hot.",
            description="It is at {{ $value | humanize }} degrees Celsius.",
            runbook=Runbook(
                means="The room's cooling falls short, or exhaust air comes round to the front of the rack.",
                affects="The node's cards will throttle, and so will its neighbours'.",
                confirm=_IPMITOOL.format("sdr type Temperature"),
                act="For one node, look for a missing blanking panel. For a rack or a row, call the facility's staff.",
            ),
            cases=_cases(
                lambda test: [
                    AlertTest(name, fires, (src.with_state(OVERHEATING, inlet_celsius=test["celsius"] + more),))
                    for name, fires, more in (("the air is hot", True, 1), ("it is warm", False, -1))
                ]
            ),
            dashboard="facility",
        ),
        src.absence(
            "GPUBMCTelemetryAbsent",
            "BMC telemetry",
            "node:bmc_expected:info unless on (node) node:bmc_reporting:info",
            ("node",),
            Runbook(
                means="The exporter is down, the BMC refuses its login or hangs, or the spec has its address wrong.",
                affects="A failed fan, supply or memory module of the node goes unseen.",
                confirm=_IPMITOOL.format("mc info"),
                act="If every node alerts, read the exporter's log. For one, check its address and login, then restart "
                "the BMC with `ipmitool mc reset cold` on the host, which leaves the OS running.",
            ),
            _cases(lambda test: (*src.silent_or_not(DOWN), AlertTest("only the OS is down", False, (_OS_DOWN,)))),
            dashboard="facility",
        ),
        DoctorCheck("bmc", 68, _examine),
        Evidence("GPUNodeInletHot", "power or cooling", "node", 84, "Have the rack's air cooling checked."),
        Evidence("GPUNodePartFailing", "node hardware", "node", 38, "Replace the part that the BMC names."),
        CoverageQuery("node hardware", "node:bmc_reporting:info"),
        CoverageQuery("power or cooling", "node:inlet_celsius:max"),
        *(
            Panel(
                "Inlet air",
                dashboard,
                "timeseries",
                "celsius",
                {"{{node}}": f"topk(20, {query})"},
                shows="The air that the warmest nodes draw in.",
                good="Below 27 degrees.",
                when_bad="Follow GPUNodeInletHot.",
                section=section,
                limits=AlertLimit("GPUNodeInletHot", "celsius"),
            )
            for dashboard, section, query in (
                ("investigate", "Power or cooling", src.chosen("node:inlet_celsius:max{$cluster}")),
                ("facility", "Nodes", "node:inlet_celsius:max{$cluster, $node}"),
            )
        ),
        Panel(
            "Failing parts",
            ("investigate", "facility"),
            "table",
            "short",
            {"State": "node:bmc_part_failing:max{$cluster, $node}"},
            shows="Fans, power supplies and memory modules that a BMC complains of.",
            good="No rows.",
            when_bad="Follow GPUNodePartFailing.",
            section="Node hardware",
            states={1: ("Warning", "orange"), 2: ("Failed", "red")},
            columns={"cluster": "Cluster", "node": "Node", "part": "Part", "sensor": "Sensor"},
            no_data="No BMC reports a bad part",
        ),
        Panel(
            "Nodes switched off",
            "facility",
            "table",
            "short",
            {"Power": "node:bmc_powered:bool{$cluster, $node} == 0"},
            shows="Nodes whose BMC says that they have no power.",
            good="No rows.",
            when_bad="Read the BMC's event log before you switch one on: heat or a leak may have stopped it.",
            section="Node hardware",
            states={0: ("Off", "red")},
            columns={"cluster": "Cluster", "node": "Node"},
            no_data="None that a BMC reports",
        ),
    ),
    enabled=src.is_on(SECTION),
    problems=lambda context: src.pool_problems(_bmc(context).pools, context),
)
