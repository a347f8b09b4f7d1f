"""The queries that have a branch for each team.

With more than a thousand teams, such a query outgrows the operator's rule file. Its branches are then recorded in
parts, in other rule groups, and the query reads those. A part lags by up to one interval, so it holds only constants
or, for globs, the namespaces of the last day.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext, Record, sizes
from fleetgen.model.teams import of_teams_alone
from fleetgen.promql.text import bracket, first_of, labelled, number, one_of, quote, substitute
from fleetgen.spec import globs
from fleetgen.spec.fleet import Fleet

_DEMAND, _RECENT_DEMAND = "namespace:gpu_demand:info", "namespace:gpu_demand:present1d"
_OTHER_RULES = 48 * sizes.KIB  # what a query leaves for the rest of its group
_BRACKETS = 96  # bytes, at most, for a branch's `or` and its share of the indentation


def _too_large(context: ClusterContext, query: str) -> bool:
    return context.cluster.stack.kube_prometheus and sizes.text_bytes(query) > sizes.RULE_FILE - _OTHER_RULES


@dataclass(frozen=True)
class _Table:
    """Branches that are joined by `or`, and the records that hold them in parts."""

    name: str  # of its parts, before their number
    doc: str
    branches: Callable[[ClusterContext], list[str]]
    in_parts: Callable[[ClusterContext], bool]
    series: Callable[[ClusterContext, int], int] = lambda context, branches: branches  # of a part

    def _parts(self, context: ClusterContext) -> dict[str, list[str]]:
        parts: list[list[str]] = []
        left = 0
        for branch in self.branches(context):
            size = sizes.text_bytes(branch) + _BRACKETS
            if size > left:
                parts.append([])
                left = sizes.RULE_FILE // 4
            parts[-1].append(branch)
            left -= size
        return {f"{self.name}:part{index}": part for index, part in enumerate(parts, 1)}

    def part_names(self, context: ClusterContext) -> list[str]:
        return list(self._parts(context))

    def records(self, contexts: Sequence[ClusterContext]) -> Iterator[Record]:
        parts = {context.name: self._parts(context) for context in contexts if self.in_parts(context)}

        def record(name: str) -> Record:
            def branches(context: ClusterContext) -> list[str]:
                return parts.get(context.name, {}).get(name, [])

            return Record(
                name,
                f"A part of {self.doc}.",
                lambda context: first_of(branches(context)) or None,
                lambda context: self.series(context, len(branches(context))),
                basis="estimate",
            )

        return map(record, dict.fromkeys(name for own in parts.values() for name in own))


def _constants(name: str, doc: str, values: Callable[[Fleet], dict[str, float]]) -> _Table:
    @of_teams_alone
    def branches(context: ClusterContext) -> list[str]:
        return [labelled(f"vector({number(value)})", "team", team) for team, value in values(context.fleet).items()]

    whole = of_teams_alone(lambda context: first_of(branches(context)))
    return _Table(name, doc, branches, lambda context: _too_large(context, whole(context)))


_DECLARED = _constants("team:gpu_declared", "the spec's teams", lambda fleet: {team.name: 1 for team in fleet.teams})
_QUOTAS = _constants(
    "team:gpus_quota",
    "the teams' quotas",
    lambda fleet: {team.name: team.quota_gpus for team in fleet.teams if team.quota_gpus is not None},
)


def _whole(table: _Table, context: ClusterContext) -> str | None:
    return first_of(table.part_names(context) if table.in_parts(context) else table.branches(context)) or None


def declared_teams(context: ClusterContext) -> str | None:
    """A query that gives 1 for each team of the spec."""
    return _whole(_DECLARED, context)


def quotas(context: ClusterContext) -> str | None:
    """A query that gives each team's `quota_gpus`."""
    return _whole(_QUOTAS, context)


def _exact_names(context: ClusterContext) -> Iterator[tuple[str, list[str]]]:
    for team in context.fleet.teams:
        if plain := [pattern for pattern in team.patterns(context.name) if not globs.is_glob(pattern)]:
            yield team.name, plain


def _by_glob(context: ClusterContext, namespaces: str) -> Iterator[str]:
    for team in context.fleet.teams:
        if regex := "|".join(globs.as_regex(p) for p in team.patterns(context.name) if globs.is_glob(p)):
            yield labelled(f"{namespaces}{{namespace=~{quote(regex)}}}", "team", team.name)


def _by_label(context: ClusterContext) -> Iterator[str]:
    if context.fleet.team_label:
        label = names.state_label(context.fleet.team_label)
        template = """
            (
              topk by (namespace) (1, label_replace(kube_namespace_labels{$label!=""}, "team", "$1", $name, "(.+)"))
              and on (namespace) namespace:gpu_demand:info
            )
            """
        yield substitute(template, label=label, name=quote(label))


def _first_owner(context: ClusterContext, exact: Sequence[str], globbed: Sequence[str]) -> str:
    branches = [*exact, *_by_label(context), *globbed, labelled(_DEMAND, "team", names.NO_TEAM)]
    return f"group by (namespace, team) {bracket(first_of(branches, on='namespace'))}"


@of_teams_alone
def _in_one_query(context: ClusterContext) -> str:
    exact = [labelled(f"{_DEMAND}{{{one_of('namespace', own)}}}", "team", team) for team, own in _exact_names(context)]
    return _first_owner(context, exact, list(_by_glob(context, _DEMAND)))


def owners_in_parts(context: ClusterContext) -> bool:
    return _too_large(context, _in_one_query(context))


_NAMED = _Table(
    "namespace:gpu_team_by_name",
    "the namespaces that teams name, each with its `team`",
    of_teams_alone(
        lambda context: [
            labelled(labelled("vector(1)", "namespace", namespace), "team", team)
            for team, own in _exact_names(context)
            for namespace in own
        ]
    ),
    owners_in_parts,
)
GLOBBED = _Table(
    "namespace:gpu_team_by_glob",
    "the last day's namespaces with GPU pods that a team's glob matches, each with its `team`",
    of_teams_alone(lambda context: list(_by_glob(context, _RECENT_DEMAND))),
    owners_in_parts,
    lambda context, branches: context.namespaces * branches // context.teams,
)


def team_of_namespace(context: ClusterContext) -> str:
    """Finds each namespace's team: by its exact name, else by its team label, else by a glob, else `unassigned`."""
    if not _too_large(context, query := _in_one_query(context)):
        return query
    exact, globbed = (
        [f"({part} and on (namespace) {_DEMAND})" for part in table.part_names(context)] for table in (_NAMED, GLOBBED)
    )
    return _first_owner(context, exact, globbed)


def part_records(fleet: Fleet) -> Iterator[Record]:
    """The records that hold the parts. A fleet whose queries fit has none."""
    contexts = [ClusterContext(fleet, cluster) for cluster in fleet.clusters]
    for table in (_DECLARED, _QUOTAS, _NAMED):
        yield from table.records(contexts)
    if globbed := list(GLOBBED.records(contexts)):
        yield from globbed
        yield Record(
            _RECENT_DEMAND,
            "1 for each namespace that had a pod that held or awaited a GPU in the last day.",
            lambda context: f"present_over_time({_DEMAND}[1d])" if owners_in_parts(context) else None,
            lambda context: context.namespaces,
            basis="estimate",
        )
