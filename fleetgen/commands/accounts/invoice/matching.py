"""Matches the bill's resources to the accounts' nodes.

A `machine` is what both sides can tell apart. It is usually one node. Where one resource stands for several nodes, as
a scale set or a reused name does, they are one machine together. A `life` is one node, from its first hour to its last.
"""

from __future__ import annotations

from fleetgen.commands.accounts.folder import Connection

_NODES = """
CREATE TEMP TABLE node_costs AS
SELECT cluster, node, hour, coalesce(sum(cost), 0) AS cost, any_value(pool) AS pool, sum(gpu_seconds) AS gpu_seconds,
    coalesce(sum(unpriced_gpu_seconds) > 0, false) AS unpriced
FROM gpu_seconds, period WHERE hour >= period_from AND hour < period_to GROUP BY cluster, node, hour;

-- The costs are those of the fact table, as the ledger's are. Two nodes of one name in an hour share its cost by time.
CREATE TEMP VIEW named_hours AS
SELECT cluster, node, hour, provider_id, created, minimum_seconds, coalesce(n.pool, c.pool) AS pool,
    hash(concat_ws(chr(31), cluster, node, provider_id, epoch(created))) AS life,
    coalesce(n.recorded_seconds, hours.recorded_seconds) AS recorded,
    coalesce(gpus, c.gpu_seconds / nullif(recorded, 0)) AS gpus,
    coalesce(c.cost, 0) * coalesce(n.recorded_seconds / nullif(together, 0), 1 / coalesce(namesakes, 1)) AS cost,
    coalesce(unpriced, false) AS unpriced, coalesce(pricing = 'committed', false) AS committed
FROM node_hours n
LEFT JOIN (
    SELECT cluster, node, hour, sum(recorded_seconds) AS together, count(*) AS namesakes FROM node_hours GROUP BY ALL
) USING (cluster, node, hour)
FULL JOIN node_costs c USING (cluster, node, hour) JOIN hours USING (cluster, hour)
WHERE node IS NOT NULL;

-- A node has two rows in the hour in which it changed its pool.
CREATE TEMP TABLE life_hours AS
SELECT life, hour, sum(recorded) AS recorded, sum(cost) AS cost, bool_or(unpriced) AS unpriced,
    bool_or(committed) AS committed
FROM named_hours GROUP BY life, hour;

CREATE TEMP TABLE nodes_seen AS
SELECT life, cluster, node, provider_id, created, max(pool) AS pool, max(gpus) AS gpus,
    min(hour) AS first_hour, max(hour) AS last_hour,
    greatest(coalesce(max(minimum_seconds), 0) - sum(recorded), 0) AS below_minimum
FROM named_hours GROUP BY life, cluster, node, provider_id, created;
"""

_MATCHES = r"""
CREATE TEMP MACRO bare(id) AS trim(regexp_replace(lower(id), '^[a-z0-9+.-]+://', ''), '/');
CREATE TEMP MACRO last_part(id) AS regexp_extract(bare(id), '[^/]*$');

CREATE TEMP TABLE known AS
WITH ids AS (
    SELECT life, cluster, node, bare(provider_id) AS id,
        regexp_extract(id, '^(.*/virtualmachinescalesets/[^/]+)/virtualmachines/[^/]+$', 1) AS scale_set,
        regexp_extract(lower(provider_id), '^gce://([^/]+)/([^/]+)/', ['project', 'zone']) AS google
    FROM nodes_seen
)
-- A node that was recorded without its id for a while is still the same machine, if its name has had only one.
SELECT life, node, id, scale_set, google, coalesce(
    id,
    CASE WHEN min(id) OVER namesakes = max(id) OVER namesakes THEN min(id) OVER namesakes END,
    cluster || '/' || node
) AS identity
FROM ids WINDOW namesakes AS (PARTITION BY cluster, node);

CREATE TEMP TABLE candidates AS
WITH resources AS (
    SELECT label, bare(resource) AS whole, resource_name,
        whole || CASE WHEN set_member != '' AND whole LIKE '%/virtualmachinescalesets/%' AND whole NOT LIKE
            '%/virtualmachines/%' THEN '/virtualmachines/' || set_member ELSE '' END AS id,
        -- Google also names a project by its number, which a node's id does not have.
        regexp_extract(concat(whole, ' projects/', last_part(account)), 'projects/([a-z][^/ ]*)', 1) AS project,
        regexp_extract(whole, 'zones/([^/]+)', 1) AS zone
    FROM described WHERE NOT extra AND NOT unused
), bill_keys AS (
    SELECT *, unnest([id, last_part(id), last_part(resource_name)]) AS key, unnest([0, 1, 4]) AS rank FROM resources
), node_keys AS (
    SELECT *, unnest([id, scale_set, CASE WHEN scale_set = '' THEN last_part(id) END, lower(node)]) AS key,
        unnest([0, 0, 1, 2]) AS rank
    FROM known
), found AS (
    SELECT label, identity, b.id, b.rank + n.rank AS rank, b.rank = 4 AS by_name
    FROM bill_keys b JOIN node_keys n ON b.key = n.key AND b.key != ''
    WHERE NOT coalesce(google.project != '' AND b.project NOT IN ('', google.project), false)
        AND NOT coalesce(google.zone != '' AND b.zone NOT IN ('', google.zone), false)
        AND NOT coalesce(b.id LIKE 'subscriptions/%' AND n.id LIKE 'subscriptions/%' AND b.rank + n.rank > 0, false)
)
-- A name is weak evidence. It does not count for a node that the bill also has under its id, since this is another.
SELECT DISTINCT label, identity FROM found
WHERE NOT by_name OR id IS NULL OR identity NOT IN (SELECT identity FROM found WHERE NOT by_name)
QUALIFY rank = min(rank) OVER (PARTITION BY label);

CREATE TEMP TABLE lives AS
WITH firsts AS (
    SELECT identity, min(first) AS machine FROM candidates JOIN (
        SELECT label, min(identity) AS first FROM candidates JOIN described USING (label)
        WHERE category IN ('usage', 'purchase') AND NOT correction GROUP BY label
    ) USING (label) GROUP BY identity
)
SELECT nodes_seen.*, identity, scale_set, dense_rank() OVER (ORDER BY coalesce(machine, identity)) AS machine
FROM nodes_seen JOIN known USING (life) LEFT JOIN firsts USING (identity);

CREATE TEMP TABLE machines AS
SELECT machine, max(gpus) AS gpus, count(DISTINCT identity) AS members,
    CASE
        WHEN count(DISTINCT cluster || '/' || node) = 1 THEN min(cluster || '/' || node)
        WHEN min(scale_set) != '' THEN min(cluster || '/' || last_part(scale_set))
        ELSE min(cluster || '/' || node) || ' and its namesakes'
    END AS name
FROM lives GROUP BY machine;

CREATE TEMP TABLE matches AS
SELECT label, min(machine) AS machine FROM candidates JOIN lives USING (identity) GROUP BY label;
"""


def match_nodes(database: Connection) -> None:
    """Makes `node_costs`, `life_hours`, `lives`, `machines`, and `matches`, which gives a label its machine."""
    database.execute(_NODES)
    database.execute(_MATCHES)
