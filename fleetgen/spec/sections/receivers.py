"""`receivers`, `notify` and `watchdog`: who is told of an alert, and how."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from fleetgen.problems import Check, Position
from fleetgen.spec import schema as s
from fleetgen.spec.auth import SecretKey
from fleetgen.spec.section import Section
from fleetgen.spec.sections.alerts import SEVERITIES
from fleetgen.spec.value import Value

NO_CHANNEL = Check("routing/empty-receiver", "A receiver with no way to deliver would drop its alerts without a word.")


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
    receiver: str
    at: Position


_SMARTHOST = s.text("The SMTP server.", pattern=r"^[A-Za-z0-9.-]+:[0-9]{1,5}$", shape="`host:port`")
_CHANNELS = {
    "slack": s.record(
        "A Slack incoming webhook.",
        {
            "url": s.secret("The webhook's URL."),
            "channel": s.line("A channel, in quotes, if the webhook lets you choose."),
        },
        required=("url",),
    ),
    "pagerduty": s.record(
        "A PagerDuty service.", {"routing_key": s.secret("Its Events API v2 key.")}, required=("routing_key",)
    ),
    "email": s.record(
        "Mail, sent with STARTTLS.",
        {
            "to": s.line("Addresses, with commas between."),
            "from": s.line("The sender."),
            "smarthost": _SMARTHOST,
            "username": s.line("The SMTP login."),
            "password": s.secret("Its password."),
        },
        required=("to", "from", "smarthost"),
    ),
    "webhook": s.record(
        "Anything that takes Alertmanager's JSON.",
        {"url": s.either("Its URL, or a reference if that holds a token.", s.url(""), s.secret(""))},
        required=("url",),
    ),
}


def _receiver(name: str, value: Value) -> Receiver:
    channels = tuple(
        Channel(
            kind, {key: v.scalar or SecretKey(v["secret"].scalar, v["key"].scalar) for key, v in settings.items() if v}
        )
        for kind, settings in value.items()
        if settings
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
        "A receiver, or one for each severity. The fleet's gets the platform's alerts and any that no team takes.",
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
