"""Print the spec's JSON Schema, for completion and hover text in editors."""

from __future__ import annotations

import argparse
import json


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--included", action="store_true", help="the schema of a file under `include`, not of a spec")


def run(options: argparse.Namespace) -> int:
    from fleetgen.commands.schema import editor_schema
    from fleetgen.compiler import all_sections

    print(json.dumps(editor_schema(all_sections(), options.included), indent=2))
    return 0
