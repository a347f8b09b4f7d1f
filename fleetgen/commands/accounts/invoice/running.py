"""Compares each machine's billed time and price with what was recorded.

A `span` is a stretch of whole hours that the machine's rows do not divide: an hour of an hourly bill, or a day of a
daily one. For the time that both sides have, the difference is price. Billed time that was not recorded goes to a
cause only as far as the accounts show room for that cause, and the rest is unexplained.
"""

from __future__ import annotations

from fleetgen.commands.accounts.folder import Connection

# Prometheus goes on seeing a node for up to its lookback after the node has gone.
_LINGER_SECONDS = 300

_SPANS = """
CREATE TEMP TABLE running AS
SELECT machine, counted, date_trunc('hour', used_from) AS starts,
    date_trunc('hour', greatest(used_to - INTERVAL 1 MICROSECOND, used_from)) + INTERVAL 1 HOUR AS ends,
    covered, component, fsum(worth) AS worth, bool_or(split) AS split, bool_or(per_gpu) AS per_gpu,
    sum(quantity * unit_seconds / CASE WHEN per_gpu THEN nullif(gpus, 0) ELSE 1 END) AS seconds,
    bool_or(quantity < 0) AS reversed
FROM sorted JOIN machines USING (machine)
WHERE reason = 'running' OR reason = 'used in another period' AND NOT counted
GROUP BY ALL;

CREATE TEMP TABLE span_starts AS
SELECT machine, starts AS span FROM (SELECT machine, starts, max(ends) AS ends FROM running WHERE counted GROUP BY ALL)
QUALIFY coalesce(starts >= max(ends) OVER (
    PARTITION BY machine ORDER BY starts ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true);

-- Rows of one component add up. Different components, such as a machine and its licence, run side by side. Time that
-- a commitment covered and time that it did not add up too.
CREATE TEMP TABLE billed_spans AS
WITH components AS (
    SELECT r.machine, span, covered, component, max(ends) AS ends, sum(worth) AS worth, sum(seconds) AS seconds,
        bool_or(split) AS split, bool_or(per_gpu) AS per_gpu, bool_or(reversed) AS reversed
    FROM (FROM running WHERE counted) r ASOF JOIN span_starts s ON r.machine = s.machine AND starts >= span
    GROUP BY r.machine, span, covered, component
)
SELECT machine, span, max(ends) AS ends, sum(worth) AS worth,
    max(seconds) FILTER (covered) AS covered_seconds, max(seconds) FILTER (NOT covered) AS other_seconds,
    coalesce(sum(worth) FILTER (covered) = 0, false) AS covered_for_nothing,
    bool_or(split) AS split, bool_or(per_gpu) AS per_gpu, coalesce(bool_or(reversed), false) AS reversed
FROM components GROUP BY machine, span;

-- A recorded hour that the bill lacks is a span of its own.
CREATE TEMP TABLE recorded_spans AS
SELECT h.machine, CASE WHEN hour < ends THEN b.span ELSE hour END AS span, sum(recorded) AS recorded,
    sum(cost) AS cost, count(DISTINCT identity) AS nodes, bool_or(unpriced) AS unpriced,
    bool_or(committed) AS committed, count(*) FILTER (hour IN (first_hour, last_hour) AND recorded < 3600) AS edges
FROM (
    SELECT life_hours.*, machine, identity, first_hour, last_hour FROM life_hours JOIN lives USING (life), period
    WHERE hour >= period_from AND hour < period_to
) h
ASOF LEFT JOIN billed_spans b ON h.machine = b.machine AND hour >= b.span
GROUP BY 1, 2;

CREATE TEMP TABLE spans AS
WITH both_sides AS NOT MATERIALIZED (
    SELECT machine, span, ends, worth, covered_seconds, other_seconds, covered_for_nothing, split, per_gpu, reversed,
        coalesce(recorded, 0) AS recorded, coalesce(cost, 0) AS cost, unpriced, committed, edges,
        epoch(ends - span) * coalesce(nodes, 1) AS room, greatest(covered_seconds, other_seconds) AS longest
    FROM billed_spans LEFT JOIN recorded_spans USING (machine, span)
), rates AS (
    SELECT machine, sum(cost) / nullif(sum(recorded), 0) AS ledger_rate, bool_or(committed) AS ever_committed,
        sum(worth) FILTER (recorded >= room) / sum(room) FILTER (recorded >= room) AS billed_rate,
        -- Some bills count GPU-hours and call them hours. Their price is then nearer a card's than the node's.
        CASE WHEN max(members) = 1 AND NOT bool_or(per_gpu) AND max(gpus) > 1
            AND count(*) FILTER (longest > 1.01 * room) > count(*) FILTER (recorded >= room) / 2
            AND sum(longest) FILTER (recorded > 0) >= 0.9 * max(gpus) * sum(recorded)
            AND coalesce(sum(worth) / sum(longest) < nullif(ledger_rate, 0) / sqrt(max(gpus)), true)
        THEN max(gpus) ELSE 1 END AS divisor
    FROM both_sides JOIN machines USING (machine) GROUP BY machine
), timed AS (
    SELECT *, coalesce(cost / nullif(recorded, 0), ledger_rate, 0) AS rate,
        CASE
            -- Without a quantity, the amount shows the time, at the machine's price in its whole hours.
            WHEN longest IS NULL OR longest <= 0 AND worth != 0 THEN least(room, greatest(
                coalesce(nullif(worth, 0) / nullif(coalesce(billed_rate, rate), 0), nullif(recorded, 0), room),
                recorded, 1))
            ELSE greatest(0, least(
                (coalesce(covered_seconds, 0) + coalesce(other_seconds, 0)) / divisor,
                CASE WHEN split THEN room ELSE greatest(room, longest / divisor) END))
        END AS quantity,
        CASE WHEN abs(quantity - recorded) < 0.5 AND recorded > 0 THEN recorded ELSE quantity END AS seconds
    FROM both_sides JOIN rates USING (machine)
)
-- Prepaid time that the bill gives no value is worth the spec's price.
SELECT machine, span, ends, seconds, recorded, cost, unpriced, reversed, edges,
    rate * CASE
        WHEN covered_for_nothing THEN least(coalesce(covered_seconds / divisor, seconds), seconds)
        WHEN worth = 0 AND coalesce(committed, ever_committed) THEN seconds
        ELSE 0
    END AS prepaid,
    worth + prepaid AS worth
FROM timed;
"""

