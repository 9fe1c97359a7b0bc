// Computes while another thread keeps taking its CPU away, and then spends 100 ms in system calls.
// The other thread comes often and briefly or, given an argument, once between the kernel's ticks.
#include "burn.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>

static FRAME void *nagging(void *unused) {
    while (usleep(100) == 0) continue;
    return unused;
}

static FRAME void *dodging(void *unused) {
    enum { TICK_US = 4000 };
    while (usleep(TICK_US + 1000 - (long)(ms_on(CLOCK_MONOTONIC) * 1000) % TICK_US) == 0) burn(1);
    return unused;
}

static FRAME void computing(void) { burn(3000); }

static FRAME void reading(void) {
    static char buffer[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    for (double end = cpu_ms() + 100; cpu_ms() < end;) MUST(read(zero, buffer, sizeof buffer) > 0);
}

int main(int argc, char **argv) {
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    MUST(sched_setaffinity(0, sizeof one, &one) == 0);
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, argc > 1 ? dodging : nagging, NULL) == 0);
    computing();
    reading();
    return 0;
}
