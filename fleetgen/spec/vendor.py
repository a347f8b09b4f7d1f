"""What the spec needs to know of a GPU vendor: its models, its node labels, and the keys that describe its exporter."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Literal, Protocol

from fleetgen.dataclass import dataclass
from fleetgen.spec.hardware import Model
from fleetgen.spec.raw import RawValues
from fleetgen.spec.schema import Schema
from fleetgen.spec.stack import Stack
from fleetgen.spec.value import Value

if TYPE_CHECKING:
    from fleetgen.spec.fleet import Pool


class SpecFiles(Protocol):
    """Reads the files that a spec names. `fleetgen.load` passes one in, so that a vendor opens none itself."""

    def named_file(self, path: Value) -> tuple[str, str] | None: ...

    def raw_values(self, owner: Value, chart: str) -> RawValues: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Vendor:
    """A maker of GPUs. A pool's model decides its vendor. The methods' defaults suit whole, unshared cards."""

    title: str
    brands: tuple[str, ...]  # in lower case: the words that a model's name may start with, or leave out
    resource: str  # what a pod requests to get a whole card
    resource_pattern: str  # a regex for all its usual resources, as kube-state-metrics writes them
    product_label: str  # the node label that names the model
    present_label: str  # the node label that is `true` on each node with its cards
    count_label: str = ""  # the node label that counts the cards
    memory_label: str = ""  # the node label that gives a card's memory in MiB
    pause_label: str = ""  # the node label that starts with `paused-` while an operator has stopped the exporter
    dra_pause_label: str = ""  # the same, where the operator hands out the cards by DRA
    passthrough_label: tuple[str, str] | None = None  # a node label, and its value, that gives the cards to VMs
    vm_resource_pattern: str = ""  # a regex for the resources by which virtual machines get its cards
    dra_driver: str = ""  # the name of its driver for Dynamic Resource Allocation
    # Each DeviceClass that the driver installs, and whether its devices are `whole` cards or `partitions` of cards.
    dra_classes: Mapping[str, Literal["whole", "partitions"]] = field(default_factory=dict)
    unsupported: tuple[str, ...] = ()  # the keys of a pool, and the `allocation` choices, that its cards cannot have

    def models(self) -> tuple[Model, ...]:
        """The vendor's part of the catalogue."""
        return ()

    def cluster_keys(self) -> Mapping[str, Schema]:
        """The keys that the vendor adds to each cluster of the spec."""
        return {}

    def resolve(self, cluster: Value, pools: tuple[Pool, ...], stack: Stack, files: SpecFiles) -> object:
        """The vendor's settings for a cluster, from its `cluster_keys`. `pools` are those with its GPUs."""
        return None

    def product_values(self, pool: Pool) -> tuple[str, ...]:
        """The value of `product_label` on the pool's nodes, for each of its models."""
        return tuple(model.product for model in pool.models)

    def product_in(self, value: str) -> str:
        """The model that a value of `product_label` names, without any suffix for partitions or sharing."""
        return value

    def instance_resource(self, pool: Pool, profile: str) -> str:
        """What a pod requests to get an instance of this profile on the pool's partitioned cards."""
        return pool.shared_resource

    def is_partitioned(self, product_value: str, resources: Collection[str]) -> bool:
        """Whether a node's cards are partitioned, by its `product_label` and the resources that it has."""
        return False

    def node_labels(self, pool: Pool, model: Model, cards: int) -> dict[str, str]:
        """The labels that the vendor's software gives a node of the pool. The simulator uses them."""
        products = dict(zip((listed.product for listed in pool.models), self.product_values(pool), strict=True))
        return {self.present_label: "true", self.product_label: products.get(model.product, model.product)}
