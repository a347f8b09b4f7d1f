"""How the emitted DRA exporter follows a fake API server, and what it serves while it cannot."""

import itertools
import json
import re
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager

import pytest

from fleetgen.process.servers import HOST
from fleetgen.promapi.client import Client
from tests.support.dra import (
    DRIVER,
    card,
    emitted_script,
    fake_api,
    held_claim,
    instance,
    page_series,
    pending_claim,
    resource_slice,
    running_exporter,
    samples,
)
from tests.support.servers import until

pytestmark = pytest.mark.long(seconds=20)

CLAIMS = "resourceclaims"
SLICE = resource_slice("n", [card("gpu-0", "GPU-0"), instance("small", "GPU-1", "3g.40gb")])
OBJECTS = [SLICE, pending_claim("first")]
UNSYNCED = {"fleetgen_dra_synced": 0}


def hurried(**seconds):
    """The script with shorter waits."""
    script = emitted_script()
    for name, value in {"GRACE": 0.3, "MAX_BACKOFF": 0.2, **seconds}.items():
        script, count = re.subn(rf"(?m)^{name}_SECONDS = \d+", f"{name}_SECONDS = {value}", script)
        assert count == 1, name
    return script


@contextmanager
def following(*arguments, objects=OBJECTS, script=None):
    """Yields the server and the exporter, once that watches both resources."""
    with fake_api(objects) as api, running_exporter("--api", api.url, *arguments, script=script) as exporter:
        until(lambda: api.watches[CLAIMS] and api.watches["resourceslices"], 60)
        exporter.synced_page()
        yield api, exporter


def waiting(page):
    return {claim for _, _, claim in samples(page, "pending_cards")}


def once(answer, when=lambda request: request.resource == CLAIMS):
    """An `intercept` that answers the first matching request."""
    answers = [answer]
    return lambda request, handler: bool(when(request) and answers and answers.pop()(handler))


def test_changes_arrive_by_the_watch_which_resumes_from_the_last_bookmark():
    with following() as (api, exporter):
        api.put(pending_claim("second"))
        exporter.page_when(lambda page: waiting(page) == {"first", "second"})
        api.put(held_claim("first", "n", ["gpu-0"], ["p"]))
        api.put(pending_claim("second"), deleted=True)
        page = exporter.page_when(lambda page: not waiting(page))
        assert samples(page, "held_cards") == {("n", "ml", "p", "first", "GPU-0", ""): 1}

        api.send(CLAIMS, {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "900"}}})
        api.send(CLAIMS, None)
        first, second = until(lambda: len(watches := api.seen(CLAIMS, watches=True)) == 2 and watches)
        assert [first.query["resourceVersion"], second.query["resourceVersion"]] == ["2", "900"]
        assert first.query["allowWatchBookmarks"] == "true"
        assert len(api.seen(CLAIMS, watches=False)) == 1
        assert exporter.page() == page


def test_holdings_outlive_their_slices_and_the_node_then_has_no_count():
    with following(objects=[SLICE, held_claim("c", "n", ["small"], ["p"])]) as (api, exporter):
        api.put(SLICE, deleted=True)
        exporter.page_when(lambda page: not samples(page, "cards"))
        held = 'fleetgen_dra_held_cards{node="n",namespace="ml",pod="p",claim="c",UUID="GPU-1",slices="3"}'
        assert page_series(exporter.page()) == pytest.approx({"fleetgen_dra_synced": 1, held: 3 / 7})
        api.put(SLICE)
        exporter.page_when(lambda page: samples(page, "cards") == {"n": 2})


@pytest.mark.parametrize("expiries", [0, 1, 99])
def test_a_list_is_read_in_pages_and_starts_again_if_its_token_expires(expiries):
    gone = pending_claim("gone")  # on the first page, and deleted before the token expires
    names, left = {f"c{number}" for number in range(7)}, iter(range(expiries))

    def expire(request, handler):
        if "continue" in request.query and next(left, None) is not None:
            api.put(gone, deleted=True)
            return handler.answer(410)
        return False

    with fake_api([*([gone] if expiries else []), *map(pending_claim, names)]) as api:
        api.page_size, api.intercept = 3, expire
        with running_exporter("--api", api.url) as exporter:
            assert waiting(exporter.synced_page()) == names
    asked = [(entry.query.get("limit"), entry.query.get("continue")) for entry in api.seen(CLAIMS, watches=False)]
    pages = [("500", None), ("500", "3"), ("500", "6")]
    assert asked == {0: pages, 1: pages[:2] + pages, 99: pages[:2] * 2 + [(None, None)]}[expiries]


