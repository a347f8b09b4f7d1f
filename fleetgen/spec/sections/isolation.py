"""`isolation`: a query proxy for each team, and who else may reach Prometheus and the long-term stores."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.problems import Check, Position
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

BAD_CLIENT = Check("isolation/address", "Kubernetes refuses a NetworkPolicy with an invalid address range.")
TWO_PLACES = Check(
    "isolation/two-places", "A team has either its own Grafana or an organization in the stack's Grafana."
)


@dataclass(frozen=True)
class TeamGrafana:
    """Where a team's Grafana is: in a namespace of its own, or as an organization in the stack's Grafana."""

    namespace: str | None
    org: int | None
    at: Position


@dataclass(frozen=True)
class Isolation:
    given: Mapping[str, TeamGrafana]  # by team, for the teams under `grafana`
    namespaces: tuple[str, ...]  # the other namespaces that may reach Prometheus and the stores
    ranges: tuple[str, ...]  # the address ranges that may too
    at: Position

    def grafana_of(self, team: str) -> TeamGrafana:
        """Where the team's Grafana is: as the spec says, or else in the namespace `grafana-<team>`."""
        return self.given.get(team) or TeamGrafana(names.slug(f"grafana-{names.slug(team)}"), None, self.at)


def _viewer(team: str, value: Value) -> TeamGrafana:
    if bool(value["namespace"]) == bool(value["org"]):
        value.report(TWO_PLACES, f"`{team}` needs exactly one of `namespace` and `org`", "Give one of the two.")
    return TeamGrafana(value["namespace"].scalar, value["org"].scalar, value.key_at)


def _range(value: Value) -> str:
    try:
        return str(ipaddress.ip_network(value.scalar))
    except ValueError as error:
        value.report(BAD_CLIENT, str(error), "Write a range such as `10.0.0.0/8`.")
        return ""


def _resolve(value: Value) -> Isolation | None:
    if not value or value.scalar is False:
        return None
    return Isolation(
        {team: _viewer(team, entry) for team, entry in value["grafana"].items()},
        tuple(dict.fromkeys(namespace.scalar for namespace in value["allow"]["namespaces"])),
        tuple(dict.fromkeys(map(_range, value["allow"]["addresses"]))),
        value.key_at,
    )


_VIEWER = s.record(
    "",
    {
        "namespace": s.dns_label("The namespace of the team's own Grafana. Any pod there may query the team's proxy."),
        "org": s.integer("The id of the team's organization in the stack's Grafana, which must exist.", minimum=2),
    },
)
_ALLOW = s.record(
    "Who may reach Prometheus and the stores, besides the stack's own namespace. They see every team.",
    {
        "namespaces": s.one_or_more(
            "Namespaces that may query every team's data, such as the ingress controller's.", s.dns_label()
        ),
        "addresses": s.one_or_more("Address ranges that may query every team's data, such as `10.0.0.0/8`.", s.line()),
    },
)

ISOLATION = Section(
    "isolation",
    s.either(
        "`true` puts each team behind a proxy that lets it read only its own series.",
        s.boolean(""),
        s.record(
            "",
            {
                "grafana": s.mapping(
                    "Where each team's Grafana is; by default in `grafana-<team>`.", s.line(), _VIEWER
                ),
                "allow": _ALLOW,
            },
        ),
    ),
    _resolve,
)
