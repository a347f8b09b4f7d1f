"""Stands in for `aiperf profile --config FILE`. It sends nothing, and writes results as AIPerf 0.13.0 does.

Its server works on four requests at once, and each takes a second, of which 0.2 pass before the first token. Further
requests wait. STAND_IN_FAULTS maps a concurrency to what goes wrong there. Each call is added to STAND_IN_CALLS.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

START_NS = 1_798_582_145 * 10**9
KEY = os.environ.get("FLEETGEN_API_KEY")
ERRORS = {
    "refused": {"code": 503, "type": "Service Unavailable", "message": f'{{"error": "<b>busy</b>: Bearer {KEY}"}}'},
    "no-server": {
        "type": "ClientConnectorError",
        "message": "ClientConnectorError(ConnectionKey(host='127.0.0.1', port=8000, is_ssl=False, ssl=True, "
        "proxy=None, proxy_auth=None, proxy_headers_hash=None, server_hostname=None), ConnectionRefusedError(111))",
    },
    "timeout": {"type": "TimeoutError", "message": "TimeoutError()", "cause": "CancelledError()"},
}


def record(phase, start, latency, prompts, outcome="", unit="ms"):
    times = {"request_start_ns": START_NS + int(start * 1e9), "request_end_ns": START_NS + int((start + latency) * 1e9)}
    metadata = {**times, "benchmark_phase": phase, "was_cancelled": False}
    if outcome in ERRORS:
        return {"metadata": metadata, "metrics": {}, "error": ERRORS[outcome]}
    metrics = {
        "time_to_first_token": {"value": (latency - 0.8) * 1000, "unit": unit},
        "request_latency": {"value": latency * 1000, "unit": unit},
    }
    if outcome != "cut-short":
        metrics["input_sequence_length"] = {"value": prompts["isl"], "unit": "tokens"}
        metrics["output_sequence_length"] = {"value": prompts["osl"], "unit": "tokens"}
    return {"metadata": metadata, "metrics": metrics}


def hang():
    """Waits for ever, with a child. Both hold one connection to the test, which closes when the last of them ends."""
    with socket.create_connection(("127.0.0.1", int(os.environ["STAND_IN_PORT"]))) as held:
        code = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(300)"
        child = subprocess.Popen([sys.executable, "-c", code], pass_fds=[held.fileno()])
        held.sendall(b"!")
        child.wait()


def main():
    config = json.loads(Path(sys.argv[3]).read_text(encoding="utf-8"))
    with Path(os.environ["STAND_IN_CALLS"]).open("a") as calls:
        print(json.dumps({"arguments": sys.argv, "config": config, "key": KEY}), file=calls)
    step, prompts = config["benchmark"]["profiling"], config["benchmark"]["dataset"]["prompts"]
    concurrency = step["concurrency"]
    fault = json.loads(os.environ["STAND_IN_FAULTS"]).get(str(concurrency))
    if fault == "hang":
        hang()
    if fault == "crash":
        sys.exit(f"Traceback\n╭─ No Standard Tokenizer ─╮\n│ Failed to load tokenizer {KEY} │\n╰─────╯")
    outcomes = {
        "some-fail": ["refused", "refused", "timeout", "cut-short"],
        "all-fail": ["no-server"] * step["requests"],
    }
    failures = dict(enumerate(outcomes.get(fault, ())))
    latency, unit = max(1, concurrency / 4), "ns" if fault == "other-unit" else "ms"
    records = [record("warmup", -30, 30, prompts)] + [
        record("profiling", index // concurrency * latency, latency, prompts, failures.get(index), unit)
        for index in range(step["requests"])
    ]
    folder = Path(config["benchmark"]["artifacts"]["dir"])
    folder.mkdir()
    (folder / "profile_export.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in records))
    if fault == "all-fail":
        sys.exit(f"All {step['requests']} inference request(s) failed; no successful responses were collected.")
    summary = {"aiperf_version": "0.13.0", "was_cancelled": fault == "cancelled", "is_complete": fault != "incomplete"}
    (folder / "profile_export_aiperf.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    main()
