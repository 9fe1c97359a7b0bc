// How long does one sample stop the program? Spins on the cycle counter under 30
// distinct frames and records the gaps. Gaps over 2 ms are preemption, and are left out.
// Usage: pause SECONDS TIMES [PERIOD_US], which goes through those frames TIMES over.
// The machine's own interrupts may outnumber the samples, so a gap counts only if a signal came
// in it; or, for a profiler that sends none, if another gap began PERIOD_US before it.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/rseq.h>
#include <time.h>
#include <x86intrin.h>

enum { MAX_GAPS = 1 << 18, SLACK_US = 5 };
static struct gap { uint64_t start; uint32_t length, had_signal; } gaps[MAX_GAPS];
static size_t gap_count;
static uint64_t cycles_on_cpu;
static double cycles_per_us;

static double now_us(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e6 + t.tv_nsec / 1e3;
}

// The kernel clears the pointer to a restartable sequence when it delivers a signal. This one is empty.
static int had_signal(void) {
    static const uint32_t signature[2] = {RSEQ_SIG};
    static const struct rseq_cs sequence = {.abort_ip = (uintptr_t)&signature[1]};
    volatile struct rseq *thread = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    int was_cleared = thread->rseq_cs == 0;
    if (was_cleared) thread->rseq_cs = (uintptr_t)&sequence;
    return was_cleared;
}

static int a0(uint64_t budget), times;

__attribute__((noipa)) static int spin(uint64_t budget) {
    if (--times > 0) return a0(budget) + 1;
    uint64_t shortest = 0.5 * cycles_per_us, longest = 2000 * cycles_per_us;
    for (uint64_t last = __rdtsc(); cycles_on_cpu < budget;) {
        uint64_t now = __rdtsc(), gap = now - last;
        last = now;
        int is_gap = gap > shortest, is_signal = is_gap && had_signal();
        if (gap > longest) continue;
        cycles_on_cpu += gap;
        if (is_gap && gap_count < MAX_GAPS) gaps[gap_count++] = (struct gap){now - gap, gap, is_signal};
    }
    return 0;
}

#define FRAME(name, callee) \
    __attribute__((noipa)) static int name(uint64_t budget) { return callee(budget) + 1; }
#define FIVE(p, callee) \
    FRAME(p##4, callee) FRAME(p##3, p##4) FRAME(p##2, p##3) FRAME(p##1, p##2) FRAME(p##0, p##1)
FIVE(f, spin) FIVE(e, f0) FIVE(d, e0) FIVE(c, d0) FIVE(b, c0) FIVE(a, b0)

static int ascending(const void *a, const void *b) {
    return (*(uint32_t *)a > *(uint32_t *)b) - (*(uint32_t *)a < *(uint32_t *)b);
}

static int is_in_rhythm(size_t index, double period_us) {
    for (size_t earlier = index; earlier-- > 0;) {
        double apart_us = (gaps[index].start - gaps[earlier].start) / cycles_per_us;
        if (apart_us > period_us - SLACK_US) return apart_us < period_us + SLACK_US;
    }
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 3) return fputs("usage: pause SECONDS TIMES [PERIOD_US]\n", stderr), 2;
    double seconds = atof(argv[1]), start = now_us();
    times = atoi(argv[2]);
    uint64_t first = __rdtsc();
    while (now_us() - start < 20000) {}
    cycles_per_us = (__rdtsc() - first) / (now_us() - start);
    for (size_t i = 0; i < MAX_GAPS; i += 128) ((volatile struct gap *)gaps)[i].length = 0;

    a0(seconds * 1e6 * cycles_per_us);

    static uint32_t pauses[MAX_GAPS];
    size_t count = 0;
    for (size_t i = 0; i < gap_count; i++)
        if (argc > 3 ? is_in_rhythm(i, atof(argv[3])) : (int)gaps[i].had_signal) pauses[count++] = gaps[i].length;
    if (count < 20 * seconds) return fputs("too few pauses were samples\n", stderr), 1;
    qsort(pauses, count, sizeof *pauses, ascending);
    printf("pauses_per_s=%.0f median_us=%.2f p99_us=%.2f\n", count / seconds,
           pauses[count / 2] / cycles_per_us, pauses[count * 99 / 100] / cycles_per_us);
}
