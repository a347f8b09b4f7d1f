"""Runs fleetgen's command line and other programs."""

import subprocess
import sys


def script(path, body="exit 0"):
    """Writes a shell script that stands in for a program."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def call(*command, **options):
    """Runs a program to its end, whatever its exit status, and captures what it prints."""
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False, **options)


def fleetgen(*arguments, **options):
    """Runs the command as a user would."""
    command = [sys.executable, "-m", "fleetgen", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