def test_no_figures_are_served_before_the_last_page():
    release = threading.Event()
    with fake_api([SLICE, pending_claim("a"), pending_claim("b")]) as api:
        api.page_size, api.intercept = 1, lambda request, _: "continue" in request.query and not release.wait(60)
        with running_exporter("--api", api.url) as exporter:
            until(lambda: len(api.seen(CLAIMS, watches=False)) == 2 and api.watches["resourceslices"])
            assert page_series(exporter.page()) == UNSYNCED
            release.set()
            assert waiting(exporter.synced_page()) == {"a", "b"}


def test_an_expired_version_or_a_garbled_event_leads_to_a_new_list():
    expired = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}}
    with following(script=hurried()) as (api, exporter):
        for name, event in {"event": expired, "garbled": ["not an event"]}.items():
            api.put(pending_claim(name), announce=False)
            api.send(CLAIMS, event)
            exporter.page_when(lambda page, name=name: name in waiting(page))
            until(lambda: len(api.seen(CLAIMS, watches=True)) == len(api.seen(CLAIMS, watches=False)))
        api.put(pending_claim("first"), deleted=True, announce=False)
        api.intercept = once(lambda handler: handler.answer(410), lambda request: request.is_watch)
        api.put(pending_claim("last"))
        api.send(CLAIMS, None)
        exporter.page_when(lambda page: waiting(page) == {"event", "garbled", "last"})
        assert exporter.log.count("answered 410") == 2


def test_it_waits_as_long_as_a_429_asks():
    with fake_api(OBJECTS) as api:
        api.intercept = once(lambda handler: handler.answer(429, headers=[("Retry-After", 1)]))
        with running_exporter("--api", api.url) as exporter:
            assert waiting(exporter.synced_page()) == {"first"}
    refused, repeated = api.seen(CLAIMS, watches=False)
    assert repeated.at - refused.at >= 1


def test_a_rotated_token_is_read_from_its_file_and_no_token_is_logged(tmp_path):
    (file := tmp_path / "token").write_text("old-secret\n")
    with following("--token-file", file, script=hurried()) as (api, exporter):
        assert {request.token for request in api.requests} == {"old-secret"}
        api.intercept = lambda r, handler: r.token != "new-secret" and handler.answer(401, {"message": r.token})
        api.end_watches()
        exporter.unsynced_page()
        file.write_text("half-secret\nwritten")
        until(lambda: "does not hold one token" in exporter.log)
        file.write_text("new-secret")
        exporter.synced_page()
        assert "answered 401; it does not accept the token" in exporter.log
        assert "secret" not in exporter.log


FAILURES = {
    "answered 403; the account needs": lambda handler: handler.answer(403),
    "answered 500": lambda handler: handler.answer(500),
    "answered 302": lambda handler: handler.answer(302, headers=[("Location", "/login")]),
    "not a list of objects": lambda handler: handler.answer(200, {}),
    "RemoteDisconnected": lambda handler: not setattr(handler, "close_connection", True),
}


def test_while_one_resource_cannot_be_read_it_serves_no_figures_and_then_it_recovers():
    with following(script=hurried()) as (api, exporter):
        for number, (cause, fail) in enumerate(FAILURES.items()):
            api.intercept = lambda request, handler, fail=fail: request.resource == CLAIMS and fail(handler)
            api.send(CLAIMS, None)
            assert page_series(exporter.unsynced_page()) == UNSYNCED
            assert Client(exporter.url).request("healthz") == b"ok\n"
            until(lambda cause=cause: cause in exporter.log)
            api.put(pending_claim(f"c{number}"), announce=False)
            api.intercept = lambda *_: False
            assert f"c{number}" in waiting(exporter.synced_page())
            until(lambda: api.watches[CLAIMS])
        assert [exporter.log.count(cause) for cause in FAILURES] == [1] * len(FAILURES)
        assert "Traceback" not in exporter.log


