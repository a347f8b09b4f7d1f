"""AMD's part of `init`: the labels that selectors may use, and the spec's lines about AMD's exporter."""

from __future__ import annotations

from collections.abc import Collection

from fleetgen.commands.init.amd.hardware import RESOURCES, hardware
from fleetgen.commands.init.node_hardware import NodeReader
from fleetgen.vendors.amd.exporter.settings import TESTED_VERSION
from fleetgen.vendors.amd.labels import PARTITION_LABEL, PRESENT_LABEL, VIRTUAL_PRESENT_LABEL
from fleetgen.vendors.amd.vendor import AMD

_WITH_OPERATOR = f"""\
    # amd_gpu_operator: {{version: {TESTED_VERSION}}}  # `helm list -A` shows the version that runs
"""
_VIRTUAL = f"""\
    # Check: some cards are virtual functions. The exporter runs on them only if the operator's DeviceConfig selects
    # `{VIRTUAL_PRESENT_LABEL}`, and it reports less there.
"""
_WITHOUT_OPERATOR = """\
    amd_exporter: {install: chart}  # no node has the labels of AMD's GPU Operator, so the exporter's chart is used
"""


def _exporter_lines(label_keys: Collection[str]) -> str:
    if VIRTUAL_PRESENT_LABEL in label_keys:
        return _WITH_OPERATOR + _VIRTUAL
    return _WITH_OPERATOR if PRESENT_LABEL in label_keys else _WITHOUT_OPERATOR


READER = NodeReader(
    AMD,
    hardware,
    RESOURCES,
    _exporter_lines,
    layout_labels=(PARTITION_LABEL, "amd.com/gpu.cu-count", "amd.com/gpu.vram", "amd.com/gpu.mode"),
    fallback_labels=r"(beta\.)?amd\.com/gpu\.(device-id|cu-count).*",
    passing_labels=r"metricsexporter\.amd\.com\.gpu\..*",  # a device's health
)
