"""What the emitted DRA exporter counts. The cases share one run, and each has nodes or claims of its own."""

import copy

import pytest

from tests.support import compiled, spec
from tests.support.dra import (
    DRA_POOL,
    DRIVER,
    MIG_CLASS,
    SCRIPT,
    card,
    device_class,
    exporter_page,
    held_claim,
    instance,
    pending_claim,
    request,
    resource_slice,
    sample_objects,
    samples,
    selectors,
    taint,
)

ATTRIBUTES = f"device.attributes['{DRIVER}']"
IMEX = "compute-domain.nvidia.com"


def on(page, figure, first):
    """The samples whose first label has this value, by their other labels."""
    return {key[1:]: value for key, value in samples(page, figure).items() if key[0] == first}


def of_node(page, node):
    return tuple(samples(page, figure).get(node) for figure in ("cards", "listed_cards", "offered_cards"))


def dynamic(uuid, tainted=lambda name: False, whole=True):
    """An H100 under dynamic MIG, with each placement of three of its profiles on the eight memory slices."""

    def rest(name, start, size):
        counters = {f"memory-slice-{number}": {"value": "1"} for number in range(start, start + size)}
        use = {"counterSet": "gpu-0-counter-set", "counters": {"memory": {"value": f"{10 * size}Gi"}, **counters}}
        return {"consumesCounters": [use], "taints": taint() if tainted(name) else []}

    places = [*(("1g.10gb", start, 1) for start in range(7)), ("3g.40gb", 0, 4), ("3g.40gb", 4, 4), ("4g.40gb", 0, 4)]
    named = [(f"{profile[:2]}-{start}", profile, start, size) for profile, start, size in places]
    instances = [instance(name, uuid, profile, **rest(name, start, size)) for name, profile, start, size in named]
    return [*instances, card("whole", uuid, **rest("whole", 0, 8))] if whole else instances


def shareable(name, uuid, default_memory="0", shares=None):
    capacity = {"memory": {"value": "80Gi", "requestPolicy": {"default": default_memory}}}
    if shares:
        capacity["shares"] = {"value": shares, "requestPolicy": {"default": "1"}}
    return card(name, uuid, allowMultipleAllocations=True, capacity=capacity)


def share(name, node, **consumed):
    return held_claim(name, node, ["gpu-0"], [name], node, shareID=name, consumedCapacity=consumed)


def with_consumers(claim, *consumers):
    claim["status"]["reservedFor"] += consumers
    return claim


