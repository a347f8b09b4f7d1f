"""Finds a setting in a user's Helm values, whether it is spelt as a key, a flag or an environment variable."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from fleetgen.dataclass import dataclass
from fleetgen.load.read import parse_yaml
from fleetgen.load.validate import untyped
from fleetgen.problems import Check, Position, Problem, RefusedError
from fleetgen.spec.raw import RawValues
from fleetgen.spec.value import Value

DEFEATS = Check(
    "values/defeats-output",
    "This Helm value outranks a generated one, or takes away something that the rules or the dashboards need.",
    warning=True,
)
UNDERSIZED = Check(
    "values/undersized",
    "With this Helm value Prometheus has less disk, memory or history than the fleet needs.",
    warning=True,
)

_FLAG = re.compile(r"--?([A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Setting:
    """A part of the user's values, under the name that they gave it. It is false if they do not give it, or as null."""

    name: str
    value: Value

    @classmethod
    def root(cls, raw: RawValues) -> Setting:
        return cls("", raw.whole)

    def __bool__(self) -> bool:
        return bool(self.value) and self.data is not None

    def __getitem__(self, path: str) -> Setting:
        value = self.value
        for key in path.split("."):
            value = value[key]
        return Setting(f"{self.name}.{path}".lstrip("."), value)

    def __iter__(self) -> Iterator[Setting]:
        return (Setting(self.name, element) for element in self.value.elements or ())

    @property
    def data(self) -> Any:
        return self.value.data

    @property
    def at(self) -> Position:
        """Where a scalar is, or the key of a mapping or a list."""
        return self.value.at if self.value.scalar is not None else self.value.key_at

    @property
    def filled(self) -> Setting:
        """The setting, but false if it is empty, zero or off, which a chart's template takes as not given."""
        return self if self.data else self._holding(self.name, None)

    @property
    def opaque(self) -> Setting:
        """The setting without its text, which may hold secrets or templates."""
        return Setting(self.name, replace(self.value, scalar=None, entries={})) if self else self

    @property
    def shown(self) -> str:
        """The name and, if that is a short scalar, the value. A longer one may hold a secret."""
        text = self.data if isinstance(self.data, str) else json.dumps(self.value.scalar)
        return f"`{self.name}`" + (f" to `{text}`" if self.value.scalar is not None and 0 < len(text) <= 80 else "")

    def entry(self, name: str) -> Setting:
        """The last entry of this list that has this `name`."""
        found = [entry.value for entry in self if entry["name"].data == name]
        return Setting(f"{self.name}[{name}]", found[-1]) if found else self._holding(name, None)

    def variable(self, name: str) -> Setting:
        """The value of a variable in this list of `name` and `value` pairs."""
        return Setting(name, self.entry(name).value["value"])

    def flags(self) -> Iterator[tuple[str, Setting]]:
        """Each flag of this list of arguments, by its name without dashes. A flag with no value has `true`."""
        arguments = list(self)
        for argument, following in zip(arguments, [*arguments[1:], None], strict=False):
            if match := _FLAG.fullmatch(str(argument.value.scalar)):
                bare = following is None or str(following.value.scalar).startswith("-")
                value = match[2] if match[2] is not None else True if bare or not following else following.data
                yield match[1], argument._holding(match[0].partition("=")[0], value)

    def flag(self, *names: str) -> Setting:
        """The last flag of this list of arguments that has one of these names."""
        found = [setting for name, setting in self.flags() if name in names]
        return found[-1] if found else self._holding(names[0], None)

    def parsed(self) -> Setting:
        """The YAML that this text holds, all placed where the text is. It is false for other text."""
        try:
            node = parse_yaml(self.data, self.at.file, []) if isinstance(self.data, str) else None
        except RefusedError:
            node = None
        if node is None:
            return self._holding(self.name, None)
        return Setting(self.name, _placed(untyped(node, self.at, []), self.at))

    def _holding(self, name: str, scalar: object) -> Setting:
        return Setting(name, Value(self.value.at, self.value.at, [], scalar))


def _placed(value: Value, at: Position) -> Value:
    entries = value.entries and {key: _placed(child, at) for key, child in value.entries.items()}
    elements = value.elements and [_placed(child, at) for child in value.elements]
    return replace(value, at=at, key_at=at, entries=entries, elements=elements)


@dataclass(frozen=True)
class Hazard:
    """One row of a table of checks: a setting, the values of it that do harm, the harm, and the fix."""

    setting: Setting  # the spelling that takes effect: write `flag or variable`, with the one that outranks first
    harms: Callable[[Any], object]
    effect: str
    fix: str = "Remove it."
    check: Check = DEFEATS


def reported(hazards: Iterable[Hazard]) -> Iterator[Problem]:
    """A warning for each hazard that the values have. A value with a Helm template in it is not judged."""
    for hazard in hazards:
        setting = hazard.setting
        if setting and "{{" not in str(setting.value.scalar) and hazard.harms(setting.data):
            yield hazard.check(setting.at, f"your values set {setting.shown}, so {hazard.effect}", hazard.fix)


def always(value: object) -> bool:
    return True


def words(value: object) -> list[str]:
    """The entries of a list, or of text with commas between them."""
    text = ",".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
    return [word for word in map(str.strip, text.split(",")) if word]
