"""The load that a sweep sends, and where it sends it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from fleetgen.problems import Check, RefusedError

BAD_KEY = Check("bench/api-key", "A key that cannot be read would otherwise look like a server that denies access.")
KEY_VARIABLE = "FLEETGEN_API_KEY"  # not OPENAI_API_KEY, which is often set for another server than the one under test


@dataclass(frozen=True)
class ModelEndpoint:
    url: str
    model: str
    api: str  # `chat` or `completions`
    tokenizer: str
    key: str | None = field(default=None, repr=False)

    def without_key(self, text: str) -> str:
        """The text with the key masked, since a server's error may repeat the key."""
        return text.replace(self.key, "<key>") if self.key else text


@dataclass(frozen=True)
class SweepLoad:
    """A step keeps a number of requests in flight, until it has sent all its requests or its time is up."""

    concurrencies: tuple[int, ...]  # rising
    rounds: int
    step_seconds: float
    timeout_seconds: float  # of one request
    input_tokens: int
    output_tokens: int
    ignore_eos: bool

    def requests(self, concurrency: int) -> int:
        return self.rounds * concurrency


def read_key(file: Path | None) -> str | None:
    """The API key in the file or, without a file, in the environment. No message shows it."""
    if file:
        try:
            with file.open("rb") as stream:
                key = os.fsdecode(stream.read(65536)).strip()
        except OSError as error:
            fix = f"Correct the path, or set {KEY_VARIABLE}."
            raise RefusedError(BAD_KEY(None, f"The key's file cannot be read: {error.strerror}.", fix)) from None
    elif not (key := os.environ.get(KEY_VARIABLE, "").strip()):
        return None
    if not re.fullmatch("[!-~]+", key) or re.search(r"""[{}"'\\]""", key):
        cause = "The API key is empty, or is not one word of ASCII without quotes, braces and backslashes."
        raise RefusedError(BAD_KEY(None, cause, "Give the key alone, with nothing before or after it."))
    return key
