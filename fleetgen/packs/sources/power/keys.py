"""The spec's `sources.power` key, and the snmp_exporter modules that it can name."""

from __future__ import annotations

from collections.abc import Mapping

from fleetgen.dataclass import dataclass
from fleetgen.durations import MINUTE
from fleetgen.model import ClusterContext
from fleetgen.model.scrapes import Addresses, ScrapeJob
from fleetgen.packs.sources.common import address_schema, coverage_row, is_on, source_key, source_settings
from fleetgen.packs.sources.racks import rack_addresses
from fleetgen.problems import Check, Position
from fleetgen.spec import schema as s
from fleetgen.spec.value import Value

NO_SCALE = Check(
    "sources/pdu-scale",
    "A Raritan PX2, PX3 or PX4 chooses the unit of its readings, and snmp_exporter's module does not report that unit.",
)


@dataclass(frozen=True)
class SnmpModule:
    """Where one of snmp_exporter's modules has a PDU's power: a metric, and the labels that pick the reading."""

    metric: str
    watts: float | None  # the watts that a reading of 1 stands for; None if that depends on the device
    matches: Mapping[str, tuple[str, ...]]  # each label's value, in the spellings of snmp_exporter's releases


MODULES = {
    "apcups": SnmpModule("rPDU2DeviceStatusPower", 10, {}),
    "servertech_sentry4": SnmpModule("st4InputCordActivePower", 1, {}),
    "raritan": SnmpModule("inletActivePower", 1, {}),
    "raritan_pdu2": SnmpModule("measurementsInletSensorValue", None, {"sensorType": ("5", "activePower")}),
}


@dataclass(frozen=True)
class PowerSettings:
    module: SnmpModule
    watts: float
    pdus: Addresses
    limits: Mapping[str, float]  # by rack
    scrape: ScrapeJob
    at: Position

    def pdus_in(self, rack: str) -> int:
        return sum(labels["rack"] == rack for labels in self.pdus.labels.values())


def _resolve(value: Value) -> PowerSettings:
    name, proxy_exporter = value["module"].scalar, value["exporter"].scalar
    module = MODULES[name]
    if not (watts := value["watts_per_unit"].scalar or module.watts):
        fix = "Add `watts_per_unit`: 1 if the PDU reports watts with no decimal digits, 0.1 for one digit."
        value["module"].report(NO_SCALE, f"the unit of `{name}` depends on the device", fix)
    pdus = rack_addresses({rack: entry["pdus"] for rack, entry in value["racks"].items()})
    scrape = ScrapeJob(
        pdus,
        path="/snmp",
        params={"module": [name], "auth": [value["auth"].scalar]},
        proxy_exporter=proxy_exporter,
        min_interval=MINUTE,
        keep_labels=module.matches,
        prerequisites=(
            f"snmp_exporter at `{proxy_exporter}`, with the PDUs' credentials under `auths.{value['auth'].scalar}`."
        ),
    )
    limits = {rack: entry["watts"].scalar for rack, entry in value["racks"].items()}
    return PowerSettings(module, watts or 1, pdus, limits, scrape, value.key_at)


_RACK = s.record(
    "",
    {
        "watts": s.integer(
            "The most power that the rack may draw. With redundant feeds, give what is left when one fails.", minimum=1
        ),
        "pdus": s.one_or_more("The addresses of the rack's PDUs, whose readings are added up.", address_schema("")),
    },
    required=("watts", "pdus"),
)
POWER = source_key(
    "power",
    s.record(
        "Rack power, from PDUs.",
        {
            "exporter": address_schema("snmp_exporter's host and port."),
            "module": s.choice("snmp_exporter's module for these PDUs.", tuple(MODULES)),
            "auth": s.name(
                "The entry under `auths` in snmp_exporter's configuration that has the PDUs' credentials.", "public_v2"
            ),
            "watts_per_unit": s.real(
                "The watts that a PDU's reading of 1 stands for. The default depends on `module`.",
                minimum=1e-6,
                maximum=1e6,
            ),
            "racks": s.mapping("The racks, by the value of `topology.rack_label`.", s.name(), _RACK, minimum=1),
        },
        required=("exporter", "module", "racks"),
    ),
    _resolve,
)
has_power = is_on(POWER)
CATEGORY = coverage_row(70, "Rack power", POWER, "snmp_exporter")


def power_settings(context: ClusterContext) -> PowerSettings:
    return source_settings(POWER, context)


def pdu_count(context: ClusterContext) -> int:
    return len(power_settings(context).pdus.labels)
