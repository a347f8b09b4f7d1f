"""Serves Prometheus the GPUs that Dynamic Resource Allocation (DRA) has installed, held and pending.

    python3 dra-exporter.py --api URL --listen HOST:PORT

Without `--api` it uses its pod's service account. It only lists and watches, and needs only Python 3.11 or later.
While it cannot see the API server, it serves `fleetgen_dra_synced 0` and no figures.
"""

from __future__ import annotations

import argparse
import gc
import json
import logging
import math
import os
import random
import re
import signal
import socket
import ssl
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection, IncompleteRead
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar
from urllib.parse import urlencode, urlsplit

T = TypeVar("T")
Json = dict[str, Any]
Name = tuple[str, str]  # an object's namespace and name
DeviceId = tuple[str, str, str]  # driver, pool and device
Labels = tuple[str, ...]
log = logging.getLogger("dra-exporter")


class GpuFacts(TypedDict):
    """What fleetgen's catalogue and the spec say of the GPUs."""

    drivers: dict[str, dict[str, str]]  # each driver's own DeviceClasses, and if they are `whole` or `partitions`
    model_slices: dict[str, int]  # the MIG compute slices of one card, by model
    usual_slices: int  # those of a model that is not listed
    pool_slices: int  # those of a card that no ResourceSlice describes


SETTINGS: GpuFacts = {"drivers": {}, "model_slices": {}, "usual_slices": 1, "pool_slices": 1}

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
API_VERSIONS = ("v1", "v1beta2", "v1beta1")
PAGE_SIZE = 500
WATCH_SECONDS = 20  # the server is asked to end each watch after this long, so a longer silence is a dead connection
SILENCE_SECONDS = 30
FRESH_SECONDS = 10  # how long figures are served after a list, or after a watch that the server ended in good order
GRACE_SECONDS = 3  # how long they are still served after a failure
MAX_BACKOFF_SECONDS = 5
MAX_RETRY_AFTER_SECONDS = 120
OPTIONAL_RETRY_SECONDS = 60
GARBAGE_SECONDS = 60

FIGURES = {
    "cards": (("node",), "Physical cards in the node's ResourceSlices."),
    "listed_cards": (("node",), "Cards' worth of devices in the node's ResourceSlices."),
    "offered_cards": (("node",), "Cards' worth of devices that are held, or that no taint withholds."),
    "vfio_cards": (("node",), "Cards that claims hold for passthrough, which takes them from the host's driver."),
    "held_cards": (("node", "namespace", "pod", "claim", "UUID", "slices"), "The share of a physical card held."),
    "pending_cards": (("namespace", "pod", "claim"), "The size in cards of a claim that is not allocated."),
}

# Reading objects. A field of the wrong type reads as missing, so one odd object cannot hide the others.

_QUANTITY = re.compile(r"\+?(\d+\.?\d*|\.\d+)(?:([eE][-+]?\d{1,2})|([KMGTPE])i|([numkMGTPE]))?")
_PROFILE = re.compile(r"(\d{1,2})g\.?\d+gb")  # `3g.20gb`, which a device's name has without the dot
_MEMORY_SLICE = re.compile(r"(?i)memory-?slice-?(\d{1,2})")
_CEL_DRIVER = re.compile(r"""device\.(?:driver\s*==|(?:attributes|capacity)\[)\s*["']([^"']+)["']""")
_CEL_PROFILE = re.compile(r"""\bprofile(?:["']\])?\s*(?:==|in\s*\[|\.startsWith\()\s*["'](\d{1,2})g(\.\d+gb)?""")
_CEL_PARTITION = re.compile(r"""\btype(?:["']\])?\s*==\s*["']mig["']""")


def mapping(value: Any, *path: str) -> Json:
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return value if type(value) is dict else {}


def mappings(parent: Json, key: str) -> list[Json]:
    value = parent.get(key)
    return [entry for entry in value if type(entry) is dict] if type(value) is list else []


def text(parent: Json, key: str) -> str:
    value = parent.get(key)
    return value if type(value) is str else ""


def integer(parent: Json, key: str, default: int) -> int:
    value = parent.get(key)
    return value if type(value) is int and 0 <= value < 2**63 else default


