"""Sweep the load on an OpenAI-compatible endpoint, and find its knee, its goodput and the cost of its tokens.

The load comes from AIPerf, which must be on PATH. It slows the endpoint's other callers. An API key is read from
--api-key-file or FLEETGEN_API_KEY. The exit status is 0 only if the verdict is `passed`.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fleetgen.cli import kubernetes
from fleetgen.cli.accounts import add_format
from fleetgen.cli.messages import progress, report
from fleetgen.cli.signals import interrupt_on_signals
from fleetgen.problems import Problem, RefusedError, refuse_errors

if TYPE_CHECKING:
    from fleetgen.commands.operations.bench.steps import LatencyTargets, ServingPrice
    from fleetgen.commands.operations.bench.sweep import LoadSweep

_MOST_IN_FLIGHT = 4096
_SUFFIXES = (".txt", ".json", ".csv", ".html")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "spec", metavar="SPEC", type=Path, nargs="?", help="a fleet's YAML file, for targets and prices"
    )
    add_format(parser)
    text = "also keep the results here, after each step: a .txt, .json, .csv or .html file. It may be repeated"
    parser.add_argument("-o", "--output", metavar="FILE", type=_output, action="append", default=[], help=text)

    add = parser.add_argument_group("the endpoint").add_argument
    add("--url", type=_url, required=True, help="the server's address, with or without /v1")
    add("--model", metavar="NAME", type=_plain, required=True, help="the model, as the server names it")
    add("--tokenizer", metavar="NAME", type=_plain, help="a folder or Hugging Face name, to size prompts (the model)")
    add("--api", choices=("chat", "completions"), default="chat", help="which API to call (chat)")
    add("--api-key-file", metavar="FILE", type=Path, help="a file with the API key")

    add = parser.add_argument_group("the load").add_argument
    text = "the requests in flight at each step (1,2,4,8,16,32,64)"
    add("--concurrency", metavar="N,N", type=_steps, default=(1, 2, 4, 8, 16, 32, 64), help=text)
    add("--rounds", metavar="N", type=_count(1000), default=20, help="a step's requests for each one in flight (20)")
    add("--step-seconds", metavar="SECONDS", type=_amount, default=60, help="when a step stops sending (60)")
    add("--timeout", metavar="SECONDS", type=_amount, default=120, help="the limit for each whole request (120)")
    add("--input-tokens", metavar="N", type=_count(10**6), default=512, help="the length of a prompt (512)")
    add("--output-tokens", metavar="N", type=_count(10**6), default=128, help="the length of an answer (128)")
    add("--allow-eos", action="store_true", help="let answers end early, for a server that refuses `ignore_eos`")

    add = parser.add_argument_group("goodput and cost; a flag outranks the spec").add_argument
    add("--ttft-seconds", metavar="SECONDS", type=_amount, help="the target for the time to the first token")
    add("--inter-token-seconds", metavar="SECONDS", type=_amount, help="the target for the mean gap between tokens")
    add("--gpus", metavar="N", type=_amount, help="the physical GPUs behind the endpoint; a slice is a fraction")
    add("--pool", metavar="[CLUSTER/]POOL", help="the spec's pool that has those GPUs")
    add("--cost-per-gpu-hour", metavar="PRICE", type=_amount, help="in the spec's currency, or else USD")

    text = "label these nodes with the verdict and the time, for the overview dashboard"
    parser.add_argument("--record-on", metavar="NODE,NODE", type=_nodes, action="extend", default=[], help=text)
    kubernetes.add_access(parser)


def _url(text: str) -> str:
    from fleetgen.promapi.access import address

    if "@" in text:
        raise argparse.ArgumentTypeError("keep credentials out of the address: use --api-key-file")
    try:
        return _plain(address(text))
    except ValueError:
        raise argparse.ArgumentTypeError("give an address such as http://localhost:8000, without `?` or `#`") from None


def _plain(text: str) -> str:
    if not text.strip() or not text.isprintable() or re.search("[{}]", text):
        raise argparse.ArgumentTypeError("give printable text without braces, which AIPerf would read as a template")
    return text


def _count(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"`{text}` is not a whole number from 1 to {most}")
        return int(text)

    return parse


def _steps(text: str) -> tuple[int, ...]:
    return tuple(sorted({_count(_MOST_IN_FLIGHT)(part.strip()) for part in text.split(",")}))


def _nodes(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(re.fullmatch("[a-z0-9][-.a-z0-9]*", name) for name in names):
        raise argparse.ArgumentTypeError("give the names of nodes, with commas between them")
    return names


def _amount(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,5}|[0-9]{0,5}\.[0-9]{1,9}", text) or not float(text):
        raise argparse.ArgumentTypeError(f"`{text}` is not a number above 0 and below 100000")
    return float(text)


def _output(text: str) -> Path:
    if Path(text).suffix.lower() not in _SUFFIXES:
        raise argparse.ArgumentTypeError(f"the name gives the format, so end it in one of {', '.join(_SUFFIXES)}")
    return Path(text)


def run(options: argparse.Namespace) -> int:
    from fleetgen.commands.operations.bench.aiperf import find_generator
    from fleetgen.commands.operations.bench.forms import check_writable, formatted
    from fleetgen.commands.operations.bench.node_labels import labellable_nodes, record

    if (options.kubeconfig or options.context) and not options.record_on:
        options.wrong_call("--kubeconfig and --context are only for --record-on")
    sweep = _planned(options)
    check_writable(options.output)
    program = find_generator()
    cluster = kubernetes.client(options)
    nodes = labellable_nodes(cluster, options.record_on)
    interrupt_on_signals()
    sweep, problems = _climb(program, sweep, options.output)
    if sweep.steps:
        print(formatted(sweep, options.format), end="", flush=True)
    if sweep.ending == "interrupted":
        report(problems)
        return 130
    problems += record(cluster, nodes, sweep.verdict[0], int(time.time()))
    report(problems)
    return 0 if sweep.verdict[0] == "passed" and not problems else 1


def _climb(program: Path, sweep: LoadSweep, files: list[Path]) -> tuple[LoadSweep, list[Problem]]:
    """Runs the steps. Whatever ends them, those that finished are returned."""
    from fleetgen.commands.operations.bench.aiperf import send_step
    from fleetgen.commands.operations.bench.document import step_line
    from fleetgen.commands.operations.bench.steps import measure

    problems: list[Problem] = []
    try:
        while concurrency := sweep.next_concurrency:
            with progress(f"Concurrency {concurrency}"):
                requests, generator = send_step(program, sweep.endpoint, sweep.load, concurrency)
            sweep = sweep.with_step(measure(concurrency, requests, sweep.targets, sweep.price), generator)
            _keep(sweep, files)
            print(step_line(sweep.steps[-1]), file=sys.stderr, flush=True)
    except RefusedError as error:
        sweep, problems = replace(sweep, generator_failed=True), list(error.problems)
    except KeyboardInterrupt:
        pass
    return sweep, [*problems, *_keep(sweep, files)]


def _keep(sweep: LoadSweep, files: list[Path]) -> tuple[Problem, ...]:
    """Without a step the files stay as they were. One that cannot be written does not stop the sweep."""
    from fleetgen.commands.operations.bench.forms import write_files

    try:
        write_files(sweep, files if sweep.steps else ())
    except RefusedError as error:
        return error.problems
    return ()


def _planned(options: argparse.Namespace) -> LoadSweep:
    from fleetgen.commands.operations.bench.load import ModelEndpoint, SweepLoad, read_key
    from fleetgen.commands.operations.bench.sweep import LoadSweep

    now = int(time.time())
    targets, price = _terms(options, now)
    tokenizer = options.tokenizer or options.model
    if os.path.isdir(tokenizer):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        tokenizer = str(Path(tokenizer).absolute())  # AIPerf runs in another folder
    endpoint = ModelEndpoint(options.url, options.model, options.api, tokenizer, read_key(options.api_key_file))
    load = SweepLoad(
        concurrencies=options.concurrency,
        rounds=options.rounds,
        step_seconds=options.step_seconds,
        timeout_seconds=options.timeout,
        input_tokens=options.input_tokens,
        output_tokens=options.output_tokens,
        ignore_eos=not options.allow_eos,
    )
    return LoadSweep(endpoint, load, targets, price, now)


def _terms(options: argparse.Namespace, now: int) -> tuple[LatencyTargets, ServingPrice | None]:
    from fleetgen.commands.operations.bench.from_spec import price_of, serving_pools, targets_of
    from fleetgen.commands.operations.bench.steps import LatencyTargets, ServingPrice
    from fleetgen.compiler import all_sections
    from fleetgen.load import load
    from fleetgen.spec.sections.accounts import ACCOUNTS, DEFAULT_CURRENCY

    ttft, gap, rate = options.ttft_seconds, options.inter_token_seconds, options.cost_per_gpu_hour
    currency = DEFAULT_CURRENCY
    if rate and not options.gpus:
        options.wrong_call("--cost-per-gpu-hour needs --gpus")
    if options.spec:
        fleet, problems = load(options.spec, all_sections())
        refuse_errors(problems)
        pools, currency = serving_pools(fleet, options.pool), ACCOUNTS.of(fleet).currency
        if not (ttft and gap):
            targets = targets_of(pools)
            ttft, gap = ttft or targets.ttft_seconds, gap or targets.inter_token_seconds
        if options.gpus and not rate:
            rate = price_of(pools, now)
    elif options.pool:
        options.wrong_call("--pool needs SPEC")
    elif options.gpus and not rate:
        options.wrong_call("--gpus needs a price: give SPEC or --cost-per-gpu-hour")
    return LatencyTargets(ttft, gap), ServingPrice(options.gpus, rate, currency) if options.gpus else None