# The seconds of each span that could be unrecorded for each reason.
_ROOM = """
CREATE TEMP TABLE room AS
WITH span_hours AS (
    SELECT machine, span, unnest(range(span, ends, INTERVAL 1 HOUR)) AS hour FROM spans WHERE seconds > recorded
), seen AS (
    SELECT machine, span, hour, below_minimum, first_hour,
        hour < period_from OR hour >= period_to AS outside,
        coalesce(tier != 'live' AND hours.recorded_seconds > 0, false) AS in_tier,
        CASE WHEN outside THEN 3600 ELSE greatest(3600 - coalesce(life_hours.recorded, 0), 0) END AS missing,
        least(missing, greatest(3600 - coalesce(hours.recorded_seconds, 0), 0)) AS unwatched,
        hour > first_hour AND hour < last_hour AS within, hour IN (first_hour, last_hour) AS at_edge,
        hour BETWEEN first_hour - INTERVAL 1 HOUR AND last_hour + INTERVAL 1 HOUR AS near,
        coalesce(hour < first_hour AND hour >= date_trunc('hour', created), false) AS joined,
        NOT outside AND NOT in_tier AS live
    FROM span_hours JOIN lives USING (machine) LEFT JOIN life_hours USING (life, hour)
    LEFT JOIN hours USING (cluster, hour), period
)
SELECT machine, span,
    sum(CASE WHEN outside THEN missing ELSE 0 END) AS outside,
    sum(CASE WHEN live AND within THEN missing WHEN live AND at_edge THEN unwatched ELSE 0 END) AS inner_gap,
    sum(CASE WHEN live AND near AND NOT within THEN missing - unwatched ELSE 0 END
        + CASE WHEN hour = first_hour THEN below_minimum ELSE 0 END) AS boot,
    sum(CASE WHEN in_tier AND NOT outside THEN missing ELSE 0 END) AS tier,
    sum(CASE WHEN NOT live OR within OR at_edge THEN 0 WHEN joined AND NOT near THEN missing ELSE unwatched END)
        AS outer_gap
FROM seen GROUP BY machine, span
"""

_BILLED = f"""
INSERT INTO entries
WITH shares AS (
    SELECT machine, prepaid, unpriced, reversed, worth, cost, edges, seconds, recorded,
        coalesce(worth / nullif(seconds, 0), 0) AS billed_rate, coalesce(cost / nullif(recorded, 0), 0) AS rate,
        greatest(seconds - recorded, 0) AS over, greatest(recorded - seconds, 0) AS under,
        least(over, coalesce(outside, 0)) AS a,
        least(over - a, coalesce(inner_gap, 0)) AS b,
        least(over - a - b, coalesce(boot, 0)) AS c,
        least(over - a - b - c, coalesce(tier, 0)) AS d,
        least(over - a - b - c - d, coalesce(outer_gap, 0)) AS e
    FROM spans LEFT JOIN room USING (machine, span)
), parts AS (
    SELECT machine, unnest([
        {{reason: 'covered', amount: -prepaid}},
        {{reason: CASE WHEN unpriced THEN 'unpriced' ELSE 'price' END,
            amount: worth - billed_rate * over - (cost - rate * under)}},
        {{reason: 'used in another period', amount: billed_rate * a}},
        {{reason: 'gap', amount: billed_rate * (b + e)}},
        {{reason: 'boot', amount: billed_rate * c}},
        {{reason: 'tier', amount: billed_rate * d}},
        {{reason: 'overbilled', amount: billed_rate * (over - a - b - c - d - e)}},
        {{reason: CASE WHEN reversed THEN 'refund' WHEN under <= edges * {_LINGER_SECONDS} THEN 'boot'
            ELSE 'unbilled' END, amount: -rate * under}}
    ], recursive := true)
    FROM shares
)
SELECT reason, CASE WHEN reason = 'tier' THEN '' ELSE name END, fsum(amount)
FROM parts JOIN machines USING (machine) WHERE amount != 0 GROUP BY machine, name, reason
"""

