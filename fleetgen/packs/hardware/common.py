"""The simulated faults and the queries that the hardware alerts share with each vendor's packs."""

from __future__ import annotations

from collections.abc import Mapping

from fleetgen.durations import MINUTE
from fleetgen.model import AlertTest, ClusterContext, Fault, Record, TestContext
from fleetgen.model.pack import declared_by
from fleetgen.promql.text import bracket, first_of, labelled

OVERHEATED = Fault("thermal-throttle", "card", {"throttled_share": 0.7}, "Heat slows the card.")
UNCOUNTED = Fault(
    "thermal-throttle-uncounted",
    "card",
    {"throttled_share": 0.7, "throttle_counter_stuck": 1},
    "Heat slows the card, and its counter of throttled time stands still.",
)

# A vendor tells of heat by some of these records: the time for which it slowed the card, that time's share, and a
# bit mask of the present reasons for the card's clocks.
THROTTLED_SECONDS, THROTTLED_SHARE = "gpu:thermal_throttle_seconds:total", "gpu:thermal_throttle:ratio"
REASONS = "gpu:clock_event_reasons:bits"
SOFTWARE_THERMAL, POWER_BRAKE = 32, 128
BRAKING = f"floor({REASONS} / {POWER_BRAKE}) % 2 == 1"

PCIE_ACT = "If the reboot does not help, reseat the card or replace its riser."

# The memory errors' part of `gpu:hardware_faults:sum`.
NEW_MEMORY_FAULTS = labelled(
    "sum by ($card) (gpu:double_bit_errors:total - gpu:double_bit_errors:total offset $interval > 0)", "fault", "memory"
)

SETTINGS = "node:gpu_setting:info"
SETTINGS_DOC = (
    "1 for each `version` of the node's `setting`: its `driver`, and the `VBIOS` and `power limit` of its cards of "
    "each `modelName`."
)


def version_in(cards: str, label: str) -> str:
    """The cards' label as `version`. A word that stands for no reading, such as `N/A`, gives none."""
    versions = f"group by (node, modelName, {label}) {bracket(cards)}"
    copied = f'label_replace({versions}, "version", "$1", "{label}", "(.+)")'
    return f'label_replace({copied}, "version", "", "version", "(?i:n/?a|unknown|error .*)")'


def settings_query(versions: Mapping[str, str]) -> str:
    """A vendor's query for SETTINGS, from a query for each setting that has `node`, `modelName` and `version`."""
    branches = []
    for setting, query in versions.items():
        by = "node, version" if setting == "driver" else "node, modelName, version"
        branches.append(labelled(f"group by ({by}) {bracket(query)}", "setting", setting))
    unread = labelled("vector(1)", "version", "")
    return f"{bracket(first_of(branches))}\n* on (node) group_left (pool) $pools\nunless on (version) {unread}"


def if_recorded(context: ClusterContext, record: str, query: str) -> list[str]:
    """The query as a list of `or` branches, which is empty if none of the cluster's vendors has the record."""
    return [query] if any(declared.name == record for declared in context.declared(Record)) else []


def vendors_record(test: TestContext, name: str) -> Record | None:
    """The record of this name that the vendor of a test's pool declares, if it has one."""
    vendor = (test.pool or test.context.pools[0]).vendor
    records = declared_by((pack for pack in test.context.packs if pack.vendor is vendor), Record)
    return next((record for record in records if record.name == name), None)


def rising_errors(fault: Fault, limit: float) -> tuple[AlertTest, ...]:
    """The test cases of an alert on a count of errors that rises by more than `limit` a minute."""
    return (
        AlertTest("errors keep rising", True, (fault.with_value(2 * limit),), clears=15 * MINUTE),
        AlertTest("there are few errors", False, (fault.with_value(limit / 2),)),
    )
