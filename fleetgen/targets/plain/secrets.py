"""Credentials as files. Without the operator, nothing reads a Secret for Prometheus or Alertmanager."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from fleetgen.spec.auth import Auth, SecretKey
from fleetgen.targets.artifacts import Data


@dataclass
class SecretFiles:
    """Gives each key of a Secret its file, and remembers which were asked for."""

    folder: str
    used: dict[SecretKey, list[str]] = field(default_factory=dict)  # with what each is for

    def path(self, secret: SecretKey, purpose: str) -> str:
        if purpose not in (purposes := self.used.setdefault(secret, [])):
            purposes.append(purpose)
        return f"{self.folder}/{secret.secret}/{secret.key}"

    def http_settings(self, auth: Auth, whose: str) -> Data:
        """The keys with which a scrape or a remote write logs in, and trusts its server."""
        files = {what: self.path(secret, f"the {what} of {whose}") for what, secret in auth.items()}
        settings: Data = {"tls_config": {"ca_file": files["ca"]}} if "ca" in files else {}
        if "token" in files:
            settings["authorization"] = {"credentials_file": files["token"]}
        if "username" in files:
            settings["basic_auth"] = {"username_file": files["username"], "password_file": files["password"]}
        return settings

    def rows(self) -> Iterator[str]:
        """A line of a Markdown list for each file."""
        for secret, purposes in self.used.items():
            yield f"- `{self.folder}/{secret.secret}/{secret.key}`: {', and '.join(purposes)}"
