"""The one profile that is being taken."""

from __future__ import annotations

import atexit
import collections
import contextlib
import math
import os
import stat
import tempfile
import threading
import time
from pathlib import Path

from softstep import _agent

from . import _records

DEFAULT_PERIOD = 0.00099


def _replaceable_path(fileno: int) -> str | None:
    with contextlib.suppress(OSError):
        path, status = os.readlink(f"/proc/self/fd/{fileno}"), os.fstat(fileno)
        is_file = stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.stat(path))
        return path if is_file and os.access(os.path.dirname(path), os.W_OK) else None
    return None


def _without_own_work(data: bytes) -> bytes:
    """Leaves out samples from inside `enable` and `disable`, which would add branches to the tree."""
    codes = (enable.__code__, disable.__code__)
    names = [f"py:{code.co_name}:{code.co_firstlineno}:{code.co_filename}" for code in codes]
    if not any(os.fsencode(name) in data for name in names):
        return data
    file = _records.File(data)
    records = list(file)
    ids = {it.numbers[0] for it in records if it.tag == _records.PYTHON_NAME and it.texts[0] in names}
    # With lines, each id follows a line number.
    frames = slice(1, None, 2) if file.flags & _records.LINES else slice(None)
    return file.header + b"".join(it.raw for it in records if ids.isdisjoint(it.stack[frames]))


class _Session:
    """The recorder writes by path, so a kill loses nothing. The descriptor gets a copy at the end."""

    def __init__(self, fileno: int, period: float, file_format: int, real_time: bool, memory: bool) -> None:
        self.real_time = real_time
        # By thread id: when it was inserted and removed, each time.
        self.spans: dict[int, list[list[float]]] = {threading.get_native_id(): [[0, math.inf]]}
        with contextlib.ExitStack() as stack:
            self._file = stack.enter_context(open(os.dup(fileno), "wb"))
            path = _replaceable_path(fileno)
            self._is_temporary = not path
            if not path:
                descriptor, path = tempfile.mkstemp(prefix="vmprof-")
                os.close(descriptor)
            flags = _agent.ACROSS_FORK | real_time * _agent.WALL | memory * _agent.RESIDENT_SIZE
            self._scope = _agent.Scope(path, round(period * 1e9), flags, file_format, b"memory" * memory)
            stack.pop_all()

    @property
    def path(self) -> str:
        return self._scope.path + f".{os.getpid()}" * self._scope.is_inherited

    def finish(self) -> None:
        with self._file:
            self._scope.close()
            if self._scope.is_inherited:
                return
            path = Path(self.path)
            data = written = path.read_bytes()
            if self.real_time:
                data = self._of_inserted_threads(_records.File(data))
            data = _without_own_work(data)
            if data is not written:
                path.write_bytes(data)
            if self._is_temporary:
                path.unlink()
            else:
                path.chmod(stat.S_IMODE(os.fstat(self._file.fileno()).st_mode))
            self._file.write(data)

    def _of_inserted_threads(self, file: _records.File) -> bytes:
        records = list(file)
        meta = {record.texts[0]: record.texts[1] for record in records if record.tag == _records.META}
        starts = (pair.split("=") for pair in meta.get("thread_starts_ns", "").split())
        clocks_ns = collections.Counter({int(thread): int(ns) for thread, ns in starts})

        def is_wanted(thread: int) -> bool:
            clocks_ns[thread] += file.period_ns
            return any(start <= clocks_ns[thread] < end for start, end in self.spans.get(thread, ()))

        kept = (each for each in records if each.tag != _records.SAMPLE or is_wanted(each.numbers[0]))
        return file.header + b"".join(record.raw for record in kept)


_session: _Session | None = None


def enable(
    fileno: int,
    period: float = DEFAULT_PERIOD,
    memory: bool = False,
    lines: bool = False,
    native: bool | None = None,
    real_time: bool = False,
    warn: bool = True,
) -> None:
    """Profiles the process into an open file. A forked child goes on into its path plus `.PID`."""
    global _session
    if not 1e-6 <= period < 1:
        raise ValueError(f"period must be at least 1e-6 seconds and less than 1, not {period}")
    if _session:
        raise ValueError("vmprof is already enabled")
    file_format = _agent.VMPROF + (native is None or bool(native)) + 2 * bool(lines)
    _session = _Session(fileno, period, file_format, bool(real_time), bool(memory))


@atexit.register
def disable() -> None:
    """Ends the profile, if there is one, and completes its file."""
    global _session
    session, _session = _session, None
    if session:
        session.finish()


def is_enabled() -> bool:
    return _session is not None


def get_profile_path() -> str | None:
    return _session.path if _session else None


def _set_inserted(thread_id: int, is_inserted: bool) -> int:
    if not (_session and _session.real_time):
        raise ValueError("vmprof is not enabled with real_time=True")
    native_ids = {thread.ident: thread.native_id for thread in threading.enumerate()}
    native_ids[0] = native_ids[threading.get_ident()] = threading.get_native_id()
    if native_id := native_ids.get(thread_id):
        spans = _session.spans.setdefault(native_id, [[0, 0]])
        if is_inserted and spans[-1][1] != math.inf:
            spans.append([time.time_ns(), math.inf])
        elif not is_inserted:
            spans[-1][1] = min(spans[-1][1], time.time_ns())
    return sum(spans[-1][1] == math.inf for spans in list(_session.spans.values()))


def insert_real_time_thread(thread_id: int = 0) -> int:
    """Samples a thread, by its `ident` or 0 for this one. Returns how many are sampled."""
    return _set_inserted(thread_id, True)


def remove_real_time_thread(thread_id: int = 0) -> int:
    """Stops sampling a thread. Returns how many are sampled."""
    return _set_inserted(thread_id, False)
