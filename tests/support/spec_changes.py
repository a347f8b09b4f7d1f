"""Ordinary changes to a spec. Each changes its data in place, and undoing it is the opposite change."""

from tests.support.specs import POOL


def _first_cluster(data):
    return next(iter(data["clusters"].values()))


def grow(data, factor=2):
    for pool in (pool for cluster in data["clusters"].values() for pool in cluster["pools"].values()):
        nodes = pool["nodes"]
        pool["nodes"] = nodes | {"max": nodes["max"] * factor} if isinstance(nodes, dict) else nodes * factor
    for limit in ("series", "memory_gib"):
        data.get("budgets", {}).pop(limit, None)


def add_team(data):
    data.setdefault("teams", {})["added"] = {"namespaces": ["added-*"], "quota_gpus": 1}


def add_source(data):
    _first_cluster(data).setdefault("sources", {}).setdefault("host", True)


def add_tiers(data):
    data.setdefault("retention", {})


def add_pod_label(data):
    data.setdefault("pod_labels", {})["example.com/added"] = {"values": 10}


def add_pool(data):
    _first_cluster(data)["pools"]["added"] = POOL | {"model": "l40s", "allocation": "dra"}


def add_cluster(data):
    data["clusters"]["added"] = {"pools": {"train": POOL}}
    data["hub"] = data["hub"] | {"url": "https://metrics.example.com", "ingress": {"class": "nginx"}}


def add_receiver(data):
    data["receivers"] = {"ops": {"slack": {"url": {"secret": "slack", "key": "ops"}}}}
    data["notify"] = dict.fromkeys(("critical", "warning", "info"), "ops")


def keep_longer(data):
    data["retention"] = data["retention"] | {"raw": "60d", "1h": "10y"}


def setting(**keys):
    """The change that sets keys at the top of a spec."""
    return lambda data: data.update(keys)
