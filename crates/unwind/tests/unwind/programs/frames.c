// Frames of many shapes, each of which makes a system call over a stack full of stale frames.
#define _GNU_SOURCE
#include <alloca.h>
#include <signal.h>
#include <stdint.h>
#include <unistd.h>

#define FUNCTION __attribute__((noinline)) void
#define KEEP(pointer) __asm__ volatile("" ::"r"(pointer) : "memory")
// Like most of libc's waits, `tgkill` does not save the frame pointer.
#define WAIT()                            \
    do {                                  \
        tgkill(process, thread, SIGTRAP); \
        KEEP(0);                          \
    } while (0)
#define WITH_LOCAL(name, declaration) \
    FUNCTION name(int n) {            \
        declaration;                  \
        KEEP(local);                  \
        WAIT();                       \
        KEEP(local);                  \
    }

static int process, thread;
static volatile long sink;

FUNCTION fixed_empty(int n) { WAIT(); }
WITH_LOCAL(fixed_small, char local[40])
WITH_LOCAL(fixed_128, char local[128])
WITH_LOCAL(fixed_pages, char local[9000])
WITH_LOCAL(fixed_huge, char local[300000])
WITH_LOCAL(aligned_32, _Alignas(32) char local[100])
WITH_LOCAL(aligned_256, _Alignas(256) char local[70000])
WITH_LOCAL(dynamic_alloca, char *local = alloca(n * 48 + 16))
WITH_LOCAL(dynamic_array, char local[n * 200 + 16])
WITH_LOCAL(dynamic_aligned, _Alignas(64) char other[64]; KEEP(other); char local[n * 8 + 16])

FUNCTION fixed_registers(int n) {
    long a = sink, b = sink, c = sink, d = sink, e = sink;
    WAIT();
    sink = a * b + c * d + e + n;
}

FUNCTION fixed_early_return(int n) {
    if (n == 1) return;
    char local[64];
    KEEP(local);
    if (__builtin_expect(n != 2, 1)) return;
    WAIT();
    KEEP(local);
}

FUNCTION fixed_switch(int n) {
    switch (n) {
    case 0: sink = getppid(); return;
    case 1: WAIT(); sink += 2; break;
    case 2: sink *= 3; WAIT(); return;
    case 3: sink -= 4; break;
    case 4: sink ^= 5; WAIT(); break;
    }
    WAIT();
}

FUNCTION fixed_callee(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
    WAIT();
    sink = a + b + c + d + e + f + g + h + i;
}

FUNCTION fixed_arguments(int n) {
    fixed_callee(n, 2, 3, 4, 5, 6, 7, 8, sink);
    if (n & 1) fixed_callee(n, 2, 3, 4, 5, 6, sink, 8, 9);
    WAIT();
}

FUNCTION fixed_tail_call(int n) { fixed_small(n); }

FUNCTION fixed_handler(int number) { WAIT(); }

FUNCTION litter(int depth) {
    if (depth) litter(depth - 1);
    KEEP(0);
}

#define ALL(X) \
    X(fixed_empty) X(fixed_small) X(fixed_128) X(fixed_pages) X(fixed_huge) X(fixed_registers) \
    X(fixed_early_return) X(fixed_switch) X(fixed_arguments) X(fixed_tail_call) X(aligned_32) \
    X(aligned_256) X(dynamic_alloca) X(dynamic_array) X(dynamic_aligned)
#define DIRECTLY(name) litter(100), name(n);
#define BY_POINTER(name) litter(100), pointer = name, pointer(n);

// Each level is deeper than the last, so the stale frames lie differently.
FUNCTION level(int n) {
    void (*volatile pointer)(int);
    ALL(DIRECTLY)
    ALL(BY_POINTER)
    if (n < 4) level(n + 1);
    KEEP(0);
}

void run(void) {
    process = getpid();
    thread = gettid();
    level(0);
    signal(SIGUSR2, fixed_handler);
    tgkill(process, thread, SIGUSR2);
    KEEP(0);
}
