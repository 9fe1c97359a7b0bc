"""Splits a file in vmprof's format into its records."""

from __future__ import annotations

import gzip
import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

SAMPLE, PYTHON_NAME, TRAILER, START_TIME, META, NATIVE_NAME = 1, 2, 3, 6, 7, 8
MEMORY, LINES, RPYTHON = 1, 2, 8
GZIP_MAGIC = b"\x1f\x8b"
_HEADER = struct.Struct("<5qB")
_HEADER_TAG = 5
# The versions of the format that added each thing.
_THREADS, _ALWAYS_MEMORY, _FLAGS, _END_TIME, _SAMPLE_TIMES = 1, 3, 4, 5, 7


class FileReadError(ValueError):
    """The file is not a profile that can be read."""


class Record(NamedTuple):
    tag: int
    raw: bytes
    #: For a sample: the thread, its memory and its time. Each is 0 if the file lacks it.
    numbers: tuple[int, ...]
    stack: tuple[int, ...]
    texts: tuple[str, ...]


class File:
    def __init__(self, data: bytes) -> None:
        self._data = gzip.decompress(data) if data.startswith(GZIP_MAGIC) else data
        stream = io.BytesIO(self._data)
        fields = _HEADER.unpack(stream.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        if fields[:3] != (0, 3, 0) or fields[5] != _HEADER_TAG:
            raise FileReadError("this is not a profile in vmprof's 64-bit format")
        self.period_ns: int = 1000 * fields[3]
        self.version = int.from_bytes(stream.read(2), "big")
        if self.version > _SAMPLE_TIMES:
            raise FileReadError(f"version {self.version} is newer than softstep reads; upgrade softstep")
        self.has_times = self.version >= _SAMPLE_TIMES
        if self.version >= _FLAGS:
            self.flags = int.from_bytes(stream.read(1), "big")
        else:
            self.flags = MEMORY * (self.version == _ALWAYS_MEMORY)
        self.interpreter = stream.read(int.from_bytes(stream.read(1), "big")).decode(errors="replace")
        self.flags |= RPYTHON * (self.interpreter == "pypy")
        self.header = self._data[: stream.tell()]

    def __iter__(self) -> Iterator[Record]:
        """It ends at the trailer, or where the file is cut short."""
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
                    columns = (self.version >= _THREADS, self.flags & MEMORY, self.has_times)
                    numbers = tuple(words(1)[0] if is_there else 0 for is_there in columns)
                elif tag[0] in (PYTHON_NAME, NATIVE_NAME):
                    numbers, texts = words(1), (text(),)
                elif tag[0] == META:
                    texts = text(), text()
                elif tag[0] in (START_TIME, TRAILER):
                    numbers = words(3 if tag[0] == START_TIME or self.version >= _END_TIME else 0)
                else:
                    raise FileReadError(f"the profile is damaged at byte {start}")
            except struct.error:
                return
            yield Record(tag[0], self._data[start : stream.tell()], numbers, stack, texts)
            if tag[0] == TRAILER:
                return
