"""Asks a Prometheus, or anything with its HTTP API, and says in plain words why an answer is unusable."""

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

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_CREDENTIALS = "Give a token, a password or a tenant that it accepts: `fleetgen doctor --help` says how."
_ADDRESS = "Give the address that Grafana's data source has, with its path prefix and without `/api/v1`."


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would hand the credentials to another host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


@dataclass(frozen=True)
class Client:
    url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    tls: ssl.SSLContext | None = None
    timeout: float = 120

    def query(self, expr: str, at: float | None = None) -> list[Row]:
        """The labels and value of each series."""
        data = self.api("query", query=expr, **({"time": at} if at else {}))
        try:
            found = [{"metric": {}, "value": data["result"]}] if data["resultType"] == "scalar" else data["result"]
            return [Row(dict(series["metric"]), float(series["value"][1])) for series in found]
        except (LookupError, TypeError, ValueError):
            raise PrometheusApiError("Its answer is JSON, but not the result of a query.", _ADDRESS) from None

    def value(self, expr: str) -> float | None:
        """The sum of a query's series, or None if it has none."""
        rows = self.query(expr)
        return sum(row.value for row in rows) if rows else None

    def query_range(self, expr: str, start: float, end: float, step: float) -> list[dict[str, Any]]:
        """Each series as the API gives it: `metric`, and `values` as pairs of a time and a text."""
        return list(self.api("query_range", query=expr, start=start, end=end, step=step)["result"])

    def api(self, path: str, **parameters: object) -> Any:
        """The `data` of an answer under /api/v1/."""
        encoded = urllib.parse.urlencode(parameters)
        # A proxy may allow only GET, and a long query fits only in a POST.
        if len(encoded) > 4000:
            body = self.request(f"api/v1/{path}", encoded.encode())
        else:
            body = self.request(f"api/v1/{path}?{encoded}".removesuffix("?"))
        answer = _json(body)
        if answer.get("status") != "success" or "data" not in answer:
            raise PrometheusApiError(f"It answered with {_described(body)}, not as Prometheus' API does.", _ADDRESS)
        # Prometheus' own remarks on a query say nothing about the data's completeness.
        if partial := [text for text in map(str, answer.get("warnings") or ()) if not text.startswith("PromQL ")]:
            raise PrometheusApiError(
                f"Its answer is partial: {partial[0][:300]}", "Mend the store that it names, or ask the cluster's own."
            )
        return answer["data"]

    def request(self, path: str, body: bytes | None = None, method: str | None = None) -> bytes:
        local = urllib.parse.urlsplit(self.url).hostname in _LOOPBACK
        opener = urllib.request.build_opener(
            _NoRedirects, urllib.request.ProxyHandler({} if local else None), _Https(self.tls)
        )
        request = urllib.request.Request(f"{self.url.rstrip('/')}/{path}", body, dict(self.headers), method=method)
        try:
            try:
                with opener.open(request, timeout=self.timeout) as response:
                    return bytes(response.read())
            except urllib.error.HTTPError as error:
                with error:
                    refusal = _refusal(error.code, error.headers.get("Location", ""), error.read(100_000))
        except (OSError, http.client.HTTPException) as error:
            refusal = self._failure(error.reason if isinstance(error, urllib.error.URLError) else error)
        raise refusal

    def _failure(self, reason: object) -> PrometheusApiError:
        match reason:
            case TimeoutError():
                cause = f"It did not answer in {self.timeout:g} seconds."
                return PrometheusApiError(cause, "Check the address and the way to it, or raise `--timeout`.")
            case ssl.SSLCertVerificationError():
                cause = f"Its certificate is not trusted: {reason.verify_message}."
                return PrometheusApiError(cause, "Name the authority that signed it with `--ca-file`.")
            case ssl.SSLError():
                return PrometheusApiError(f"TLS failed: {reason.reason}.", "Check whether it speaks `http://` instead.")
            case http.client.HTTPException():
                return PrometheusApiError("Its answer broke off, or is not HTTP.", "Check the proxy in front of it.")
        cause = f"Nothing answers there: {getattr(reason, 'strerror', None) or reason}."
        return PrometheusApiError(cause, "Check the address, and that your `kubectl port-forward` still runs.")


class _Https(urllib.request.HTTPSHandler):
    """Loads the system's certificates, which is slow, only for a request that needs them."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        urllib.request.AbstractHTTPHandler.__init__(self)
        self._tls = tls

    def https_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(http.client.HTTPSConnection, req, context=self._tls)


def _json(body: bytes) -> dict[str, Any]:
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


def _refusal(status: int, location: str, body: bytes) -> PrometheusApiError:
    if 300 <= status < 400:
        cause = f"It redirects to {location.partition('?')[0]} (HTTP {status})."
        return PrometheusApiError(cause, f"If that is a login page, give a token. {_ADDRESS}", status)
    said = f"`{str(error)[:300]}`" if (error := _json(body).get("error")) else _described(body)
    fixes = {401: _CREDENTIALS, 403: _CREDENTIALS, 404: _ADDRESS}
    fix = fixes.get(status, "Look at its log, and at that of any proxy in front of it.")
    return PrometheusApiError(f"It answered HTTP {status} with {said}.", fix, status)
