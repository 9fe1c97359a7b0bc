"""Reads a profile into traces with weights, and names vmprof's format as `vmprof.reader` does."""

from __future__ import annotations

import datetime
import gzip
from collections.abc import Callable, Sequence
from typing import IO, cast

from . import _records
from ._records import FileReadError

MARKER_STACKTRACE, MARKER_VIRTUAL_IP, MARKER_TRAILER = b"\x01", b"\x02", b"\x03"
MARKER_INTERP_NAME, MARKER_HEADER, MARKER_TIME_N_ZONE = b"\x04", b"\x05", b"\x06"
MARKER_META, MARKER_NATIVE_SYMBOLS = b"\x07", b"\x08"
VERSION_BASE, VERSION_THREAD_ID, VERSION_TAG, VERSION_MEMORY = range(4)
VERSION_MODE_AWARE, VERSION_DURATION, VERSION_TIMESTAMP, VERSION_SAMPLE_TIME = range(4, 8)
PROFILE_MEMORY, PROFILE_LINES, PROFILE_NATIVE, PROFILE_RPYTHON, PROFILE_REAL_TIME = 1, 2, 4, 8, 16
VMPROF_CODE_TAG, VMPROF_BLACKHOLE_TAG, VMPROF_JITTED_TAG, VMPROF_JITTING_TAG = range(1, 5)
VMPROF_GC_TAG, VMPROF_ASSEMBLER_TAG, VMPROF_NATIVE_TAG = range(5, 8)
DEFAULT_MAX_SAMPLE_GAP = 1.0

#: The trace, its weight in periods, the thread's id, and memory in KiB.
Sample = tuple[list[int], float, int, int]


class AssemblerCode(int):
    """In a trace, the address of machine code that PyPy has generated."""


class JittedCode(int):
    """In a trace, the id of a function that PyPy has compiled."""


class NativeCode(int):
    """In a trace, the id of a native function."""


def assert_error(condition: object, error: str = "the profile is damaged") -> None:
    if not condition:
        raise FileReadError(error)


def gunzip(fileobj: IO[bytes]) -> IO[bytes]:
    """The file itself, or its contents if it is gzipped."""
    start = fileobj.tell()
    is_gzipped = fileobj.read(2) == _records.GZIP_MAGIC
    fileobj.seek(start)
    return cast("IO[bytes]", gzip.open(fileobj)) if is_gzipped else fileobj


class LogReaderState:
    """What has been read."""

    def __init__(self, max_sample_gap: float = DEFAULT_MAX_SAMPLE_GAP) -> None:
        self.max_sample_gap = max_sample_gap
        self.profiles: list[Sample] = []
        self.virtual_ips: list[tuple[int, str]] = []
        self.meta: dict[str, str] = {}
        self.interp_name: str | None = None
        self.start_time: datetime.datetime | None = None
        self.end_time: datetime.datetime | None = None
        self.profile_memory = self.profile_lines = self.profile_rpython = self.profile_real_time = False
        self.version = self.n_samples = 0
        #: In microseconds.
        self.period = 0
        self.expected_samples: float = 0
        #: The seconds that `max_sample_gap` has cut off.
        self.lost_time = 0.0


class LogReader:
    def __init__(self, fileobj: IO[bytes], state: LogReaderState) -> None:
        self.fileobj, self.state = fileobj, state
        self._latest_ns: dict[int | None, int] = {}

    def read_all(self) -> None:
        self.fileobj.seek(0)
        file, state = _records.File(self.fileobj.read()), self.state
        state.version, state.interp_name = file.version, file.interpreter
        state.period = file.period_ns // 1000
        state.profile_memory = bool(file.flags & PROFILE_MEMORY)
        state.profile_rpython = bool(file.flags & PROFILE_RPYTHON)
        state.profile_lines = bool(file.flags & PROFILE_LINES) and not state.profile_rpython
        state.profile_real_time = bool(file.flags & PROFILE_REAL_TIME)
        for record in file:
            if record.tag == _records.SAMPLE:
                thread, memory_kib, time_ns = record.numbers
                weight = self._weight(thread, time_ns) if file.has_times and state.period > 0 else 1
                state.n_samples += 1
                state.expected_samples += weight
                self.add_trace(self._trace(record.stack), weight, thread, memory_kib)
            elif record.tag == _records.META:
                state.meta[record.texts[0]] = record.texts[1]
            elif record.texts:
                self.add_virtual_ip(bytes([record.tag]), record.numbers[0], record.texts[0])
            elif record.numbers:
                time = datetime.datetime.fromtimestamp(record.numbers[0] + record.numbers[1] / 1e6)
                if record.tag == _records.START_TIME:
                    state.start_time = time
                else:
                    state.end_time = time
        state.virtual_ips.sort()

    def add_trace(self, trace: list[int], trace_count: float, thread_id: int, mem_in_kb: int) -> None:
        self.state.profiles.append((trace, trace_count, thread_id, mem_in_kb))

    def add_virtual_ip(self, marker: bytes, unique_id: int, name: str) -> None:
        self.state.virtual_ips.append((unique_id, name))

    def _weight(self, thread: int, time_ns: int) -> float:
        """The periods since the last sample on the same clock, which in real time is the thread's."""
        clock = thread if self.state.profile_real_time else None
        latest_ns = self._latest_ns.get(clock, time_ns)
        self._latest_ns[clock] = max(latest_ns, time_ns)
        gap_ns, limit_ns = time_ns - latest_ns, self.state.max_sample_gap * 1e9
        self.state.lost_time += max(0, gap_ns - limit_ns) / 1e9
        return max(1.0, min(gap_ns, limit_ns) / (1000 * self.state.period))

    def _trace(self, stack: Sequence[int]) -> list[int]:
        def typed(addr: int) -> int:
            return NativeCode(addr) if addr > 0 and addr % 2 else addr

        pairs = zip(stack[-1::-2], stack[-2::-2])
        if self.state.profile_rpython:
            kinds: dict[int, Callable[[int], int]] = {
                VMPROF_CODE_TAG: typed,
                VMPROF_JITTED_TAG: JittedCode,
                VMPROF_ASSEMBLER_TAG: AssemblerCode,
                VMPROF_NATIVE_TAG: NativeCode,
            }
            return [kinds[kind](addr) for addr, kind in pairs if kind in kinds]
        if self.state.profile_lines:
            return [word for addr, line in pairs for word in (typed(addr), -line)]
        return [typed(addr) for addr in reversed(stack)]
