"""Tells quickly that data fits a schema, so that jsonschema is imported only to say what is wrong."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from fleetgen.spec.schema import Schema, types

_TYPES: Mapping[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}
_NUMBER = int | float
_KEYWORDS: Mapping[str, tuple[Any, Callable[[Any, Any, Schema], object]]] = {
    # Each keyword: the data that it applies to, and whether that data meets the keyword's value.
    "type": (object, lambda data, _, schema: any(type(data) in _TYPES.get(kind, ()) for kind in types(schema))),
    "enum": (object, lambda data, options, _: isinstance(data, str) and data in options),
    "pattern": (str, lambda data, pattern, _: re.search(pattern, data)),
    "minimum": (_NUMBER, lambda data, least, _: data >= least),
    "maximum": (_NUMBER, lambda data, most, _: data <= most),
    "minLength": (str, lambda data, least, _: len(data) >= least),
    "maxLength": (str, lambda data, most, _: len(data) <= most),
    "minItems": (list, lambda data, least, _: len(data) >= least),
    "maxItems": (list, lambda data, most, _: len(data) <= most),
    "minProperties": (dict, lambda data, least, _: len(data) >= least),
    "maxProperties": (dict, lambda data, most, _: len(data) <= most),
    "required": (dict, lambda data, keys, _: all(key in data for key in keys)),
    "items": (list, lambda data, inner, _: all(surely_fits(element, inner) for element in data)),
    "propertyNames": (dict, lambda data, inner, _: all(surely_fits(key, inner) for key in data)),
    "properties": (dict, lambda data, keys, _: all(surely_fits(data[k], keys[k]) for k in data if k in keys)),
    "additionalProperties": (
        dict,
        lambda data, inner, schema: all(
            surely_fits(data[k], inner) for k in data.keys() - schema.get("properties", ())
        ),
    ),
}
_ANNOTATIONS = {"$schema", "title", "description", "default"}


def surely_fits(data: object, schema: Schema | bool) -> bool:
    """True only if jsonschema would find no error. It is False for any schema with a keyword that it does not know."""
    if isinstance(schema, bool):
        return schema
    for keyword, value in schema.items():
        if keyword in _KEYWORDS:
            applies_to, holds = _KEYWORDS[keyword]
            if isinstance(data, applies_to) and not holds(data, value, schema):
                return False
        elif keyword not in _ANNOTATIONS and not keyword.startswith("x-"):
            return False
    return True
