"""The spec's `sources.cooling` key, and the signals that it gives queries for."""

from __future__ import annotations

from collections.abc import Mapping

from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext
from fleetgen.model.scrapes import Addresses
from fleetgen.packs.sources.common import address_schema, coverage_row, is_on, source_key, source_settings
from fleetgen.packs.sources.racks import rack_addresses
from fleetgen.problems import Check, Position
from fleetgen.promql.text import substitute
from fleetgen.promql.tree import Query, QueryError, Select, parse
from fleetgen.spec import schema as s
from fleetgen.spec.value import Value

BAD_SIGNAL = Check("sources/cooling-signal", "A cooling signal is one PromQL query with a series for each rack.")


@dataclass(frozen=True)
class Signal:
    """A measurement of a rack's cooling, for which the spec may give a query under `key`."""

    key: str
    worst: str  # the aggregation that picks the worst of a rack's sensors
    doc: str
    healthy: float  # its value in the simulator
    has_alert: bool = True  # without an alert it is only charted, and no simulated fault changes it

    @property
    def record(self) -> str:
        return f"rack:coolant_{self.key}:{self.worst}"


SUPPLY = Signal("supply_celsius", "max", "The temperature of the coolant that reaches the rack.", 27)
RETURN = Signal("return_celsius", "max", "The temperature of the coolant that leaves the rack.", 39, has_alert=False)
FLOW = Signal("flow_lpm", "min", "The flow of the rack's coolant, in litres a minute.", 120)
PRESSURE = Signal(
    "pressure_kpa", "min", "The pressure difference between the rack's coolant supply and return, in kilopascals.", 150
)
LEAK = Signal("leak", "max", "Above 0 while a leak detector in the rack is wet, and 0 while all are dry.", 0)
SIGNALS = (SUPPLY, RETURN, FLOW, PRESSURE, LEAK)


@dataclass(frozen=True)
class SignalQuery:
    """The spec's query for one signal."""

    expr: str
    query: Query
    at: Position

    @property
    def single_series(self) -> Select | None:
        """The query's selector, if it is a plain one and nothing more. Only such a query can be simulated."""
        root = self.query.root
        return root if isinstance(root, Select) and all(matcher.operator == "=" for matcher in root.matchers) else None


@dataclass(frozen=True)
class CoolingSettings:
    signals: Mapping[Signal, SignalQuery]
    exporters: Addresses
    path: str
    at: Position

    @property
    def racks(self) -> list[str]:
        return list(dict.fromkeys(labels["rack"] for labels in self.exporters.labels.values()))


def _resolve(value: Value) -> CoolingSettings:
    signals = {}
    for signal, given in ((signal, value[signal.key]) for signal in SIGNALS if value[signal.key]):
        try:
            signals[signal] = SignalQuery(given.scalar, parse(substitute(given.scalar, window="5m")), given.at)
        except QueryError as error:
            given.report(
                BAD_SIGNAL, f"`{signal.key}` cannot be used: {error}", "Write PromQL that Prometheus 2.42 accepts."
            )
    if not any(value[signal.key] for signal in SIGNALS):
        value.report(
            BAD_SIGNAL, "`cooling` has no signal", f"Give any of: {', '.join(signal.key for signal in SIGNALS)}."
        )
    return CoolingSettings(signals, rack_addresses(dict(value["racks"].items())), value["path"].scalar, value.key_at)


COOLING = source_key(
    "cooling",
    s.record(
        "Liquid cooling, from your own PromQL queries. Each query must keep a `rack` label.",
        {
            **{signal.key: s.text(f"A PromQL query. {signal.doc}") for signal in SIGNALS},
            "racks": s.mapping(
                "The exporters to scrape, by rack. Without this key, declare the queries' metrics under "
                "`custom.metrics`.",
                s.name(),
                s.one_or_more("The addresses of the rack's exporters.", address_schema("")),
            ),
            "path": s.text(
                "The path at which the racks' exporters serve their metrics.",
                "/metrics",
                pattern=r"^/[A-Za-z0-9._~/-]*$",
                shape="a path, such as `/metrics`",
            ),
        },
    ),
    _resolve,
)
has_cooling = is_on(COOLING)
CATEGORY = coverage_row(80, "Liquid cooling", COOLING, "the spec's queries")


def cooling_settings(context: ClusterContext) -> CoolingSettings:
    return source_settings(COOLING, context)
