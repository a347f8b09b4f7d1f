"""Reads the Helm values and the exporter's monitor out of an output."""

from tests.support import documents


def layered(under, over):
    """Merges two values files as Helm does: mappings key by key, and anything else replaced."""
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: layered(under.get(key), value) for key, value in over.items()}
    return over


def values_of(result, chart):
    return [documents(result, path)[0] for path in result.files if path.endswith(f"/values/{chart}.yaml")]


def counters(values):
    return [line.split(", ") for line in values["dcgmExporter"]["config"]["data"].splitlines()]


def environment(values):
    entries = values["dcgmExporter"]["env"] if "dcgmExporter" in values else values["extraEnv"]
    return {entry["name"]: entry["value"] for entry in entries}


def monitor(result):
    return documents(result, "clusters/east/manifests/dcgm-exporter-monitor.yaml")[0]


STACK = "clusters/east/values/kube-prometheus-stack.yaml"


def nested(flat):
    """Turns `{"a.b": 1}` into `{"a": {"b": 1}}`."""
    values = {}
    for path, value in flat.items():
        for key in reversed(path.split(".")):
            value = {key: value}
        values = layered(values, value)
    return values
