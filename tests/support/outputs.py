"""Reads the files of a compiled spec."""

from pathlib import Path

import yaml

from fleetgen.process import servers


def documents(result, path):
    return list(yaml.load_all(result.files[path], yaml.CSafeLoader))


def manifests(result):
    """Every Kubernetes object of an output."""
    paths = [path for path in result.files if "/manifests/" in path and not path.endswith("kustomization.yaml")]
    return [document for path in paths for document in documents(result, path)]


def unpack(result, folder):
    servers.unpack(result.files, Path(folder))
    return Path(folder)


def under_key(data, key):
    """Yields all that a document has under this key, at any depth."""
    if isinstance(data, dict) and key in data:
        yield data[key]
    for child in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from under_key(child, key)
