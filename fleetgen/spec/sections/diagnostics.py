"""`diagnostics`: where and how the Jobs of `fleetgen diag` run, if the rest of the spec does not show it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value


def _image(description: str) -> s.Schema:
    shape = "an image's name, such as `registry.example.com/tools/image:1.2`"
    return s.text(description, pattern=r"^[a-z0-9][A-Za-z0-9._:/@-]*$", shape=shape)


_KEYS = {
    "namespace": s.dns_label("The Jobs' namespace, which must admit privileged pods. By default, the GPU exporter's."),
    "image": _image("The image of the vendor's diagnostic. `deploy.registry` does not change it."),
    "communication_image": _image("The image of the communication test. `deploy.registry` does not change it."),
    "runtime_class": s.dns_label("The RuntimeClass that gives a container the cards, or `none` for the default one."),
    "min_bus_bandwidth": s.real(
        "The bus bandwidth, in GB/s, under which the communication test fails. By default, speed is not judged.",
        minimum=0.001,
        maximum=100_000,
    ),
}


def _given(value: Value) -> Mapping[str, Any]:
    return {key: entry.scalar for key, entry in value.items() if entry}


DIAGNOSTICS = Section(
    "diagnostics",
    s.record("The Jobs of `fleetgen diag`. A pool's keys replace its cluster's, and those the fleet's.", _KEYS),
    _given,
    scopes=("fleet", "cluster", "pool"),
)
