"""Builds a client from an address and credentials. No message ever shows a secret."""

from __future__ import annotations

import base64
import os
import re
import ssl
import urllib.parse
from pathlib import Path

from fleetgen.problems import Check, RefusedError
from fleetgen.promapi.client import Client

BAD_ACCESS = Check(
    "doctor/credentials", "A credential that cannot be read would otherwise look like a Prometheus that denies access."
)
TOKEN, PASSWORD = "FLEETGEN_TOKEN", "FLEETGEN_PASSWORD"


def address(url: str) -> str:
    """A server's address without a trailing slash. Raises ValueError, with the reason, if it cannot be used."""
    try:
        parts = urllib.parse.urlsplit(url)
        valid = (
            parts.scheme in ("http", "https") and parts.hostname and parts.hostname.encode("idna") and parts.port != 0
        )
    except ValueError:
        valid = False
    if not valid or not re.fullmatch("[!-~]+", url):
        raise ValueError("give an address such as http://localhost:9090")
    if "@" in parts.netloc:
        raise ValueError(f"keep credentials out of the address: use --user with --password-file or {PASSWORD}")
    if parts.query or parts.fragment:
        raise ValueError("give the address without what follows `?` or `#`")
    return url.rstrip("/?#")


def client(
    url: str,
    *,
    timeout: float,
    token_file: Path | None,
    user: str | None,
    password_file: Path | None,
    ca_file: Path | None,
    tenant: str | None,
) -> Client:
    """A password or token comes from its file or, if none is given, from its environment variable."""
    headers = {"X-Scope-OrgID": _fit_for_a_header(tenant, "The tenant")} if tenant else {}
    if user:
        if (password := _secret(password_file, PASSWORD)) is None:
            raise _refused("`--user` has no password.", f"Give `--password-file`, or set {PASSWORD}.")
        headers["Authorization"] = "Basic " + base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
    elif (token := _secret(token_file, TOKEN)) is not None:
        headers["Authorization"] = f"Bearer {_fit_for_a_header(token.strip(), 'The token')}"
    try:
        tls = ssl.create_default_context(cafile=ca_file) if ca_file else None
    except OSError as error:
        reason = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise _refused(f"{ca_file} cannot be used: {reason}.", "Name a file of certificates in PEM.") from None
    return Client(url, headers, tls, timeout)


def _secret(file: Path | None, variable: str) -> str | None:
    if not file:
        return os.environ.get(variable) or None
    try:
        with file.open("rb") as stream:
            return os.fsdecode(stream.read(65536)).rstrip("\r\n")
    except OSError as error:
        raise _refused(f"{file} cannot be read: {error.strerror}.", f"Correct the path, or set {variable}.") from None


def _fit_for_a_header(text: str, what: str) -> str:
    if not re.fullmatch("[!-~]+", text):
        raise _refused(f"{what} is empty, or is not one word of ASCII.", "Give it alone, with nothing before or after.")
    return text


def _refused(cause: str, fix: str) -> RefusedError:
    return RefusedError(BAD_ACCESS(None, cause, fix))
