"""Splits a file in vmprof's format into its records."""

from __future__ import annotations

import gzip
import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

SAMPLE, PYTHON_NAME, TRAILER, START_TIME, META, NATIVE_NAME = 1, 2, 3, 6, 7, 8
MEMORY, LINES, RPYTHON, REAL_TIME = 1, 2, 8, 16
_HEADER = struct.Struct("<5qBBBBB")


class Record(NamedTuple):
    tag: int
    raw: bytes
    #: For a sample: the thread, then its memory and its time where the file has those.
    numbers: tuple[int, ...]
    stack: tuple[int, ...]
    texts: tuple[str, ...]


class File:
    def __init__(self, data: bytes) -> None:
        self._data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        fields = _HEADER.unpack_from(self._data.ljust(_HEADER.size, b"\0")[: _HEADER.size])
        if fields[:3] != (0, 3, 0) or fields[5:8] not in ((5, 0, 6), (5, 0, 7)):
            raise ValueError("not a profile in version 6 or 7 of vmprof's format")
        self.period_ns: int = 1000 * fields[3]
        self.has_times: bool = fields[7] == 7
        self.header = self._data[: _HEADER.size + fields[9]]
        self.interpreter = self.header[_HEADER.size :].decode()
        self.flags: int = fields[8] | RPYTHON * (self.interpreter == "pypy")

    def __iter__(self) -> Iterator[Record]:
        """It ends early where the file is cut short."""
        stream = io.BytesIO(self._data)
        stream.seek(len(self.header))

        def words(count: int) -> tuple[int, ...]:
            return struct.unpack(f"<{count}q", stream.read(8 * count))

        def text() -> str:
            return stream.read(words(1)[0]).decode(errors="replace")

        while tag := stream.read(1):
            start = stream.tell() - 1
            numbers: tuple[int, ...] = ()
            stack: tuple[int, ...] = ()
            texts: tuple[str, ...] = ()
            try:
                if tag[0] == SAMPLE:
                    stack = words(words(2)[1])
                    numbers = words(1 + (self.flags & MEMORY) + self.has_times)
                elif tag[0] in (PYTHON_NAME, NATIVE_NAME):
                    numbers, texts = words(1), (text(),)
                elif tag[0] == META:
                    texts = text(), text()
                elif tag[0] in (START_TIME, TRAILER):
                    numbers = words(3)
                else:
                    raise ValueError(f"the profile is damaged at byte {start}")
            except struct.error:
                return
            yield Record(tag[0], self._data[start : stream.tell()], numbers, stack, texts)
