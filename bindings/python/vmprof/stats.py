"""A profile as vmprof's `Stats` presents it."""

from __future__ import annotations

import collections
import datetime
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from . import _records

_UNKNOWN = "<unknown code>"
_PYPY_FUNCTION_KINDS = (1, 3)


class EmptyProfileFile(Exception):
    """The profile has no sample with a frame."""


class Node:
    """A function in the call tree. Indexing finds a child by its id, or by part of its name."""

    def __init__(self, addr: int, name: str) -> None:
        self.addr, self.name, self.count = addr, name, 0
        self.children: dict[int, Node] = {}
        self.lines: dict[int, int] = collections.Counter()
        self.meta: dict[str, int] = {}

    def __getitem__(self, key: int | str) -> Node:
        for child in self.children.values():
            if child.addr == key or (isinstance(key, str) and key in child.name):
                return child
        raise KeyError(key)

    @property
    def self_count(self) -> int:
        return self.count - sum(child.count for child in self.children.values())

    def walk(self, callback: Callable[[Node], object]) -> None:
        pending = [self]
        while pending:
            callback(node := pending.pop())
            pending.extend(reversed(node.children.values()))

    def __repr__(self) -> str:
        return f"<Node: {self.name} ({self.count})>"


class Stats:
    """`profiles` has a (trace, count, thread id, memory in KiB) for each sample.

    A trace is ids from the root. In a profile with lines, each is followed by its line, negated.
    """

    def __init__(self, file: _records.File) -> None:
        self.interp, self.lost_time = file.interpreter, 0.0
        self.profile_lines = file.flags & (_records.LINES | _records.RPYTHON) == _records.LINES
        self.profile_memory = bool(file.flags & _records.MEMORY)
        self.profiles: list[tuple[list[int], int, int, int]] = []
        self.adr_dict: dict[int, str] = {}
        self.meta: dict[str, str] = {}
        times = {}
        for record in file:
            if record.tag == _records.SAMPLE:
                memory = record.numbers[1] if self.profile_memory else 0
                self.profiles.append((self._trace(record.stack, file), 1, record.numbers[0], memory))
            elif record.tag == _records.META:
                self.meta[record.texts[0]] = record.texts[1]
            elif record.texts:
                self.adr_dict[record.numbers[0]] = record.texts[0]
            else:
                seconds = record.numbers[0] + record.numbers[1] / 1e6
                times[record.tag] = datetime.datetime.fromtimestamp(seconds)
        self.start_time, self.end_time = times.get(_records.START_TIME), times.get(_records.TRAILER)
        self.n_samples = self.expected_samples = len(self.profiles)
        self.functions = collections.Counter(
            addr for trace, *_ in self.profiles for addr in set(trace) if addr > 0
        )

    def _trace(self, stack: tuple[int, ...], file: _records.File) -> list[int]:
        pairs = zip(stack[-1::-2], stack[-2::-2])
        if file.flags & _records.RPYTHON:
            return [addr for addr, kind in pairs if kind in _PYPY_FUNCTION_KINDS]
        if self.profile_lines:
            return [word for addr, line in pairs for word in (addr, -line)]
        return list(reversed(stack))

    def top_profile(self) -> list[tuple[str, int]]:
        """Each function, with the number of samples that it is in."""
        return [(self.adr_dict.get(addr, _UNKNOWN), count) for addr, count in self.functions.items()]

    def get_tree(self) -> Node:
        """The call tree from the program's main module, or else from the busiest root."""
        above = Node(0, "")
        for trace, count, *_ in self.profiles:
            node = above
            for addr in trace:
                if addr <= 0:
                    node.lines[-addr] += count
                elif addr != node.addr:
                    node = node.children.setdefault(addr, Node(addr, self.adr_dict.get(addr, _UNKNOWN)))
                    node.count += count
        path = [above]
        while path[-1].children:
            path.append(max(path[-1].children.values(), key=lambda child: child.count))
        if len(path) == 1:
            raise EmptyProfileFile
        modules = (node for node in path if node.name.startswith("py:<module>"))
        return next((node for node in modules if "vmprof/__main__.py" not in node.name), path[1])

    def get_name(self, addr: int) -> str:
        info = self.get_addr_info(addr)
        return info[1] if info else "unknown"

    def get_addr_info(self, addr: int) -> tuple[str, ...] | None:
        """The language, name, first line and file."""
        return tuple(self.adr_dict[addr].split(":", 3)) if addr in self.adr_dict else None

    def getargv(self) -> str:
        return self.getmeta("argv", "")

    def getmeta(self, key: str, default: str) -> str:
        return self.meta.get(key, default)

    def get_lost_fraction(self) -> float:
        """Always 0: here each sample counts once."""
        return 0.0

    def get_runtime_in_microseconds(self) -> float:
        if not (self.start_time and self.end_time):
            return 0
        return (self.end_time - self.start_time) / datetime.timedelta(microseconds=1)


def read_profile(prof_file: str | os.PathLike[str] | BinaryIO) -> Stats:
    """Reads a file, by its path or from its start."""
    if isinstance(prof_file, (str, os.PathLike)):
        return Stats(_records.File(Path(prof_file).read_bytes()))
    prof_file.seek(0)
    return Stats(_records.File(prof_file.read()))
