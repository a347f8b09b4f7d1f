"""`fleetgen bench`, on a stand-in load generator whose server works on four requests at once."""

import csv
import json
import re
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from fleetgen.cli import main
from fleetgen.process.groups import run_group
from tests.support.bench import CALL, bench, environment, generator_calls
from tests.support.commands import script
from tests.support.specs import POOL, spec, write_spec

KEY = "sk-very-secret"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """One sweep of the default steps, with a spec, a key and every format."""
    folder = tmp_path_factory.mktemp("bench")
    inference = {"selector": {"app": "vllm"}, "replicas": 1}
    data = spec({"serve": POOL | {"cost_per_gpu_hour": 1.8}}, {"sources": {"inference": inference}})
    path = write_spec(folder, data | {"accounts": {"currency": "EUR"}})
    outputs = [f"--output={folder}/sweep.{suffix}" for suffix in ("json", "csv", "html")]
    result = bench(folder, path, "--gpus=2", *outputs, FLEETGEN_API_KEY=KEY)
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(folder=folder, result=result, data=json.loads((folder / "sweep.json").read_text()))


def column(data, name):
    return [step[name] for step in data["steps"]]


def test_the_knee_goodput_and_cost(whole):
    data = whole.data
    assert (data["verdict"], data["ending"], data["generator"]) == ("passed", "past-knee", "AIPerf 0.13.0")
    assert column(data, "concurrency") == [1, 2, 4, 8, 16]
    assert column(data, "output_tokens_per_second") == [100, 200, 400, 400, 400]
    assert column(data, "latency_mean_seconds") == [1, 1, 1, 2, 4]
    assert column(data, "good_requests_per_second") == [1, 2, 4, 0, 0]  # from 8 on, the first token takes over 1 s
    assert column(data, "cost_per_million_output_tokens") == [10, 5, 2.5, 2.5, 2.5]  # the GPUs cost 0.001 a second
    assert column(data, "cost_per_million_tokens") == [2.5, 1.25, 0.625, 0.625, 0.625]
    assert (data["knee_concurrency"], data["best_on_target_concurrency"], data["price"]["currency"]) == (4, 4, "EUR")


def test_the_table_and_the_csv(whole):
    assert re.search(
        r"(?m)^ +4 +8 +0 +400.0 +4.000 +1.000 +0.200 +0.0081 +100% +4.000 +2.50 +knee$", whole.result.stdout
    )
    rows = list(csv.DictReader((whole.folder / "sweep.csv").read_text().splitlines()))
    knees = [
        (row["concurrency"], float(row["cost_per_million_output_tokens"])) for row in rows if row["knee"] == "true"
    ]
    assert (len(rows), knees) == (5, [("4", 2.5)])


def test_the_plot_rings_the_knee(whole):
    svg = ElementTree.fromstring(re.search(r"<svg.*?</svg>", (whole.folder / "sweep.html").read_text(), re.S)[0])
    points = [tuple(map(float, point.split(","))) for point in svg.findall("polyline")[-1].get("points").split()]
    (ring,) = svg.findall("circle[@fill='none']")
    assert (float(ring.get("cx")), float(ring.get("cy"))) == points[2]
    (x1, y1), (x2, _), (x4, _), (_, y8), (x16, y16) = points
    assert (x4 - x2, x16, y8 - y16) == pytest.approx((2 * (x2 - x1), x4, 2 * (y1 - y8)), abs=0.3)
    assert y16 < y1
    assert "4: knee" in svg.itertext()


def test_each_step_is_bounded_and_has_fresh_prompts(whole):
    configs = [call["config"] for call in generator_calls(whole.folder)]
    assert len({config["randomSeed"] for config in configs}) == 5
    for concurrency, config in zip((1, 2, 4, 8, 16), configs, strict=True):
        step = config["benchmark"]
        load, timeout = step["profiling"], step["endpoint"]["timeout"]
        assert (load["concurrency"], load["requests"], load["duration"]) == (concurrency, 2 * concurrency, 60)
        assert load["gracePeriod"] > timeout == 120
        assert step["dataset"]["entries"] == load["requests"] + step["warmup"]["requests"]
        assert step["gpuTelemetry"] == step["serverMetrics"] == {"enabled": False}
    assert list((whole.folder / "tmp").iterdir()) == []


def test_the_key_reaches_the_generator_only_in_its_environment(whole):
    call = generator_calls(whole.folder)[0]
    assert call.pop("key") == KEY
    assert call["config"]["benchmark"]["endpoint"]["headers"] == {"Authorization": "Bearer ${FLEETGEN_API_KEY}"}
    assert KEY not in json.dumps(call)


def test_flags_outrank_the_spec_and_a_key_for_another_server_is_not_sent(whole, tmp_path):
    flags = ("--concurrency=1", "--ttft-seconds=.1", "--gpus=0.5", "--cost-per-gpu-hour=3.6", "--format=json")
    result = bench(tmp_path, whole.folder / "fleet.yaml", *flags, OPENAI_API_KEY=KEY)
    data = json.loads(result.stdout)
    assert data["targets"] == {"ttft_seconds": 0.1, "inter_token_seconds": 0.1}
    assert (result.returncode, data["verdict"], column(data, "cost_per_million_output_tokens")) == (1, "failed", [5])
    assert generator_calls(tmp_path)[0]["config"]["benchmark"]["endpoint"]["headers"] == {}


