"""Carries pickled messages between a worker and its runner."""

import os
import pickle
from typing import Any

_HEADER_BYTES = 8


class Channel:
    """One end of a socket. It reads no further than the message, since a fork may be the one to read the next.

    `multiprocessing.connection` would do, but for the modules that it imports.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def send(self, message: object) -> None:
        content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        left = memoryview(len(content).to_bytes(_HEADER_BYTES) + content)
        while left:
            left = left[os.write(self.descriptor, left) :]

    def receive(self) -> Any:
        """Raises EOFError once the other end has closed."""
        return pickle.loads(self._read(int.from_bytes(self._read(_HEADER_BYTES))))

    def _read(self, size: int) -> bytearray:
        left = memoryview(content := bytearray(size))
        while left:
            if not (count := os.readv(self.descriptor, [left])):
                raise EOFError
            left = left[count:]
        return content
