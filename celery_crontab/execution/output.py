"""The end of what an attempt prints."""

import os
from contextlib import suppress

_CHUNK = 1 << 16


class Tail:
    """Reads a non-blocking pipe and keeps its last bytes. With a prefix, even an empty one, it also echoes them."""

    def __init__(self, pipe: int, limit: int, prefix: str | None) -> None:
        self.pipe, self.limit = pipe, limit
        self.prefix = None if prefix is None else prefix.encode()
        self.data = b""
        self.ended = False
        self._partial_line = b""

    def drain(self) -> None:
        """Read what is there now, but not for ever if the job prints without end."""
        for _ in range(32):
            try:
                chunk = os.read(self.pipe, _CHUNK)
            except BlockingIOError:
                return
            if not chunk:
                self.ended = True
                return
            self.data = (self.data + chunk)[-self.limit :] if self.limit else b""
            self._echo(chunk)

    def close(self) -> bytes:
        self.drain()
        os.close(self.pipe)
        if self._partial_line:
            self._echo(b"\n")
        return self.data

    def _echo(self, chunk: bytes) -> None:
        if self.prefix is None:
            return
        if self.prefix:  # whole lines only, since other jobs share the terminal
            *lines, self._partial_line = (self._partial_line + chunk).split(b"\n")
            if len(self._partial_line) > _CHUNK:
                lines, self._partial_line = [*lines, self._partial_line], b""
            chunk = b"".join(self.prefix + line + b"\n" for line in lines)
        with suppress(OSError):
            while chunk:
                chunk = chunk[os.write(1, chunk) :]
