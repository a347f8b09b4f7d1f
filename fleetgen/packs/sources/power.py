"""Rack power, from PDUs through snmp_exporter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, ClusterContext, Fault, Metric, Pack, Record, Runbook, Sample, SimTarget, Threshold
from fleetgen.model.dashboards import AlertLimit, Panel
from fleetgen.model.evidence import Category, CoverageQuery, Evidence
from fleetgen.model.scrapes import Addresses, ScrapeJob
from fleetgen.model.simulation import SimSetup
from fleetgen.packs.sources import common as src
from fleetgen.packs.sources import rack_layout
from fleetgen.problems import Check, Position
from fleetgen.promql.text import constants, number
from fleetgen.spec import schema as s
from fleetgen.spec.value import Value

NO_SCALE = Check(
    "sources/pdu-scale", "A Raritan PX2, PX3 or PX4 chooses its own unit, and the module does not read it."
)


@dataclass(frozen=True)
class Module:
    metric: str
    watts: float | None  # for a reading of 1
    matches: Mapping[str, str]


_MODULES = {
    "apcups": Module("rPDU2DeviceStatusPower", 10, {}),
    "servertech_sentry4": Module("st4InputCordActivePower", 1, {}),
    "raritan": Module("inletActivePower", 1, {}),
    "raritan_pdu2": Module("measurementsInletSensorValue", None, {"sensorType": "5"}),
}


@dataclass(frozen=True)
class Power:
    module: Module
    watts: float
    pdus: Addresses
    limits: Mapping[str, float]  # by rack
    scrape: ScrapeJob
    at: Position

    def pdus_in(self, rack: str) -> int:
        return sum(labels["rack"] == rack for labels in self.pdus.labels.values())


def _resolve(value: Value) -> Power:
    name, proxy_exporter = value["module"].scalar, value["exporter"].scalar
    module = _MODULES[name]
    if not (watts := value["watts_per_unit"].scalar or module.watts):
        fix = "Add `watts_per_unit`: 1 if the PDU reports watts with no decimal digits, 0.1 for one digit."
        value["module"].report(NO_SCALE, f"the unit of `{name}` depends on the device", fix)
    pdus = rack_layout.devices({rack: entry["pdus"] for rack, entry in value["racks"].items()})
    scrape = ScrapeJob(
        pdus,
        path="/snmp",
        params={"module": [name], "auth": [value["auth"].scalar]},
        proxy_exporter=proxy_exporter,
        min_interval=MINUTE,
        keep_labels={label: (wanted,) for label, wanted in module.matches.items()},
        prerequisites=(
            f"snmp_exporter at `{proxy_exporter}`, with the PDUs' credentials under `auths.{value['auth'].scalar}`."
        ),
    )
    limits = {rack: entry["watts"].scalar for rack, entry in value["racks"].items()}
    return Power(module, watts or 1, pdus, limits, scrape, value.key_at)


_RACK = s.record(
    "",
    {
        "watts": s.integer("What it may draw. With redundant feeds, what is left when one fails.", minimum=1),
        "pdus": s.one_or_more("The addresses of its PDUs, whose readings are added up.", src.address("")),
    },
    required=("watts", "pdus"),
)
SECTION = src.section(
    "power",
    s.record(
        "Rack power, from PDUs.",
        {
            "exporter": src.address("snmp_exporter's host and port."),
            "module": s.choice("Its module for these PDUs.", tuple(_MODULES)),
            "auth": s.name("The name of an entry under its `auths`.", "public_v2"),
            "watts_per_unit": s.real(
                "Watts for a reading of 1. The default is the module's.", minimum=1e-6, maximum=1e6
            ),
            "racks": s.mapping("The racks, by the value of `topology.rack_label`.", s.name(), _RACK, minimum=1),
        },
        required=("exporter", "module", "racks"),
    ),
    _resolve,
)
CATEGORY = Category(
    70, "Rack power", lambda context: "snmp_exporter" if SECTION.of(context.cluster) else None, SECTION.key
)


def _power(context: ClusterContext) -> Power:
    return src.settings(SECTION, context)


def _pdus(context: ClusterContext) -> int:
    return len(_power(context).pdus.labels)


def _rack_count(context: ClusterContext) -> int:
    return len(_power(context).limits)


PDUS = src.source(
    "pdu",
    lambda context: _power(context).scrape,
    labels=("rack",),
    count=_pdus,
    simulate=lambda context, sim: rack_layout.targets(context, sim, _power(context).pdus),
)
OVERLOADED = Fault(
    "rack-overloaded", "node", {"rack_power_share": 0.98}, "The node's rack draws nearly all that it may."
)
DOWN = src.outage(PDUS)


def _reading(module: Module) -> Metric:
    def simulate(target: SimTarget) -> Iterator[Sample]:
        power, rack = _power(target.context), target.labels["rack"]
        loads = [card.device.load() for node in rack_layout.simulated_nodes(target) for card in node.cards]
        share = rack_layout.rack_state(target, "rack_power_share", 0.2 + 0.55 * sum(loads) / (len(loads) or 1))
        yield module.matches, share * power.limits[rack] / power.pdus_in(rack) / power.watts

    return Metric(module.metric, PDUS, tuple(module.matches), _pdus, simulate)


def _pdu_watts(context: ClusterContext) -> str:
    """A negative reading means that the PDU does not measure it."""
    power = _power(context)
    matchers = ", ".join([src.job("pdu"), *(f'{label}="{value}"' for label, value in power.module.matches.items())])
    readings = f'label_join({power.module.metric}{{{matchers}}} >= 0, "pdu", "", "instance")'
    return f"{number(power.watts)} * sum by (rack, pdu) ({readings})"


_WALK = "```sh\nkubectl port-forward -n EXPORTER_NAMESPACE service/SNMP_EXPORTER 9116\n" + (
    "curl 'http://localhost:9116/snmp?target=PDU&module=MODULE&auth=AUTH'\n```"
)

PACK = Pack(
    "power",
    (
        *(OVERLOADED, DOWN),
        rack_layout.FACILITY,
        *map(_reading, _MODULES.values()),
        SimSetup(lambda context, sim: rack_layout.place(context, sim, list(_power(context).limits))),
        Record("pdu:power_watts:sum", "What a PDU delivers.", _pdu_watts, _pdus),
        Record(
            "rack:pdus_declared:count",
            "The PDUs that the spec lists for the rack.",
            lambda context: constants("rack", {rack: _power(context).pdus_in(rack) for rack in _power(context).limits}),
            _rack_count,
        ),
        Record(
            "rack:power_limit_watts:max",
            "What the spec says that the rack may draw.",
            lambda context: constants("rack", _power(context).limits),
            _rack_count,
        ),
        Record(
            "rack:power_watts:sum",
            "What the rack draws. While a PDU is silent it has no value, rather than one that is too low.",
            """
            sum by (rack) (pdu:power_watts:sum)
            and on (rack) count by (rack) (pdu:power_watts:sum) >= on (rack) rack:pdus_declared:count
            """,
            _rack_count,
        ),
        Record(
            "rack:power_headroom_watts:sum",
            "How much more the rack may draw.",
            "rack:power_limit_watts:max - on (rack) rack:power_watts:sum",
            _rack_count,
        ),
        Record(
            "rack:power_of_limit:ratio",
            "What the rack draws, as a share of what it may.",
            "rack:power_watts:sum / on (rack) rack:power_limit_watts:max",
            _rack_count,
        ),
        Alert(
            "GPURackPowerHigh",
            "A rack draws nearly all the power that it may.",
            "warning",
            10 * MINUTE,
            "rack:power_of_limit:ratio > $share",
            thresholds={"share": Threshold(0.9, "The share of the rack's `watts`.", 0.6, 2)},
            labels=("rack",),
            summary="Rack {{ $labels.rack }} is near its power limit.",
            description="It draws {{ $value | humanizePercentage }} of what it may.",
            runbook=Runbook(
                means="A burst of work, or the loss of a feed, could trip a breaker.",
                affects="Every node in the rack, and every job with a rank there.",
                confirm=f'`pdu:power_watts:sum{{rack="RACK"}}` shows each PDU. To read one yourself:\n\n{_WALK}',
                act="Keep new work off the rack with `kubectl cordon -l RACK_LABEL=RACK`, or cap its cards' power.",
            ),
            cases=lambda test: src.either_side(
                OVERLOADED,
                "it draws too much",
                1.01 * test["share"],
                0.99 * test["share"],
                rack=next(iter(_power(test.context).limits)),
            ),
            dashboard="facility",
        ),
        src.absence(
            "GPURackPowerTelemetryAbsent",
            "A PDU's reading",
            "rack:pdus_declared:count unless on (rack) rack:power_watts:sum",
            ("rack",),
            Runbook(
                means="snmp_exporter is down, or a PDU of the rack does not answer it or does not measure power.",
                affects="The rack's draw and headroom are unknown.",
                confirm=f'`up{{job="fleetgen-pdu", rack="RACK"}}` names the PDU.\n\n{_WALK}',
                act="Check the PDU's address and credentials, and that `sources.power.module` suits its make.",
            ),
            lambda test: src.silent_or_not(DOWN, rack=next(iter(_power(test.context).limits))),
            dashboard="facility",
        ),
        rack_layout.rack_check("power", "rack:power_limit_watts:max"),
        Evidence("GPURackPowerHigh", "power or cooling", "rack", 30, "See whether the rack's nodes are power-capped."),
        CoverageQuery("power or cooling", lambda context: rack_layout.nodes_of(context, "rack:power_watts:sum")),
        Panel(
            "Rack headroom",
            "facility",
            "table",
            "watt",
            {
                "Headroom": "rack:power_headroom_watts:sum{$cluster, $rack}",
                "Draw": "rack:power_watts:sum{$cluster, $rack}",
                "Limit": "rack:power_limit_watts:max{$cluster, $rack}",
            },
            shows="How much more each rack may draw, the tightest first.",
            good="Room for the rack's idle cards to start work.",
            when_bad="Follow GPURackPowerHigh. A rack that is not listed has a silent PDU.",
            section="Power",
            columns={"cluster": "Cluster", "rack": "Rack"},
            lowest_first=True,
        ),
        *(
            Panel(
                "Rack power",
                dashboard,
                "timeseries",
                "percentunit",
                {"{{rack}}": f"topk(20, {query})"},
                shows="What each rack draws, as a share of what it may.",
                good="Below the line.",
                when_bad="Follow GPURackPowerHigh.",
                section="Power" if dashboard == "facility" else "Power or cooling",
                limits=AlertLimit("GPURackPowerHigh", "share"),
            )
            for dashboard, query in rack_layout.on_both_boards("rack:power_of_limit:ratio")
        ),
    ),
    enabled=src.is_on(SECTION),
    problems=lambda context: rack_layout.label_problems(context, _power(context).at),
)
