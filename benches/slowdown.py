"""Real work: the CPU time of a fixed job with the profiler's own, and the samples delivered."""

import socket
import subprocess
import time
from collections.abc import Callable

from harness import (
    COMPILE,
    FLOOR,
    PLAIN,
    Bench,
    Failed,
    Figures,
    Words,
    children_cpu_s,
    middle,
    print_table,
    ratio,
)

NGINX = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{ access_log off; gzip on; keepalive_requests 1000000; {temporaries}
server {{ listen 127.0.0.1:{port}; root .; }} }}"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def serve(bench: Bench, server: Words, port: int, load: Words, stop: Words) -> float:
    """The CPU time of a server, with its profiler, under a fixed number of requests."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(server, cwd=bench.folder, stdout=quiet, stderr=quiet) as process:
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.01)
        try:
            bench.run(load)
            bench.run(stop)
        except Failed:
            process.terminate()
            raise
        before_s = children_cpu_s()
    return children_cpu_s() - before_s


def compile_cpp(bench: Bench, prefix: Words) -> float:
    return bench.measure([*prefix, *COMPILE])["cpu_s"]


def nginx(bench: Bench, prefix: Words) -> float:
    port, kinds = free_port(), ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    temporaries = "".join(f"{kind}_temp_path temporary;" for kind in kinds)
    (bench.folder / "nginx.conf").write_text(NGINX.format(port=port, temporaries=temporaries))
    (bench.folder / "index.html").write_text(" ".join(str(n * n) for n in range(1000)))
    server: Words = ["nginx", "-p", bench.folder, "-c", "nginx.conf", "-e", "stderr"]
    load = ["ab", "-qk", "-c16", "-n15000", "-HAccept-Encoding: gzip", f"http://127.0.0.1:{port}/"]
    return serve(bench, [*prefix, *server], port, load, [*server, "-s", "quit"])


def redis(bench: Bench, prefix: Words) -> float:
    port = free_port()
    server = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    load = f"redis-benchmark -p {port} -q -P 16 -n 500000 -r 99999 -t set,get".split()
    return serve(bench, [*prefix, *server], port, load, ["redis-cli", "-p", str(port), "shutdown"])


def run(bench: Bench) -> None:
    jobs: dict[str, Callable[[Bench, Words], float]] = {"g++": compile_cpp, "nginx": nginx, "redis": redis}
    for rate in [100, 1000]:
        profilers = bench.profilers(rate)
        cells: dict[str, list[str]] = {name: [] for name in profilers}
        for job in jobs.values():

            def measure(
                contender: tuple[str, Words], job: Callable[[Bench, Words], float] = job
            ) -> Figures:
                for old in bench.folder.glob("out.prof*"):
                    old.unlink()
                cpu_s = job(bench, contender[1])
                return {"cpu_s": cpu_s, "hz": bench.samples(contender[0]) / cpu_s}

            results = bench.interleave({each[0]: each for each in profilers.items()}, measure)
            for name, row in cells.items():
                if name not in results:
                    row += ["-", "-"]
                    continue
                hz = "" if name in [PLAIN, FLOOR] else f"{middle(results[name], 'hz'):.0f}"
                row += [f"{ratio(results, name, PLAIN, 'cpu_s'):.3f}", hz]
        heading = [f"{rate} Hz", *(cell for job in jobs for cell in [job, "Hz delivered"])]
        print_table(heading, [[name, *row] for name, row in cells.items()])
