"""Applies an output's objects to a real API server without kubectl, whose start costs more than most requests do."""

import http.client
import json
import re
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.outputs import documents


class ObjectId(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str


def sections(result):
    """The README's text under each heading of the second level."""
    parts = re.split(r"(?m)^## (.*)\n", result.files["README.md"].decode())
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def commands_under(result, heading):
    """The first block of commands after a heading of the README, or None if there is no such heading."""
    found = re.search(
        rf"(?ms)^#+ (?:\d+\. )?{re.escape(heading)}\n.*?^```sh\n(.*?)^```", result.files["README.md"].decode()
    )
    return found and found[1]


def apply_lines(text):
    return list(dict.fromkeys(re.findall(r"^kubectl apply --server-side .*-k \S+$", text, re.M)))


def applied_in(result, cluster):
    """The objects that the README's `apply -k` lines send to a cluster."""
    objects = {}
    for line in apply_lines(sections(result)[f"Install in `{cluster}`"]):
        words = line.split()
        namespace, folder = words[words.index("--namespace") + 1], words[-1]
        (kustomization,) = documents(result, f"{folder}/kustomization.yaml")
        files = [f"{folder}/{file}" for file in ("kustomization.yaml", *kustomization["resources"])]
        assert sorted(files) == [path for path in result.files if path.startswith(f"{folder}/")]
        for data in (data for file in files[1:] for data in documents(result, file)):
            assert data["metadata"].get("namespace", namespace) == namespace, "kubectl refuses another namespace"
            key = ObjectId(data["apiVersion"], data["kind"], namespace, data["metadata"]["name"])
            assert key not in objects, "kustomize refuses two objects of one name"
            objects[key] = data
    return objects


class Installer:
    """Sends what `kubectl apply --server-side --validate=strict` would, and skips an object that is there already."""

    def __init__(self, kubeconfig):
        config = json.loads(kubeconfig.read_text())
        server = config["clusters"][0]["cluster"]
        context = ssl.create_default_context(cafile=server["certificate-authority"])
        self._address, self._context = urlsplit(server["server"]).netloc, context
        self._token = config["users"][0]["user"]["token"]
        self._resources, self._applied = {}, {}

    def _request(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self._token}"}
        headers |= {"Content-Type": "application/apply-patch+yaml"} if body else {}
        connection = http.client.HTTPSConnection(self._address, context=self._context)
        try:
            connection.request(method, path, body and json.dumps(body, ensure_ascii=False).encode(), headers)
            response = connection.getresponse()
            return response, response.read()
        finally:
            connection.close()

    def resource(self, key):
        """The server's description of the object's kind."""
        group = f"/apis/{key.api_version}" if "/" in key.api_version else f"/api/{key.api_version}"
        if group not in self._resources:
            listed = json.loads(self._request("GET", group)[1])["resources"]
            self._resources[group] = {r["kind"]: r | {"group": group} for r in listed if "/" not in r["name"]}
        return self._resources[group][key.kind]

    def _path(self, key):
        resource = self.resource(key)
        scope = f"/namespaces/{key.namespace}" if resource["namespaced"] else ""
        return f"{resource['group']}{scope}/{resource['name']}/{key.name}"

    def apply(self, objects):
        """Returns the server's refusal or warning for each object that got one."""
        namespaces = {
            ObjectId("v1", "Namespace", "", name): {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            for name in {key.namespace for key in objects} - {""}
        }
        complaints = {}
        for key, data in (namespaces | objects).items():
            if self._applied.get(path := self._path(key)) != data:
                response, body = self._request("PATCH", f"{path}?fieldManager=kubectl&fieldValidation=Strict", data)
                if response.status < 300 and not response.getheader("Warning"):
                    self._applied[path] = data
                else:
                    complaints[key] = response.getheader("Warning") or json.loads(body)["message"]
        return complaints

    def get(self, key):
        response, body = self._request("GET", self._path(key))
        return json.loads(body) if response.status == 200 else None

    def delete(self, keys):
        for path in map(self._path, keys):
            self._request("DELETE", path)
            self._applied.pop(path, None)
