"""How long one sample stops a Ruby program that is 30 methods deep, beside stackprof."""

from harness import FLOOR, FOLDER, Bench, Words, print_pauses

SECONDS = "2"
# Out of step with the ticks of a kernel or a hypervisor, which would pass for samples.
RATE_HZ = 800
PEER = "stackprof, wall"


def run(bench: Bench) -> None:
    program: Words = [FOLDER / "programs" / "pause.rb", SECONDS, str(1_000_000 // RATE_HZ)]
    library = bench.run([bench.softstep, "library", "stackprof"]).stdout.strip()
    record: Words = [bench.softstep, "record", "--quiet", "--clock", "perf", "--rate", str(RATE_HZ)]
    contenders: dict[str, Words] = {
        PEER: ["ruby", *program, "wall"],
        FLOOR: [*bench.profilers(RATE_HZ)[FLOOR], "ruby", *program],
        "softstep record": [*record, "--", "ruby", *program],
        "softstep's StackProf, wall": ["ruby", "-I", library, *program, "wall"],
    }

    print_pauses("", bench.interleave(contenders, bench.measure), PEER)
    print(f"All sample at {RATE_HZ} Hz, which stackprof delivers only in its wall mode.")
    print("softstep walks the native stack too. Samples are told from noise by their rhythm.")
