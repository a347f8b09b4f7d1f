"""Validates a file's YAML nodes against the schema, and converts them to Values with the schema's types."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fleetgen.load.fits import surely_fits
from fleetgen.load.scalars import ScalarError, read_scalar, read_untyped
from fleetgen.load.yaml_nodes import YamlNode, follows_comma
from fleetgen.problems import Check, Position, Problem, RefusedError, suggest
from fleetgen.spec.keys import VERSION
from fleetgen.spec.kubernetes_names import check_label_key
from fleetgen.spec.schema import Schema, types
from fleetgen.spec.value import Value

if TYPE_CHECKING:
    from jsonschema import ValidationError

UNKNOWN_KEY = Check("spec/unknown-key", "A misspelt key would otherwise be silently ignored.")
MISSING_KEY = Check("spec/missing-key", "A required key has no default.")
BAD_VALUE = Check("spec/bad-value", "The value is not of the kind, or within the range, that its key takes.")
UNKNOWN_NAME = Check("spec/unknown-name", "The value must name something that the spec declares.")
NEWER_VERSION = Check("spec/version", "The spec is in a format that this fleetgen does not read.")

_WORDS = {"object": "a mapping", "array": "a list"}
_SCALAR_WORDS = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "duration": "a duration",
    "time": "a date",
}


def validate(root: YamlNode, schema: Schema, problems: list[Problem]) -> Value:
    """The file as a Value that fits the schema. What does not fit is reported, and replaced by a placeholder."""
    _refuse_other_versions(root, schema)
    validator = _Validator(root, problems)
    value = validator.read(root, root.at, schema, "the file")
    if not surely_fits(data := value.data, schema):
        from jsonschema import Draft202012Validator  # slow to import

        for error in Draft202012Validator(schema).iter_errors(data):
            validator.explain(value, error)
    return validator.complete(value, schema)


def untyped(node: YamlNode, key_at: Position, problems: list[Problem]) -> Value:
    """Converts Helm values, which have no schema, and types their scalars as Helm does."""
    value = Value(node.at, key_at, problems)
    if node.entries is not None:
        value.entries = {key: untyped(child, at, problems) for key, (at, child) in node.entries.items()}
    elif node.elements is not None:
        value.elements = [untyped(item, item.at, problems) for item in node.elements]
    elif not node.null:
        value.scalar = read_untyped(node.text or "", node.plain)
    return value


def _refuse_other_versions(root: YamlNode, schema: Schema) -> None:
    """Raises at once for another version of the format, since every other problem would be noise."""
    if "version" in schema["properties"] and (entry := (root.entries or {}).get("version")):
        text = entry[1].text or ""
        if re.fullmatch(r"[0-9]{1,9}", text) and int(text) != VERSION:
            fix = f"Write `version: {VERSION}`, or upgrade fleetgen."
            raise RefusedError(NEWER_VERSION(entry[1].at, f"this fleetgen does not read spec version {text}", fix))


def _expected(schema: Schema) -> str:
    """What the schema takes, in words, such as "a whole number or a mapping"."""
    kinds = [_SCALAR_WORDS.get(schema["x-read"], "text")] if schema.get("x-read", "any") != "any" else []
    return " or ".join(kinds + [_WORDS[kind] for kind in types(schema) if kind in _WORDS])


def _unknown_key(key: str, at: Position, child: YamlNode, schema: Schema) -> Problem:
    if child.null and re.match(r"\w+:\S", key):
        return UNKNOWN_KEY(at, f"`{key}` reads as one word", "Put a space after the colon.")
    if child.null and follows_comma(at):
        cause = f"a comma ends a value inside braces, so `{key}` reads as a key"
        return UNKNOWN_KEY(at, cause, "Put text with commas in quotes, and a list in brackets: `[a, b]`.")
    return UNKNOWN_KEY(at, f"`{key}` is not a key here", suggest(key, schema["properties"]))


def _check_label_keys(value: Value, schema: Schema) -> None:
    """Checks the label keys that match the schema's pattern, which is a little wider than Kubernetes' own rule."""
    if "x-label-key" in schema and value.scalar:
        check_label_key(value.scalar, value, at_key=False)
    if "x-label-key" in schema.get("propertyNames", ()):
        for key, entry in value.items():
            if re.search(schema["propertyNames"]["pattern"], key):
                check_label_key(key, entry, at_key=True)


def _child_schema(schema: Schema, key: str) -> Any:
    return schema.get("properties", {}).get(key) or schema.get("additionalProperties")


@dataclass
class _Validator:
    """Validates one file in three passes: `read`, `explain` for each of jsonschema's errors, and `complete`."""

    root: YamlNode
    problems: list[Problem]

    def _flag(self, value: Value, problem: Problem) -> Value:
        """Marks the value as flawed, and reports the problem if it is the value's first."""
        if not value.flawed:
            self.problems.append(problem)
        value.flawed, value.scalar = True, None
        return value

    def read(self, node: YamlNode, key_at: Position, schema: Schema, name: str) -> Value:
        """Converts scalars and drops unknown keys. A key with nothing after it counts as left out."""
        value, kinds = Value(node.at, key_at, self.problems), types(schema)
        if schema.get("x-read") == "any" and node.entries is not None:
            return untyped(node, key_at, self.problems)
        if (node.entries is not None or node.null) and "object" in kinds:
            value.entries = dict(self._entries(node, schema))
        elif node.elements is not None and "array" in kinds:
            value.elements = [self.read(item, item.at, schema["items"], f"an item of {name}") for item in node.elements]
        elif node.text is not None and not node.null and schema.get("x-read", "any") != "any":
            try:
                value.scalar = read_scalar(node.text, schema)
            except ScalarError as error:
                return self._flag(value, BAD_VALUE(node.at, error.cause, error.fix))
            self._check_name(value, schema.get("x-names", ""))
        else:
            found = "empty" if node.null else f"`{node.text}`" if node.text is not None else None
            found = found or ("a list" if node.entries is None else "a mapping")
            keys = f" Its keys are: {', '.join(schema['properties'])}." if "properties" in schema else ""
            cause = f"{name} is {found}, but takes {_expected(schema)}"
            self._flag(value, BAD_VALUE(key_at if node.null else node.at, cause, f"Give {_expected(schema)}.{keys}"))
        return value

    def _entries(self, node: YamlNode, schema: Schema) -> Iterator[tuple[str, Value]]:
        for key, (key_at, child) in (node.entries or {}).items():
            if not (inner := _child_schema(schema, key)):
                self.problems.append(_unknown_key(key, key_at, child, schema))
                meant = next((k for k in schema["properties"] if self.problems[-1].fix == suggest(k, [k])), None)
                if meant and meant not in (node.entries or {}):  # so that it is not also reported as missing
                    yield meant, Value(key_at, key_at, self.problems, flawed=True)
            elif not (child.null or child.elements == []) or key not in schema.get("properties", {}):
                yield key, self.read(child, key_at, inner, f"`{key}`")

    def _names(self, section: str) -> list[str]:
        """The keys under a top-level key, such as the names of the `clusters`."""
        entry = (self.root.entries or {}).get(section)
        return list(entry[1].entries or ()) if entry else []

    def _check_name(self, value: Value, section: str) -> None:
        if (declared := self._names(section)) and value.scalar not in declared:
            cause = f"`{value.scalar}` is not among the spec's {section}"
            self._flag(value, UNKNOWN_NAME(value.at, cause, suggest(value.scalar, declared)))

    def explain(self, root: Value, error: ValidationError) -> None:
        """Reports one of jsonschema's errors in plain words, at the value's position."""
        value, name = root, "the file"
        for step in error.absolute_path:
            value, name = (list(value)[step], name) if isinstance(step, int) else (value[step], f"`{step}`")
        schema: Any = error.schema
        given: Any
        limit, given = error.validator_value, error.instance
        if "propertyNames" in error.schema_path:
            fix = suggest(given, schema["enum"]) if "enum" in schema else f"Use {schema.get('x-shape', 'some text')}."
            fix = f"Use at most {limit} characters." if error.validator == "maxLength" else fix
            self.problems.append(BAD_VALUE(value[str(given)].key_at, f"`{given}` cannot be a name under {name}", fix))
            return
        match error.validator:
            case "required" | "type":
                return  # `complete` and `read` report these
            case "enum":
                cause, fix = f"{name} cannot be `{given}`", suggest(str(given), schema["enum"])
            case "pattern":
                cause, fix = f"{name} cannot be `{given}`", f"Use {schema['x-shape']}."
            case "minimum" | "maximum":
                bound = "at least" if error.validator == "minimum" else "at most"
                cause, fix = f"{name} cannot be {given}", f"Give {bound} {limit:,}."
            case "minLength" | "minItems" | "minProperties":
                cause, fix = f"{name} is empty", "Fill it in, or remove it."
            case "maxLength" | "maxItems" | "maxProperties":
                unit = "characters" if error.validator == "maxLength" else "entries"
                cause, fix = f"{name} has {len(given):,} {unit}", f"Give at most {limit:,}."
            case _:
                cause, fix = error.message, f"Correct {name}."
        self._flag(value, BAD_VALUE(value.at, cause, fix))

    def complete(self, value: Value, schema: Schema) -> Value:
        """Fills in defaults, and placeholders for missing or wrong values. What contains a placeholder is flawed."""
        if schema.get("x-read") == "any":
            return value
        if value.entries is None and value.elements is None and value.scalar is None:
            self._fill_in(value, schema)
        if value.flawed and "minProperties" in schema and not value.entries:
            # So that even a refused fleet has a cluster, and each cluster a pool.
            value.entries, value.elements = {"": Value(value.at, value.key_at, self.problems, flawed=True)}, None
        if value.entries is not None:
            for key, inner in schema.get("properties", {}).items():
                if key not in value.entries:
                    value.entries[key] = self._left_out(value, key, inner, key in schema.get("required", ()))
        _check_label_keys(value, schema)
        children = [(child, _child_schema(schema, key)) for key, child in value.items()]
        children += [(element, schema["items"]) for element in value.elements or ()]
        for child, inner in children:
            value.flawed |= self.complete(child, inner).flawed
        return value

    def _left_out(self, parent: Value, key: str, schema: Schema, required: bool) -> Value:
        value = Value(parent.key_at, parent.key_at, self.problems, given=False)
        if required and parent.given:
            value.flawed = True
            if not parent.flawed:
                fix = f"Add `{key}:` here. {schema.get('description', '')}".strip()
                self.problems.append(MISSING_KEY(parent.key_at, f"`{key}` is missing", fix))
        return value

    def _fill_in(self, value: Value, schema: Schema) -> None:
        if "default" in schema:
            value.scalar = read_scalar(str(schema["default"]), schema)
        elif "properties" in schema and "x-read" not in schema:
            value.entries = {}
        elif value.flawed and "x-read" in schema:
            words = schema.get("enum") or self._names(schema.get("x-names", "")) or [""]
            value.scalar = words[0] if schema["x-read"] == "text" else max(1, schema.get("minimum", 1))
        elif value.flawed:
            value.elements = []