def quantity(value: object) -> float:
    """A Kubernetes quantity such as `40Gi` as a number, or 0 if it is none."""
    if not (match := _QUANTITY.fullmatch(str(value)[:64])):
        return 0
    digits, exponent, binary, decimal = match.groups()
    if binary:
        return float(digits) * 1024.0 ** ("KMGTPE".index(binary) + 1)
    if decimal:
        return float(digits) * 1000.0 ** ("num kMGTPE".index(decimal) - 3)
    return float(digits + (exponent or ""))


def bare(qualified: str) -> str:
    """The name of an attribute or a capacity, which may be written with the driver's domain before it."""
    return qualified.rpartition("/")[2]


def amounts(quantities: Json) -> tuple[tuple[str, float], ...]:
    return tuple((bare(name), quantity(value)) for name, value in quantities.items()) if quantities else ()


class Profile(NamedTuple):
    """The size of a MIG instance, or with no slices that of a whole card."""

    slices: int = 0
    name: str = ""  # such as `3g20gb`, if it is known

    @staticmethod
    def within(words: str) -> Profile | None:
        match = _PROFILE.search(words)
        return Profile(int(match[1]), match[0].replace(".", "")) if match else None


class Shape(NamedTuple):
    """What all devices of one kind have in common."""

    profile: Profile
    share: float  # of a card
    capacity: tuple[tuple[str, float, float], ...] = ()  # if claims can share it: each name, size and default request

    def fraction(self, consumed: Mapping[str, float]) -> float:
        """The part of the device that a claim takes: the largest part of any capacity. 0 if it reserves nothing."""
        return min(1, max((consumed.get(name, usual) / size for name, size, usual in self.capacity), default=0))


class Gpu(NamedTuple):
    """A device: a whole card, or a MIG instance."""

    node: str
    uuid: str  # the physical card's
    shape: Shape
    tainted: bool = False
    place: int = 0  # a bit for each of the card's memory slices that it needs, where devices overlap
    vfio: bool = False


class ResourceSlice(NamedTuple):
    pool: tuple[str, str]  # with its driver
    node: str
    generation: int
    slice_count: int
    devices: dict[DeviceId, Gpu]


class Wanted(NamedTuple):
    """What the CEL selectors of a request or a DeviceClass plainly say of its devices."""

    is_gpu: bool = False
    partition: bool = False
    profile: Profile | None = None


class DeviceRequest(NamedTuple):
    name: str  # as an allocation result names it
    device_class: str
    wanted: Wanted
    devices: int | None  # None: all that match
    capacity: tuple[tuple[str, float], ...]


class Result(NamedTuple):
    device: DeviceId
    request: str
    consumed: tuple[tuple[str, float], ...]


class ResourceClaim(NamedTuple):
    requests: tuple[tuple[DeviceRequest, ...], ...]  # the alternatives of each
    results: tuple[Result, ...]  # none while it is pending
    pods: tuple[str, ...]
    node: str


@lru_cache(maxsize=4096)
def one_copy(value: Any) -> Any:
    """An equal value that was seen before, if any. Most claims ask for the same thing."""
    return value


def _model_key(model: str) -> str:
    return re.sub(r"[^a-z0-9]", "", model.lower())


@lru_cache(maxsize=1024)
def shape_of(model: str, profile_name: str, partition: bool) -> Shape:
    if not (profile := Profile.within(profile_name)) and not partition:
        return Shape(Profile(), 1)
    profile = profile or Profile(1)
    by_model = {_model_key(name): slices for name, slices in SETTINGS["model_slices"].items()}
    return Shape(profile, min(1, profile.slices / by_model.get(_model_key(model), SETTINGS["usual_slices"])))


@lru_cache(maxsize=1024)
def place_of(counters: tuple[str, ...]) -> int:
    return sum({1 << int(match[1]) for match in map(_MEMORY_SLICE.fullmatch, counters) if match})


def read_device(device: Json, driver: str, node: str) -> Gpu | None:
    attributes = mapping(device, "attributes")

    def attribute(name: str) -> str:
        return text(mapping(attributes.get(name) or attributes.get(f"{driver}/{name}")), "string")

    parent = attribute("parentUUID")
    if not (uuid := parent or attribute("uuid")):
        return None
    shape = shape_of(attribute("productName"), attribute("profile"), bool(parent))
    if device.get("allowMultipleAllocations") is True:
        capacity = []
        for name, entry in mapping(device, "capacity").items():
            if size := quantity(mapping(entry).get("value")):
                capacity.append((bare(name), size, quantity(mapping(entry, "requestPolicy").get("default", size))))
        shape = one_copy(shape._replace(capacity=tuple(capacity)))
    tainted = any(taint.get("effect") in ("NoSchedule", "NoExecute") for taint in mappings(device, "taints"))
    counters = tuple(name for use in mappings(device, "consumesCounters") for name in mapping(use, "counters"))
    vfio = attribute("type") == "vfio"
    return Gpu(text(device, "nodeName") or node, sys.intern(uuid), shape, tainted, place_of(counters), vfio)


