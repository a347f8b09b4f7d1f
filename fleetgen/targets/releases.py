"""The Helm releases of a cluster, and the commands that install and remove them."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, field
from typing import Any

from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext
from fleetgen.plan.model import ClusterPlan
from fleetgen.spec.raw import NO_VALUES, RawValues
from fleetgen.spec.sections.deploy import deploy_settings
from fleetgen.targets.artifacts import Data, values_path


@dataclass(frozen=True, eq=False)
class Chart:
    """A Helm chart, and how a user's own values for it are merged with the generated ones."""

    name: str
    alias: str  # the usual name of its repository
    url: str
    _: KW_ONLY
    files_key: str = ""  # where the spec names the user's own values files
    images: Callable[[str | None], Iterable[str]] = lambda version: ()  # by chart version, with default values
    # The paths at and below which the rules need the generated value, each with the fix for a user's other value.
    required: Mapping[str, str] = field(default_factory=dict)
    # Given a dotted path, the user's value and ours, a value that suits both; or None to go by the general rules.
    combine: Callable[[str, Any, Any], Any] = lambda path, theirs, ours: None
    # Given the user's values and ours, ours changed to suit theirs. It may take entries out of theirs.
    adapt: Callable[[ClusterPlan, Data, Data], Data] = lambda cluster, theirs, ours: ours
    uninstall_warning: str = ""  # why the README gives its `helm uninstall` only as a comment
    mirror_note: Callable[[str], str] | None = None  # given some clusters' names, what else to mirror for them


@dataclass(frozen=True)
class Release:
    """One install of a chart in a cluster."""

    context: ClusterContext
    name: str
    chart: Chart
    version: str | None
    namespace: str
    raw: RawValues = NO_VALUES
    existing: bool = False  # the user has installed it already, with values that must not be lost
    own_values: str = ""  # the name of its values, where a cluster has several releases of one chart
    set_files: Mapping[str, str] = field(default_factory=dict)  # Helm values that are files of the output, by key

    @property
    def values(self) -> str:
        """The name of the release's values file, which is also the `chart` of its `Values` artifacts."""
        return self.own_values or self.chart.name

    @property
    def advice(self) -> str:
        """The README's explanation of the capitalised words in the release's commands."""
        if not self.existing:
            return ""
        advice = "YOUR_VALUES.yaml stands for the values that you install it with."
        if self.raw.paths:
            advice = "SPEC_DIR stands for the spec's folder."
        return advice if self.version else f"{advice} YOUR_VERSION is the chart version that `helm list` shows."

    def install(self) -> tuple[str, ...]:
        repository = () if self._mirror else (f"helm repo add {self.chart.alias} {self.chart.url}",)
        values = f"-f {values_path(self.context.name, self.values)}"
        values += "".join(f" \\\n  --set-file {key}={path}" for key, path in self.set_files.items())
        if self.existing:
            return *repository, f"{self._upgrade()} {values}"
        return *repository, (
            f"helm upgrade --install {self.name} {self._source} \\\n  --namespace {self.namespace} "
            f"--create-namespace {values}"
        )

    def undo(self) -> str:
        """The command that uninstalls the release or, for the user's own release, takes the patch back."""
        return self._upgrade() if self.existing else f"helm uninstall {self.name} --namespace {self.namespace}"

    def _upgrade(self) -> str:
        files = [shlex.quote(path if path.startswith("/") else f"SPEC_DIR/{path}") for path in self.raw.paths]
        values = " ".join(f"-f {file}" for file in files or ["YOUR_VALUES.yaml"])
        return f"helm upgrade {self.name} {self._source} \\\n  --namespace {self.namespace} {values}"

    @property
    def repository(self) -> str:
        """The address of the Helm repository that the chart comes from."""
        return self._mirror or self.chart.url

    @property
    def _mirror(self) -> str:
        return deploy_settings(self.context.fleet, self.context.cluster).charts or ""

    @property
    def _source(self) -> str:
        chart = f"{self._mirror or self.chart.alias}/{self.chart.name}"
        if self._mirror.startswith("http"):
            chart = f"{self.chart.name} --repo {self._mirror}"
        version = self.version or ("YOUR_VERSION" if self.existing else None)
        return f"{chart} --version {version}" if version else chart
