"""What to run on a node, and what a vendor declares so that its cards can be checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from fleetgen.commands.operations.cluster import KubeObject
from fleetgen.commands.operations.diag.verdicts import DIAG, NCCL, CheckVerdict
from fleetgen.spec.fleet import Cluster


@dataclass(frozen=True)
class CheckRequest:
    """All that the checks of a node take from the spec. It is plain data, so that a file can carry it."""

    vendor: str  # its title
    level: int  # 1 checks only software, 2 adds memory and PCIe, 3 adds stress, and 4 stresses for longer
    communication: bool  # the cards must also exchange data, if there are several
    cards: int  # the fewest that the node should have
    resources: tuple[str, ...] = ()  # what the pool's pods request
    unsupported: str = ""  # why fleetgen cannot run the checks, if it cannot
    namespace: str = ""
    image: str = ""
    communication_image: str = ""
    pull_secrets: tuple[str, ...] = ()
    access: str = ""  # how a container gets the cards, in the suite's own words
    runtime_class: str = ""
    min_bus_bandwidth: float = 0  # in GB/s

    @property
    def checks(self) -> tuple[str, ...]:
        return (DIAG, NCCL) if self.communication and self.cards > 1 else (DIAG,)


@dataclass(frozen=True)
class CheckPod:
    """A vendor's part of a Job."""

    spec: KubeObject  # of the pod, with one container
    deadline: int  # seconds, with the time to pull the image
    annotations: Mapping[str, str] = field(default_factory=dict)
    needs: Sequence[KubeObject] = ()  # objects that must exist before it


@dataclass(frozen=True)
class Suite:
    """A vendor's checks."""

    configure: Callable[[CheckRequest, Cluster, str | None], CheckRequest]  # fills in the defaults, given any mirror
    for_node: Callable[[CheckRequest, Mapping[str, str]], CheckRequest]  # adds what the node's labels show
    pod: Callable[[str, CheckRequest], CheckPod]  # of a check
    read: Callable[[str, str, int | None, CheckRequest], CheckVerdict]  # a check's output, and any exit status
    check_of: Callable[[str], str]  # the check that wrote this output
    devices_variable: str  # the variable by which a container can get cards without a request