JOB = {"apiGroup": "example.com", "resource": "jobs", "name": "train", "uid": "1"}
STATIC = [
    instance("a", "GPU-s", "1g.10gb"),
    instance("b", "GPU-s", "1g.10gb+me"),
    instance("c", "GPU-s", "2g.20gb", taints=taint()),
    instance("d", "GPU-s", "3g.40gb"),
]
TAINTED = [
    card("gpu-0", "GPU-t0", taints=taint("NoSchedule")),
    card("gpu-1", "GPU-t1", taints=taint("NoExecute")),
    card("gpu-2", "GPU-t2", taints=taint("None")),
    card("gpu-3", "GPU-t3", taints=taint("NoSchedule")),
]
ODD = 'a"b\\c\nd é'
CLUSTER = [
    resource_slice("static", STATIC),
    held_claim("small", "static", ["a", "b"], ["p"]),
    held_claim("large", "static", ["d"], ["p", "q"]),
    resource_slice("a30", [instance("a", "GPU-a30", "2g.12gb", "NVIDIA A30")]),
    resource_slice("new-model", [instance("a", "GPU-new", "2g.99gb", "NVIDIA Z9")]),
    resource_slice("tainted", TAINTED),
    held_claim("despite-taint", "tainted", ["gpu-3"], ["p"]),
    resource_slice("lost", [card("gpu-0", "GPU-l", taints=taint())]),
    resource_slice("dynamic", dynamic("GPU-d0")),
    held_claim("dynamic", "dynamic", ["3g-0"], ["p"]),
    resource_slice("ampere", dynamic("GPU-d1", whole=False)),
    resource_slice("dynamic-lost", dynamic("GPU-d2", lambda name: True)),
    held_claim("dynamic-lost", "dynamic-lost", ["3g-4"], ["p"]),
    resource_slice("dynamic-half", dynamic("GPU-d3", lambda name: name not in ("1g-0", "1g-1", "3g-0", "4g-0"))),
    resource_slice("vfio", [card("gpu-0", "GPU-v"), card("gpu-vfio-0", "GPU-v", kind="vfio")]),
    held_claim("container", "vfio", ["gpu-0"], ["p"]),
    held_claim("vm", "vfio", ["gpu-vfio-0"], ["q"]),
    resource_slice("regenerated", [card("gpu-0", "GPU-r0"), card("gpu-1", "GPU-r1")], "old", generation=9),
    resource_slice("regenerated", [card("gpu-0", "GPU-r0")], "new", generation=10),
    held_claim("on-the-old", "regenerated", ["gpu-1"], ["p"]),
    *(resource_slice("two-slices", [card(f"gpu-{n}", f"GPU-2{n}")], f"two-{n}", count=2) for n in range(2)),
    resource_slice("half-listed", [card("gpu-0", "GPU-h")], count=2),
    held_claim("half-listed", "half-listed", ["gpu-0"], ["p"]),
    resource_slice("empty", []),
    resource_slice("imex", [card("channel-0", "not-a-gpu")], driver=IMEX),
    held_claim("imex", "imex", ["channel-0"], ["p"], driver=IMEX),
    resource_slice("consumers", [card(f"gpu-{n}", f"GPU-c{n}") for n in range(4)]),
    held_claim("nobody", "consumers", ["gpu-0"]),
    with_consumers(held_claim("mixed", "consumers", ["gpu-1"], ["p"]), JOB, JOB | {"resource": "pods"}),
    held_claim("admin", "consumers", ["gpu-0", "gpu-2"], ["exporter"], adminAccess=True),
    held_claim("admin-by-request", "consumers", ["gpu-3"], ["exporter"], asked=request(adminAccess=True)),
    held_claim("unlisted-whole", "unlisted", ["gpu-0", "gpu-1"], ["p"]),
    held_claim("unlisted-named", "unlisted", ["gpu-2-mig-3g40gb-9-4"], ["p"], asked=request(MIG_CLASS)),
    held_claim(
        "unlisted-selected",
        "unlisted",
        ["gpu-2-mig-14-0-2"],
        ["p"],
        asked=request(MIG_CLASS, selectors=selectors(f"{ATTRIBUTES}.profile == '2g.20gb'")),
        pool="another-name",
    ),
    resource_slice(ODD, [card("gpu-0", "GPU-o")]),
]


@pytest.fixture(scope="module")
def page():
    return exporter_page(CLUSTER)


def test_the_worked_example_has_three_cards_with_one_and_three_sevenths_held_and_two_pending(shared):
    page = exporter_page(sample_objects(shared))
    assert of_node(page, "n1") == pytest.approx((3, 2 + 4 / 7, 2 + 4 / 7))
    held = {(pod, claim, slices): value for (_, _, pod, claim, _, slices), value in samples(page, "held_cards").items()}
    assert held == pytest.approx({("a", "shared", ""): 0.5, ("b", "shared", ""): 0.5, ("c", "slice", "3"): 3 / 7})
    assert samples(page, "pending_cards") == {("vision", "claim/waiting", "waiting"): 2}


@pytest.mark.parametrize(
    ("node", "cards", "listed", "offered"),
    [
        ("static", 1, 1, 5 / 7),
        ("a30", 1, 2 / 4, 2 / 4),
        ("new-model", 1, 2 / 7, 2 / 7),
        ("tainted", 4, 4, 2),  # the one with a harmless taint, and the held one
        ("lost", 1, 1, 0),
        ("dynamic", 1, 1, 1),
        ("ampere", 1, 1, 1),
        ("dynamic-lost", 1, 1, 3 / 7),
        ("dynamic-half", 1, 1, 4 / 7),  # the four untainted devices all overlap the 4g
        ("vfio", 1, 1, 1),
        ("regenerated", 1, 1, 1),
        ("two-slices", 2, 2, 2),
        (ODD, 1, 1, 1),
    ],
)
def test_each_card_is_installed_once_and_offered_at_most_once(page, node, cards, listed, offered):
    assert of_node(page, node) == pytest.approx((cards, listed, offered))


