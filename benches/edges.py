"""Servers under load: wall mode beside an earlier build's, which did not note who ends each sleep."""

from collections.abc import Callable
from statistics import quantiles

from harness import FOLDER, PLAIN, Bench, Figures, Results, Words, print_table, ratio
from slowdown import free_port, nginx, redis, serve

WITH, WITHOUT = "with edges", "without"


def thread_pool(bench: Bench, prefix: Words) -> float:
    """Each request has a connection of its own, and goes through a queue to one of eight threads."""
    port = free_port()
    server: Words = [bench.folder / "pool", str(port)]
    url = f"http://127.0.0.1:{port}/"
    load = ["ab", "-q", "-c16", "-n10000", url]
    return serve(bench, [*prefix, *server], port, load, ["ab", "-q", f"{url}stop"])


def spread(results: Results, key: str) -> str:
    """The median of the rounds' ratios, and the range of the middle half."""
    ratios = [a[key] / b[key] for a, b in zip(results[WITH], results[WITHOUT], strict=True)]
    low, median, high = quantiles(ratios) if len(ratios) > 1 else ratios * 3
    return f"{median:.3f} ({low:.2f} to {high:.2f})"


def run(bench: Bench) -> None:
    if not bench.earlier:
        print("skipped: give --earlier with a build from before `softstep dump`")
        return
    bench.run(["cc", "-O2", "-pthread", FOLDER / "programs/pool.c", "-o", bench.folder / "pool"])
    record = ["record", "--quiet", "--mode", "wall", "--"]
    contenders: dict[str, Words] = {
        PLAIN: [],
        WITHOUT: [bench.earlier, *record],
        WITH: [bench.softstep, *record],
    }
    jobs: dict[str, Callable[[Bench, Words], float]] = {
        "nginx": nginx,
        "redis": redis,
        "thread pool": thread_pool,
    }
    rows = []
    for name, job in jobs.items():

        def measure(prefix: Words, job: Callable[[Bench, Words], float] = job) -> Figures:
            cpu_s = job(bench, prefix)
            return {"all": cpu_s, "server": bench.info()["cpu_ns"] / 1e9 if prefix else cpu_s}

        results = bench.interleave(contenders, measure)
        whole = f"{ratio(results, WITH, PLAIN, 'all'):.2f}"
        rows.append([name, spread(results, "server"), spread(results, "all"), whole])
    print_table(["CPU time, over the earlier build", "server", "with the recorder", "over no profiler"], rows)
