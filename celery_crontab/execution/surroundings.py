"""Lending this process's environment, folder and standard streams to a job, and taking them back."""

import ctypes
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TextIO

# os.environ's setenv() keeps every value it was ever given, and each run has a new id. putenv() only borrows.
_putenv = ctypes.PyDLL(None).putenv
# The bytes behind os.environ, which are some fifty times quicker to copy and compare.
_environ: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]


class Surroundings:
    def __init__(self, root: Path) -> None:
        self._root = os.fspath(root)
        self._own_fds = os.dup(1), os.dup(2)
        self._job_streams = self._open_streams()
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)

    def lend(self, variables: Mapping[str, str], output: int) -> None:
        self._own_folder = os.open(".", os.O_RDONLY)
        self._own_environ = _environ.copy()
        self._own_streams = sys.stdout, sys.stderr
        self._borrowed = []
        for name, value in variables.items():
            key = name.encode()
            _environ[key] = value.encode()
            self._borrowed.append(key + b"=" + _environ[key])
            _putenv(self._borrowed[-1])
        self._flush()
        os.dup2(output, 1)
        os.dup2(output, 2)
        if any(stream.closed for stream in self._job_streams):
            self._job_streams = self._open_streams()
        sys.stdout, sys.stderr = self._job_streams

    def enter_root(self) -> None:
        os.chdir(self._root)

    def take_back(self) -> None:
        self._flush()
        sys.stdout, sys.stderr = self._own_streams
        os.dup2(self._own_fds[0], 1)
        os.dup2(self._own_fds[1], 2)
        os.fchdir(self._own_folder)
        os.close(self._own_folder)
        own = self._own_environ
        for key in _environ.keys() - own.keys():
            os.unsetenv(key)
            del _environ[key]
        if _environ != own:
            os.environb.update(own.items() - _environ.items())
        for entry in self._borrowed:  # the C library must let go even of one that has its old value
            if (key := entry.partition(b"=")[0]) in own:
                os.putenv(key, own[key])

    def _flush(self) -> None:
        for stream in (*self._job_streams, sys.__stdout__, sys.__stderr__):
            if stream:
                with suppress(OSError, ValueError):
                    stream.flush()

    @staticmethod
    def _open_streams() -> tuple[TextIO, TextIO]:
        def stream(fd: int) -> TextIO:
            return open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)

        return stream(1), stream(2)
