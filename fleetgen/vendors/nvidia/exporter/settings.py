"""How dcgm-exporter runs in one cluster, as the spec says."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Literal

from fleetgen.dataclass import dataclass
from fleetgen.problems import Position
from fleetgen.spec.fleet import Selector
from fleetgen.spec.raw import RawValues
from fleetgen.vendors.nvidia.exporter.counters import DRIVER, DRIVER_ALIAS, Counter
from fleetgen.vendors.nvidia.exporter.fields import FieldFacts, fields
from fleetgen.vendors.nvidia.exporter.versions import DCGM_OF_EXPORTER, STANDALONE_DCGM, release

OPERATOR_CHART = "gpu-operator"
EXPORTER_CHART = "dcgm-exporter"
EXPORTER_CHART_VERSION = "4.8.2"


@dataclass(frozen=True)
class DcgmSettings:
    """How dcgm-exporter runs in one cluster."""

    operator_version: str | None
    versions: tuple[str, ...]  # every version that it may be; the output must suit them all
    namespace: str
    virtual_gpus: bool  # it names every pod on a shared card, and not only one
    reports_partitioned_cards: bool  # it reports a MIG card as well as the card's instances
    at: Position
    raw: RawValues  # the user's values for the chart that installs it
    job: str  # the `job` label of the generated scrape
    install: Literal["operator", "chart", "existing"]
    chart_version: str | None
    selector: Selector  # its Service's labels
    port: str | int  # that Service's port by name, or the container's by number
    counters: tuple[Counter, ...]  # what it publishes before the output is installed
    own_counters: bool  # `counters` are the user's, and not NVIDIA's default
    keeps_fields: bool  # `counters` stay published and stored, for the queries that read them now
    extra_rows: tuple[Counter, ...]  # the spec's `extra_fields`, without those that `keeps_fields` keeps
    exported_labels: bool  # the generated scrape also gives the pod as `exported_pod` and so on
    scraped_elsewhere: bool  # a monitor of the user's also scrapes it
    gke_plugin: bool  # GKE's device plugin hands out the cards
    dra_mode: bool | None  # the GPU Operator runs in DRA mode; None if it may, and the spec does not show
    enables_dra: bool  # the generated values have it name the pods of claims
    names_claim_holders: bool  # it is known to name them, by those values or by the DRA mode

    def is_at_least(self, version: str) -> bool:
        """Whether the exporter is known to be this version or a later one."""
        return all(release(candidate) >= release(version) for candidate in self.versions)

    @property
    def dcgm_versions(self) -> tuple[str, ...]:
        """Every version of DCGM that may read the cards, oldest first."""
        standalone = self.raw.last("dcgm.enabled") if self.install == "operator" else None
        if not standalone or standalone.scalar is not True:
            return tuple(DCGM_OF_EXPORTER[version] for version in self.versions)
        tag = self.raw.last("dcgm.version")
        if tag and (given := re.match(r"[0-9]{1,4}(\.[0-9]{1,4}){2}", str(tag.scalar))):
            return (given[0],)
        return tuple(dict.fromkeys(STANDALONE_DCGM[version] for version in self.versions))

    def accepts(self, field: FieldFacts) -> bool:
        """Whether the exporter is sure to start with this field in its counters file."""
        return field.rejected_by.isdisjoint(self.versions)

    @property
    def kept_rows(self) -> tuple[Counter, ...]:
        """The rows of the exporter's present counters file that remain under the output, and the extra ones."""
        return (*(self.counters if self.keeps_fields or self.install == "existing" else ()), *self.extra_rows)

    def row(self, field: FieldFacts) -> Counter | None:
        """The remaining row that publishes the field, under any of the field's names."""
        return next((row for row in self.kept_rows if row.stands_for(field)), None)

    def reports(self, field: FieldFacts) -> bool:
        """Whether the exporter publishes the field as a series, or will if the output asks for it."""
        if row := self.row(field):
            return row.kind != "label"
        return self.install != "existing" and self.accepts(field)

    def has_label(self, label: Counter) -> bool:
        """Whether the exporter's series have the label of this row, or will once the output is installed."""
        names = (label.name, DRIVER_ALIAS) if label is DRIVER else (label.name,)
        if row := next((row for row in self.kept_rows if row.name in names), None):
            return (row.name, row.kind) == (label.name, "label")
        return self.install != "existing"

    @cached_property
    def old_fields(self) -> tuple[Counter, ...]:
        """The GPU fields that stay stored for the user's own queries, by their monitor or else by the generated one."""
        stored = self.keeps_fields or (self.scraped_elsewhere and self.install == "existing")
        old = (row for row in self.counters if stored and row.kind != "label" and row.name in fields())
        return (*old, *self.extra_rows)

    @property
    def hides_free_cards(self) -> bool:
        """Whether a free card may vanish from the metrics while another card of the node is held."""
        return self.virtual_gpus and not self.is_at_least("4.8.2")

    @property
    def reports_per_process(self) -> bool:
        """Whether the exporter may report each pod's own usage of a shared card, apart from the card's."""
        return self.virtual_gpus and release(self.versions[-1]) >= release("4.8.2")

    @property
    def needs_host_pids(self) -> bool:
        """Whether the exporter's pod needs `hostPID`, without which each pod's own utilization reads 0.

        No generated rule reads that utilization, but a user's autoscaler may.
        """
        return (
            self.reports_per_process and self.install != "existing" and (self.exported_labels or self.scraped_elsewhere)
        )