def read_slice(item: Json) -> ResourceSlice | None:
    spec, pool = mapping(item, "spec"), mapping(item, "spec", "pool")
    if (driver := text(spec, "driver")) not in SETTINGS["drivers"]:
        return None
    pool_name = text(pool, "name") or text(spec, "nodeName")
    if not (node := text(spec, "nodeName") or pool_name):
        return None
    devices = {
        (driver, pool_name, sys.intern(text(device, "name"))): gpu
        for device in mappings(spec, "devices")
        if (gpu := read_device(mapping(device, "basic") or device, driver, node))  # v1beta1 has `basic`
    }
    generation, count = integer(pool, "generation", 0), integer(pool, "resourceSliceCount", 1)
    return ResourceSlice((driver, pool_name), node, generation, count, devices)


@lru_cache(maxsize=1024)
def wanted_by(expression: str) -> Wanted:
    match = _CEL_PROFILE.search(expression)
    profile = Profile(int(match[1]), f"{match[1]}g{match[2][1:]}" if match[2] else "") if match else None
    is_gpu = any(driver in SETTINGS["drivers"] for driver in _CEL_DRIVER.findall(expression))
    return Wanted(is_gpu, bool(profile or _CEL_PARTITION.search(expression)), profile)


def read_selectors(owner: Json) -> Wanted:
    return wanted_by(" && ".join([text(mapping(entry, "cel"), "expression") for entry in mappings(owner, "selectors")]))


def read_class(item: Json) -> Wanted:
    return read_selectors(mapping(item, "spec"))


def read_request(name: str, request: Json) -> DeviceRequest:
    devices = None if request.get("allocationMode") == "All" else integer(request, "count", 1) or 1
    capacity = amounts(mapping(request, "capacity", "requests"))
    return DeviceRequest(name, text(request, "deviceClassName"), read_selectors(request), devices, capacity)


def allocated_node(allocation: Json) -> str:
    for term in mappings(mapping(allocation, "nodeSelector"), "nodeSelectorTerms"):
        for field in mappings(term, "matchFields"):
            match field:
                case {"key": "metadata.name", "operator": "In", "values": [str(node)]}:
                    return sys.intern(node)
    return ""


def read_claim(item: Json) -> ResourceClaim | None:
    """A claim that holds GPUs or is pending. Any other claim gives None."""
    metadata, status = mapping(item, "metadata"), mapping(item, "status")
    requests, admin = [], set()
    for request in mappings(mapping(item, "spec", "devices"), "requests"):
        name, exactly = text(request, "name"), mapping(request, "exactly") or request  # v1beta1 has no `exactly`
        if exactly.get("adminAccess") is True:
            admin.add(name)
        elif choices := mappings(request, "firstAvailable"):
            requests.append(tuple(read_request(f"{name}/{text(choice, 'name')}", choice) for choice in choices))
        else:
            requests.append((read_request(name, exactly),))
    unnamed = f"claim/{text(metadata, 'name')}"
    if type(allocation := status.get("allocation")) is not dict:
        if metadata.get("deletionTimestamp"):
            return None
        owners = [text(owner, "name") for owner in mappings(metadata, "ownerReferences") if owner.get("kind") == "Pod"]
        return ResourceClaim(one_copy(tuple(requests)), (), (next(filter(None, owners), unnamed),), "")
    results = tuple(
        Result(
            (sys.intern(driver), sys.intern(text(result, "pool")), sys.intern(text(result, "device"))),
            sys.intern(text(result, "request")),
            amounts(mapping(result, "consumedCapacity")),
        )
        for result in mappings(mapping(allocation, "devices"), "results")
        if (driver := text(result, "driver")) in SETTINGS["drivers"]
        and result.get("adminAccess") is not True
        and text(result, "request") not in admin
    )
    if not results:
        return None
    pods = tuple(
        (text(user, "name") if user.get("resource") == "pods" and not user.get("apiGroup") else "") or unnamed
        for user in mappings(status, "reservedFor")
    )
    return ResourceClaim(one_copy(tuple(requests)), results, pods or (unnamed,), allocated_node(allocation))


