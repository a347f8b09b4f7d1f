"""Makes a Fleet of a spec's values."""

from __future__ import annotations

from fleetgen.hardware.exporters import EXPORTER_OF_OPERATOR, KNOWN, SUPPORTED, TESTED_OPERATORS, release
from fleetgen.load.pools import Catalogue, resolve_pools
from fleetgen.load.settings import settings
from fleetgen.load.teams import resolve_teams
from fleetgen.problems import Check
from fleetgen.spec.core import Sections
from fleetgen.spec.fleet import Cluster, Exporter, Fleet, Pool, Stack
from fleetgen.spec.value import Value

UNKNOWN_VERSION = Check(
    "exporter/unknown-version",
    "A field or setting that the exporter does not know makes it crash-loop, so fleetgen does not guess.",
    warning=True,
)
SAME_FOLDER = Check("spec/same-folder", "Each cluster has a folder, and some file systems ignore case.")


def resolve(spec: Value, included: list[Value], sections: Sections) -> Fleet:
    catalogue = Catalogue(spec["models"])
    clusters = tuple(_cluster(name, value, catalogue, sections) for name, value in spec["clusters"].items())
    folders: dict[str, str] = {}
    for name, value in spec["clusters"].items():
        if folders.setdefault(name.lower(), name) != name:
            value.report(SAME_FOLDER, f"`{name}` differs from another cluster only in case", "Rename it.", key=True)
    return Fleet(
        name=spec["name"].scalar,
        clusters=clusters,
        teams=resolve_teams(spec, included, sections),
        team_label=spec["team_label"].scalar,
        models=catalogue.models,
        interval=spec["collection"]["interval"].scalar,
        settings=settings(spec, sections, "fleet"),
        at=spec.at,
    )


def _cluster(name: str, value: Value, catalogue: Catalogue, sections: Sections) -> Cluster:
    pools = resolve_pools(value["pools"], catalogue, sections)
    helm_release = value["stack"]["release"].scalar
    stack = Stack(helm_release, value["stack"]["namespace"].scalar, {"release": helm_release})
    exporter = _exporter(value["gpu_operator"], pools)
    return Cluster(name, exporter, stack, pools, settings(value, sections, "cluster"), value.key_at)


def _exporter(operator: Value, pools: tuple[Pool, ...]) -> Exporter:
    given = operator["version"]
    version = "v" + given.scalar.removeprefix("v") if given.scalar else None
    versions: tuple[str, ...] = SUPPORTED
    if version in EXPORTER_OF_OPERATOR:
        versions = (EXPORTER_OF_OPERATOR[version],)
    elif version:
        versions = KNOWN if release(version) < (25,) else SUPPORTED
        cause = f"gpu-operator {version} is not known, so only what every supported exporter accepts is used"
        given.report(UNKNOWN_VERSION, cause, f"Nothing, if it is right. Tested: {', '.join(TESTED_OPERATORS)}.")
    return Exporter(
        operator_version=version,
        versions=versions,
        namespace=operator["namespace"].scalar,
        virtual_gpus=any(pool.replicas > 1 for pool in pools),
        sliced_cards=any(pool.mig for pool in pools) and release(versions[0]) >= release("4.8.3"),
        at=given.at,
    )
