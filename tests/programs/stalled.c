// Is asked for 400 ms of work. After 300 its CPU clock leaps by 150, as if the machine had stalled.
#include "burn.h"
#include <signal.h>

static FRAME void stall(int number) {
    for (double end = cpu_ms() + 150; number && cpu_ms() < end;) spin(50000);
}

static FRAME void work(void) { burn(400); }

int main(void) {
    timer_t timer;
    signal(SIGALRM, stall);
    MUST(timer_create(CLOCK_THREAD_CPUTIME_ID, NULL, &timer) == 0);
    MUST(timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 300000000}}, NULL) == 0);
    work();
    return 0;
}
