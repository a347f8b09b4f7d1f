"""The files for a hosted stack, in the form that promtool and amtool can check."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import yaml

from fleetgen.process import servers
from fleetgen.targets.hosted.alertmanager import ALERTMANAGER_PATH, FROM_ENVIRONMENT
from fleetgen.targets.hosted.rules import RULES_PATH

_ANY_SECRET = "https://secret.invalid/"  # it passes as a URL, a key and a password


def rule_file(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """mimirtool's file without its `namespace`, which promtool refuses.

    Its `query_offset`s go too, since promtool knows them only from 2.53.
    """
    if RULES_PATH not in files:
        return {}
    groups = yaml.load(files[RULES_PATH], getattr(yaml, "CSafeLoader", yaml.SafeLoader))["groups"]
    plain = [{key: value for key, value in group.items() if key != "query_offset"} for group in groups]
    return {RULES_PATH: servers.as_json({"groups": plain})}


def alertmanager_file(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The hosted Alertmanager's configuration, with a stand-in for each secret."""

    def filled(mapping: dict[str, Any]) -> object:
        return _ANY_SECRET if FROM_ENVIRONMENT in mapping else mapping

    if ALERTMANAGER_PATH not in files:
        return {}
    return {ALERTMANAGER_PATH: servers.as_json(json.loads(files[ALERTMANAGER_PATH], object_hook=filled))}
