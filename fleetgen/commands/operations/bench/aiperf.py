"""Has AIPerf, the load generator, send one step's requests, and reads its record of each."""

from __future__ import annotations

import json
import math
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from textwrap import indent
from typing import Any

from fleetgen.commands.operations.bench.load import KEY_VARIABLE, ModelEndpoint, SweepLoad
from fleetgen.commands.operations.bench.steps import ModelAnswer, SentRequest
from fleetgen.problems import Check, RefusedError
from fleetgen.process import programs
from fleetgen.process.groups import run_group
from fleetgen.process.servers import as_json, scratch

NO_GENERATOR = Check("bench/no-generator", "The load comes from AIPerf, a program that is installed separately.")
GENERATOR_FAILED = Check("bench/generator", "A step whose load generator failed says nothing about the server.")

NO_USAGE = "The answer had no token counts: it was cut short, or the server sends no `usage` when it streams"
START_SECONDS = 600  # for AIPerf to start, fetch a tokenizer, make the prompts and write its results

_INSTALL = "pipx install 'aiperf==0.13.*'"
_RESULTS = "results"
_LONGEST_REASON = 200


def find_generator() -> Path:
    if found := programs.find("aiperf"):
        return found
    raise RefusedError(NO_GENERATOR(None, "`aiperf` is not on PATH.", f"Install it, as with `{_INSTALL}`."))


def send_step(
    program: Path, endpoint: ModelEndpoint, load: SweepLoad, concurrency: int
) -> tuple[list[SentRequest], str]:
    """The step's requests, and the generator's name and version."""
    limit = START_SECONDS + load.step_seconds + 2 * load.timeout_seconds  # the warm-up and the last request may hang
    with scratch() as folder:
        (folder / "step.yaml").write_bytes(as_json(_configuration(endpoint, load, concurrency)))
        # Left to itself, AIPerf leaves folders in /tmp, and keeps each step's prompts in the user's home.
        variables = {"TMPDIR": str(folder), "AIPERF_DATASET_MMAP_CACHE_ENABLED": "false"}
        variables[KEY_VARIABLE] = endpoint.key or ""
        log = folder / "aiperf.log"
        status = run_group(
            program, "profile", "--config", "step.yaml", cwd=folder, variables=variables, log=log, timeout=limit
        )
        if status is None:
            raise _failed(f"did not finish in {limit:g} seconds, and was stopped", log, endpoint)
        try:
            return _results(folder / _RESULTS, endpoint, succeeded=status == 0)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            what = f"ended with status {status}" if status else "left results that are incomplete or of another format"
            raise _failed(what, log, endpoint) from None


def _configuration(endpoint: ModelEndpoint, load: SweepLoad, concurrency: int) -> dict[str, object]:
    requests = load.requests(concurrency)
    return {
        "schemaVersion": "2.0",
        "randomSeed": secrets.randbelow(2**31),  # a prompt that was sent before would hit the server's prefix cache
        "benchmark": {
            "model": endpoint.model,
            "tokenizer": {"name": endpoint.tokenizer},
            "endpoint": {
                "url": endpoint.url,
                "type": endpoint.api,
                "streaming": True,
                "timeout": load.timeout_seconds,
                "useLegacyMaxTokens": True,  # older servers ignore `max_completion_tokens`, and would never stop
                "useServerTokenCount": True,
                "extra": {"ignore_eos": True} if load.ignore_eos else {},
                # AIPerf fills the variable in. In `apiKey` it would turn a key of digits into a number.
                "headers": {"Authorization": f"Bearer ${{{KEY_VARIABLE}}}"} if endpoint.key else {},
            },
            "dataset": {
                "type": "synthetic",
                "entries": 1 + requests,
                "sampling": "sequential",
                "prompts": {"isl": load.input_tokens, "osl": load.output_tokens},
            },
            "warmup": {"type": "concurrency", "concurrency": 1, "requests": 1},
            "profiling": {
                "type": "concurrency",
                "concurrency": concurrency,
                "requests": requests,
                "duration": load.step_seconds,
                "gracePeriod": load.timeout_seconds + 10,  # so a request that hangs is recorded, and not dropped
            },
            "artifacts": {"dir": _RESULTS, "summary": ["json"], "records": ["jsonl"]},
            "runtime": {"ui": "none"},
            # These two would call other addresses than the endpoint.
            "gpuTelemetry": {"enabled": False},
            "serverMetrics": {"enabled": False},
        },
    }


