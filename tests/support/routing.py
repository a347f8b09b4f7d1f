"""A spec with every kind of receiver, and the Alertmanager configuration that comes of it."""

from tests.support import documents, spec

ODD_TEAM = 'Équipe "Vision" \\ {{ x }}, a|b'
SECRET = {"secret": "alerting", "key": "token"}
EVERY_KIND = {
    "pager": {"pagerduty": {"routing_key": SECRET}},
    "chat": {"slack": {"url": {"secret": "chat", "key": "url"}, "channel": "#gpu-{{ops}}"}},
    "mail": {
        "email": {"to": "a@example.com", "from": "b@example.com", "smarthost": "mail.example.com:587"}
        | {"username": "b", "password": SECRET}
    },
    "beat": {"webhook": {"url": SECRET}},
}


def routed(receivers=EVERY_KIND):
    teams = {ODD_TEAM: {"namespaces": ["vision"], "notify": "mail"}, "speech": {"namespaces": ["speech"]}}
    return spec(receivers=receivers, notify={"critical": "pager", "warning": "chat"}, watchdog="beat", teams=teams)


def alertmanager_values(result):
    return documents(result, "clusters/east/values/kube-prometheus-stack.yaml")[0]["alertmanager"]
