"""Rack power's records, alerts and doctor check."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, ClusterContext, Pack, Record, Runbook, Threshold
from fleetgen.model.evidence import CoverageQuery, Evidence
from fleetgen.model.simulation import SimSetup
from fleetgen.packs.allocation.rack_layout import assign_racks
from fleetgen.packs.sources.absence import (
    Needed,
    absence_alert,
    absence_cases,
    lacking,
)
from fleetgen.packs.sources.common import job_matcher, threshold_cases
from fleetgen.packs.sources.power.keys import has_power, pdu_count, power_settings
from fleetgen.packs.sources.power.metrics import DOWN, INCOMPLETE, METRICS, OVERLOADED
from fleetgen.packs.sources.power.panels import PANELS
from fleetgen.packs.sources.racks import nodes_in_racks, rack_label_problems, rack_name_check
from fleetgen.promql.text import constants, number, one_of


def _rack_count(context: ClusterContext) -> int:
    return len(power_settings(context).limits)


def _pdu_watts(context: ClusterContext) -> str:
    """Each PDU's power. A negative reading means that the PDU does not measure power, and is dropped."""
    power = power_settings(context)
    matchers = ", ".join(
        [job_matcher("pdu"), *(one_of(label, values) for label, values in power.module.matches.items())]
    )
    readings = f'label_join({power.module.metric}{{{matchers}}} >= 0, "pdu", "", "instance")'
    return f"{number(power.watts)} * sum by (rack, pdu) ({readings})"


def _lacking(context: ClusterContext) -> str:
    need = Needed("rack:power_watts:sum", name=power_settings(context).module.metric)
    return lacking("rack:pdus_declared:count", "rack", [need])


_READ_PDU = (
    "```sh\nkubectl get --raw \\\n"
    "  '/api/v1/namespaces/EXPORTER_NAMESPACE/services/SNMP_EXPORTER:9116/proxy/snmp"
    "?target=PDU&module=MODULE&auth=AUTH'\n```"
)

PACK = Pack(
    "rack-power",
    (
        *(OVERLOADED, DOWN, INCOMPLETE),
        *METRICS,
        SimSetup(lambda context, sim: assign_racks(context, sim, list(power_settings(context).limits))),
        Record("pdu:power_watts:sum", "The power that a PDU delivers.", _pdu_watts, pdu_count),
        Record(
            "rack:pdus_declared:count",
            "How many PDUs the spec lists for the rack.",
            lambda context: constants(
                "rack", {rack: power_settings(context).pdus_in(rack) for rack in power_settings(context).limits}
            ),
            _rack_count,
        ),
        Record(
            "rack:power_limit_watts:max",
            "The most power that the spec allows the rack to draw.",
            lambda context: constants("rack", power_settings(context).limits),
            _rack_count,
        ),
        Record(
            "rack:power_watts:sum",
            "The rack's power draw. While one of its PDUs is silent, the rack has no series rather than a value "
            "that is too low.",
            """
            sum by (rack) (pdu:power_watts:sum)
            and on (rack) count by (rack) (pdu:power_watts:sum) >= on (rack) rack:pdus_declared:count
            """,
            _rack_count,
        ),
        Record(
            "rack:power_headroom_watts:sum",
            "How much more power the rack may draw before it reaches its limit in the spec.",
            "rack:power_limit_watts:max - on (rack) rack:power_watts:sum",
            _rack_count,
        ),
        Record(
            "rack:power_of_limit:ratio",
            "The rack's power draw, as a share of its limit in the spec.",
            "rack:power_watts:sum / on (rack) rack:power_limit_watts:max",
            _rack_count,
        ),
        Alert(
            "GPURackPowerHigh",
            "A rack's power draw is near its limit in the spec.",
            "warning",
            10 * MINUTE,
            "rack:power_of_limit:ratio > $share",
            thresholds={"share": Threshold(0.9, "The rack's draw, as a share of its `watts` in the spec.", 0.6, 2)},
            labels=("rack",),
            summary="Rack {{ $labels.rack }} is near its power limit.",
            description="The rack draws {{ $value | humanizePercentage }} of its limit.",
            runbook=Runbook(
                means="A burst of work, or the loss of a feed, could trip a breaker.",
                affects="Every node in the rack, and every job with a rank there.",
                confirm=f'`pdu:power_watts:sum{{rack="RACK"}}` shows each PDU. To read one yourself:\n\n{_READ_PDU}',
                act="Keep new work off the rack with `kubectl cordon -l RACK_LABEL=RACK`, or cap its cards' power.",
            ),
            cases=lambda test: threshold_cases(
                OVERLOADED,
                "the rack draws too much",
                1.01 * test["share"],
                0.99 * test["share"],
                rack=next(iter(power_settings(test.context).limits)),
            ),
            dashboard="facility",
        ),
        absence_alert(
            "GPURackPowerTelemetryAbsent",
            "One of a rack's PDUs gives no power reading.",
            "A PDU's reading",
            _lacking,
            ("rack",),
            Runbook(
                means="snmp_exporter is down, or a PDU of the rack does not answer it or does not measure power.",
                affects="The rack's draw and headroom are unknown.",
                confirm=f'`up{{job="fleetgen-pdu", rack="RACK"}}` lists the PDUs, and '
                f'`pdu:power_watts:sum{{rack="RACK"}}` those that give a reading.\n\n{_READ_PDU}',
                act="Check the PDU's address and credentials, and that `sources.power.module` suits its make.",
            ),
            lambda test: absence_cases(DOWN, INCOMPLETE, rack=next(iter(power_settings(test.context).limits))),
            dashboard="facility",
        ),
        rack_name_check("power", "rack:power_limit_watts:max"),
        Evidence("GPURackPowerHigh", "power or cooling", "rack", 30, "See whether the rack's nodes are power-capped."),
        CoverageQuery("power or cooling", lambda context: nodes_in_racks(context, "rack:power_watts:sum")),
        *PANELS,
    ),
    group="power",
    enabled=has_power,
    problems=lambda context: rack_label_problems(context, power_settings(context).at),
)