# Counting cards.


@lru_cache(maxsize=4096)
def packed(devices: tuple[tuple[float, int], ...]) -> float:
    """The most of one card that its devices can be held for at once, given each one's share and place."""
    best = {0: 0.0}  # by the memory slices in use
    for share, place in devices:
        if share >= 1:
            return 1
        for used, total in list(best.items())[:1024]:  # a card has 8 memory slices; the bound is for odd objects
            if not used & place:
                best[used | place] = max(best.get(used | place, 0), total + share)
    return min(1, max(best.values()))


def worth_by_node(devices: Iterable[Gpu]) -> dict[str, float]:
    cards: dict[tuple[str, str], list[tuple[float, int]]] = defaultdict(list)
    for gpu in devices:
        cards[gpu.node, gpu.uuid].append((gpu.shape.share, gpu.place))
    worth: dict[str, float] = defaultdict(float)
    for (node, _), parts in cards.items():
        worth[node] += packed(tuple(parts))
    return worth


class Listing(NamedTuple):
    current: dict[DeviceId, Gpu]  # in the highest generation of their pool
    superseded: dict[DeviceId, Gpu]
    incomplete: set[str]  # the nodes whose highest generation still lacks slices


def listing_of(slices: Iterable[ResourceSlice]) -> Listing:
    pools: dict[tuple[str, str], list[ResourceSlice]] = defaultdict(list)
    for entry in slices:
        pools[entry.pool].append(entry)
    listing = Listing({}, {}, set())
    for entries in pools.values():
        generation = max(entry.generation for entry in entries)
        current = [entry for entry in entries if entry.generation == generation]
        for entry in entries:
            (listing.current if entry.generation == generation else listing.superseded).update(entry.devices)
        if len(current) < max(entry.slice_count for entry in current):
            listing.incomplete.update(entry.node for entry in entries)
    return listing


class RequestSizes:
    """Sizes requests by the devices that the cluster has. Where several would do, the smallest counts."""

    def __init__(self, devices: Mapping[DeviceId, Gpu], classes: Mapping[str, Wanted]) -> None:
        self._devices = devices
        self._shapes = {gpu.shape for gpu in devices.values()}
        self._classes = dict(classes)
        for own in SETTINGS["drivers"].values():
            self._classes |= {name: Wanted(True, kind == "partitions") for name, kind in own.items()}
        self._sizes: dict[tuple[DeviceRequest, ...], float] = {}
        self._least_worth: dict[frozenset[Shape], float] = {}

    def cards(self, alternatives: tuple[DeviceRequest, ...]) -> float:
        if alternatives not in self._sizes:
            self._sizes[alternatives] = self._cards(alternatives)
        return self._sizes[alternatives]

    def _wanted(self, request: DeviceRequest) -> Wanted:
        own, of_class = request.wanted, self._classes.get(request.device_class, Wanted())
        return Wanted(
            own.is_gpu or of_class.is_gpu, own.partition or of_class.partition, own.profile or of_class.profile
        )

    def _matching(self, wanted: Wanted) -> frozenset[Shape]:
        """The kinds of device that would do. If none is listed, the kind that the request implies."""
        shapes = [shape for shape in self._shapes if bool(shape.profile.slices) == wanted.partition]
        if profile := wanted.profile:
            shapes = [
                shape
                for shape in shapes
                if shape.profile.slices == profile.slices and profile.name in ("", shape.profile.name)
            ]
        if shapes:
            return frozenset(shapes)
        if not wanted.partition:
            return frozenset([Shape(Profile(), 1)])
        profile = profile or Profile(1)
        return frozenset([Shape(profile, min(1, profile.slices / SETTINGS["pool_slices"]))])

    def _least_on_a_node(self, shapes: frozenset[Shape]) -> float:
        if shapes not in self._least_worth:
            worth = worth_by_node(gpu for gpu in self._devices.values() if gpu.shape in shapes)
            self._least_worth[shapes] = min(worth.values(), default=0)
        return self._least_worth[shapes]

    def _cards(self, alternatives: tuple[DeviceRequest, ...]) -> float:
        """The size of the first alternative that asks for GPUs, which is the one that the scheduler tries first."""
        for request in alternatives:
            if (wanted := self._wanted(request)).is_gpu:
                shapes = self._matching(wanted)
                each = min(shape.share * (shape.fraction(dict(request.capacity)) or 1) for shape in shapes)
                return request.devices * each if request.devices else self._least_on_a_node(shapes) or each
        return 0

    def unlisted(self, claim: ResourceClaim, result: Result) -> Gpu:
        """A held device that no slice has described. Only its name and its request tell its size."""
        _, pool, name = result.device
        if profile := Profile.within(name):
            wanted = Wanted(True, True, profile)
        else:
            asked = (request for choices in claim.requests for request in choices if request.name == result.request)
            wanted = next(map(self._wanted, asked), Wanted())
        shape = min(self._matching(wanted), key=lambda shape: (shape.share, shape))
        return Gpu(claim.node or pool, "", shape._replace(capacity=()))


