"""What a row's own words say about it. No column of FOCUS says that a charge is for a GPU."""

from __future__ import annotations

import re

from fleetgen.commands.accounts.folder import Connection
from fleetgen.vendors import all_vendors

# Each pattern is for text in lower case, with spaces in place of underscores.
_GPU = r"(^|[^a-z])(v|high|mega|ultra|edge)?gpus?([^a-z]|$)"
_NO_GPU = r"\b(no|non|without|0)[ -]gpus?\b"
_AWS_TYPES = r"\b(p|g|gr)[2-9][a-z]*(-[a-z0-9]+)?\.(\d*x?large|metal)"
_AZURE_TYPES = r"\bn[cdvg](\d+[a-z]*|[a-z]*v\d)\b"
_GOOGLE_TYPES = r"\b(a[234]x?|g[24])(-standard-\d| ?(plus|ultra|mega)? (custom )?instance (core|ram))"
_PER_GPU = r"gpu (running in|attached to)|per gpu\b|\bgpu[ -]hour"
_HOST_PARTS = r"\b(cores?|[vo]?cpus?|ram|memory)\b"
_EXTRAS = r"\b(transfer|egress|ingress|traffic|bandwidth|disks?|ssd|volumes?|snapshots?|storage|ip|ipv4|support)\b"
_ALWAYS_EXTRAS = r"\bmbps\b|load balanc"  # these may name an instance's type, or layer 4
_DATA_UNITS = r"byte|\b[kmgtp]i?b\b|request|iops|token"
_TIME_UNIT = (
    r"^(\d+ )?(?:(?:instance|node|server|machine|vm|gpu|unit)s?[ /-]?)?(h|hr|hour|min|minute|s|sec|second|day)s?$"
)


def _models() -> str:
    """The short names of the catalogue's models, alone or after a count such as `8x`."""
    names = {model.aliases[0].split("-")[0] for vendor in all_vendors() for model in vendor.models() if model.aliases}
    return rf"(\b|\dx)({'|'.join(map(re.escape, sorted(names)))})\b"


_DESCRIBED = rf"""
CREATE TEMP TABLE described AS
WITH texts AS (
    SELECT *,
        concat_ws(' ', SkuPriceDetails, x_SkuDetails) AS details,
        coalesce(lower(replace(coalesce(ConsumedUnit, PricingUnit), '_', ' ')), '') AS unit,
        regexp_replace(lower(replace(concat_ws(' ',
            ChargeDescription, ResourceType,
            -- AWS's SKUs are random letters, which may spell anything.
            CASE WHEN NOT regexp_full_match(SkuId, '[A-Z0-9]{{16}}') THEN SkuId END,
            regexp_extract(details, '(?i)(?:Instance|Service)Type\W+([\w.-]+)', 1)
        ), '_', ' ')), '{_NO_GPU}', '', 'g') AS words
    FROM labels
), signs AS (
    SELECT *,
        regexp_matches(details, '(?i)GpuCount["'':= ]+[0.]*[1-9]') OR regexp_matches(unit, '{_GPU}')
            OR regexp_matches(words, $gpu_words) AS names_card,
        regexp_matches(words, '{_HOST_PARTS}') AND NOT names_card AS host_part,
        regexp_extract(unit, '{_TIME_UNIT}', ['times', 'name']) AS time_unit
    FROM texts
)
SELECT label, ResourceId AS resource, ResourceName AS resource_name, SubAccountId AS account,
    ChargeDescription AS description, coalesce(lower(ChargeCategory), '') AS category,
    coalesce(lower(ChargeClass) = 'correction', false) AS correction,
    regexp_extract(details, '(?i)VMName\W+[\w.-]*_(\d+)\b', 1) AS set_member,
    lower(coalesce(CommitmentDiscountId, CapacityReservationId)) AS commitment,
    list_contains([lower(CommitmentDiscountStatus), lower(CapacityReservationStatus)], 'unused') AS unused,
    coalesce(CommitmentDiscountId, CommitmentDiscountStatus, CapacityReservationId) IS NOT NULL
        OR coalesce(lower(PricingCategory) = 'committed', false) AS covered,
    coalesce(lower(ServiceCategory) IN ('storage', 'networking'), false)
        OR regexp_matches(unit, '{_DATA_UNITS}') AND NOT regexp_matches(words, '\b(ram|memory)\b')
        OR regexp_matches(words, '{_EXTRAS}') AND NOT names_card
        OR regexp_matches(words, '{_ALWAYS_EXTRAS}') AS extra,
    words = '' AND ServiceCategory IS NULL AS wordless,
    NOT extra AND (names_card OR regexp_matches(words, '{_GOOGLE_TYPES}')) AS names_gpu,
    regexp_matches(words, '\b(credit|refund|rebate|tax|vat)') AS names_credit,
    regexp_matches(unit, '{_GPU}') OR regexp_matches(words, '{_PER_GPU}') AND NOT regexp_matches(unit, 'instance|node')
        AS per_gpu,
    CASE WHEN NOT host_part THEN
        coalesce(try_cast(time_unit.times AS DOUBLE), 1)
            * CASE time_unit.name[1] WHEN 'd' THEN 86400 WHEN 'h' THEN 3600 WHEN 'm' THEN 60 WHEN 's' THEN 1 END
    END AS unit_seconds,
    -- A description may have the price in it, which changes while the thing that is charged stays the same.
    hash(coalesce(SkuId, regexp_replace(words, '[0-9.]+', '', 'g'))) AS component,
    hash(concat(SkuId, ' ', words)) AS product
FROM signs
"""


def describe_labels(database: Connection) -> None:
    """Makes the table `described`, with a row for each of `labels`.

    An `extra` is a disk, traffic or the like, which is no GPU's cost even where it has a GPU node's id. `unit_seconds`
    is set where the quantity measures how long a machine ran, and not how many cores or bytes it had.
    """
    database.execute(_DESCRIBED, {"gpu_words": "|".join((_GPU, _models(), _AWS_TYPES, _AZURE_TYPES))})