_UNBILLED = f"""
CREATE TEMP TABLE unbilled AS
WITH elsewhere AS (
    SELECT DISTINCT machine, true AS left_out,
        unnest(range(greatest(starts, period_from), least(ends, period_to), INTERVAL 1 HOUR)) AS span
    FROM running, period WHERE NOT counted
), billing AS (
    SELECT machine, min(bill_from) AS bill_from, max(bill_to) AS bill_to
    FROM posted JOIN matches USING (label) WHERE counted GROUP BY machine
), invoiced AS (
    SELECT DISTINCT unnest(range(date_trunc('hour', bill_from), bill_to, INTERVAL 1 HOUR)) AS span, true AS invoiced
    FROM bills, period WHERE middle >= period_from AND middle < period_to OR NOT whole_months
)
SELECT machine, fsum(cost) AS cost,
    CASE
        WHEN left_out OR date_trunc('month', span) = date_trunc('month', bill_from + (bill_to - bill_from) / 2)
            AND (span < bill_from OR span >= bill_to) THEN 'billed in another period'
        WHEN recorded <= edges * {_LINGER_SECONDS} AND billing.machine IS NOT NULL THEN 'boot'
        WHEN committed AND invoiced THEN 'committed'
        ELSE 'unbilled'
    END AS reason
FROM recorded_spans ANTI JOIN billed_spans USING (machine, span)
LEFT JOIN elsewhere USING (machine, span) LEFT JOIN billing USING (machine) LEFT JOIN invoiced USING (span)
GROUP BY ALL;

INSERT INTO entries SELECT reason, name, -cost FROM unbilled JOIN machines USING (machine);
INSERT INTO entries SELECT 'tier', '', -fsum(cost) FROM node_costs WHERE node IS NULL HAVING count(*) > 0;
"""

# A bill that does not spread a prepayment over its hours cannot show the unused ones, and nothing ties a bill to a pool
# without nodes. For those pools the accounts' figure is taken, less what the bill does show of it.
_UNUSED = """
INSERT INTO entries
WITH unvalued AS (
    SELECT machine FROM spans WHERE prepaid != 0 UNION SELECT machine FROM unbilled WHERE reason = 'committed'
), shown AS (
    SELECT item AS commitment, fsum(amount) AS amount FROM entries WHERE reason = 'unused' GROUP BY item
), covers AS (
    SELECT DISTINCT commitment, machine, cluster, pool FROM kinds JOIN lives USING (machine)
    SEMI JOIN shown USING (commitment)
), recorded_unused AS (
    SELECT cluster, pool, fsum(cost) AS cost FROM unused_commitments, period
    WHERE hour >= period_from AND hour < period_to AND cost > 0 GROUP BY cluster, pool
), with_nodes AS (
    SELECT cluster, pool, cost - coalesce(fsum(amount), 0) AS rest FROM recorded_unused
    SEMI JOIN (FROM lives SEMI JOIN unvalued USING (machine) ANTI JOIN covers USING (machine)) USING (cluster, pool)
    LEFT JOIN (SELECT DISTINCT commitment, cluster, pool FROM covers) USING (cluster, pool)
    LEFT JOIN shown USING (commitment)
    GROUP BY cluster, pool, cost
), without_nodes AS (
    SELECT cluster, pool, cost * (
        1 - (SELECT coalesce(fsum(amount), 0) FROM shown ANTI JOIN covers USING (commitment)) / sum(cost) OVER ()
    ) AS rest
    FROM recorded_unused ANTI JOIN with_nodes USING (cluster, pool)
    ANTI JOIN (FROM lives, period WHERE first_hour < period_to AND last_hour >= period_from) USING (cluster, pool)
    WHERE EXISTS (FROM posted WHERE counted)
)
SELECT unnest(['unused by the spec', 'covered']), cluster || '/' || pool, unnest([rest, -rest])
FROM (FROM with_nodes UNION ALL FROM without_nodes) WHERE rest > 0
"""


def compare_running_time(database: Connection) -> None:
    """Adds to `entries` the worth of the rows that are `running`, less the recorded cost of all GPUs, held or not."""
    for statements in (_SPANS, _ROOM, _BILLED, _UNBILLED, _UNUSED):
        database.execute(statements)