def split(shape: Shape, results: Sequence[Result]) -> list[float]:
    """The part of one device that each result holds. Those that reserve no capacity share what the others leave."""
    if not shape.capacity:
        return [1 / len(results)] * len(results)
    parts = [shape.fraction(dict(result.consumed)) if result.consumed else 0 for result in results]
    reserved = sum(parts)
    return [part / max(1, reserved) if part else max(0, 1 - reserved) / parts.count(0) for part in parts]


def count_cards(
    slices: Iterable[ResourceSlice],
    claims: Mapping[Name, ResourceClaim],
    classes: Mapping[str, Wanted],
    remembered: Mapping[DeviceId, Gpu],
) -> dict[str, dict[Labels, float]]:
    """The samples of each of FIGURES."""
    figures: dict[str, dict[Labels, float]] = {name: defaultdict(float) for name in FIGURES}
    devices, superseded, incomplete = listing_of(slices)
    sizes = RequestSizes(devices, classes)

    holders: dict[DeviceId, list[tuple[Name, ResourceClaim, Result]]] = defaultdict(list)
    for name, claim in claims.items():
        for result in claim.results:
            holders[result.device].append((name, claim, result))
        if not claim.results and (size := sum(map(sizes.cards, claim.requests))):
            figures["pending_cards"][name[0], claim.pods[0], name[1]] = size

    holdings = []
    held_of_card: dict[str, float] = defaultdict(float)
    for device, sharers in holders.items():
        gpu = devices.get(device) or superseded.get(device) or remembered.get(device) or sizes.unlisted(*sharers[0][1:])
        if gpu.vfio:
            figures["vfio_cards"][gpu.node,] += 1
        for (name, claim, _), part in zip(sharers, split(gpu.shape, [sharer[2] for sharer in sharers]), strict=True):
            if share := part * gpu.shape.share:
                holdings.append((gpu, name, claim.pods, share))
                held_of_card[gpu.uuid] += share
    for gpu, (namespace, claim_name), pods, share in holdings:
        # A card that is listed twice, as for containers and for passthrough, can be allocated twice.
        each = share / len(pods) / (max(1, held_of_card[gpu.uuid]) if gpu.uuid else 1)
        slices_label = str(gpu.shape.profile.slices or "")
        for pod in pods:
            figures["held_cards"][gpu.node, namespace, pod, claim_name, gpu.uuid, slices_label] += each

    offered = worth_by_node(gpu for device, gpu in devices.items() if not gpu.tainted or device in holders)
    for node, worth in worth_by_node(devices.values()).items():
        if node not in incomplete:
            figures["listed_cards"][node,] = worth
            figures["offered_cards"][node,] = offered.get(node, 0)
    for node, _ in {(gpu.node, gpu.uuid) for gpu in devices.values()}:
        if node not in incomplete:
            figures["cards"][node,] += 1
    return figures


