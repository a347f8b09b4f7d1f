"""Two clusters for the commands that act on one, each with the methods of KubeClient, and objects to put in them.

FakeCluster is in memory. RealCluster is a kube-apiserver, reached without kubectl, which is quicker. Neither has a
kubelet or controllers, so a test plays those with `set_status` and `remove`.
"""

import copy
import itertools
import json
import ssl
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest

from fleetgen.commands.operations.cluster import KubeClient, KubernetesError
from tests.support.kubernetes import api_server

GROUPS = {"jobs.batch": "batch/v1", "poddisruptionbudgets.policy": "policy/v1"}


def kind_of(item):
    group = item["apiVersion"].rpartition("/")[0]
    return f"{item['kind'].lower()}s.{group}".rstrip(".")


def node(name, labels=None, gpus=8, **spec):
    resources = {"nvidia.com/gpu": str(gpus)}
    status = {"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"name": name, "labels": dict(labels or {})}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}


def pod(name, namespace, on, gpus=1, owner="Job", phase="Running", ready=True, **metadata):
    """A pod on the node `on`. `owner` is its controller's kind, or None."""
    if owner:
        version = "batch/v1" if owner == "Job" else "apps/v1"
        reference = {"apiVersion": version, "kind": owner, "name": name.rpartition("-")[0] or name, "uid": "1"}
        metadata = {"ownerReferences": [reference | {"controller": True}], **metadata}
    container = {
        "name": "main",
        "image": "none",
        "resources": {"limits": {"nvidia.com/gpu": str(gpus)}} if gpus else {},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, **metadata},
        "spec": {"nodeName": on, "containers": [container]},
        "status": {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]},
    }


def merged(old, changes):
    """The result of a JSON merge patch."""
    if not isinstance(changes, dict):
        return copy.deepcopy(changes)
    new = dict(old) if isinstance(old, dict) else {}
    for key, value in changes.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = merged(new.get(key), value)
    return new


