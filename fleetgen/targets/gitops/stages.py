"""What a GitOps tool installs in one cluster, and in which order."""

from __future__ import annotations

from functools import cached_property

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.spec.sections.gitops import GitOps
from fleetgen.targets.artifacts import Deployment, Step, values_path
from fleetgen.targets.releases import Release


@dataclass(frozen=True)
class Stage:
    """A Helm release, or else a kustomization. It starts after the stages of lower waves."""

    name: str
    wave: int
    namespace: str
    release: Release | None = None
    folder: str = ""

    @property
    def stays(self) -> bool:
        """Whether it stays installed when it leaves the output, which it also does when the user takes it over."""
        if not (release := self.release):
            return False
        stack = release.context.cluster.stack
        return bool(release.chart.uninstall_warning) or (release.name, release.namespace) == (
            stack.release,
            stack.namespace,
        )


@dataclass(frozen=True)
class Install:
    fleet: str
    cluster: str
    git: GitOps
    deployment: Deployment

    @cached_property
    def _steps(self) -> list[Step]:
        return [step for step in self.deployment.steps if step.cluster == self.cluster]

    @cached_property
    def stages(self) -> list[Stage]:
        """The README's installs in its order. A release that the user has installed stays the user's."""
        waiting = {manifest.folder for manifest in self.deployment.manifests}
        stages: list[Stage] = []
        for step in self._steps:
            wave = stages[-1].wave + 1 if stages else 0
            for release in (release for release in step.releases if not release.existing):
                stages.append(Stage(release.values, wave, release.namespace, release))
            for folder, namespace in step.applies.items():
                if folder in waiting:
                    waiting.remove(folder)
                    name = folder.removeprefix(f"{names.folder(self.cluster)}/").replace("/", "-")
                    stages.append(Stage(name, wave, namespace, folder=folder))
        return stages

    def path(self, name: str) -> str:
        return f"{names.folder(self.cluster)}/{name}"

    def step(self, tool: str, file: str, more: str = "") -> Step:
        """The README's step that hands the install to a tool."""
        own = [step for step in self._steps if step.applies or any(not r.existing for r in step.releases)]
        titles = ", ".join(f'"{step.title}"' for step in own)
        text = f"Commit this folder as `{self.git.path}` of the branch `{self.git.branch}`, and push it. {more}"
        text += f"{tool} then does these steps, now and after each push: {titles}. The other steps are still yours."
        for release in (release for release in self.deployment.releases(self.cluster) if release.existing):
            values = self.git.located(values_path(self.cluster, release.values))
            text += f" Add `{values}` as the last values of your own release of {release.chart.name}."
        if self.git.argo_cd and self.git.flux:
            text += " Use only one of Argo CD and Flux in a cluster."
        return Step(self.cluster, 14, f"Let {tool} install it", text, (f"kubectl apply --server-side -f {file}",))
