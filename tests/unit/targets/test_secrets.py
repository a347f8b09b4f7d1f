"""The README creates every Secret that a cluster's files refer to, whatever their stack and however they spell it."""

import re

import pytest

from fleetgen.commands.schema import editor_schema
from fleetgen.compiler import all_sections
from tests.support.specs import POOL, compiled


def secret(name):
    """A reference whose two names can be found in any file."""
    return {"secret": f"zq-{name}-secret", "key": f"zq-{name}-key"}


def login(name, *roles):
    return {role: secret(f"{name}-{role}") for role in roles}


def in_one_secret(name, *roles):
    return {role: {"secret": f"zq-{name}-secret", "key": f"zq-{name}-{role}-key"} for role in roles}


def cluster(mode="managed", **stack):
    vast = {"address": "vast.example.com", **login("vast", "username", "password", "ca")}
    return {
        "gpu_operator": {"version": "v26.7.0"},
        "pools": {"train": POOL},
        "stack": {"mode": mode, **stack},
        "sources": {"storage": {"vast": vast}},
    }


EMAIL = {"to": "a@example.com", "from": "b@example.com", "smarthost": "smtp.example.com:587", "username": "b"}
COMMON = {
    "version": 1,
    "name": "lab",
    "deploy": {"pull_secrets": "zq-pull-secret"},
    "receivers": {
        "all": {
            "slack": {"url": secret("slack")},
            "pagerduty": {"routing_key": secret("pagerduty")},
            "webhook": {"url": secret("webhook")},
            "email": {**EMAIL, "password": secret("email")},
        }
    },
    "notify": "all",
    "gitops": {"repository": "https://git.example.com/a.git", "path": "out", "flux": {"secret": "zq-git-secret"}},
}
INGRESS = {
    "class": "nginx",
    "tls_secret": "zq-tls-secret",
    "annotations": {"nginx.ingress.kubernetes.io/auth-secret": "zq-users-secret"},
}
HUB = {"cluster": "east", "url": "https://hub.example.com", "ingress": INGRESS}
STORE = {"url": "https://store.example.com/api/v1/push"}
SPECS = {
    "thanos": {
        "clusters": {"east": cluster(), "west": cluster("existing")},
        "hub": HUB | {"auth": login("hub", "username", "password", "ca")},
        # One Secret for two purposes must be created by one command.
        "retention": {"backend": "thanos", "bucket": {"secret": "zq-slack-secret", "key": "zq-bucket-key"}},
    },
    "remote": {
        "clusters": {"east": cluster(), "west": cluster("plain")},
        "hub": HUB | {"auth": login("hub", "token")},
        "retention": {
            "backend": "remote_write",
            "datasource": "store",
            "remote_write": STORE | {"auth": login("store", "token", "ca")},
        },
    },
    "alloy": {
        "clusters": {
            "east": cluster(
                "alloy",
                destination={"url": STORE["url"], "auth": in_one_secret("cloud", "username", "password", "ca")},
                kernel_log={"url": "https://logs.example.com/loki/api/v1/push", "auth": in_one_secret("logs", "token")},
            )
        }
    },
}


@pytest.mark.parametrize("name", SPECS)
def test_the_readme_creates_each_secret_and_key_that_a_clusters_files_name_and_no_other(tmp_path, name):
    files = compiled(tmp_path, COMMON | SPECS[name]).files
    installed = [path for path in files if not re.search(r"/(tests|rules)/|/(dashboard|rules)-", path)]
    for own in SPECS[name]["clusters"]:
        folders = (f"clusters/{own}/", *(["fleet/"] if own == "east" else []))
        texts = (files[path].decode() for path in installed if path.startswith(folders))
        named = {word for text in texts for word in re.findall(r"zq-[a-z-]+-(?:secret|key)\b", text)}
        section = files["README.md"].decode().partition(f"## Install in `{own}`")[2].partition("\n## ")[0]
        commands = re.findall(r"(?m)^kubectl create secret \S+ (\S+) --namespace (\S+) (.*)", section)
        created = {word for secret, _, keys in commands for word in (secret, *re.findall(r"=(zq-[a-z-]+)=", keys))}
        assert created == named | {"zq-pull-secret"}  # which is for the pods of your own values too
        assert {"zq-vast-password-secret", "zq-vast-ca-key", "zq-git-secret"} <= named
        assert len(commands) == len({command[:2] for command in commands})
        elsewhere = {(secret, namespace) for secret, namespace, _ in commands if namespace != "monitoring"}
        assert elsewhere - {("zq-pull-secret", "gpu-operator")} == {("zq-git-secret", "flux-system")}


def test_those_specs_use_every_key_of_the_schema_that_names_a_secret():
    def owners(schema, path):
        keys = schema.get("properties", {})
        if any("secret" in key and key != "secrets_folder" for key in keys):
            yield path[:-1] if path[-2:-1] == ("auth",) else path
        for key, child in keys.items():
            yield from owners(child, (*path, key))
        for child in (schema.get("additionalProperties"), schema.get("items")):
            if isinstance(child, dict):
                yield from owners(child, (*path, "*"))

    def given(data, path):
        if not path or not isinstance(data, dict):
            return not path and data is not None
        return any(given(child, path[1:]) for child in (data.values() if path[0] == "*" else [data.get(path[0])]))

    paths = set(owners(editor_schema(all_sections()), ())) - {("clusters", "*", "deploy")}
    assert len(paths) > 10
    assert [path for path in paths if not any(given(COMMON | data, path) for data in SPECS.values())] == []
