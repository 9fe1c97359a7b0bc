"""Known answers from vmprof's classes. The real vmprof must give them too."""

import contextlib
import ctypes
import gzip
import io
import json
import os
import struct

import vmprof
from burning import burn
from vmprof.profiler import VMProfError
from vmprof.reader import FileReadError
from vmprof.stats import EmptyProfileFile, Node

NAMES = {2: "py:run:1:run.py", 4: "py:<module>:1:a.py", 6: "py:f:3:a.py", 8: "py:g:7:a.py", 9: "n:memcpy:0:-"}
RUN, MODULE, F, G, MEMCPY = NAMES
MEMORY, LINES, RPYTHON, REAL_TIME = 1, 2, 8, 16


def words(*numbers):
    return struct.pack(f"<{len(numbers)}q", *numbers)


def profile(samples, version=7, flags=0):
    """The period is 2 ms. A sample is its stack from the root, and then its other columns."""
    data = words(0, 3, 0, 2000, 0) + bytes([5, 0, version, *[flags] * (version > 3), 7]) + b"cpython"
    data += b"".join(b"\2" + words(addr, len(name)) + name.encode() for addr, name in NAMES.items())
    data += b"".join(b"\1" + words(1, len(stack), *stack[::-1], *columns) for stack, *columns in samples)
    return io.BytesIO(data + b"\3" + words(1, 0, 0) * (version > 4))


def raises(error, call):
    with contextlib.suppress(error):
        call()
        return False
    return True


def weights(stats):
    return [sample[1] for sample in stats.profiles]


samples = [
    ([RUN, MODULE, F], 1, 0),
    ([RUN, MODULE, F, G, F, G], 2, 5_000_000),
    ([RUN, MODULE, G, MEMCPY], 1, 13_000_000),
    ([RUN], 2, 12_000_000),
]
stats = vmprof.read_profile(profile(samples))
assert weights(stats) == [1, 2.5, 4, 1] and stats.get_lost_fraction() == 1 - 4 / 8.5
assert weights(vmprof.read_profile(profile(samples, flags=REAL_TIME))) == [1, 1, 6.5, 3.5]
cut = vmprof.read_profile(io.BytesIO(gzip.compress(profile(samples).read())), max_sample_gap=0.006)
assert weights(cut) == [1, 2.5, 3, 1] and round(cut.lost_time, 6) == 0.002

assert stats.function_profile(MODULE) == ([(F, 3.5), (MEMCPY, 4), (G, 6.5)], 7.5)
assert stats.function_profile(F) == ([(G, 2.5), (F, 2.5)], 3.5)
assert stats.display(0) == [NAMES[RUN], NAMES[MODULE], NAMES[F]]
assert list(stats.find_addrs_containing_name("mem")) == [MEMCPY]
assert stats.get_top(stats.profiles) == Node(RUN, NAMES[RUN], 8.5) != Node(RUN, NAMES[RUN], 8)
tree = stats.get_tree()
assert repr(tree) == "<Node: py:<module>:1:a.py (7.5) [(3.5, py:f:3:a.py), (4, py:g:7:a.py)]>"
assert tree[F].self_count == 1 and tree.cumulative_meta() == {"native": 4}
assert json.loads(tree["g:"].as_json()) == [NAMES[G], "8", 4, {}, [[NAMES[MEMCPY], "9", 4, {"native": 4}, []]]]
assert stats.filter_top(tree[F]) is tree[F]
with contextlib.redirect_stdout(io.StringIO()) as table:
    vmprof.cli.show(stats)
rows = [line.split() for line in table.getvalue().splitlines()]
assert rows[2:6] == [
    ["100.0%", "run", "run.py:1"],
    ["88.2%", "<module>", "a.py:1"],
    ["76.5%", "g", "a.py:7"],
    ["47.1%", "n:memcpy:0:-"],
]

lines = vmprof.read_profile(profile([([F, 4, G, 8], 1, 640)], 6, MEMORY | LINES))
assert lines.profiles == [([F, -4, G, -8], 1, 1, 640)] and lines.get_tree()[G].lines == {8: 1}
compiled = vmprof.read_profile(profile([([F, 1, G, 3, 0x7000, 6], 0)], 6, RPYTHON)).get_tree()
assert compiled[G].meta == {"jit": 1} and not compiled[G].children
for version, columns in [(0, []), (2, [5]), (3, [5, 640]), (4, [5]), (5, [5])]:
    old = vmprof.read_profile(profile([([F], *columns)] * 2, version))
    assert old.profiles == [([F], 1, *[*columns, 0, 0][:2])] * 2, version
assert raises(FileReadError, lambda: vmprof.read_profile(profile([], 8)))
assert raises(EmptyProfileFile, vmprof.Stats([([], 1, 1)]).get_tree)
assert vmprof.Stats([([F], 1, 1), ([G], 2, 2)], NAMES).get_tree() == Node(F, NAMES[F], 3, {G: Node(G, NAMES[G], 2)})

with open("vmprof.ini", "w") as file:
    file.write("[global]\nperiod = 0.25\noutput = from-file\nno-native = yes\nunknown = 1\n")
options = vmprof.cli.parse_args(["--config", "vmprof.ini", "-o", "typed", "app.py", "-p", "x"])
assert (options.period, options.output, options.no_native, options.args) == (0.25, "typed", True, ["-p", "x"])

address = ctypes.cast(ctypes.CDLL(None).qsort, ctypes.c_void_p).value
assert "qsort" in vmprof.resolve_many_addr([address])[address][0]

profiler = vmprof.Profiler()
with profiler.measure():
    assert raises(VMProfError, profiler.get_stats) and not profiler.ctx.done
    burn(100)
path = profiler.ctx.filename
assert profiler.ctx.done and profiler.ctx.tmpfile.name == path
stats = profiler.get_stats()
assert profiler.ctx is None and stats.n_samples == vmprof.read_profile(path).n_samples
assert stats.function_profile(*stats.find_addrs_containing_name("burn"))[1] > 50
os.unlink(path)
