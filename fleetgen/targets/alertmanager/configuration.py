"""The plan's routes, receivers and inhibitions as Alertmanager's own file has them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.routing import GROUP_BY, NOBODY, Inhibition, Route, inhibitions
from fleetgen.promql.text import quote
from fleetgen.promql.tree import Matcher
from fleetgen.spec.auth import SecretKey
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.receivers import RECEIVERS, Receiver
from fleetgen.targets.alertmanager.notifications import SECRETS_FOLDER, receiver_data
from fleetgen.targets.artifacts import Data, SecretUse

# A graver alert mutes its milder forms. These compare the subject too, or one node's would mute another's.
_SUBJECT = ["namespace", "alertname", "cluster", "node", "pool", "team"]
_BY_SEVERITY = [
    {"source_matchers": ["severity = critical"], "target_matchers": ["severity =~ warning|info"], "equal": _SUBJECT},
    {"source_matchers": ["severity = warning"], "target_matchers": ["severity = info"], "equal": _SUBJECT},
]


def receivers_of(fleet: Fleet, tree: Iterable[Route], heartbeat: str = NOBODY) -> dict[str, Receiver]:
    """The spec's receivers that these routes, or the Watchdog alert, go to."""
    used = {heartbeat, *(route.receiver for route in tree)}
    return {name: receiver for name, receiver in RECEIVERS.of(fleet).items() if name in used}


def receivers_secrets(cluster: ClusterPlan, receivers: Mapping[str, Receiver]) -> Iterator[SecretUse]:
    for name, receiver in receivers.items():
        for channel in receiver.channels:
            for key, value in channel.settings.items():
                if isinstance(value, SecretKey):
                    holds = f"the `{channel.kind}.{key}` of the receiver `{name}`"
                    yield SecretUse(cluster.name, cluster.context.cluster.stack.namespace, value, holds)


def secrets_of(receivers: Iterable[Receiver]) -> dict[str, list[str]]:
    """The keys that the receivers read, by their Secret's name."""
    values = (value for receiver in receivers for channel in receiver.channels for value in channel.settings.values())
    secrets: dict[str, list[str]] = {}
    for secret, key in sorted({(value.secret, value.key) for value in values if isinstance(value, SecretKey)}):
        secrets.setdefault(secret, []).append(key)
    return secrets


def configuration(
    cluster: ClusterPlan,
    tree: Iterable[Route],
    receivers: Mapping[str, Receiver],
    heartbeat: str,
    *,
    secrets_folder: str = SECRETS_FOLDER,
    more_routes: Sequence[Data] = (),
    more_inhibitions: Sequence[Data] = (),
) -> Data:
    """A whole configuration. `heartbeat` receives the Watchdog alert. A stack's own entries go before the plan's."""
    timing = {} if heartbeat == NOBODY else {"group_wait": "0s", "group_interval": "1m", "repeat_interval": "1m"}
    watchdog = {"receiver": heartbeat, "matchers": ['alertname = "Watchdog"'], **timing}
    return {
        "route": {
            "receiver": NOBODY,
            "group_by": list(GROUP_BY),
            "routes": [watchdog, *more_routes, *map(_route, tree)],
        },
        "receivers": [{"name": NOBODY}, *(receiver_data(*entry, False, secrets_folder) for entry in receivers.items())],
        "inhibit_rules": [*_BY_SEVERITY, *more_inhibitions, *map(_inhibition, inhibitions(cluster))],
    }


def _matchers(given: Iterable[Matcher]) -> list[str]:
    return [f"{matcher.label} {matcher.operator} {quote(matcher.value)}" for matcher in given]


def _route(given: Route) -> Data:
    data = {"receiver": given.receiver, "matchers": _matchers(given.matchers), "group_by": list(given.group_by)}
    return {key: value for key, value in (data | {"routes": list(map(_route, given.routes))}).items() if value}


def _inhibition(given: Inhibition) -> Data:
    return {
        "source_matchers": _matchers(given.source),
        "target_matchers": _matchers(given.target),
        "equal": list(given.equal),
    }
