"""Slack, PagerDuty, email and webhook receivers, for Alertmanager's own file or for an AlertmanagerConfig object."""

from __future__ import annotations

from typing import NamedTuple

from fleetgen.promql.text import template_text
from fleetgen.spec.auth import SecretKey
from fleetgen.spec.sections.receivers import Channel, Receiver
from fleetgen.targets.artifacts import Data
from fleetgen.targets.kubernetes import secret_ref

SECRETS_FOLDER = "/etc/alertmanager/secrets"

_SLACK_TEXT = (
    "{{ range .Alerts }}*{{ .Labels.alertname }}* {{ .Annotations.summary }}\n{{ .Annotations.description }}\n"
    "{{ with .Annotations.runbook_url }}<{{ . }}|Runbook> {{ end }}"
    "{{ with .Annotations.dashboard_url }}<{{ . }}|Dashboard>{{ end }}\n{{ end }}"
)
_PAGERDUTY = {
    "description": "{{ .CommonLabels.cluster }}: {{ (index .Alerts 0).Annotations.summary }} ({{ len .Alerts }})",
    # A node's card alerts are one group, whose severities may differ, and PagerDuty refuses an event without one.
    "severity": '{{ $worst := "warning" }}{{ range .Alerts }}{{ if eq .Labels.severity "critical" }}'
    '{{ $worst = "critical" }}{{ end }}{{ end }}{{ or .CommonLabels.severity $worst }}',
}
_MESSAGES: dict[str, Data] = {"slack": {"text": _SLACK_TEXT}, "pagerduty": _PAGERDUTY}


class _KeyNames(NamedTuple):
    """What a setting is called in Alertmanager's file, and in an AlertmanagerConfig."""

    file: str
    object: str


# By channel, the spec's key, and whether the value is a secret. Other keys are spelt as in the spec.
_KEYS = {
    ("slack", "url", True): _KeyNames("api_url_file", "apiURL"),
    ("pagerduty", "routing_key", True): _KeyNames("routing_key_file", "routingKey"),
    ("email", "username", False): _KeyNames("auth_username", "authUsername"),
    ("email", "password", True): _KeyNames("auth_password_file", "authPassword"),
    ("webhook", "url", True): _KeyNames("url_file", "urlSecret"),
}
_TEMPLATED = ("channel", "to", "from")


def receiver_data(name: str, receiver: Receiver, as_object: bool, secrets_folder: str = SECRETS_FOLDER) -> Data:
    suffix = "Configs" if as_object else "_configs"
    channels = {channel.kind + suffix: [_channel(channel, as_object, secrets_folder)] for channel in receiver.channels}
    return {"name": name, **channels}


def _channel(channel: Channel, as_object: bool, secrets_folder: str) -> Data:
    data: Data = {"sendResolved" if as_object else "send_resolved": True}
    for key, value in channel.settings.items():
        name = _KEYS.get((channel.kind, key, isinstance(value, SecretKey)), _KeyNames(key, key))[as_object]
        if not isinstance(value, SecretKey):
            data[name] = template_text(value) if key in _TEMPLATED else value
        elif as_object:
            data[name] = secret_ref(value)
        else:
            data[name] = f"{secrets_folder}/{value.secret}/{value.key}"
    return data | _MESSAGES.get(channel.kind, {})