@pytest.mark.parametrize("node", ["half-listed", "empty", "imex", "unlisted"])
def test_a_node_without_a_whole_list_of_gpus_has_no_count(page, node):
    assert of_node(page, node) == (None, None, None)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (
            "static",
            {
                ("p", "small", "GPU-s", "1"): 2 / 7,
                ("p", "large", "GPU-s", "3"): 3 / 14,
                ("q", "large", "GPU-s", "3"): 3 / 14,
            },
        ),
        ("dynamic", {("p", "dynamic", "GPU-d0", "3"): 3 / 7}),
        ("vfio", {("p", "container", "GPU-v", ""): 0.5, ("q", "vm", "GPU-v", ""): 0.5}),
        ("regenerated", {("p", "on-the-old", "GPU-r1", ""): 1}),
        ("half-listed", {("p", "half-listed", "GPU-h", ""): 1}),
        ("imex", {}),
        (
            "consumers",
            {
                ("claim/nobody", "nobody", "GPU-c0", ""): 1,
                ("p", "mixed", "GPU-c1", ""): 1 / 3,
                ("claim/mixed", "mixed", "GPU-c1", ""): 2 / 3,
            },
        ),
        (
            "unlisted",
            {
                ("p", "unlisted-whole", "", ""): 2,
                ("p", "unlisted-named", "", "3"): 3 / 7,
                ("p", "unlisted-selected", "", "2"): 2 / 7,
            },
        ),
    ],
)
def test_a_held_device_counts_once(page, node, expected):
    assert on(page, "held_cards", node) == pytest.approx({("ml", *key): value for key, value in expected.items()})


def test_claims_that_share_a_device_hold_what_they_reserve_and_those_that_reserve_nothing_hold_the_rest():
    cases = {
        "partial": ([{"memory": "20Gi"}, {"memory": "10240Mi"}], [1 / 4, 1 / 8]),
        "full": ([{"memory": "60Gi"}, {"memory": "21474836480"}], [3 / 4, 1 / 4]),
        "unlimited": ([{"memory": "0"}] * 3, [1 / 3] * 3),
        "mixed": ([{"memory": "40Gi"}, {"memory": "0"}, {"memory": "0"}], [1 / 2, 1 / 4, 1 / 4]),
        "counted": ([{"memory": "0", "shares": "1"}, {"memory": "40Gi", "shares": "1"}], [1 / 4, 1 / 2]),
        "crossed": ([{"memory": "0", "shares": "3"}, {"memory": "60Gi", "shares": "1"}], [1 / 2, 1 / 2]),
    }
    objects = []
    for node, (consumed, _) in cases.items():
        objects.append(resource_slice(node, [shareable("gpu-0", node, shares="shares" in consumed[0] and "4")]))
        objects += [share(f"c{number}", node, **amounts) for number, amounts in enumerate(consumed)]
    page = exporter_page(objects)
    for node, (_, expected) in cases.items():
        assert [value for _, value in sorted(on(page, "held_cards", node).items())] == pytest.approx(expected), node
        assert of_node(page, node) == (1, 1, 1)


def profile(test):
    return {"selectors": selectors(f"{ATTRIBUTES}.profile{test}")}


def first_available(*alternatives):
    return {"name": "r", "firstAvailable": [{"name": f"a{n}", **a["exactly"]} for n, a in enumerate(alternatives)]}


PENDING = {
    "one": ([request()], 1),
    "several": ([request(count=2), request("vfio.gpu.nvidia.com", "s"), request(MIG_CLASS, "t")], 3 + 2 / 7),
    "all": ([request(allocationMode="All")], 2),  # the smaller node's
    "all-instances": ([request(MIG_CLASS, allocationMode="All", **profile(" == '2g.20gb'"))], 4 / 7),
    "any-instance": ([request(MIG_CLASS)], 2 / 7),  # the smallest that is listed
    "profile": ([request(MIG_CLASS, count=2, **profile(' == "3g.40gb"'))], 6 / 7),
    "profile-of-an-a30": ([request(MIG_CLASS, **profile("=='2g.12gb'"))], 2 / 4),
    "profile-unlisted": ([request(MIG_CLASS, **profile(" == '4g.40gb'"))], 4 / 7),
    "profile-prefix": ([request(MIG_CLASS, **profile(".startsWith('3g.')"))], 3 / 7),
    "profile-excluded": ([request(MIG_CLASS, **profile(" != '3g.40gb'"))], 2 / 7),
    "alternatives": ([first_available(request("other"), request(count=4), request(MIG_CLASS))], 4),
    "own-class": ([request("large-gpus", count=2)], 2),
    "own-mig-class": ([request("thirds")], 3 / 7),
    "driver-in-request": ([request("anything", selectors=selectors(f"device.driver == '{DRIVER}'"))], 1),
    "admin": ([request(allocationMode="All", adminAccess=True)], None),
    "imex": ([request("channels")], None),
    "unknown-class": ([request("gpu.example.com")], None),
}


