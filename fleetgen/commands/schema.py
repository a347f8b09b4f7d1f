"""`fleetgen schema`: the spec's JSON Schema, adapted for editors."""

from __future__ import annotations

from fleetgen.spec.keys import Sections, included_schema, spec_schema
from fleetgen.spec.schema import Schema, types
from fleetgen.vendors import all_vendors


def editor_schema(sections: Sections, included: bool = False) -> Schema:
    spec = spec_schema(sections, all_vendors())
    schema = _loosened(included_schema(sections) if included else spec, optional=included)
    if not included:
        pool = schema["properties"]["clusters"]["additionalProperties"]["properties"]["pools"]["additionalProperties"]
        model = pool["properties"]["model"]
        model["examples"] = model["items"]["examples"] = [
            name for vendor in all_vendors() for m in vendor.models() for name in (m.product, *m.aliases)
        ]
    return {"$schema": spec["$schema"], **schema}


def _loosened(schema: Schema, optional: bool) -> Schema:
    """Lets `name: 2024` and an empty section pass, since an editor types scalars before it validates them."""
    kinds = types(schema)
    if schema.get("x-read") == "text" and "enum" not in schema:
        kinds += ["number", "boolean"]
    loose = {key: value for key, value in schema.items() if not key.startswith("x-")}
    loose["type"] = list(dict.fromkeys([*kinds, "null"] if optional else kinds))
    if "properties" in schema:
        required = schema.get("required", ())
        loose["properties"] = {
            key: _loosened(inner, key not in required) for key, inner in schema["properties"].items()
        }
    for keyword in ("items", "additionalProperties", "propertyNames"):
        if inner := schema.get(keyword):
            loose[keyword] = _loosened(inner, optional="properties" in inner and "required" not in inner)
    return loose