def test_failed_requests_are_reported_without_the_key_and_are_no_throughput(tmp_path):
    (tmp_path / "key").write_text(f"{KEY}\n")
    flags = ("--concurrency=1,4,8", f"--api-key-file={tmp_path}/key", f"-o{tmp_path}/a.json", f"-o{tmp_path}/a.html")
    result = bench(tmp_path, *flags, faults={4: "some-fail"})
    text, page = (tmp_path / "a.json").read_text(), (tmp_path / "a.html").read_text()
    data = json.loads(text)
    assert (result.returncode, data["verdict"], data["ending"]) == (1, "failed", "server-failing")
    assert (column(data, "failed"), column(data, "output_tokens_per_second")) == ([0, 4], [100, 200])
    assert column(data, "good_requests_per_second") == column(data, "cost_per_million_tokens") == [None, None]
    for reason in '2  503 Service Unavailable: {"error": "<b>busy</b>: Bearer <key>"}', "--timeout", "cut short":
        assert reason in result.stdout
    assert KEY not in result.stdout + result.stderr + text + page
    assert "<b>" not in page


def test_a_server_that_answers_nothing_gets_one_step(tmp_path):
    result = bench(tmp_path, "--format=json", f"-o{tmp_path}/a.html", faults={1: "all-fail"})
    data = json.loads(result.stdout)
    assert (result.returncode, data["verdict"], column(data, "failed")) == (1, "could-not-run", [2])
    assert "ConnectionRefusedError" in next(iter(data["steps"][0]["failures"]))


@pytest.mark.parametrize("fault", ["crash", "other-unit", "cancelled", "incomplete"])
def test_a_generator_that_fails_is_no_pass_and_keeps_the_finished_steps(tmp_path, fault):
    result = bench(tmp_path, f"-o{tmp_path}/a.json", faults={2: fault}, FLEETGEN_API_KEY=KEY)
    data = json.loads((tmp_path / "a.json").read_text())
    assert (result.returncode, data["verdict"], data["ending"]) == (1, "could-not-run", "generator-failed")
    assert column(data, "concurrency") == [1]
    assert "[bench/generator]" in result.stderr
    assert ("Failed to load tokenizer <key>" in result.stderr) == (fault == "crash")


def test_without_a_step_earlier_results_stay(tmp_path):
    (tmp_path / "a.json").write_text("earlier")
    result = bench(tmp_path, f"-o{tmp_path}/a.json", faults={1: "crash"})
    assert (result.returncode, result.stdout, (tmp_path / "a.json").read_text()) == (1, "", "earlier")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_finished_steps_and_leaves_no_process(tmp_path, stop):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(120)
        variables = environment(tmp_path, {2: "hang"}, STAND_IN_PORT=str(listener.getsockname()[1]))
        command = [sys.executable, "-m", "fleetgen", *CALL, "--format=json", f"-o{tmp_path}/a.json"]
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as process, listener.accept()[0] as held:
            held.settimeout(120)
            assert held.recv(1) == b"!"
            written_meanwhile = json.loads((tmp_path / "a.json").read_text())
            process.send_signal(stop)
            data = json.loads(process.communicate()[0])
            assert held.recv(1) == b""
    assert (process.returncode, data["verdict"], data["ending"]) == (130, "could-not-run", "interrupted")
    assert column(data, "concurrency") == [1]
    assert written_meanwhile == data
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_generator_that_hangs_is_stopped(tmp_path):
    program = script(tmp_path / "hangs", "sleep 300")
    assert run_group(program, cwd=tmp_path, variables={}, log=tmp_path / "log", timeout=0.05) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("bench", "--model=m"), "required: --url"),
        ((*CALL, f"--url=http://me:{KEY}@127.0.0.1"), "keep credentials out"),
        ((*CALL, f"--url=http://127.0.0.1?key={KEY}"), "give an address"),
        ((*CALL, "--model=${FLEETGEN_API_KEY}"), "without braces"),
        ((*CALL, "--concurrency=1,0"), "from 1 to 4096"),
        ((*CALL, "--step-seconds=inf"), "not a number"),
        ((*CALL, "-ofleet.yaml"), "the name gives the format"),
        ((*CALL, "--gpus=1"), "needs a price"),
        ((*CALL, "--cost-per-gpu-hour=1"), "needs --gpus"),
        ((*CALL, "--pool=serve"), "needs SPEC"),
        ((*CALL, "--record-on=a,"), "the names of nodes"),
        ((*CALL, "--context=east"), "only for --record-on"),
    ],
)
def test_a_wrong_call(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    error = capsys.readouterr().err
    assert message in error
    assert KEY not in error


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ((), "bench/no-generator"),
        (("-onowhere/a.html",), "bench/cannot-write"),
        (("-ofolder.html",), "bench/cannot-write"),
        ((f"--api-key-file={KEY}",), "bench/api-key"),
        (("--api-key-file=header",), "bench/api-key"),
    ],
)
def test_what_is_refused_before_any_load(tmp_path, monkeypatch, capsys, flags, problem):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fleetgen.process.programs.find", lambda _: None)
    (tmp_path / "folder.html").mkdir()
    (tmp_path / "header").write_text(f"Bearer {KEY}")
    assert main([*CALL, *flags]) == 1
    error = capsys.readouterr().err
    assert f"[{problem}]" in error
    assert KEY not in error
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder.html", "header"]
