"""Builders for the spec's JSON Schema.

Scalars are read as text and converted as their schema's `x-read` says, so that `no` and `1.10` stay what the user
typed. A key that takes two shapes lists both types in one schema, which gives plainer errors than `oneOf`.

The other `x-` keywords are `x-shape` (a pattern in words), `x-minimum` and `x-maximum` (a duration's bounds), `x-names`
(the top-level key whose names the value must be among) and `x-label-key` (the value is a Kubernetes label key).
"""

from __future__ import annotations

from typing import Any

Schema = dict[str, Any]


def _schema(kind: str | list[str], description: str, default: Any = None, **keywords: Any) -> Schema:
    schema = {"type": kind, "description": description, "default": default}
    schema |= {key.replace("x_", "x-"): value for key, value in keywords.items()}
    return {key: value for key, value in schema.items() if value is not None and value != ""}


def text(description: str = "", default: str | None = None, *, pattern: str = "", shape: str = "") -> Schema:
    """Text that is not empty. `shape` says in words what `pattern` accepts."""
    return _schema("string", description, default, minLength=1, pattern=pattern, x_shape=shape, x_read="text")


def choice(description: str, options: tuple[str, ...], default: str | None = None) -> Schema:
    return _schema("string", description, default, enum=list(options), x_read="text")


def boolean(description: str, default: bool | None = None) -> Schema:
    return _schema("boolean", description, default, x_read="boolean")


def integer(description: str, default: int | None = None, *, minimum: int = 0, maximum: int = 10**12) -> Schema:
    """A whole number, which may also be written as `3M`, `200k` or `3_000_000`."""
    return _schema(["integer", "string"], description, default, minimum=minimum, maximum=maximum, x_read="integer")


def real(description: str, default: float | None = None, *, minimum: float = 0, maximum: float = 10**15) -> Schema:
    return _schema(["number", "string"], description, default, minimum=minimum, maximum=maximum, x_read="number")


def duration(description: str, default: str | None = None, *, minimum: str = "", maximum: str = "") -> Schema:
    """A duration such as `90s` or `7 days`, which is read as seconds."""
    return _schema(["string", "integer"], description, default, x_minimum=minimum, x_maximum=maximum, x_read="duration")


def moment(description: str) -> Schema:
    """A date, which means midnight UTC, or a time with its zone. It is read as seconds since 1970."""
    return _schema("string", description, x_read="time")


def anything(description: str) -> Schema:
    """A mapping of Helm values, which is not validated. Its scalars are typed as Helm types them."""
    return _schema("object", description, x_read="any")


def record(description: str, keys: dict[str, Schema], required: tuple[str, ...] = ()) -> Schema:
    """A mapping with fixed keys."""
    return _schema("object", description, properties=keys, required=list(required) or None, additionalProperties=False)


def mapping(description: str, key: Schema, value: Schema, *, minimum: int | None = None) -> Schema:
    """A mapping whose keys the user chooses."""
    return _schema("object", description, propertyNames=key, additionalProperties=value, minProperties=minimum)


def sequence(description: str, item: Schema, *, minimum: int | None = None) -> Schema:
    return _schema("array", description, items=item, minItems=minimum)


def types(schema: Schema) -> list[str]:
    """The JSON types that a schema allows."""
    kind = schema.get("type", [])
    return [kind] if isinstance(kind, str) else list(kind)


def either(description: str, scalar: Schema, collection: Schema) -> Schema:
    """A key that takes a scalar, or else a list or mapping."""
    return scalar | collection | {"type": types(scalar) + types(collection), "description": description}


def one_or_more(description: str, item: Schema) -> Schema:
    """A list, which needs no brackets if it has one item."""
    return either(description, item, sequence("", item, minimum=1))


def name(description: str = "", default: str | None = None) -> Schema:
    """A name that is also a valid Kubernetes label value."""
    shape = "up to 63 letters, digits, `.`, `_` and `-`, starting and ending with a letter or digit"
    return text(description, default, pattern=r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$", shape=shape)


def dns_label(description: str = "", default: str | None = None) -> Schema:
    shape = "a Kubernetes name: up to 63 lower-case letters, digits and inner hyphens"
    return text(description, default, pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$", shape=shape)


def label_key(description: str = "", default: str | None = None) -> Schema:
    pattern = r"^([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$"
    shape = "a Kubernetes label key, such as `example.com/pool`"
    return text(description, default, pattern=pattern, shape=shape) | {"x-label-key": True}


def label_value(description: str = "") -> Schema:
    return name(description) | {"type": ["string", "number", "boolean"]}


def prometheus_label(description: str = "") -> Schema:
    shape = "a Prometheus label name: a letter, then letters, digits and `_`"
    return text(description, pattern=r"^[A-Za-z][A-Za-z0-9_]*$", shape=shape)


def line(description: str = "") -> Schema:
    pattern = r"^[^\x00-\x1f\x7f-\x9f\u2028\u2029]+$"
    return text(description, pattern=pattern, shape="one line of text")


def url(description: str) -> Schema:
    shape = "an http or https URL with no credentials, query, spaces or braces"
    pattern = r"^https?://[A-Za-z0-9._~:\[\]-]+(/[A-Za-z0-9._~%/:@+=,-]*)?$"
    return text(description, pattern=pattern, shape=shape)


def secret(description: str) -> Schema:
    """A reference to one key of a Kubernetes Secret."""
    keys = {
        "secret": dns_label("The name of a Secret in the stack's namespace."),
        "key": name("The key within that Secret."),
    }
    return record(description, keys, required=("secret", "key"))
