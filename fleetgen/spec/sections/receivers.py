"""`receivers`, `notify` and `watchdog`: who is told of an alert, and how."""

from __future__ import annotations

from collections.abc import Mapping

from fleetgen.dataclass import dataclass
from fleetgen.problems import Check, Position
from fleetgen.spec import schema as s
from fleetgen.spec.auth import SecretKey
from fleetgen.spec.section import Section
from fleetgen.spec.sections.alerts import SEVERITIES
from fleetgen.spec.value import Value

NO_CHANNEL = Check("routing/empty-receiver", "A receiver with no way to deliver would silently drop its alerts.")


@dataclass(frozen=True)
class Channel:
    kind: str  # slack, pagerduty, email or webhook
    settings: Mapping[str, str | SecretKey]  # by the spec's keys


@dataclass(frozen=True)
class Receiver:
    channels: tuple[Channel, ...]
    at: Position


@dataclass(frozen=True)
class Reference:
    """The name of a receiver, and where the spec uses it."""

    receiver: str
    at: Position


_SMARTHOST = s.text("The SMTP server.", pattern=r"^[A-Za-z0-9.-]+:[0-9]{1,5}$", shape="`host:port`")
_CHANNELS = {
    "slack": s.record(
        "A Slack incoming webhook.",
        {
            "url": s.secret("The webhook's URL."),
            "channel": s.line("The Slack channel, in quotes, if the webhook lets you choose one."),
        },
        required=("url",),
    ),
    "pagerduty": s.record(
        "A PagerDuty service.", {"routing_key": s.secret("The service's Events API v2 key.")}, required=("routing_key",)
    ),
    "email": s.record(
        "Mail, sent with STARTTLS.",
        {
            "to": s.line("The recipients' addresses, separated by commas."),
            "from": s.line("The sender's address."),
            "smarthost": _SMARTHOST,
            "username": s.line("The SMTP login."),
            "password": s.secret("The SMTP password."),
        },
        required=("to", "from", "smarthost"),
    ),
    "webhook": s.record(
        "An HTTP endpoint that takes Alertmanager's JSON.",
        {"url": s.either("The endpoint's URL, or a Secret if the URL has a token in it.", s.url(""), s.secret(""))},
        required=("url",),
    ),
}


def _text_or_secret(value: Value) -> str | SecretKey:
    return value.scalar or SecretKey(value["secret"].scalar, value["key"].scalar)


def _receiver(name: str, value: Value) -> Receiver:
    channels = tuple(
        Channel(kind, {key: _text_or_secret(entry) for key, entry in channel.items() if entry})
        for kind, channel in value.items()
        if channel
    )
    if not channels:
        value.report(NO_CHANNEL, f"the receiver `{name}` delivers nowhere", f"Give it one of: {', '.join(_CHANNELS)}.")
    return Receiver(channels, value.key_at)


def _notify(value: Value) -> dict[str, Reference]:
    chosen = {severity: value if value.entries is None else value[severity] for severity in SEVERITIES}
    return {severity: Reference(name.scalar, name.at) for severity, name in chosen.items() if name}


RECEIVERS = Section(
    "receivers",
    s.mapping(
        "Where notifications can go, by name. Without any, Alertmanager is left as it is.",
        s.name(),
        s.record("", _CHANNELS),
    ),
    lambda value: {name: _receiver(name, entry) for name, entry in value.items()},
)
NOTIFY = Section(
    "notify",
    s.either(
        "The receiver of alerts, or one for each severity. The fleet's receiver gets the platform's alerts, "
        "and those for which a team has no receiver.",
        s.name(),
        s.record("", {severity: s.name(f"The receiver of `{severity}` alerts.") for severity in SEVERITIES}),
    ),
    _notify,
    scopes=("fleet", "team"),
)
WATCHDOG = Section(
    "watchdog",
    s.name("The receiver of the stack's Watchdog alert, which always fires: a dead man's switch."),
    lambda value: Reference(value.scalar, value.at) if value else None,
)
