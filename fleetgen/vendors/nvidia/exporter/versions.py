"""dcgm-exporter's versions, and which GPU Operator release brings each."""

from __future__ import annotations

# Patch releases change the exporter too, so only an exact version counts as known.
EXPORTER_OF_OPERATOR = {
    "v24.9.1": "3.6.1",
    "v24.9.2": "3.6.1",
    "v25.3.0": "4.0.4",
    "v25.3.3": "4.4.0",
    "v25.3.4": "4.4.0",
    "v25.10.0": "4.6.0",
    "v25.10.1": "4.7.0",
    "v26.3.0": "4.8.0",
    "v26.3.1": "4.8.0",
    "v26.3.2": "4.8.2",
    "v26.3.3": "4.8.2",
    "v26.7.0": "4.8.3",
}
# The DCGM that each exporter's image embeds.
DCGM_OF_EXPORTER = {
    "3.6.1": "3.3.9",
    "4.0.4": "4.1.1",
    "4.4.0": "4.3.1",
    "4.6.0": "4.4.1",
    "4.7.0": "4.4.2",
    "4.8.0": "4.5.1",
    "4.8.2": "4.5.3",
    "4.8.3": "4.6.0",
}
# The DCGM that the operator runs beside each exporter if `dcgm.enabled` is set.
STANDALONE_DCGM = DCGM_OF_EXPORTER | {"4.8.0": "4.5.2", "4.8.2": "4.5.2"}
TESTED_OPERATORS = ("v25.3.4", "v25.10.1", "v26.3.3", "v26.7.0")
# Exporter versions, oldest first. Where a spec names none, the output suits all that are SUPPORTED.
KNOWN = tuple(dict.fromkeys(EXPORTER_OF_OPERATOR.values()))
SUPPORTED = tuple(version for version in KNOWN if version.startswith("4."))


def release(version: str) -> tuple[int, ...]:
    """A version as numbers that can be compared: `v25.3.4` gives (25, 3, 4)."""
    return tuple(int(part) for part in version.removeprefix("v").split("."))
