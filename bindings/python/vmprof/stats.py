"""A profile as vmprof's `Stats` presents it. Every count is a sum of samples' weights."""

from __future__ import annotations

import datetime
import json
from collections.abc import Callable, Collection, Iterator, Sequence

from .reader import AssemblerCode, JittedCode, LogReaderState, NativeCode, Sample


class EmptyProfileFile(Exception):
    """The profile has no sample with a frame."""


class Node:
    """A function in the call tree. Indexing finds a child by its id, or by part of its name."""

    flat = False

    def __init__(
        self, addr: int, name: str, count: float = 1, children: dict[int, Node] | None = None
    ) -> None:
        self.addr, self.name, self.count = addr, name, count
        self.children = {} if children is None else children
        self.lines: dict[int, float] = {}
        #: How much of it ended in compiled Python (`jit`), or in native code (`native`).
        self.meta: dict[str, float] = {}
        self.jitcodes: dict[int, float] = {}

    def __getitem__(self, key: int | str) -> Node:
        if isinstance(key, int):
            return self.children[key]
        for child in self.children.values():
            if key in child.name:
                return child
        raise KeyError(key)

    def __eq__(self, other: object) -> bool:
        fields = ("addr", "name", "count", "children")
        return isinstance(other, Node) and all(getattr(self, it) == getattr(other, it) for it in fields)

    def __repr__(self) -> str:
        def shown(count: float) -> str:
            return f"{count:.{int(count % 1 > 0)}f}"

        children = (f"({shown(child.count)}, {child.name})" for _, child in sorted(self.children.items()))
        return f"<Node: {self.name} ({shown(self.count)}) [{', '.join(children)}]>"

    def add_child(self, addr: int, name: str, count: float = 1) -> Node:
        """Adds to the count of a child, which is made if it is new."""
        child = self.children.get(addr) or self.children.setdefault(addr, Node(addr, name, 0))
        child.count += count
        return child

    def get_self_count(self) -> float:
        return self.count - sum(child.count for child in self.children.values())

    @property
    def self_count(self) -> float:
        return self.get_self_count()

    def walk(self, callback: Callable[[Node], object]) -> None:
        pending = [self]
        while pending:
            callback(node := pending.pop())
            pending.extend(reversed(node.children.values()))

    def cumulative_meta(self, d: dict[str, float] | None = None) -> dict[str, float]:
        """The sums of `meta` over this tree, added to `d`."""
        sums = {} if d is None else d
        self.walk(lambda node: sums.update({key: sums.get(key, 0) + n for key, n in node.meta.items()}))
        return sums

    def as_json(self) -> str:
        """`[name, id, count, meta, children]`. The id is text, since JavaScript would round it."""

        def fields(node: Node) -> list[object]:
            return [node.name, str(node.addr), node.count, node.meta, list(node.children.values())]

        return json.dumps(self, default=fields)


