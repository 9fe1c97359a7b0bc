// Work whose elapsed time the program prints, as `NAME LEAST_MS MOST_MS`.
#pragma once
#include "../burn.h"
#include <pthread.h>
#include <stdatomic.h>

// Long enough for another thread to fall asleep.
enum { SETTLE_MS = 30 };

INLINE double now_ms(void) { return ms_on(CLOCK_MONOTONIC); }

static FRAME void settle(void) { usleep(SETTLE_MS * 1000); }

// Gives the time that it really took.
INLINE double work_for(double ms) {
    double start_ms = now_ms();
    while (now_ms() < start_ms + ms) spin(2000);
    return now_ms() - start_ms;
}

INLINE void print_time(const char *name, double least_ms, double most_ms) {
    dprintf(STDOUT_FILENO, "%s %.1f %.1f\n", name, least_ms, most_ms);
}

INLINE pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}
