"""Refuses an `isolation` that would not isolate, or would cut the fleet's own traffic."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase

from fleetgen.model.storage import hub_clusters, stores
from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem, suggest
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.isolation import ISOLATION, Isolation

UNKNOWN_TEAM = Check("isolation/unknown-team", "Only a team that the spec lists gets a proxy.")
SHARED = Check("isolation/shared", "Whoever shares a namespace or an organization can use its data sources.")
NO_UPSTREAM = Check("isolation/no-url", "A proxy needs the address of the store behind it.")
CUT_OFF = Check("isolation/cuts-off-clusters", "The hub's NetworkPolicies would drop what the other clusters send.")
OPEN_STORE = Check("isolation/open-store", "A team that can reach a store directly sees every team.", warning=True)


def problems(plan: Plan) -> Iterator[Problem]:
    fleet = plan.fleet
    if not (isolation := ISOLATION.of(fleet)):
        return
    yield from _viewer_problems(fleet, isolation)
    if not all(store.url for store in stores(fleet)):
        yield NO_UPSTREAM(isolation.at, "the store is known only as a data source", "Give `retention.query_url`.")
    hub = HUB.of(fleet)
    others_write = len(fleet.clusters) > 1 and stores(fleet).tier_servers
    if hub and others_write and not (isolation.namespaces or isolation.ranges):
        cause = f"nothing outside the stack's namespace may reach the stores in {hub.cluster}"
        yield CUT_OFF(isolation.at, cause, "Name the ingress' namespace or the clusters' addresses under `allow`.")
    for cluster in (cluster for cluster in fleet.clusters if not cluster.stack.managed):
        cause = f"the Prometheus of {cluster.name} is someone else's, so fleetgen puts no NetworkPolicy on it"
        yield OPEN_STORE(isolation.at, cause, "Have its owner keep the teams' pods away from it.")


def _viewer_problems(fleet: Fleet, isolation: Isolation) -> Iterator[Problem]:
    teams = [team.name for team in fleet.teams]
    if not teams:
        yield UNKNOWN_TEAM(isolation.at, "there are no teams to isolate", "List them under `teams`.")
    for name in (name for name in isolation.given if teams and name not in teams):
        fix = suggest(name, teams, "List it under `teams`.")
        yield UNKNOWN_TEAM(isolation.given[name].at, f"there is no team called `{name}`", fix)
    taken: dict[str | int | None, str] = dict.fromkeys(isolation.namespaces, "`allow`, which sees every team")
    taken |= {cluster.stack.namespace: "the stack, which sees every team" for cluster in hub_clusters(fleet)}
    for name in teams:
        viewer = isolation.grafana_of(name)
        if other := taken.get(place := viewer.namespace or viewer.org):
            what = "namespace" if viewer.namespace else "organization"
            yield SHARED(viewer.at, f"`{name}` shares the {what} {place} with {other}", "Give it one of its own.")
        elif viewer.namespace and (owner := next((o for o in _owners(fleet, viewer.namespace) if o != name), None)):
            cause = f"the Grafana of `{name}` is in {place}, a namespace of `{owner}`, whose pods could query its proxy"
            yield SHARED(viewer.at, cause, f"Use a namespace that no team owns, or one that `{name}` lists by name.")
        taken.setdefault(place, f"`{name}`")


def _owners(fleet: Fleet, namespace: str) -> Iterator[str]:
    """The teams that own the namespace where the proxies run. A name wins over a glob."""
    for cluster in hub_clusters(fleet):
        patterns = [(pattern, team.name) for team in fleet.teams for pattern in team.patterns(cluster.name)]
        named = [team for pattern, team in patterns if pattern == namespace]
        yield from named or (team for pattern, team in patterns if fnmatchcase(namespace, pattern))
