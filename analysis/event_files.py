"""The bytes of TensorBoard's event files.

Its few messages are encoded here, because tensorboardX imports torch, and TensorBoard's own writer has a thread and an
open file for each run, and a checksum in pure Python that costs more than a small model's epoch.
"""

import functools
import itertools
import math
import struct
from collections.abc import Iterator, Mapping, Sequence

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from .exports import canonical
from .store import History, Names

#: The numbers of the fields, in TensorBoard's event.proto, summary.proto and plugin_data.proto, and in struct.proto.
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY, _SESSION_LOG = 1, 2, 3, 5, 7
_VALUE, _TAG, _SIMPLE_VALUE, _TENSOR, _METADATA = 1, 1, 2, 8, 9
_PLUGIN_DATA, _PLUGIN_NAME, _PLUGIN_CONTENT = 1, 1, 2
_SESSION_START_INFO, _HPARAMS, _GROUP_NAME, _START_TIME = 3, 1, 4, 5
_MAP_KEY, _MAP_VALUE, _NUMBER_VALUE, _STRING_VALUE, _BOOL_VALUE = 1, 2, 2, 3, 4
#: A SessionLog whose status is START, and a TensorProto of no floats.
_START, _EMPTY_TENSOR = b"\x08\x01", b"\x08\x01\x12\x04\x12\x02\x08\x00"
#: From here on, a float can't tell whole numbers apart.
_LARGEST_WHOLE = 2**53


def opening(name: str, parameters: Mapping[str, object], now: float) -> bytes:
    """Returns the start of a run's file. It makes a reader forget the run's earlier files, and has its parameters."""
    pairs = (_nested(_MAP_KEY, _utf8(key)) + _nested(_MAP_VALUE, _parameter(own)) for key, own in parameters.items())
    session = b"".join(_nested(_HPARAMS, pair) for pair in pairs)
    session += _nested(_GROUP_NAME, _utf8(name)) + _double(_START_TIME, now)
    plugin = _nested(_PLUGIN_NAME, b"hparams") + _nested(_PLUGIN_CONTENT, _nested(_SESSION_START_INFO, session))
    value = _nested(_TAG, b"_hparams_/session_start_info") + _nested(_TENSOR, _EMPTY_TENSOR)
    value += _nested(_METADATA, _nested(_PLUGIN_DATA, plugin))
    events = [
        _nested(_FILE_VERSION, b"brain.Event:2"),
        _nested(_SESSION_LOG, _START),
        _nested(_SUMMARY, _nested(_VALUE, value)),
    ]
    return b"".join(_record(_double(_WALL_TIME, now) + event) for event in events)


def scalars(history: History, steps: Sequence[int], now: float) -> bytes:
    """Returns an event for each evaluation, with all of its metrics."""
    head = _double(_WALL_TIME, now) + _varint(_STEP << 3)
    return b"".join(
        _record(head + _varint(step) + summary) for step, summary in zip(steps, _summaries(history), strict=True)
    )


def _summaries(history: History) -> Iterator[bytes]:
    """Evaluations with the same names differ only in their numbers' bytes, so they are filled in together."""
    with np.errstate(all="ignore"):
        numbers, place = np.frombuffer(history.numbers, "<f8").astype("<f4").view(np.uint8), 0
    for names, alike in itertools.groupby(history.names):
        template, gaps = _template(names)
        rows = np.tile(template, (len(list(alike)), 1))
        rows[:, gaps] = numbers[place : (place := place + len(rows) * len(gaps))].reshape(len(rows), len(gaps))
        yield from map(np.ndarray.tobytes, rows)


@functools.lru_cache(maxsize=256)
def _template(names: Names) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """Returns a summary of zeros with these names, and the places of the numbers' bytes in it."""
    zero = _varint(_SIMPLE_VALUE << 3 | 5) + bytes(4)
    values = [_nested(_VALUE, _nested(_TAG, _utf8(name)) + zero) for name in names.places]
    summary, sizes = _nested(_SUMMARY, b"".join(values)), np.array(list(map(len, values)), np.intp)
    ends = len(summary) - sizes.sum() + sizes.cumsum()
    return np.frombuffer(summary, np.uint8), (ends[:, None] + np.arange(-4, 0)).ravel()


def _parameter(value: object) -> bytes:
    if isinstance(value, bool):
        return _varint(_BOOL_VALUE << 3) + _varint(value)
    if (isinstance(value, float) and math.isfinite(value)) or (isinstance(value, int) and abs(value) <= _LARGEST_WHOLE):
        return _double(_NUMBER_VALUE, value)
    return _nested(_STRING_VALUE, _utf8(value if isinstance(value, str) else canonical(value)))


def _record(event: bytes) -> bytes:
    return _length(len(event)) + event + _checksum(event)


@functools.lru_cache(maxsize=256)
def _length(size: int) -> bytes:
    length = size.to_bytes(8, "little")
    return length + _checksum(length)


def _checksum(content: bytes) -> bytes:
    """Returns the CRC-32C, masked as the TFRecord format wants it."""
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF).to_bytes(4, "little")


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def _nested(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _double(field: int, number: float) -> bytes:
    return _varint(field << 3 | 1) + struct.pack("<d", number)


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)
