"""The BMCs' records, alerts and doctor check."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Pack, Record, Remedy, Runbook, TestContext, Threshold
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding
from fleetgen.model.evidence import CoverageQuery, Evidence
from fleetgen.packs.common import NOT_READY
from fleetgen.packs.sources.absence import (
    Extra,
    Needed,
    absence_alert,
    absence_cases,
    any_of,
    lacking,
)
from fleetgen.packs.sources.bmc.keys import PART_SENSOR, bmc_count, bmc_settings, has_bmc
from fleetgen.packs.sources.bmc.metrics import DIMM, DOWN, FAN, FAN_LOST, INCOMPLETE, METRICS, SUPPLY
from fleetgen.packs.sources.bmc.panels import PANELS
from fleetgen.packs.sources.common import job_matcher, nodes_in_pools, only_in_pools, pool_problems, with_state
from fleetgen.packs.sources.racks import OVERHEATING
from fleetgen.promql.text import bracket, escape_regex, first_of, labelled, quote, substitute

_JOB = job_matcher("bmc")


def _by_protocol(ipmi: str, redfish: str) -> Callable[[ClusterContext], str]:
    """The query for the cluster's BMC protocol, with `$ours` (the job) and `$inlet` (the sensor) filled in."""

    def expr(context: ClusterContext) -> str:
        bmc = bmc_settings(context)
        inlet = "name=~" + quote(f"(?i).*{escape_regex(bmc.inlet)}.*")
        if not bmc.inlet_names_a_part:
            inlet += f", name!~{quote(PART_SENSOR)}"
        return substitute(ipmi if bmc.ipmi else redfish, ours=_JOB, inlet=inlet)

    return expr


# The sensors of the parts' health: the part, its series, and the label that names the sensor.
_IPMI_PARTS = (
    ("fan", "ipmi_fan_speed_state{$ours}", "name"),
    ("fan", 'ipmi_sensor_state{$ours, type="Fan"}', "name"),  # those without a speed, such as presence or redundancy
    ("power supply", 'ipmi_sensor_state{$ours, type="Power Supply"}', "name"),
    ("memory", 'ipmi_sensor_state{$ours, type="Memory"}', "name"),
)
_REDFISH_PARTS = (
    ("fan", "idrac_sensors_fan_health{$ours}", "name"),
    ("power supply", "idrac_power_supply_health{$ours}", "id"),
    ("memory", "idrac_memory_module_health{$ours}", "id"),
)


def _failing(parts: Iterable[tuple[str, str, str]]) -> str:
    """The failing parts. Both exporters give 1 for a warning, and 2 for a failure.

    With `--native-ipmi`, 3 is a failure beyond recovery. Any other value is an unknown state.
    """
    branches = [
        labelled(f'label_join({selector} > 0 <= 3, "sensor", "", "{label}")', "part", part)
        for part, selector, label in parts
    ]
    return f"clamp_max(max by (node, part, sensor) {bracket(first_of(branches))}, 2)"


_INLET = Extra(
    "inlet_sensor", "an inlet air sensor", "set `sources.bmc.inlet_sensor` to a word in its name, such as `ambient`"
)
_PARTS = Extra(
    "part_sensors", "a fan, supply or memory sensor", "see that the exporter's configuration does not hide them"
)


def _lacking(answers: str, power: str, parts: Iterable[tuple[str, str, str]]) -> str:
    """The nodes whose BMC lacks something. A server may have no fan or supply of its own, and no readings while off."""
    off = "node:bmc_powered:bool == 0"
    needs = (
        Needed("node:bmc_reporting:info", name=answers),
        Needed("node:bmc_powered:bool", name=power),
        Needed(any_of(*(selector for _, selector, _ in parts)), unless=off, name=_PARTS.what, extra=_PARTS),
        Needed("node:inlet_celsius:max", unless=off, name=_INLET.what, extra=_INLET),
    )
    return lacking("node:bmc_expected:info", "node", needs)


_on_bmc_pools = partial(only_in_pools, lambda context: bmc_settings(context).pools)


def _part_cases(test: TestContext) -> Iterator[AlertTest]:
    yield AlertTest("a fan stops", True, (FAN,), labels={"part": "fan", "sensor": "fan 0"})
    if bmc_settings(test.context).ipmi:
        yield AlertTest("a fan is lost", True, (FAN_LOST,), labels={"part": "fan", "sensor": "fans"})
    yield AlertTest("a memory module fails", True, (DIMM,), labels={"part": "memory"})
    yield AlertTest("a supply fails", True, (SUPPLY,), labels={"part": "power supply"})
    yield AlertTest("a supply fails and the OS is down", True, (NOT_READY, SUPPLY), labels={"part": "power supply"})
    yield AlertTest("a sensor's state is unknown", False, (FAN.with_value(10),))


def _check_inlet_sensors(doctor: DoctorContext) -> Iterator[Finding | str]:
    if without_sensor := doctor.ask("node:bmc_reporting:info unless on (node) node:inlet_celsius:max"):
        evidence = f"BMCs have no temperature sensor with `{bmc_settings(doctor.context).inlet}` in its name"
        fix = "Set `sources.bmc.inlet_sensor` to a word in the name of their inlet air sensor."
        yield Finding(evidence, fix, [row.labels["node"] for row in without_sensor], warning=True)
    if doctor.ask("node:bmc_reporting:info"):
        yield "each BMC has an inlet sensor"


