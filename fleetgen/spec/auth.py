"""Credentials for remote write. The spec holds only references to Secrets."""

from __future__ import annotations

from dataclasses import dataclass

from fleetgen.problems import Check
from fleetgen.spec import schema as s
from fleetgen.spec.value import Value

AMBIGUOUS = Check("auth/method", "Prometheus refuses a remote write with two ways to log in, or half of one.")


@dataclass(frozen=True)
class SecretKey:
    secret: str
    key: str


Auth = dict[str, SecretKey]  # by the keys of AUTH

AUTH = s.record(
    "How senders log in: with `username` and `password`, or with `token`.",
    {
        "username": s.secret("For basic authentication."),
        "password": s.secret("For basic authentication."),
        "token": s.secret("A bearer token."),
        "ca": s.secret("The certificate authority to trust, if it is a private one."),
    },
)


def auth_of(value: Value) -> Auth:
    given = {name: SecretKey(entry["secret"].scalar, entry["key"].scalar) for name, entry in value.items() if entry}
    if (method := given.keys() - {"ca"}) not in (set(), {"token"}, {"username", "password"}):
        cause = f"`auth` has {' and '.join(f'`{key}`' for key in sorted(method))}"
        value.report(AMBIGUOUS, cause, "Give both `username` and `password`, or `token` alone.")
    return given
