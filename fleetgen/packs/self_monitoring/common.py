"""What the pipeline's alerts and its dashboard both select from Prometheus' own metrics."""

from __future__ import annotations

from fleetgen import names
from fleetgen.promql.text import escape_regex, quote

OUR_GROUPS = "rule_group=~" + quote(f".*;{escape_regex(names.group_name(''))}.+")
OUR_WRITES = "remote_name=~" + quote(f"{names.object_name()}-.+")

SENT = "prometheus_remote_storage_queue_highest_sent_timestamp_seconds"
# Only the first of a sender's replicas sends. The hub's Prometheus and its live receiver differ in `job` alone.
NEWEST_BY_SENDER = f"max by (job, remote_name) ({SENT}{{{OUR_WRITES}}})"