def test_a_server_that_goes_away_ends_the_figures():
    with ExitStack() as server:
        api = server.enter_context(fake_api(OBJECTS))
        with running_exporter("--api", api.url, script=hurried()) as exporter:
            until(lambda: api.watches[CLAIMS] and api.watches["resourceslices"])
            exporter.synced_page()
            server.close()
            assert page_series(exporter.unsynced_page()) == UNSYNCED
            until(lambda: "ConnectionRefusedError" in exporter.log)


def test_a_connection_that_falls_silent_ends_the_figures():
    release = threading.Event()
    with following(script=hurried(SILENCE=1)) as (api, exporter):
        # Watches still open, and say nothing, so only a list can tell that the server is stuck.
        api.intercept = lambda request, _: not request.is_watch and not release.wait(60)
        assert page_series(exporter.unsynced_page()) == UNSYNCED
        assert "TimeoutError" in exporter.log
        release.set()
        exporter.synced_page()


def test_watches_that_end_at_once_are_tried_ever_more_slowly_and_lists_bring_the_news():
    with fake_api(OBJECTS) as api:
        api.intercept = lambda request, handler: request.is_watch and handler.stream([])
        with running_exporter("--api", api.url) as exporter:
            exporter.synced_page()
            api.put(pending_claim("second"))
            exporter.page_when(lambda page: "second" in waiting(page))
            watches = until(lambda: len(seen := api.seen(CLAIMS, watches=True)) >= 4 and seen[:4])
    gaps = [later.at - earlier.at for earlier, later in itertools.pairwise(watches)]
    assert all(gap >= least for gap, least in zip(gaps, (0.18, 0.37, 0.75), strict=True)), gaps


def test_it_falls_back_to_the_beta_api_and_its_shapes():
    whole = card("gpu-0", "GPU-0")
    claim = pending_claim("c", {"name": "r", "deviceClassName": DRIVER, "count": 3})
    objects = [resource_slice("n", [{"name": whole.pop("name"), "basic": whole}]), claim]
    with fake_api(objects, version="v1beta1") as api, running_exporter("--api", api.url) as exporter:
        page = exporter.synced_page()
    assert (samples(page, "cards"), list(samples(page, "pending_cards").values())) == ({"n": 1}, [3])


@pytest.mark.parametrize("manager", ["kubectl", 'odd"}]', "odd}]", "[odd]"])
def test_managed_fields_do_not_disturb_the_count(manager):
    fields = [{"manager": manager, "fieldsV1": {"f:spec": {}}}, {"manager": "second"}]
    quoted = {"applied": json.dumps({"managedFields": fields})}
    claims = [pending_claim(name, annotations=quoted, managedFields=fields, owner="p") for name in "ab"]
    with fake_api(claims) as api, running_exporter("--api", api.url) as exporter:
        assert samples(exporter.synced_page(), "pending_cards") == {("ml", "p", "a"): 1, ("ml", "p", "b"): 1}


def test_sigterm_stops_it():
    with following() as (_, exporter):
        exporter.process.terminate()
        assert exporter.process.wait(30) == 0
        assert "Traceback" not in exporter.log


def test_bad_arguments_get_a_message(tmp_path):
    (script := tmp_path / "dra-exporter.py").write_text(emitted_script())
    with fake_api() as api:
        cases = {
            f"--listen {HOST}:0": "this is not a pod, so give --api",
            f"--api {api.url} --listen 8080": "'8080' is not HOST:PORT",
            f"--api {HOST} --listen {HOST}:0": "it is not an http:// or https:// URL",
            f"--api {api.url} --listen {HOST}:0 --token-file missing": "missing cannot be read",
            f"--api {api.url} --listen {api.url.removeprefix('http://')}": "Address already in use",
        }
        for arguments, message in cases.items():
            command = [sys.executable, "-I", "-S", script, *arguments.split()]
            result = subprocess.run(command, capture_output=True, text=True, env={}, cwd=tmp_path, timeout=60)
            assert result.returncode
            assert message in result.stderr.splitlines()[-1]
