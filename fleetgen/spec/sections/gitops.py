"""`gitops`: the Git repository that holds the output, and the tool that installs it from there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fleetgen.dataclass import dataclass
from fleetgen.problems import Check, Problem, suggest
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

NO_TOOL = Check("gitops/no-tool", "`gitops` does nothing unless it names a tool.")
SAME_DESTINATION = Check("gitops/destination", "Two clusters' Applications in one destination would undo each other.")
UNKNOWN_CLUSTER = Check(
    "gitops/unknown-cluster", "A misspelt cluster's Applications would go to Argo CD's own cluster."
)

_SEGMENT = r"(?!\.\.?(/|$))[A-Za-z0-9._-]+"
_ARGO_CD = {
    "namespace": s.dns_label("Argo CD's namespace. The default is `argocd`."),
    "project": s.name("The Applications' project. The default is `default`."),
    "destinations": s.mapping(
        "For one Argo CD that serves several clusters: its name for each. A cluster that is left out runs its own.",
        s.name(),
        s.line(),
    ),
}
_FLUX = {
    "namespace": s.dns_label("The namespace for Flux's objects. The default is `flux-system`."),
    "secret": s.dns_label("The Secret in that namespace with the repository's credentials."),
}
_KEYS = {
    "repository": s.text(
        "The Git repository that the output is committed to.",
        pattern=r"^(https?://|ssh://([A-Za-z0-9._-]+@)?)[A-Za-z0-9.-]+(:[0-9]{1,5})?(/[A-Za-z0-9._~%/+-]*)?$",
        shape="an `https://` or `ssh://` address with no password, such as `ssh://git@git.example.com/platform.git`",
    ),
    "branch": s.text("Its branch.", "main", pattern=r"^[A-Za-z0-9_][A-Za-z0-9._/-]*$", shape="a branch's name"),
    "path": s.text(
        "The output's folder in the repository.",
        pattern=rf"^(\.|(\./)?{_SEGMENT}(/{_SEGMENT})*/?)$",
        shape="a path from the repository's root, of letters, digits, `.`, `_` and `-`",
    ),
    "argo_cd": s.either("`true`, or settings, to emit Applications.", s.boolean(""), s.record("", _ARGO_CD)),
    "flux": s.either("`true`, or settings, to emit Flux's objects.", s.boolean(""), s.record("", _FLUX)),
}


@dataclass(frozen=True)
class ArgoCd:
    namespace: str
    project: str
    destinations: Mapping[str, Value]  # by cluster


@dataclass(frozen=True)
class Flux:
    namespace: str
    secret: str | None


@dataclass(frozen=True)
class GitOps:
    repository: str
    branch: str
    path: str
    argo_cd: ArgoCd | None
    flux: Flux | None

    def located(self, path: str) -> str:
        """A path of the output, from the repository's root."""
        return "/".join(part for part in f"{self.path}/{path}".split("/") if part not in ("", "."))


def _gitops(value: Value) -> GitOps | None:
    if not value or value.flawed:
        return None
    argo, flux = (tool if (tool := value[key]) and tool.scalar is not False else None for key in ("argo_cd", "flux"))
    if not (value["argo_cd"] or value["flux"]):
        value.report(NO_TOOL, "`gitops` names no tool", "Add `argo_cd: true` or `flux: true`.")
    return GitOps(
        value["repository"].scalar,
        value["branch"].scalar,
        value["path"].scalar,
        _argo_cd(argo) if argo else None,
        Flux(flux["namespace"].scalar or "flux-system", flux["secret"].scalar) if flux else None,
    )


def _argo_cd(value: Value) -> ArgoCd:
    first: dict[str, str] = {}
    for cluster, name in value["destinations"].items():
        if first.setdefault(name.scalar, cluster) != cluster:
            cause = f"{first[name.scalar]} has the destination `{name.scalar}` too"
            name.report(SAME_DESTINATION, cause, "Give each cluster the name that `argocd cluster list` shows for it.")
    destinations = dict(value["destinations"].items())
    return ArgoCd(value["namespace"].scalar or "argocd", value["project"].scalar or "default", destinations)


def unknown_destinations(argo: ArgoCd, clusters: list[str]) -> Iterator[Problem]:
    for name, value in argo.destinations.items():
        if name not in clusters:
            yield UNKNOWN_CLUSTER(value.key_at, f"`{name}` is not among the spec's clusters", suggest(name, clusters))


GITOPS = Section(
    "gitops",
    s.record("Objects with which Argo CD or Flux installs the output.", _KEYS, required=("repository", "path")),
    _gitops,
)
