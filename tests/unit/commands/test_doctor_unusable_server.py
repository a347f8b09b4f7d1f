"""Doctor explains a server whose answers are not Prometheus' own, and one that does not answer."""

import json
import threading
from dataclasses import replace

import pytest

from fleetgen.commands.doctor import examine
from fleetgen.model.doctor import PrometheusApiError
from fleetgen.promapi.client import Client
from tests.support import POOL, compiled, spec
from tests.support.doctor import assert_finds, proxy


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("plain"), spec({"train": POOL | {"selector": {"pool": "train"}}}))


EMPTY = {"status": "success", "data": {"resultType": "vector", "result": []}}


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        ((200, b"<!DOCTYPE html><title>Grafana</title>"), "an HTML page, not as Prometheus' API does"),
        ((502, b"<html>Bad gateway</html>"), "HTTP 502 with an HTML page"),
        ((302, b"", ("Location", "/login?state=1")), "redirects to /login (HTTP 302)"),
        ((422, b'{"status": "error", "error": "too many samples"}'), "HTTP 422 with `too many samples`"),
        ((200, json.dumps(EMPTY | {"warnings": ["store 2 is down"]}).encode()), "partial: store 2 is down"),
        ((200, b'{"status": "succ', ("Content-Length", "900")), "broke off"),
        ((200, b'{"status": "success", "data": 7}'), "not the result of a query"),
        ((200, json.dumps(EMPTY).encode()), "not shaped as Prometheus' are"),
    ],
)
def test_an_unusable_answer_gets_a_plain_message(plain, answer, says):
    with proxy(lambda request: answer) as url:
        first, *others = examine(plain, plain.plan.clusters[0], Client(url))
    assert_finds(first, "broken", says)
    assert {layer.status for layer in others} == {"skipped"}


def test_silence_and_a_closed_port_get_plain_messages():
    released = threading.Event()
    with proxy(lambda request: released.wait(60) and (200, b"")) as url:
        with pytest.raises(PrometheusApiError, match=r"did not answer in 0\.2 seconds"):
            replace(Client(url), timeout=0.2).query("up")
        released.set()
    with pytest.raises(PrometheusApiError, match="Nothing answers there"):
        Client(url).query("up")
