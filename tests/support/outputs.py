"""Reads the files of a compiled spec."""

import pickle
from functools import lru_cache
from pathlib import Path

import yaml

from fleetgen.process import servers


def documents(result, path):
    """The YAML documents of one file of an output. Each call returns a new copy, which a test may change."""
    return pickle.loads(_parsed(result.files[path]))


@lru_cache(maxsize=1024)
def _parsed(text):
    """Outputs have many files in common, and unpickling is far quicker than parsing again."""
    return pickle.dumps(list(yaml.load_all(text, yaml.CSafeLoader)))


def manifests(result):
    """Every Kubernetes object of an output."""
    paths = [path for path in result.files if "/manifests/" in path and not path.endswith("kustomization.yaml")]
    return [document for path in paths for document in documents(result, path)]


def unpack(result, folder):
    servers.unpack(result.files, Path(folder))
    return Path(folder)


def claim_templates(result):
    """The claim templates in an output's manifests and Helm values, by file."""
    paths = [path for path in result.files if "/manifests/" in path or "/values/" in path]
    keys = "volumeClaimTemplate", "volumeClaimTemplates"
    return {
        path: [template for key in keys for template in under_key(documents(result, path), key)]
        for path in paths
        if b"volumeClaimTemplate" in result.files[path]
    }


def under_key(data, key):
    """Yields all that a document has under this key, at any depth."""
    if isinstance(data, dict) and key in data:
        yield data[key]
    for child in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from under_key(child, key)


def operator_bytes(rule_object):
    """The size of a PrometheusRule as the operator writes it: Go's port of libyaml has blocks for several lines."""

    class Dumper(yaml.CSafeDumper):
        pass

    def text(dumper, value):
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style="|" if "\n" in value else None)

    Dumper.add_representer(str, text)
    return len(yaml.dump(rule_object["spec"], Dumper=Dumper, allow_unicode=True).encode())