def exposition(figures: Mapping[str, Mapping[Labels, float]] | None) -> bytes:
    """The page in Prometheus' text format. Without figures, it only says that the exporter is not synced."""
    lines = [
        "# HELP fleetgen_dra_synced 1 while the exporter sees the API server. While 0, it serves no other series.",
        "# TYPE fleetgen_dra_synced gauge",
        f"fleetgen_dra_synced {int(figures is not None)}",
    ]
    for figure, samples in (figures or {}).items():
        name, (labels, meaning) = f"fleetgen_dra_{figure}", FIGURES[figure]
        lines += [f"# HELP {name} {meaning}", f"# TYPE {name} gauge"]
        line = name + "{" + ",".join(f'{label}="%s"' for label in labels) + "} %.15g"
        for values, number in samples.items():
            escaped = [value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") for value in values]
            lines.append(line % (*escaped, number))
    return "\n".join([*lines, ""]).encode(errors="replace")


# Following the API server.


class StatusError(Exception):
    """An HTTP status, or a watch's ERROR event. The server's own words are left out, as they could quote the token."""

    def __init__(self, code: int, retry_after: int = 0) -> None:
        advice = {
            401: "; it does not accept the token",
            403: "; the account needs the rights to list and watch them",
            404: "; it does not serve them in resource.k8s.io",
            410: "; it has forgotten where the last list or watch left off",
        }
        super().__init__(f"the API server answered {code}{advice.get(code, '')}")
        self.code, self.retry_after = code, min(retry_after, MAX_RETRY_AFTER_SECONDS)


class KubernetesApi:
    """Sends GET requests. It reads the token and the CA anew for each, since Kubernetes rotates both."""

    def __init__(self, url: str, token_file: Path | None, ca_file: Path | None) -> None:
        self._url, self._token_file, self._ca_file = urlsplit(url), token_file, ca_file
        if self._url.scheme not in ("http", "https") or not self._url.hostname or self._url.port == 0:
            raise ValueError("it is not an http:// or https:// URL")
        if "@" in self._url.netloc:
            raise ValueError("it has credentials; use --token-file")

    def _connection(self) -> HTTPConnection:
        if self._url.scheme == "http":
            return HTTPConnection(self._url.netloc, timeout=SILENCE_SECONDS)
        context = ssl.create_default_context(cafile=self._ca_file)
        # From 3.13, Python demands certificate extensions that the CAs of older clusters lack, and kubectl does not.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return HTTPSConnection(self._url.netloc, timeout=SILENCE_SECONDS, context=context)

    @contextmanager
    def get(self, path: str, query: Mapping[str, object]) -> Iterator[HTTPResponse]:
        headers = {"Accept": "application/json", "User-Agent": "fleetgen-dra-exporter"}
        if self._token_file:
            token = self._token_file.read_bytes().strip()
            if not re.fullmatch(rb"[!-~]+", token):  # http.client would refuse it with a message that quotes it
                raise ValueError(f"{self._token_file} does not hold one token")
            headers["Authorization"] = f"Bearer {token.decode()}"
        given = urlencode({key: value for key, value in query.items() if value})
        with closing(self._connection()) as connection:
            connection.request("GET", f"{self._url.path.rstrip('/')}{path}?{given}", headers=headers)
            with connection.getresponse() as response:
                if response.status != 200:
                    raise StatusError(response.status, int(quantity(response.getheader("Retry-After"))))
                yield response


def parse_page(body: bytes) -> Json:
    """Cuts out `managedFields`, which would take most of the time to parse.

    A cut that ends too early leaves a quote or a bracket unmatched, so it cannot pass for JSON.
    """
    try:
        return mapping(json.loads(re.sub(rb'"managedFields": ?\[\{[^\]]*\}\]', b'"managedFields":0', body)))
    except ValueError:
        return mapping(json.loads(body))


class Follower(Generic[T]):
    """Keeps what `read` takes from each object of one resource, and knows until when that may be served."""

    def __init__(
        self, api: KubernetesApi, resource: str, read: Callable[[Json], T | None], optional: bool = False
    ) -> None:
        self.objects: dict[Name, T] = {}
        self.lock = threading.Lock()
        self.on_leaving: Callable[[T], None] = lambda _: None  # called under the lock, with each replaced object
        self.tried = threading.Event()
        self._api, self._resource, self._read, self._optional = api, resource, read, optional
        self._path = ""
        self._version: str | None = None  # where a watch resumes; None if a list must come first
        self._fresh_until = -math.inf
        self._setbacks = 0  # since the last watch that worked
        self._complaint = ""

    @property
    def fresh(self) -> bool:
        return time.monotonic() < self._fresh_until

    def run(self) -> None:
        while True:
            pause = 0.0
            try:
                if self._version is None or not self.fresh:
                    self._list()
                self._watch()
            except Exception as error:  # Whatever went wrong, the figures must lapse and the thread must go on.
                pause = self._failed(error)
            self.tried.set()
            backoff = min(MAX_BACKOFF_SECONDS, 0.25 * 2 ** min(self._setbacks, 10)) * random.uniform(0.75, 1)
            self._setbacks += 1
            time.sleep(max(pause, backoff))

    def _failed(self, error: Exception) -> float:
        """Notes a failure, and returns the least number of seconds to wait."""
        status = error if isinstance(error, StatusError) else StatusError(0)
        if status.code != 429 and not isinstance(error, ConnectionError | IncompleteRead):
            self._version = None  # only a list can show that the server works again
        if status.code != 410:  # an expired version is routine, and the list that follows may take a while
            self._fresh_until = min(self._fresh_until, time.monotonic() + GRACE_SECONDS)
        cause = str(error) if error is status else f"{type(error).__name__}: {error}"
        if cause != self._complaint:
            self._complaint = cause
            effect = "Going on without news of them" if self._optional else "Trying again"
            log.warning("Cannot read %s: %s. %s.", self._resource, " ".join(cause.split())[:300], effect)
        return OPTIONAL_RETRY_SECONDS if self._optional and status.code in (403, 404) else status.retry_after

    def _list(self) -> None:
        for version in API_VERSIONS:
            self._path = f"/apis/resource.k8s.io/{version}/{self._resource}"
            try:
                objects, self._version = self._all_pages()
                break
            except StatusError as error:
                if error.code != 404 or version == API_VERSIONS[-1]:
                    raise
        with self.lock:
            for old in self.objects.values():
                self.on_leaving(old)
            self.objects = objects
        if not self.fresh:
            log.info("Listed %s, and kept %d.", self._resource, len(objects))
            self._complaint = ""
        self._fresh_until = time.monotonic() + FRESH_SECONDS
        self.tried.set()

    def _all_pages(self) -> tuple[dict[Name, T], str]:
        """Starts again if a continue token expires. The third try asks for one page, which takes far more memory."""
        for limit in (PAGE_SIZE, PAGE_SIZE):
            try:
                return self._pages(limit)
            except StatusError as error:
                if error.code != 410:
                    raise
        return self._pages(0)

    def _pages(self, limit: int) -> tuple[dict[Name, T], str]:
        objects: dict[Name, T] = {}
        tokens = [""]
        while True:
            with self._api.get(self._path, {"limit": limit, "continue": tokens[-1]}) as response:
                page = parse_page(response.read())
            if not isinstance(page.get("items", 0), list | None):
                raise ValueError("the answer is not a list of objects")
            for item in mappings(page, "items"):
                if (kept := self._read(item)) is not None:
                    objects[name_of(item)] = kept
            if not (token := text(mapping(page, "metadata"), "continue")):
                return objects, text(mapping(page, "metadata"), "resourceVersion")
            if token in tokens:
                raise ValueError("the list's pages go round in a circle")
            tokens.append(token)

    def _watch(self) -> None:
        first, fresh_until = self._version, self._fresh_until
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": WATCH_SECONDS}
        with self._api.get(self._path, {**query, "resourceVersion": first}) as response:
            opened, self._fresh_until = time.monotonic(), math.inf
            try:
                for line in response:
                    if line.strip():
                        self._apply(mapping(json.loads(line)))
            finally:
                # A watch that ends at once with no news does not show that nothing has changed.
                lasted = time.monotonic() - opened >= 1
                worked = lasted or self._version != first
                self._fresh_until = time.monotonic() + FRESH_SECONDS if worked else fresh_until
                if lasted:
                    self._setbacks = 0
        if worked:
            self._complaint = ""
        else:
            self._version = None

    def _apply(self, event: Json) -> None:
        kind, item = event.get("type"), mapping(event, "object")
        if kind == "ERROR":
            raise StatusError(integer(item, "code", 500), integer(mapping(item, "details"), "retryAfterSeconds", 0))
        if kind in ("ADDED", "MODIFIED", "DELETED"):
            name, kept = name_of(item), None if kind == "DELETED" else self._read(item)
            with self.lock:
                if (old := self.objects.pop(name, None)) is not None:
                    self.on_leaving(old)
                if kept is not None:
                    self.objects[name] = kept
        elif kind != "BOOKMARK":
            raise ValueError("the watch sent something that is not an event")
        self._version = text(mapping(item, "metadata"), "resourceVersion") or self._version


def name_of(item: Json) -> Name:
    metadata = mapping(item, "metadata")
    return sys.intern(text(metadata, "namespace")), text(metadata, "name")


class DraState:
    """The cluster's slices, claims and classes, and the page that they give."""

    def __init__(self, api: KubernetesApi) -> None:
        self._slices = Follower(api, "resourceslices", read_slice)
        self._claims = Follower(api, "resourceclaims", read_claim)
        self._classes = Follower(api, "deviceclasses", read_class, optional=True)
        self._remembered: dict[DeviceId, Gpu] = {}  # devices of slices that have gone, for the claims that stay
        self._slices.on_leaving = lambda old: self._remembered.update(old.devices)
        self._wait_for_classes_until = time.monotonic() + GRACE_SECONDS

    def follow(self) -> None:
        for run in (self._slices.run, self._claims.run, self._classes.run):
            threading.Thread(target=run, daemon=True).start()

    def page(self) -> bytes:
        waiting = not self._classes.tried.is_set() and time.monotonic() < self._wait_for_classes_until
        if waiting or not (self._slices.fresh and self._claims.fresh):
            return exposition(None)
        with self._slices.lock, self._claims.lock, self._classes.lock:
            slices, claims = list(self._slices.objects.values()), dict(self._claims.objects)
            classes = {name: wanted for (_, name), wanted in self._classes.objects.items()}
            held = (result.device for claim in claims.values() for result in claim.results)
            self._remembered = {device: self._remembered[device] for device in held if device in self._remembered}
            remembered = dict(self._remembered)
        return exposition(count_cards(slices, claims, classes, remembered))


# Serving.


class PageServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int, state: DraState) -> None:
        self.state, self._collected = state, time.monotonic()
        self._both_families = not host and socket.has_dualstack_ipv6()
        if self._both_families or ":" in host:
            self.address_family = socket.AF_INET6
        super().__init__((host, port), PageHandler)

    def server_bind(self) -> None:
        if self._both_families:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def service_actions(self) -> None:
        if time.monotonic() > self._collected + GARBAGE_SECONDS:
            gc.collect()
            self._collected = time.monotonic()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(error := sys.exception(), OSError):  # a client may hang up
            log.error("Cannot serve the page: %r.", error)


