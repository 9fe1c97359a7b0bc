// The program's own timer and its own O_ASYNC descriptor may use SIGURG, just as a profiler's do.
#include "signals.h"

int main(void) {
    timer_t timer;
    int ends[2];
    char byte;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGURG};
    on_signal(SIGURG, count_signal, 0);
    MUST(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && pipe(ends) == 0);
    MUST(fcntl(ends[0], F_SETOWN, getpid()) == 0 && fcntl(ends[0], F_SETSIG, SIGURG) == 0);
    MUST(fcntl(ends[0], F_SETFL, O_ASYNC) == 0);
    for (int round = 1; round <= 20; round++) {
        MUST(timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1000}}, NULL) == 0);
        burn(15);
        CHECK(received == 2 * round - 1, "the timer's signal %d was lost or doubled", round);
        MUST(write(ends[1], "x", 1) == 1 && read(ends[0], &byte, 1) == 1);
        burn(5);
        CHECK(received == 2 * round, "the pipe's signal %d was lost or doubled", round);
    }
    return pass();
}
