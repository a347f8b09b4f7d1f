"""Keeps each alert that has a remedy quiet while its node is out of service, and records its fault all the same.

The alert's query becomes a record, its *condition*, in the alert's own group. The alert reads that record, less the
nodes that are out of service, and so do the records of faults. Each query is thus still evaluated only once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from fleetgen import names
from fleetgen.model import Alert, ClusterContext, Declaration, Pack, Record
from fleetgen.model.queries import on_pools
from fleetgen.model.rules import query_template
from fleetgen.plan.alerts import alert_settings, substituted
from fleetgen.plan.model import AlertSettings
from fleetgen.promql.text import first_of, labelled


def with_conditions(packs: Sequence[Pack]) -> list[Pack]:
    """The packs, with each alert that has a remedy split into its condition and an alert on that."""

    def split(pack: Pack) -> Iterator[Declaration]:
        for entry in pack.declarations:
            if isinstance(entry, Alert) and entry.remedy:
                name = names.condition_record(entry.name)
                doc = f"The query of {entry.name}, before its `for`, on nodes in service or not."
                query = partial(_condition, entry)
                yield Record(name, doc, query, lambda context: 0, group=entry.group, slow=entry.slow)
                yield replace(entry, expr=f"{name} unless on (node) {names.OUT_OF_SERVICE}")
            else:
                yield entry
        if pack.name == names.FAULT_GROUP:
            doc = "The `for` of each node or card alert whose condition holds, with the alert's name as `fault`."
            yield Record(names.CONDITIONS, doc, _all_conditions, lambda context: 0)

    return [replace(pack, declarations=tuple(split(pack))) for pack in packs]


def _by_pool(alert: Alert, context: ClusterContext, query: Callable[[AlertSettings], str]) -> list[str]:
    """A branch for each query that the alert's settings give, on the nodes of the pools that have those settings."""
    general, *overrides = (
        (settings.pool, query(settings) if settings.enabled else "") for settings in alert_settings(alert, context)
    )
    own = dict(overrides)
    texts = {pool.name: own.get(pool.name, general[1]) for pool in context.pools}
    return [
        on_pools(context, text, [pool for pool in context.pools if texts[pool.name] == text], text == general[1])
        for text in dict.fromkeys([general[1], *texts.values()])
        if text
    ]


def _condition(alert: Alert, context: ClusterContext) -> str:
    template = query_template(alert, context) or ""
    return first_of(_by_pool(alert, context, partial(substituted, template, {})))


def _all_conditions(context: ClusterContext) -> str:
    def delay(alert: Alert, settings: AlertSettings) -> str:
        return f"{settings.for_} * {names.condition_record(alert.name)} ^ 0"

    alerts = (alert for alert in context.declared(Alert) if alert.remedy)
    return first_of(
        [
            labelled(branch, "fault", alert.name)
            for alert in alerts
            for branch in _by_pool(alert, context, partial(delay, alert))
        ]
    )
