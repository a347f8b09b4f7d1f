"""Reading history from a server that fails, limits its queries, or answers in part."""

import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

import pytest

from fleetgen.promapi import history
from fleetgen.promapi.client import Client
from fleetgen.promapi.history import HistoryError, HistoryReader
from tests.support.servers import http_server

NOW = {"status": "success", "data": {"resultType": "scalar", "result": [5, "5"]}}
TOO_MANY = 422, {"error": "query processing would load too many samples into memory in query execution"}


@pytest.fixture(autouse=True)
def without_pauses(monkeypatch):
    monkeypatch.setattr(history, "PAUSES", (0, 0, 0))


@contextmanager
def reading(answer):
    """Yields a reader and its requests. `answer(parameters)` gives a status and a body, or None to hang up."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(dict(parse_qsl(urlsplit(self.path).query)))
            if reply := answer(asked[-1]):
                self.send_response(reply[0])
                self.end_headers()
                self.wfile.write(json.dumps(reply[1]).encode())

        def log_message(self, *_):
            pass

    with http_server(Handler) as url:
        yield HistoryReader(Client(url)), asked


def test_a_passing_failure_is_tried_again():
    replies = iter([None, (429, {}), (503, {}), (200, NOW)])
    with reading(lambda _: next(replies)) as (reader, asked):
        assert reader.now() == 5000
    assert {(request["partial_response"], request["deny_partial_response"]) for request in asked} == {("false", "1")}


@pytest.mark.parametrize(
    ("reply", "attempts", "cause"),
    [
        ((502, {}), 4, "HTTP 502"),
        ((401, {}), 1, "HTTP 401"),
        ((200, NOW | {"warnings": ["no store matched"]}), 1, "partial: no store matched"),
        ((200, NOW | {"isPartial": True}), 1, "partial: some of its storage nodes"),
    ],
)
def test_a_lasting_failure_or_a_partial_answer_is_an_error(reply, attempts, cause):
    with reading(lambda _: reply) as (reader, asked), pytest.raises(HistoryError) as error:
        reader.now()
    assert cause in error.value.cause
    assert len(asked) == attempts


def test_a_query_that_is_too_large_is_read_in_parts_that_have_each_sample_once():
    def answer(request):
        end, length = round(1000 * float(request["time"])), int(re.search(r"\d+", request["query"])[0])
        values = [[time / 1000, "1"] for time in range(499, 900_000, 1000) if end - length <= time <= end]
        data = {"resultType": "matrix", "result": [{"metric": {}, "values": values}]}
        return TOO_MANY if length > 100_000 else (200, {"status": "success", "data": data})

    with reading(answer) as (reader, _):
        (series,) = reader.samples("up", 499, 600_499)
    assert series.times == list(range(499, 600_500, 1000))


def test_a_query_that_no_split_makes_small_enough_is_an_error():
    with reading(lambda _: TOO_MANY) as (reader, _), pytest.raises(HistoryError, match="too many samples"):
        reader.samples("up", 0, 3_600_000)
