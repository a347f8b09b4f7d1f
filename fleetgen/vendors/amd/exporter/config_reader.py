"""Reads the `config.json` that a user's exporter runs with."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from fleetgen.problems import Check
from fleetgen.spec.value import Value
from fleetgen.spec.vendor import SpecFiles

BAD_CONFIG = Check(
    "amd-exporter/config", "The exporter ignores a `config.json` that it cannot read, and uses its defaults."
)

# The settings that fleetgen reads or adds to, and the JSON type of each. Lists hold strings.
_TYPES: dict[str, dict[str, type]] = {
    "CommonConfig": {"MetricsFieldPrefix": str, "HealthService": dict},
    "GPUConfig": {"Fields": list, "Labels": list, "CustomLabels": dict, "ExtraPodLabels": dict, "Selector": str},
}
_TYPE_NAMES: dict[type, str] = {str: "a string", list: "a list of strings", dict: "an object"}


def read_config(path: Value, files: SpecFiles) -> dict[str, Any]:
    """The settings in the file that the spec names. Empty if it names none, or if a problem is reported."""
    if not (file := files.named_file(path) if path else None):
        return {}
    fix = "Name a file with the `config.json` entry of the exporter's ConfigMap, and nothing else."
    try:
        config = json.loads(file[1])
        json.dumps(config, allow_nan=False)  # Python reads `NaN` and `Infinity`, and the exporter does not
    except (ValueError, RecursionError) as error:
        path.report(BAD_CONFIG, f"{path.scalar} is not JSON: {error}", fix)
        return {}
    if not isinstance(config, dict) or "apiVersion" in config:
        path.report(BAD_CONFIG, f"{path.scalar} is not the exporter's configuration", fix)
        return {}
    wrong = list(_wrong_types(config))
    for name, kind in wrong:
        path.report(BAD_CONFIG, f"`{name}` in {path.scalar} is not {_TYPE_NAMES[kind]}", "Correct it, or remove it.")
    return {} if wrong else config or {"GPUConfig": {}}  # a named file is never empty, even if it sets nothing


def setting(config: Mapping[str, Any], section: str, key: str) -> Any:
    """One setting, or None. As in the exporter, `null` stands for a setting that is left out."""
    return (config.get(section) or {}).get(key)


def prefix_of(config: Mapping[str, Any]) -> str:
    """What the exporter puts before each metric's name. It ignores a prefix that cannot start one."""
    prefix = setting(config, "CommonConfig", "MetricsFieldPrefix") or ""
    return prefix if re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", prefix) else ""


def _wrong_types(config: Mapping[str, Any]) -> Iterator[tuple[str, type]]:
    for section, keys in _TYPES.items():
        if not isinstance(config.get(section), dict | None):
            yield section, dict
            continue
        for key, kind in keys.items():
            found = setting(config, section, key)
            entries = found if isinstance(found, list) else ()
            if found is not None and not (isinstance(found, kind) and all(isinstance(e, str) for e in entries)):
                yield f"{section}.{key}", kind