@pytest.fixture(scope="module")
def pending():
    mig = [instance(name, "GPU-m", kind) for name, kind in {"a": "2g.20gb", "b": "2g.20gb", "c": "3g.40gb"}.items()]
    objects = [
        resource_slice("small", [card(f"gpu-{n}", f"GPU-s{n}") for n in range(2)]),
        resource_slice("large", [*(card(f"gpu-{n}", f"GPU-l{n}") for n in range(4)), *mig]),
        resource_slice("a30", [instance("a", "GPU-a30", "2g.12gb", "NVIDIA A30")]),
        device_class("large-gpus", f"device.driver == \"{DRIVER}\" && {ATTRIBUTES}.type == 'gpu'"),
        device_class("thirds", f"{ATTRIBUTES}.type == 'mig' && {ATTRIBUTES}.profile == '3g.40gb'"),
        device_class("channels", f"device.driver == '{IMEX}'"),
        *(pending_claim(name, *requests) for name, (requests, _) in PENDING.items()),
        pending_claim("owned", namespace="other", owner="worker-0"),
        pending_claim("deleted", namespace="other", deletionTimestamp="2026-01-01T00:00:00Z"),
    ]
    return exporter_page(objects)


@pytest.mark.parametrize("name", PENDING)
def test_a_pending_claim_is_sized_in_cards(pending, name):
    assert on(pending, "pending_cards", "ml").get((f"claim/{name}", name)) == pytest.approx(PENDING[name][1])


def test_a_pending_claim_belongs_to_its_pod_and_a_deleted_one_to_nobody(pending):
    assert on(pending, "pending_cards", "other") == {("worker-0", "owned"): 1}


def test_a_pending_claim_on_shared_devices_is_as_large_as_what_it_would_reserve():
    objects = [
        resource_slice("n", [shareable("gpu-0", "GPU-0", shares="8")]),
        pending_claim("default"),
        pending_claim("half", request(capacity={"requests": {"memory": "40Gi"}})),
    ]
    sizes = {claim: value for (_, _, claim), value in samples(exporter_page(objects), "pending_cards").items()}
    assert sizes == {"default": 1 / 8, "half": 1 / 2}


def test_the_specs_own_models_and_pools_size_instances(tmp_path):
    models = {"NVIDIA-Z9": {"memory_gb": 96, "mig_slices": 4, "profiling": True}}
    script = compiled(tmp_path, spec({"z": DRA_POOL | {"model": "NVIDIA-Z9"}}, models=models)).files[SCRIPT].decode()
    objects = [
        resource_slice("n", [instance("a", "GPU-0", "1g.24gb", "NVIDIA Z9")]),
        held_claim("unlisted", "gone", ["gpu-0-mig-2g48gb-5-0"]),
    ]
    page = exporter_page(objects, script)
    assert samples(page, "listed_cards") == {"n": 1 / 4}
    assert list(samples(page, "held_cards").values()) == [2 / 4]


def spoiled(value):
    """Copies of a value, each with one part replaced by something of another type or size."""
    yield from (None, [], {}, "", "\ud800", -1, 10**400, 1.5, True, [None], {"": None})
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for part in spoiled(value[key]):
                changed = copy.copy(value)
                changed[key] = part
                yield changed


def test_an_odd_field_anywhere_leaves_the_other_objects_counted():
    overlapping = instance("a", "GPU-1", "1g.10gb") | {key: dynamic("")[0][key] for key in ["consumesCounters"]}
    choices = first_available(request(MIG_CLASS, count=2, capacity={"requests": {"memory": "1Gi"}}, **profile("")))
    whole = [
        resource_slice("n", [shareable("gpu-0", "GPU-0") | {"taints": taint()}, overlapping]),
        share("c", "n", memory="1Gi"),
        pending_claim("c", choices, owner="p"),
        device_class("c", "true"),
    ]
    odd = [
        {**item, part: {**changed, "name": f"odd-{kind}-{part}-{number}", "namespace": "odd"}}
        if part == "metadata"
        else {**item, part: changed, "metadata": {"name": f"odd-{kind}-{part}-{number}"}}
        for kind, item in enumerate(whole)
        for part in item.keys() & {"metadata", "spec", "status"}
        for number, changed in enumerate(spoiled(item[part]))
        if part != "metadata" or isinstance(changed, dict)
    ]
    assert len(odd) > 500
    page = exporter_page([*odd, resource_slice("good", [card("g", "GPU-g")]), held_claim("good", "good", ["g"], ["p"])])
    assert of_node(page, "good") == (1, 1, 1)
    assert on(page, "held_cards", "good") == {("ml", "p", "good", "GPU-g", ""): 1}
    for figure in ("listed_cards", "held_cards", "pending_cards"):
        assert all(0 < value <= 2 for value in samples(page, figure).values()), figure