class PageHandler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = SILENCE_SECONDS

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            status, body = 200, self.server.state.page()
        elif path == "/healthz":  # It says nothing of the API server: a restart would not bring that back.
            status, body = 200, b"ok\n"
        else:
            status, body = 404, b"The figures are at /metrics.\n"
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Scrapes and probes are not logged."""


def listen_address(given: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"\[?(.*?)\]?:([0-9]{1,5})", given)) or int(match[2]) > 65535:
        raise argparse.ArgumentTypeError(f"{given!r} is not HOST:PORT, such as 127.0.0.1:8080")
    return match[1], int(match[2])


def api_from(options: argparse.Namespace, parser: argparse.ArgumentParser) -> KubernetesApi:
    url, token_file, ca_file = options.api, options.token_file, options.ca_file
    if url is None:
        if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
            parser.error("this is not a pod, so give --api, such as the URL that `kubectl proxy` serves")
        url = f"https://{f'[{host}]' if ':' in host else host}:{os.environ.get('KUBERNETES_SERVICE_PORT', '443')}"
        token_file, ca_file = token_file or SERVICE_ACCOUNT / "token", ca_file or SERVICE_ACCOUNT / "ca.crt"
    for file in filter(None, (token_file, ca_file)):
        if not os.access(file, os.R_OK):
            parser.error(f"{file} cannot be read")
    try:
        return KubernetesApi(url, token_file, ca_file)
    except ValueError as error:
        parser.error(f"argument --api: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Serves Prometheus the GPUs that DRA has installed, held and pending.")
    parser.add_argument("--api", metavar="URL", help="the API server (default: the pod's, with its service account)")
    parser.add_argument(
        "--listen", metavar="HOST:PORT", type=listen_address, required=True, help="with no HOST, every address"
    )
    parser.add_argument("--token-file", metavar="FILE", type=Path, help="a bearer token, read anew for each request")
    parser.add_argument("--ca-file", metavar="FILE", type=Path, help="the CA that signed the API server's certificate")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    gc.disable()  # It would take a quarter of the time of a list, which makes no cycles. PageServer runs it instead.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A container's first process ignores it by default.
    state = DraState(api_from(options, parser))
    host, port = options.listen
    try:
        server = PageServer(host, port, state)
    except OSError as error:
        sys.exit(f"Cannot listen on {host}:{port}: {error.strerror}.")
    with suppress(KeyboardInterrupt), server:
        log.info("Serving /metrics on port %d.", server.server_address[1])
        state.follow()
        server.serve_forever()


if __name__ == "__main__":
    main()