def _results(folder: Path, endpoint: ModelEndpoint, succeeded: bool) -> tuple[list[SentRequest], str]:
    with (folder / "profile_export.jsonl").open("rb") as lines:
        records = (json.loads(line) for line in lines if line.strip())
        requests = [_request(r, endpoint) for r in records if r["metadata"]["benchmark_phase"] == "profiling"]
    if not requests:
        raise ValueError("no request was recorded")
    if not any(isinstance(request.outcome, ModelAnswer) for request in requests):
        return requests, ""  # AIPerf then fails, and writes no summary
    summary = json.loads((folder / "profile_export_aiperf.json").read_bytes())
    if not succeeded or summary["was_cancelled"] or not summary["is_complete"]:
        raise ValueError("the run did not end in order")
    return requests, f"AIPerf {summary['aiperf_version']}"


def _request(record: Mapping[str, Any], endpoint: ModelEndpoint) -> SentRequest:
    metadata = record["metadata"]
    start, end = metadata["request_start_ns"] / 1e9, metadata["request_end_ns"] / 1e9
    if error := record.get("error"):
        return SentRequest(start, end, _reason(error, endpoint))
    if metadata["was_cancelled"]:
        return SentRequest(start, end, "The request was cancelled")
    metrics = record["metrics"]
    # AIPerf counts a stream that breaks off as a success. Only a whole one ends with its token counts.
    if not all(metrics.get(f"{side}_sequence_length", {}).get("value") for side in ("input", "output")):
        return SentRequest(start, end, NO_USAGE)
    if end <= start:
        raise ValueError("an answer took no time")
    answer = ModelAnswer(
        input_tokens=int(_figure(metrics["input_sequence_length"], "tokens")),
        output_tokens=int(_figure(metrics["output_sequence_length"], "tokens")),
        ttft_seconds=_figure(metrics["time_to_first_token"], "ms") / 1000,
        latency_seconds=_figure(metrics["request_latency"], "ms") / 1000,
    )
    return SentRequest(start, end, answer)


def _figure(metric: Mapping[str, Any], unit: str) -> float:
    if metric["unit"] != unit or not 0 < metric["value"] < math.inf:
        raise ValueError(f"not a positive figure in {unit}")
    return float(metric["value"])


def _reason(error: Mapping[str, Any], endpoint: ModelEndpoint) -> str:
    if error.get("type") == "TimeoutError":
        return "No whole answer came within --timeout"
    head = " ".join(str(error[key]) for key in ("code", "type") if error.get(key))
    text = endpoint.without_key(f"{head}: {error['message']}")
    text = " ".join(re.sub(r"ConnectionKey\(.*?\), ", "", text).split())  # it would crowd out why a connection failed
    return text if len(text) <= _LONGEST_REASON else f"{text[:_LONGEST_REASON]}…"


def _failed(what: str, log: Path, endpoint: ModelEndpoint) -> RefusedError:
    """Quotes the box in which AIPerf explains a failure, or else the end of its log."""
    text = endpoint.without_key(log.read_text(encoding="utf-8", errors="replace"))
    _, box, explanation = text.rpartition("╭")
    lines = [line for raw in explanation.splitlines() if (line := re.sub("[─│╭╮╰╯]", "", raw).strip())]
    quoted = lines[:8] if box else lines[-8:]
    # The box wraps long words, which could part a key that a server repeated, and so hide it from the mask.
    if endpoint.key and endpoint.key in "".join(lines):
        quoted = []
    cause = f"`aiperf` {what}." + (" It says:\n" + indent("\n".join(quoted), "    ") if quoted else "")
    fix = f"If it lacks the model's tokenizer, give `--tokenizer`. fleetgen is made for what `{_INSTALL}` installs."
    return RefusedError(GENERATOR_FAILED(None, cause, fix))