class Stats:
    """`profiles` has a (trace, weight, thread id, memory in KiB) for each sample.

    A trace is ids from the root. In a profile with lines, each is followed by its line, negated.
    """

    def __init__(
        self,
        profiles: Sequence[Sample],
        adr_dict: dict[int, str] | None = None,
        jit_frames: Collection[int] | None = None,
        interp: str | None = None,
        meta: dict[str, str] | None = None,
        start_time: datetime.datetime | None = None,
        end_time: datetime.datetime | None = None,
        state: LogReaderState | None = None,
    ) -> None:
        state = state or LogReaderState()
        self.profiles, self.adr_dict, self.meta = profiles, adr_dict or {}, meta or {}
        self._has_names = adr_dict is not None
        self.jit_frames, self.interp = jit_frames or set(), interp or "pypy"
        self.start_time, self.end_time, self.lost_time = start_time, end_time, state.lost_time
        self.profile_lines, self.profile_memory = state.profile_lines, state.profile_memory
        self.n_samples = len(profiles)
        self.expected_samples = sum(sample[1] for sample in profiles)
        self.functions: dict[int, float] = {}
        self.generate_top()

    def generate_top(self) -> None:
        """Fills `functions` with how much each one is on the stack."""
        self.functions = {}
        for trace, weight, *_ in self.profiles:
            _add_once(self.functions, self._ids(trace), weight)

    def top_profile(self) -> list[tuple[str, float]]:
        """Each function, with how much it is on the stack."""
        return [(self._get_name(addr), count) for addr, count in self.functions.items()]

    def function_profile(self, top_function: int) -> tuple[list[tuple[int, float]], float]:
        """Everything that a function calls at any depth, least first, and the function's own total."""
        callees: dict[int, float] = {}
        total: float = 0
        for trace, weight, *_ in self.profiles:
            if top_function in (ids := self._ids(trace)):
                total += weight
                _add_once(callees, ids[ids.index(top_function) + 1 :], weight)
        return sorted(callees.items(), key=lambda item: item[1]), total

    def get_top(self, profiles: Sequence[Sample]) -> Node:
        """A node for the outermost frame of the first sample, with the whole profile's count."""
        for trace, *_ in profiles:
            if trace:
                return Node(trace[0], self._get_name(trace[0]), self.expected_samples)
        raise EmptyProfileFile

    def get_tree(self) -> Node:
        """The call tree. Stacks with another root, such as threads', hang below the first one's."""
        top = self.get_top(self.profiles)
        for trace, weight, *_ in self.profiles:
            node, words = top, [word for word in trace if not isinstance(word, AssemblerCode)]
            for word in words:
                if word <= 0:
                    _add_once(node.lines, [-word], weight)
                elif word != node.addr:
                    node = node.add_child(word, self._get_name(word), weight)
            if words and isinstance(words[-1], (JittedCode, NativeCode)):
                kind = "jit" if isinstance(words[-1], JittedCode) else "native"
                node.meta[kind] = node.meta.get(kind, 0) + weight
        return self.filter_top(top)

    def filter_top(self, top: Node) -> Node:
        """The program's main module, if the busiest path from `top` has it, or else `top`."""
        node = top
        while not node.name.startswith("py:<module>") or "vmprof/__main__.py" in node.name:
            if not node.children:
                return top
            node = max(node.children.values(), key=lambda child: child.count)
        return node

    def display(self, no: int) -> list[str]:
        """The names in one sample's trace."""
        return [self._get_name(addr) for addr in self._ids(self.profiles[no][0])]

    def get_name(self, addr: int) -> str:
        info = self.get_addr_info(addr)
        return info[1] if info else "unknown"

    def get_addr_info(self, addr: int) -> tuple[str, ...] | None:
        """The language, name, first line and file."""
        return tuple(self.adr_dict[addr].split(":", 3)) if self.adr_dict.get(addr) else None

    def find_addrs_containing_name(self, part: str) -> Iterator[int]:
        return (addr for addr in self.adr_dict if part in self.get_name(addr))

    def getargv(self) -> str:
        return self.getmeta("argv", "")

    def getmeta(self, key: str, default: str) -> str:
        return self.meta.get(key, default)

    def get_lost_fraction(self) -> float:
        """The share of periods that have no sample of their own."""
        return 1 - self.n_samples / self.expected_samples if self.expected_samples else 0.0

    def get_runtime_in_microseconds(self) -> float:
        if not (self.start_time and self.end_time):
            return 0
        return (self.end_time - self.start_time) / datetime.timedelta(microseconds=1)

    def _ids(self, trace: list[int]) -> list[int]:
        return trace[::2] if self.profile_lines else trace

    def _get_name(self, addr: int) -> str:
        return self.adr_dict.get(addr, "<unknown code>" if self._has_names else str(addr))


def _add_once(counts: dict[int, float], keys: list[int], weight: float) -> None:
    """A key that is repeated, as a recursive function is, counts once."""
    for key in dict.fromkeys(keys):
        counts[key] = counts.get(key, 0) + weight
