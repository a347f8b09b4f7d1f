"""Starts and ends faults in a simulator that is already running, for `--break` and `--heal`."""

from __future__ import annotations

import json
import urllib.parse

from fleetgen.commands.simulate.scrapes import CONTROL_PORT_LABEL
from fleetgen.model.doctor import PrometheusApiError
from fleetgen.problems import Check, Problem, RefusedError
from fleetgen.process.servers import HOST
from fleetgen.promapi.client import Client

NOT_RUNNING = Check("simulate/not-running", "`--break` and `--heal` act on a simulator that runs on this machine.")


def send_command(port: int, verb: str, fault: str) -> list[str]:
    """Tells the simulator whose Prometheus is at `port` to `break` or `heal` a fault, and returns its reply's lines.

    A discovered label of one of that Prometheus' targets gives the port on which the simulator takes commands.
    """
    try:
        targets = Client(f"http://{HOST}:{port}", timeout=30).api("targets", state="active")["activeTargets"]
        control_port = max(target["discoveredLabels"].get(CONTROL_PORT_LABEL, "") for target in targets)
        control = Client(f"http://{HOST}:{int(control_port)}")
        answer = json.loads(control.request(urllib.parse.quote(f"{verb}/{fault}", errors="replace"), method="PUT"))
        problems, lines = [Problem(**problem) for problem in answer.get("problems", ())], list(answer.get("lines", ()))
    except (PrometheusApiError, AttributeError, LookupError, TypeError, ValueError):
        fix = "Start `fleetgen simulate SPEC`, wait for its `Prometheus:` line, and give the same `--port`."
        raise RefusedError(NOT_RUNNING(None, f"No simulator is ready at port {port}.", fix)) from None
    if problems:
        raise RefusedError(*problems)
    return lines