class FakeCluster:
    """`before(verb, kind, name)` runs before each request: set it to play a controller, or to raise.

    `writes` lists the requests that changed something, and `pod_logs` has what `logs` gives, by namespace and pod.
    """

    def __init__(self, *items):
        self.objects, self.pod_logs, self.writes, self._numbers = {}, {}, [], itertools.count(1)
        self.before = lambda verb, kind, name: None
        self.add(*items)

    def add(self, *items):
        for item in items:
            number = next(self._numbers)
            name = item["metadata"].get("name") or f"{item['metadata']['generateName']}{number}"
            stored = merged(item, {"metadata": {"name": name, "uid": f"uid-{number}", "resourceVersion": str(number)}})
            self.objects[kind_of(item), item["metadata"].get("namespace"), name] = stored
        return copy.deepcopy(stored) if items else None

    def set_status(self, kind, name, status, namespace=None):
        self.change(kind, name, {"status": status}, namespace)

    def change(self, kind, name, changes, namespace=None):
        """A patch by someone else, which `before` and `writes` do not see."""
        new = merged(self.objects[kind, namespace, name], changes)
        new = merged(new, {"metadata": {"resourceVersion": str(next(self._numbers))}})
        self.objects[kind, namespace, name] = new
        return copy.deepcopy(new)

    def remove(self, kind, name, namespace=None):
        self.objects.pop((kind, namespace, name), None)

    def get(self, kind, name, namespace=None):
        self.before("get", kind, name)
        return copy.deepcopy(self.objects.get((kind, namespace, name)))

    def list(self, kind, namespace=None, *, labels="", fields=""):
        self.before("list", kind, "")
        return tuple(
            copy.deepcopy(item)
            for (its_kind, its_namespace, _), item in self.objects.items()
            if its_kind == kind and namespace in (None, its_namespace) and _selected(item, labels, fields)
        )

    def create(self, item):
        kind, name = kind_of(item), item["metadata"].get("name", "")
        self.before("create", kind, name)
        if (kind, item["metadata"].get("namespace"), name) in self.objects:
            raise KubernetesError(f"create {name}", 409, f'{kind} "{name}" already exists')
        self.writes.append(("create", kind, name))
        return self.add(item)

    def patch(self, kind, name, changes, namespace=None, *, version=None):
        self.before("patch", kind, name)
        if version not in (None, self._existing(kind, name, namespace)["resourceVersion"]):
            raise KubernetesError(f"change {name}", 409, "the object has been modified")
        self.writes.append(("patch", kind, name))
        return self.change(kind, name, changes, namespace)

    def delete(self, kind, name, namespace=None):
        self.before("delete", kind, name)
        if gone := self.objects.pop((kind, namespace, name), None):
            self.writes.append(("delete", kind, name))
            for key, item in list(self.objects.items()):
                if any(o.get("uid") == gone["metadata"]["uid"] for o in item["metadata"].get("ownerReferences", ())):
                    del self.objects[key]

    def logs(self, pod, namespace, container=None):
        self.before("logs", "pods", pod)
        self._existing("pods", pod, namespace)
        return self.pod_logs.get((namespace, pod), "")

    def evict(self, pod, namespace, uid, *, dry_run=False):
        """Always agrees, and marks the pod as terminating. Disruption budgets need the real server."""
        self.before("evict", "pods", pod)
        if self._existing("pods", pod, namespace)["uid"] != uid:
            raise KubernetesError(f"evict {pod}", 409, "Precondition failed")
        if not dry_run:
            self.writes.append(("evict", "pods", pod))
            self.change("pods", pod, {"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}, namespace)

    def _existing(self, kind, name, namespace):
        if (kind, namespace, name) not in self.objects:
            raise KubernetesError(f"find {name}", 404, f'{kind} "{name}" not found')
        return self.objects[kind, namespace, name]["metadata"]


def _selected(item, labels, fields):
    """Knows the terms `key` and `key=value`."""
    own = item["metadata"].get("labels", {})
    for key, equals, value in (term.partition("=") for term in labels.split(",") if term):
        if key not in own or (equals and own[key] != value):
            return False
    for path, _, value in (term.partition("=") for term in fields.split(",") if term):
        found = item
        for key in path.split("."):
            found = found.get(key, {})
        if found != value:
            return False
    return True


class RealCluster:
    """The administrator's view of a real server. `kubectl` is the product's client of the same server."""

    def __init__(self, kubeconfig):
        self.kubeconfig, self.kubectl = kubeconfig, KubeClient(kubeconfig)
        self._config = json.loads(kubeconfig.read_text())
        cluster, self._token = self._config["clusters"][0]["cluster"], self._config["users"][0]["user"]["token"]
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=cluster["certificate-authority"]))
        self._url, self._opener = cluster["server"], urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
        self._namespaces = {None}

    def request(self, method, kind, name="", namespace=None, body=None, **query):
        plural, _, group = kind.partition(".")
        root = f"/apis/{GROUPS.get(kind, f'{group}/v1')}" if group else "/api/v1"
        path = "/".join(filter(None, [root, namespace and f"namespaces/{namespace}", plural, name]))
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": form}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self._url}{path}?{urlencode(query)}", data, headers, method=method)
        try:
            with self._opener.open(request, timeout=60) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            with error:
                raise KubernetesError(f"{method} {path}", error.code, json.load(error)["message"]) from None

    def add(self, *items):
        """Creates each object with its status, and first its namespace and that namespace's default account."""
        for item in items:
            kind, namespace = kind_of(item), item["metadata"].get("namespace")
            self.namespace(namespace)
            stored = self.create(item)
            if "status" in item:
                stored = self.set_status(kind, stored["metadata"]["name"], item["status"], namespace)
        return stored

    def namespace(self, name):
        if name not in self._namespaces:
            self._namespaces.add(name)
            if not self.get("namespaces", name):
                self.request("POST", "namespaces", body={"metadata": {"name": name}})
            self.request("POST", "serviceaccounts", namespace=name, body={"metadata": {"name": "default"}})

    def set_status(self, kind, name, status, namespace=None):
        return self.request("PATCH", kind, f"{name}/status", namespace, {"status": status})

    def remove(self, kind, name, namespace=None):
        """Deletes at once, as the kubelet does when a pod's containers have stopped."""
        self.request("DELETE", kind, name, namespace, gracePeriodSeconds=0, propagationPolicy="Background")

    def get(self, kind, name, namespace=None):
        found = self.list(kind, namespace, fields=f"metadata.name={name}")
        return found[0] if found else None

    def list(self, kind, namespace=None, *, labels="", fields=""):
        return tuple(self.request("GET", kind, "", namespace, labelSelector=labels, fieldSelector=fields)["items"])

    def create(self, item):
        return self.request("POST", kind_of(item), "", item["metadata"].get("namespace"), item)

    def patch(self, kind, name, changes, namespace=None, *, version=None):
        changes = changes | {
            "metadata": changes.get("metadata", {}) | ({"resourceVersion": version} if version else {})
        }
        return self.request("PATCH", kind, name, namespace, changes)

    change = patch

    def kubeconfig_of(self, account, namespace):
        """The path of a kubeconfig that has only the rights of a service account."""
        token = self.request("POST", "serviceaccounts", f"{account}/token", namespace, {"spec": {}})["status"]["token"]
        path = self.kubeconfig.with_name(f"kubeconfig-{account}")
        path.write_text(json.dumps(self._config | {"users": [{"name": "test", "user": {"token": token}}]}))
        return path


@contextmanager
def real_cluster(program, folder):
    """Yields a RealCluster. It takes seconds to start, so share one among a file's tests."""
    for name in ("etcd", "kube-apiserver", "kubectl"):
        program(name)
    with api_server(folder) as kubeconfig, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECACHEDIR", str(folder / "cache"))
        yield RealCluster(kubeconfig)
