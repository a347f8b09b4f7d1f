"""What the optional sources share: their spec keys, scrapes, pool filters and alert tests."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from fleetgen.model import AlertTest, ClusterContext, Fault, SimNode, Source, TestContext
from fleetgen.model.evidence import TelemetryCategory
from fleetgen.model.scrapes import ScrapeJob, Services
from fleetgen.problems import Check, Position, Problem, suggest
from fleetgen.promql.text import one_of, quote
from fleetgen.spec import schema as s
from fleetgen.spec.fleet import Pool, Selector
from fleetgen.spec.schema import Schema
from fleetgen.spec.section import Section
from fleetgen.spec.sections.plain import plain_settings
from fleetgen.spec.value import Value

T = TypeVar("T")
AlertCases = Callable[[TestContext], Iterable[AlertTest]]
PoolFilter = dict[str, Position]  # the pools that a source is limited to, with where the spec names each; empty for all

UNKNOWN_POOL = Check("sources/unknown-pool", "A source that is limited to a misspelt pool would watch no node.")

POOLS_SCHEMA = s.one_or_more("The pools whose nodes this source watches. The default is all.", s.name())
_HOST_PATTERN = r"([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?|\[[0-9A-Fa-f:]+\])"


def address_schema(description: str) -> Schema:
    return s.text(
        description, pattern=rf"^{_HOST_PATTERN}(:[0-9]{{1,5}})?$", shape="a host, or `host:port`, with no scheme"
    )


def pod_selector_schema(description: str) -> Schema:
    return s.mapping(
        description, s.label_key(), s.one_or_more("A value, or any of several.", s.label_value()), minimum=1
    )


def port_name_schema(default: str, more: str = "") -> Schema:
    shape = "the name of a container port, such as `http`; a number will not do"
    return s.text(
        f"The name of the container port on which the selected pods serve their metrics. {more}".strip(),
        default,
        pattern=r"^(?=.*[a-z])[a-z0-9][a-z0-9-]{0,14}$",
        shape=shape,
    )


def selector_of(value: Value) -> Selector:
    return {key: tuple(choice.scalar for choice in choices) for key, choices in value.items()}


def source_key(name: str, schema: Schema, resolve: Callable[[Value], T]) -> Section[T | None]:
    """A key under a cluster's `sources`. Its value is None while the source is off."""

    def if_on(value: Value) -> T | None:
        return resolve(value) if value and value.scalar is not False and not value.flawed else None

    return Section(f"sources.{name}", schema, if_on, scopes=("cluster",))


def is_on(key: Section[Any]) -> Callable[[ClusterContext], bool]:
    """The `enabled` of a pack that is on wherever the cluster has this source's key."""
    return lambda context: key.of(context.cluster) is not None


def source_settings(key: Section[T | None], context: ClusterContext) -> T:
    """The cluster's settings for a source, which must be switched on there."""
    found = key.of(context.cluster)
    assert found is not None, key.key
    return found


def coverage_row(
    order: int, title: str, key: Section[T | None], collector: str | Callable[[T], str]
) -> TelemetryCategory:
    """A source's row of the README's coverage matrix. `collector` names the program that the telemetry comes from."""

    def collected_by(context: ClusterContext) -> str | None:
        if (settings := key.of(context.cluster)) is None:
            return None
        return collector if isinstance(collector, str) else collector(settings)

    return TelemetryCategory(order, title, collected_by, key.key)


def scraped_source(name: str, scrape: Callable[[ClusterContext], ScrapeJob], **more: Any) -> Source:
    """A source that fleetgen scrapes itself, under the job name that `job_matcher` selects."""
    return Source(name, lambda context: f"fleetgen-{name}", scrape=scrape, **more)


def job_matcher(name: str) -> str:
    """A matcher for fleetgen's own scrape of a source, since the stack may scrape the same exporter."""
    return f"job={quote(f'fleetgen-{name}')}"


def node_exporter_scrape(context: ClusterContext, *collectors: str, **more: Any) -> ScrapeJob:
    """A scrape of node-exporter that runs only these collectors, so it adds little to the stack's own scrape."""
    stack = context.cluster.stack
    name, port = ("node-exporter", "metrics") if stack.mode == "alloy" else ("prometheus-node-exporter", "http-metrics")
    discovery = Services({"app.kubernetes.io/name": (name,)}, port, (stack.namespace,))
    if plain := plain_settings(context.cluster):
        theirs = plain.node_exporter
        discovery = Services(theirs.selector, theirs.port, (theirs.namespace or stack.namespace,))
        more["prerequisites"] += " `stack.plain.node_exporter` says which Service it has."
    return ScrapeJob(discovery, params={"collect[]": list(collectors)}, node_exporter=True, **more)


def pools_of(value: Value) -> PoolFilter:
    return {pool.scalar: pool.at for pool in value["pools"]}


def pool_problems(pools: PoolFilter, context: ClusterContext) -> Iterable[Problem]:
    declared = [pool.name for pool in context.pools]
    for name, at in pools.items():
        if name not in declared:
            yield UNKNOWN_POOL(at, f"{context.name} has no pool called `{name}`", suggest(name, declared))


def covers(pools: PoolFilter, subject: SimNode | Pool | None) -> bool:
    """Whether the filter includes this pool, or this simulated node's pool."""
    name = subject.pool if isinstance(subject, SimNode) else subject and subject.name
    return not pools or name in pools


def only_in_pools(pools: Callable[[ClusterContext], PoolFilter], cases: AlertCases) -> AlertCases:
    """The same alert tests, for only the pools that the source watches."""
    return lambda test: cases(test) if covers(pools(test.context), test.pool) else ()


def node_count(pools: PoolFilter, context: ClusterContext) -> int:
    return sum(pool.nodes.max for pool in context.pools if covers(pools, pool))


def nodes_in_pools(pools: PoolFilter) -> str:
    """A query with one series for each GPU node of these pools."""
    matcher = f"{{{one_of('pool', pools)}}}" if pools else ""
    return f"group by (node) (node:gpu_pool:info{matcher})"


def with_state(fault: Fault, **sets: Any) -> Fault:
    """A copy of the fault that sets only these state keys."""
    return replace(fault, sets=sets)


def threshold_cases(fault: Fault, name: str, firing: float, quiet: float, **labels: str) -> tuple[AlertTest, ...]:
    """The tests of a threshold: the alert fires with the fault at `firing`, and is quiet with it at `quiet`."""
    return (
        AlertTest(name, True, (fault.with_value(firing),), labels=labels),
        AlertTest("the value is within the threshold", False, (fault.with_value(quiet),)),
    )
