// Using a known amount of CPU time under a known name.
#pragma once
#define _GNU_SOURCE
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

// All of it is user time. The CPU clock needs a system call, so it is read only once the wall
// clock says that the time may be up.
INLINE void burn(double ms) {
    for (double end = cpu_ms() + ms; ms > 0; ms = end - cpu_ms())
        for (double due = ms_on(CLOCK_MONOTONIC) + ms; ms_on(CLOCK_MONOTONIC) < due;) spin(50000);
}

INLINE void reap(pid_t pid) {
    int status;
    MUST(waitpid(pid, &status, 0) == pid && status == 0);
}
