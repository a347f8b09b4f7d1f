"""The facts that the suite takes as given, read from the files in `tables/`.

`gpu_models.csv` has the cards that the cases use, which the model gives profiling fields and row remapping.
`dcgm_fields.csv` has the fields that the model of dcgm-exporter can publish, all of which version 4.8.3 accepts.
`core_alerts.csv` has the alerts whose names, severities and labels are fleetgen's contract with its users.
"""

import csv
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class GpuModel:
    name: str
    power_limit_watts: float
    nvlinks: int
    mig_slices: int


@dataclass(frozen=True)
class CoreAlert:
    severity: str
    labels: list[str]


def _rows(table):
    text = (Path(__file__).parent / "tables" / f"{table}.csv").read_text(encoding="utf-8")
    return csv.DictReader(text.splitlines())


GPU_MODELS = {
    row["product_label"]: GpuModel(
        row["name"], float(row["power_limit_watts"]), int(row["nvlinks"]), int(row["mig_slices"])
    )
    for row in _rows("gpu_models")
}
# The fields that the exporter computes itself, DCGM_EXP_*, have no id.
DCGM_FIELD_IDS = {row["name"]: int(row["field_id"]) if row["field_id"] else None for row in _rows("dcgm_fields")}
CORE_ALERTS = {row["name"]: CoreAlert(row["severity"], row["labels"].split()) for row in _rows("core_alerts")}
