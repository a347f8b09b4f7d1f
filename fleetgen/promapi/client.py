"""Queries a Prometheus, or any server with its HTTP API, and says in plain words why an answer is unusable."""

from __future__ import annotations

import http.client
import json
import ssl
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fleetgen.model.doctor import PrometheusApiError, Row
from fleetgen.promapi import answers, transport
from fleetgen.promapi.answers import ADDRESS_FIX

_CREDENTIALS_FIX = "Give a token, a password or a tenant that the server accepts: `fleetgen doctor --help` says how."


class NoAnswerError(PrometheusApiError):
    """The connection failed or broke off, so the same request may work later."""


class TooMuchError(PrometheusApiError):
    """The answer was too long or too slow, so a request for less may work."""


@dataclass(frozen=True)
class Client:
    """Each method raises PrometheusApiError if it gets no usable answer."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    tls: ssl.SSLContext | None = None
    timeout: float = 120  # seconds for a whole request, from connecting to the last byte of the answer
    max_bytes: int = 256 * 2**20  # of one answer

    def query(self, expr: str, at: float | None = None) -> list[Row]:
        """The labels and value of each series of an instant query, now or at a Unix time."""
        return answers.rows(self.api("query", query=expr, **({"time": at} if at else {})))

    def value(self, expr: str) -> float | None:
        """The sum of a query's series, or None if it has none."""
        rows = self.query(expr)
        return sum(row.value for row in rows) if rows else None

    def query_range(self, expr: str, start: float, end: float, step: float) -> list[dict[str, Any]]:
        """Each series as the API gives it, unchecked: `metric`, and `values` as pairs of a time and a text."""
        return list(self.api("query_range", query=expr, start=start, end=end, step=step)["result"])

    def api(self, path: str, **parameters: object) -> Any:
        """The `data` of an answer under /api/v1/. The functions of `answers` check it."""
        encoded = urllib.parse.urlencode(parameters)
        # A proxy may allow only GET, and a long query fits only in a POST.
        if len(encoded) > 4000:
            body = self.request(f"api/v1/{path}", encoded.encode())
        else:
            body = self.request(f"api/v1/{path}?{encoded}".removesuffix("?"))
        answer = _json(body)
        warnings = answer.get("warnings") or []
        if answer.get("status") != "success" or "data" not in answer or not isinstance(warnings, list):
            cause = f"The server answered with {_described(body)}, not as Prometheus' API does."
            raise PrometheusApiError(cause, ADDRESS_FIX)
        # Prometheus' own remarks on a query say nothing about the data's completeness.
        partial = [text for text in map(str, warnings) if not text.startswith("PromQL ")]
        if answer.get("isPartial"):  # VictoriaMetrics
            partial.append("some of its storage nodes did not answer.")
        if partial:
            fix = "Mend the store that this names, or give the address of the cluster's own Prometheus."
            raise PrometheusApiError(f"The server's answer is partial: {partial[0][:300]}", fix)
        return answer["data"]

    def request(self, path: str, body: bytes | None = None, method: str | None = None) -> bytes:
        """The body of a successful response to a request for any path below the server's address."""
        request = urllib.request.Request(f"{self.url.rstrip('/')}/{path}", body, dict(self.headers), method=method)
        try:
            response = transport.fetch(request, self.tls, self.timeout, self.max_bytes)
        except (OSError, ValueError, http.client.HTTPException, transport.TooLargeError) as error:
            raise self._failure(error.reason if isinstance(error, urllib.error.URLError) else error) from None
        if not 200 <= response.status < 300:
            raise _refusal(response)
        return response.body

    def _failure(self, reason: object) -> PrometheusApiError:
        kind = PrometheusApiError
        match reason:
            case TimeoutError():
                kind = TooMuchError
                cause = f"The server did not answer in {self.timeout:g} seconds."
                fix = "Check the address and the network, or raise `--timeout`."
            case transport.TooLargeError():
                kind = TooMuchError
                cause = f"The server's answer is longer than {self.max_bytes / 2**20:g} MiB."
                fix = "Check that this is the address of the cluster's own Prometheus."
            case ssl.SSLCertVerificationError():
                cause = f"The server's certificate is not trusted: {reason.verify_message}."
                fix = "Name the authority that signed it with `--ca-file`."
            case ssl.SSLError():
                cause = f"TLS failed: {reason.reason}."
                fix = "Check whether the server speaks `http://` instead."
            case http.client.HTTPException() | ValueError():  # http.client raises the latter for a bad chunk size
                kind = NoAnswerError
                cause = "The server's answer broke off, or is not HTTP."
                fix = "Check any proxy in front of the server."
            case _:
                kind = NoAnswerError
                cause = f"Nothing answers there: {getattr(reason, 'strerror', None) or reason}."
                fix = "Check the address, and that your `kubectl port-forward` still runs."
        return kind(cause, fix)


def _json(body: bytes) -> dict[str, Any]:
    """The JSON object in the body, or an empty one if it holds none."""
    try:
        answer = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return answer if isinstance(answer, dict) else {}


def _described(body: bytes) -> str:
    text = body[:400].decode(errors="replace").strip()
    if text.startswith("<"):
        return "an HTML page"
    return f"`{' '.join(text.split())[:200]}`" if text else "nothing"


def _refusal(response: transport.Response) -> PrometheusApiError:
    status = response.status
    if 300 <= status < 400:
        cause = f"The server redirects to {response.location.partition('?')[0]} (HTTP {status})."
        return PrometheusApiError(cause, f"If that is a login page, give a token. {ADDRESS_FIX}", status)
    said = f"`{str(error)[:300]}`" if (error := _json(response.body).get("error")) else _described(response.body)
    fixes = {401: _CREDENTIALS_FIX, 403: _CREDENTIALS_FIX, 404: ADDRESS_FIX}
    fix = fixes.get(status, "Look at the server's log, and at that of any proxy in front of it.")
    return PrometheusApiError(f"The server answered HTTP {status} with {said}.", fix, status)
