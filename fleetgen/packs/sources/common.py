"""What the optional sources have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Literal, TypeVar

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Fault, Runbook, SimNode, Source, TestContext
from fleetgen.model.scrapes import ScrapeJob, Services
from fleetgen.problems import Check, Position, Problem, suggest
from fleetgen.promql.text import one_of, quote
from fleetgen.spec import schema as s
from fleetgen.spec.fleet import Pool, Selector
from fleetgen.spec.schema import Schema
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

T = TypeVar("T")
Cases = Callable[[TestContext], Iterable[AlertTest]]
Pools = dict[str, Position]  # none: every pool

UNKNOWN_POOL = Check("sources/unknown-pool", "A source that is limited to a misspelt pool would watch no node.")

POOLS = s.one_or_more("The pools that have it. The default is all.", s.name())
HOST = r"([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?|\[[0-9A-Fa-f:]+\])"
NODE_EXPORTER = """\
```sh
kubectl get pods -A -o wide -l app.kubernetes.io/name=prometheus-node-exporter --field-selector spec.nodeName=NODE
kubectl logs -n STACK_NAMESPACE EXPORTER_POD --tail=50
```"""
PODS_ON_NODE = """\
These pods run on the node:

```sh
kubectl get pods -A --field-selector spec.nodeName=NODE
```"""


def address(description: str) -> Schema:
    return s.text(description, pattern=rf"^{HOST}(:[0-9]{{1,5}})?$", shape="a host, or `host:port`, with no scheme")


def pod_selector(description: str) -> Schema:
    return s.mapping(
        description, s.label_key(), s.one_or_more("A value, or any of several.", s.label_value()), minimum=1
    )


def port_name(default: str) -> Schema:
    shape = "the name of a container port, such as `http`; a number will not do"
    return s.text("The name of their port.", default, pattern=r"^(?=.*[a-z])[a-z0-9][a-z0-9-]{0,14}$", shape=shape)


def selector_of(value: Value) -> Selector:
    return {key: tuple(choice.scalar for choice in choices) for key, choices in value.items()}


def section(name: str, schema: Schema, resolve: Callable[[Value], T]) -> Section[T | None]:
    """A key under a cluster's `sources`. Its value is None while the source is off."""

    def if_on(value: Value) -> T | None:
        return resolve(value) if value and value.scalar is not False and not value.flawed else None

    return Section(f"sources.{name}", schema, if_on, scopes=("cluster",))


def is_on(key: Section[Any]) -> Callable[[ClusterContext], bool]:
    return lambda context: key.of(context.cluster) is not None


def settings(key: Section[T | None], context: ClusterContext) -> T:
    """Those of a source that is on."""
    found = key.of(context.cluster)
    assert found is not None, key.key
    return found


def source(name: str, scrape: Callable[[ClusterContext], ScrapeJob], **more: Any) -> Source:
    return Source(name, lambda context: f"fleetgen-{name}", scrape=scrape, **more)


def job(name: str) -> str:
    """A matcher for our own scrape, since the stack may scrape the same exporter."""
    return f"job={quote(f'fleetgen-{name}')}"


def node_exporter(context: ClusterContext, *collectors: str, **more: Any) -> ScrapeJob:
    """A scrape that runs only these collectors, so it costs the node little beside the stack's own."""
    selector = {"app.kubernetes.io/name": ("prometheus-node-exporter",)}
    discovery = Services(selector, "http-metrics", (context.cluster.stack.namespace,))
    return ScrapeJob(discovery, params={"collect[]": list(collectors)}, **more)


def pools_of(value: Value) -> Pools:
    return {pool.scalar: pool.at for pool in value["pools"]}


def pool_problems(pools: Pools, context: ClusterContext) -> Iterable[Problem]:
    known = [pool.name for pool in context.pools]
    for name, at in pools.items():
        if name not in known:
            yield UNKNOWN_POOL(at, f"{context.name} has no pool called `{name}`", suggest(name, known))


def covers(pools: Pools, subject: SimNode | Pool | None) -> bool:
    name = subject.pool if isinstance(subject, SimNode) else subject and subject.name
    return not pools or name in pools


def only_in(pools: Callable[[ClusterContext], Pools], cases: Cases) -> Cases:
    return lambda test: cases(test) if covers(pools(test.context), test.pool) else ()


def node_count(pools: Pools, context: ClusterContext) -> int:
    return sum(pool.nodes.max for pool in context.pools if covers(pools, pool))


def in_pools(pools: Pools) -> str:
    matcher = f"{{{one_of('pool', pools)}}}" if pools else ""
    return f"group by (node) (node:gpu_pool:info{matcher})"


def with_state(fault: Fault, **sets: Any) -> Fault:
    """The same fault, with only these settings."""
    return replace(fault, sets=sets)


def either_side(fault: Fault, name: str, over: float, under: float, **labels: str) -> tuple[AlertTest, ...]:
    return AlertTest(name, True, (fault.at(over),), labels=labels), AlertTest(
        "it is within its limit", False, (fault.at(under),)
    )


def outage(of: Source, on: Literal["node", "cluster"] = "node") -> Fault:
    return Fault(f"{of.name}-down", on, {of.name: "down"}, f"The `{of.name}` source does not answer.")


def absence(
    name: str,
    what: str,
    expr: str,
    labels: tuple[str, ...],
    runbook: Runbook,
    cases: Cases,
    for_: int = 15 * MINUTE,
    dashboard: str = "investigate",
) -> Alert:
    subject = " ".join(f"{{{{ $labels.{label} }}}}" for label in labels) or "the cluster"
    return Alert(
        name,
        f"{what} is missing.",
        "warning",
        for_,
        expr,
        labels=labels,
        summary=f"{what} is missing for {subject}.",
        description="The spec switches this source on. Until it reports, none of its alerts can fire there.",
        runbook=runbook,
        cases=cases,
        dashboard=dashboard,
    )


def silent_or_not(fault: Fault, **labels: str) -> tuple[AlertTest, ...]:
    return AlertTest("it stops answering", True, (fault,), labels=labels), AlertTest("it answers", False)


def chosen(selector: str) -> str:
    """For the investigation's panels: series of the nodes that run the chosen workloads.

    A node that runs none, as after a drain, matches while the namespace and workload filters are at All.
    """
    filters = "{$cluster, $namespace, $workload, $node}"
    return f"{selector} and on (cluster, node) (pod:gpu_workload:info{filters} or node:gpu_vacant:info{filters})"
