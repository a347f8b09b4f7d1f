"""Which fields each model reports, and what each XID raises. The expectations are from upstream and public output."""

import csv

import pytest

from fleetgen.vendors.nvidia.exporter.fields import FEATURE_FIELDS, fields
from fleetgen.vendors.nvidia.hardware.models import catalogue
from fleetgen.vendors.nvidia.hardware.xids import PAGING, xids

MODELS = {alias: model for model in catalogue() for alias in model.aliases}
REPORTED_BY = {
    "DEV_POWER_USAGE": "gb10 t4 h100 b300",
    "DEV_GPU_UTIL": "gb10 t4 h100 b300",
    "DEV_TOTAL_ENERGY_CONSUMPTION": "gb10 t4 h100 b300",
    "DEV_SM_CLOCK": "gb10 t4 h100 b300",
    "DEV_MEM_CLOCK": "t4 h100 b300",
    "DEV_FB_USED": "t4 h100 b300",
    "DEV_ENFORCED_POWER_LIMIT": "t4 h100 b300",
    "DEV_ECC_DBE_VOL_TOTAL": "t4 h100 b300",
    "PROF_SM_ACTIVE": "t4 h100 b300",
    "DEV_RETIRED_PENDING": "t4",
    "DEV_ROW_REMAP_PENDING": "h100 b300",
    "DEV_NVLINK_COUNT_RX_ERRORS": "b300",
}


@pytest.mark.parametrize(("field", "aliases"), REPORTED_BY.items())
def test_a_field_is_reported_by_the_models_that_have_its_feature(field, aliases):
    facts = fields()[f"DCGM_FI_{field}"]
    assert [alias for alias in ("gb10", "t4", "h100", "b300") if facts.supported_by(MODELS[alias])] == aliases.split()


def test_the_catalogue_names_only_known_features():
    assert {feature for model in catalogue() for feature in model.lacks} <= FEATURE_FIELDS.keys()


def test_an_xid_pages_only_where_the_table_of_upstreams_ratings_and_its_notes_say_so(shared):
    def outcome(row):
        if "ticket rather than page" in row["note"]:
            return "nvlink"
        return "page" if row["class"] in ("hardware", "reset") else row["class"]

    with (shared / "upstream/xid.csv").open() as table:
        expected = {int(row["code"]): outcome(row) for row in csv.DictReader(table)}
    assert {xid.code: "page" if xid.kind in PAGING else xid.kind for xid in xids()} == expected
