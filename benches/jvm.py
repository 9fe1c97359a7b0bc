"""The JVM: the slowdown of compiled Java beside JFR, and starting processes from a large heap."""

from dataclasses import replace
from pathlib import Path
from statistics import median

from harness import FOLDER, PLAIN, Bench, Words, print_table

PROGRAMS = FOLDER.parent / "tests/programs"


def print_ratios(heading: str, results: dict[str, list[float]]) -> None:
    rows = []
    for name, runs in results.items():
        ratios = [ms / plain for ms, plain in zip(runs, results[PLAIN], strict=True)]
        rows.append([name, f"{median(runs):.0f}", f"{median(ratios):.3f}"])
    print_table([heading, "ms", "ratio"], rows)


def jfr(folder: Path, period_ms: int) -> Words:
    settings = folder / f"{period_ms}.jfc"
    settings.write_text(
        '<?xml version="1.0"?><configuration version="2.0"><event name="jdk.ExecutionSample">'
        f'<setting name="enabled">true</setting><setting name="period">{period_ms} ms</setting>'
        "</event></configuration>"
    )
    flag = f"-XX:StartFlightRecording=settings={settings},filename=out.jfr"
    return ["java", "-Xlog:jfr+startup=off", flag]


def run(bench: Bench) -> None:
    bench.run(["javac", "-d", ".", PROGRAMS / "java/Work.java", PROGRAMS / "java/Budget.java"])
    bench.run(["cc", "-O2", "-shared", "-fPIC", PROGRAMS / "raw_clone_jni.c", "-o", "raw.so"])
    record: Words = [bench.softstep, "record", "--quiet", "--rate"]

    def milliseconds(java: Words, *steps: str) -> float:
        return float(bench.run([*java, "-cp", ".", "Work", *steps]).stdout.split()[0])

    contenders: dict[str, Words] = {PLAIN: ["java"]}
    for rate in [100, 1000]:
        contenders[f"softstep, {rate} Hz"] = [*record, str(rate), "--", "java"]
        contenders[f"JFR, {rate} Hz"] = jfr(bench.folder, 1000 // rate)
    print_ratios("fixed work", bench.interleave(contenders, lambda java: milliseconds(java, "timed:8000")))

    jni = f"jni:0:{bench.folder / 'raw.so'}"
    for mechanism in ["POSIX_SPAWN", "VFORK", "FORK", "raw clone"]:
        is_raw = mechanism == "raw clone"
        flags = [] if is_raw else [f"-Djdk.lang.Process.launchMechanism={mechanism}"]
        step = f"{'clone' if is_raw else 'spawn'}:4000:100"
        contenders = {PLAIN: [], "softstep, 1000 Hz": [*record, "1000", "--"]}

        def measure(prefix: Words, flags: Words = flags, step: str = step) -> float:
            return milliseconds([*prefix, "java", "-Xmx5g", *flags], jni, step)

        # Copying the page tables takes these a quarter of a minute.
        turns = replace(bench, rounds=1) if is_raw or mechanism == "FORK" else bench
        print_ratios(f"100 processes from 4 GB, {mechanism}", turns.interleave(contenders, measure))
