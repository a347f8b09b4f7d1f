"""Runs the emitted DRA exporter, against a fake API server or a real one, and builds the objects that it reads."""

import json
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from fleetgen.process.servers import HOST
from fleetgen.promapi.client import Client
from tests.support.servers import http_server, until
from tests.support.specs import POOL, compiled, spec

DRIVER = "gpu.nvidia.com"
MIG_CLASS = "mig.nvidia.com"
DRA_POOL = {**POOL, "selector": {"pool": "claims"}, "allocation": "dra"}
SCRIPT = "clusters/east/dra-exporter.py"


@cache
def emitted_script():
    """The exporter's text, as a cluster with one `dra` pool of H100s gets it."""
    with tempfile.TemporaryDirectory() as folder:
        return compiled(folder, spec({"claims": DRA_POOL})).files[SCRIPT].decode()


def exporter_page(objects, script=None):
    """The page that the emitted script serves for these objects, each of which has a `kind`."""
    with fake_api(objects) as api, running_exporter("--api", api.url, script=script) as exporter:
        return exporter.synced_page()


def samples(page, figure):
    """The samples of `fleetgen_dra_<figure>`, by their label values in the page's order. A lone value is no tuple."""
    found = {}
    for labels, number in re.findall(rf"(?m)^fleetgen_dra_{figure}\{{(.*)\}} (\S+)$", page):
        values = tuple(json.loads(value) for value in re.findall(r'=("(?:[^"\\]|\\.)*")', labels))
        key = values if len(values) > 1 else values[0]
        assert key not in found, f"{figure}{key} is served twice"
        found[key] = float(number)
    return found


def page_series(page):
    """Each series of a page, written as in a promtool test's `input_series`, with its value."""
    lines = (line.rpartition(" ") for line in page.splitlines() if not line.startswith("#"))
    return {series: float(number) for series, _, number in lines}


def sample_objects(shared):
    """The slices and claims of the worked example."""
    lists = json.loads((shared / "real/samples/dra-objects.json").read_text()).values()
    return [
        {"apiVersion": entry["apiVersion"], "kind": entry["kind"].removesuffix("List"), **item}
        for entry in lists
        for item in entry["items"]
    ]


# Objects, in the shapes of resource.k8s.io/v1 and with the attributes of NVIDIA's driver.


def device(name, attributes, **more):
    return {"name": name, "attributes": {key: {"string": value} for key, value in attributes.items()}, **more}


def card(name, uuid, product="NVIDIA H100 80GB HBM3", kind="gpu", **more):
    return device(name, {"type": kind, "uuid": uuid, "productName": product}, **more)


def instance(name, parent, profile, product="NVIDIA H100 80GB HBM3", **more):
    return device(name, {"type": "mig", "parentUUID": parent, "profile": profile, "productName": product}, **more)


def taint(effect="NoSchedule"):
    return [{"key": f"{DRIVER}/xid", "value": "79", "effect": effect}]


def _object(kind, metadata, **body):
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, **body}


def resource_slice(node, devices, name=None, generation=1, count=1, driver=DRIVER):
    pool = {"name": node, "generation": generation, "resourceSliceCount": count}
    body = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    return _object("ResourceSlice", {"name": name or node}, spec=body)


def selectors(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name, expression):
    return _object("DeviceClass", {"name": name}, spec={"selectors": selectors(expression)})


def request(device_class=DRIVER, name="r", **more):
    return {"name": name, "exactly": {"deviceClassName": device_class, **more}}


def pending_claim(name, *requests, namespace="ml", owner=None, **metadata):
    if owner:
        metadata["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod", "name": owner, "uid": f"uid-{owner}"}]
    body = {"devices": {"requests": list(requests) or [request()]}}
    return _object("ResourceClaim", {"name": name, "namespace": namespace, **metadata}, spec=body, status={})


def held_claim(name, node, devices, pods=(), namespace="ml", asked=None, **result):
    """A claim on the named devices of a node. `result` adds fields to each of the allocation's results."""
    results = [{"request": "r", "driver": DRIVER, "pool": node, "device": entry, **result} for entry in devices]
    on_node = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    status = {
        "allocation": {"devices": {"results": results}, "nodeSelector": on_node},
        "reservedFor": [{"resource": "pods", "name": pod, "uid": f"uid-{pod}"} for pod in pods],
    }
    return pending_claim(name, asked or request(count=len(devices)), namespace=namespace) | {"status": status}


# The exporter's process.


@dataclass
class RunningExporter:
    process: subprocess.Popen
    log_file: Path

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def url(self):
        assert self.process.poll() is None, self.log
        return f"http://{HOST}:{until(lambda: re.search(r'on port ([0-9]+)[.]', self.log), 60)[1]}"

    def page(self):
        return Client(self.url).request("metrics").decode()

    def page_when(self, condition, timeout=60):
        try:
            return until(lambda: condition(page := self.page()) and page, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.page()}\n{self.log}") from None

    def synced_page(self):
        return self.page_when(lambda page: "\nfleetgen_dra_synced 1\n" in page)

    def unsynced_page(self):
        return self.page_when(lambda page: "\nfleetgen_dra_synced 0\n" in page)