_IPMITOOL = (
    "Install `ipmitool` on a machine that reaches the BMCs, and give it the exporter's login. A BMC that has IPMI "
    "switched off shows the same in its web console.\n\n"
    "```sh\nipmitool -I lanplus -H BMC_ADDRESS -U LOGIN -L user -a {}\n```"
)

PACK = Pack(
    "bmc",
    (
        *(FAN, FAN_LOST, SUPPLY, DIMM, DOWN, INCOMPLETE, OVERHEATING),
        *METRICS,
        Record(
            "node:bmc_expected:info",
            "1 for each node whose BMC should answer, Ready or not.",
            lambda context: nodes_in_pools(bmc_settings(context).pools),
            bmc_count,
        ),
        Record(
            "node:bmc_reporting:info",
            "1 for each node whose BMC answers.",
            _by_protocol(
                'group by (node) (ipmi_up{$ours, collector="ipmi"} == 1)',
                "group by (node) (idrac_system_power_on{$ours})",
            ),
            bmc_count,
        ),
        Record(
            "node:bmc_powered:bool",
            "1 if the node's BMC says that the node is switched on, and 0 if it is off.",
            _by_protocol(
                "max by (node) (ipmi_chassis_power_state{$ours})", "max by (node) (idrac_system_power_on{$ours})"
            ),
            bmc_count,
        ),
        Record(
            "node:inlet_celsius:max",
            "The temperature of the air that the node draws in.",
            _by_protocol(
                "max by (node) (ipmi_temperature_celsius{$ours, $inlet} > -Inf)",
                "max by (node) (idrac_sensors_temperature{$ours, $inlet} > -Inf)",
            ),
            bmc_count,
        ),
        Record(
            "node:bmc_part_failing:max",
            "The state of each BMC `sensor` of a fan, power supply or memory `part`: 1 for a warning, and 2 for a "
            "failure. A healthy part has no series.",
            _by_protocol(_failing(_IPMI_PARTS), _failing(_REDFISH_PARTS)),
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
            remedy=Remedy("replace", drain="if-confirmed", checks=("diag",)),
            cases=_on_bmc_pools(_part_cases),
            dashboard="facility",
        ),
        Alert(
            "GPUNodeInletHot",
            "A node draws in air that is too warm.",
            "warning",
            10 * MINUTE,
            "node:inlet_celsius:max > $celsius",
            thresholds={
                "celsius": Threshold(32, "The temperature of the node's inlet air, in degrees Celsius.", 24, 60)
            },
            labels=("node",),
            summary="The inlet air of {{ $labels.node }} is hot.",
            description="The node's inlet air is at {{ $value | humanize }} degrees Celsius.",
            runbook=Runbook(
                means="The room's cooling falls short, or exhaust air comes round to the front of the rack.",
                affects="The node's cards will throttle, and so will its neighbours'.",
                confirm=_IPMITOOL.format("sdr type Temperature"),
                act="For one node, look for a missing blanking panel. For a rack or a row, call the facility's staff.",
            ),
            remedy=Remedy("inspect"),
            cases=_on_bmc_pools(
                lambda test: [
                    AlertTest(name, fires, (with_state(OVERHEATING, inlet_celsius=test["celsius"] + more),))
                    for name, fires, more in (("the air is hot", True, 1), ("the air is only warm", False, -1))
                ]
            ),
            dashboard="facility",
        ),
        absence_alert(
            "GPUBMCTelemetryAbsent",
            "A GPU node's BMC does not answer, or does not report the node's power, inlet air or parts.",
            "BMC telemetry",
            _by_protocol(
                _lacking("ipmi_up", "ipmi_chassis_power_state", _IPMI_PARTS),
                _lacking("idrac_system_power_on", "idrac_system_power_on", _REDFISH_PARTS),
            ),
            ("node",),
            Runbook(
                means="The exporter is down, the BMC refuses its login or hangs, or the spec has the wrong "
                "address for it. If `missing` is a sensor, the exporter's configuration leaves that sensor out, or "
                "the inlet air sensor has another name.",
                affects="A failed fan, supply or memory module of the node goes unseen.",
                confirm=_IPMITOOL.format("sdr elist"),
                act="If every node alerts, read the exporter's log. If only one does, check its BMC's address and "
                "login, then restart the BMC from its web console, which leaves the OS running. For all sensors, "
                "ipmi_exporter's module needs the `ipmi` and `chassis` collectors and `exclude_sensor_ids: []`, and "
                "idrac_exporter the groups `system`, `sensors`, `power` and `memory`.",
            ),
            _on_bmc_pools(
                lambda test: (
                    *absence_cases(DOWN, INCOMPLETE, waived=not test["inlet_sensor"]),
                    AlertTest("only the OS is down", False, (NOT_READY,)),
                )
            ),
            extras=[_INLET, _PARTS],
            dashboard="facility",
        ),
        DoctorCheck("bmc", 68, _check_inlet_sensors),
        Evidence("GPUNodeInletHot", "power or cooling", "node", 84, "Have the rack's air cooling checked."),
        Evidence("GPUNodePartFailing", "node hardware", "node", 38, "Replace the part that the BMC names."),
        CoverageQuery("node hardware", "node:bmc_reporting:info"),
        CoverageQuery("power or cooling", "node:inlet_celsius:max"),
        *PANELS,
    ),
    enabled=has_bmc,
    problems=lambda context: pool_problems(bmc_settings(context).pools, context),
)
