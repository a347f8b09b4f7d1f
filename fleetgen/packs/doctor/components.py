"""Reads which versions of a component run, and holds them against the least that the output needs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fleetgen.dataclass import dataclass
from fleetgen.model.doctor import DoctorContext, Finding, Remark
from fleetgen.packs.doctor.common import FINISHED, Findings
from fleetgen.promql.text import quote


class Sighting(NamedTuple):
    """A version of a component, and where doctor saw it."""

    version: str
    evidence: str  # what shows it, such as "its image's tag"
    subject: str  # the pod or instance
    below: bool = False  # the evidence shows only that the component is older than `version`


@dataclass(frozen=True)
class LeastVersion:
    """The release of a component that brought something which the output uses."""

    version: str
    cost: str  # what an older one lacks and what follows from that, as the rest of a sentence "Before VERSION, ..."
    applies: Callable[[DoctorContext], bool] = lambda doctor: True


@dataclass(frozen=True)
class Component:
    """A program whose version the output depends on."""

    name: str
    sightings: Callable[[DoctorContext], Iterable[Sighting]]
    needs: tuple[LeastVersion, ...]  # oldest first
    upgrade: str  # a sentence on how to get a later version


def numbers(version: str) -> tuple[int, ...] | None:
    """A version as numbers that can be compared, without any suffix. None for a tag such as `latest`."""
    match = re.match(r"v?([0-9]{1,9})\.([0-9]{1,9})(?:\.([0-9]{1,9}))?", version)
    return tuple(int(part or 0) for part in match.groups()) if match else None


def is_older(sighting: Sighting, least: str) -> bool:
    seen, wanted = numbers(sighting.version), numbers(least)
    return bool(seen and wanted and (seen <= wanted if sighting.below else seen < wanted))


def from_build_info(doctor: DoctorContext, metric: str, matchers: str = "") -> Iterator[Sighting]:
    for row in doctor.ask(f"group by (version, instance) ({metric}{{{matchers}}})"):
        if numbers(version := row.labels.get("version", "")):
            yield Sighting(version, f"`{metric}`", row.labels.get("instance", ""))


def from_images(doctor: DoctorContext, name: str) -> Iterator[Sighting]:
    """The tags of the unfinished pods' images whose last path segment matches the regex `name`, under any registry."""
    pattern = f"(?:.*/)?(?:{name}):([^/@]+)(?:@.*)?"
    # `image` is what the runtime reports, which may be a bare digest, and `image_spec` what the pod asks for.
    images = " or ".join(f"kube_pod_container_info{{{label}=~{quote(pattern)}}}" for label in ("image_spec", "image"))
    for row in doctor.ask(
        f"group by (namespace, pod, image_spec, image) ({images}) unless on (namespace, pod) {FINISHED}"
    ):
        matches = (re.fullmatch(pattern, row.labels.get(label, "")) for label in ("image_spec", "image"))
        if tag := next((match[1] for match in matches if match and numbers(match[1])), None):
            yield Sighting(tag, "its image's tag", f"{row.labels.get('namespace', '')}/{row.labels.get('pod', '')}")


def examine_versions(doctor: DoctorContext, components: Iterable[Component]) -> Findings:
    """A warning for each need that a running version misses. What breaks as a result is a finding of its own layer."""
    has_data = bool(doctor.ask("group(up or kube_node_status_capacity)"))
    for component in components:
        if not (needs := [need for need in component.needs if need.applies(doctor)]):
            continue
        sightings = list(component.sightings(doctor))
        for sighting in sightings:
            if missed := [need for need in needs if is_older(sighting, need.version)]:
                seen = f"older than {sighting.version}" if sighting.below else sighting.version
                evidence = (
                    f"{component.name} is {seen}, by {sighting.evidence}, and the output needs {missed[-1].version}"
                )
                costs = " ".join(f"Before {need.version}, {need.cost}" for need in missed)
                subjects = [sighting.subject] if sighting.subject else []
                yield Finding(evidence, f"{costs} {component.upgrade}", subjects, warning=True)
        if not has_data:
            continue
        if exact := sorted({sighting.version for sighting in sightings if not sighting.below}):
            yield f"{component.name} {', '.join(exact)}"
        elif not sightings:
            yield Remark(f"cannot tell the version of {component.name}, which must be {needs[-1].version} or later")