@contextmanager
def running_exporter(*arguments, script=None, env=None):
    """Runs a script's text, by default the emitted one's, where it can import only the standard library."""
    with tempfile.TemporaryDirectory() as folder:
        file, log_file = Path(folder, "dra-exporter.py"), Path(folder, "log")
        file.write_text(script or emitted_script())
        command = [sys.executable, "-I", "-S", "-W", "error", file, *arguments, "--listen", f"{HOST}:0"]
        with log_file.open("w") as log, subprocess.Popen(command, stderr=log, env=env or {}) as process:
            try:
                yield RunningExporter(process, log_file)
            finally:
                process.kill()


# The fake API server.


@dataclass
class ApiRequest:
    resource: str
    query: dict
    token: str
    at: float

    @property
    def is_watch(self):
        return "watch" in self.query


class FakeApi:
    """Lists and watches as the API server does. It answers 404 for a resource of which it was given no kind.

    `intercept`, given a request and its handler, can answer in the server's place, and then returns True.
    """

    def __init__(self, objects, version):
        self.url, self.version, self.page_size = "", version, 500
        self.requests, self.intercept = [], lambda request, handler: False
        self.lock = threading.RLock()
        self.objects = {"resourceslices": {}, "resourceclaims": {}}
        self.history, self.watches = [], defaultdict(list)
        for item in objects:
            self.put(item)

    def put(self, item, deleted=False, announce=True):
        resource = {"DeviceClass": "deviceclasses"}.get(item["kind"], f"{item['kind'].lower()}s")
        key = item["metadata"].get("namespace"), item["metadata"]["name"]
        with self.lock:
            stored = self.objects.setdefault(resource, {})
            kind = "DELETED" if deleted else "MODIFIED" if key in stored else "ADDED"
            stored[key] = {**item, "metadata": {**item["metadata"], "resourceVersion": str(len(self.history) + 1)}}
            event = {"type": kind, "object": stored.pop(key) if deleted else stored[key]}
            self.history.append((resource if announce else None, event))
            if announce:
                self.send(resource, event)

    def send(self, resource, event):
        """Sends an event to the open watches. None ends them."""
        with self.lock:
            for watch in self.watches[resource]:
                watch.put(event)

    def end_watches(self):
        for resource in self.objects:
            self.send(resource, None)

    def seen(self, resource, watches):
        return [entry for entry in self.requests if entry.resource == resource and entry.is_watch == watches]

    def page(self, resource, query):
        with self.lock:
            items, version = list(self.objects[resource].values()), str(len(self.history))
        start = int(query.get("continue", 0))
        end = start + min(int(query["limit"]), self.page_size) if "limit" in query else len(items)
        more = {"continue": str(end)} if end < len(items) else {}
        return {"metadata": {"resourceVersion": version, **more}, "items": items[start:end]}

    @contextmanager
    def watch(self, resource, query):
        events = queue.SimpleQueue()
        with self.lock:
            for of_resource, event in self.history[int(query.get("resourceVersion", 0)) :]:
                if of_resource == resource:
                    events.put(event)
            self.watches[resource].append(events)
        try:
            yield iter(events.get, None)
        finally:
            with self.lock:
                self.watches[resource].remove(events)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    api: FakeApi

    def do_GET(self):
        url = urlsplit(self.path)
        prefix, _, resource = url.path.rpartition("/")
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        entry = ApiRequest(resource, dict(parse_qsl(url.query)), token, time.monotonic())
        self.api.requests.append(entry)
        if prefix != f"/apis/resource.k8s.io/{self.api.version}" or resource not in self.api.objects:
            self.answer(404)
        elif self.api.intercept(entry, self):
            pass
        elif entry.is_watch:
            with self.api.watch(resource, entry.query) as events:
                self.stream(events)
        else:
            self.answer(200, self.api.page(resource, entry.query))

    def answer(self, code, body=None, headers=()):
        data = json.dumps({"kind": "Status", "code": code} if body is None else body).encode()
        self.send_response(code)
        for name, value in (("Content-Length", len(data)), *headers):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)
        return True

    def stream(self, events):
        """Sends each event in two chunks, since a chunk need not be a line."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            line = json.dumps(event).encode() + b"\n"
            self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (line[:2], line[2:])))
        self.wfile.write(b"0\r\n\r\n")
        return True

    def log_message(self, *_):
        pass


@contextmanager
def fake_api(objects=(), version="v1"):
    api = FakeApi(objects, version)
    try:
        with http_server(type("Handler", (_Handler,), {"api": api})) as api.url:
            yield api
    finally:
        api.end_watches()
