"""Credentials for remote write. The spec holds only references to Secrets."""

from __future__ import annotations

from fleetgen.dataclass import dataclass
from fleetgen.problems import Check
from fleetgen.spec import schema as s
from fleetgen.spec.value import Value

AMBIGUOUS = Check(
    "auth/method", "Prometheus refuses a remote write with both basic authentication and a token, or with half a login."
)


@dataclass(frozen=True)
class SecretKey:
    """A reference to one key of a Kubernetes Secret."""

    secret: str
    key: str


Auth = dict[str, SecretKey]  # by the keys of AUTH

AUTH = s.record(
    "How Prometheus logs in to send by remote write: with `username` and `password`, or with `token`.",
    {
        "username": s.secret("The user name for basic authentication."),
        "password": s.secret("The password for basic authentication."),
        "token": s.secret("A bearer token."),
        "ca": s.secret("The certificate authority to trust, if it is a private one."),
    },
)


def auth_of(value: Value) -> Auth:
    """The Secrets that an `auth` key names. Reports a combination that Prometheus would refuse."""
    given = {name: SecretKey(entry["secret"].scalar, entry["key"].scalar) for name, entry in value.items() if entry}
    if (method := given.keys() - {"ca"}) not in (set(), {"token"}, {"username", "password"}):
        cause = f"`auth` has {' and '.join(f'`{key}`' for key in sorted(method))}"
        value.report(AMBIGUOUS, cause, "Give both `username` and `password`, or `token` alone.")
    return given
