"""Gives each row of the bill its cause, or sets it aside as a machine's running time, to compare with the ledger."""

from __future__ import annotations

from fleetgen.commands.accounts.folder import Connection

# Where no commitment applies, EffectiveCost should equal BilledCost. A file in which it mostly does not is not trusted.
_DOUBTED = """
CREATE TEMP TABLE doubted_files AS
SELECT file FROM charges JOIN described USING (label)
WHERE category = 'usage' AND NOT covered AND billed >= 0.01 AND effective != 0
GROUP BY file HAVING avg((abs(effective - billed::DOUBLE) > 0.01 * billed::DOUBLE)::INT) > 0.5
"""

_KINDS = """
CREATE TEMP TABLE kinds AS
WITH prices AS (
    SELECT label, sum(billed)::DOUBLE AS cost, round(cost / nullif(sum(quantity), 0), 2) AS price
    FROM charges GROUP BY label
), matched AS (
    SELECT *, coalesce(resource, resource_name) AS named FROM described JOIN prices USING (label)
    LEFT JOIN matches USING (label)
), node_products AS (
    SELECT arg_max((product, price), cost) AS sold FROM matched
    WHERE machine IS NOT NULL AND category = 'usage' AND unit_seconds IS NOT NULL AND price > 0 GROUP BY machine
), signs AS (
    -- The cores and memory of a GPU machine are a GPU's cost too, and so is what a known node is sold as.
    SELECT *, NOT extra AND (
        machine IS NOT NULL OR names_gpu
        OR named IS NOT NULL AND bool_or(names_gpu) OVER (PARTITION BY named)
        OR coalesce(bare(resource) IN (SELECT scale_set FROM lives WHERE scale_set != ''), false)
        OR price IS NOT NULL AND EXISTS (FROM node_products WHERE sold = (product, price))
    ) AS gpu
    FROM matched
), commitments AS (
    -- A commitment is taken to be for GPUs, unless all that it covered was something else.
    SELECT commitment AS id, bool_or(gpu) OR NOT bool_or(category = 'usage' AND NOT unused) AS for_gpus
    FROM signs WHERE commitment IS NOT NULL GROUP BY commitment
)
SELECT signs.*,
    coalesce(for_gpus, (covered OR unused) AND NOT extra AND (unused OR category = 'purchase')) AS gpu_commitment,
    coalesce(machines.name, named || CASE WHEN set_member != '' THEN '_' || set_member ELSE '' END, description, '')
        AS item
FROM signs LEFT JOIN commitments ON id = coalesce(commitment, lower(resource)) LEFT JOIN machines USING (machine)
"""

# `worth` is what the use cost, with prepayments spread over it. The rest of `billed` was paid in another period.
_SORTED = """
CREATE TEMP VIEW sorted AS
SELECT posted.* EXCLUDE (billed), kinds.* EXCLUDE (label), coalesce(billed, 0)::DOUBLE AS cash,
    CASE
        WHEN category IN ('tax', 'credit') THEN category
        WHEN category = 'adjustment' AND names_credit THEN 'credit'
        WHEN category NOT IN ('usage', 'purchase', 'adjustment') THEN 'unknown category'
        WHEN category = 'adjustment' AND (gpu OR named IS NULL) AND NOT correction THEN 'adjustment'
        WHEN wordless AND named IS NULL AND NOT (gpu OR extra OR gpu_commitment) THEN 'nameless'
        WHEN NOT gpu AND NOT (gpu_commitment AND (unused OR category = 'purchase'))
            THEN CASE WHEN extra THEN 'extra' ELSE 'other service' END
        WHEN correction THEN 'correction'
        WHEN cash < 0 AND (category = 'purchase' OR machine IS NULL OR NOT coalesce(quantity < 0, false)) THEN 'refund'
        WHEN category = 'purchase' AND (machine IS NULL OR covered) THEN 'purchase'
        WHEN used_from >= period_to OR used_to <= period_from AND used_from < period_from THEN 'used in another period'
        WHEN unused THEN 'unused'
        WHEN machine IS NOT NULL THEN 'running'
        WHEN named IS NULL THEN 'no resource'
        ELSE 'unknown machine'
    END AS reason,
    CASE
        WHEN (reason IN ('unused', 'running', 'no resource', 'unknown machine')
                OR reason IN ('extra', 'other service') AND gpu_commitment)
            AND (covered OR unused OR cash = 0) AND effective * (CASE WHEN quantity < 0 THEN -1 ELSE 1 END) > 0
            AND file NOT IN (FROM doubted_files)
        THEN effective ELSE cash
    END AS worth
FROM posted JOIN kinds USING (label), period;

CREATE TEMP TABLE tier_hours AS SELECT DISTINCT hour FROM hours WHERE tier != 'live' AND recorded_seconds > 0;

INSERT INTO entries
WITH totals AS (
    SELECT reason, CASE WHEN reason IN ('purchase', 'unused') THEN coalesce(commitment, item) ELSE item END AS item,
        coalesce(commitment, item) AS payer,
        CASE WHEN reason IN ('unknown machine', 'no resource') THEN (used_from, used_to) END AS used,
        fsum(cash) AS cash, fsum(worth) AS worth
    FROM sorted WHERE counted GROUP BY ALL
), times AS (
    SELECT DISTINCT used, used[1] AS used_from, greatest(used[2], used[1] + INTERVAL 1 SECOND) AS used_to
    FROM totals WHERE used IS NOT NULL
), in_tiers AS (
    -- In an hour that has no nodes, nothing shows whether a machine was monitored.
    SELECT used, sum(epoch(least(used_to, hour + INTERVAL 1 HOUR) - greatest(used_from, hour))
        / epoch(used_to - used_from)) AS share
    FROM times JOIN tier_hours ON hour < used_to AND hour + INTERVAL 1 HOUR > used_from GROUP BY used
)
SELECT unnest([
    {reason: reason, item: item, amount: CASE WHEN reason = 'running' THEN 0 ELSE worth * (1 - coalesce(share, 0)) END},
    {reason: 'tier', item: '', amount: worth * coalesce(share, 0)},
    {reason: 'covered', item: payer, amount: cash - worth}
], recursive := true)
FROM totals LEFT JOIN in_tiers USING (used);

DELETE FROM entries WHERE amount = 0;
"""


def sort_rows(database: Connection) -> None:
    """Makes the view `sorted`, and adds to `entries` all of the bill but the worth of the rows that are `running`."""
    for statements in (_DOUBTED, _KINDS, _SORTED):
        database.execute(statements)
