"""The isolated teams' proxies. Nothing scrapes them, so their Deployments say whether they run."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Metric, Pack, Runbook, TestContext
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.queries import KUBE_STATE
from fleetgen.packs.self_monitoring.common import is_hub_cluster
from fleetgen.promql.text import labelled, quote
from fleetgen.spec.sections.isolation import ISOLATION

_AVAILABLE = "kube_deployment_status_replicas_available"
_PREFIX = names.object_name("proxy")
_UNNAMED = f"{_PREFIX}-*"  # stands for a proxy that has no Deployment


def _proxies(context: ClusterContext) -> list[dict[str, str]]:
    namespace = context.cluster.stack.namespace
    deployments = (names.object_name("proxy", names.slug(team.name)) for team in context.fleet.teams)
    return [{"namespace": namespace, "deployment": name} for name in deployments]


def _down(context: ClusterContext) -> str:
    """Counts the proxies that are missing, since a list of their names would grow with the teams."""
    ours = f'{_AVAILABLE}{{namespace={quote(context.cluster.stack.namespace)}, deployment=~"{_PREFIX}-.+"}}'
    each = f"max by (deployment) ({ours})"
    too_few = f"(count({each}) or vector(0)) < {len(context.fleet.teams)}"
    return f"{each} == 0\nor\n{labelled(too_few, 'deployment', _UNNAMED)}"


def _cases(test: TestContext) -> Iterator[AlertTest]:
    proxies = _proxies(test.context)
    series = [f'{_AVAILABLE}{{namespace="{p["namespace"]}", deployment="{p["deployment"]}"}}' for p in proxies]
    healthy, first = dict.fromkeys(series, (1, 1)), {"deployment": proxies[0]["deployment"]}
    yield AlertTest("a proxy's pod is not ready", True, given={**healthy, series[0]: (1, 0)}, labels=first)
    gone = {**healthy, series[0]: (1, None)}
    yield AlertTest("a proxy has no Deployment", True, given=gone, labels={"deployment": _UNNAMED}, settle=5 * MINUTE)
    yield AlertTest("every proxy runs", False, given=healthy)


_PROXY_DOWN = Alert(
    "GPUTeamProxyDown",
    "An isolated team's proxy has no ready pod, or no Deployment.",
    "warning",
    15 * MINUTE,
    _down,
    labels=("deployment",),
    summary="The proxy {{ $labels.deployment }} is down.",
    description="A team's Grafana can query nothing without its proxy.",
    runbook=Runbook(
        means=f"The proxy's pod is Pending or keeps exiting. If the alert names `{_UNNAMED}`, kube-state-metrics "
        "lists fewer proxies than the spec has teams.",
        affects="That team's dashboard. Its alerts and its bill do not pass through the proxy.",
        confirm=f"```sh\nkubectl get deployments,pods -n STACK_NAMESPACE | grep {_PREFIX}\n```",
        act="Mend what the pod's events name. If a Deployment is missing, apply the output's manifests again. If all "
        "are there, have kube-state-metrics collect `deployments`.",
    ),
    cases=_cases,
    dashboard="pipeline",
)

PACK = Pack(
    "proxies",
    (
        Metric(
            _AVAILABLE,
            KUBE_STATE,
            ("namespace", "deployment"),
            lambda context: len(context.fleet.teams),
            lambda target: ((labels, 1) for labels in _proxies(target.context)),
        ),
        _PROXY_DOWN,
        Inhibit(("GPUInventoryAbsent",), (_PROXY_DOWN.name,)),
    ),
    enabled=lambda context: bool(ISOLATION.of(context.fleet) and context.fleet.teams) and is_hub_cluster(context),
)
