"""Runs fleetgen's command line and other programs."""

import subprocess


def script(path, body="exit 0"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def call(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False, **options)
