"""Profiles a block, and reads the result."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator

from ._session import disable, enable
from ._stats import Stats, read_profile


class VMProfError(Exception):
    """There is no finished profile to read."""


class Profiler:
    def __init__(self) -> None:
        self._stats: Stats | None = None

    @contextlib.contextmanager
    def measure(
        self,
        name: str | os.PathLike[str] | None = None,
        period: float = 0.001,
        memory: bool = False,
        native: bool = False,
        real_time: bool = False,
    ) -> Iterator[None]:
        """Profiles a `with` block, and keeps the file if it is given a name."""
        self._stats, pid = None, os.getpid()
        with open(name, "w+b") if name else tempfile.TemporaryFile() as file:
            enable(file.fileno(), period, memory, native=native, real_time=real_time)
            try:
                yield
            finally:
                disable()
                if os.getpid() == pid:
                    self._stats = read_profile(file)

    def get_stats(self) -> Stats:
        if not self._stats:
            raise VMProfError("no profiling has been finished")
        return self._stats
