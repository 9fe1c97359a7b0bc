"""Profiles a block, and reads the result."""

from __future__ import annotations

import os
import tempfile
from typing import IO

from ._session import disable, enable, get_profile_path
from .reader import DEFAULT_MAX_SAMPLE_GAP, LogReader, LogReaderState
from .stats import Stats


class VMProfError(Exception):
    """There is no finished profile to read."""


def read_profile(
    prof_file: str | os.PathLike[str] | IO[bytes], max_sample_gap: float = DEFAULT_MAX_SAMPLE_GAP
) -> Stats:
    """Reads a file, by its path or from its start.

    Where samples have times, one stands for at most `max_sample_gap` seconds since the last.
    """
    if isinstance(prof_file, (str, os.PathLike)):
        with open(prof_file, "rb") as file:
            return read_profile(file, max_sample_gap)
    state = LogReaderState(max_sample_gap)
    LogReader(prof_file, state).read_all()
    return Stats(
        state.profiles,
        dict(state.virtual_ips),
        interp=state.interp_name,
        meta=state.meta,
        start_time=state.start_time,
        end_time=state.end_time,
        state=state,
    )


class ProfilerContext:
    """Profiles a `with` block into `filename`, which is the caller's to delete."""

    def __init__(
        self, name: str | os.PathLike[str] | None, period: float, memory: bool, native: bool, real_time: bool
    ) -> None:
        self.period, self.memory, self.native, self.real_time = period, memory, native, real_time
        if name is None:
            descriptor, name = tempfile.mkstemp(prefix="vmprof-")
            os.close(descriptor)
        self.filename = os.fspath(name)
        self.tmpfile = open(self.filename, "w+b")  # noqa: SIM115 - the end of the block closes it.
        self.done = False

    def __enter__(self) -> None:
        enable(self.tmpfile.fileno(), self.period, self.memory, native=self.native, real_time=self.real_time)
        self._pid = os.getpid()

    def __exit__(self, *exception: object) -> None:
        if os.getpid() != self._pid:
            # A forked child has a file of its own.
            self.filename = get_profile_path() or self.filename
        with self.tmpfile:
            disable()
        self.done = True


class Profiler:
    def __init__(self) -> None:
        #: The latest `measure`, until its profile has been read.
        self.ctx: ProfilerContext | None = None
        self._stats: Stats | None = None

    def measure(
        self,
        name: str | os.PathLike[str] | None = None,
        period: float = 0.001,
        memory: bool = False,
        native: bool = False,
        real_time: bool = False,
    ) -> ProfilerContext:
        """Profiles a `with` block, into a temporary file unless it is given a name."""
        self.ctx = ProfilerContext(name, period, memory, native, real_time)
        return self.ctx

    def get_stats(self) -> Stats:
        """Reads the profile of the latest `measure`."""
        if self.ctx and self.ctx.done:
            self._stats, self.ctx = read_profile(self.ctx.filename), None
        if self.ctx or self._stats is None:
            raise VMProfError("there is no finished profile; call get_stats after a `with measure()` block")
        return self._stats
