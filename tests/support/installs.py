"""Applies an output's objects to a real API server without kubectl, whose start costs more than most requests do."""

import http.client
import json
import re
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.outputs import documents

# These are most of an output, and have no field that is fixed once it is set. So what they replace does not matter.
_ONLY_VALIDATED = ("ConfigMap", "PrometheusRule")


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
        self._connection = http.client.HTTPSConnection(urlsplit(server["server"]).netloc, context=context)
        self._token = config["users"][0]["user"]["token"]
        self._resources, self._applied, self._validated = {}, {}, set()

    def close(self):
        self._connection.close()

    def _request(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self._token}"}
        if body:
            headers["Content-Type"] = "application/apply-patch+yaml" if method == "PATCH" else "application/json"

        def send():
            self._connection.request(method, path, body, headers)
            response = self._connection.getresponse()
            return response, response.read()

        try:
            return send()
        except (ConnectionError, ssl.SSLEOFError):  # the server closes a connection that has been idle
            self._connection.close()
            return send()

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

    def apply(self, objects, *, store_all=False):
        """Returns the server's refusal or warning for each object that got one.

        Without `store_all`, an object of a kind in `_ONLY_VALIDATED` is created as a dry run, once for each content.
        """
        namespaces = {
            ObjectId("v1", "Namespace", "", name): {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            for name in {key.namespace for key in objects} - {""}
        }
        complaints = {}
        for key, data in (namespaces | objects).items():
            path, body = self._path(key), json.dumps(data, ensure_ascii=False).encode()
            dry = key.kind in _ONLY_VALIDATED and not store_all
            if body in self._validated if dry else self._applied.get(path) == body:
                continue
            method, url = ("POST", f"{path.rpartition('/')[0]}?dryRun=All&") if dry else ("PATCH", f"{path}?")
            response, answer = self._request(method, f"{url}fieldManager=kubectl&fieldValidation=Strict", body)
            if response.status >= 300 or response.getheader("Warning"):
                complaints[key] = response.getheader("Warning") or json.loads(answer)["message"]
            elif dry:
                assert not data.get("immutable"), key
                self._validated.add(body)
            else:
                self._applied[path] = body
        return complaints

    def get(self, key):
        response, body = self._request("GET", self._path(key))
        return json.loads(body) if response.status == 200 else None

    def delete(self, keys):
        for path in map(self._path, keys):
            if self._applied.pop(path, None):
                self._request("DELETE", path)
