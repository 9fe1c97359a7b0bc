"""The viewer in Chromium, on a synthetic profile of a million samples, 100,000 stacks and 2,000 processes."""

from statistics import median

from harness import FOLDER, Bench, print_table
from reading import LARGE_PROFILE, SAMPLES


def run(bench: Bench) -> None:
    bench.run([*LARGE_PROFILE, "large", str(10 * SAMPLES), str(SAMPLES)])
    bench.run([bench.softstep, "view", "--no-open", "-o", "large.html", "large"])

    def in_browser(page: str) -> list[float]:
        timer = FOLDER.parent / "viewer/tests/stopwatch.js"
        return [float(word) for word in bench.run(["node", timer, page]).stdout.split()]

    for laps in bench.interleave({"the page": "large.html"}, in_browser).values():
        size = (bench.folder / "large.html").stat().st_size / 1e6
        print_table(
            ["page, MB", "to open, s", "slowest key of a search, s", "to select a process, s", "to invert, s"],
            [[f"{size:.1f}", *(f"{median(lap):.3f}" for lap in zip(*laps, strict=True))]],
        )
