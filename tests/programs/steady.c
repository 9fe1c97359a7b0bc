// Works in two threads and sleeps in a third until the file `stop` appears. It fails if it is ever
// signalled, stopped, traced or woken early, or if its arithmetic goes wrong.
#include "burn.h"
#include <poll.h>
#include <pthread.h>
#include <signal.h>

static void on_signal(int number) { _exit(number); }

static int should_stop(void) { return access("stop", F_OK) == 0; }

static FRAME double series(void) {
    double sum = 0;
    for (int i = 1; i < 200000; i++) sum += 1.0 / i;
    return sum;
}

static FRAME void *busy(void *unused) {
    for (double first = series(); !should_stop();) MUST(series() == first);
    return unused;
}

static FRAME void *asleep(void *unused) {
    while (!should_stop()) MUST(poll(NULL, 0, 100) == 0);
    return unused;
}

int main(int argc, char **argv) {
    for (int number = 1; number < SIGRTMAX; number++) signal(number, on_signal);
    pthread_t threads[2];
    MUST(pthread_create(&threads[0], NULL, asleep, NULL) == 0);
    MUST(pthread_create(&threads[1], NULL, argc > 1 ? busy : asleep, NULL) == 0);
    printf("pid %d\n", getpid());
    fflush(stdout);
    busy(NULL);
    return pthread_join(threads[0], NULL) || pthread_join(threads[1], NULL);
}
