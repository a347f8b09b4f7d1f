"""Reads upstream's chart values and Kubernetes schemas, which are in ../shared/upstream."""

from functools import cache

import yaml


@cache
def upstream(shared, name):
    return yaml.load((shared / "upstream" / name).read_bytes(), yaml.CSafeLoader)


def strict(schema):
    """Closes a schema as the API server does, so that a field which it lacks is an error."""
    if not isinstance(schema, dict):
        return schema
    closed = dict(schema)
    if "properties" in schema:
        closed["properties"] = {key: strict(child) for key, child in schema["properties"].items()}
        closed.setdefault("additionalProperties", bool(schema.get("x-kubernetes-preserve-unknown-fields")))
    if "(?i)" in schema.get("pattern", ""):  # Go takes a flag anywhere, and Python only at the start
        closed["pattern"] = "(?i)" + schema["pattern"].replace("(?i)", "")
    return closed | {key: strict(closed[key]) for key in ("items", "additionalProperties") if key in closed}


@cache
def crd(shared, kind):
    """Returns the strict schema of a kind of custom resource."""
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    name = "nvidia.com_clusterpolicies" if kind == "ClusterPolicy" else f"crd-{plural}"
    return strict(upstream(shared, f"crds/{name}.yaml")["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
