// Using a known amount of CPU time under a known name.
#pragma once
#define _GNU_SOURCE 1
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// A function that stays in every stack. The programs are built without tail calls.
#define FRAME __attribute__((noipa, unused))
#define INLINE static inline __attribute__((always_inline))
#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), _exit(99)))

INLINE double ms_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

INLINE double cpu_ms(void) { return ms_on(CLOCK_THREAD_CPUTIME_ID); }

INLINE void spin(long rounds) {
    for (unsigned long x = 1; rounds > 0; rounds--) {
        x = x * x + 1;
        __asm__ volatile("" : "+r"(x));
    }
}

// Tells the test of time that was taken beyond what it asked for. support/overrun.rs says why.
static FRAME void report_overrun(double ms) {
    int file = open(".overruns", O_WRONLY | O_APPEND);
    if (file >= 0) dprintf(file, "%.1f\n", ms), close(file);
}

// A round of work that takes longer than STALL_MS has met a stall. The first such round does not
// count, and enough work follows it for the agent to compare its ticks with the CPU clock.
enum { STALL_MS = 20, AFTER_STALL_MS = 40 };

struct budget {
    double asked_end_ms, end_ms, now_ms;
};

INLINE struct budget budget_of(double ms) {
    double now_ms = cpu_ms();
    return (struct budget){now_ms + ms, now_ms + ms, now_ms};
}

INLINE int has_time_left(struct budget *budget) {
    double now_ms = cpu_ms(), round_ms = now_ms - budget->now_ms;
    if (round_ms > STALL_MS && budget->end_ms == budget->asked_end_ms) {
        budget->end_ms += round_ms;
        if (budget->end_ms < now_ms + AFTER_STALL_MS) budget->end_ms = now_ms + AFTER_STALL_MS;
        report_overrun(budget->end_ms - budget->asked_end_ms);
    }
    budget->now_ms = now_ms;
    return now_ms < budget->end_ms;
}

// Repeats a statement for this much of the calling thread's CPU time.
#define FOR_CPU_MS(ms) for (struct budget budget = budget_of(ms); has_time_left(&budget);)

// All of it is user time. The CPU clock needs a system call, so the wall clock times each round.
INLINE void burn(double ms) {
    FOR_CPU_MS(ms) {
        double left_ms = budget.end_ms - budget.now_ms;
        double due_ms = ms_on(CLOCK_MONOTONIC) + (left_ms < STALL_MS / 2 ? left_ms : STALL_MS / 2);
        while (ms_on(CLOCK_MONOTONIC) < due_ms) spin(50000);
    }
}

INLINE void reap(pid_t pid) {
    int status;
    MUST(waitpid(pid, &status, 0) == pid && status == 0);
}
