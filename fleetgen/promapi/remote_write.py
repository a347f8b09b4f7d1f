"""Writes samples with their own times to a Prometheus, by its remote-write protocol.

Unlike an import of blocks, this needs no restart before the samples can be read, and can mark a series as ended. The
message has three kinds of field and needs no compression on loopback, so it is encoded here.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

from fleetgen.promapi.client import Client

Points = Iterable[tuple[float, float | None]]  # Unix time and value, in order; None is a staleness marker
_HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}
_BATCH = 4_000_000  # bytes
_STALE = struct.pack("<Q", 0x7FF0000000000002)
_double = struct.Struct("<d").pack


def write(client: Client, series: Iterable[tuple[Mapping[str, str], Points]]) -> None:
    write_encoded(client, ((labels, encoded(points)) for labels, points in series))


def encoded(points: Points) -> bytes:
    """Points as `write_encoded` takes them. Series that have the same points can share them."""
    return b"".join([_sample_at(second) + (_STALE if value is None else _double(value)) for second, value in points])


def write_encoded(client: Client, series: Iterable[tuple[Mapping[str, str], bytes]]) -> None:
    batch = bytearray()
    for labels, points in series:
        batch += _field(1, b"".join([*(_label(*pair) for pair in sorted(labels.items())), points]))
        if len(batch) > _BATCH:
            _send(client, batch)
    if batch:
        _send(client, batch)


def _send(client: Client, batch: bytearray) -> None:
    one_snappy_literal = _varint(len(batch)) + b"\xfc" + struct.pack("<I", len(batch) - 1) + batch
    replace(client, headers=_HEADERS).request("api/v1/write", one_snappy_literal)
    batch.clear()


def _varint(number: int) -> bytes:
    low_bytes = bytearray()
    while number > 0x7F:
        low_bytes.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*low_bytes, number])


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


@lru_cache(maxsize=50_000)
def _label(name: str, value: str) -> bytes:
    return _field(1, _field(1, name.encode()) + _field(2, value.encode()))


@lru_cache(maxsize=50_000)
def _sample_at(second: float) -> bytes:
    """An encoded sample without its last eight bytes, which are the value."""
    return _field(2, b"\x10" + _varint(round(1000 * second)) + b"\x09" + bytes(8))[:-8]
