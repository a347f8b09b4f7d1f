"""Makes a Fleet of a spec's values."""

from __future__ import annotations

from fleetgen import names
from fleetgen.load.exporter import resolve_exporter
from fleetgen.load.pools import Catalogue, resolve_pools
from fleetgen.load.settings import settings
from fleetgen.load.teams import resolve_teams
from fleetgen.load.values import raw_values
from fleetgen.problems import Check
from fleetgen.spec.core import Sections
from fleetgen.spec.fleet import Cluster, Fleet, Stack
from fleetgen.spec.value import Value

NOT_EXISTING = Check("stack/no-effect", "For a managed stack, the labels and the address follow from its release.")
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
    stack = _stack(value["stack"])
    exporter = resolve_exporter(value, pools, stack)
    return Cluster(name, exporter, stack, pools, settings(value, sections, "cluster"), value.key_at)


def _stack(value: Value) -> Stack:
    release, raw = value["release"].scalar, raw_values(value, names.STACK_CHART)
    managed = value["mode"].scalar == "managed"
    for key in ("labels", "prometheus_url"):
        if value[key] and managed and not value["mode"].flawed:
            fix = "Remove it, or set `stack.mode: existing`."
            value[key].report(NOT_EXISTING, f"`{key}` describes a stack that is there already", fix, key=True)
    return Stack(
        release=release,
        namespace=value["namespace"].scalar,
        labels=value["labels"].data or {"release": release},
        raw=raw,
        managed=managed,
        own_url=value["prometheus_url"].scalar,
    )
